"""This module turns the `by` columns into one number a row, and finds rows that have the same time and keys."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from heat_rollups.core.arrays.aggregates import Integers
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.rollup.grouping import DatedRows
from heat_rollups.core.rollup.pieces import cut_rows

_SAMPLE_REPEATS = 5000


def number_keys(frame: pd.DataFrame, columns: Sequence[Hashable]) -> Integers | None:
    """Number each row's keys from 0, in the order in which they sort. A null is a key too, and the last."""
    keys = None
    for name in columns:
        ranks = _rank(frame[name])
        keys = ranks if keys is None else _rank(pd.Series(keys * (ranks.max(initial=0) + 1) + ranks))
    return keys


def _rank(column: pd.Series) -> Integers:
    """Rank values as `groupby().ngroup()` does, but faster, by giving it only each piece's distinct values."""
    values, pieces = column.array, cut_rows(len(column))
    ranks = np.empty(len(column), np.int64)

    def find_distinct(piece: slice) -> pd.Series:
        ranks[piece], distinct = values[piece].factorize(use_na_sentinel=False)
        return pd.Series(distinct, dtype=column.dtype)

    found = map_threaded(find_distinct, pieces)
    every = pd.concat(found, ignore_index=True)
    numbers = every.groupby(every, dropna=False).ngroup().to_numpy(np.int64)
    renumberings = np.split(numbers, np.cumsum([len(distinct) for distinct in found]))

    def renumber(number: int) -> None:
        ranks[pieces[number]] = renumberings[number].take(ranks[pieces[number]])

    map_threaded(renumber, range(len(pieces)))
    return ranks


def find_copies(frame: pd.DataFrame, rows: DatedRows) -> Integers:
    """Return the places in the table, in rising order, of the rows that repeat an earlier one in every column."""
    follows = _shares_time_with_next(rows)
    if not follows.any():
        return np.zeros(0, np.int64)
    places = np.sort(rows.places(np.flatnonzero(np.append(follows, False) | np.append(False, follows))))
    # Each column narrows the suspects down. Numbers go first, since they tell rows apart soonest.
    groups = pd.factorize(rows.table_ticks[places])[0]
    for name in sorted(frame.columns, key=lambda name: frame[name].dtype.kind not in "iuf"):
        codes, distinct = _factorize(frame[name].iloc[places])
        groups = pd.factorize(groups * distinct + codes)[0]
        shared = np.bincount(groups)[groups] > 1
        places, groups = places[shared], groups[shared]
    return places[pd.Series(groups).duplicated().to_numpy()]


def _factorize(column: pd.Series) -> tuple[Integers, int]:
    try:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
    except (TypeError, NotImplementedError):  # cells that hold lists
        codes, distinct = pd.factorize(column.map(repr))
    return codes, len(distinct)


def _shares_time_with_next(rows: DatedRows) -> np.ndarray:
    same = rows.ticks[1:] == rows.ticks[:-1]
    return same if rows.keys is None or not same.any() else same & (rows.keys[1:] == rows.keys[:-1])


def describe_mixed_series(frame: pd.DataFrame, rows: DatedRows, others: Sequence[Hashable]) -> str | None:
    """Return a message naming the one of `others` that most often differs between rows of one date and key."""
    candidates = [name for name in others if frame[name].dtype.kind in "OUiu" and str(name).casefold() != "row"]
    if not candidates:
        return None
    repeats = _shares_time_with_next(rows)
    positions = np.flatnonzero(repeats)
    # A few repeats with other whole numbers are corrections or the autumn hour; a numeric key repeats most dates.
    usual = 4 * len(positions) > len(repeats)
    positions = positions[:: len(positions) // _SAMPLE_REPEATS + 1]

    most, message = 0, None
    for name in candidates if len(positions) else ():
        if frame[name].dtype.kind in "iu" and not usual:
            continue
        one, other = (_text_at(frame[name], rows.places(positions + step)) for step in (0, 1))
        differing = np.flatnonzero((one != other) & _is_label(one) & _is_label(other))
        if len(differing) > most:
            most, example = len(differing), f"{one[differing[0]][:60]!r} and {other[differing[0]][:60]!r}"
            message = f"Rows with the same time differ in {name!r} ({example}). To keep them apart, pass --by {name!r}."
    return message


def _is_label(text: pd.Series) -> pd.Series:
    """Mark the cells that could be keys. A second time, such as the end of each row's period, is no key."""
    return text.notna() & ~text.str.contains(r"\b\d\d?:\d\d(?::\d\d)?(?:$|[^:\w]|Z)|T\d\d:\d\d")


def _text_at(column: pd.Series, places: np.ndarray) -> pd.Series:
    return column.iloc[places].astype("str").reset_index(drop=True)
