"""Interval values through `ingest`."""

from datetime import UTC, datetime, timedelta
from itertools import permutations
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.fleets import records, tiers
from heat_rollups_tests.ingesting import run_ingest, whole_state
from heat_rollups_tests.projects import HEAT, Clock, at, make_project

ZONE = "Europe/Amsterdam"
HEADER = "time,substation_id,energy_kwh\n"
START, END = (("--interval", "energy_kwh", "--stamped", edge) for edge in ("start", "end"))


def new_project(folder, body=HEAT, **options):
    return make_project(folder, body, **{"timezone": ZONE, "start": None} | options)


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path)


def lines(steps, value=2, first="2026-02-02", minutes=60, key="a"):
    """Local times without an offset, that many steps of real time after `first`."""
    start = datetime.fromisoformat(first).replace(tzinfo=ZoneInfo(ZONE)).astimezone(UTC)
    times = ((start + timedelta(minutes=minutes * step)).astimezone(ZoneInfo(ZONE)) for step in steps)
    return "".join(f"{time:%F %R},{key},{value}\n" for time in times)


def dated(*rows):
    return HEADER + "".join(f"{time},a,{value}\n" for time, value in rows)


def days(project, key="a"):
    rows = (row for row in records(project, "daily") if row["substation_id"] == key)
    return {f"{row['time']:%m-%d}": (round(row["energy_sum"], 6), row["final"]) for row in rows}


def lengths(project):
    stored = project.store.read(project.store.partitions("substation_raw"))
    return sorted({(row["key"], row["energy_kwh.seconds"] / 3600) for row in stored.to_pylist()})


def causes(project):
    return [hold.cause for hold in holds(project.graph.only(DailyStep))]


@pytest.mark.parametrize(("flags", "shift"), [(START, 0), (END, 1)], ids=["start", "end"])
@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize(("day", "hours"), [("2026-02-02", 24), ("2026-03-29", 23), ("2026-10-25", 25)])
def test_a_days_intervals_are_that_day_and_no_other(project, flags, shift, minutes, day, hours):
    count = hours * 60 // minutes
    said = run_ingest(project, "a.csv", *flags, a=HEADER + lines(range(shift, count + shift), 2, day, minutes))
    assert days(project) == {day[5:]: (2 * count, True)}
    assert f"a.csv has {count} intervals of energy_kwh" in said
    assert records(project, "daily")[0]["energy_close"] is None


@pytest.mark.parametrize(
    ("day", "hours"),
    [("2026-03-29", [1, 2, *range(4, 25)]), ("2026-10-25", [1, 2, 3, 3, *range(4, 25)])],
    ids=["spring", "autumn"],
)
def test_an_end_may_be_on_the_clock_of_its_own_interval(project, day, hours):
    run_ingest(project, "a.csv", *END, a=dated(*((f"{day} {hour:02}:00", 2) for hour in hours)))
    assert days(project) == {day[5:]: (2 * len(hours), True)}


def test_a_missing_row_is_a_missing_interval_and_a_negative_value_is_one_too(project):
    text = HEADER + lines([*range(30), *range(44, 60), *range(61, 72)]) + lines([60], -2)
    said = run_ingest(project, "a.csv", *START, a=text)
    assert [final for _, final in days(project).values()] == [True, False, False]
    assert "1 invalid value of energy_kwh" in said
    assert "1 meter is held" in said
    run_ingest(project, "b.csv", *START, "--interval-length", "1h", b=HEADER + lines([*range(30, 44), 60]))
    assert (list(days(project).values()), causes(project)) == ([(48, True)] * 3, [])


def test_each_meter_has_its_own_length_and_one_with_few_rows_has_the_shortest(project):
    hourly, daily = lines(range(6), key="hourly"), lines(range(4), minutes=1440, key="daily")
    run_ingest(project, "a.csv", *START, a=HEADER + hourly + daily + lines([0, 2], key="gap") + lines([3], key="one"))
    assert lengths(project) == [("daily", 24), ("gap", 1), ("hourly", 1), ("one", 1)]


def test_daily_values_follow_the_local_calendar(project):
    run_ingest(project, "a.csv", *END, a=dated(*((f"2026-03-{day}", day) for day in (28, 29, 30, 31))))
    assert days(project) == {f"03-{day - 1}": (day, True) for day in (28, 29, 30, 31)}
    assert project.start() == at("2026-03-27T00:00+01:00")


