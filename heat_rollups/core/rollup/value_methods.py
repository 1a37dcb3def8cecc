"""The methods for values of any kind. Each takes a column in group order and the groups' `starts`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.aggregates import Flags, Integers, rows_of_groups
from heat_rollups.core.rollup.pieces import reduce_in_pieces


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
