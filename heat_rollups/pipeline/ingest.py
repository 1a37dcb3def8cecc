"""Taking in files of readings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import ARRIVAL_FIELD, CascadeMeasurement
from heat_rollups.connectors.files.columns import list_names
from heat_rollups.connectors.files.content import open_content
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.readings import FileReadings, Layout, read_readings
from heat_rollups.connectors.files.write import write_table
from heat_rollups.core.plausibility import doubt_counter
from heat_rollups.core.spans import Span
from heat_rollups.core.tables import concat
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError
from heat_rollups.pipeline.imports import Undone, take_back
from heat_rollups.pipeline.project import Project
from heat_rollups.pipeline.push import Delivery, check_start, earliest_allowed, push
from heat_rollups.pipeline.raw import RawStep

SET_ASIDE_FOLDER = "set_aside"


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
    """A file that has been read and checked, but not landed."""

    raw: RawStep
    delivery: Delivery
    set_aside: pa.Table
    note: str


class Taken(NamedTuple):
    raw: RawStep
    span: Span
    new: int
    corrected: int
    repeated: int
    overruled: int
    set_aside: dict[Path, int]  # the files that keep unusable rows, and how many each has
    notes: list[str]

    def __str__(self) -> str:
        counts = f"{self.corrected:,} corrected, {self.repeated:,} repeated, {sum(self.set_aside.values()):,} set aside"
        lines = [f"{self.raw.measurement}: took {counted(self.new, 'new reading')}; {counts}", *self.notes]
        for path, rows in self.set_aside.items():
            lines.append(f"{SET_ASIDE_FOLDER}/{path.name} has {counted(rows, 'unusable row')}, with the reason.")
        if self.overruled:
            lines.append(
                f"Not applied: {counted(self.overruled, 'reading')} that a later delivery has corrected since these "
                "were first taken in. To make these values count again, run `heat-rollups ingest --again`."
            )
        return "\n".join(lines)


def receive(project: Project, path: Path, options: IngestOptions) -> Received:
    """Read and check a file. With several measurements and none named, it goes to the one whose columns it has."""
    candidates = _candidates(project, options)
    fitting, refusals = [], []
    for raw in candidates:
        try:
            fitting.append((raw, read_readings(path, _layout(raw, options), options.read, now=project.clock())))
        except UserError as error:
            if len(candidates) == 1 or str(path) == "-":
                raise
            refusals.append(f"\n  as {raw.measurement}: {error}")
    if not fitting:
        raise UserError(f"{path} fits no measurement:{''.join(refusals)}")
    if len(fitting) > 1:
        names = " and ".join(raw.measurement for raw, _ in fitting)
        raise UserError(f"{path} fits both {names}; choose with `heat-rollups ingest --measurement`")
    [(raw, found)] = fitting
    if not options.trust_counters:
        _check_counters(raw, path, found.readings)
    readings, set_aside = _without_early(raw, found) if options.skip_early else (found.readings, found.set_aside)
    delivery = Delivery(readings, path.name, found.digest, options.key)
    check_start(raw, delivery)
    return Received(raw, delivery, set_aside, _point_out_absent(raw, path, found))


def take(
    files: Sequence[Received],
    *,
    close_day: bool,
    again: bool = False,
    advance: Callable[[int], None] = lambda readings: None,
) -> list[Taken]:
    """Land the files, those of one measurement all or none, and keep the rows that could not be used."""
    results = []
    for raw in dict.fromkeys(file.raw for file in files):
        own = [file for file in files if file.raw is raw]
        pushed = push(raw, [file.delivery for file in own], close_day=close_day, again=again, advance=advance)
        kept = {_keep(file): file.set_aside.num_rows for file in own if file.set_aside.num_rows}
        new, corrected, overruled = pushed.landed
        repeated = sum(file.delivery.readings.num_rows for file in own) - new - corrected - overruled
        notes = [file.note for file in own if file.note]
        results.append(Taken(raw, pushed.span, new, corrected, repeated, overruled, kept, notes))
    return results


def undo(project: Project, path: Path, options: IngestOptions) -> Undone:
    """Take a file back. The file itself need not exist any more."""
    digest = open_content(path).digest if path.is_file() and path.stat().st_size else None
    return take_back(_candidates(project, options), path.name, digest, options.key)


def _candidates(project: Project, options: IngestOptions) -> list[RawStep]:
    return project.graph.of_kind(RawStep, options.measurement) or [project.graph.only(RawStep, options.measurement)]


def _point_out_absent(raw: RawStep, path: Path, found: FileReadings) -> str:
    """A file may lack a field, but with other columns to spare it is likelier to have it under another name."""
    absent = [name for name in raw.columns if name not in found.readings.column_names]
    if not (absent and found.unused):
        return ""
    return (
        f"{path.name} has no {' and no '.join(absent)}. If that is one of its other columns "
        f"({list_names(found.unused)}), take it in again with --column {absent[0]}=NAME."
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


def _without_early(raw: RawStep, found: FileReadings) -> tuple[pa.Table, pa.Table]:
    is_early = pc.less(found.readings["time"], earliest_allowed(raw))
    early = found.readings.filter(is_early)
    early = early.set_column(0, "time", early["time"].cast(pa.timestamp("ns", raw.project.config.timezone)))
    as_text = {raw.config.key if name == "key" else name: early[name].cast(pa.string()) for name in early.column_names}
    rows = pa.table(as_text | {"reason": pa.repeat("before the project's start", early.num_rows)})
    return found.readings.filter(pc.invert(is_early)), concat([found.set_aside, rows])


def _keep(file: Received) -> Path:
    folder = file.raw.project.root / SET_ASIDE_FOLDER
    folder.mkdir(exist_ok=True)
    path = folder / f"{Path(file.delivery.name).stem[:100].strip('-') or 'input'}.{file.delivery.digest[:8]}.csv"
    write_table(file.set_aside, path)
    return path
