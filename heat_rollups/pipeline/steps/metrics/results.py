"""This module checks what a metric's function returned, and makes a step's rows of it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heat_rollups.config.measurements import Validity
from heat_rollups.core.arrays.tables import NO_ROWS, keyed_table, narrowed, shared_names
from heat_rollups.core.readings.validity import valid_only
from heat_rollups.errors import UserError

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal")


def as_rows(result: Any, key: str, edges: np.ndarray, show: Callable[[int], str], *, many: bool) -> pa.Table:
    """Return a function's result as the rows of the partitions between `edges`, in their stored order."""
    frame = _as_frame(result, key)
    if not len(frame):
        return NO_ROWS
    shown = [name for name in frame.columns if name not in ("time", key)]
    for needed in (key, "time") if many else (key,):
        if needed not in frame.columns:
            raise UserError(f"its result needs a column `{needed}`; it has {', '.join(frame.columns)}")
    if not shown:
        raise UserError(f"its result needs a column of values beside `time` and `{key}`")
    if "key" in shown:
        raise UserError("a column of its result cannot be named `key`; rename it")

    time = _instants(frame["time"]) if "time" in frame.columns else np.full(len(frame), edges[0])
    for extreme in (time.min(), time.max()):
        if not edges[0] <= extreme < edges[-1]:
            raise UserError(
                f"its result has a row at {show(extreme)}, outside the partition, which is from {show(edges[0])} to "
                f"just before {show(edges[-1])}; stamp a window with its start"
            )
    codes, names = _keys(frame[key], key)
    rows = keyed_table(time, codes, names, {name: _column(frame[name], name) for name in shown})
    if not len(_out_of_order(time, codes, edges)):
        return rows
    order = np.lexsort((time, narrowed(codes), narrowed(np.searchsorted(edges, time, "right"))))
    for row in order[_out_of_order(time[order], codes[order], edges)[:1]]:
        raise UserError(
            f"its result has several rows for {names[codes[row]]} at {show(time[row])}; "
            f"return one row for each `{key}` and `time`"
        )
    return rows.take(order)


def _as_frame(result: Any, key: str) -> pd.DataFrame:
    if isinstance(result, pd.Series):
        result = result.to_frame("value" if result.name in (None, "time", key) else result.name)
    if not isinstance(result, pd.DataFrame):
        hint = "; to keep a state, give the function a parameter `state`" if isinstance(result, tuple) else ""
        raise UserError(f"it returned {type(result).__name__}, but must return a DataFrame or a Series{hint}")
    levels = [name for name in result.index.names if name is not None and name not in result.columns]
    frame = result.reset_index(levels) if levels else result
    for name in frame.columns:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UserError(f"its result has a column named {name!r}; name each column with plain text")
    if frame.columns.has_duplicates:
        raise UserError(f"its result has several columns named `{frame.columns[frame.columns.duplicated()][0]}`")
    return frame


def _instants(column: pd.Series) -> np.ndarray:
    if not isinstance(column.dtype, pd.DatetimeTZDtype):
        raise UserError(
            f"`time` in its result is {column.dtype}, but must be timestamps with a time zone, as in its rows"
        )
    if column.hasnans:
        raise UserError("its result has a row without a `time`")
    return column.array.as_unit("ns").asi8 if column.dt.unit != "ns" else column.array.asi8


def _keys(column: pd.Series, key: str) -> tuple[np.ndarray, pa.Array]:
    coded = column.array if isinstance(column.dtype, pd.CategoricalDtype) else pd.Categorical(column)
    texts = [str(name) for name in coded.categories.tolist()]
    if coded.codes.min() < 0 or "" in texts:
        raise UserError(f"its result has a row without a `{key}`")
    names, (places,) = shared_names([pa.array(texts, pa.string())])
    return places[coded.codes], names


def _column(column: pd.Series, name: str) -> pa.Array:
    """Return a column in Arrow. Numbers become floats, so that the type is the same where a value is missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in _NUMBERS or column.isna().all():
        numbers = column.to_numpy(float, na_value=np.nan) if kind in _NUMBERS else np.full(len(column), np.nan)
        return pa.array(valid_only(numbers, Validity()))
    if kind in ("datetime64", "datetime", "date"):
        column, kind = column.map(lambda moment: moment.isoformat(), na_action="ignore"), "string"
    if kind not in ("string", "boolean"):
        raise UserError(f"`{name}` in its result holds {kind} values; return numbers, text, times or True and False")
    return pa.array(column.to_numpy(object, na_value=None), pa.string() if kind == "string" else pa.bool_())


def _out_of_order(time: np.ndarray, codes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the places of the rows that do not come strictly before the next by partition, key and time."""
    breaks = np.flatnonzero((codes[1:] != codes[:-1]) | (time[1:] <= time[:-1]))
    before, after = np.searchsorted(edges, time[breaks], "right"), np.searchsorted(edges, time[breaks + 1], "right")
    return breaks[(after < before) | ((after == before) & (codes[breaks + 1] <= codes[breaks]))]
