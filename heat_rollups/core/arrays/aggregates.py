"""This module reduces consecutive groups of rows.

Values are float64, and NaN is missing. Group `i` is the rows `starts[i]:starts[i + 1]`; none is empty, and there may
be no group at all. A group's result is the same to the last bit whatever other groups are in the call.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def group_starts(*columns: NDArray[Any]) -> Integers:
    """Return the `starts` of the runs of rows in which no column changes."""
    rows = len(columns[0])
    changes = np.ones(rows + 1, dtype=np.bool_)
    np.not_equal(columns[0][1:], columns[0][:-1], out=changes[1:rows])
    for column in columns[1:]:
        changes[1:rows] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def distinct(values: Integers) -> Integers:
    """Return the sorted distinct values, many times faster than `np.unique` if they come in long sorted runs."""
    values = np.sort(values, kind="stable")
    return values[group_starts(values)[:-1]]


def offsets_of(sizes: NDArray[Any]) -> Integers:
    """Return the `starts` of groups of these sizes."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def rows_of_groups(starts: Integers, chosen: Integers) -> tuple[Integers, Integers]:
    """Return the rows of some groups, end to end, and the groups' `starts` among those."""
    sizes = starts[chosen + 1] - starts[chosen]
    packed = offsets_of(sizes)
    return np.repeat(starts[chosen] - packed[:-1], sizes) + np.arange(packed[-1]), packed


def count(values: Floats, starts: Integers) -> Integers:
    """Count each group's values that are not missing."""
    return np.diff(starts) - count_true(np.isnan(values), starts)


def count_true(mask: Flags, starts: Integers) -> Integers:
    """Count each group's marked rows. This is quickest when few are marked."""
    return np.diff(np.searchsorted(np.flatnonzero(mask), starts))


def total(values: Floats, starts: Integers) -> Floats:
    """Return each group's sum, or NaN if it has no value."""
    totals = _reduce(np.add, values, starts)
    return _total_and_count(values, starts)[0] if np.isnan(totals).any() else totals


def mean(values: Floats, starts: Integers) -> Floats:
    totals, counts = _reduce(np.add, values, starts), np.diff(starts)
    if np.isnan(totals).any():
        totals, counts = _total_and_count(values, starts)
    return totals / np.maximum(counts, 1)


def weighted_mean(values: Floats, weights: NDArray[Any], starts: Integers) -> Floats:
    """Return each group's weighted mean over the rows with a value and a weight, or NaN if no weight remains."""
    products = values * weights
    weight = total(np.where(np.isnan(products), 0.0, weights), starts)
    return total(products, starts) / np.where(weight == 0, np.nan, weight)


def minimum(values: Floats, starts: Integers) -> Floats:
    return _reduce(np.fmin, values, starts)


def maximum(values: Floats, starts: Integers) -> Floats:
    return _reduce(np.fmax, values, starts)


def first(values: Floats, starts: Integers) -> Floats:
    """Return each group's first value that is not missing."""
    rows = first_index(~np.isnan(values), starts)
    return np.where(rows < 0, np.nan, values[rows])


def last(values: Floats, starts: Integers) -> Floats:
    """Return each group's last value that is not missing."""
    rows = last_index(~np.isnan(values), starts)
    return np.where(rows < 0, np.nan, values[rows])


def every(mask: Flags, starts: Integers) -> Flags:
    return _reduce(np.logical_and, mask, starts)


def first_index(mask: Flags, starts: Integers) -> Integers:
    """Return each group's first marked row, counted from the start of `mask`, or -1 if it has none."""
    rows = starts[:-1].copy()
    unmarked = ~mask[rows]
    if unmarked.any():
        run_starts = np.append(np.flatnonzero(mask[1:] > mask[:-1]) + 1, len(mask))
        rows[unmarked] = run_starts[np.searchsorted(run_starts, rows[unmarked])]
    return np.where(rows < starts[1:], rows, -1)


def last_index(mask: Flags, starts: Integers) -> Integers:
    """Return each group's last marked row, counted from the start of `mask`, or -1 if it has none."""
    rows = starts[1:] - 1
    unmarked = ~mask[rows]
    if unmarked.any():
        run_ends = np.append(-1, np.flatnonzero(mask[:-1] > mask[1:]))
        rows[unmarked] = run_ends[np.searchsorted(run_ends, rows[unmarked]) - 1]
    return np.where(rows >= starts[:-1], rows, -1)


def _reduce(operation: np.ufunc, values: NDArray[Any], starts: Integers) -> NDArray[Any]:
    return operation.reduceat(values[: starts[-1]], starts[:-1])


def _total_and_count(values: Floats, starts: Integers) -> tuple[Floats, Integers]:
    missing = np.flatnonzero(np.isnan(values))
    filled = values.copy()
    filled[missing] = 0.0
    counts = np.diff(starts - np.searchsorted(missing, starts))
    return np.where(counts > 0, _reduce(np.add, filled, starts), np.nan), counts
