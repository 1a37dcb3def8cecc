import csv
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.options import FromOption, ToOption
from heat_rollups.cli.progress import say

if TYPE_CHECKING:
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.lateness import LatenessFinding

_FEWEST_SAMPLES_TO_APPLY = 30


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"


def run_lateness(
    first: FromOption = None,
    last: ToOption = None,
    form: Annotated[Format, typer.Option("--format", help="How to print the rows.")] = Format.TABLE,
    apply: Annotated[bool, typer.Option("--apply", help="Write the recommended offsets into the project.")] = False,
) -> None:
    """Measure how late readings arrive, and recommend offsets. By default, over the last 24 hours."""
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.operate.lateness import last_day, measure

    project = Pipeline.open()
    span = day_span(project, first, last) if first or last else last_day(project)
    findings = [measure(project.graph.only(RawStep, name), span) for name in project.config.measurements]
    rows = [list(findings[0].row()), *([_cell(value) for value in finding.row().values()] for finding in findings)]
    if form == Format.CSV:
        notes = ["notes", *(". ".join(finding.notes) for finding in findings)]
        csv.writer(sys.stdout, lineterminator="\n").writerows([*row, n] for row, n in zip(rows, notes, strict=True))
    else:
        _print_table(rows)
        for finding in findings:
            for note in finding.notes:
                say(f"{finding.raw.measurement}: {note}")
    if apply:
        _apply(project, findings)


def _cell(value: str | float | None) -> str:
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = ["<" if name in ("measurement", "status", "basis") else ">" for name in rows[0]]
    for row in rows:
        cells = zip(row, sides, widths, strict=True)
        print("  ".join(f"{cell or '-':{side}{width}}" for cell, side, width in cells), flush=True)


def _apply(project: "Pipeline", findings: list["LatenessFinding"]) -> None:
    from heat_rollups.config.fields import format_duration
    from heat_rollups.config.project import CONFIG_FILE
    from heat_rollups.pipeline.operate.lateness import FRESHNESS_LAG
    from heat_rollups.pipeline.project.editing import needed_settings, write_settings

    changes = {}
    for finding in findings:
        name, profile = finding.raw.measurement, finding.profile
        if not profile:
            continue
        if finding.basis == FRESHNESS_LAG and profile.count < _FEWEST_SAMPLES_TO_APPLY:
            say(f"{name}: left as it is until there are {_FEWEST_SAMPLES_TO_APPLY} samples of freshness lag")
        elif settings := needed_settings(finding.raw.config, profile.recommended):
            changes[name] = settings
    if not changes:
        say(f"{CONFIG_FILE} is unchanged.")
        return
    write_settings(project.root, changes)
    for name, settings in changes.items():
        for key, duration in settings.items():
            old = getattr(project.config.measurements[name], key)
            say(f"{name}: {key} {format_duration(old)} -> {format_duration(duration)}")
    say(f"Updated {CONFIG_FILE}.")
