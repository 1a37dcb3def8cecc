"""One pass over a file: its readings, and the survey of them that the checks need."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import ARRIVAL_FIELD, CascadeMeasurement
from heat_rollups.connectors.files.cells import NeedsWholeFile, as_text
from heat_rollups.connectors.files.layout import Layout
from heat_rollups.connectors.files.readings import FileReadings, ReadingsFile
from heat_rollups.core.arrays.tables import concat, extent, values
from heat_rollups.core.readings.strays import FEW, LONG_GAP, Stretch, first_believed, stretches_of
from heat_rollups.core.readings.validity import field_rules, valid_for_any
from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.push import earliest_allowed, oldest_believed
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.staging import Staged

# Counters are judged by some runs of rows, taken evenly from all over the file.
_SAMPLES = 4
_SAMPLE_ROWS = 100_000


class Survey(NamedTuple):
    """Of a file, or of one of its parts."""

    sample: pa.Table
    set_aside: pa.Table
    stretches: list[Stretch]  # of the readings that have not been set aside
    strays: list[Stretch]
    early: int  # readings from before the start that have not been set aside
    given: Counter[str]  # by field, how many values it has
    valid: Counter[str]

    @classmethod
    def join(cls, parts: Sequence["Survey"]) -> "Survey":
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
    """By field."""
    counters = raw.config.counters.values() if isinstance(raw.config, CascadeMeasurement) else ()
    return {counter.field: counter.unit for counter in counters}


def layout_for(raw: RawStep, options: IngestOptions) -> Layout:
    return Layout(
        measurement=raw.measurement,
        key_column=raw.config.key,
        fields=raw.columns,
        optional_fields=(ARRIVAL_FIELD,),
        counters=counter_units(raw),
        zone=raw.project.calendar.zone,
        columns=options.columns,
        key=options.key,
        units=options.units,
    )


def read_file(raw: RawStep, file: ReadingsFile, options: IngestOptions) -> tuple[pa.Table | Staged, Survey]:
    """Strays show only once all the times are known, so a file that has some is read a second time."""
    readings, survey = _read(raw, file, options, ALWAYS.start)
    start = raw.project.start()
    stored = [] if start is None else [Stretch(start, raw.project.clock(), FEW + 1)]
    believed = first_believed(survey.stretches + stored, oldest_believed(raw))
    # Readings from after the start cannot move it, and the counter rules see to them.
    if believed is None or min(survey.stretches).first >= (
        limit := believed if start is None else min(believed, start)
    ):
        return readings, survey
    del readings
    return _read(raw, file, options, limit)


def _read(raw: RawStep, file: ReadingsFile, options: IngestOptions, believed: int) -> tuple[pa.Table | Staged, Survey]:
    if parts := file.parts():
        surveys: dict[int, Survey] = {}
        sampled = np.linspace(0, len(parts) - 1, _SAMPLES).astype(int)

        def read_part(place: int) -> pa.Table:
            readings, surveys[place] = _survey(raw, parts[place](), options, believed, samples=int(place in sampled))
            return readings

        with suppress(NeedsWholeFile):
            staged = Staged(raw, [partial(read_part, place) for place in range(len(parts))])
            return staged, Survey.join([surveys[place] for place in range(len(parts))])
    return _survey(raw, file.read(), options, believed, samples=_SAMPLES)


def _survey(
    raw: RawStep, read: FileReadings, options: IngestOptions, believed: int, samples: int
) -> tuple[pa.Table, Survey]:
    """Also returns the readings, without those from before the start or before `believed`."""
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
    return timely, Survey(sample, concat(set_aside), _stretches(readings), _stretches(strays), early.num_rows, *counts)


def _split_at(readings: pa.Table, instant: int) -> tuple[pa.Table, pa.Table]:
    if instant == ALWAYS.start or extent(readings).start >= instant:
        return readings[:0], readings
    is_before = pc.less(readings["time"], instant)
    return readings.filter(is_before), readings.filter(pc.invert(is_before))


def _stretches(readings: pa.Table) -> list[Stretch]:
    span = extent(readings)
    if 0 < span.end - span.start < LONG_GAP:  # the usual file's times need no copy
        return [Stretch(span.start, span.end - 1, readings.num_rows)]
    return stretches_of(values(readings, "time"))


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
