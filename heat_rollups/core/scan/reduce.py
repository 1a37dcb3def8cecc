"""Making a piece of raw small. It holds whole hours, and needs nothing from any other piece."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import Gauge
from heat_rollups.core import aggregates
from heat_rollups.core.counters import CounterReadings, CounterRules, counted_rises, thin
from heat_rollups.core.loops import meter_hours
from heat_rollups.core.scan.settings import ScanSettings
from heat_rollups.core.tables import keyed_table, values
from heat_rollups.core.validity import may_be_invalid, valid_only
from heat_rollups.core.weighting import mean_by, standing_times


class Reduced(NamedTuple):
    gauges: pa.Table  # a row for each meter and hour with a reading
    counters: dict[str, CounterReadings]


def reduce_piece(
    piece: pa.RecordBatch, settings: ScanSettings, rules: Mapping[str, CounterRules], origin: int
) -> Reduced:
    """`origin` is the start of any hour."""
    time, codes, names = values(piece, "time"), piece["key"].indices.to_numpy(), piece["key"].dictionary
    starts, hours, meter = meter_hours(time, codes, origin)
    registers = {}
    for name, counter in settings.counters.items():
        register = values(piece, counter.field)
        registers[name] = valid_only(register, counter) if counter.valid or counter.missing else register

    # Weights come from a reading's own hour alone, so that they are the same wherever pieces are cut.
    weights = {
        weight: standing_times(time, starts, hours)
        if weight == "time"
        else np.nan_to_num(counted_rises(time, registers[weight], starts, rules[weight]), copy=False)
        for weight in {gauge.weight for gauge in settings.gauges.values()} - {"count"}
    }
    columns = {"reading_count": np.diff(starts)}
    for name, gauge in settings.gauges.items():
        numbers = _unchecked(piece, gauge, settings.gauges)
        figures = _summarise(numbers, starts, gauge)
        if gauge.weight in weights:
            figures["mean"] = mean_by(valid_only(numbers, gauge), weights[gauge.weight], starts)
        columns |= {f"{name}_{part}": figure for part, figure in figures.items()}
    counters = {
        name: thin(CounterReadings(names, meter, starts, time, register), rules[name], origin)
        for name, register in registers.items()
    }
    return Reduced(keyed_table(hours, meter, names, columns), counters)


def _unchecked(piece: pa.RecordBatch, gauge: Gauge, gauges: dict[str, Gauge]) -> np.ndarray:
    if not gauge.difference:
        return values(piece, gauge.field)
    minuend, subtrahend = (valid_only(_unchecked(piece, gauges[of], gauges), gauges[of]) for of in gauge.difference)
    return minuend - subtrahend


def _summarise(numbers: np.ndarray, starts: np.ndarray, gauge: Gauge) -> dict[str, np.ndarray]:
    """Most groups have only valid values, as their extremes and their sum show, so only the others are sifted."""
    low, high, count = aggregates.minimum(numbers, starts), aggregates.maximum(numbers, starts), np.diff(starts)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.add.reduceat(numbers, starts[:-1]) / count
    if len(flawed := np.flatnonzero(np.isnan(mean) | may_be_invalid(low, high, gauge))):
        if 3 * len(flawed) > len(count):  # picking out so many costs more than it saves
            flawed = np.arange(len(count))
        else:
            rows, starts = aggregates.rows_of_groups(starts, flawed)
            numbers = numbers[rows]
        valid = valid_only(numbers, gauge)
        mean[flawed], count[flawed] = aggregates.mean(valid, starts), aggregates.count(valid, starts)
        low[flawed], high[flawed] = aggregates.minimum(valid, starts), aggregates.maximum(valid, starts)
    return {"mean": mean, "min": low, "max": high, "count": count}