@pytest.mark.parametrize(
    ("times", "flags"),
    [
        (["02-01", "03-01", "04-01"], START),
        (["03-01", "04-01", "05-01"], END),
        (["02-28", "03-31", "04-30"], END),
        (["02-28 23:59", "03-31 23:59", "04-30 23:59"], END),
    ],
)
def test_monthly_values_fill_their_months(project, times, flags):
    run_ingest(
        project, "a.csv", *flags, a=dated(*zip((f"2026-{time}" for time in times), (280, 310, 600), strict=True))
    )
    found = days(project)
    months = [sum(used for day, (used, _) in found.items() if day[:2] == month) for month in ("02", "03", "04")]
    assert (months, len(found)) == (pytest.approx([280, 310, 600]), 89)


@pytest.mark.parametrize("ends", [("02-05", "02-07"), ("02-04", "02-06")], ids=["next day", "last day"])
def test_an_end_column_gives_intervals_of_any_length(project, ends):
    text = "from,until,energy_kwh\n2026-02-02,2026-{},30\n2026-02-05,2026-{},40\n".format(*ends)
    flags = ("--key", "a", "--column", "time=from", "--interval", "energy_kwh", "--interval-end", "until")
    run_ingest(project, "a.csv", *flags, a=text)
    assert [used for used, _ in days(project).values()] == [10, 10, 10, 20, 20]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (lines([0]), START, "one row for each meter.*--interval-length"),
        (lines([0, 2]), START, "2h apart or more, so some may be missing"),
        (lines([0, 2, 4, 6, 9], minutes=30), START, "04:30 of a, the rows are not evenly spaced"),
        (lines(range(12)) + lines(range(48, 96), minutes=15), START, "further apart than elsewhere"),
        (lines(range(4)), (*START, "--interval-length", "1d"), "two intervals overlap. Check that each is 1d long"),
        (lines(range(4)), (*START, "--interval-length", "soon"), "such as 15m"),
        (lines(range(4)), START[:2], "needs --stamped"),
        (lines(range(4)), START[2:], "go with --interval"),
        (lines(range(4)), ("--interval", "supply_temp_c", *START[2:]), "takes a counter's field"),
    ],
)
def test_intervals_that_are_not_plain_are_refused(project, text, flags, message):
    with pytest.raises(UserError, match=message):
        run_ingest(project, "a.csv", *flags, a=HEADER + text)
    assert project.start() is None


def test_totals_among_the_hours_are_refused_with_the_flag_that_leaves_them_out(project):
    hours = "".join(f"a;2026-02-02 {n:02}.00;2026-02-02 {n + 1:02}.00;0,5;{n};Series\n" for n in range(24))
    text = f"substation_id;From;To;energy_kwh;Row;Type\n{hours}a;2026-02-02 00.00;2026-02-03 00.00;12;24;Total\n"
    flags = ("--column", "time=From", "--interval", "energy_kwh", "--interval-end", "To")
    with pytest.raises(UserError, match="--where Type=Series"):
        run_ingest(project, "a.csv", *flags, a=text)
    run_ingest(project, "a.csv", *flags, "--where", "Type=Series")
    assert days(project) == {"02-02": (12, True)}


def test_an_interval_that_is_not_over_or_begins_before_the_start_is_not_counted(tmp_path):
    project = new_project(tmp_path, start="2026-02-03", clock=Clock("2026-02-05T12:00"))
    text = HEADER + lines(range(1, 5), minutes=1440)
    with pytest.raises(UserError, match="set start = 2026-02-02"):
        run_ingest(project, "a.csv", *END, a=text)
    assert "2 set aside" in run_ingest(project, "a.csv", *END, "--skip-early")
    assert days(project) == {"02-03": (2, True), "02-04": (2, True)}


def test_a_register_beside_interval_values_keeps_its_time_and_a_gauge_goes_with_its_interval(tmp_path):
    project = new_project(tmp_path, HEAT + 'counters.volume = { field = "volume_m3", unit = "m3" }\n')
    rows = (f"{line},{100 + hour},{60 + hour}\n" for hour, line in enumerate(lines(range(25)).splitlines()))
    run_ingest(project, "a.csv", *END, a=f"{HEADER.strip()},volume_m3,supply_temp_c\n{''.join(rows)}")
    [day] = [row for row in records(project, "daily") if row["time"].day == 2]
    assert (day["energy_sum"], day["volume_sum"], day["volume_open"], day["temp_min"]) == (48, 24, 100, 61)


