"""Whatever the order of deliveries, runs and crashes, the rows end as those of one clean build."""

import os
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.engine.gate import NotReady, due
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.imports import ImportRequest
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.undo import take_back
from heat_rollups.pipeline.operate.housekeeping import sweep_history
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.store import edit, files
from heat_rollups_tests.fleets import between, fleet, records, tiers
from heat_rollups_tests.ingesting import TOTAL, whole_state
from heat_rollups_tests.projects import HEAT, Clock, TableSource, at, build_all, deliver, make_project, readings
from heat_rollups_tests.restatement_logs import assert_log_explains_days

START, HOURS = at("2026-01-05"), 120


class Crash(BaseException):
    pass


@contextmanager
def crashing(monkeypatch, rng):
    """Stop dead at one of the next few writes: before a file, before a commit, or just after one."""
    countdown = [int(rng.integers(12))]

    def tick():
        countdown[0] -= 1
        if countdown[0] < 0:
            raise Crash

    def guarded(write):
        return lambda *arguments: (tick(), write(*arguments), tick())[1]

    with monkeypatch.context() as patch, suppress(Crash):
        patch.setattr(files.Files, "put", guarded(files.Files.put))
        patch.setattr(edit.Edit, "commit", guarded(edit.Edit.commit))
        yield


def random_pieces(rng, table):
    """The table cut by time, by meter and by chance, in a random order."""
    time, key = table["time"].to_numpy(), np.unique(table["key"].to_pylist(), return_inverse=True)[1]
    piece = np.searchsorted(np.sort(rng.choice(time, 6)), time) * 2 + (key % 2)
    piece[rng.random(len(piece)) < 0.02] = -1
    return [table.filter(piece == number) for number in rng.permutation(np.unique(piece))]


def garbled(rng, piece):
    return piece.set_column(
        2, "energy_kwh", pa.array(piece["energy_kwh"].to_numpy() + rng.choice([0, 3, 9e5], len(piece)))
    )


def run_something(rng, project):
    step = rng.choice(project.graph.assets())
    first = START + int(rng.integers(HOURS)) * HOUR
    with suppress(NotReady):
        build(step, Span(first, first + int(rng.integers(1, 60)) * HOUR), force=bool(rng.integers(2)))


def clean_build(folder, table):
    project = make_project(folder)
    deliver(project, table)
    return tiers(project)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEAT_ROLLUPS_SEEDS", 5))))
