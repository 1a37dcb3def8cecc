from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.file_options import (
    DateOrderOption,
    DecimalOption,
    SheetOption,
    WhereOption,
    build_read_options,
    split_pairs,
)
from heat_rollups.cli.options import MeasurementOption
from heat_rollups.cli.progress import Bars, raise_failures, say
from heat_rollups.core.words import counted

if TYPE_CHECKING:
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.intake.receive import IngestOptions


def run(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files of readings; - is standard input.")],
    measurement: MeasurementOption = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="OURS=THEIRS", help="The file's name for time, the key or a field."),
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="ID", help="The meter of a file without a key column.")] = None,
    units: Annotated[
        list[str] | None, typer.Option("--unit", metavar="FIELD=UNIT", help="The file's unit, such as energy_kwh=MWh.")
    ] = None,
    sheet: SheetOption = None,
    where: WhereOption = None,
    date_order: DateOrderOption = None,
    decimal: DecimalOption = None,
    skip_early: Annotated[bool, typer.Option("--skip-early", help="Set aside readings from before `start`.")] = False,
    trust_counters: Annotated[
        bool, typer.Option("--trust-counters", help="Take a counter in although it keeps falling.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Let a file that was taken in before overrule corrections made since.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what these files delivered.")] = False,
) -> None:
    """Take in readings, and bring everything they touch up to date."""
    from heat_rollups.pipeline.engine.catch_up import catch_up
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake.receive import IngestOptions
    from heat_rollups.pipeline.operate.housekeeping import collect_garbage

    project = Pipeline.open()
    options = IngestOptions(
        measurement,
        dict(split_pairs(columns, "--column", "OURS=THEIRS")),
        key,
        dict(split_pairs(units, "--unit", "FIELD=UNIT")),
        build_read_options(sheet, where, date_order, decimal),
        skip_early,
        trust_counters,
        again,
    )
    with Bars() as bars:
        changed = _undo(project, files, options) if undo else _take(project, files, options, bars)
        steps = [step for step in project.graph.assets() if set(changed) & set(step.ancestors())]
        errors = catch_up(steps, watch=bars.watch)
    collect_garbage(project)
    raise_failures("the readings are stored, but not everything could be built from them", errors)


def _take(project: "Pipeline", files: list[Path], options: "IngestOptions", bars: Bars) -> list["RawStep"]:
    from heat_rollups.pipeline.engine.catch_up import catch_up
    from heat_rollups.pipeline.intake.ingest import take
    from heat_rollups.pipeline.intake.receive import receive

    read = bars.count("reading files", len(files))
    received = []
    for path in files:
        received.append(receive(project, path, options))
        read(1)
    landing = bars.count("landing readings", sum(file.delivery.readings.num_rows for file in received))
    results = take(received, close_day=True, again=options.again, advance=landing)
    received.clear()
    for taken in results:
        say(taken)
        if taken.raw.pulled:
            days = project.calendar.cover("day", taken.span)
            for error in catch_up([taken.raw], within=days, watch=bars.watch).values():
                say(f"Their days wait until the source can be read: {error}")
    return [taken.raw for taken in results]


def _undo(project: "Pipeline", files: list[Path], options: "IngestOptions") -> list["RawStep"]:
    from heat_rollups.pipeline.intake.ingest import undo

    changed = []
    for path in files:
        raw, span, removed = undo(project, path, options)
        say(
            f"{raw.measurement}: took back {path.name}, of {project.show_span(span)}. Removed "
            f"{counted(removed, 'reading')} that only it had; values that it had replaced count again."
        )
        changed.append(raw)
    return changed
