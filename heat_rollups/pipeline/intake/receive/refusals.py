"""Refusing a file that would give a wrong total."""

import shlex
from pathlib import Path

import pyarrow as pa

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.arrays.tables import align
from heat_rollups.core.readings.plausibility import doubt_counter
from heat_rollups.core.words import counted, list_names
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.push import LONGEST_HISTORY_YEARS
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive.conflicts import telling_column
from heat_rollups.pipeline.intake.receive.reading import Survey, counter_units

_TRUST = "If it really is one register, run `heat-rollups ingest --trust-counters`. Nothing was changed"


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
    """Rows that a column tells apart are no correction of each other."""
    if not (conflicts.num_rows and unused):
        return
    problem = f"{path} has {describe_conflicts(raw, conflicts)}."
    if not path.is_file():
        raise UserError(
            f"{problem} One of its other columns ({list_names(unused)}) may tell them apart, but a pipe cannot be "
            f"read again to see. Save it as a file, or pick rows with --where COLUMN=VALUE. {_TRUST}"
        )
    if telling := telling_column(raw, path, unused, options, conflicts):
        column, labels = telling
        choices = " or ".join(f"--where {shlex.quote(f'{column}={label}')}" for label in labels[:3])
        raise UserError(
            f"{problem} Column {column!r} tells them apart ({list_names(labels, 6)}), so it looks like two registers "
            f"under one key: pick one, as with {choices}. {_TRUST}"
        )


def refuse_falling_counters(raw: RawStep, path: Path, sample: pa.Table) -> None:
    for name in counter_units(raw):
        if doubt := doubt_counter(sample, name) if name in sample.column_names else None:
            examples = ", ".join(f"{value:.12g}" for value in doubt.examples)
            stacked = "pick one register with --where COLUMN=VALUE, or give each its own key"
            if doubt.runs_both_ways:
                mend = (
                    "it looks like a register that runs both ways, as a net meter's does. A counter only rises, so "
                    "such a register cannot be counted: take in the meter's separate import register, with "
                    f"--column {name}=COLUMN"
                )
            elif doubt.kind == "interval values":
                mend = (
                    "it keeps falling, as interval values do, or two registers under one key. A counter is a running "
                    f"total: map that column with --column {name}=COLUMN, or add up interval values with "
                    f"`heat-rollups rollup --value-rollup sum`, or {stacked}"
                )
            else:
                mend = f"it looks like two registers under one key: {stacked}"
            ending = "Nothing was changed" if doubt.runs_both_ways else _TRUST
            raise UserError(f"{path}: {name} of {doubt.key} goes {examples}, so {mend}. {ending}")


def refuse_early_readings(raw: RawStep, path: Path, survey: Survey) -> None:
    if survey.early:
        project, first = raw.project, min(survey.stretches).first
        what = f"start = {project.config.start}" if project.config.start else f"the last {LONGEST_HISTORY_YEARS} years"
        raise UserError(
            f"{path.name} has {counted(survey.early, 'reading')} from before {what}, "
            f"the first at {project.show(first)}. "
            f"To keep them, set start = {project.calendar.local(first).date()} in {CONFIG_FILE}; to set them "
            "aside, run `heat-rollups ingest --skip-early`. Nothing was changed"
        )
