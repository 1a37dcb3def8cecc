"""Putting rows in order, faster than `np.argsort(kind="stable")`."""

import numpy as np

from heat_rollups.core.aggregates import Integers
from heat_rollups.core.threads import map_threaded

_PIECE_ROWS = 2**19


def stable_order(values: Integers) -> Integers | None:
    """The row numbers in rising order of value, ties as they came; None if the rows are in that order already."""
    if is_sorted(values):
        return None
    # NumPy sorts plain integers with SIMD, so each row's number is packed below the high bits of its value.
    row_bits = len(values).bit_length()
    low = values.min()
    lost_bits = max(0, (int(values.max()) - int(low)).bit_length() + row_bits - 64)
    packed = (values - low).view(np.uint64)
    packed >>= lost_bits
    packed <<= row_bits
    packed |= np.arange(len(values), dtype=np.uint64)
    packed.sort()
    packed &= (1 << row_bits) - 1
    order = packed.view(np.int64)
    if lost_bits and not is_sorted(nearly_sorted := values[order]):
        return order[np.argsort(nearly_sorted, kind="stable")]
    return order


def is_sorted(values: Integers) -> bool:
    return locate_if_sorted(values, values[:0]) is not None


def locate_if_sorted(values: Integers, edges: Integers) -> Integers | None:
    """`np.searchsorted(values, edges)` for rising edges, or None if the values turn out not to be sorted.

    Checking a piece brings it into the processor's cache, which makes the search in it nearly free.
    """
    starts = range(0, max(len(values), 1), _PIECE_ROWS)
    cuts = [0, *np.searchsorted(edges, values[_PIECE_ROWS::_PIECE_ROWS], side="right"), len(edges)]

    def locate(number: int) -> Integers | None:
        piece = values[starts[number] : starts[number] + _PIECE_ROWS + 1]
        if (piece[1:] < piece[:-1]).any():
            return None
        return starts[number] + np.searchsorted(piece, edges[cuts[number] : cuts[number + 1]])

    found = [rows for rows in map_threaded(locate, range(len(starts))) if rows is not None]
    return np.concatenate(found) if len(found) == len(starts) else None
