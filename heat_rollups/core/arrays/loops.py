"""These compiled loops sort and hash readings without NumPy's temporary arrays. Importing them loads numba."""

from collections.abc import Sequence
from itertools import pairwise, starmap

import numpy as np

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.compiled import compiled, part
from heat_rollups.core.arrays.packing.columns import Times
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.time.spans import HOUR

_BINS_PER_ROW = 8
_HALF = np.uint64(32)
_UNSIGNED = np.uint64(2**63 - 1)
_INFINITY, NAN_BITS = np.array([np.inf, np.nan]).view(np.uint64)


def order_by_hour_and_key(
    times: Sequence[np.ndarray], codes: Sequence[np.ndarray], first_hour: int, keys: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return each row's place in a stable order by hour, key and time, and the codes in that order.

    The third result says whether rows may tie. The columns come in pieces.
    """
    times, ends = [read_only(time, np.int64) for time in times], offsets_of(np.array([len(time) for time in times]))
    pieces = list(starmap(slice, pairwise(ends)))
    bins, count = np.empty(ends[-1], np.int64), 0
    for time, some, piece in zip(times, codes, pieces, strict=True):
        count = max(count, _bin(time, read_only(some, np.int32), first_hour, keys, bins[piece]))
    used, bins = np.unique(bins, return_inverse=True) if count > _BINS_PER_ROW * len(bins) else (np.arange(count), bins)
    sizes, latest = np.zeros(len(used), np.int64), np.full(len(used), np.iinfo(np.int64).min)
    rising = True
    for time, piece in zip(times, pieces, strict=True):
        rising &= _tally(time, bins[piece], sizes, latest)
    next_place = offsets_of(sizes)[:-1]
    _place(bins, next_place)
    places = bins if rising else _order_by_time(scatter(times, bins, np.int64), next_place).take(bins)
    return places, np.repeat((used % max(keys, 1)).astype(np.int32), sizes), not rising


def meter_hours(times: Times, codes: np.ndarray, origin: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first row, hour and key of each meter's hour, for rows in the order of hour, key and time."""
    return _meter_hours(times, read_only(codes, np.int32), origin)


def scatter(pieces: Sequence[np.ndarray], places: np.ndarray, dtype: type) -> np.ndarray:
    """Join pieces of 64-bit values end to end, and move each value to its place."""
    moved, first = np.empty(len(places), np.int64), 0
    for piece in pieces:
        _scatter(read_only(piece.view(np.int64), np.int64), places[first : first + len(piece)], moved)
        first += len(piece)
    return moved.view(dtype)


@compiled
def _meter_hours(times: Times, codes: np.ndarray, origin: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, narrow, wide = len(codes), times.words, times.words[: 2 * len(codes) * times.wide].view(np.int64)

    def time_at(row: int) -> int:
        return (wide[row] if times.wide else narrow[row]) * times.factor

    starts, hours, keys = np.empty(rows + 1, np.int64), np.empty(rows, np.int64), np.empty(rows, np.int32)
    count = row = 0
    step = 1
    while row < rows:
        time = time_at(row)
        hour = time - (time - origin) % HOUR
        starts[count], hours[count], keys[count] = row, hour, codes[row]
        # The end is searched for, first where it would be if this meter sent as many readings as the one before.
        inside, outside, probe = row, rows, row + step - 1
        step = 1
        while outside - inside > 1:
            if not inside < probe < outside:
                probe = inside + 1 if probe == inside else (inside + outside) // 2
            if codes[probe] == codes[row] and time_at(probe) < hour + HOUR:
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
def _tally(time: np.ndarray, bins: np.ndarray, sizes: np.ndarray, latest: np.ndarray) -> bool:
    rising = True
    for row in range(len(bins)):
        sizes[bins[row]] += 1
        rising &= time[row] > latest[bins[row]]
        latest[bins[row]] = time[row]
    return rising


@compiled
def _place(bins: np.ndarray, next_place: np.ndarray) -> None:
    """Sort by counting: turn each row's bin into its place, and each bin's start into its end."""
    for row in range(len(bins)):
        index = bins[row]
        bins[row] = next_place[index]
        next_place[index] += 1


@compiled
def _order_by_time(time: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return each row's place once every group is in order of time."""
    places, start = np.arange(len(time)), 0
    for end in ends:
        ordered = True
        for row in range(start + 1, end):
            ordered &= time[row - 1] <= time[row]
        if not ordered:
            for place, row in enumerate(np.argsort(time[start:end], kind="mergesort")):
                places[start + row] = start + place
        start = end
    return places


@compiled
def _scatter(values: np.ndarray, places: np.ndarray, moved: np.ndarray) -> None:
    for row in range(len(values)):
        moved[places[row]] = values[row]


@part
def _mixed(bits: np.uint64, factor: np.uint64) -> np.uint64:
    return (bits ^ (bits >> _HALF)) * factor


@compiled
def mix_in(hashes: np.ndarray, bits: np.ndarray, blank: np.uint64, factor: np.uint64) -> None:
    """Add a column to the rows' hashes. The value `blank` adds nothing; if it is a NaN, nor does any other NaN."""
    highest = _INFINITY if blank == NAN_BITS else _UNSIGNED
    for row in range(len(bits)):
        hashes[row] += _mixed(bits[row] ^ blank, factor) if bits[row] & _UNSIGNED <= highest else np.uint64(0)


@compiled
def mix_in_entries(hashes: np.ndarray, indices: np.ndarray, entries: np.ndarray, factor: np.uint64) -> None:
    for row in range(len(indices)):
        hashes[row] += _mixed(entries[indices[row]], factor)


@compiled
def add_up(hashes: np.ndarray, factor: np.uint64, ends: np.ndarray, totals: np.ndarray) -> None:
    """Fill `totals` with the sum of the mixed hashes of the rows before each of `ends`."""
    total, first = np.uint64(0), 0
    for index in range(len(ends)):
        for value in hashes[first : ends[index]]:
            total += _mixed(_mixed(value, factor), factor)
        totals[index], first = total, ends[index]


def order_by_meter(codes: np.ndarray, meter_of_code: np.ndarray, meters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in a stable order by meter, and where each meter's rows start in that order."""
    return _order_by_meter(read_only(codes, np.int32), read_only(meter_of_code, np.int32), meters)


@compiled
def _order_by_meter(codes: np.ndarray, meter_of_code: np.ndarray, meters: int) -> tuple[np.ndarray, np.ndarray]:
    starts, order = np.zeros(meters + 2, np.int64), np.empty(len(codes), np.int32)
    for code in codes:
        starts[meter_of_code[code] + 2] += 1
    for meter in range(meters):
        starts[meter + 2] += starts[meter + 1]
    for row in range(len(codes)):
        meter = meter_of_code[codes[row]]
        order[starts[meter + 1]] = row
        starts[meter + 1] += 1
    return order, starts[:-1]
