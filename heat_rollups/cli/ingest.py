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
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    from heat_rollups.pipeline.intake.options import IngestOptions
    from heat_rollups.pipeline.intake.raw import RawStep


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
        bool, typer.Option("--trust-counters", help="Take a file in although it looks like more than one register.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Let the file's values count even where they have been replaced.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what these files delivered.")] = False,
    turn: Annotated[
        int | None, typer.Option("--import", metavar="NUMBER", help="With --undo: which of the imports that it lists.")
    ] = None,
    dismiss: Annotated[
        bool, typer.Option("--dismiss", help="End the problem that `status` shows for these inbox files.")
    ] = False,
) -> None:
    """Take in readings, and bring everything they touch up to date."""
    from heat_rollups.pipeline.engine.catch_up import catch_up
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake import problems
    from heat_rollups.pipeline.intake.options import IngestOptions
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.operate.housekeeping import collect_garbage

    if turn is not None and not (undo and len(files) == 1):
        raise UserError("--import goes with --undo and one file")
    if undo and dismiss:
        raise UserError("choose --undo or --dismiss; taking a file back ends its problem too")
    options = IngestOptions(
        measurement=measurement,
        columns=_each_once(columns, "--column", "OURS=THEIRS"),
        key=key,
        units=_each_once(units, "--unit", "FIELD=UNIT"),
        read=build_read_options(sheet, where, date_order, decimal),
        skip_early=skip_early,
        trust_counters=trust_counters,
        again=again,
    )
    project = Pipeline.open()
    if dismiss:
        say(f"Dismissed the problem of {', '.join(problems.dismiss(project, files))}. No reading has changed.")
        return
    raws = project.graph.of_kind(RawStep)
    with Bars() as bars:
        changed = _undo(raws, files, options, turn) if undo else _take(raws, files, options, bars)
        steps = [step for step in project.graph.assets() if set(changed) & set(step.ancestors())]
        errors = catch_up(steps, watch=bars.watch)
    collect_garbage(project)
    done = "the files are taken back" if undo else "the readings are stored"
    raise_failures(f"{done}, but not everything could be built", errors)


def _each_once(values: list[str] | None, flag: str, form: str) -> dict[str, str]:
    """Names are compared as columns are, whatever their letter case and punctuation."""
    from heat_rollups.connectors.files.columns import match_column

    pairs: dict[str, str] = {}
    for name, value in split_pairs(values, flag, form):
        if earlier := match_column(list(pairs), name):
            raise UserError(
                f"{flag} names {earlier} twice, as {pairs[earlier]!r} and as {value!r}. Give it once. For a file with "
                "a column for each meter, run `ingest` once for each, with its --key. Nothing was changed"
            )
        pairs[name] = value
    return pairs


def _take(raws: list["RawStep"], files: list[Path], options: "IngestOptions", bars: Bars) -> list["RawStep"]:
    from heat_rollups.pipeline.engine.catch_up import catch_up
    from heat_rollups.pipeline.intake.ingest import take
    from heat_rollups.pipeline.intake.receive import receive

    read = bars.count("reading files", len(files))
    received = []
    for path in files:
        received.append(receive(raws, path, options))
        read(1)
    landing = bars.count("landing readings", sum(file.delivery.readings.num_rows for file in received))
    results = take(received, close_day=True, again=options.again, advance=landing)
    received.clear()
    for taken in results:
        say(taken)
        if taken.raw.pulled:
            days = taken.raw.project.calendar.cover("day", taken.span)
            for error in catch_up([taken.raw], within=days, watch=bars.watch).values():
                say(f"Their days wait until the source can be read: {error}")
    return [taken.raw for taken in results]


def _undo(raws: list["RawStep"], files: list[Path], options: "IngestOptions", turn: int | None) -> list["RawStep"]:
    from heat_rollups.pipeline.intake.undo import undo

    for undone in undo(raws, files, options, turn):
        say(undone)
    return raws  # they share the project's start, which may have moved
