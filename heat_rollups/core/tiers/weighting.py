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


def rises_within(register: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """What a counter rose by from each reading's predecessor in its group. Across a fall and its return, nothing."""
    rows = np.flatnonzero((register >= 0) & (register < np.inf))
    group = np.searchsorted(starts, rows, "right")
    steps = np.where(np.diff(group, prepend=0) == 0, np.diff(register[rows], prepend=0), 0.0)
    largest_fall = np.zeros(len(starts))
    np.maximum.at(largest_fall, group[steps < 0], -steps[steps < 0])
    undoes_a_fall = (largest_fall[group] > 0) & (2 * steps > largest_fall[group])
    rises = np.zeros(len(register))
    rises[rows] = np.where((steps < 0) | undoes_a_fall, 0.0, steps)
    return rises
