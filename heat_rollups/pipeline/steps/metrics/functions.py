"""This module holds the built-in kinds of metric, written as any metric with `many=True` is.

`rows` has the time, the key and one column of numbers, in that order. The state is a Series by key.
"""

from itertools import pairwise

import numpy as np
import pandas as pd


def running_total(
    rows: pd.DataFrame, state: pd.Series | None, edges: pd.DatetimeIndex, restart: str | None = None
) -> tuple[pd.DataFrame, pd.Series]:
    """Return each meter's total so far on each day from its first row on, and the state. A missing value adds 0."""
    time, key, column = rows.columns
    days = edges[:-1]
    meters, names, before = _line_up(rows[key], state)
    day = days.searchsorted(rows[time], "right") - 1

    # Row 0 is the state, so that the additions come in one order wherever a call begins.
    totals = np.zeros((len(days) + 1, len(names)))
    seen = np.zeros(totals.shape, bool)
    totals[0], seen[0] = np.nan_to_num(before), ~np.isnan(before)
    totals[day + 1, meters], seen[day + 1, meters] = np.nan_to_num(rows[column].to_numpy(float)), True
    restarts = np.flatnonzero(getattr(days, f"is_{restart}_start") if restart else ()) + 1
    for first, end in pairwise([0, *restarts, len(totals)]):
        totals[first:end] = totals[first:end].cumsum(axis=0)
    seen = np.logical_or.accumulate(seen)

    day, meters = np.nonzero(seen[1:])
    result = {time: days[day], key: pd.Categorical.from_codes(meters, names), "value": totals[day + 1, meters]}
    return pd.DataFrame(result), pd.Series(totals[-1], names)[seen[-1]]


def exponential_filter(rows: pd.DataFrame, state: pd.Series | None, alpha: float) -> tuple[pd.DataFrame, pd.Series]:
    """Return the smoothed value at each reading that has one, and the state."""
    from heat_rollups.core.tiers.filters import smooth

    time, key, column = rows.columns
    missing = np.isnan(rows[column].to_numpy(float))
    rows = rows[~missing] if missing.any() else rows
    meters, names, latest = _line_up(rows[key], state)
    smoothed = smooth(meters, rows[column].to_numpy(float), float(alpha), latest)
    result = pd.DataFrame({time: rows[time], key: rows[key], "value": smoothed}, copy=False)
    return result, pd.Series(latest, names).dropna()


def _line_up(keys: pd.Series, state: pd.Series | None) -> tuple[np.ndarray, pd.Index, np.ndarray]:
    """Return each row's place among the sorted names of all meters so far, those names, and their state or NaN."""
    coded = keys.astype("category").array
    state = pd.Series([], pd.Index([], dtype=str), float) if state is None else state
    names = coded.categories.astype(str).union(state.index).sort_values()
    places = names.get_indexer(coded.categories).astype(np.int32)
    return places[coded.codes], names, state.reindex(names).to_numpy(float, copy=True)
