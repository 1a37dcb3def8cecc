"""This module models heat demand as sums of waves, whose integrals need no adding up of what came before."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heat_rollups.core.time.spans import HOUR

YEAR_H = 365.2425 * 24


class Wave(NamedTuple):
    height: float
    period_h: float
    peak_h: float  # hours after 1970-01-01 UTC


def _product(one: list[Wave], other: list[Wave]) -> list[Wave]:
    """Return the waves of (1 + one) * (1 + other) - 1. No period may be in both."""
    waves = one + other
    for a in one:
        for b in other:
            for sign in (1, -1):
                period = 1 / (1 / a.period_h + sign / b.period_h)
                peak = period * (a.peak_h / a.period_h + sign * b.peak_h / b.period_h)
                waves.append(Wave(a.height * b.height / 2, period, peak))
    return waves


SEASON = [Wave(0.8, YEAR_H, 20 * 24)]  # coldest on 21 January
WEATHER = [Wave(0.14, 127, 30), Wave(0.09, 307, 200)]
# The heights in each factor add up to less than 1, so demand stays positive and registers only rise.
SPACE_HEATING = _product(SEASON, [*WEATHER, Wave(0.12, 24, 4.5), Wave(0.1, 12, 5.5)])
HOT_WATER = [Wave(0.62, 12, 6), Wave(0.3, 24, 12.5)]  # peaks near 07:00 and 19:00 in central Europe
THERMOSTAT = [Wave(0.6, 0.83, 0), Wave(0.35, 2.9, 1)]


def swing(waves: list[Wave], times: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return how far demand is above its mean, as a share of the mean."""
    hours = times / HOUR
    return np.sum([w.height * np.cos(2 * np.pi / w.period_h * (hours - w.peak_h)) for w in waves], axis=0)


def full_load_hours(waves: list[Wave], times: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the integral of 1 + `swing`: the energy that a mean demand of 1 kW has drawn, from an arbitrary zero."""
    hours = times / HOUR
    total = hours.copy()
    for wave in waves:
        speed = 2 * np.pi / wave.period_h
        total += wave.height / speed * np.sin(speed * (hours - wave.peak_h))
    return total