def test_files_in_any_order_end_in_the_rows_of_one_clean_build(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    table = fleet(rng, START, HOURS)
    project = make_project(tmp_path / "messy")
    raw = project.graph.only(RawStep)
    if seed % 2:
        project.graph.steps["substation_scan"].batch_rows = 600
    delivered = []
    for piece in random_pieces(rng, table):
        for version in [garbled(rng, piece), piece] if rng.random() < 0.4 else [piece]:
            with crashing(monkeypatch, rng):
                deliver(project, version)
            deliver(project, version, build=rng.random() < 0.5)
            delivered.append(version)
            with crashing(monkeypatch, rng):
                run_something(rng, project)
        if rng.random() < 0.3:
            deliver(project, delivered[rng.integers(len(delivered))], build=False)
        if rng.random() < 0.2:
            push(raw, [Delivery(garbled(rng, fleet(rng, START + DAY, 30)), "wrong.csv")])
            build_all(project)
            take_back([raw], [ImportRequest("wrong.csv")])
    build_all(project)

    assert tiers(project) == clean_build(tmp_path / "clean", table)
    assert not any(due(step, patient=False) for step in project.graph.assets())
    assert verify(project, project.lifetime()) == []
    assert_log_explains_days(project)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEAT_ROLLUPS_SEEDS", 4))))
def test_a_source_that_fills_in_any_order_ends_in_the_rows_of_one_clean_build(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    table = fleet(rng, START, HOURS)
    project = make_project(tmp_path / "messy", HEAT + TableSource.CONFIG, clock=Clock("2026-01-05"))
    raw, source = project.graph.only(RawStep), TableSource(project, table[:0])
    arrived = []
    for piece in random_pieces(rng, table):
        for version in [garbled(rng, piece), piece] if rng.random() < 0.4 else [piece]:
            source.table = pa.concat_tables([*arrived, version])
            project.clock.now = min(project.clock.now + int(rng.integers(12 * HOUR)), START + HOURS * HOUR)
            with crashing(monkeypatch, rng):
                run_something(rng, project)
            if rng.random() < 0.4:
                with crashing(monkeypatch, rng):
                    sweep_history(raw)
                    build_all(project, patient=True)
        arrived.append(piece)
    project.clock.now = START + HOURS * HOUR + HOUR - 1
    sweep_history(raw)
    build_all(project, patient=True)

    assert tiers(project) == clean_build(tmp_path / "clean", table)
    assert not any(due(step) for step in project.graph.assets())
    assert_log_explains_days(project)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEAT_ROLLUPS_SEEDS", 1))))
@pytest.mark.parametrize("is_pulled", [False, True], ids=["files", "source"])
def test_a_faulty_fleet_that_comes_day_by_day_ends_in_the_rows_of_one_clean_build(tmp_path, is_pulled, seed):
    """Two months end meanwhile, so verdicts are settled, and a few days come only after that."""
    rng, days = np.random.default_rng(seed), 58
    table = fleet(rng, START, days * 24, faulty=12)
    late = rng.choice(days - 1, 4, replace=False).tolist()
    project = make_project(tmp_path / "daily", HEAT + TableSource.CONFIG * is_pulled, clock=Clock("2026-01-05"))
    source = TableSource(project, table[:0]) if is_pulled else None
    for day in [*(day for day in range(days) if day not in late), *late]:
        span = Span(START + day * DAY, START + (day + 1) * DAY)
        piece, project.clock.now = between(table, *span), max(project.clock.now, span.end + HOUR - 1)
        if source:
            source.table = pa.concat_tables([source.table, piece])
            if day in late:
                build(project.graph.only(RawStep), span, force=True)
            build_all(project, patient=True)
        else:
            deliver(project, piece)

    assert tiers(project) == clean_build(tmp_path / "clean", table)


class Sent(NamedTuple):
    name: str
    table: pa.Table
    again: bool = False
    close_day: bool = False
    pulled: bool = False


IS_VALID = {"energy_kwh": lambda value: value >= 0, "supply_temp_c": lambda value: 1 <= value <= 200}


def winning_values(history):
    """The rules of docs/numbers.md, one value at a time."""
    stored, had, source_said = {}, {}, {}
    for sent in history:
        for row in sent.table.to_pylist():
            reading = stored.setdefault((row["time"], row["key"]), dict.fromkeys(IS_VALID))
            for field, is_valid in IS_VALID.items():
                value, place = row.get(field, np.nan), (row["time"], row["key"], field)
                if is_valid(value):
                    repeats = source_said.get(place) == value if sent.pulled else value in had.get(place, ())
                    if sent.again or not repeats:
                        reading[field] = value
                    had.setdefault(place, set()).add(value)
                    source_said |= {place: value} if sent.pulled else {}
    return stored


def valid_values_in_raw(project):
    rows = project.store.read(project.store.partitions("substation_raw")).to_pylist()
    return {
        (row["time"], row["key"]): {
            name: row[name] if is_valid(row[name]) else None for name, is_valid in IS_VALID.items()
        }
        for row in rows
    }


def random_export(rng, hours):
    """Each reading has few possible values, so that exports often repeat, correct, revert and spoil each other."""
    hours, keys = np.repeat(hours, 2), ["a", "b"] * len(hours)
    energy = 5000 + 10.0 * hours + rng.choice([0, 0, 1, 2], len(hours))
    energy = np.where(rng.random(len(hours)) < 0.2, rng.choice([-1, -9999, np.nan], len(hours)), energy)
    temp = rng.choice([70, 70, 71, 0, 250, np.nan], len(hours))
    table = readings(START + HOUR * hours, keys, energy_kwh=energy, supply_temp_c=temp)
    return table.drop_columns("supply_temp_c") if rng.random() < 0.2 else table


def random_file(rng, name, earlier):
    first = int(rng.integers(40))
    if earlier and rng.random() < 0.3:
        table = earlier[rng.integers(len(earlier))].table  # a copy
    elif rng.random() < 0.25:
        table = random_export(rng, [int(rng.choice([-70, 130]))])  # misdated
    else:
        table = random_export(rng, np.arange(first, first + rng.integers(1, 40)))
    return Sent(name, table, again=rng.random() < 0.15, close_day=rng.random() < 0.5)


def send(project, sent):
    push(project.graph.only(RawStep), [Delivery(sent.table, sent.name)], close_day=sent.close_day, again=sent.again)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEAT_ROLLUPS_SEEDS", 4))))
def test_imports_and_undos_end_as_a_project_that_had_only_the_winning_values(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    project, clean = (make_project(tmp_path / name, HEAT + TOTAL, start=None) for name in ("messy", "clean"))
    standing = []
    for turn in range(12):
        if len(standing) > 2 and (turn == 11 or rng.random() < 0.4):
            going = [standing.pop(rng.integers(len(standing))) for _ in range(rng.integers(1, 3))]
            take_back([project.graph.only(RawStep)], [ImportRequest(sent.name) for sent in going])
        else:
            standing.append(random_file(rng, f"{turn}.csv", standing))
            send(project, standing[-1])
        assert valid_values_in_raw(project) == winning_values(standing)
        if rng.random() < 0.6:
            with crashing(monkeypatch, rng) if rng.random() < 0.3 else nullcontext():
                build_all(project)
    build_all(project)

    winners = winning_values(standing)
    fields = {name: [values[name] for values in winners.values()] for name in IS_VALID}
    send(clean, Sent("winners.csv", readings(*zip(*winners, strict=True), **fields)))
    for sent in standing:  # for the days that they close, and the events that their invalid registers cause
        energy = sent.table["energy_kwh"].to_numpy()
        invalid = readings(
            sent.table["time"], sent.table["key"].to_pylist(), energy_kwh=np.where(energy < 0, energy, np.nan)
        )
        send(clean, sent._replace(table=invalid, again=False))
    build_all(clean)
    assert whole_state(project) == whole_state(clean)
    assert verify(project, project.lifetime()) == []
    assert_log_explains_days(project)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEAT_ROLLUPS_SEEDS", 4))))
def test_a_source_and_files_that_contradict_each_other_leave_the_winning_values(tmp_path, seed):
    rng = np.random.default_rng(seed)
    project = make_project(tmp_path, HEAT + TableSource.CONFIG)
    raw, source = project.graph.only(RawStep), TableSource(project, random_export(rng, np.arange(6)))
    history = []
    for turn in range(16):
        files = [sent for sent in history if not sent.pulled]
        action = rng.choice(["change", "change", "read", "file", "file", "undo"])
        if action == "undo" and files:
            name = files[rng.integers(len(files))].name
            take_back([raw], [ImportRequest(name)])
            history = [sent for sent in history if sent.name != name]
        elif action == "file":
            history.append(Sent(f"{turn}.csv", random_export(rng, np.arange(6)), again=rng.random() < 0.2))
            send(project, history[-1])
        else:
            source.table = random_export(rng, np.arange(6)) if action == "change" else source.table
            build(raw, Span(START, START + 6 * HOUR), force=True)
            history.append(Sent("", source.table, pulled=True))
        assert valid_values_in_raw(project) == winning_values(history)


def test_hour_by_hour_equals_one_build_and_keeps_one_carry_a_day_of_old_ones(tmp_path):
    table = fleet(np.random.default_rng(5), START, HOURS, faulty=8)
    project = make_project(tmp_path / "live")
    for hour in range(HOURS):
        deliver(project, between(table, START + hour * HOUR, START + (hour + 1) * HOUR), close_day=hour == HOURS - 1)

    assert tiers(project) == clean_build(tmp_path / "clean", table)
    old = project.store.partitions("substation_scan", Span(START, START + 2 * DAY))
    assert [part.end for part in old if part.carry_file] == [START + DAY, START + 2 * DAY]
    assert records(project, "daily")
