import numpy as np
import pytest

from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.pipeline.export import export
from heat_rollups_tests.billing import START, close, figures, hours, saved, steady
from heat_rollups_tests.projects import HEAT, at, deliver, make_project, readings

SPRING = hours(last="2026-04-02")


def test_every_meter_in_service_has_a_row_and_a_reason_until_it_is_retired(tmp_path):
    project = make_project(tmp_path, start=START)
    project = saved(project, "devices.csv", "substation_id,active_to\nnever,\ngone,2026-02-10\n")
    early = hours(last="2026-01-30")
    deliver(project, steady("a", SPRING), steady("dead", early), steady("gone", early))
    found = figures(project)
    assert list(found.loc["gone"].index) == ["2026-01", "2026-02"]
    march = found.xs("2026-03", level="time")
    assert march["reason"].fillna("").to_dict() == {
        "a": "",
        "dead": "the meter has stopped sending readings (from 2026-01-30 00:00)",
        "never": "the meter is in devices.csv, and has never sent a reading",
    }
    assert list(march.energy_unread) == pytest.approx([0, 31 * 48, np.nan], nan_ok=True)
    assert close(project, "2026-03", estimate=True)["energy_to_invoice"].to_pylist() == pytest.approx([1488, 1488, 0])
    assert (found["reason"].isna() == found["final"]).all()


def test_a_meter_has_a_row_from_its_active_from_though_its_readings_begin_later(tmp_path):
    project = saved(make_project(tmp_path, start=START), "devices.csv", "substation_id,active_from\nb,2026-02-10\n")
    deliver(project, steady("a", SPRING), steady("b", hours("2026-03-05", "2026-04-02")))
    found = figures(project).loc["b"]
    assert found.status[:2].to_dict() == {"2026-02": "provisional", "2026-03": "provisional"}
    assert "active_from" in found.reason["2026-02"]


def test_only_the_counter_that_is_silent_is_estimated(tmp_path):
    project = make_project(tmp_path, HEAT + 'counters.volume = { field = "volume_m3", unit = "m3" }\n', start=START)
    count = np.arange(len(SPRING))
    volume = np.where(at("2026-02-15") >= SPRING, count / 2, np.nan)
    deliver(project, readings(SPRING, "a", energy_kwh=2 * count, volume_m3=volume))
    found = figures(project).loc["a", "2026-03"]
    assert (found.energy_unread, found.volume_unread) == (0, pytest.approx(31 * 12))


def test_a_meter_whose_next_reading_is_not_due_yet_has_a_row(tmp_path):
    project = make_project(tmp_path, start=START)
    deliver(project, steady("a", hours(last="2026-03-02")), steady("weekly", hours(last="2026-02-26")[:: 7 * 24]))
    rows = export(project, "statement", Span(at("2026-02-27"), at("2026-03-01"))).to_pandas()
    assert list(rows.status) == ["final", "provisional"]
    assert rows.reason[1] == "the meter's next reading has not come yet"


def test_the_estimate_follows_the_fleet_and_leaves_out_an_agreed_quantity(tmp_path):
    project = make_project(tmp_path, start=START)
    time = hours(last="2026-03-02")
    register = np.cumsum(np.where(time > at("2026-02-15"), 1.5, 1.0))
    heard = time <= at("2026-02-10") + HOUR
    fleet = [readings(time, key, energy_kwh=1000 + 2 * register) for key in "abcd"]
    deliver(project, *fleet, readings(time[heard], "silent", energy_kwh=1000 + 5 * register[heard]))
    assert figures(project).loc["silent", "2026-02"].energy_unread == pytest.approx(
        5 * (119 + 14 * 24 * 1.5), rel=0.005
    )

    agreed = "substation_id,kind,time,until,value\nsilent,estimate,2026-02-15,2026-02-21,700\n"
    found = figures(saved(project, "corrections.csv", agreed)).loc["silent", "2026-02"]
    assert found.energy_unread == pytest.approx(5 * (119 + 7 * 24 * 1.5), rel=0.005)
