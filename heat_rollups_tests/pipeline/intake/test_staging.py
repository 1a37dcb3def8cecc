"""A file that is read in parts and staged ends as the same file read whole. The limits are shrunk to fit tiny files."""

import gc
import os
from contextlib import contextmanager
from functools import partial
from threading import Event
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from heat_rollups.connectors.files import delimited_body, parquet
from heat_rollups.core.arrays import hour_index
from heat_rollups.core.arrays.tables import NO_ROWS, values
from heat_rollups.core.arrays.threads import WORKERS
from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake import staging
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.ingest import take
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import IngestOptions, receive
from heat_rollups.pipeline.intake.undo import undo
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.projects import at, build_all, deliver, make_project, readings

START = at("2026-01-05")
DEFAULTS = IngestOptions()


@contextmanager
def in_small_parts(most_held=10**6):
    with (
        patch.object(delimited_body, "_PART_BYTES", 2000),
        patch.object(parquet, "_PART_ROWS", 50),
        patch.object(hour_index, "_BLOCK_ROWS", 4),
        patch.multiple(staging, _ROWS_UNTIL_OVER=60, _MOST_VALUES_HELD=most_held),
    ):
        yield


def fleet(hours=30, start=START, more=0.0):
    ticks = np.repeat(np.arange(hours * 12), 3)
    keys = ["c", "a", "b"] * (hours * 12)
    return readings(start + ticks * 5 * MINUTE, keys, energy_kwh=1000 + ticks + more, supply_temp_c=60 + ticks % 7)


def save(path, table, zone="UTC"):
    columns = [table["time"].cast(pa.timestamp("ns", zone)), table["key"].cast(pa.string()), *table.columns[2:]]
    named = pa.table(columns, names=["time", "substation_id", *table.column_names[2:]])
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(named, path)
    else:
        pq.write_table(named, path, row_group_size=50)
    return path


def raws(project):
    return project.graph.of_kind(RawStep)


def ingest(project, *paths, options=DEFAULTS):
    [taken] = take([receive(raws(project), path, options) for path in paths], close_day=True)
    return taken.span, taken.new, taken.corrected, taken.repeated, taken.kept_out, sum(taken.set_aside.values())


def stored(project):
    columns = ["time", "key", "energy_kwh", "supply_temp_c"]
    hours = project.store.partitions("substation_raw")
    return [(hour.through, hour.summary, repr(project.store.read([hour], columns).to_pylist())) for hour in hours]


def unlisted_files(project):
    gc.collect()
    return project.store.files.names() - project.store.files_in_use()


