"""The one pass over raw readings: it reduces the gauges, and runs the counter rules forward from a carry.

What a later reading reveals about an earlier hour is stored with the later partition, as a revision. So a partition
depends only on its readings and the carry before it, and the hourly tier takes the latest word on each row.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from heat_rollups.config.fields import Duration, Model
from heat_rollups.config.measurements import CascadeMeasurement, Counter, Gauge
from heat_rollups.core import aggregates
from heat_rollups.core.corrections import Correction, correct_readings, retirements
from heat_rollups.core.spans import ALWAYS, HOUR, Span
from heat_rollups.core.tables import align, concat, key_codes, keyed_table, row_edges, shared_names, spread, values
from heat_rollups.core.threads import map_threaded
from heat_rollups.core.tiers import COUNTER_PARTS
from heat_rollups.core.validity import valid_only
from heat_rollups.core.weighting import mean_by, standing_times
from heat_rollups.pipeline.devices import Devices
from heat_rollups.pipeline.raw import RawStep
from heat_rollups.pipeline.step import Batch, Output, Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition
from heat_rollups.store.view import View

if TYPE_CHECKING:
    from heat_rollups.core.counters import CounterRules

_READINGS_PER_ROW = 5  # what an hourly row adds to a batch's size


class CounterSettings(Counter):
    max_rate_by_key: dict[str, float] = Field(default_factory=dict)
    rollover_by_key: dict[str, float] = Field(default_factory=dict)


class ScanSettings(Model):
    counters: dict[str, CounterSettings]
    gauges: dict[str, Gauge]
    max_gap: Duration

    @property
    def fields(self) -> set[str]:
        return {each.field for each in (self.counters | self.gauges).values() if each.field}


class ScanStep(Step):
    internal = True
    stateful = True
    carry_by_meter = True
    needs_complete = False
    batch_rows = 6_000_000

    def __init__(self, raw: RawStep, config: CascadeMeasurement, devices: Devices) -> None:
        super().__init__(
            raw.project,
            f"{raw.measurement}_scan",
            measurement=raw.measurement,
            description="One row is a meter's hour as first seen, or a later revision of its counters.",
            inputs=[raw],
            settings=scan_settings(config, devices),
        )
        self.corrections_note = f"corrections/{raw.measurement}"

    def corrections(self, view: View | None = None) -> list[Correction]:
        """Those that have been adopted, as `scan` takes them."""
        return [Correction(*each) for each in (view or self.project.store).note(self.corrections_note, [])]

    def compute(self, batch: Batch) -> Output:
        settings: ScanSettings = batch.settings
        return scan(
            batch.read(self.inputs[0], ["time", "key", *settings.fields]),
            settings,
            batch.carry,
            batch.edges,
            batch.through,
            self.corrections(batch.edit),
        )

    def woken(self, edit: Edit, instant: int) -> set[str]:
        return {each.key for each in self.corrections(edit) if max(each.start, each.end) >= instant}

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


def scan(
    readings: pa.Table,
    settings: ScanSettings,
    carry: pa.Table | None,
    edges: np.ndarray,
    through: int,
    corrections: Sequence[Correction] = (),
) -> Output:
    """A counter's `final` is 1 or 0 in the rows that say something about that counter, and NaN in the others."""
    from heat_rollups.core.counters import CounterReadings, roll_counter

    pieces = [piece for piece in readings.to_batches() if piece.num_rows]
    if bearing := [each for each in corrections if each.start < edges[-1] and each.end > edges[0]]:
        pieces = [piece for piece in map_threaded(lambda piece: correct_readings(piece, bearing), pieces) if len(piece)]
    names, places = shared_names(piece["key"].dictionary for piece in pieces)
    firsts = np.cumsum([0] + [piece.num_rows for piece in pieces])
    time = _pooled(firsts[-1], np.int64)
    registers = {name: _pooled(firsts[-1], np.float64) for name in settings.counters}

    def reduce_piece(index: int) -> _Reduced:
        piece, rows = pieces[index], slice(firsts[index], firsts[index + 1])
        time[rows] = values(piece, "time")
        for name, counter in settings.counters.items():
            register = values(piece, counter.field)
            registers[name][rows] = valid_only(register, counter) if counter.valid or counter.missing else register
        counters = {name: register[rows] for name, register in registers.items()}
        return _reduce_gauges(piece, counters, settings, edges, places[index], names, firsts[index])

    reduced = map_threaded(reduce_piece, range(len(pieces)))
    gauges = concat([piece.rows for piece in reduced])
    meter = np.concatenate([np.empty(0, np.int32), *(piece.meter for piece in reduced)])
    starts = np.concatenate([*(piece.first_rows for piece in reduced), firsts[-1:]])

    counted, carries = {}, []
    for name, counter in settings.counters.items():
        rules = _rules(counter, settings.max_gap, corrections)
        series = CounterReadings(keys=names, meter=meter, starts=starts, time=time, value=registers[name])
        counted[name], kept = roll_counter(
            series, _carry_of(carry, name), rules, hour_origin=int(edges[0]) % HOUR, through=through
        )
        carries.append(kept.append_column("counter", pa.repeat(name, kept.num_rows)))
        if rules.rulings:
            carries.append(_waiting_rulings(name, rules, kept, through))
    return Output(_without_retired(_join(gauges, counted), retirements(bearing)), concat(carries))


