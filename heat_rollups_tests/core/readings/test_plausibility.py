import numpy as np
import pyarrow as pa
import pytest

from heat_rollups.core.readings.plausibility import doubt_counter
from heat_rollups.core.time.spans import HOUR
from heat_rollups_tests.projects import readings

RNG = np.random.default_rng(1)
HOURS = np.arange(48)


def meter(values, key="a", hours=None):
    return readings(HOUR * (np.arange(len(values)) if hours is None else hours), key, energy=values)


@pytest.mark.parametrize(
    "values",
    [
        RNG.uniform(5, 15, 48),
        10 + 5 * np.sin(HOURS / 24 * 2 * np.pi),
        RNG.uniform(0, 0.4, 48) * (RNG.random(48) < 0.5),
        [5, 7, 4, 6, 3, 8],
    ],
    ids=["noisy", "daily curve", "small and often idle", "short"],
)
def test_interval_values_are_doubted(values):
    assert doubt_counter(meter(values), "energy").kind == "interval values"


@pytest.mark.parametrize("delay", [0, 0.5])
def test_two_registers_under_one_key_are_doubted_even_among_sound_meters(delay):
    sound = [meter(100 + HOURS, f"sound-{i}") for i in range(9)]
    stacked = [meter(5000 + HOURS), meter(5400 + 2 * HOURS, hours=HOURS + delay)]
    assert doubt_counter(pa.concat_tables(sound + stacked), "energy")[:2] == ("stacked registers", "a")


def test_one_meter_that_keeps_falling_does_not_keep_a_fleet_out():
    sound = [meter(100 + HOURS, f"sound-{i}") for i in range(10)]
    assert doubt_counter(pa.concat_tables([*sound, meter(5000 + HOURS + 400 * (HOURS % 2))]), "energy") is None


@pytest.mark.parametrize(
    "values",
    [
        [500, 510, 9000, 530, 9000, 550],
        [500, 0, 520, 0, 540, 0, 560, 0, 580, 0, 600],
        [500000.1, 500000.0] * 20,
        [8000, 8010, 8020, 4, 14, 24, 34, 44, 2, 12, 22],
        [np.nan, -1],
        [],
    ],
    ids=["spikes", "dropouts", "jitter", "two resets", "no values", "no rows"],
)
def test_a_faulty_register_is_not(values):
    assert doubt_counter(meter(values), "energy") is None


@pytest.mark.parametrize("day", [[0, 2, 4, 6], [1, 2, 9, 9, 11]])
def test_a_counter_that_restarts_daily_is_not(day):
    hours = (24 * np.arange(20)[:, None] + 9 + np.arange(len(day))).ravel()
    assert doubt_counter(meter(day * 20, hours=hours), "energy") is None


@pytest.mark.parametrize("day", [[0, 3, 8, 0], [2, 4, 9, 3, 5, 8]], ids=["two draws", "two peaks"])
def test_interval_values_with_the_same_shape_each_day_are_still_doubted(day):
    hours = (24 * np.arange(20)[:, None] + 9 + np.arange(len(day))).ravel()
    assert doubt_counter(meter(day * 20, hours=hours), "energy").kind == "interval values"


@pytest.mark.parametrize("minutes", [7, 25])
@pytest.mark.parametrize("run", [1, 2])
def test_a_register_whose_clock_flips_by_an_hour_is_not(minutes, run):
    steps = np.arange(400)
    assert doubt_counter(meter(900 + 3 * steps, hours=steps * minutes / 60 + steps // run % 2), "energy") is None
