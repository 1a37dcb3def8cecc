"""The values of the `by` columns as one number for each row."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from heat_rollups.core.arrays.aggregates import Integers
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.rollup.pieces import cut_rows


def number_keys(frame: pd.DataFrame, columns: Sequence[Hashable]) -> Integers | None:
    """From 0, in the order in which the keys sort. A null is a key too, and the last."""
    keys = None
    for name in columns:
        ranks = _rank(frame[name])
        keys = ranks if keys is None else _rank(pd.Series(keys * (ranks.max(initial=0) + 1) + ranks))
    return keys


def _rank(column: pd.Series) -> Integers:
    """As `groupby().ngroup()`, which is left to rank only the values that each piece turns out to hold."""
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
