"""Interval values: each is a span with its own quantity, and no register. Time that none covers is missing."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import interval_fields
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.packing.loops import unpacked
from heat_rollups.core.arrays.tables import NO_ROWS, concat, key_codes, keyed_table, shared_names, spread, values
from heat_rollups.core.counters.carry import Carried
from heat_rollups.core.counters.inputs import CounterReadings, CounterRules
from heat_rollups.core.counters.judging.doubts import ruling_on
from heat_rollups.core.counters.records import LONG_AGO, NEVER, NO_REGISTER, SPAN, Doubt, Form, Kind, Ruled
from heat_rollups.core.counters.spans import as_table, changes_table
from heat_rollups.core.counters.thin import is_usable
from heat_rollups.core.tiers.scan.interval_doubts import LEARNT, Intervals, find_excess, tell_standstills
from heat_rollups.core.time.spans import HOUR, SECOND

# Where a meter's intervals end so far, and its first register reading: NEVER for none, LONG_AGO for one before that.
_END = np.dtype([("until", "<i8"), ("register_from", "<i8"), ("learnt", LEARNT)])


class Chained(NamedTuple):
    spans: pa.Table
    carry: pa.Table


def intervals_of(piece: pa.RecordBatch, field: str, origin: int) -> pa.Table:
    """A piece's usable intervals, with `time` as their end. Those that adjoin within one hour are added up."""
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


def chain(
    intervals: pa.Table, carry: pa.Table, registers: CounterReadings, counter_carry: pa.Table, rules: CounterRules
) -> Chained:
    """The spans of a batch's intervals, and of the time missing before each and before a register takes over.

    `counter_carry` is the one from before the batch.
    """
    codes, names = key_codes(intervals)
    keys, (places, carried) = shared_names([names.take(np.unique(codes)), carry["key"].combine_chunks()])
    meter = places[np.unique(codes, return_inverse=True)[1]]
    order = np.argsort(meter, kind="stable")
    meter, (start, end, used) = meter[order], (values(intervals, name)[order] for name in ("start", "time", "used"))
    start = start.astype(np.int64, copy=False)
    groups = aggregates.group_starts(meter)
    firsts, lasts = groups[:-1], groups[1:] - 1

    before = np.zeros(len(keys), _END)
    before["until"], before["register_from"] = LONG_AGO, NEVER
    before[carried] = np.frombuffer(b"".join(carry["state"].to_pylist()), _END)
    read_meter, read_at = _register_readings(keys, registers, counter_carry)
    after = before.copy()
    after["until"][meter[lasts]] = end[lasts]
    np.minimum.at(after["register_from"], read_meter, read_at)
    after["register_from"][after["register_from"] <= after["until"]] = LONG_AGO

    # A meter's very first interval follows its last register reading, if it has had one.
    first_end, last_read = spread(end[firsts], meter[firsts], len(keys), LONG_AGO), np.full(len(keys), LONG_AGO)
    np.maximum.at(last_read, read_meter, np.where(read_at < first_end[read_meter], read_at, LONG_AGO))
    known_until = np.roll(end, 1)
    known_until[firsts] = before["until"][meter[firsts]]
    overlaps = start < known_until
    known_until = np.where(known_until == LONG_AGO, last_read[meter], known_until)
    gaps = (start > known_until) & (known_until != LONG_AGO)

    counted = _spans(np.where(overlaps, known_until, start), end, Kind.INTERVAL)
    counted["counted"] = used * ((end - counted["start"]) / (end - start))
    counted["form"] = np.where(end - start <= rules.max_gap, Form.LINE, Form.SLOW)
    doubted_from = find_excess(Intervals(meter, start, end, used), keys, after["learnt"], rules)
    excess = doubted_from != NEVER
    too_high = _spans(doubted_from[excess], end[excess], Kind.EXCESS, Doubt.EXCESS)
    too_high["stake"] = used[excess]
    moved = np.flatnonzero((before["until"] != after["until"]) | (before["register_from"] != after["register_from"]))
    marks = [
        _handover(before, moved, Form.WITHDRAWN),
        (meter[gaps], _spans(known_until[gaps], start[gaps], Kind.MISSING, Doubt.MISSING)),
        (meter[overlaps], _spans(start[overlaps], end[overlaps], Kind.OVERLAP, Doubt.OVERLAP)),
        (meter[excess], too_high),
        _handover(after, moved, Form.MARK),
    ]
    marked, spans = map(np.concatenate, zip(*marks, strict=True))
    for row, key in enumerate(keys.take(marked).to_pylist() if rules.rulings else ()):
        if ruling_on(rules.rulings.get(key, ()), spans["start"][row] - 1, spans["end"][row]):
            spans["doubt"][row], spans["ruled"][row] = Doubt.NONE, Ruled.REAL
    standstills = changes_table(tell_standstills(keys, after["learnt"], rules), keys)
    spans = np.concatenate([counted, spans])
    written = concat([as_table(spans["start"], np.append(meter, marked), keys, spans), standstills])
    states = pa.array([each.tobytes() for each in after], pa.large_binary())
    return Chained(written, pa.table({"key": keys, "state": states}))


def _handover(ends: np.ndarray, meters: np.ndarray, form: Form) -> tuple[np.ndarray, np.ndarray]:
    """The time between these meters' last interval and their first register reading, where there is any."""
    meters = meters[(ends["register_from"][meters] > ends["until"][meters]) & (ends["register_from"][meters] != NEVER)]
    spans = _spans(ends["until"][meters], ends["register_from"][meters], Kind.MISSING, Doubt.MISSING)
    spans["form"] = form
    return meters, spans


def _register_readings(keys: pa.Array, registers: CounterReadings, carry: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The meter and the time of these meters' usable readings in the batch, and of their last one before it."""
    states = Carried.unpack(carry, keys).states
    earlier = np.flatnonzero(states["level"] >= 0)
    meter = pc.index_in(registers.keys, keys).fill_null(-1).to_numpy()[registers.meter]
    rows = np.flatnonzero((meter >= 0) & is_usable(registers.value))
    return np.append(earlier, meter[rows]), np.append(states["read_at"][earlier], registers.time[rows])


def _spans(start: np.ndarray, end: np.ndarray, kind: Kind, doubt: Doubt = Doubt.NONE) -> np.ndarray:
    spans = np.zeros(len(start), SPAN)
    spans["start"], spans["end"], spans["at"], spans["kind"], spans["doubt"] = (
        start,
        end,
        start * bool(doubt),
        kind,
        doubt,
    )
    spans["open"] = spans["close"] = spans["shown"] = NO_REGISTER
    return spans
