"""The methods that only see numbers. Each takes a column's numbers in group order and the groups' `starts`."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.aggregates import Floats, Integers
from heat_rollups.core.rollup.numbers import Numbers
from heat_rollups.core.rollup.pieces import reduce_in_pieces

_WIDTHS_PER_DOUBLING = 4


def reduce_numbers(method: str, numbers: Numbers, starts: Integers) -> Numbers:
    return reduce_in_pieces(lambda piece, bounds: _METHODS[method](_without_infinity(piece), bounds), numbers, starts)


def average(numbers: Numbers, starts: Integers) -> Floats:
    return aggregates.mean(_floats(numbers), starts)


def total(numbers: Numbers, starts: Integers) -> Numbers:
    """Whole numbers add up exactly, unless the sum might not fit."""
    if numbers.dtype.kind in "iu":
        largest = max(-int(numbers.min(initial=0)), int(numbers.max(initial=0)))
        if largest * int(np.diff(starts).max(initial=1)) < 2**63:
            return np.add.reduceat(numbers, starts[:-1], dtype=np.int64)
    totals = aggregates.total(_floats(numbers), starts)
    return np.where(np.isnan(totals), 0.0, totals)


def median(numbers: Numbers, starts: Integers) -> Floats:
    """The average of the middle row or the two middle rows, in order of date."""
    ends = starts[:-1] + starts[1:]
    middles = numbers[np.stack([(ends - 1) // 2, ends // 2], axis=1).ravel()]
    return average(middles, np.arange(len(starts)) * 2)


def sorted_median(numbers: Numbers, starts: Integers) -> Floats:
    """Groups of about the same size become the rows of a matrix, padded with NaN, which NumPy sorts in one call."""
    values, sizes = _floats(numbers), np.diff(starts)
    counts = aggregates.count(values, starts)
    classes = np.ceil(np.log2(sizes) * _WIDTHS_PER_DOUBLING)
    medians = np.empty(len(sizes))
    for size_class in np.unique(classes):
        groups = np.flatnonzero(classes == size_class)
        width = sizes[groups].max()
        lefts = np.minimum(starts[groups], len(values) - width)
        matrix = sliding_window_view(values, width)[lefts]
        short = np.flatnonzero(sizes[groups] < width)
        rows = lefts[short, None] + np.arange(width)
        strangers = (rows < starts[groups[short], None]) | (rows >= starts[groups[short] + 1, None])
        matrix[short] = np.where(strangers, np.nan, matrix[short])
        matrix.sort(axis=1)
        each = np.arange(len(groups))
        medians[groups] = (matrix[each, (counts[groups] - 1) // 2] + matrix[each, counts[groups] // 2]) / 2
    return medians


_METHODS: dict[str, Callable[[Numbers, Integers], Numbers]] = {
    "average": average,
    "sum": total,
    "max": aggregates.maximum,
    "min": aggregates.minimum,
    "median": median,
    "sorted_median": sorted_median,
}


def _floats(numbers: Numbers) -> Floats:
    return numbers.astype(np.float64, copy=False)


def _without_infinity(numbers: Numbers) -> Numbers:
    infinite = np.isinf(numbers)
    return np.where(infinite, np.nan, numbers) if infinite.any() else numbers
