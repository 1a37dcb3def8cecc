"""The methods of a rollup. Each takes a column in the order of its groups, and gives a value for each group."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.aggregates import Flags, Floats, Integers, rows_of_groups
from heat_rollups.core.parsing.numbers import without_infinity
from heat_rollups.core.rollup.numbers import Numbers
from heat_rollups.core.rollup.pieces import reduce_in_pieces

_WIDTHS_PER_DOUBLING = 4


def reduce_numbers(method: str, numbers: Numbers, starts: Integers) -> Numbers:
    return reduce_in_pieces(lambda piece, bounds: _METHODS[method](without_infinity(piece), bounds), numbers, starts)


def average(numbers: Numbers, starts: Integers) -> Floats:
    return aggregates.mean(_floats(numbers), starts)


def total(numbers: Numbers, starts: Integers) -> Numbers:
    """Return each group's sum. Whole numbers add up exactly, unless the sum might not fit."""
    if numbers.dtype.kind in "iu":
        largest = max(-int(numbers.min(initial=0)), int(numbers.max(initial=0)))
        if largest * int(np.diff(starts).max(initial=1)) < 2**63:
            return np.add.reduceat(numbers, starts[:-1], dtype=np.int64)
    totals = aggregates.total(_floats(numbers), starts)
    return np.where(np.isnan(totals), 0.0, totals)


def median(numbers: Numbers, starts: Integers) -> Floats:
    """Return the average of each group's middle row or two middle rows, in order of date."""
    ends = starts[:-1] + starts[1:]
    middles = numbers[np.stack([(ends - 1) // 2, ends // 2], axis=1).ravel()]
    return average(middles, np.arange(len(starts)) * 2)


def sorted_median(numbers: Numbers, starts: Integers) -> Floats:
    """Return each group's median by value. Groups of like size form a matrix, padded with NaN, and sort in one call."""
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


def first(column: pd.Series, starts: Integers) -> Any:
    return _edge_value(column, starts, starts[:-1], aggregates.first_index)


def last(column: pd.Series, starts: Integers) -> Any:
    return _edge_value(column, starts, starts[1:] - 1, aggregates.last_index)


def count(column: pd.Series, starts: Integers) -> Integers:
    if column.dtype == np.float64:
        return reduce_in_pieces(aggregates.count, column.to_numpy(), starts)
    return np.diff(starts) - aggregates.count_true(column.isna().to_numpy(), starts)


def concat(column: pd.Series, starts: Integers) -> Any:
    return _join(_as_text(column), column.isna().to_numpy(), starts)


def concat_unique(column: pd.Series, starts: Integers) -> Any:
    codes, distinct = pd.factorize(column.astype("str") if column.dtype == object else column)
    repeated = reduce_in_pieces(_repeats_in_group, codes, starts)
    text = _as_text(pd.Series(distinct)).take(pa.array(codes, mask=codes < 0))
    return _join(text, repeated | (codes < 0), starts)


OF_VALUES: dict[str, Callable[[pd.Series, Integers], Any]] = {
    "first": first,
    "last": last,
    "count": count,
    "concat": concat,
    "concat_unique": concat_unique,
}


def _edge_value(
    column: pd.Series, starts: Integers, edge_rows: Integers, find: Callable[[Flags, Integers], Integers]
) -> Any:
    values = column.array.take(edge_rows)
    nulls = np.flatnonzero(pd.isna(values))
    if len(nulls):  # Only these groups are searched.
        rows, bounds = rows_of_groups(starts, nulls)
        found = find(~pd.isna(column.array.take(rows)), bounds)
        edge_rows = edge_rows.copy()
        edge_rows[nulls] = np.where(found < 0, -1, rows[found])
        values = column.array.take(edge_rows, allow_fill=True)
    return pd.Series(values, dtype=column.dtype, copy=False)


def _repeats_in_group(codes: Integers, starts: Integers) -> Flags:
    groups = len(starts) - 1
    return pd.Index(codes * groups + np.repeat(np.arange(groups), np.diff(starts))).duplicated()


def _as_text(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        return _as_text(pd.Series(column.cat.categories)).take(pa.array(codes, mask=codes < 0))
    cells = pa.array(column if column.dtype.kind in "iuf" else column.astype("str"), from_pandas=True)
    text = cells.cast(pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _join(text: pa.Array, left_out: Flags, starts: Integers) -> Any:
    offsets = starts - np.searchsorted(np.flatnonzero(left_out), starts)
    kept = text.filter(~left_out) if left_out.any() else text
    lists = pa.LargeListArray.from_arrays(offsets, kept, mask=pa.array(np.diff(offsets) == 0))
    return pd.array(pc.binary_join(lists, pa.scalar(",", pa.large_string())), dtype="str")
