"""Conservation, right first time and the gate, on days of 23, 24 and 25 hours and in a half-hour zone."""

from datetime import date, timedelta

import numpy as np
import pytest

from heat_rollups.core.time.spans import HOUR, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.engine.gate import NotReady, due
from heat_rollups_tests.fleets import between, fleet, records
from heat_rollups_tests.projects import HEAT, Clock, TableSource, at, build_all, deliver, make_project, readings

DAYS = [
    ("Europe/Copenhagen", date(2026, 3, 29), 23),
    ("Europe/Copenhagen", date(2026, 10, 25), 25),
    ("Asia/Kolkata", date(2026, 1, 31), 24),
    ("America/Santiago", date(2026, 9, 6), 23),  # this one has no midnight
]
PULLED = HEAT + TableSource.CONFIG
each_day = pytest.mark.parametrize(("zone", "day", "hours"), DAYS)


def around(folder, zone, day, body=HEAT):
    project = make_project(folder, body, timezone=zone, start=day - timedelta(days=1))
    return project, project.lifetime().start, project.calendar.days(day, day)


@each_day
@pytest.mark.parametrize("seed", range(3))
def test_healthy_meters_get_what_a_plain_interpolation_gives(tmp_path, zone, day, hours, seed):
    project, start, span = around(tmp_path, zone, day)
    table = fleet(np.random.default_rng(seed), start, 70, healthy=3, faulty=0)
    deliver(project, table)

    for what, length in (("hourly", HOUR), ("daily", hours * HOUR)):
        rows = records(project, what, span=span)
        assert len(rows) == 3 * hours * HOUR // length
        for row in rows:
            meter = table.filter(np.array(table["key"].to_pylist()) == row["substation_id"])
            edge = row["time"].value
            opening, closing = np.interp(
                [edge - start, edge + length - start], meter["time"].to_numpy() - start, meter["energy_kwh"]
            )
            temps = between(meter, edge, edge + length)["supply_temp_c"].to_pylist()
            assert row["energy_sum"] == pytest.approx(closing - opening, abs=1e-6)
            assert (row["energy_open"], row["energy_close"]) == pytest.approx((opening, closing), abs=1e-6)
            assert row["temp_mean"] == pytest.approx(sum(temps) / len(temps))
            assert (row["temp_min"], row["temp_max"], row["sample_count"]) == (min(temps), max(temps), len(temps))
            assert (row["coverage"], row["energy_estimated"], row["final"]) == (1, 0, True)


@each_day
@pytest.mark.parametrize("seed", range(3))
def test_hours_add_up_to_days_and_months_and_to_the_registers(tmp_path, zone, day, hours, seed):
    project, start, _ = around(tmp_path, zone, day)
    table = fleet(np.random.default_rng(seed), start, 70, faulty=6)
    deliver(project, table)
    hourly, daily, monthly = (records(project, what) for what in ("hourly", "daily", "monthly"))

    def total(rows, column, key, keep=lambda row: True):
        return sum(row[column] or 0 for row in rows if row["substation_id"] == key and keep(row))

    for row in daily:
        for column in ("energy_sum", "energy_estimated", "sample_count", "reading_count"):
            of_hours = total(
                hourly, column, row["substation_id"], lambda hour, day=row: hour["time"].date() == day["time"].date()
            )
            assert (row[column] or 0) == pytest.approx(of_hours, abs=1e-6)
    for key in set(table["key"].to_pylist()):
        assert total(monthly, "energy_sum", key) == pytest.approx(total(daily, "energy_sum", key), abs=1e-6)
        assert total(daily, "reading_count", key) == table["key"].to_pylist().count(key)
    register = table.filter(np.array(table["key"].to_pylist()) == "ok-0")["energy_kwh"].to_numpy()
    assert total(daily, "energy_sum", "ok-0") == pytest.approx(register[-1] - register[0], abs=1e-6)
    assert min(row["energy_sum"] or 0 for row in hourly) >= 0


