"""Working on a long column a piece at a time, on every core, and putting its rows in order."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heat_rollups.core.arrays.aggregates import Integers, distinct
from heat_rollups.core.arrays.threads import map_threaded

PIECE_ROWS = 2**17  # Small enough to stay in the processor's cache from one pass over it to the next.


def cut_rows(rows: int) -> list[slice]:
    """Cut so many rows into pieces, of which there is always at least one."""
    return [slice(start, start + PIECE_ROWS) for start in range(0, max(rows, 1), PIECE_ROWS)]


def cut_groups(starts: Integers) -> list[Integers]:
    """Cut `starts` into pieces of a few whole groups, of which there is always at least one."""
    cuts = distinct(np.searchsorted(starts, np.append(np.arange(0, starts[-1], PIECE_ROWS), starts[-1])))
    return [starts[low : high + 1] for low, high in pairwise(cuts)] or [starts]


def reduce_in_pieces(
    reduce: Callable[[NDArray[Any], Integers], NDArray[Any]], values: NDArray[Any], starts: Integers
) -> NDArray[Any]:
    """Return `reduce(values, starts)`, worked out a piece at a time on every core."""
    pieces = cut_groups(starts)
    return np.concatenate(map_threaded(lambda piece: reduce(values[piece[0] : piece[-1]], piece - piece[0]), pieces))


def take_in_pieces(values: NDArray[Any], rows: Integers) -> NDArray[Any]:
    """Return `values[rows]`, taken on every core. The rows must exist, since they are not checked."""
    taken = np.empty(len(rows), values.dtype)
    values = np.ascontiguousarray(values)  # or `take` would copy all of them for each piece
    map_threaded(lambda piece: values.take(rows[piece], out=taken[piece], mode="clip"), cut_rows(len(rows)))
    return taken


def stable_order(values: Integers) -> Integers | None:
    """Return the row numbers in rising order of value, ties as they came, or None if the rows are in that order."""
    if is_sorted(values):
        return None
    # NumPy sorts plain integers with SIMD, so each row's number is packed below the high bits of its value.
    row_bits, low = len(values).bit_length(), values.min()
    bits = (int(values.max()) - int(low)).bit_length() + row_bits
    lost_bits = max(0, bits - 64)
    packed: np.ndarray = np.empty(len(values), np.uint32 if bits <= 32 else np.uint64)
    np.subtract(values, low, out=packed, casting="unsafe")
    if lost_bits:
        packed >>= lost_bits
    packed <<= row_bits
    packed |= np.arange(len(values), dtype=packed.dtype)
    packed.sort()
    packed &= (1 << row_bits) - 1
    order = packed.astype(np.uint64, copy=False).view(np.int64)
    if lost_bits and not is_sorted(nearly_sorted := values[order]):
        return order[np.argsort(nearly_sorted, kind="stable")]
    return order


def is_sorted(values: Integers) -> bool:
    return locate_if_sorted(values, values[:0]) is not None


def locate_if_sorted(values: Integers, edges: Integers) -> Integers | None:
    """Return `np.searchsorted(values, edges)` for rising edges, or None if the values turn out not to be sorted.

    Checking a piece brings it into the processor's cache, which makes the search in it nearly free.
    """
    pieces = cut_rows(len(values))
    cuts = [0, *np.searchsorted(edges, values[[piece.start for piece in pieces[1:]]], side="right"), len(edges)]
    found = np.empty(len(edges), np.int64)

    def locate(number: int) -> bool:
        piece, among = values[pieces[number].start : pieces[number].stop + 1], slice(*cuts[number : number + 2])
        if (piece[1:] < piece[:-1]).any():
            return False
        np.add(np.searchsorted(piece, edges[among]), pieces[number].start, out=found[among])
        return True

    return found if all(map_threaded(locate, range(len(pieces)))) else None
