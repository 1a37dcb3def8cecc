"""What docs/moving-from-flux.md says changes in the numbers, as `compare` shows it."""

import csv

import pytest

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE
from heat_rollups_tests.commands import in_process
from heat_rollups_tests.influx_projects import START, Site, fleet_lines
from heat_rollups_tests.old_tasks import run_old_tasks
from heat_rollups_tests.projects import build_all

SECOND_DAY = ("--from", "2026-01-06", "--to", "2026-01-06")


def lines_of(key, register):
    """`register(minutes)` is the value so long after the second day's start, or None while the meter is silent."""
    values = ((minutes, register(minutes)) for minutes in range(-24 * 60, 26 * 60, 10))
    return [
        f"substation,substation_id={key} energy_kwh={value},supply_temp_c=70 {START + DAY + minutes * MINUTE}"
        for minutes, value in values
        if value is not None
    ]


def compare(site, *flags):
    done = in_process(site.folder, "compare", "--bucket", site.daily, *flags)
    return list(csv.DictReader(done.stdout.splitlines())), done.stderr


@pytest.fixture
def site(influx, tmp_path):
    return Site(influx, tmp_path)


def test_shows_each_way_in_which_the_old_tasks_go_wrong(site):
    meters = {
        "steady": lambda minutes: 500_000 + minutes / 10,
        "outage": lambda minutes: None if 600 < minutes < 780 else 500_000 + minutes / 10,
        "dip": lambda minutes: 499_999.9 if minutes == 650 else 500_000,
        "midnight": lambda minutes: 500_000 + min(max(minutes - 23 * 60, 0), 50) / 10,
    }
    for key, register in meters.items():
        site.influx.write(site.raw, *lines_of(key, register))
    late = lines_of("late", meters["steady"])
    site.influx.write(site.raw, *late[:205], *late[210:])
    run_old_tasks(site, START, START + 2 * DAY)
    site.influx.write(site.raw, *late)
    build_all(site.project(suffix="_trial"))

    rows, summary = compare(site, *SECOND_DAY)
    energy = {row["substation_id"]: row for row in rows if row["field"] == "energy_sum"}
    assert {key: (float(row["ours"]), float(row["theirs"])) for key, row in energy.items()} == {
        "steady": (144, 120),  # one step in six lies across an hour's edge
        "outage": (144, 105),
        "late": (144, 115),
        "dip": (0, 499_999.9),
        "midnight": (5, 0),  # their day ends at 23:00
    }
    steady = energy["steady"]
    assert [steady[name] for name in ("days", "difference", "percent", "on_day")] == ["1", "24", "20", "2026-01-06"]
    assert {row["difference"] for row in rows if row["field"] == "temp_mean"} == {"0"}
    assert "largest difference is -499,999.90, for dip on 2026-01-06" in summary


def test_days_that_one_side_lacks_are_counted_apart(site):
    site.influx.write(site.raw, *fleet_lines())
    theirs = [("a", 0, 140), ("a", 1, 150), ("gone", 0, 7)]
    lines = (f"old,substation_id={key} energy_sum={kwh} {START + day * DAY + 5 * HOUR}" for key, day, kwh in theirs)
    site.influx.write(site.daily, *lines)
    build_all(site.project(timezone="America/Toronto", now="2026-01-07T07:00"))
    flags = ("--their-measurement", "old", "--stamped", "start", "--to", "2026-01-05")
    rows, _ = compare(site, *flags)
    columns = ("substation_id", "days", "days_only_ours", "days_only_theirs", "difference")
    assert [[row[name] for name in columns] for row in rows] == [
        ["a", "1", "0", "0", "4"],
        ["b", "0", "1", "0", ""],
        ["gone", "0", "0", "1", ""],
    ]
    rows, _ = compare(site, *flags, "--by-day", "--key", "a")
    assert [list(row.values()) for row in rows] == [["a", "energy_sum", "2026-01-05", "144", "140", "4"]]


def test_our_own_points_are_not_taken_for_theirs(site):
    site.influx.write(site.raw, *fleet_lines())
    build_all(site.project())
    done = in_process(site.folder, "compare", "--bucket", site.daily, check=False)
    assert done.returncode == 1
    assert "that other tasks wrote" in done.stderr
