"""Interval values become readings of a counter here, each with a length."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import interval_fields
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.packing.loops import unpacked
from heat_rollups.core.arrays.tables import NO_ROWS, key_codes, keyed_table, shared_names, values
from heat_rollups.core.counters.inputs import CounterReadings, meters_named
from heat_rollups.core.counters.records import NEVER
from heat_rollups.core.counters.thin import is_usable
from heat_rollups.core.time.spans import HOUR, SECOND


def intervals_of(piece: pa.RecordBatch, field: str, origin: int) -> pa.Table:
    """Return a piece's usable intervals, with `time` as their end. Those that adjoin within an hour are added up."""
    quantity, length = interval_fields(field)
    if quantity not in piece.schema.names:
        return NO_ROWS
    used, seconds = unpacked(Values.of(piece, quantity)), unpacked(Values.of(piece, length))
    rows = np.flatnonzero(is_usable(used) & (seconds > 0))
    end, meter = unpacked(Times.of(piece))[rows] + SECOND, piece["key"].indices.to_numpy()[rows]
    start = end - np.rint(seconds[rows]).astype(np.int64) * SECOND
    same_hour = (start[:-1] - origin) // HOUR == (end[1:] - 1 - origin) // HOUR
    adjoins = (meter[1:] == meter[:-1]) & (start[1:] == end[:-1]) & same_hour
    runs = np.flatnonzero(np.concatenate([[True], ~adjoins, [True]])) if len(rows) else np.zeros(1, np.int64)
    columns = {"start": start[runs[:-1]], "used": aggregates.total(used[rows], runs)}
    return keyed_table(end[runs[1:] - 1], meter[runs[:-1]], piece["key"].dictionary, columns)


def with_intervals(registers: CounterReadings, intervals: pa.Table, retired_at: Mapping[str, int]) -> CounterReadings:
    """Return registers and intervals in order of time. An interval comes before a register read at its end.

    A meter that was retired during an interval has used all of it by then.
    """
    if not intervals.num_rows:
        return registers
    codes, names = key_codes(intervals)
    keys, (register_places, places) = shared_names([registers.keys, names])
    end, count = values(intervals, "time"), intervals.num_rows
    order = np.argsort(np.append(registers.time, end - SECOND), kind="stable")
    last_instants = np.full(len(names), NEVER)
    for place, key in meters_named(names, retired_at).items():
        last_instants[place] = retired_at[key] - 1
    start, end = values(intervals, "start").astype(np.int64), np.minimum(end, last_instants[codes])

    def both(of_registers: np.ndarray, of_intervals: np.ndarray) -> np.ndarray:
        return np.concatenate([of_registers, of_intervals], dtype=of_registers.dtype)[order]

    return CounterReadings(
        keys,
        both(register_places[registers.meter], places[codes]),
        both(registers.time, end),
        both(registers.value, values(intervals, "used")),
        both(registers.stands_for, np.ones(count, np.int32)),
        both(registers.smooth, np.zeros(count, bool)),
        both(registers.serial, np.full(count, np.nan)) if len(registers.serial) else registers.serial,
        both(np.zeros_like(registers.time), np.maximum(end - start, 1)),
    )
