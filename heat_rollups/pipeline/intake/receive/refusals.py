"""This module refuses files that would give a wrong total."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.config.measurements import interval_fields
from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.connectors.files.cells import as_text
from heat_rollups.connectors.files.columns import holds_dates
from heat_rollups.connectors.files.readings import ReadingsFile
from heat_rollups.core.arrays.tables import align, concat, extent, key_codes, values, with_keys
from heat_rollups.core.parsing.text import matches
from heat_rollups.core.readings.plausibility import LONGEST_HISTORY_YEARS, Suspicion, doubt_counter, doubt_daily_values
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.core.words import counted, list_names
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive.reading import FileFacts, counter_units, layout_for
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Partition

_DAYS_COMPARED = 7
_FEWEST_DIFFERING = 3
_MOST_ROWS_COMPARED = 500_000
_TRUST = "If it really is one register, run `heat-rollups ingest --trust-counters`. Nothing was changed"

_EXAMINED = 200  # conflicts
_MOST_NUMBERED_REGISTERS = 8


def count_conflicting(conflicts: pa.Table) -> int:
    return align(conflicts)[0].num_rows if conflicts.num_rows else 0


def describe_conflicts(raw: RawStep, conflicts: pa.Table) -> str:
    first = conflicts[:1].to_pylist()[0]
    return (
        f"rows that conflict about {counted(count_conflicting(conflicts), 'reading')}, such as {first['field']} of "
        f"{first['key']} at {raw.project.show(first['time'])}, which is both {first['lowest']:.12g} and "
        f"{first['highest']:.12g}"
    )


def refuse_two_series(raw: RawStep, path: Path, unused: list[str], options: IngestOptions, conflicts: pa.Table) -> None:
    """Refuse a file whose conflicting rows an unused column tells apart: they are two registers, not corrections."""
    if not (conflicts.num_rows and unused):
        return
    problem = f"{path} has {describe_conflicts(raw, conflicts)}."
    if not path.is_file():
        raise UserError(
            f"{problem} One of its other columns ({list_names(unused)}) may tell them apart, but a pipe cannot be "
            f"read again to see. Save it as a file, or pick rows with --where COLUMN=VALUE. {_TRUST}"
        )
    if telling := _telling_column(raw, path, unused, options, conflicts):
        column, labels = telling
        picks = [f"{column}={label}" for label in labels]
        choices = " or ".join(f"--where {shlex.quote(pick)}" for pick in picks[:3])
        raise NeedsFlag(
            f"{problem} Column {column!r} tells them apart ({list_names(labels, 6)}), so it looks like two registers "
            f"under one key: pick one, as with {choices}. {_TRUST}",
            "where",
            picks,
        )


def refuse_falling_counters(raw: RawStep, path: Path, sample: pa.Table) -> None:
    for name in (name for name in counter_units(raw) if name in sample.column_names):
        if not (doubt := doubt_counter(sample, name) or _doubt_after_stored(raw, sample, name)):
            continue
        problem = f"{path}: {name} of {doubt.key} goes {', '.join(f'{value:.12g}' for value in doubt.examples)}, so"
        stacked = "pick one register with --where COLUMN=VALUE, or give each its own key"
        if doubt.runs_both_ways:
            raise UserError(
                f"{problem} it looks like a register that runs both ways, as a net meter's does. A counter only rises, "
                "so such a register cannot be counted: take in the meter's separate import register, with "
                f"--column {name}=COLUMN. Nothing was changed"
            )
        if doubt.kind == "interval values":
            raise NeedsFlag(
                f"{problem} it keeps falling, as interval values do, or two registers under one key. For what was used "
                f"in each interval, pass --interval {name} with --stamped start or end. Otherwise map the running "
                f"total with --column {name}=COLUMN, or {stacked}. {_TRUST}",
                "interval",
                [name],
            )
        raise UserError(f"{problem} it looks like two registers under one key: {stacked}. {_TRUST}")


def _doubt_after_stored(raw: RawStep, sample: pa.Table, field: str) -> Suspicion | None:
    """Judge a file together with the stored days before it, if it has too few rows a meter to show anything alone."""
    keys = pc.unique(sample["key"].cast(pa.string())).to_pylist()
    if not 0 < sample.num_rows <= 2 * len(keys):
        return None
    store, first = raw.project.store, extent(sample).start
    hours = store.partitions(raw.name, Span(first - _DAYS_COMPARED * DAY, raw.project.calendar.floor("hour", first)))
    if not 0 < sum(hour.rows for hour in hours) <= _MOST_ROWS_COMPARED:
        return None
    with suppress(CorruptFile):  # landing says so, if it matters
        stored = with_keys(_read_hours(raw, tuple(hours), field), keys)
        # A fall among the stored readings alone is no reason to refuse this file.
        latest = stored.filter(pc.equal(stored["time"], extent(stored).end - 1))
        pairs = concat([latest, sample]).select(["time", "key", field])
        order = np.lexsort((values(pairs, "time"), codes := key_codes(pairs)[0]))
        if ((np.diff(values(pairs, field)[order]) < 0) & (np.diff(codes[order]) == 0)).any():
            return doubt_daily_values(concat([stored, sample]), field)
    return None


@lru_cache(maxsize=2)
def _read_hours(raw: RawStep, hours: tuple[Partition, ...], field: str) -> pa.Table:
    """Read stored hours through a cache, since a fleet with a file for each meter asks for them thousands of times."""
    return raw.project.store.read(hours, ["time", "key", field])


def refuse_another_meters_file(raw: RawStep, path: Path, options: IngestOptions, sample: pa.Table) -> None:
    """Refuse a file, keyed only by its layout, that contradicts most stored values. A correction leaves most alone."""
    quantities = {name for field in counter_units(raw) for name in (field, interval_fields(field)[0])}
    fields = [name for name in sample.column_names if name in quantities]
    if not (options.key and fields and sample.num_rows):
        return
    known = stored(raw, extent(sample), [options.key], ["time", "key", *fields])
    _, (places, known_places) = align(sample, known)
    _, own, theirs = np.intersect1d(places, known_places, return_indices=True)
    apart = np.concatenate([values(sample, name)[own] - values(known, name)[theirs] for name in fields])
    compared, differing = np.count_nonzero(~np.isnan(apart)), np.count_nonzero(np.abs(apart) > 0)
    if differing >= _FEWEST_DIFFERING and 2 * differing > compared:
        raise NeedsFlag(
            f"{path} contradicts most of the values that {options.key} has for its time, so it may be another meter's "
            f"file. Its key is from layout {options.layout!r}. Name its meter with --key ID. Nothing was changed",
            "key",
        )


def refuse_early_readings(raw: RawStep, path: Path, facts: FileFacts) -> None:
    if facts.early:
        project, first = raw.project, min(facts.stretches).first
        what = f"start = {project.config.start}" if project.config.start else f"the last {LONGEST_HISTORY_YEARS} years"
        raise NeedsFlag(
            f"{path.name} has {counted(facts.early, 'reading')} from before {what}, "
            f"the first at {project.show(first)}. "
            f"To keep them, set start = {project.calendar.local(first).date()} in {CONFIG_FILE}; to set them "
            "aside, run `heat-rollups ingest --skip-early`. Nothing was changed",
            "skip_early",
        )


def _telling_column(
    raw: RawStep, path: Path, unused: list[str], options: IngestOptions, conflicts: pa.Table
) -> tuple[str, list[str]] | None:
    """Return the first unused column whose labels tell apart half the conflicts or more, and those labels."""
    examined = conflicts[:: -(-conflicts.num_rows // _EXAMINED)]
    for column in unused:
        with suppress(UserError):  # a column that cannot be read as keys holds no labels
            labels = _labels(raw, path, column, options, examined)
            sides = [
                [labels[row["time"], row["field"], row[side]] for side in ("lowest", "highest")]
                for row in examined.to_pylist()
            ]
            apart = [one | other for one, other in sides if one != other and one.isdisjoint(other)]
            if 2 * len(apart) >= len(sides):
                return column, sorted(set().union(*apart))
    return None


def _labels(
    raw: RawStep, path: Path, column: str, options: IngestOptions, conflicts: pa.Table
) -> dict[tuple[int, str, float], set[str]]:
    """Return the column's labels by time, field and value. For that the file is reread with this column as its key."""
    as_key = IngestOptions(column=(f"{raw.config.key}={column}",)).filled_from(replace(options, key=None))
    layout = layout_for(raw, as_key)
    labels: dict[tuple[int, str, float], set[str]] = defaultdict(set)
    fields = pc.unique(conflicts["field"]).to_pylist()
    for readings in _in_pieces(ReadingsFile(path, layout, options.read, now=raw.project.clock())):
        if not _holds_labels(readings["key"]):
            return defaultdict(set)
        at_those_times = readings.filter(pc.is_in(readings["time"], conflicts["time"].combine_chunks()))
        for field in fields:
            of_field = conflicts.filter(pc.equal(conflicts["field"], field))
            disputed = pa.chunked_array(of_field["lowest"].chunks + of_field["highest"].chunks).combine_chunks()
            rows = at_those_times.filter(pc.is_in(at_those_times[field], disputed))
            for time, label, value in zip(*(rows[name].to_pylist() for name in ("time", "key", field)), strict=True):
                labels[time, field, value].add(label)
    return labels


def _in_pieces(file: ReadingsFile) -> Iterator[pa.Table]:
    for part in file.parts():
        yield part().readings
    yield file.finish().readings


def _holds_labels(column: pa.ChunkedArray) -> bool:
    """Return whether a column could name registers, unlike row numbers, times of export or measured values."""
    distinct = pc.unique(as_text(column))
    repeats = len(distinct) <= max(2, len(column) // 2)
    if not matches(distinct, r"[-+]?\d+([.,]\d+)?").all():
        is_register_code = matches(distinct, r"[\d:*-]*\d\.\d\d?\.\d+(\*\d+)?").all()  # OBIS, such as 1.8.0
        return bool(repeats and (is_register_code or not holds_dates(distinct)))
    return bool(repeats and len(distinct) <= _MOST_NUMBERED_REGISTERS and matches(distinct, r"\d+").all())
