"""Interval values in raw, and gauges that are the ratio of two counters."""

import numpy as np
import pytest

from heat_rollups.config.measurements import interval_fields
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, SECOND
from heat_rollups.errors import UserError
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.billing import saved
from heat_rollups_tests.fleets import records, tiers
from heat_rollups_tests.projects import HEAT, at, build_all, deliver, make_project, readings

START = at("2026-01-05")
RATIOS = f"""{HEAT}
counters.volume = {{ field = "volume_m3" }}
counters.forward = {{ field = "m3_x_supply" }}
counters.back = {{ field = "m3_x_return" }}
gauges.supply = {{ ratio = ["forward", "volume"] }}
gauges.return = {{ ratio = ["back", "volume"] }}
gauges.cooling = {{ difference = ["supply", "return"] }}
"""


def intervals(numbers, length, used):
    """Those with these numbers, counted from START."""
    ends = START + (np.asarray(numbers) + 1) * length
    return readings(
        ends - SECOND, "a", **dict(zip(interval_fields("energy_kwh"), (used, length / SECOND), strict=True))
    )


def registers(hours):
    return readings(START + (np.asarray(hours) * 60).astype(int) * MINUTE, "a", energy_kwh=5000 + 3 * np.asarray(hours))


def days(project, *columns):
    return [tuple(row[name] for name in columns) for row in records(project, "daily")]


