import re

import numpy as np
import pandas as pd
import pytest

from heat_rollups import rollup
from heat_rollups.errors import UserError


def register(readings, every=60, at=0):
    """Readings `every` minutes apart from `at` minutes past midnight; "" is no row."""
    times = pd.Timestamp("2026-01-05") + pd.to_timedelta(at + every * np.arange(len(readings)), unit="min")
    frame = pd.DataFrame({"time": times, "energy": readings})
    return frame[frame["energy"] != ""]


def hours(frame, **options):
    return rollup(frame, "hour", value_column="energy", value_rollup="increase", **options)["energy"].tolist()


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        pytest.param([100, 110, 130, 160], [10, 20, 30, 0], id="the step into the next hour counts"),
        pytest.param([700, 700, 730, 730], [0, 30, 0, 0], id="idle hours"),
        pytest.param([100, 110, "unavailable", 130, 140], [10, 10, 10, 10, 0], id="text is bridged"),
        pytest.param([500, 510, 520, 0, 0, 550, 560], [10] * 6 + [0], id="a dropout is bridged"),
        pytest.param([500, 510, 520, 90000, 540, 550], [10] * 5 + [0], id="a spike is bridged"),
        pytest.param([8000, 8010, 8020, 4, 14, 24], [10, 10, 4, 10, 10, 0], id="a reset"),
        pytest.param([80000, 80010, 80020, 12000, 12010, 12020], [10, 10, 0, 10, 10, 0], id="a swap"),
        pytest.param([8000, 8010, 9e6, 4, 14], [10, 2, 2, 10, 0], id="a reset behind a spike is bridged"),
        pytest.param([0, 9500, 9510, 0], [np.nan, 10, 0, np.nan], id="ignored readings at the ends"),
        pytest.param([None, 100, 110, None], [np.nan, 10, 0, np.nan], id="nothing is extrapolated"),
        pytest.param([None, None], [np.nan, np.nan], id="no numbers"),
    ],
)
def test_the_counter_rules_apply(readings, expected):
    assert hours(register(readings)) == pytest.approx(expected, nan_ok=True)


def test_readings_off_the_edge_are_joined_by_straight_lines():
    assert hours(register([100, 160, 280], at=30)) == [30, 90, 60]


def test_the_share_of_empty_intervals_goes_to_the_next_row(caplog):
    assert hours(register([100, 110, "", "", 170, 180])) == pytest.approx([10, 20, 50, 0])
    assert "In 1 row, the increase includes" in caplog.text


def test_a_declared_rollover_counts_through_the_wrap():
    assert hours(register([9970, 9980, 9995, 5, 15]), rollover=10_000) == [10, 15, 10, 10, 0]


def test_of_two_readings_with_one_time_the_later_row_counts():
    assert hours(pd.concat([register([100, 110, 130]), register([115], at=60)])) == [15, 15, 0]


@pytest.mark.parametrize("interval", ["20m", "1h", "1d"])
@pytest.mark.parametrize("stamped", ["start", "end"])
def test_shuffled_meters_each_get_their_register_read_at_the_intervals_ends(interval, stamped):
    chance = np.random.default_rng(3)
    meters = {}
    for key in "abc":
        minutes = np.cumsum(chance.choice([1, 10, 20, 200], 300))
        rates = chance.uniform(0.5, 1, 300) * (chance.random(300) < 0.8)
        meters[key] = minutes, 1000 + np.cumsum(np.diff(minutes, prepend=0) * rates)
    frame = pd.concat(
        pd.DataFrame({"time": pd.to_datetime(minutes, unit="m"), "key": key, "energy": energy})
        for key, (minutes, energy) in meters.items()
    )
    frame = frame.sample(frac=1, random_state=3)

    result = rollup(frame, interval, value_rollup="increase", by="key", stamped=stamped)

    length = {"20m": 20, "1h": 60, "1d": 1440}[interval]
    for key, (minutes, energy) in meters.items():
        rows = result[result["key"] == key]
        ends = (rows["time"] - pd.Timestamp(0)) / pd.Timedelta(minutes=1) + length
        assert rows["energy"].tolist() == pytest.approx(np.diff(np.interp(ends, minutes, energy), prepend=energy[0]))
        assert rows["energy"].sum() == pytest.approx(energy[-1] - energy[0])


USED = [0.61, 1.14, 0.17, 0.9, 0.32, 1.4, 0.75, 0.2, 1.1, 0.5, 0.8, 0.3]


def test_interval_values_are_refused_unless_trusted():
    with pytest.raises(UserError, match=r"'energy' goes .*as interval values do.*sum.*--trust-counters"):
        hours(register(USED))
    assert len(hours(register(USED), trust_counters=True)) == len(USED)


def test_two_counters_with_the_same_times_are_refused_unless_kept_apart():
    frame = pd.concat([register(np.arange(6.0) + start).assign(meter=start / 7) for start in (100, 9000)])
    with pytest.raises(UserError, match="several counters in turns"):
        hours(frame)
    assert sum(hours(frame, by="meter")) == 10


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ([80000, 80010, 80020, 12000, 12010, 12020], "1 step of 'energy' .* from 80020 to 12000, counts as 0"),
        ([500, 510, 520, 90000, 540, 550], "1 stray reading in 'energy', such as 90000"),
        ([500, -1, 520], "1 negative value in 'energy'"),
    ],
)
def test_what_is_left_out_is_said(caplog, readings, message):
    hours(register(readings))
    assert len(caplog.messages) == 1
    assert re.search(message, caplog.text)


def test_nothing_is_said_of_a_counter_that_only_rises_or_wraps_as_declared(caplog):
    assert sum(hours(register([9970.1, 9980.2, 9995.3, 5.4, 15.1]), rollover=10_000)) == pytest.approx(45)
    assert not caplog.messages
