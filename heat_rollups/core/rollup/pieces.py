"""Working on part of a long column at a time."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heat_rollups.core.aggregates import Integers
from heat_rollups.core.threads import map_threaded

PIECE_ROWS = 2**18  # Small enough to stay in the processor's cache from one pass over it to the next.


def reduce_in_pieces(
    reduce: Callable[[NDArray[Any], Integers], NDArray[Any]], values: NDArray[Any], starts: Integers
) -> NDArray[Any]:
    """`reduce(values, starts)`, a few whole groups at a time and on every core."""
    if len(values) <= PIECE_ROWS:
        return reduce(values, starts)
    cuts = np.unique(np.searchsorted(starts, np.append(np.arange(0, len(values), PIECE_ROWS), len(values))))
    pieces = [starts[low : high + 1] for low, high in pairwise(cuts)]
    return np.concatenate(map_threaded(lambda piece: reduce(values[piece[0] : piece[-1]], piece - piece[0]), pieces))


def rows_between(firsts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """The rows of each `first:end`, one run after the other, and the `starts` of the runs among them."""
    starts = np.append(0, np.cumsum(ends - firsts))
    return np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], ends - firsts), starts