@each_day
def test_a_healthy_meter_is_final_at_the_first_build_and_never_changes(tmp_path, zone, day, hours):
    project, start, _ = around(tmp_path, zone, day, PULLED)
    time = np.arange(start + 17 * 10**9, start + 60 * HOUR, 4 * MINUTE)
    energy = 5000 + np.cumsum(np.random.default_rng(1).uniform(0.5, 1.5, len(time)))
    TableSource(project, readings(time, "a", energy_kwh=energy, supply_temp_c=70))
    first_builds = []
    for hour in range(1, 52):
        project.clock.now = start + hour * HOUR + 5 * MINUTE
        build_all(project, patient=True)
        first_builds += records(project, "hourly", span=Span(start + (hour - 1) * HOUR, start + hour * HOUR))

    assert [row["final"] for row in first_builds] == [True] * 51
    assert records(project, "hourly") == first_builds
    assert [row["final"] for row in records(project, "daily")] == [True, True]
    assert records(project, "restatements") == []


@each_day
@pytest.mark.parametrize("seed", range(2))
def test_a_day_is_built_only_when_every_hour_is(tmp_path, zone, day, hours, seed):
    rng = np.random.default_rng(seed)
    project, start, span = around(tmp_path, zone, day, PULLED)
    project.clock.now = span.end + HOUR
    TableSource(project, fleet(rng, start, 70))
    raw, hourly, daily = (project.graph.steps[f"substation_{tier}"] for tier in ("raw", "hourly", "daily"))
    *others, last = (Span(edge, edge + HOUR) for edge in rng.permutation(np.arange(*span, HOUR)).tolist())
    assert len(others) == hours - 1
    for hour in others:
        build(raw, hour)
        build(hourly, hour)

    for landed in (False, True):
        if landed:
            build(raw, last)
        with pytest.raises(NotReady, match=project.show(last.start)):
            build(daily, span, force=True)
        assert span not in due(daily)
        assert records(project, "daily") == []
    build(hourly, last)
    build(daily, span)
    assert {row["time"].date() for row in records(project, "daily")} == {day}


def hourly_meter(first, count, key="a"):
    return readings(at(first) + HOUR * np.arange(count), key, energy_kwh=100 + 10 * np.arange(count), supply_temp_c=70)


def test_the_clock_alone_never_closes_a_pushed_hour(tmp_path):
    project = make_project(tmp_path)
    deliver(project, hourly_meter("2026-01-05", 24), close_day=False)
    assert (len(records(project, "hourly")), records(project, "daily")) == (23, [])

    deliver(project, hourly_meter("2026-01-06", 1, key="another"), close_day=False)
    assert [(row["energy_sum"], row["final"]) for row in records(project, "daily")] == [(230, False)]


def test_ingest_closes_its_last_day_only_if_that_has_ended(tmp_path):
    project = make_project(tmp_path, clock=Clock("2026-01-06T15:00"))
    deliver(project, hourly_meter("2026-01-05", 10))
    deliver(project, hourly_meter("2026-01-06", 10, key="b"))
    assert [(row["substation_id"], row["energy_sum"]) for row in records(project, "daily")] == [("a", 90)]


def test_a_day_waits_while_one_of_its_hours_is_stale(tmp_path):
    project = make_project(tmp_path)
    deliver(project, hourly_meter("2026-01-05", 25))
    deliver(project, hourly_meter("2026-01-05T03:00", 2, key="late"), build=False)
    with pytest.raises(NotReady, match=r"2026-01-05 03:00.*stale"):
        build(project.graph.steps["substation_daily"], Span(at("2026-01-05"), at("2026-01-06")), force=True)


def test_an_hour_that_cannot_be_read_holds_up_only_its_own_day(tmp_path):
    project = make_project(tmp_path, PULLED, clock=Clock("2026-01-07T01:00"))
    source = TableSource(project, hourly_meter("2026-01-05", 50))
    source.broken = Span(at("2026-01-05T13:00"), at("2026-01-05T14:00"))

    assert isinstance(catch_up(project.graph.assets(), patient=True)["substation_raw"], UserError)
    build_all(project, patient=True)  # backs off from that hour, and takes the rest
    assert [row["time"].day for row in records(project, "daily")] == [6]
    assert [row["time"].hour for row in records(project, "hourly") if not row["final"]] == [12, 14]

    source.broken = None
    project.clock.now += MINUTE
    build_all(project, patient=True)
    assert [(row["energy_sum"], row["final"]) for row in records(project, "daily")] == [(240, True)] * 2
