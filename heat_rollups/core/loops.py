"""Passes over every landed reading that take NumPy several temporary arrays each. Importing this loads numba."""

from collections.abc import Sequence

import numpy as np

from heat_rollups.core.compiled import compiled, read_only
from heat_rollups.core.spans import HOUR

_BINS_PER_ROW = 8
_HALF = np.uint64(32)


def places_by_hour_and_key(time: np.ndarray, codes: np.ndarray, first_hour: int, keys: int) -> tuple[np.ndarray, bool]:
    """Each row's place when ordered by hour, then key, then as they come; and whether times then strictly rise."""
    time, bins = read_only(time, np.int64), np.empty(len(time), np.int64)
    count = _bin(time, read_only(codes, np.int32), first_hour, keys, bins)
    if count > _BINS_PER_ROW * len(bins):
        used, bins = np.unique(bins, return_inverse=True)
        count = len(used)
    return bins, _place(time, bins, np.zeros(count + 1, np.int64), np.full(count, np.iinfo(np.int64).min))


def meter_hours(time: np.ndarray, codes: np.ndarray, origin: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of rows in the order of hour, key and time: where each meter's hour starts, which hour it is, and the key."""
    return _meter_hours(read_only(time, np.int64), read_only(codes, np.int32), origin)


def scatter(pieces: Sequence[np.ndarray], places: np.ndarray, dtype: type) -> np.ndarray:
    """The 64-bit values of the pieces, end to end, each moved to its place."""
    moved, first = np.empty(len(places), np.int64), 0
    for piece in pieces:
        _scatter(read_only(piece.view(np.int64), np.int64), places[first : first + len(piece)], moved)
        first += len(piece)
    return moved.view(dtype)


@compiled
def _meter_hours(time: np.ndarray, codes: np.ndarray, origin: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = len(time)
    starts, hours, keys = np.empty(rows + 1, np.int64), np.empty(rows, np.int64), np.empty(rows, np.int32)
    count = row = 0
    step = 1
    while row < rows:
        hour = time[row] - (time[row] - origin) % HOUR
        starts[count], hours[count], keys[count] = row, hour, codes[row]
        # The end is searched for, first where it would be if this meter sent as many readings as the one before.
        inside, outside, probe = row, rows, row + step - 1
        step = 1
        while outside - inside > 1:
            if not inside < probe < outside:
                probe = inside + 1 if probe == inside else (inside + outside) // 2
            if codes[probe] == codes[row] and time[probe] < hour + HOUR:
                inside, probe, step = probe, probe + step, 2 * step
            else:
                outside = probe
        count, row, step = count + 1, outside, outside - row
    starts[count] = rows
    return starts[: count + 1].copy(), hours[:count].copy(), keys[:count].copy()


@compiled
def _bin(time: np.ndarray, codes: np.ndarray, first_hour: int, keys: int, bins: np.ndarray) -> int:
    count = 0
    for row in range(len(time)):
        bins[row] = (time[row] - first_hour) // HOUR * keys + codes[row]
        count = max(count, bins[row] + 1)
    return count


@compiled
def _place(time: np.ndarray, bins: np.ndarray, next_place: np.ndarray, latest: np.ndarray) -> bool:
    """A counting sort, which turns `bins` into places."""
    rising = True
    for row in range(len(bins)):
        next_place[bins[row] + 1] += 1
        rising &= time[row] > latest[bins[row]]
        latest[bins[row]] = time[row]
    for index in range(1, len(next_place)):
        next_place[index] += next_place[index - 1]
    for row in range(len(bins)):
        index = bins[row]
        bins[row] = next_place[index]
        next_place[index] += 1
    return rising


@compiled
def _scatter(values: np.ndarray, places: np.ndarray, moved: np.ndarray) -> None:
    for row in range(len(values)):
        moved[places[row]] = values[row]


@compiled
def mix_in(hashes: np.ndarray, bits: np.ndarray, blank: np.uint64, factor: np.uint64) -> None:
    """Add a column to the rows' hashes. The value `blank` adds nothing."""
    for row in range(len(bits)):
        value = bits[row] ^ blank
        hashes[row] += (value ^ (value >> _HALF)) * factor


@compiled
def add_up(hashes: np.ndarray, factor: np.uint64, ends: np.ndarray, totals: np.ndarray) -> None:
    """For each end, the sum of the stirred hashes of the rows before it."""
    total, first = np.uint64(0), 0
    for index in range(len(ends)):
        for value in hashes[first : ends[index]]:
            value = (value ^ (value >> _HALF)) * factor
            total += (value ^ (value >> _HALF)) * factor
        totals[index], first = total, ends[index]
