"""Bringing the old tasks' hourly rollups along from a real InfluxDB, once their raw readings have expired."""

import pytest

from heat_rollups.core.time.spans import DAY, HOUR
from heat_rollups.errors import UserError
from heat_rollups_tests.fleets import records
from heat_rollups_tests.influx_projects import START, Site, fleet_lines
from heat_rollups_tests.ingesting import run_ingest
from heat_rollups_tests.projects import build_all

INTERVALS = ("--interval", "energy_kwh", "--stamped", "end")


@pytest.fixture
def site(influx, tmp_path):
    """The tasks have written 5 kWh for each hour of three days, at its end. Raw readings are left of the third."""
    site = Site(influx, tmp_path)
    ends = range(START + HOUR, START + 3 * DAY + 1, HOUR)
    influx.write(site.hourly, *(f"substation_hourly,substation_id=a energy_sum=5,temp_mean=60 {end}" for end in ends))
    influx.write(site.raw, *(line for line in fleet_lines(START + 2 * DAY, START + 4 * DAY + HOUR) if "=a " in line))
    return site


def days(project, *names):
    return [tuple(row[name] for name in names) for row in records(project, "daily")]


def test_old_hours_fill_the_days_before_the_readings_and_can_be_taken_back(site):
    project = site.project(suffix="_trial", now="2026-01-09T01:00")
    build_all(project)
    before = days(project, "energy_sum")
    run_ingest(project, "--bucket", site.hourly, *INTERVALS, "--column", "supply_temp_c=temp_mean")
    assert days(project, "energy_sum", "final")[:4] == [(120, True), (120, True), (144, True), (144, True)]
    assert (days(project, "temp_mean")[0], records(project, "events")) == ((60,), [])
    run_ingest(project, "--undo", "--bucket", site.hourly)
    assert days(project, "energy_sum") == before


def test_our_own_points_after_the_cut_over_are_not_taken_for_theirs(site):
    project = site.project(now="2026-01-10T01:00", publish_from="2026-01-09")
    site.influx.write(site.raw, *fleet_lines(START + 4 * DAY + HOUR, START + 5 * DAY + HOUR))
    build_all(project)
    assert len(site.hours()) > 72
    said = run_ingest(project, "--bucket", site.hourly, *INTERVALS, "--from", "2026-01-06")
    assert "48 intervals of energy_kwh, 1h long, from 2026-01-06 00:00 to 2026-01-08 00:00" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--interval FIELD"),
        ((*INTERVALS, "--their-measurement", "hours"), "hours"),
        ((*INTERVALS, "--to", "2026-01-04"), "has no point in those days"),
    ],
)
def test_what_cannot_be_brought_along_is_named(site, flags, message):
    with pytest.raises(UserError, match=message):
        run_ingest(site.project(suffix="_trial"), "--bucket", site.hourly, *flags)
