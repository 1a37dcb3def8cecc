"""A gauge's mean over each group of readings, where they do not all weigh the same. Groups are as in `aggregates`."""

import numpy as np

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.time.spans import HOUR, SECOND


def standing_times(time: np.ndarray, starts: np.ndarray, hours: np.ndarray) -> np.ndarray:
    """The seconds from each reading to the next. Group i is in the hour from `hours[i]`, and shares out all of it."""
    since, until = time.copy(), np.roll(time, -1)
    since[starts[:-1]] = hours
    until[starts[1:] - 1] = hours + HOUR
    return (until - since) / SECOND


def mean_by(numbers: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A reading without a value passes its weight to the value before it. Without any weight, the plain mean."""
    missing = np.isnan(numbers)
    held = numbers
    if missing.any():
        held = numbers.copy()
        held[starts[:-1]] = aggregates.first(numbers, starts)
        missing[starts[:-1]] = False
        held = held[np.maximum.accumulate(np.where(missing, 0, np.arange(len(held))))]
    weighted = aggregates.weighted_mean(held, weights, starts)
    return np.where(np.isnan(weighted), aggregates.mean(numbers, starts), weighted)