def test_a_wide_files_blank_cells_are_missing_intervals(project):
    rows = "".join(f"2026-02-02 {hour:02}:00,1,{'' if hour % 3 else 3}\n" for hour in range(24))
    run_ingest(project, "a.csv", *START, "--wide", "energy_kwh", a="time,a,b\n" + rows)
    assert lengths(project) == [("a", 1), ("b", 1)]
    assert (days(project), days(project, "b")["02-02"][1]) == ({"02-02": (24, True)}, False)


def test_a_correction_replaces_its_interval_and_can_be_undone(project):
    run_ingest(project, "a.csv", *START, a=HEADER + lines(range(48)))
    before = whole_state(project)
    assert "1 corrected" in run_ingest(project, "b.csv", *END, "--interval-length", "1h", b=HEADER + lines([24], 5))
    assert days(project) == {"02-02": (51, True), "02-03": (48, True)}
    assert "1 kept out" in run_ingest(project, "a.csv", *START)
    run_ingest(project, "--undo", "b.csv")
    assert whole_state(project) == before


def test_a_quantity_never_gets_another_deliverys_length(project):
    for name, value, length in (("a", 5, "1h"), ("b", 120, "1d"), ("c", 7, "1h")):
        run_ingest(project, f"{name}.csv", *END, "--interval-length", length, **{name: HEADER + lines([24], value)})
    assert lengths(project) == [("a", 1)]


def test_undoing_the_first_interval_moves_the_start_back(project):
    run_ingest(project, "a.csv", *START, "--interval-length", "1mo", a=dated(("2026-02-01", 280)))
    before = whole_state(project)
    run_ingest(project, "b.csv", *START, "--interval-length", "1mo", b=dated(("2026-01-01", 310)))
    assert project.start() == at("2026-01-01T00:00+01:00")
    run_ingest(project, "--undo", "b.csv")
    assert whole_state(project) == before


def test_registers_take_over_and_win_in_any_order(tmp_path):
    registers = "".join(lines([hour], 90_000 + 3 * hour) for hour in range(72, 121))
    files = {"a": (START, lines(range(2), 48, minutes=1440)), "b": (END, lines(range(49, 97))), "c": ((), registers)}
    results = []
    for order in permutations(files):
        project = new_project(tmp_path / "".join(order))
        for name in order:
            run_ingest(project, f"{name}.csv", *files[name][0], **{name: HEADER + files[name][1]})
        assert list(days(project).values())[:5] == [(48, True)] * 3 + [(72, True)] * 2
        assert records(project, "events") == []
        results.append(tiers(project))
    assert all(each == results[0] for each in results)


def test_a_project_without_interval_values_has_no_columns_for_them(project):
    run_ingest(project, "a.csv", a=dated(("2026-02-02", 100), ("2026-02-03", 110)))
    assert not any("." in name for name in project.store.read(project.store.partitions("substation_raw")).column_names)


@pytest.mark.parametrize(
    "used", [np.random.default_rng(1).uniform(5, 15, 48), [80, 75, 90], [62, 70, 66, 78, 74, 85, 91]]
)
def test_interval_values_offered_as_a_counter_are_refused_with_the_flag(project, used):
    text = "".join(lines([day], value, minutes=1440) for day, value in enumerate(used))
    with pytest.raises(UserError, match="--interval energy_kwh with --stamped"):
        run_ingest(project, "a.csv", a=HEADER + text)


def test_one_row_a_day_is_judged_with_the_days_before(project):
    def send(day, value):
        run_ingest(project, "a.csv", a=HEADER + lines([day], value, minutes=1440))

    send(0, 80)
    send(1, 90)
    with pytest.raises(UserError, match=r"goes 80, 90, 75.*--interval"):
        send(2, 75)


@pytest.mark.parametrize("values", [[8000, 8080, 5000, 5080], [800, 880, 30, 110], [500, 580, 579, 660]])
def test_a_daily_register_that_is_swapped_or_dips_is_taken_in(project, values):
    text = "".join(lines([day], value, minutes=1440) for day, value in enumerate(values))
    assert "took 4 new readings" in run_ingest(project, "a.csv", a=HEADER + text)
