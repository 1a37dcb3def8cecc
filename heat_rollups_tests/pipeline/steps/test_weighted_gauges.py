import re

import numpy as np
import pandas as pd
import pytest

from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.billing import START, figures, hours
from heat_rollups_tests.projects import HEAT, Clock, at, deliver, make_project, readings

WEIGHTED = f"""{HEAT}
counters.volume = {{ field = "volume_m3" }}
gauges.by_flow = {{ field = "supply_temp_c", weight = "volume" }}
gauges.by_time = {{ field = "supply_temp_c", weight = "time" }}
"""
MEANS = ["temp_mean", "by_flow_mean", "by_time_mean"]


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, WEIGHTED, start=START)


def test_within_an_hour_a_reading_weighs_its_rise_or_its_standing_time(project):
    time = at(START) + np.array([0, 10, 20]) * MINUTE
    deliver(project, readings(time, "a", supply_temp_c=[50, 60, 80], volume_m3=[10, 13, 14]))
    expected = [190 / 3, (3 * 60 + 80) / 4, (10 * 50 + 10 * 60 + 40 * 80) / 60]
    assert list(figures(project, "hourly").iloc[0][MEANS]) == pytest.approx(expected)


def test_under_time_a_value_holds_across_empty_hours_until_the_next(project):
    minutes = np.array([0, 12 * 60 + 30, 13 * 60 + 30, 24 * 60])
    sent = readings(at(START) + minutes * MINUTE, "a", supply_temp_c=[40, 80, 40, 40])
    deliver(project, sent[:2])
    deliver(project, sent[2:])
    assert list(figures(project, "hourly")["by_time_mean"][10:15]) == [40, 40, 60, 60, 40]
    assert figures(project, "daily").iloc[0]["by_time_mean"] == pytest.approx(41 + 2 / 3)


def test_temperatures_and_volumes_may_come_in_separate_readings(project):
    time, none = at(START) + np.arange(5) * MINUTE, np.nan
    deliver(project, readings(time, "a", supply_temp_c=[none, 60, none, 80, none], volume_m3=[10, none, 13, none, 14]))
    assert figures(project, "hourly").iloc[0]["by_flow_mean"] == 65


def test_with_one_reading_an_hour_each_weighs_its_hours_volume(project):
    time = at(START) + np.arange(4) * HOUR
    deliver(project, readings(time, "a", supply_temp_c=[60, 20, 80, np.nan], volume_m3=[10, 13, 13, 14]))
    assert list(figures(project, "hourly")["by_flow_mean"][:3]) == [60, 20, 80]
    assert list(figures(project, "daily").iloc[0][MEANS]) == pytest.approx([160 / 3, 65, 160 / 3])


def test_without_any_flow_the_mean_is_the_plain_one(project):
    time = at(START) + np.arange(3) * HOUR
    idle, lacking = (readings(time, key, supply_temp_c=[20, 30, 40]) for key in ("idle", "lacking"))
    deliver(project, idle.append_column("volume_m3", [[5.0] * 3]), lacking)
    assert list(figures(project)["by_flow_mean"]) == [30, 30]


def test_months_are_the_exact_merge_of_hours_however_the_readings_arrive(tmp_path, project):
    rng = np.random.default_rng(3)
    time = np.unique(rng.integers(at(START), at("2026-02-02"), 6000))
    volume = 100 + np.cumsum(rng.exponential(0.01, len(time)) * (rng.random(len(time)) < 0.5))
    volume[rng.integers(len(time), size=20)] = 0
    temp = np.where((rng.random(len(time)) < 0.1) | (time // HOUR % 7 == 0), np.nan, rng.uniform(40, 90, len(time)))
    meters = [
        readings(time[::step], str(step), supply_temp_c=temp[::step], volume_m3=volume[::step]) for step in (1, 9)
    ]
    deliver(project, *meters)
    hourly = figures(project, "hourly")
    january = hourly.loc["1"].loc[:"01-32"]
    flowing = january.dropna(subset=["by_flow_mean", "volume_sum"])
    expected = [np.average(flowing.by_flow_mean, weights=flowing.volume_sum), january.by_time_mean.mean()]
    assert list(figures(project).loc["1", "2026-01"][MEANS[1:]]) == pytest.approx(expected, rel=1e-12)

    piecemeal = make_project(tmp_path / "piecemeal", WEIGHTED, start=START)
    for meter in meters:
        for part in np.array_split(np.arange(meter.num_rows), 4):
            deliver(piecemeal, meter.take(part))
    pd.testing.assert_frame_equal(figures(piecemeal, "hourly"), hourly, check_exact=True)


def test_days_from_before_a_gauge_was_weighted_still_count_in_their_month(tmp_path):
    def meter(first, last, temp):
        time = hours(first, last)
        return readings(time, "a", energy_kwh=(time - at(START)) / HOUR + 5, supply_temp_c=temp)

    deliver(make_project(tmp_path, start=START), meter(START, "2026-01-28T23:00", 60))
    weighted = make_project(tmp_path, HEAT.replace("count =", 'weight = "energy", count ='), start=START)
    deliver(weighted, meter("2026-01-29", "2026-01-29T23:00", 80))
    assert figures(weighted).iloc[0]["temp_mean"] == 70


def test_the_heat_templates_options_give_flow_weighted_cooling(tmp_path):
    write_project(tmp_path, timezone="UTC")
    path = tmp_path / "heat_rollups.toml"
    path.write_text(re.sub(r"^# (?=counters\.|gauges\.)", "", path.read_text(), flags=re.MULTILINE))
    project = Pipeline.open(tmp_path, Clock())
    fields = {"supply_temp_c": [70, 80, 0, 70], "return_temp_c": [40, 30, 35, 40], "volume_m3": [10, 13, 14, 18]}
    deliver(project, readings(at(START) + np.arange(4) * HOUR, "a", energy_kwh=[100, 200, 260, 400], **fields))
    month = figures(project, unit="MWh").iloc[0]
    # The supply of 0 is not valid, so that hour has a return temperature but no cooling.
    expected = [0.3, 8, (3 * 40 + 30 + 4 * 35) / 8, (3 * 30 + 50) / 4]
    assert list(month[["energy_sum", "volume_sum", "return_temp_mean", "cooling_mean"]]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gauge", "cause"),
    [
        ('field = "x", weight = "flow"', "choose among count, time, energy"),
        ('difference = ["temp", "other"]', "two of the gauges temp"),
        ('weight = "time"', "give it a `field`"),
    ],
)
def test_a_gauge_that_cannot_be_computed_is_refused(tmp_path, gauge, cause):
    with pytest.raises(UserError, match=cause):
        make_project(tmp_path, f"{HEAT}gauges.other = {{ {gauge} }}")