@pytest.mark.parametrize(("length", "peak"), [(15 * MINUTE, 2), (HOUR, 2), (DAY, None)])
def test_interval_values_are_counted_and_final_without_a_register(tmp_path, length, peak):
    project = make_project(tmp_path)
    deliver(project, intervals(range(2 * DAY // length), length, 2 * length / HOUR))
    shown = ("energy_sum", "energy_estimated", "energy_open", "coverage", "energy_peak", "final")
    assert days(project, *shown) == [(pytest.approx(48), 0, None, pytest.approx(1), peak, True)] * 2
    assert (records(project, "events"), verify(project, ALWAYS)) == ([], [])


def others(days):
    return [readings(START + HOUR * np.arange(24 * days), key, energy_kwh=np.arange(24 * days)) for key in "bc"]


@pytest.mark.parametrize("length", [HOUR, DAY])
def test_zeros_on_a_steady_meter_are_held_while_the_fleet_goes_on_and_after_it_counts_again(tmp_path, length):
    project, each = make_project(tmp_path), DAY // length
    deliver(project, *others(25))
    for first, end, used in ((0, 10, 48), (10, 14, 0), (14, 20, 0), (20, 24, 48)):
        deliver(project, intervals(range(first * each, end * each), length, used / each))
    final = [row["final"] for row in records(project, "daily") if row["substation_id"] == "a"]
    assert (final, verify(project, ALWAYS)) == ([True] * 10 + [False] * 10 + [True] * 4, [])


def test_a_ruling_at_the_very_end_of_the_zeros_releases_them(tmp_path):
    project = make_project(tmp_path)
    deliver(project, *others(23))
    deliver(project, intervals(range(23), DAY, [48] * 10 + [0] * 13))
    assert not all(row["final"] for row in records(project, "daily") if row["substation_id"] == "a")
    project = saved(project, "corrections.csv", "substation_id,kind,time\na,real,2026-01-28 00:00\n")
    assert all(row["final"] for row in records(project, "daily") if row["substation_id"] == "a")


def test_time_without_interval_values_is_no_standstill(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals([*range(10), 30], DAY, [48] * 10 + [0]))
    assert [event["kind"] for event in records(project, "events")] == ["missing"]


def test_a_value_that_makes_up_for_days_of_zeros_is_shared_out_over_them(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals(range(16), DAY, [48] * 10 + [0] * 4 + [240, 48]))
    assert days(project, "energy_sum", "energy_open", "final") == [(pytest.approx(48), None, True)] * 16


def test_a_first_value_that_is_far_too_high_is_held_and_not_counted(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals(range(72), HOUR, [1_498_000] + [2] * 71))
    assert days(project, "energy_sum", "final") == [(46, False), (48, True), (48, True)]


def test_interval_values_count_between_two_meters_registers(tmp_path):
    project = make_project(tmp_path)
    new_meter = readings(START + np.arange(96, 145) * HOUR, "a", energy_kwh=3.0 * np.arange(49))
    deliver(project, registers(range(25)), intervals(range(24, 96), HOUR, 3), new_meter)
    assert (days(project, "energy_sum", "final")[:6], records(project, "events")) == ([(72, True)] * 6, [])


def test_registers_between_interval_values_leave_nothing_missing(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals([*range(24), *range(72, 120)], HOUR, 3), registers(range(24, 73)))
    assert (days(project, "energy_sum", "final"), records(project, "events")) == ([(72, True)] * 5, [])


@pytest.mark.parametrize("line", ["a,swap,2026-01-12 10:00,", "a,real,2026-01-12,2026-01-12"])
def test_a_line_that_only_touches_missing_days_leaves_the_others_held(tmp_path, line):
    project = make_project(tmp_path)
    deliver(project, intervals([*range(5), *range(15, 20)], DAY, 48))
    project = saved(project, "corrections.csv", f"substation_id,kind,time,until\n{line}\n")
    build_all(project)
    assert [final for (final,) in days(project, "final")].count(False) >= 9


def test_a_meter_that_is_retired_inside_a_long_interval_has_used_all_of_it(tmp_path):
    (tmp_path / "devices.csv").write_text("substation_id,active_to\na,2026-01-19\n")
    project = make_project(tmp_path)
    deliver(project, intervals(range(3), 10 * DAY, 1000))
    assert [sum(used or 0 for (used,) in days(project, "energy_sum")[:end]) for end in (15, 30)] == pytest.approx(
        [2000, 2000]
    )


def test_a_few_missing_values_hold_nothing_until_they_add_up(tmp_path):
    few, many = make_project(tmp_path / "few"), make_project(tmp_path / "many")
    deliver(few, intervals(np.delete(np.arange(240), [30, 100]), HOUR, 2))
    deliver(many, intervals(np.delete(np.arange(240), np.arange(5, 235, 12)), HOUR, 2))
    assert (set(days(few, "final")), set(days(many, "final"))) == ({(True,)}, {(False,)})


def test_a_value_above_max_rate_is_held(tmp_path):
    project = make_project(tmp_path, HEAT.replace('unit = "kWh"', 'unit = "kWh", max_rate = 3'))
    deliver(project, intervals(range(3), DAY, [48, 96, 48]))
    assert days(project, "final") == [(True,), (False,), (True,)]


def test_a_missing_interval_is_missing_and_holds_its_day_until_it_comes(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals([0, 2], DAY, 48))
    assert days(project, "energy_sum", "final") == [(48, True), (None, False), (48, True)]
    assert [(event["kind"], event["doubt"]) for event in records(project, "events")] == [("missing", "missing")]
    deliver(project, intervals([1], DAY, 0))
    assert (days(project, "energy_sum", "final"), records(project, "events")) == (
        [(48, True), (0, True), (48, True)],
        [],
    )


@pytest.mark.parametrize(
    ("line", "between"), [("a,real,2026-01-06 12:00,,", []), ("a,estimate,2026-01-06,2026-01-06,30", [(30, True)])]
)
def test_a_ruling_releases_a_missing_interval(tmp_path, line, between):
    project = make_project(tmp_path)
    deliver(project, intervals([0, 2], DAY, 48))
    (tmp_path / "corrections.csv").write_text(f"substation_id,kind,time,until,value\n{line}\n")
    build_all(project)
    assert days(project, "energy_sum", "final") == [(48, True), *between, (48, True)]


def test_registers_take_over_without_a_swap_and_win_where_both_exist(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals(range(48), HOUR, 2), registers(np.arange(36, 73) + 0.5))
    assert days(project, "energy_sum", "final")[:3] == [(48, True), (12.5 * 2 + 11.5 * 3, True), (72, True)]
    assert records(project, "events") == []


def test_time_between_the_last_interval_and_the_first_register_is_missing(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals(range(24), HOUR, 2))
    deliver(project, registers(np.arange(42, 73)))
    assert days(project, "energy_sum", "final")[:3] == [(48, True), (18, False), (72, True)]


def test_overlapping_intervals_count_no_time_twice_and_are_held(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals(range(12), HOUR, 2), intervals([0], DAY, 48))
    assert days(project, "energy_sum", "final") == [(pytest.approx(48), False)]


@pytest.mark.parametrize("seed", range(4))
def test_intervals_in_any_order_end_in_the_rows_of_one_clean_build(tmp_path, seed):
    rng = np.random.default_rng(seed)
    numbers = np.flatnonzero(rng.random(4 * 72) < 0.97)
    parts = [intervals(part, 15 * MINUTE, part % 7) for part in np.array_split(numbers, 5)]
    parts += [registers(np.arange(60, 80) + 0.25), registers(np.arange(80, 100) + 0.25)]
    clean, messy = make_project(tmp_path / "clean"), make_project(tmp_path / "messy")
    deliver(clean, *parts)
    for place in rng.permutation(len(parts)):
        deliver(messy, parts[place])
    assert tiers(messy) == tiers(clean)


def test_a_ratio_of_two_counters_is_flow_weighted_in_hours_days_and_months(tmp_path):
    project, flow = make_project(tmp_path, RATIOS), np.tile([1.0, 3.0, 0.0], 16)
    supply = np.where(np.arange(48) < 24, 60, 90) + 10 * (flow == 3)
    totals = {"volume_m3": flow, "m3_x_supply": flow * supply, "m3_x_return": flow * 40}
    deliver(
        project,
        readings(
            START + np.arange(49) * HOUR, "a", **{name: np.cumsum([9000, *each]) for name, each in totals.items()}
        ),
    )
    assert [row["supply_mean"] for row in records(project, "hourly")[:3]] == [60, 70, None]
    assert days(project, "supply_mean", "return_mean", "cooling_mean")[:2] == [(67.5, 40, 27.5), (97.5, 40, 57.5)]
    assert [row["cooling_mean"] for row in records(project, "monthly", decimals=0)] == [42.5]


@pytest.mark.parametrize(
    ("gauge", "cause"),
    [
        ('ratio = ["energy", "flow"]', "two of the counters"),
        ('ratio = ["energy", "volume"], weight = "time"', "has no `weight`"),
        ('difference = ["temp", "supply"]', "two ratios over one counter"),
    ],
)
def test_a_ratio_that_cannot_be_computed_is_refused(tmp_path, gauge, cause):
    with pytest.raises(UserError, match=cause):
        make_project(tmp_path, f"{RATIOS}gauges.other = {{ {gauge} }}")


def test_a_value_far_above_the_meters_highest_is_held_for_as_long_as_it_lasts(tmp_path):
    project = make_project(tmp_path)
    for number, used in enumerate([48, 50, 99_999, 47, 48_000, 49_000]):
        deliver(project, intervals([number], DAY, used))
    assert [final for (final,) in days(project, "final")] == [True, True, False, True, False, False]
    assert verify(project, ALWAYS) == []


def test_a_high_value_that_is_ruled_real_vouches_for_later_ones(tmp_path):
    project = make_project(tmp_path)
    deliver(project, intervals(range(5), DAY, np.array([4, 5, 400, 410, 390])))
    (tmp_path / "corrections.csv").write_text("substation_id,kind,time\na,real,2026-01-07 12:00\n")
    build_all(project)
    assert days(project, "energy_sum", "final") == [(pytest.approx(used), True) for used in (4, 5, 400, 410, 390)]
