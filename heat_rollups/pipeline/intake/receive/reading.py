"""This module reads a file's readings, and gathers in the same pass the facts that the checks need."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.flags import NeedsFlag, find_zone, split_pairs
from heat_rollups.config.measurements import ARRIVAL_FIELD
from heat_rollups.connectors.files.cells import as_text
from heat_rollups.connectors.files.meters.intervals import IntervalColumns
from heat_rollups.connectors.files.meters.layout import Layout
from heat_rollups.connectors.files.readings import FileReadings, ReadingsFile
from heat_rollups.core.arrays.tables import concat, extent, values, with_columns
from heat_rollups.core.parsing.unit_names import looks_like_unit
from heat_rollups.core.readings.intervals import beginnings, interval_pairs, intervals_extent
from heat_rollups.core.readings.plausibility import FEW, LONG_GAP, Stretch, first_believed, stretches_of
from heat_rollups.core.readings.validity import field_rules, valid_for_any
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.core.units import convertible
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.push import earliest_allowed, oldest_believed
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.staging import Staged
from heat_rollups.pipeline.project.devices import DEVICES_FILE

# Counters are judged by some runs of rows, taken evenly from all over the file.
_SAMPLES = 4
_SAMPLE_ROWS = 100_000


class FileFacts(NamedTuple):
    """These facts are what the checks need to know about a file, or about one of its parts."""

    sample: pa.Table
    set_aside: pa.Table
    stretches: list[Stretch]  # of the readings that have not been set aside
    strays: list[Stretch]
    early: int  # readings from before the start that have not been set aside
    given: Counter[str]  # by field, how many values it has
    valid: Counter[str]

    @classmethod
    def join(cls, parts: Sequence["FileFacts"]) -> "FileFacts":
        return cls(
            concat([part.sample for part in parts]),
            concat([part.set_aside for part in parts]),
            [stretch for part in parts for stretch in part.stretches],
            [stretch for part in parts for stretch in part.strays],
            sum(part.early for part in parts),
            sum((part.given for part in parts), Counter()),
            sum((part.valid for part in parts), Counter()),
        )


def counter_units(raw: RawStep) -> dict[str, str]:
    """Return the configured unit of each counter, by field."""
    return {counter.field: counter.unit for counter in raw.config.counters.values()}


def layout_for(raw: RawStep, options: IngestOptions) -> Layout:
    return Layout(
        measurement=raw.measurement,
        key_column=raw.config.key,
        fields=raw.columns,
        optional_fields=(ARRIVAL_FIELD,),
        counters=counter_units(raw),
        zone=find_zone(options.timezone) if options.timezone else raw.project.calendar.zone,
        is_zone_given=bool(options.timezone),
        columns=dict(split_pairs(options.column)),
        key=options.key,
        units=dict(split_pairs(options.unit)),
        meter_units=_meter_units(raw),
        unit_columns=dict(split_pairs(options.unit_column)),
        wide=dict(split_pairs(options.wide)),
        intervals=_intervals(raw, options),
    )


def _intervals(raw: RawStep, options: IngestOptions) -> IntervalColumns | None:
    length, end = options.interval_length, options.interval_end
    if not options.interval:
        if options.stamped or length or end:
            raise UserError("--stamped, --interval-length and --interval-end go with --interval FIELD")
        return None
    if end and (length or options.stamped == "end"):
        raise UserError(
            "with --interval-end, a row's time is its interval's start; leave out the other --interval flags"
        )
    if not (options.stamped or end):
        raise NeedsFlag(
            "--interval needs --stamped start or --stamped end, to say which edge of its interval a row's time is",
            "stamped",
            ("start", "end"),
        )
    serials = (counter.serial for counter in raw.config.counters.values())
    return IntervalColumns(options.interval, options.stamped or "start", length, end, (*counter_units(raw), *serials))


@lru_cache(maxsize=4)
def _meter_units(raw: RawStep) -> dict[str, dict[str, str]]:
    """Return devices.csv's units by field and key. `NAME_unit` is for one counter, and `unit` for all that it suits."""

    def stated(column: str) -> dict[str, str]:
        cells = {key: str(cell).strip() for key, cell in raw.devices.column(column).items()}
        # A column called `unit` may just as well hold flats.
        if column == "unit" and not any(len(cell) > 1 and looks_like_unit(cell) for cell in set(cells.values())):
            return {}
        known = {unit for unit in set(cells.values()) if any(convertible(unit, each) for each in configured)}
        for key in (key for key, unit in cells.items() if unit not in known):
            raise UserError(
                f"{DEVICES_FILE}: `{column}` of {key} is {cells[key]!r}, which cannot be converted to "
                f"{' or '.join(configured)}. Mend it, or rename the column if it does not hold the meters' units"
            )
        return cells

    counters = {name: counter for name, counter in raw.config.counters.items() if counter.unit}
    configured = sorted({counter.unit for counter in counters.values()})
    shared = stated("unit") if counters else {}
    by_field = {
        counter.field: {key: unit for key, unit in shared.items() if convertible(unit, counter.unit)}
        | stated(f"{name}_unit")
        for name, counter in counters.items()
    }
    return {field: units for field, units in by_field.items() if units}


