"""However partitions are cut and readings arrive, a metric equals one plain loop over the whole history."""

import random
from itertools import pairwise

import pytest

from heat_rollups.core.time.spans import DAY, MINUTE, Span
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.engine.gate import due
from heat_rollups.pipeline.steps.metrics.step import MetricStep
from heat_rollups_tests.pipeline.steps.metrics.helping import (
    FILTER,
    TOTAL,
    backfill,
    exported,
    plain_filter,
    plain_totals,
    project_with,
)
from heat_rollups_tests.projects import at, deliver, readings

TABLES = f"""{TOTAL}{FILTER}
[metrics.energy]
type = "running_total"
of = "substation.energy_sum"

[metrics.monthly_total]
type = "running_total"
of = "substation.reading_count"
restart = "month"

[metrics.yearly_total]
type = "running_total"
of = "substation.reading_count"
restart = "year"
"""
CODE = """
@metric(of="substation.raw", per="day")
def by_hand(rows, state):
    state, smoothed = state or {}, []
    rows = rows.dropna(subset="supply_temp_c")
    for key, x in zip(rows["substation_id"], rows["supply_temp_c"]):
        state[key] = 0.25 * x + 0.75 * state[key] if key in state else x
        smoothed.append(state[key])
    return rows[["time", "substation_id"]].assign(value=smoothed), state
"""
# Over a day of 23 hours and a new month; over a new year; in a zone with half hours.
SETTINGS = [("Europe/Copenhagen", "2026-03-28"), ("America/Chicago", "2026-12-30"), ("Asia/Kolkata", "2026-04-29")]


def random_history(chance, start):
    """(key, time, register, temperature) of meters that start late, pause and die, with readings on the edges."""
    history = []
    for key in chance.sample(["a", "B", "c 1", "10", "9"], 4):
        first, last = sorted(chance.sample(range(5 * 96), 2))
        register = 1000.0
        for quarter in sorted({chance.randint(first, last) for _ in range(chance.randint(1, 25))} | {last // 4 * 4}):
            register += chance.uniform(1, 2)
            temp = chance.choice([0, float("nan"), *(chance.uniform(40, 90) for _ in range(8))])
            history.append((key, start + quarter * 15 * MINUTE, register, temp))
    return [*history, ("z", start + 5 * DAY, 5.0, 60.0)]


def as_table(history):
    keys, times, registers, temps = zip(*history, strict=True)
    return readings(times, keys, energy_kwh=registers, supply_temp_c=temps)


def partition_by_partition(project, history, chance):
    deliver(project, as_table(history), build=False)
    catch_up([step for step in project.graph.assets() if not isinstance(step, MetricStep)])
    for step in project.graph.of_kind(MetricStep):
        edges = project.calendar.edges(step.grain, due(step, patient=False)[0]).tolist()
        for start, end in pairwise(edges):
            build(step, Span(start, end))


def one_backfill(project, history, chance):
    deliver(project, as_table(history), build=False)
    catch_up([step for step in project.graph.assets() if not isinstance(step, MetricStep)])
    for step in project.graph.of_kind(MetricStep):
        backfill(project, step.name)


def out_of_order(project, history, chance):
    for step in project.graph.of_kind(MetricStep):
        step.batch_rows = chance.choice([1, 10, 1000])
    wrong = [(key, time, register, 150.0) for key, time, register, temp in history[::7] if temp == temp]
    deliver(project, as_table(sorted(wrong, key=lambda reading: reading[1])[-3:]))
    shuffled = chance.sample(history, len(history))
    for part in range(3):
        deliver(project, as_table(shuffled[part::3]))


@pytest.mark.parametrize("seed", range(3))
def test_schedule_backfill_and_late_arrival_all_equal_the_plain_loop(tmp_path, seed):
    zone, day = SETTINGS[seed % 3]
    chance, history, carries = random.Random(seed), None, []
    for run in (partition_by_partition, one_backfill, out_of_order):
        project = project_with(tmp_path / run.__name__, TABLES, CODE, timezone=zone, start=None if seed else day)
        history = history or random_history(chance, project.calendar.floor("day", at(f"{day}T12:00")))
        run(project, history, chance)

        smoothed = plain_filter({(key, time): temp for key, time, _, temp in history}, 0.25)
        assert exported(project, "smooth") == smoothed
        assert exported(project, "by_hand") == smoothed
        ones, zone_info = {(key, time): 1 for key, time, _, _ in history}, project.calendar.zone
        assert exported(project, "total") == plain_totals(ones, zone_info)
        assert exported(project, "monthly_total") == plain_totals(ones, zone_info, "month")
        assert exported(project, "yearly_total") == plain_totals(ones, zone_info, "year")
        energies = {place: x if x == x else 0 for place, x in exported(project, "daily", "energy_sum").items()}
        assert exported(project, "energy") == plain_totals(energies, zone_info)
        carries.append([project.store.last(step.name).carry_hash for step in project.graph.of_kind(MetricStep)])
    assert carries[0] == carries[1] == carries[2]
