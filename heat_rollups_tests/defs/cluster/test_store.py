"""The store with its manifest on PostgreSQL, and its files in a folder or on S3."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

from heat_rollups.core.time.spans import DAY
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.backup import back_up
from heat_rollups.pipeline.operate.housekeeping import collect_garbage
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.defs.cluster.clusters import make_cluster, store_table
from heat_rollups_tests.defs.cluster.servers import SECRET
from heat_rollups_tests.fleets import between, fleet, records, tiers
from heat_rollups_tests.pipeline.engine.test_order_free import (
    HOURS,
    START,
    clean_build,
    crashing,
    garbled,
    random_pieces,
    run_something,
)
from heat_rollups_tests.projects import HEAT, command, deliver, make_project
from heat_rollups_tests.restatement_logs import assert_log_explains_days
from heat_rollups_tests.store.test_upgrade import assert_upgrades

TABLE = fleet(np.random.default_rng(3), START, HOURS)


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_files_runs_and_crashes_ends_in_the_rows_of_one_machine(tmp_path, monkeypatch, database, seed):
    rng, project = np.random.default_rng(seed), make_project(tmp_path / "messy", HEAT + store_table())
    for piece in random_pieces(rng, TABLE):
        for version in [garbled(rng, piece), piece] if rng.random() < 0.4 else [piece]:
            with crashing(monkeypatch, rng):
                deliver(project, version)
            deliver(project, version)
            with crashing(monkeypatch, rng):
                run_something(rng, project)
    deliver(project, piece)

    assert tiers(project) == clean_build(tmp_path / "clean", TABLE)
    assert verify(project, project.lifetime()) == []
    assert_log_explains_days(project)


def test_a_manifest_of_format_1_is_upgraded(tmp_path, database):
    assert_upgrades(tmp_path, HEAT + store_table())


@pytest.mark.parametrize("mode", ["race", "kill"])
def test_rival_and_killed_writers_end_in_the_rows_of_one_machine(tmp_path, database, mode):
    """The rivals also open the new store at the same moment."""
    project = make_project(tmp_path / "shared", HEAT + store_table())
    pieces = random_pieces(np.random.default_rng(1), TABLE)
    for number, piece in enumerate(pieces):
        pq.write_table(piece, project.root / f"{number:02}.arrived")
    line = [sys.executable, "-m", "heat_rollups_tests.store.writers", mode, project.root]
    told = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    assert told["exit_codes"] == [0, 0, 0] if mode == "race" else told["kills"] > 0
    for piece in pieces[told.get("delivered", len(pieces)) - 1 :]:
        deliver(project, piece)

    assert tiers(project) == clean_build(tmp_path / "clean", TABLE)
    assert verify(project, project.lifetime()) == []


def test_telling_dagster_and_committing_the_same_partitions_do_not_deadlock(tmp_path, database):
    project = make_project(tmp_path, HEAT + store_table())
    deliver(project, TABLE)
    store = project.store
    hours = store.partitions("substation_raw")
    with ThreadPoolExecutor(2) as pool:
        commits = pool.submit(lambda: [store.change(lambda edit: edit.put(hours)) for _ in range(20)])
        while not commits.done():
            store.mark_told(hours[::-1])
        commits.result()
    store.mark_told(hours)
    assert [hour.told for hour in store.partitions("substation_raw")] == [True] * len(hours)


def test_a_store_moves_to_postgresql_and_s3_is_kept_there_and_comes_back(tmp_path, database, bucket):
    folder, cut = tmp_path / "project", START + 3 * DAY
    embedded = make_project(folder)
    deliver(embedded, between(TABLE, START, cut))
    before = tiers(embedded)
    command(folder, "backup", tmp_path / "moving")
    shutil.rmtree(folder / "data")

    project = make_project(folder, HEAT + store_table(bucket))
    command(folder, "restore", tmp_path / "moving")
    assert tiers(project) == before
    assert "holds data already" in command(folder, "restore", tmp_path / "moving", check=False).stderr

    deliver(project, between(TABLE, cut, START + 9 * DAY))
    store = project.store
    unused = {store.files.write("substation_raw", TABLE)} | (store.files.names() - store.files_in_use())
    assert collect_garbage(project) == 0
    project.clock.now += DAY
    assert collect_garbage(project) == len(unused)
    assert store.files.names() == store.files_in_use()
    assert tiers(project) == clean_build(tmp_path / "clean", TABLE)
    assert "substation_daily: " in command(folder, "verify").stdout
    assert "latest complete day: 2026-01-09" in command(folder, "status").stdout
    assert not (folder / "data").exists()

    command(folder, "backup", tmp_path / "back")
    assert tiers(Pipeline.open(tmp_path / "back")) == tiers(project)

    days = records(project, "daily")
    store.files.delete(store.last("substation_daily").file)
    assert "corrupt or missing" in verify(project, project.lifetime())[0]
    command(folder, "repair")
    assert records(project, "daily") == days


def test_a_clusters_backup_runs_on_one_machine_as_it_is(tmp_path, database, monkeypatch):
    project = make_cluster(tmp_path / "cluster")
    deliver(project, TABLE)
    back_up(project, tmp_path / "copy")
    monkeypatch.delenv("HEAT_DATABASE")
    command(tmp_path / "copy", "backfill", "--from", "2026-01-05", "--to", "2026-01-05")
    assert tiers(Pipeline.open(tmp_path / "copy")) == tiers(project)


def test_files_and_a_manifest_that_do_not_belong_together_are_refused(tmp_path, monkeypatch, postgres, database):
    deliver(make_project(tmp_path / "embedded"), TABLE)
    with pytest.raises(UserError, match="does not know of"):
        _ = make_project(tmp_path / "embedded", HEAT + store_table()).store

    deliver(make_project(tmp_path / "shared", HEAT + store_table()), TABLE)
    with pytest.raises(UserError, match="mounted on this machine"):
        _ = make_project(tmp_path / "unmounted", HEAT + store_table()).store

    monkeypatch.setenv("HEAT_DATABASE", postgres.new_database())
    with pytest.raises(UserError, match="does not know of") as refusal:
        collect_garbage(Pipeline.open(tmp_path / "shared"))
    assert SECRET not in str(refusal.value)
