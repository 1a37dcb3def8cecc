"""The one pass over raw readings: it reduces the gauges, and runs the counter rules forward from a carry.

What a later reading reveals about an earlier hour is stored with the later partition, as a revision. So a partition
depends only on its readings and the carry before it, and the hourly tier takes the latest word on each row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from heat_rollups.config.fields import Duration, Model
from heat_rollups.config.measurements import CascadeMeasurement, Counter, Gauge
from heat_rollups.core import aggregates
from heat_rollups.core.spans import HOUR, Span
from heat_rollups.core.tables import align, concat, keyed_table, row_edges, shared_names, spread, values
from heat_rollups.core.threads import map_threaded
from heat_rollups.core.tiers import COUNTER_PARTS
from heat_rollups.core.validity import valid_only
from heat_rollups.pipeline.devices import Devices
from heat_rollups.pipeline.raw import RawStep
from heat_rollups.pipeline.step import Batch, Output, Step
from heat_rollups.store.manifest import Partition

_READINGS_PER_ROW = 12  # an hourly row takes about as much memory to make as this many readings


class CounterSettings(Counter):
    max_rate_by_key: dict[str, float] = Field(default_factory=dict)
    rollover_by_key: dict[str, float] = Field(default_factory=dict)


class ScanSettings(Model):
    counters: dict[str, CounterSettings]
    gauges: dict[str, Gauge]
    max_gap: Duration

    @property
    def fields(self) -> set[str]:
        return {counter.field for counter in self.counters.values()} | {gauge.field for gauge in self.gauges.values()}


class ScanStep(Step):
    internal = True
    stateful = True
    needs_complete = False
    batch_rows = 6_500_000

    def __init__(self, raw: RawStep, config: CascadeMeasurement, devices: Devices) -> None:
        super().__init__(
            raw.project,
            f"{raw.measurement}_scan",
            measurement=raw.measurement,
            description="One row is a meter's hour as first seen, or a later revision of its counters.",
            inputs=[raw],
            settings=scan_settings(config, devices),
        )

    def compute(self, batch: Batch) -> Output:
        settings: ScanSettings = batch.settings
        return scan(
            batch.read(self.inputs[0], ["time", "key", *settings.fields]),
            settings,
            batch.carry,
            batch.edges,
            batch.through,
        )

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        # A meter gets rows for the hours between its readings too.
        meters = np.maximum.accumulate([orjson.loads(hour.summary).get("meters", 0) for hour in inputs])
        return super().costs(inputs) + _READINGS_PER_ROW * meters

    def affected(self, new: Partition, old: Partition | None) -> Span:
        # An hour is not final while the one before it is missing.
        return super().affected(new, old)._replace(end=new.end if old else new.end + HOUR)


def scan_settings(config: CascadeMeasurement, devices: Devices) -> ScanSettings:
    counters = {}
    for place, (name, counter) in enumerate(config.counters.items()):
        by_key = {
            f"{limit}_by_key": (devices.limits(limit) if place == 0 else {}) | devices.limits(f"{name}_{limit}")
            for limit in ("max_rate", "rollover")
        }
        counters[name] = CounterSettings.model_validate(counter.model_dump() | by_key)
    return ScanSettings(counters=counters, gauges=config.gauges, max_gap=config.model_dump()["max_gap"])


def scan(readings: pa.Table, settings: ScanSettings, carry: pa.Table | None, edges: np.ndarray, through: int) -> Output:
    """A counter's `final` is 1 or 0 in the rows that say something about that counter, and NaN in the others."""
    from heat_rollups.core.counters import CounterReadings, CounterRules, roll_counter

    pieces = [piece for piece in readings.to_batches() if piece.num_rows]
    names, places = shared_names(piece["key"].dictionary for piece in pieces)
    firsts = np.cumsum([0] + [piece.num_rows for piece in pieces])
    time = np.empty(readings.num_rows, np.int64)
    registers = {name: np.empty(readings.num_rows) for name in settings.counters}

    def reduce_piece(index: int) -> _Reduced:
        piece, rows = pieces[index], slice(firsts[index], firsts[index + 1])
        time[rows] = values(piece, "time")
        for name, counter in settings.counters.items():
            register = values(piece, counter.field)
            registers[name][rows] = valid_only(register, counter) if counter.valid or counter.missing else register
        return _reduce_gauges(piece, settings, edges, places[index], names, firsts[index])

    reduced = map_threaded(reduce_piece, range(len(pieces)))
    gauges = concat([piece.rows for piece in reduced])
    meter = np.concatenate([np.empty(0, np.int32), *(piece.meter for piece in reduced)])
    starts = np.concatenate([*(piece.first_rows for piece in reduced), firsts[-1:]])

    counted, carries = {}, []
    for name, counter in settings.counters.items():
        rules = CounterRules(
            max_rate=counter.max_rate,
            rollover=counter.rollover,
            max_gap=settings.max_gap,
            max_rate_by_key=counter.max_rate_by_key,
            rollover_by_key=counter.rollover_by_key,
        )
        series = CounterReadings(keys=names, meter=meter, starts=starts, time=time, value=registers[name])
        counted[name], kept = roll_counter(
            series, _carry_of(carry, name), rules, hour_origin=int(edges[0]) % HOUR, through=through
        )
        carries.append(kept.append_column("counter", pa.repeat(name, kept.num_rows)))
    return Output(_join(gauges, counted), concat(carries))


class _Reduced(NamedTuple):
    rows: pa.Table
    meter: np.ndarray
    first_rows: np.ndarray


def _reduce_gauges(
    piece: pa.RecordBatch,
    settings: ScanSettings,
    edges: np.ndarray,
    places: np.ndarray,
    names: pa.Array,
    first_row: int,
) -> _Reduced:
    codes = piece["key"].indices.to_numpy()
    hour_rows = row_edges(piece, edges)
    starts = np.union1d(aggregates.group_starts(codes), hour_rows)
    columns = {"reading_count": np.diff(starts)}
    for name, gauge in settings.gauges.items():
        numbers = valid_only(values(piece, gauge.field), gauge)
        columns[f"{name}_mean"] = aggregates.mean(numbers, starts)
        columns[f"{name}_min"] = aggregates.minimum(numbers, starts)
        columns[f"{name}_max"] = aggregates.maximum(numbers, starts)
        columns[f"{name}_count"] = aggregates.count(numbers, starts)
    meter = places[codes[starts[:-1]]]
    hours = edges[np.searchsorted(hour_rows, starts[:-1], "right") - 1]
    return _Reduced(keyed_table(hours, meter, names, columns), meter, starts[:-1] + first_row)


def _carry_of(carry: pa.Table | None, counter: str) -> pa.Table | None:
    if carry is None or "counter" not in carry.column_names:
        return None
    return carry.filter(pc.equal(carry["counter"], counter)).drop_columns("counter")


def _join(gauges: pa.Table, counted: dict[str, pa.Table]) -> pa.Table:
    rows, (gauge_places, *counter_places) = align(gauges, *counted.values())
    size = rows.num_rows
    columns = {name: spread(values(gauges, name), gauge_places, size) for name in gauges.column_names[2:]}
    for (name, table), places in zip(counted.items(), counter_places, strict=True):
        for part in (*COUNTER_PARTS, "coverage", "final"):
            columns[f"{name}_{part}"] = spread(values(table, part), places, size)
        source = spread(np.arange(len(places)), places, size, -1)
        columns[f"{name}_events"] = table["events"].take(pa.array(source, mask=source < 0))
    return pa.table({"time": rows["time"], "key": rows["key"], **columns})
