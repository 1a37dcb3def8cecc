"""A gauge's readings need not all weigh the same in its mean. Groups of readings are as in `aggregates`."""

import numpy as np

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.time.spans import HOUR, SECOND


def standing_times(time: np.ndarray, starts: np.ndarray, hours: np.ndarray) -> np.ndarray:
    """Return the seconds from each reading to the next. Group i shares out the whole hour from `hours[i]`."""
    since, until = time.copy(), np.roll(time, -1)
    since[starts[:-1]] = hours
    until[starts[1:] - 1] = hours + HOUR
    return (until - since) / SECOND


def mean_by(numbers: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each group's weighted mean, or its plain mean if it has no weight.

    A reading without a value passes its weight to the value before it.
    """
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
    """Return a counter's rise from the reading before in the same group. A fall and its return give 0."""
    rows = np.flatnonzero((register >= 0) & (register < np.inf))
    group = np.searchsorted(starts, rows, "right")
    steps = np.where(np.diff(group, prepend=0) == 0, np.diff(register[rows], prepend=0), 0.0)
    largest_fall = np.zeros(len(starts))
    np.maximum.at(largest_fall, group[steps < 0], -steps[steps < 0])
    undoes_a_fall = (largest_fall[group] > 0) & (2 * steps > largest_fall[group])
    rises = np.zeros(len(register))
    rises[rows] = np.where((steps < 0) | undoes_a_fall, 0.0, steps)
    return rises
