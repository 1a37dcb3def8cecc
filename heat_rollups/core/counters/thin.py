"""Thinning leaves out the readings that cannot change an answer. It needs no carry, so each piece is thinned alone.

A meter's hour is *smooth* if its register never falls, is never silent or unusable, and makes no step that stands out.
Every step inside it is ordinary. `thin` keeps only the ends of such an hour.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.compiled import compiled, part
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.packing.loops import unpack_times, unpack_values, unpacked
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.counters.inputs import CounterReadings
from heat_rollups.core.counters.thresholds import HEADROOM, WITNESSES

_NO_SERIALS = np.empty(0)


class MeterHours(NamedTuple):
    """These are readings grouped by meter and hour. Group i is the rows `starts[i]:starts[i + 1]`."""

    keys: pa.Array
    meter: np.ndarray
    starts: np.ndarray
    times: Times
    values: Values
    whole: np.ndarray  # the groups of which every step must be looked at, as for a ruling
    serial: np.ndarray = _NO_SERIALS


class HourEnds(NamedTuple):
    """These are each group's first and last usable reading. A value is NaN for none, or a last that is the first."""

    first_at: np.ndarray
    first: np.ndarray
    last_at: np.ndarray
    last: np.ndarray


def thin(hours: MeterHours, max_gap: int) -> tuple[CounterReadings, HourEnds]:
    if hours.starts[-1] == len(hours.meter):
        return _one_an_hour(hours)
    groups = read_only(hours.starts, np.int64)
    time, value, stands_for, smooth, rows, starts = _choose(hours.times, hours.values, groups, hours.whole, max_gap)
    meter, serial = np.repeat(hours.meter, np.diff(starts)), hours.serial[rows] if len(hours.serial) else hours.serial
    readings = CounterReadings(hours.keys, meter, time, value, stands_for, smooth, serial)
    return readings, _ends(readings, starts)


def is_usable(value: np.ndarray) -> np.ndarray:
    return (value >= 0) & (value < np.inf)


def _one_an_hour(hours: MeterHours) -> tuple[CounterReadings, HourEnds]:
    time, value, size = unpacked(hours.times), unpacked(hours.values), len(hours.meter)
    each, smooth = np.ones(size, np.int32), np.zeros(size, bool)
    ends = HourEnds(time, np.where(is_usable(value), value, np.nan), time, np.full(size, np.nan))
    return CounterReadings(hours.keys, hours.meter, time, value, each, smooth, hours.serial), ends


def _ends(readings: CounterReadings, starts: np.ndarray) -> HourEnds:
    usable = is_usable(readings.value)
    first, last = aggregates.first_index(usable, starts), aggregates.last_index(usable, starts)
    time, value = readings.time, readings.value
    return HourEnds(
        time[first], np.where(first < 0, np.nan, value[first]), time[last], np.where(last > first, value[last], np.nan)
    )


@part
def _is_smooth(time: np.ndarray, value: np.ndarray, max_gap: int) -> bool:
    """Return whether an hour's readings are smooth. They are not if one has no value."""
    smooth, largest, alike = (value[0] >= 0) & (value[-1] < np.inf), 0.0, 0
    for i in range(len(time) - 1):
        rise = value[i + 1] - value[i]
        smooth &= (rise >= 0) & (time[i + 1] - time[i] <= max_gap)
        largest = max(largest, rise)
    for i in range(len(time) - 1):
        alike += HEADROOM * (value[i + 1] - value[i]) >= largest
    return smooth & ((alike > WITNESSES) | (largest == 0))


@part
def _drop_missing(time: np.ndarray, value: np.ndarray, source: np.ndarray) -> int:
    """Move the readings that have a value to the front, and note their rows. Without any, the first stays."""
    size = source[0] = 0
    for i in range(len(time)):
        if not np.isnan(value[i]):
            time[size], value[size], source[size] = time[i], value[i], i
            size += 1
    return max(size, 1)


@part
def _next_in_smooth_hour(value: np.ndarray, i: int) -> int:
    """Return the reading to keep after i: the last of the first value, the first of the last value, or the last."""
    last = len(value) - 1
    if i == last or value[i] == value[last]:
        return max(last, i + 1)
    if value[i + 1] == value[i]:
        while value[i + 1] == value[i]:
            i += 1
        return i
    while value[last - 1] == value[last]:
        last -= 1
    return last


@part
def _next_in_rough_hour(time: np.ndarray, value: np.ndarray, i: int, max_gap: int) -> int:
    """Return the reading to keep after i, passing over only those between equal values."""
    j = i + 1
    while j + 1 < len(value) and value[i] == value[j] == value[j + 1] and time[j + 1] - time[i] <= max_gap:
        j += 1
    return j


@compiled
def _choose(
    times: Times, values: Values, groups: np.ndarray, whole: np.ndarray, max_gap: int
) -> tuple[np.ndarray, ...]:
    most, n = groups[-1], 0
    rows, kept_time, kept_value = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    stands_for, within_smooth = np.empty(most, np.int32), np.empty(most, np.bool_)
    starts = np.empty(len(groups), np.int64)
    # Unpacked a group at a time, readings never leave the processor's nearest cache.
    time_room, value_room, source = np.empty(most, np.int64), np.empty(most), np.empty(most, np.int64)
    for g in range(len(whole)):
        first, size, starts[g] = groups[g], groups[g + 1] - groups[g], n
        time, value = unpack_times(times, first, time_room[:size]), unpack_values(values, first, value_room[:size])
        complete = smooth = _is_smooth(time, value, max_gap)
        if not complete:
            size = _drop_missing(time, value, source)
            time, value = time[:size], value[:size]
            smooth = _is_smooth(time, value, max_gap)
        smooth &= not whole[g]
        i, before = 0, -1
        while i < size:
            rows[n], kept_time[n], kept_value[n] = first + (i if complete else source[i]), time[i], value[i]
            stands_for[n], within_smooth[n] = i - before, smooth and i > 0
            n, before = n + 1, i
            if smooth:
                i = _next_in_smooth_hour(value, i)
            else:
                i = i + 1 if whole[g] else _next_in_rough_hour(time, value, i, max_gap)
    starts[-1] = n
    return (
        kept_time[:n].copy(),
        kept_value[:n].copy(),
        stands_for[:n].copy(),
        within_smooth[:n].copy(),
        rows[:n],
        starts,
    )