def _pooled(length: int, dtype: type) -> np.ndarray:
    """Arrow's allocator keeps large blocks for the next batch. NumPy's hands them back, to be faulted in again."""
    return np.frombuffer(pa.allocate_buffer(8 * int(length)), dtype)


def _rules(counter: CounterSettings, max_gap: int, corrections: Sequence[Correction]) -> "CounterRules":
    from heat_rollups.core.counters import CounterRules, Ruling

    # Of two rulings on one step the later wins, so those on this very field come last.
    rulings = [
        Ruling(each.key, each.start, each.kind, each.old_close, each.new_open)
        for field in ("", counter.field)
        for each in corrections
        if each.field == field and (each.kind == "swap" or each.kind == "real")
    ]
    return CounterRules(
        max_rate=counter.max_rate,
        rollover=counter.rollover,
        max_gap=max_gap,
        max_rate_by_key=counter.max_rate_by_key,
        rollover_by_key=counter.rollover_by_key,
        retired_at=retirements(corrections),
        rulings=rulings,
    )


def _waiting_rulings(counter: str, rules: "CounterRules", kept: pa.Table, through: int) -> pa.Table:
    """Rows for the carry, which keep a repair going until a ruling's step is settled, however long the silence."""
    from heat_rollups.core.counters.carry import unpack_carry

    keys = pa.array(sorted({ruling.key for ruling in rules.rulings}))
    settled = dict(zip(keys.to_pylist(), unpack_carry(kept, keys)[0]["read_at"].tolist(), strict=True))
    waiting = sorted({(each.key, repr(each)) for each in rules.rulings if settled[each.key] < each.time < through})
    rows = [
        {"key": key, "state": text.encode(), "points": b"", "counter": f"{counter} ruling"} for key, text in waiting
    ]
    return pa.Table.from_pylist(rows, kept.schema.append(pa.field("counter", pa.string())))


def _without_retired(rows: pa.Table, retired_at: dict[str, int]) -> pa.Table:
    """A reading at the very end of a meter's last hour closes that hour, and opens no other."""
    if not retired_at:
        return rows
    codes, names = key_codes(rows)
    ends = np.array([retired_at.get(name, ALWAYS.end) - 1 for name in names.to_pylist()], np.int64)
    return rows.filter(values(rows, "time") < ends[codes])


class _Reduced(NamedTuple):
    rows: pa.Table
    meter: np.ndarray
    first_rows: np.ndarray


def _reduce_gauges(
    piece: pa.RecordBatch,
    registers: dict[str, np.ndarray],
    settings: ScanSettings,
    edges: np.ndarray,
    places: np.ndarray,
    names: pa.Array,
    first_row: int,
) -> _Reduced:
    codes = piece["key"].indices.to_numpy()
    hour_rows = row_edges(piece, edges)
    starts = np.sort(np.append(aggregates.group_starts(codes), hour_rows), kind="stable")
    starts = starts[aggregates.group_starts(starts)[:-1]]
    columns = {"reading_count": np.diff(starts)}
    hours = edges[np.searchsorted(hour_rows, starts[:-1], "right") - 1]
    weights = {
        weight: _weights(weight, values(piece, "time"), registers, starts, hours, settings)
        for weight in {gauge.weight for gauge in settings.gauges.values()} - {"count"}
    }
    for name, gauge in settings.gauges.items():
        numbers = _gauge_values(piece, gauge, settings.gauges)
        weight = weights.get(gauge.weight)
        columns[f"{name}_mean"] = (
            aggregates.mean(numbers, starts) if weight is None else mean_by(numbers, weight, starts)
        )
        columns[f"{name}_min"] = aggregates.minimum(numbers, starts)
        columns[f"{name}_max"] = aggregates.maximum(numbers, starts)
        columns[f"{name}_count"] = aggregates.count(numbers, starts)
    meter = places[codes[starts[:-1]]]
    return _Reduced(keyed_table(hours, meter, names, columns), meter, starts[:-1] + first_row)


def _gauge_values(piece: pa.RecordBatch, gauge: Gauge, gauges: dict[str, Gauge]) -> np.ndarray:
    if not gauge.difference:
        return valid_only(values(piece, gauge.field), gauge)
    minuend, subtrahend = (_gauge_values(piece, gauges[name], gauges) for name in gauge.difference)
    return valid_only(minuend - subtrahend, gauge)


def _weights(
    weight: str,
    time: np.ndarray,
    registers: dict[str, np.ndarray],
    starts: np.ndarray,
    hours: np.ndarray,
    settings: ScanSettings,
) -> np.ndarray:
    """Each reading's weight, from its own hour's readings alone, so that it is the same wherever batches are cut."""
    from heat_rollups.core.counters import counted_rises

    if weight == "time":
        return standing_times(time, starts, hours)
    rules = _rules(settings.counters[weight], settings.max_gap, ())
    return np.nan_to_num(counted_rises(time, registers[weight], starts, rules), copy=False)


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
