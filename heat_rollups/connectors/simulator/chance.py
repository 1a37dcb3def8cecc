"""Random numbers looked up by meter and tick, so that no reading depends on which were drawn before it."""

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray


def _scramble(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 finaliser."""
    numbers = (numbers ^ (numbers >> 30)) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ (numbers >> 27)) * 0x94D049BB133111EB
    return np.bitwise_xor(numbers, numbers >> 31)


class Chance:
    """Every draw is uniform in [0, 1). Draws with different `purpose` are independent."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def draw(self, purpose: str, *indexes: ArrayLike) -> NDArray[np.float64]:
        """One number for each combination of the integer `indexes`, which broadcast."""
        return (self._bits(purpose, *indexes) >> 11) * 2.0**-53

    def noise(self, purpose: str, meters: NDArray[np.int64], ticks: NDArray[np.int64]) -> NDArray[np.float64]:
        """Like `draw` for a column of meters and a row of ticks: less thoroughly mixed, but in two passes."""
        by_meter = self._bits(purpose, meters).astype(np.uint32) | 1
        by_tick = self._bits(purpose, 0, ticks).astype(np.uint32)
        return (by_meter * by_tick) * 2.0**-32

    def _bits(self, purpose: str, *indexes: ArrayLike) -> NDArray[np.uint64]:
        bits = np.array([xxhash.xxh64_intdigest(f"{self._seed} {purpose}".encode())], np.uint64)
        for index in indexes:
            bits = _scramble(bits + np.atleast_1d(index).astype(np.uint64) * 0x9E3779B97F4A7C15)
        return bits
