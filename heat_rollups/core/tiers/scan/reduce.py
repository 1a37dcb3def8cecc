"""Making a piece of raw small. It holds meters' whole hours, may be packed, and needs nothing from any other piece."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import Gauge
from heat_rollups.core.arrays.loops import meter_hours
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.tables import as_numpy, joined, shared_names
from heat_rollups.core.counters import CounterReadings, CounterRules, counted_rises, thin
from heat_rollups.core.readings.validity import valid_only, valid_range
from heat_rollups.core.tiers.scan.gauges import summarise
from heat_rollups.core.tiers.scan.settings import ScanSettings
from heat_rollups.core.tiers.weighting import mean_by, standing_times


class Reduced(NamedTuple):
    """`hours`, `meter` and each of the `gauges` have a row for each meter and hour with a reading."""

    keys: pa.Array
    hours: np.ndarray
    meter: np.ndarray
    gauges: dict[str, np.ndarray]
    counters: dict[str, CounterReadings]


def reduce_piece(
    piece: pa.RecordBatch, settings: ScanSettings, rules: Mapping[str, CounterRules], origin: int
) -> Reduced:
    """`origin` is the start of any hour."""
    times, key = Times.of(piece), piece["key"]
    keys, (starts, hours, meter) = key.dictionary, meter_hours(times, as_numpy(key.indices), origin)
    registers = {}
    for name, counter in settings.counters.items():
        register = Values.of(piece, counter.field)
        sifted = counter.valid or counter.missing
        registers[name] = Values.plain(valid_only(register.unpacked(), counter)) if sifted else register

    # Weights come from a reading's own hour alone, so that they are the same wherever pieces are cut.
    weights = {
        weight: standing_times(times.unpacked(), starts, hours)
        if weight == "time"
        else np.nan_to_num(
            counted_rises(times.unpacked(), registers[weight].unpacked(), starts, rules[weight]), copy=False
        )
        for weight in {gauge.weight for gauge in settings.gauges.values()} - {"count"}
    }
    columns = {"reading_count": starts[1:] - starts[:-1]}
    for name, gauge in settings.gauges.items():
        if gauge.difference or gauge.missing or gauge.weight in weights:
            values = Values.plain(_valid_values(piece, gauge, settings.gauges))
        else:
            values = Values.of(piece, gauge.field)
        figures = summarise(values, starts, *valid_range(gauge))
        if gauge.weight in weights:
            figures["mean"] = mean_by(values.unpacked(), weights[gauge.weight], starts)
        columns |= {f"{name}_{part}": figure for part, figure in figures.items()}
    counters = {
        name: thin(keys, meter, starts, times, register, rules[name], origin) for name, register in registers.items()
    }
    return Reduced(keys, hours, meter, columns, counters)


def join_pieces(pieces: Sequence[Reduced], settings: ScanSettings) -> Reduced:
    """They come in time order."""
    keys, places = shared_names(piece.keys for piece in pieces)
    return Reduced(
        keys,
        joined((piece.hours for piece in pieces), np.int64),
        joined((place[piece.meter] for piece, place in zip(pieces, places, strict=True)), np.int32),
        {name: np.concatenate([piece.gauges[name] for piece in pieces]) for some in pieces[:1] for name in some.gauges},
        {name: CounterReadings.join([piece.counters[name] for piece in pieces]) for name in settings.counters},
    )


def _valid_values(piece: pa.RecordBatch, gauge: Gauge, gauges: dict[str, Gauge]) -> np.ndarray:
    if not gauge.difference:
        return valid_only(Values.of(piece, gauge.field).unpacked(), gauge)
    minuend, subtrahend = (_valid_values(piece, gauges[of], gauges) for of in gauge.difference)
    return valid_only(minuend - subtrahend, gauge)
