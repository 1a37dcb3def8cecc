"""Leaving out the readings that cannot change an answer. It needs no carry, so any piece can be thinned on its own."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.packing.loops import unpack_times, unpack_values
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.counters.draws import CHANGES, is_ordinary
from heat_rollups.core.counters.inputs import CounterReadings, CounterRules
from heat_rollups.core.counters.limits import find_ruling, limits_by_meter
from heat_rollups.core.counters.records import NEVER, Record
from heat_rollups.core.counters.verdicts import LOOKAHEAD
from heat_rollups.core.time.spans import HOUR

# Deep inside a stretch of ordinary steps every reading is accepted and no verdict outside can see it.
# These many changes at its head and tail are still judged one by one.
_HEAD = LOOKAHEAD + CHANGES
_TAIL = LOOKAHEAD + CHANGES + 1


def thin(
    keys: pa.StringArray,
    meter: np.ndarray,
    starts: np.ndarray,
    times: Times,
    values: Values,
    rules: CounterRules,
    hour_origin: int,
) -> CounterReadings:
    """Fewer of such readings, from which `roll_counter` gives the same rows and carry under these rules."""
    if starts[-1] <= 2 * len(meter):
        return CounterReadings(keys, meter, starts, times.unpacked(), values.unpacked())
    limits, rulings = limits_by_meter(rules, keys, NEVER)
    kept = choose_rows(times, values, meter, starts, limits, rulings, hour_origin % HOUR, HOUR)
    return CounterReadings(keys, meter, kept.starts, kept.time, kept.value, kept.resumes)


class Kept(NamedTuple):
    """The readings to keep, and the groups' `starts` and `resumes` among them."""

    rows: np.ndarray
    time: np.ndarray
    value: np.ndarray
    starts: np.ndarray
    resumes: np.ndarray


def choose_rows(
    times: Times,
    values: Values,
    meter: np.ndarray,
    starts: np.ndarray,
    limits: np.ndarray,
    rulings: np.ndarray,
    origin: int,
    window: int,
) -> Kept:
    """The register stays known at each edge of origin + k * window."""
    meter, starts = read_only(meter, np.int32), read_only(starts, np.int64)
    return Kept(*_choose(times, values, meter, starts, limits, rulings, origin, window))


@compiled
def _ordinary_until(time: np.ndarray, value: np.ndarray, limits: Record) -> int:
    """If every step of the group is ordinary, the index at which its tail begins. Otherwise 0."""
    max_rate, max_gap = limits.max_rate, limits.max_gap
    ordinary = value[0] > 0
    for i in range(len(time) - 1):
        took = time[i + 1] - time[i]
        ordinary &= is_ordinary(value[i + 1] - value[i], took, max_rate) & (took <= max_gap)
    tail, changes = len(time) - 1, 0
    while ordinary and tail > 0 and changes < _TAIL:
        changes += value[tail] != value[tail - 1]
        tail -= 1
    return tail if ordinary else 0


@compiled
def _ordinary_despite_gaps(time: np.ndarray, value: np.ndarray, limits: Record) -> int:
    """The same of the readings that have a value."""
    rows, times, values = np.empty(len(time), np.int64), np.empty_like(time), np.empty_like(value)
    n = 0
    for i in range(len(time)):
        rows[n], times[n], values[n] = i, time[i], value[i]
        n += 0 <= value[i] < np.inf
    tail = _ordinary_until(times[:n], values[:n], limits) if 0 < n < len(time) else 0
    return rows[tail] if tail else 0


@compiled
def _choose(
    times: Times,
    values: Values,
    meter: np.ndarray,
    given_starts: np.ndarray,
    all_limits: np.ndarray,
    rulings: np.ndarray,
    origin: int,
    window: int,
) -> tuple[np.ndarray, ...]:
    most = given_starts[-1] - given_starts[0]
    rows, kept_time, kept_value = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    starts, resumes = np.zeros(len(given_starts), np.int64), np.zeros(len(meter), np.int64)
    n = longest = 0
    for g in range(len(meter)):
        longest = max(longest, given_starts[g + 1] - given_starts[g])
    # Unpacked a group at a time, readings never leave the processor's nearest cache.
    time_room, value_room = np.empty(longest, np.int64), np.empty(longest)
    for g in range(len(meter)):
        first, size, limits = given_starts[g], given_starts[g + 1] - given_starts[g], all_limits[meter[g]]
        time, value = unpack_times(times, first, time_room[:size]), unpack_values(values, first, value_room[:size])
        last = len(time) - 1
        plain = time[last] < limits.retired_at and find_ruling(rulings, limits, time[0], time[last]) < 0
        tail = 0
        if plain and last >= _HEAD + _TAIL and (time[0] - origin) // window == (time[last] - origin) // window:
            tail = _ordinary_until(time, value, limits) or _ordinary_despite_gaps(time, value, limits)
        i = changes = run_length = 0
        shown = np.nan
        while i <= last:
            if changes > _HEAD + 1 and i < tail:
                i, resumes[g], shown = tail, n - starts[g], np.nan
            if 0 <= value[i] < np.inf:
                if value[i] != shown:
                    shown, run_length = value[i], 0
                    changes += 1
                elif plain and run_length > 1 and time[i] - kept_time[n - 2] <= limits.max_gap:
                    n -= 1  # the middle one of three equal values
                run_length += 1
            elif plain and 0 < i < last:  # the first and the last still show when the meter was heard from
                i += 1
                continue
            rows[n], kept_time[n], kept_value[n] = first + i, time[i], value[i]
            n += 1
            i += 1
        starts[g + 1] = n
    return rows[:n], kept_time[:n].copy(), kept_value[:n].copy(), starts, resumes