def disorder(rng, table):
    """With some rows given twice, other values in those, and in one of the orders that files come in."""
    again = table.take(rng.choice(table.num_rows, rng.choice([0, 40])))
    again = again.set_column(3, "supply_temp_c", [np.where(rng.random(len(again)) < 0.5, 99, np.nan)])
    table = pa.concat_tables([table, again])
    time = values(table, "time")
    late = (rng.random(len(time)) < 0.02) * rng.integers(9 * HOUR, size=len(time))
    orders = [time, time + late, -time, table["key"].cast(pa.string()).to_numpy(), rng.random(len(time))]
    return table.take(np.argsort(orders[rng.integers(len(orders))], kind="stable"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEAT_ROLLUPS_SEEDS", 12))))
def test_staged_files_end_as_whole_ones_do(tmp_path, seed):
    rng, kind = np.random.default_rng(seed), ("csv", "parquet")[seed % 2]
    first, second, third = (
        save(tmp_path / f"{more}.{kind}", disorder(rng, fleet(start=START + hours * HOUR, more=more)))
        for hours, more in ((0, 0.0), (20, 240.5), (45, 540.25))
    )
    small = save(tmp_path / "small.csv", fleet(1, START + 46 * HOUR, 552.75).drop_columns("supply_temp_c"))
    whole, staged = (make_project(tmp_path / name, timezone="Asia/Kolkata") for name in ("whole", "staged"))
    for paths in ([first], [second, small], [first], [small, third] if seed % 3 else [third, small, second]):
        expected = ingest(whole, *paths)
        with in_small_parts(rng.choice([800, 10**6])):
            assert ingest(staged, *paths) == expected
        assert stored(staged) == stored(whole)
    assert undo(raws(staged), [second], DEFAULTS)[0].removed == undo(raws(whole), [second], DEFAULTS)[0].removed
    assert stored(staged) == stored(whole)
    build_all(staged)
    assert verify(staged, staged.lifetime()) == []


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_in_order_of_time_is_written_once_while_it_is_read(tmp_path, kind):
    project = make_project(tmp_path)
    with in_small_parts():
        received = receive(raws(project), save(tmp_path / f"in.{kind}", fleet()), DEFAULTS)
    written = project.store.files.names()
    assert (len(written) > 1, project.store.partitions("substation_raw")) == (True, [])
    take([received], close_day=True)
    del received
    assert (project.store.files_in_use(), unlisted_files(project)) == (written, set())


def test_a_file_read_whole_and_then_in_parts_is_known_again(tmp_path):
    project, path = make_project(tmp_path), save(tmp_path / "in.csv", fleet())
    ingest(project, path)
    deliver(project, readings([START], "a", energy_kwh=999.5), build=False)
    with in_small_parts():
        assert ingest(project, path)[1:5] == (0, 0, 1079, 1)


def test_a_correction_that_lands_while_a_file_is_being_read_is_the_later_delivery(tmp_path):
    project = make_project(tmp_path)
    with in_small_parts():
        received = receive(raws(project), save(tmp_path / "in.csv", fleet()), DEFAULTS)
    deliver(project, readings([START], "a", energy_kwh=999.5), build=False)
    assert take([received], close_day=True)[0].kept_out == 1
    assert project.store.read(project.store.partitions("substation_raw"))["energy_kwh"][0].as_py() == 999.5


def test_a_refused_file_leaves_nothing_behind(tmp_path):
    project = make_project(tmp_path)
    path = save(tmp_path / "in.csv", pa.concat_tables([fleet(), fleet(2, START - 2 * HOUR, -24)]))
    with in_small_parts():
        with pytest.raises(
            UserError, match=r"has 72 readings from before start = 2026-01-05, the first at 2026-01-04 22"
        ):
            receive(raws(project), path, DEFAULTS)
        assert (unlisted_files(project), project.store.partitions("substation_raw")) == (set(), [])
        assert ingest(project, path, options=IngestOptions(skip_early=True))[1:] == (1080, 0, 0, 0, 72)


def test_interval_values_are_noticed_in_a_staged_file(tmp_path):
    table = fleet().set_column(2, "energy_kwh", [np.random.default_rng(0).uniform(1, 90, 1080)])
    with in_small_parts(), pytest.raises(UserError, match="keeps falling"):
        receive(raws(make_project(tmp_path)), save(tmp_path / "in.csv", table), DEFAULTS)


@pytest.mark.parametrize("seed", range(4))
def test_only_the_rows_around_the_repeated_hour_wait_for_the_whole_file(tmp_path, seed):
    table, zone = fleet(90, at("2026-10-23")), "Europe/Copenhagen"
    if seed % 2:
        table = table.take(np.argsort(table["key"].cast(pa.string()).to_numpy(), kind="stable"))
    project, zoned = (make_project(tmp_path / name, timezone=zone, start="2026-10-23") for name in "ab")
    ingest(zoned, save(tmp_path / "zoned.csv", table))
    clock = pa.compute.local_timestamp(table["time"].cast(pa.timestamp("ns", zone)))
    path = save(tmp_path / ("in.csv", "in.parquet")[seed // 2], table.set_column(0, "time", clock), None)
    with in_small_parts():
        received = receive(raws(project), path, DEFAULTS)
    assert received.delivery.staged.num_rows == (90 - 25) * 36 - 3  # all but 25 hours and the instant that ends them
    assert take([received], close_day=True)[0].new == table.num_rows
    assert stored(project) == stored(zoned)
    del received
    assert unlisted_files(project) == set()


def test_of_files_taken_in_together_the_later_corrects_the_earlier(tmp_path):
    project = make_project(tmp_path)
    first, second = (readings([START, START + HOUR], "a", energy_kwh=[1000, last]) for last in (1010, 1012))
    assert deliver(project, first, readings([START], "b", supply_temp_c=70), second, build=False).landed == (3, 1, 0, 0)
    rows = project.store.read(project.store.partitions("substation_raw")).to_pylist()
    assert [row["energy_kwh"] for row in rows if row["key"] == "a"] == [1000, 1012]


def test_parts_that_are_finished_out_of_turn_keep_their_order(tmp_path):
    project, last_begun = make_project(tmp_path), Event()

    def part(number):
        if number == 0 and WORKERS > 1:
            assert last_begun.wait(60)
        if number == 5:
            last_begun.set()
        return readings([START + number % 2 * HOUR] * 100, "a", energy_kwh=number)

    with in_small_parts():
        staged = staging.Staged.of(project.graph.only(RawStep), [partial(part, number) for number in range(6)])
    push(project.graph.only(RawStep), [Delivery(NO_ROWS, staged=staged)])
    assert project.store.read(project.store.partitions("substation_raw"))["energy_kwh"].to_pylist() == [4, 5]
