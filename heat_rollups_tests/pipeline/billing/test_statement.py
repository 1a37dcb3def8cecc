import io
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.export import export
from heat_rollups_tests.billing import START, figures, hours, saved, steady
from heat_rollups_tests.projects import (
    HEAT,
    Clock,
    TableSource,
    at,
    build_all,
    command,
    deliver,
    make_project,
    readings,
)


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, start=START)


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """Fractions, readings off the hour, outages, a swap and a reset, across the spring clock change."""
    project = make_project(tmp_path_factory.mktemp("untidy"), timezone="Europe/Copenhagen", start="2026-02-20")
    rng, time = np.random.default_rng(1), hours("2026-02-20", "2026-04-03") + HOUR // 3
    meters = []
    for key, scale in {"house": 0.4, "tiny": 0.01, "block": 90, "swapped": 3, "reset": 3}.items():
        register = 7000.05 + np.cumsum(np.round(scale * rng.uniform(0.5, 1.5, len(time)), 2))
        if key in ("swapped", "reset"):
            register[500:] += 400_000.4 if key == "swapped" else -register[499]
        heard = np.repeat(rng.random(len(time)) > 0.2, 30)[: len(time)] | (abs(np.arange(len(time)) - 500) < 20)
        meters.append(readings(time[heard], key, energy_kwh=register[heard]))
    deliver(project, *meters)
    return project


def test_a_month_reconciles_across_a_swap(project):
    deliver(project, steady("a", jumps=[("2026-01-30T10:00", -700)]))
    january = figures(project).loc["a", "2026-01"]
    # 96 hours at 2 kWh, less the swap's own hour.
    assert list(january[["energy_open", "energy_close", "energy_step", "energy_sum"]]) == [1000, 492, 698, 190]
    assert list(january[["meter_events", "energy_peak", "status"]]) == [1, 2, "final"]


def test_a_month_is_provisional_while_open_or_until_the_meter_reports_past_it(project):
    deliver(project, steady("a"), steady("silent", hours(last="2026-01-31T23:00")))
    assert figures(project)["status"].to_dict() == {
        ("a", "2026-01"): "final",
        ("a", "2026-02"): "provisional",
        ("silent", "2026-01"): "provisional",
        ("silent", "2026-02"): "provisional",
    }


def test_a_month_is_provisional_until_its_last_day_is_built(project):
    deliver(project, steady("a", hours(last="2026-01-31T05:00")), close_day=False)
    assert figures(project, "daily")["final"].all()
    assert not figures(project)["final"].any()


def test_a_month_is_provisional_while_a_day_waits_for_repair(project):
    deliver(project, steady("a"))
    deliver(project, readings([at("2026-01-29T10:30")], "a", energy_kwh=1069), build=False)
    assert not figures(project).loc["a", "2026-01"]["final"]
    build_all(project)
    assert figures(project).loc["a", "2026-01"]["final"]


def test_a_month_with_a_missing_day_is_provisional(tmp_path):
    project = make_project(tmp_path, HEAT + TableSource.CONFIG, start=START, clock=Clock("2026-02-03"))
    TableSource(project, steady("a"))
    build_all(project, within=Span(at("2026-01-29"), at("2026-02-03")))
    assert figures(project).loc["a", "2026-01"]["status"] == "provisional"


def test_any_day_of_a_month_asks_for_all_of_it(project):
    deliver(project, steady("a"), steady("b"))
    found = figures(project, span=Span(at("2026-01-30"), at("2026-01-31")), keys=["b"])
    assert found["energy_sum"].to_dict() == {("b", "2026-01"): 192}


def test_a_month_after_the_readings_has_no_rows(project):
    deliver(project, steady("a"))
    assert figures(project, span=Span(at("2026-05-01"), at("2026-06-01"))).empty


def test_an_empty_statement_has_the_same_columns(project, untidy):
    empty, filled = export(project, "monthly", decimals=1, unit="GJ"), export(untidy, "monthly")
    assert list(empty.schema)[1:] == list(filled.schema)[1:]  # their zones differ


