"""Working on part of a long column at a time, on every core."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heat_rollups.core.arrays.aggregates import Integers, distinct
from heat_rollups.core.arrays.threads import map_threaded

PIECE_ROWS = 2**17  # Small enough to stay in the processor's cache from one pass over it to the next.


def cut_rows(rows: int) -> list[slice]:
    """There is always at least one piece."""
    return [slice(start, start + PIECE_ROWS) for start in range(0, max(rows, 1), PIECE_ROWS)]


def cut_groups(starts: Integers) -> list[Integers]:
    """The `starts` of a few whole groups at a time. There is always at least one piece."""
    cuts = distinct(np.searchsorted(starts, np.append(np.arange(0, starts[-1], PIECE_ROWS), starts[-1])))
    return [starts[low : high + 1] for low, high in pairwise(cuts)] or [starts]


def reduce_in_pieces(
    reduce: Callable[[NDArray[Any], Integers], NDArray[Any]], values: NDArray[Any], starts: Integers
) -> NDArray[Any]:
    """`reduce(values, starts)`."""
    pieces = cut_groups(starts)
    return np.concatenate(map_threaded(lambda piece: reduce(values[piece[0] : piece[-1]], piece - piece[0]), pieces))


def take_in_pieces(values: NDArray[Any], rows: Integers) -> NDArray[Any]:
    """`values[rows]`, for rows that exist."""
    taken = np.empty(len(rows), values.dtype)
    values = np.ascontiguousarray(values)  # or `take` would copy all of them for each piece
    map_threaded(lambda piece: values.take(rows[piece], out=taken[piece], mode="clip"), cut_rows(len(rows)))
    return taken
