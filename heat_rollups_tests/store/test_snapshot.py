"""A project that may not be written to can be read and verified."""

import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import heat_rollups
from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.backup import back_up, restore
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.billing import START, steady
from heat_rollups_tests.fleets import records
from heat_rollups_tests.projects import deliver, make_project
from heat_rollups_tests.store.old_stores import old_project


@pytest.fixture
def protect(monkeypatch):
    """Has a folder count as read-only, and holds that nothing in it changes. Permissions would not stop root."""
    access, before = os.access, {}

    def contents(root):
        return {path: path.read_bytes() for path in root.glob("data/**/*") if path.is_file()}

    def protect(root):
        before[root] = contents(root)
        monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(root) and access(path, mode))

    yield protect
    assert before == {root: contents(root) for root in before}


@pytest.mark.parametrize("format", [1, 2])
def test_an_earlier_format_is_read_and_verified_without_being_upgraded(tmp_path, protect, format):
    protect(root := old_project(tmp_path / "old", format))
    assert list(heat_rollups.read("monthly", "2026-01-01", "2026-01-31", project=root)["energy_difference"]) == [0, 20]
    assert verify(Pipeline.open(root), ALWAYS) == []


def test_commits_that_are_still_in_the_log_are_seen_and_a_write_is_refused(tmp_path, protect):
    deliver(owner := make_project(tmp_path, start=START), steady("a"))
    days = records(owner, "daily")
    assert (tmp_path / "data" / "manifest.sqlite-wal").stat().st_size
    protect(tmp_path)
    reader = Pipeline.open(tmp_path)
    assert records(reader, "daily") == days
    with pytest.raises(UserError, match="read-only"):
        deliver(reader, steady("b"))


def test_a_missing_file_is_reported(tmp_path, protect):
    root = old_project(tmp_path / "old", 2)
    next(root.glob("data/substation_daily/*")).unlink()
    protect(root)
    [problem] = verify(Pipeline.open(root), ALWAYS)
    assert "corrupt or missing" in problem


@pytest.mark.parametrize("system", ["nfs4", "cifs", "fuse.sshfs"])
def test_a_network_drive_takes_backups_and_is_read_but_holds_no_live_store(tmp_path, monkeypatch, system):
    share = tmp_path / "share"
    mounts = {"/": "ext4", share: system, share / "local": "xfs"}
    listed = [SimpleNamespace(mountpoint=str(place), fstype=kind) for place, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    deliver(project := make_project(share / "local", start=START), steady("a"))

    back_up(project, share / "backup")

    copy = Pipeline.open(share / "backup")
    assert records(copy, "daily") == records(project, "daily")
    assert restore(make_project(tmp_path / "restored", start=START), copy)
    for refused in (copy, make_project(share / "new", start=START)):
        with pytest.raises(UserError, match=r"network drive.*local disk.*PostgreSQL"):
            deliver(refused, steady("b"))
