"""This reduces a measurement's readings to one row for each meter and window."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays import aggregates

_REDUCTIONS = {"mean": aggregates.mean, "sum": aggregates.total, "min": aggregates.minimum, "max": aggregates.maximum}
_PICKS = {"first": aggregates.first_index, "last": aggregates.last_index}


def window_rows(readings: pa.Table, *, window: int, origin: int, methods: Mapping[str, str]) -> pa.Table:
    """Return `time` (the window's start), `key`, and each field of `methods` reduced by its method.

    `readings` are ordered by hour, key and time, as the result is, and NaN is missing. Windows start at
    `origin` + k * `window`. The fields that share `first` or `last` come from one reading that has them all, and are
    NaN if there is none. A window with nothing to show gives no row.
    """
    keys = readings["key"].combine_chunks()
    windows = (readings["time"].to_numpy() - origin) // window
    starts = aggregates.group_starts(keys.indices.to_numpy(), windows)
    values = {field: readings[field].to_numpy() for field in methods}

    picked = {}
    for method, pick in _PICKS.items():
        if complete := [~np.isnan(values[field]) for field in methods if methods[field] == method]:
            picked[method] = pick(np.logical_and.reduce(complete), starts)

    columns = {}
    shown = np.zeros(len(starts) - 1, bool)
    for field, method in methods.items():
        if method == "count":
            columns[field] = aggregates.count(values[field], starts).astype(np.float64)
        elif method in picked:
            columns[field] = np.where(picked[method] < 0, np.nan, values[field][picked[method]])
        else:
            columns[field] = _REDUCTIONS[method](values[field], starts)
        shown |= columns[field] > 0 if method == "count" else ~np.isnan(columns[field])

    rows = starts[:-1][shown]
    return pa.table(
        {"time": origin + windows[rows] * window, "key": keys.take(rows)}
        | {field: column[shown] for field, column in columns.items()}
    )
