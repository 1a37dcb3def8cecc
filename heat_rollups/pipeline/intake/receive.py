"""Reading and checking a file of readings. Nothing that the store lists changes yet."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import ARRIVAL_FIELD, CascadeMeasurement
from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.connectors.files.cells import NeedsWholeFile
from heat_rollups.connectors.files.layout import Layout
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.readings import FileReadings, ReadingsFile
from heat_rollups.core.arrays.tables import concat, extent
from heat_rollups.core.readings.plausibility import doubt_counter
from heat_rollups.core.words import counted, list_names
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.push import LONGEST_HISTORY_YEARS, Delivery, earliest_allowed
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.staging import Staged

# Counters are judged by some stretches of rows, spread evenly over the file.
_SAMPLES = 4
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class IngestOptions:
    measurement: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    key: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    read: ReadOptions = field(default_factory=ReadOptions)
    skip_early: bool = False
    trust_counters: bool = False
    again: bool = False


class Received(NamedTuple):
    raw: RawStep
    delivery: Delivery
    set_aside: pa.Table
    note: str


class _Findings(NamedTuple):
    """What the checks need of a file, or of one of its parts."""

    sample: list[pa.Table]
    set_aside: pa.Table
    early: int  # readings from before the start that have not been set aside
    earliest: int


def receive(project: Pipeline, path: Path, options: IngestOptions) -> Received:
    """With several measurements and none named, the file goes to the one whose columns it has."""
    raws = candidates(project, options)
    fitting, refusals = [], []
    for raw in raws:
        try:
            file = ReadingsFile(path, _layout(raw, options), options.read, now=project.clock())
            fitting.append((raw, file, *_read(raw, file, options)))
        except UserError as error:
            if len(raws) == 1 or str(path) == "-":
                raise
            refusals.append(f"\n  as {raw.measurement}: {error}")
    if not fitting:
        raise UserError(f"{path} fits no measurement:{''.join(refusals)}")
    if len(fitting) > 1:
        names = " and ".join(raw.measurement for raw, *_ in fitting)
        raise UserError(f"{path} fits both {names}; choose with `heat-rollups ingest --measurement`")
    [(raw, file, readings, findings)] = fitting
    if not options.trust_counters:
        _check_counters(raw, path, concat([sample for found in findings for sample in found.sample]))
    _check_start(raw, path, [found for found in findings if found.early])
    delivery = Delivery(readings, path.name, file.digest(), options.key)
    return Received(raw, delivery, concat([found.set_aside for found in findings]), _point_out_absent(raw, path, file))


def candidates(project: Pipeline, options: IngestOptions) -> list[RawStep]:
    return project.graph.of_kind(RawStep, options.measurement) or [project.graph.only(RawStep, options.measurement)]


def _read(raw: RawStep, file: ReadingsFile, options: IngestOptions) -> tuple[pa.Table | Staged, list[_Findings]]:
    if parts := file.parts():
        findings: dict[int, _Findings] = {}
        sampled = np.linspace(0, len(parts) - 1, _SAMPLES).astype(int)

        def read_part(place: int) -> pa.Table:
            readings, findings[place] = _sift(raw, parts[place](), options, samples=int(place in sampled))
            return readings

        with suppress(NeedsWholeFile):
            staged = Staged(raw, [partial(read_part, place) for place in range(len(parts))])
            return staged, [findings[place] for place in range(len(parts))]
    readings, found = _sift(raw, file.read(), options, samples=_SAMPLES)
    return readings, [found]


def _sift(raw: RawStep, read: FileReadings, options: IngestOptions, samples: int) -> tuple[pa.Table, _Findings]:
    """The readings without those from before the start."""
    readings, set_aside = read
    firsts = np.linspace(0, max(readings.num_rows - _SAMPLE_ROWS, (samples - 1) * _SAMPLE_ROWS), samples).astype(int)
    found = _Findings([readings.slice(first, _SAMPLE_ROWS) for first in firsts], set_aside, 0, extent(readings).start)
    if not readings.num_rows or found.earliest >= (limit := earliest_allowed(raw)):
        return readings, found
    is_early = pc.less(readings["time"], limit)
    if options.skip_early:
        found = found._replace(set_aside=concat([set_aside, _as_set_aside(raw, readings.filter(is_early))]))
    else:
        found = found._replace(early=pc.sum(is_early).as_py())
    return readings.filter(pc.invert(is_early)), found


def _as_set_aside(raw: RawStep, early: pa.Table) -> pa.Table:
    early = early.set_column(0, "time", early["time"].cast(pa.timestamp("ns", raw.project.config.timezone)))
    as_text = {raw.config.key if name == "key" else name: early[name].cast(pa.string()) for name in early.column_names}
    return pa.table(as_text | {"reason": pa.repeat("before the project's start", early.num_rows)})


def _check_start(raw: RawStep, path: Path, too_early: Sequence[_Findings]) -> None:
    if too_early:
        project, first = raw.project, min(found.earliest for found in too_early)
        what = f"start = {project.config.start}" if project.config.start else f"the last {LONGEST_HISTORY_YEARS} years"
        raise UserError(
            f"{path.name} has {counted(sum(found.early for found in too_early), 'reading')} from before {what}, "
            f"the first at {project.show(first)}. "
            f"To keep them, set start = {project.calendar.local(first).date()} in {CONFIG_FILE}; to set them "
            "aside, run `heat-rollups ingest --skip-early`. Nothing was changed"
        )


def _point_out_absent(raw: RawStep, path: Path, file: ReadingsFile) -> str:
    """A file may lack a field, but with other columns to spare it is likelier to have it under another name."""
    absent = [name for name in raw.columns if name not in file.fields]
    if not (absent and file.unused):
        return ""
    return (
        f"{path.name} has no {' and no '.join(absent)}. If that is one of its other columns "
        f"({list_names(file.unused)}), take it in again with --column {absent[0]}=NAME."
    )


def _counters(raw: RawStep) -> dict[str, str]:
    counters = raw.config.counters.values() if isinstance(raw.config, CascadeMeasurement) else ()
    return {counter.field: counter.unit for counter in counters}


def _layout(raw: RawStep, options: IngestOptions) -> Layout:
    return Layout(
        measurement=raw.measurement,
        key_column=raw.config.key,
        fields=raw.columns,
        optional_fields=(ARRIVAL_FIELD,),
        counters=_counters(raw),
        zone=raw.project.calendar.zone,
        columns=options.columns,
        key=options.key,
        units=options.units,
    )


def _check_counters(raw: RawStep, path: Path, readings: pa.Table) -> None:
    for name in _counters(raw):
        if doubt := doubt_counter(readings, name) if name in readings.column_names else None:
            examples = ", ".join(f"{value:.12g}" for value in doubt.examples)
            stacked = "pick one register with --where COLUMN=VALUE, or give each its own key"
            mend = {
                "interval values": "it keeps falling, as interval values do, or two registers under one key. A counter "
                f"is a running total: map that column with --column {name}=COLUMN, or add up interval values with "
                f"`heat-rollups rollup --value-rollup sum`, or {stacked}",
                "stacked registers": f"it looks like two registers under one key: {stacked}",
            }[doubt.kind]
            raise UserError(
                f"{path}: {name} of {doubt.key} goes {examples}, so {mend}. If it really is one register, "
                "run `heat-rollups ingest --trust-counters`. Nothing was changed"
            )
