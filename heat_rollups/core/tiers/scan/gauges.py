"""A gauge's figures for each meter's hour."""

from typing import Any

import numpy as np

from heat_rollups.core.arrays.compiled import compiled, part
from heat_rollups.core.arrays.packing.columns import Values
from heat_rollups.core.arrays.packing.loops import unpack_values

_HIGHEST = 2**63 - 1
_BLOCK_VALUES = 1024  # so many stay in the processor's nearest cache


def summarise(values: Values, starts: np.ndarray, lowest: float, highest: float) -> dict[str, np.ndarray]:
    """Of each group's values from `lowest` to `highest`. A group without any has NaN, and a count of 0."""
    terms, low, high, count = _sift(values, starts, lowest, highest)
    with np.errstate(invalid="ignore", over="ignore"):
        return {"mean": np.add.reduceat(terms, starts[:-1]) / count, "min": low, "max": high, "count": count}


@part
def _rank(bits: Any) -> int:
    """A float's bits as an integer in the same order, and back. Extremes of integers are found several at a time."""
    return bits ^ ((bits >> 63) & _HIGHEST)


@compiled
def _sift(values: Values, starts: np.ndarray, lowest: float, highest: float) -> tuple[np.ndarray, ...]:
    """The values with 0 for those that are not valid; and each group's extremes and count of the others."""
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
