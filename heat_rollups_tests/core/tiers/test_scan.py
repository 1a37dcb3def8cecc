"""Reducing a piece of raw."""

import numpy as np
import pytest

from heat_rollups.config.measurements import Gauge
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.packing.columns import Values
from heat_rollups.core.readings.deliveries import numbered
from heat_rollups.core.readings.validity import valid_only, valid_range
from heat_rollups.core.tiers.scan.gauges import summarise
from heat_rollups.core.tiers.scan.reduce import reduce_piece
from heat_rollups.core.tiers.scan.settings import ScanSettings
from heat_rollups.core.time.spans import HOUR, SECOND
from heat_rollups.store.files import decode, encode
from heat_rollups_tests.core.counters.driving import CALENDAR
from heat_rollups_tests.projects import at, readings


@pytest.mark.parametrize("seed", range(10))
def test_a_gauge_has_the_figures_of_its_valid_values_to_the_last_bit(seed):
    rng, rule = np.random.default_rng(seed), Gauge(field="temp", valid=(-20, 90) if seed % 2 else None)
    starts = aggregates.offsets_of(rng.choice([1, 2, 9, 360, 3000], 40))
    numbers = rng.normal(rng.choice([-30, 30]), 40, starts[-1])
    numbers[rng.integers(len(numbers), size=2000)] = rng.choice([np.nan, np.inf, -np.inf, -20, 90], 2000)
    numbers[starts[3] : starts[4]] = np.nan

    figures, valid = summarise(Values.plain(numbers), starts, *valid_range(rule)), valid_only(numbers, rule)
    for name, plain in {"mean": "mean", "min": "minimum", "max": "maximum", "count": "count"}.items():
        np.testing.assert_array_equal(figures[name], getattr(aggregates, plain)(valid, starts), name)


@pytest.mark.parametrize("register", [5, 3e7], ids=["narrow", "wide"])
@pytest.mark.parametrize("every", [10 * SECOND, 10_001_000_000], ids=["seconds", "milliseconds"])
@pytest.mark.parametrize("gauge", [{}, {"missing": [70.1]}, {"weight": "time"}, {"weight": "energy"}], ids=str)
def test_a_packed_piece_is_reduced_like_a_plain_one(register, every, gauge):
    rng, time = np.random.default_rng(1), at("2026-01-05") + every * np.arange(1100)
    energy, temp = np.round(register + np.cumsum(rng.random(1100)), 3), rng.integers(690, 710, 1100) / 10
    energy[[400, 800]], temp[[5, 900]] = (0, np.nan), (np.nan, 999)
    plain = numbered(readings(time, "a", energy=energy, temp=temp), 1)
    packed = decode(encode(plain), None)
    assert all(field.metadata for field in packed.select(["time", "energy", "temp"]).schema)

    settings = ScanSettings(
        counters={"energy": {"field": "energy"}},
        gauges={"temp": {"field": "temp", "valid": [1, 200], **gauge}},
        max_gap="90m",
    )
    ours, theirs = (
        reduce_piece(table.to_batches()[0].slice(3), settings, {"energy": settings.rules("energy", [], CALENDAR)}, HOUR)
        for table in (packed, plain)
    )
    assert len(ours.hours) == 4 and len(ours.counters["energy"].time) < 900
    np.testing.assert_equal((ours.hours, ours.columns), (theirs.hours, theirs.columns))
    np.testing.assert_equal(ours.counters["energy"][1:], theirs.counters["energy"][1:])