def read_file(raw: RawStep, file: ReadingsFile, options: IngestOptions) -> tuple[Delivery, FileFacts]:
    """Return a file's delivery and facts. Strays show only once all times are known, so they cost a second pass."""
    delivery, facts = _read(raw, file, options, ALWAYS.start)
    start = raw.project.start()
    stored = [] if start is None else [Stretch(start, raw.project.clock(), FEW + 1)]
    believed = first_believed(facts.stretches + stored, oldest_believed(raw))
    # Readings from after the start cannot move it, and the counter rules see to them.
    if believed is None or min(facts.stretches).first >= (limit := believed if start is None else min(believed, start)):
        return delivery, facts
    del delivery
    return _read(raw, file, options, limit)


def _read(raw: RawStep, file: ReadingsFile, options: IngestOptions, believed: int) -> tuple[Delivery, FileFacts]:
    parts = file.parts()
    facts_of_parts: dict[int, FileFacts] = {}
    sampled = np.linspace(0, len(parts) - 1, _SAMPLES).astype(int)

    def read_part(place: int) -> pa.Table:
        readings, facts_of_parts[place] = _gather_facts(
            raw, parts[place](), options, believed, samples=int(place in sampled)
        )
        return readings

    staged = Staged.of(raw, [partial(read_part, place) for place in range(len(parts))])
    rest, facts = _gather_facts(raw, file.finish(), options, believed, samples=1 if parts else _SAMPLES)
    return Delivery(rest, staged=staged), FileFacts.join(
        [*(facts_of_parts[place] for place in range(len(parts))), facts]
    )


def _gather_facts(
    raw: RawStep, read: FileReadings, options: IngestOptions, believed: int, samples: int
) -> tuple[pa.Table, FileFacts]:
    """Return a part's readings, without those from before the start or before `believed`, and its facts."""
    set_aside = [read.set_aside]
    strays, readings = _split_at(read.readings, believed)
    early, timely = _split_at(readings, earliest_allowed(raw))
    if strays.num_rows:
        set_aside.append(_as_set_aside(raw, strays, "years before the other readings"))
    if early.num_rows and options.skip_early:
        set_aside.append(_as_set_aside(raw, early, "before the project's start"))
        early, readings = early[:0], timely

    firsts = np.linspace(0, max(timely.num_rows - _SAMPLE_ROWS, (samples - 1) * _SAMPLE_ROWS), samples).astype(int)
    sample = concat([timely.slice(first, _SAMPLE_ROWS) for first in firsts])
    counts = _count_values(raw, timely)
    return _without_invalid_intervals(raw, timely), FileFacts(
        sample, concat(set_aside), _stretches(readings), _stretches(strays), early.num_rows, *counts
    )


def _without_invalid_intervals(raw: RawStep, readings: pa.Table) -> pa.Table:
    """Blank each invalid interval value and its length, which must not replace the length of a valid one."""
    for quantity, length in interval_pairs(readings.column_names).values():
        used = valid_for_any(values(readings, quantity), field_rules(raw.config)[quantity])
        readings = with_columns(readings, {quantity: used, length: values(readings, length) + 0 * used})
    return readings


def _split_at(readings: pa.Table, instant: int) -> tuple[pa.Table, pa.Table]:
    if instant == ALWAYS.start or _extent(readings).start >= instant:
        return readings[:0], readings
    is_before = beginnings(readings) < instant
    return readings.filter(is_before), readings.filter(~is_before)


def _stretches(readings: pa.Table) -> list[Stretch]:
    span = _extent(readings)
    if 0 < span.end - span.start < LONG_GAP:  # the usual file's times need no copy
        return [Stretch(span.start, span.end - 1, readings.num_rows)]
    return stretches_of(beginnings(readings))


def _extent(readings: pa.Table) -> Span:
    span = extent(readings)
    return Span(min(span.start, (intervals_extent(readings) or span).start), span.end)


def _count_values(raw: RawStep, readings: pa.Table) -> tuple[Counter[str], Counter[str]]:
    given, valid = Counter[str](), Counter[str]()
    for name, rules in field_rules(raw.config).items():
        for numbers in (values(batch, name) for batch in readings.to_batches() if name in batch.schema.names):
            given[name] += len(numbers) - int(np.count_nonzero(np.isnan(numbers)))
            valid[name] += len(numbers) - int(np.count_nonzero(np.isnan(valid_for_any(numbers, rules))))
    return given, valid


def _as_set_aside(raw: RawStep, rows: pa.Table, reason: str) -> pa.Table:
    rows = rows.set_column(0, "time", rows["time"].cast(pa.timestamp("ns", raw.project.config.timezone)))
    cells = {raw.config.key if name == "key" else name: as_text(rows[name]) for name in rows.column_names}
    return pa.table(cells | {"reason": pa.repeat(reason, rows.num_rows)})
