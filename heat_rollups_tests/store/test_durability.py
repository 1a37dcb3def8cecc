"""Kills, a full disk, rival writers and corrupt files."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

from heat_rollups.core.arrays.tables import values, with_columns
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.engine.computed import Output
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.backup import back_up
from heat_rollups.pipeline.operate.housekeeping import GRACE, collect_garbage
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.store.manifest import Stale
from heat_rollups.store.notes import Note
from heat_rollups_tests.fleets import between, fleet, records, tiers
from heat_rollups_tests.projects import (
    HEAT,
    Clock,
    TableSource,
    at,
    build_again,
    build_all,
    deliver,
    make_project,
    readings,
)
from heat_rollups_tests.restatement_logs import assert_log_explains_days

START = at("2026-01-05")
TABLE = fleet(np.random.default_rng(3), START, 72)


class Seen(Note):
    kind = "seen"
    stale: str | None


def built(folder, *tables):
    project = make_project(folder)
    deliver(project, *tables)
    return project


def late_meter(number):
    return readings(
        START + HOUR * np.arange(number % 7, 72, 7),
        f"late-{number % 5}",
        energy_kwh=number + 100.0 * np.arange(number % 7, 72, 7),
    )


def writers(mode, folder, pieces):
    """In a process of its own, since the writers are forked from it."""
    folder.mkdir(exist_ok=True)
    for number, piece in enumerate(pieces):
        pq.write_table(piece, folder / f"piece-{number:04}.arrived")
    line = [sys.executable, "-m", "heat_rollups_tests.store.writers", mode, str(folder)]
    return json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True, timeout=900).stdout)


def assert_sound(project, clean, earlier_days):
    build_all(project)
    assert tiers(project) == tiers(clean)
    assert verify(project, ALWAYS) == []
    assert_log_explains_days(project, earlier_days)
    assert all(pq.read_table(path) is not None for path in project.root.glob("data/*/*.parquet"))


def test_200_kills_lose_nothing_and_log_each_restatement_once(tmp_path):
    project = built(tmp_path / "killed", TABLE)
    earlier_days = records(project, "daily")
    pieces = [late_meter(number) for number in range(400)]
    outcome = writers("kill", project.root, pieces)

    assert outcome["kills"] == 200
    assert outcome["delivered"] > 10
    assert_sound(project, built(tmp_path / "clean", TABLE, *pieces[: outcome["delivered"]]), earlier_days)


def test_three_writers_at_once_end_as_one_would(tmp_path):
    project = built(tmp_path / "shared", TABLE)
    earlier_days = records(project, "daily")
    pieces = [late_meter(number) for number in range(30)]  # no two share a reading, so their order is free
    assert writers("race", project.root, pieces) == {"exit_codes": [0, 0, 0]}
    assert_sound(project, built(tmp_path / "clean", TABLE, *pieces), earlier_days)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], capture_output=True, text=True)
    if mount.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot mount a small disk: {mount.stderr}")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_the_next_run_converges(tmp_path, small_disk):
    project = built(small_disk, TABLE)
    earlier_days = records(project, "daily")
    pieces, messages = [late_meter(number) for number in range(14)], []
    for number, piece in enumerate(pieces):
        disk = os.statvfs(small_disk)
        (small_disk / "filler").write_bytes(bytes((disk.f_bavail - 2 * number) * disk.f_frsize))
        try:
            push(project.graph.only(RawStep), [Delivery(piece)])
            messages += map(str, catch_up(project.graph.assets()).values())
        except UserError as error:
            messages.append(str(error))
        assert records(project, "daily")
        (small_disk / "filler").unlink()
        deliver(project, piece)

    assert len(messages) > 3
    assert all("No space left" in message or "disk is full" in message for message in messages)
    assert_sound(project, built(tmp_path / "clean", TABLE, *pieces), earlier_days)


def damage(project, step, how, column="file"):
    name = next(filter(None, (getattr(part, column) for part in project.store.partitions(step))))
    path = project.root / "data" / name
    content = path.read_bytes()
    if how == "deleted":
        path.unlink()
    else:
        path.write_bytes(
            content[: len(content) // 2] if how == "cut" else content[:60] + b"\xff\x00\xff" + content[63:]
        )
    return path, content


@pytest.mark.parametrize("how", ["cut", "flipped", "deleted"])
@pytest.mark.parametrize(
    ("step", "column"),
    [
        ("substation_daily", "file"),
        ("substation_scan", "file"),
        ("substation_scan", "carry_file"),
        ("substation_scan.spans", "file"),
    ],
)
def test_a_corrupt_file_is_named_and_rebuilt(tmp_path, step, column, how):
    project = built(tmp_path, TABLE)
    before = tiers(project)
    path, _ = damage(project, step, how, column)

    [problem] = verify(project, ALWAYS)
    assert path.name in problem
    build_all(project)
    assert (tiers(project), verify(project, ALWAYS), records(project, "restatements")) == (before, [], [])


@pytest.mark.parametrize("step", ["substation_daily", "substation_scan"])
def test_a_backfill_rebuilds_a_corrupt_file_that_nobody_has_noticed(tmp_path, step):
    project = built(tmp_path, TABLE)
    before = tiers(project)
    damage(project, step, "cut")
    build_again(project, Span(START, START + 3 * DAY))
    assert tiers(project) == before
    assert verify(project, ALWAYS) == []


def test_corrupt_raw_is_read_again_from_the_source_but_never_replaced_by_less(tmp_path):
    project = make_project(tmp_path, HEAT + TableSource.CONFIG, clock=Clock("2026-01-08T01:00"))
    source = TableSource(project, TABLE)
    build_all(project)
    before = tiers(project)
    path, _ = damage(project, "substation_raw", "cut")
    assert len(verify(project, ALWAYS)) == 1

    source.keeps = DAY
    assert path.name in str(catch_up(project.graph.assets())["substation_raw"])
    source.keeps = None
    build_all(project)
    assert (tiers(project), verify(project, ALWAYS)) == (before, [])


@pytest.mark.parametrize("mend", ["ingest again", "copy back"])
def test_corrupt_raw_from_files_is_mended_by_the_same_files_or_a_copy(tmp_path, mend):
    project = built(tmp_path, TABLE)
    path, content = damage(project, "substation_raw", "flipped")
    with pytest.raises(UserError, match=f"{path.name}.*restore it from a backup"):
        deliver(project, between(TABLE, START, START + HOUR)[:1])

    if mend == "ingest again":
        deliver(project, TABLE)
    else:
        path.write_bytes(content)
    assert verify(project, ALWAYS) == []
    assert not any(part.stale for part in project.store.partitions("substation_raw"))


def test_verify_names_a_figure_that_raw_does_not_give(tmp_path, monkeypatch):
    project = make_project(tmp_path)
    daily = project.graph.steps["substation_daily"]

    def doubled(batch, compute=daily.compute):
        rows = compute(batch).rows
        return Output(with_columns(rows, {"energy_sum": 2 * values(rows, "energy_sum")}))

    monkeypatch.setattr(daily, "compute", doubled)
    deliver(project, readings(START + HOUR * np.arange(3), "a", energy_kwh=[10, 20, 30]))
    assert verify(project, ALWAYS) == [
        "substation_daily 2026-01-05 differs from raw, such as energy_sum of a: stored 40.0, recomputed 20.0"
    ]


def test_an_edit_starts_again_when_what_it_read_has_changed(tmp_path):
    store = built(tmp_path, TABLE).store
    seen = []

    def work(edit):
        seen.append(edit.partitions("substation_hourly", Span(START, START + HOUR))[0].stale)
        if len(seen) == 1:
            store.change(lambda rival: rival.mark_stale("substation_hourly", [Span(START, START + 1)], Stale.INPUT))
        edit.keep(Seen(stale=seen[-1]))

    store.change(work)
    assert (seen, store.get(Seen).stale) == ([None, Stale.INPUT], Stale.INPUT)


def test_unused_files_go_after_the_grace_period_and_others_files_stay(tmp_path):
    project = built(tmp_path, TABLE)
    deliver(project, late_meter(1))
    foreign = tmp_path / "data" / "substation_raw" / "mine.parquet"
    foreign.write_text("not the store's")
    before, unused = tiers(project), project.store.files.names() - project.store.files_in_use()

    assert collect_garbage(project) == 0
    project.clock.now += GRACE
    assert collect_garbage(project) == len(unused) > 0
    assert project.store.files.names() == project.store.files_in_use()
    assert (tiers(project), foreign.exists()) == (before, True)


def test_the_small_files_of_live_hours_are_joined_and_nothing_changes(tmp_path):
    project = make_project(tmp_path)
    for hour in range(30):
        deliver(project, between(TABLE, START + hour * HOUR, START + (hour + 1) * HOUR), close_day=False)
    before = tiers(project)
    collect_garbage(project)

    for step in ("substation_raw", "substation_scan"):
        assert len({part.file for part in project.store.partitions(step)}) == 1
    assert (tiers(project), verify(project, ALWAYS)) == (before, [])
    deliver(project, between(TABLE, START + 30 * HOUR, ALWAYS.end))
    assert tiers(project) == tiers(built(tmp_path / "clean", TABLE))


def test_a_backup_is_a_project_as_it_was_when_the_copy_began(tmp_path, monkeypatch):
    project = built(tmp_path / "live", TABLE)
    before = tiers(project)
    copy_to = project.store.manifest.copy_to
    monkeypatch.setattr(
        project.store.manifest, "copy_to", lambda empty: (copy_to(empty), deliver(project, late_meter(1)))
    )
    back_up(project, tmp_path / "copy")

    copy = Pipeline.open(tmp_path / "copy")
    assert tiers(copy) == before != tiers(project)
    assert verify(copy, ALWAYS) == []
    with pytest.raises(UserError, match="not empty"):
        back_up(project, tmp_path / "copy")


def test_a_newer_format_is_refused(tmp_path):
    built(tmp_path, TABLE)
    with closing(sqlite3.connect(tmp_path / "data" / "manifest.sqlite")) as connection, connection:
        connection.execute("UPDATE heat_rollups_state SET format = 99")
    with pytest.raises(UserError, match=r"format 99.*upgrade heat-rollups"):
        _ = Pipeline.open(tmp_path).store


def test_data_without_its_manifest_is_not_taken_for_an_empty_store(tmp_path):
    built(tmp_path, TABLE).store.manifest.close()
    (tmp_path / "data" / "manifest.sqlite").unlink()
    with pytest.raises(UserError, match=r"manifest\.sqlite is missing"):
        _ = Pipeline.open(tmp_path).store
