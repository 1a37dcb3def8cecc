"""Small files with faults that meter owners have reported. Each gives the right total, or is held.

The totals are what each made-up meter really used. test_receive.py has the files that are refused.
"""

from pathlib import Path

import pytest

from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.fleets import records
from heat_rollups_tests.ingesting import daily_sums, run_ingest
from heat_rollups_tests.projects import HEAT, build_all, make_project

CASES = Path(__file__).parents[1] / "cases"


def ingested(folder, name, *flags, body=HEAT, timezone="Europe/Amsterdam"):
    project = make_project(folder, body, timezone=timezone, start=None)
    return project, run_ingest(project, CASES / f"{name}.csv", *flags)


def total(project):
    return sum(used or 0 for _, used in daily_sums(project))


def reasons(project):
    return " ".join(hold.reason for hold in holds(project.graph.only(DailyStep)))


@pytest.mark.parametrize(
    ("name", "used"),
    [
        ("stale_clock", 48 + 2),  # while held, the step between the two misdated readings counts too
        ("rollback_after_unplug", 192),
        ("int32_negative", 216),
    ],
)
def test_right_or_held(tmp_path, name, used):
    project, said = ingested(tmp_path, name)
    if reasons(project):
        assert total(project) <= used
        assert "1 meter is held" in said
        assert not all(day["final"] for day in records(project, "daily"))
    else:
        assert total(project) == pytest.approx(used)
    assert records(project, "events")


@pytest.mark.parametrize(
    ("name", "used", "within"),
    [("stuck_digit", 5.76, 1e-9), ("daily_reset", 4.32, 0.02), ("small_rollback", 8.64, 0.02)],
)
def test_a_small_counters_fault_is_an_event(tmp_path, name, used, within):
    project, _ = ingested(tmp_path, name)
    assert total(project) == pytest.approx(used, abs=within)
    assert records(project, "events")


def test_a_change_of_unit_is_held_until_it_is_scaled(tmp_path):
    project, said = ingested(tmp_path, "unit_kwh_to_wh")
    assert "1 meter is held" in said
    assert total(project) <= 108
    (tmp_path / "corrections.csv").write_text("substation_id,kind,time,value\nm1,scale,2026-02-03 06:00,Wh\n")
    build_all(project)
    assert total(project) == pytest.approx(108)


def test_an_undeclared_rollover_is_held_and_named(tmp_path):
    project, _ = ingested(tmp_path / "undeclared", "wrap16")
    assert "rollover" in reasons(project)
    assert total(project) <= 384
    project, _ = ingested(tmp_path / "declared", "wrap16", body=HEAT.replace('"kWh"', '"kWh", rollover = 65.536'))
    assert total(project) == pytest.approx(384)


def test_a_units_row_is_obeyed(tmp_path):
    flags = ("--key", "pv", "--column", "time=column 1", "--column", "energy_kwh=Yield.Total")
    project, said = ingested(tmp_path, "units_row", *flags)
    assert total(project) == pytest.approx(1.2)
    assert "converted from Wh to kWh, going by the units row" in said


def test_a_column_for_each_meter(tmp_path):
    with pytest.raises(UserError, match="use --wide energy_kwh"):
        ingested(tmp_path, "wide_two_meters", "--column", "energy_kwh=house1", "--column", "energy_kwh=house2")
    project, _ = ingested(tmp_path, "wide_two_meters", "--wide", "energy_kwh")
    assert daily_sums(project) == [("house1", 4), ("house2", 40)]


def test_a_sensor_that_sends_on_change_is_weighted_by_time(tmp_path):
    project, _ = ingested(tmp_path, "on_change", body=HEAT.replace("valid =", 'weight = "time", valid ='))
    assert records(project, "daily")[0]["temp_mean"] == pytest.approx(41.667, abs=0.001)


def test_error_codes_among_interval_values_do_not_vouch_for_each_other(tmp_path):
    project, _ = ingested(tmp_path, "early_error_code", "--interval", "energy_kwh", "--stamped", "start")
    assert total(project) == pytest.approx(372, abs=2)
    assert [event["doubt"] for event in records(project, "events")] == ["excess"] * 3


def test_the_weeks_in_which_a_register_showed_only_zero_are_held(tmp_path):
    project, _ = ingested(tmp_path, "zero_until_fixed")
    assert [month["status"] for month in records(project, "monthly")[:2]] == ["provisional"] * 2


def test_a_register_that_moves_only_at_midnight_has_estimated_hours_and_no_peak(tmp_path):
    project, _ = ingested(tmp_path, "midnight_only")
    january = records(project, "monthly")[0]
    assert (january["energy_sum"], january["energy_peak"]) == (pytest.approx(1490, abs=0.5), None)
    assert all(hour["energy_estimated"] == hour["energy_sum"] > 0 for hour in records(project, "hourly")[:744])


def test_dips_of_hours_that_return_change_nothing(tmp_path):
    project, _ = ingested(tmp_path, "long_dips")
    january = records(project, "monthly")[0]
    assert (january["energy_sum"], january["status"]) == (pytest.approx(740.7, abs=0.05), "final")


def test_a_change_of_unit_has_a_stake_in_the_larger_figures(tmp_path):
    project, _ = ingested(tmp_path, "thousandth")
    [hold] = holds(project.graph.only(DailyStep))
    assert (hold.cause, 250 < hold.stake < 550) == ("pace", True)


def test_48_half_hours_on_the_day_of_23_hours_all_count(tmp_path):
    flags = "--interval", "energy_kwh", "--stamped", "start", "--timezone", "America/New_York"
    project, _ = ingested(tmp_path, "48_slots", *flags, timezone="America/New_York")
    march = records(project, "monthly")[0]
    assert (march["energy_sum"], march["status"]) == (pytest.approx(738.651), "final")


def test_a_counter_that_restarts_every_day_is_held(tmp_path):
    project, _ = ingested(tmp_path, "restarts_daily", timezone="Europe/Copenhagen")
    january = records(project, "monthly")[0]
    assert (january["energy_sum"], january["status"]) == (pytest.approx(186), "provisional")
    assert {hold.cause for hold in holds(project.graph.only(DailyStep))} == {"recurring"}
