"""This makes one piece of raw small. A piece holds meters' whole hours, may be packed, and needs no other piece."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import Counter, Gauge
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.loops import meter_hours
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.packing.loops import unpacked
from heat_rollups.core.arrays.tables import as_numpy, concat, joined, shared_names
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters.inputs import CounterReadings, CounterRules
from heat_rollups.core.counters.records import NO_REGISTER
from heat_rollups.core.counters.thin import MeterHours, thin
from heat_rollups.core.readings.validity import valid_only, valid_range
from heat_rollups.core.tiers.scan.gauges import summarise
from heat_rollups.core.tiers.scan.holds import gauge_ends
from heat_rollups.core.tiers.scan.intervals import intervals_of
from heat_rollups.core.tiers.scan.settings import ScanSettings
from heat_rollups.core.tiers.weighting import mean_by, rises_within, standing_times
from heat_rollups.core.time.spans import HOUR


class Reduced(NamedTuple):
    """`hours`, `meter` and each of the `columns` have a row for each meter and hour with a reading."""

    keys: pa.Array
    hours: np.ndarray
    meter: np.ndarray
    columns: dict[str, np.ndarray]
    counters: dict[str, CounterReadings]
    intervals: dict[str, pa.Table]


def reduce_piece(
    piece: pa.RecordBatch,
    settings: ScanSettings,
    rules: Mapping[str, CounterRules],
    origin: int,
) -> Reduced:
    """Return a piece's hourly rows, and the counters' readings that matter. `origin` is the start of any hour."""
    times, key = Times.of(piece), piece["key"]
    keys, (starts, hours, meter) = key.dictionary, meter_hours(times, as_numpy(key.indices), origin)
    columns, counters, registers = {"reading_count": starts[1:] - starts[:-1]}, {}, {}
    for name, counter in settings.counters.items():
        registers[name] = _register(piece, counter)
        serial = unpacked(Values.of(piece, counter.serial)) if counter.serial else np.empty(0)
        whole = _with_swaps(keys, meter, hours, rules[name])
        if counter.serial:
            whole |= aggregates.minimum(serial, starts) != aggregates.maximum(serial, starts)
        groups = MeterHours(keys, meter, starts, times, registers[name], whole, serial)
        counters[name], ends = thin(groups, settings.max_gap)
        # As the time since the hour began, and nothing where there is no such reading, they take little space.
        columns |= {f"{name}_first": ends.first, f"{name}_first_at": (ends.first_at - hours) * (ends.first >= 0)}
        columns |= {
            f"{name}_last": ends.last,
            f"{name}_last_at": np.where(ends.last >= 0, ends.last_at - hours, np.nan),
        }

    # Weights come from a reading's own hour alone, so that they are the same wherever pieces are cut.
    weights = {
        weight: standing_times(unpacked(times), starts, hours)
        if weight == "time"
        else rises_within(unpacked(registers[weight]), starts)
        for weight in {gauge.weight for gauge in settings.gauges.values()} - {"count"}
    }
    for name, gauge in settings.gauges.items():
        if gauge.difference or gauge.missing or gauge.weight in weights:
            values = Values.plain(_valid_values(piece, gauge, settings.gauges))
        else:
            values = Values.of(piece, gauge.field)
        figures = summarise(values, starts, *valid_range(gauge))
        if gauge.weight in weights:
            figures["mean"] = mean_by(unpacked(values), weights[gauge.weight], starts)
        if gauge.weight == "time":
            figures |= gauge_ends(unpacked(times), unpacked(values), starts, hours)
        for extreme in ("min", "max") if gauge.weight != "time" else ():  # a lone value is its own mean
            figures[extreme][figures["count"] == 1] = np.nan
        columns |= {f"{name}_{part}": figure for part, figure in figures.items()}
    intervals = {name: intervals_of(piece, counter.field, origin) for name, counter in settings.counters.items()}
    return Reduced(keys, hours, meter, columns, counters, intervals)


def join_pieces(pieces: Sequence[Reduced], settings: ScanSettings) -> Reduced:
    """Join reduced pieces, which must come in time order."""
    keys, places = shared_names(piece.keys for piece in pieces)
    names = list(pieces[0].columns) if pieces else []
    columns = map_threaded(lambda name: np.concatenate([piece.columns[name] for piece in pieces]), names)
    return Reduced(
        keys,
        joined((piece.hours for piece in pieces), np.int64),
        joined((place[piece.meter] for piece, place in zip(pieces, places, strict=True)), np.int32),
        dict(zip(names, columns, strict=True)),
        {name: CounterReadings.join([piece.counters[name] for piece in pieces]) for name in settings.counters},
        {name: concat([piece.intervals[name] for piece in pieces]) for name in settings.counters},
    )


def _register(piece: pa.RecordBatch, counter: Counter) -> Values:
    """Return a counter's values. One that the settings refuse is unusable, as a negative one is."""
    register = Values.of(piece, counter.field)
    if not (counter.valid or counter.missing):
        return register
    given = unpacked(register)
    return Values.plain(np.where(np.isnan(valid_only(given, counter)) & ~np.isnan(given), NO_REGISTER, given))


def _with_swaps(keys: pa.Array, meter: np.ndarray, hours: np.ndarray, rules: CounterRules) -> np.ndarray:
    """Return whether a swap is ruled in each of the meters' hours."""
    marked = np.zeros(len(meter), bool)
    rulings = (each for own in rules.rulings.values() for each in own)
    if swaps := [each for each in rulings if each.kind == "swap" and hours[0] <= each.start < hours[-1] + HOUR]:
        for code, swap in zip(
            pc.index_in(pa.array([each.key for each in swaps]), keys).to_pylist(), swaps, strict=True
        ):
            rows = slice(*np.searchsorted(hours, [swap.start - HOUR, swap.start], "right"))
            marked[rows] |= meter[rows] == code
    return marked


def _valid_values(piece: pa.RecordBatch, gauge: Gauge, gauges: dict[str, Gauge]) -> np.ndarray:
    if not gauge.difference:
        return valid_only(unpacked(Values.of(piece, gauge.field)), gauge)
    minuend, subtrahend = (_valid_values(piece, gauges[of], gauges) for of in gauge.difference)
    return valid_only(minuend - subtrahend, gauge)
