"""This works out a gauge's figures for each meter's hour."""

from typing import Any

import numpy as np

from heat_rollups.core.arrays.compiled import compiled, part
from heat_rollups.core.arrays.packing.columns import Values
from heat_rollups.core.arrays.packing.loops import unpack_values

_HIGHEST = 2**63 - 1
_BLOCK_VALUES = 1024  # so many stay in the processor's nearest cache


def summarise(values: Values, starts: np.ndarray, lowest: float, highest: float) -> dict[str, np.ndarray]:
    """Return the mean, extremes and count of each group's values from `lowest` to `highest`; NaN and 0 for none."""
    terms, low, high, count = _sift(values, starts, lowest, highest)
    with np.errstate(invalid="ignore", over="ignore"):
        return {"mean": np.add.reduceat(terms, starts[:-1]) / count, "min": low, "max": high, "count": count}


@part
def _rank(bits: Any) -> int:
    """Turn a float's bits into an integer of the same order, or back. Integers are compared several at a time."""
    return bits ^ ((bits >> 63) & _HIGHEST)


@compiled
def _sift(values: Values, starts: np.ndarray, lowest: float, highest: float) -> tuple[np.ndarray, ...]:
    """Return the values with 0 for the invalid ones, and each group's extremes and count of the valid ones."""
    groups = len(starts) - 1
    terms, counts = np.empty(starts[-1]), np.empty(groups, np.int64)
    lows, highs = np.full(groups, np.nan), np.full(groups, np.nan)
    unpacked = starts[0]  # for a plain 0, numba would compile `unpack_values` once more
    for group in range(groups):
        if starts[group + 1] > unpacked:
            end = min(max(starts[group + 1], unpacked + _BLOCK_VALUES), len(terms))
            unpack_values(values, unpacked, terms[unpacked:end])
            unpacked = end
        low, high, count = _HIGHEST, -_HIGHEST, 0
        for i in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            value = terms[i]
            valid, rank = (value >= lowest) & (value <= highest), _rank(np.float64(value).view(np.int64))
            low, high = min(low, rank if valid else _HIGHEST), max(high, rank if valid else -_HIGHEST)
            terms[i] = value if valid else 0.0
            count += valid
        counts[group] = count
        if count:
            lows[group], highs[group] = np.int64(_rank(low)).view(np.float64), np.int64(_rank(high)).view(np.float64)
    return terms, lows, highs, counts