@pytest.mark.parametrize(("unit", "decimals"), [(None, 0), (None, 1), ("MWh", 0), ("MWh", 3), ("GJ", 2)])
def test_rounded_days_add_up_to_their_month_which_still_reconciles(untidy, unit, decimals):
    def ticks(what, **options):
        scaled = figures(untidy, what, unit=unit, **options).filter(like="energy_").drop(columns="energy_peak")
        return scaled * 10**decimals

    days, months = ticks("daily", decimals=decimals), ticks("monthly", decimals=decimals)
    assert np.allclose(days, days.round(), rtol=0, atol=1e-6)
    days, months = days.round(), months.round()
    added = days.groupby(lambda row: (row[0], f"2026-{row[1][:2]}")).sum()
    for column in ("energy_sum", "energy_estimated"):
        assert list(added[column]) == list(months[column])
    assert (months.energy_close - months.energy_open + months.energy_step == months.energy_sum).all()
    assert (months.loc[["house", "tiny", "block"]].energy_step == 0).all()
    assert ((days.energy_estimated >= 0) & (days.energy_estimated <= days.energy_sum)).all()
    assert (days - ticks("daily")).abs().max(axis=None) <= 1
    assert (months.energy_sum - ticks("monthly").energy_sum).abs().max() <= 2.5


def test_a_rounded_day_is_the_same_in_any_selection(untidy):
    span = Span(at("2026-03-11T23:00"), at("2026-03-11T23:00") + 3 * DAY)
    some = figures(untidy, "daily", span=span, keys=["house"], decimals=0)
    assert len(some) == 3
    pd.testing.assert_frame_equal(some, figures(untidy, "daily", decimals=0).loc[some.index])


def test_units_convert_energy_and_peak_alone(project):
    deliver(project, steady("a"))
    january = figures(project, unit="GJ").loc["a", "2026-01"]
    expected = [0.6912, 3.6, 0.0072, 70]  # 1 kWh is 0.0036 GJ
    assert list(january[["energy_sum", "energy_open", "energy_peak", "temp_mean"]]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("what", "unit", "cause"),
    [("daily", "m3", "volume"), ("monthly", "BTU", "the units are"), ("events", "GJ", "leave")],
)
def test_a_unit_that_does_not_apply_is_refused(project, what, unit, cause):
    with pytest.raises(UserError, match=cause):
        export(project, what, unit=unit)


def test_the_command_writes_days_that_add_up_in_decimal(untidy):
    def total(what):
        text = command(untidy.root, "export", what, "--unit", "MWh", "--decimals", 3, "--key", "house").stdout
        return sum(round(1000 * figure, 6) for figure in pd.read_csv(io.StringIO(text)).energy_sum)

    assert total("daily") == total("monthly") == round(total("monthly")) > 0


def test_a_workbook_has_real_dates_and_numbers_under_a_frozen_header(project):
    deliver(project, steady("007"))
    command(project.root, "export", "monthly", "-o", "statement.xlsx")
    sheet = openpyxl.load_workbook(project.root / "statement.xlsx").active
    assert sheet.freeze_panes == "A2"
    assert [cell.value for cell in sheet[2][:3]] == [datetime(2026, 1, 1), "007", 192]


@pytest.mark.parametrize(("first", "final"), [("2026-01-29 03:00", True), ("2026-01-31", False)])
def test_days_in_service_before_the_first_reading_hold_their_month(tmp_path, first, final):
    (tmp_path / "devices.csv").write_text(f"substation_id,active_from\nlate,{START}\n")
    project = make_project(tmp_path, start=START)
    deliver(project, steady("other"), steady("late", hours(first)))
    assert figures(project).loc[("late", "2026-01"), "final"] == final


def test_a_point_that_may_mark_thousands_is_refused_in_a_file_with_semicolons(tmp_path):
    deliver(project := make_project(tmp_path, start=START), steady("a"))
    lines = "substation_id;kind;time;until;value\na;estimate;28.01.2026;31.01.2026;1.680\n"
    with pytest.raises(UserError, match="could mark decimals or thousands"):
        figures(saved(project, "corrections.csv", lines))
