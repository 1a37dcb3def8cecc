"""Putting rows in order, faster than `np.argsort(kind="stable")`."""

import numpy as np

from heat_rollups.core.arrays.aggregates import Integers
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.rollup.pieces import cut_rows


def stable_order(values: Integers) -> Integers | None:
    """The row numbers in rising order of value, ties as they came; None if the rows are in that order already."""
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
    """`np.searchsorted(values, edges)` for rising edges, or None if the values turn out not to be sorted.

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
