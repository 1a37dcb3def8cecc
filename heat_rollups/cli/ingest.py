from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from heat_rollups.cli.options import FromOption, ToOption, with_file_flags
from heat_rollups.cli.progress import Bars, raise_failures, say
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake.options import IngestOptions
    from heat_rollups.pipeline.intake.raw import RawStep


class _Remember(NamedTuple):
    name: str | None
    file_name: str | None


class _Bucket(NamedTuple):
    name: str | None
    measurement: str | None
    first: date | None
    last: date | None


@with_file_flags
def run_ingest(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Files of readings; - is standard input.")
    ] = None,
    remember: Annotated[
        str | None, typer.Option(metavar="NAME", help="Save these flags as a layout, for every file with this header.")
    ] = None,
    file_name: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="With --remember: only for names like 'heat_{key}_*.csv'.")
    ] = None,
    layout: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this layout whatever the header, or '' for none.")
    ] = None,
    bucket: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of files: an InfluxDB bucket with interval values.")
    ] = None,
    their_measurement: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --bucket. Default: ours, with _hourly after it.")
    ] = None,
    first: FromOption = None,
    last: ToOption = None,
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
    **flags: Any,
) -> None:
    """Take in readings, and bring everything they touch up to date."""
    from heat_rollups.pipeline.engine.build import catch_up
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake import problems
    from heat_rollups.pipeline.intake.options import IngestOptions
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.operate.housekeeping import collect_garbage

    files, to_remember = files or [], _Remember(remember, file_name)
    source = _Bucket(bucket, their_measurement, first, last)
    _check_together(files, to_remember, source, undo, turn, dismiss)
    options = IngestOptions(again=again, layout=layout, **{name: value for name, value in flags.items() if value})
    project = Pipeline.open()
    if dismiss:
        say(f"Dismissed the problem of {', '.join(problems.dismiss(project, files))}. No reading has changed.")
        return
    raws = project.graph.of_kind(RawStep)
    with Bars() as bars, ExitStack() as stack:
        if bucket:
            files, options = _fetch(project, source, options, Path(stack.enter_context(TemporaryDirectory())), undo)
        changed = _undo(raws, files, options, turn) if undo else _take(raws, files, options, to_remember, bars)
        errors = catch_up(project.graph.affected_by(changed), watch=bars.watch)
    collect_garbage(project)
    done = "the files are taken back" if undo else "the readings are stored"
    raise_failures(f"{done}, but not everything could be built", errors)
    _say_held(project, changed)


def _check_together(
    files: list[Path], remember: _Remember, bucket: _Bucket, undo: bool, turn: int | None, dismiss: bool
) -> None:
    misuses = {
        "name the files to take in, or else an InfluxDB --bucket": bool(files) == bool(bucket.name),
        "--their-measurement, --from and --to go with --bucket": any(bucket) and not bucket.name,
        "--import goes with --undo and one file": turn is not None and not (undo and len(files) <= 1),
        "choose --undo or --dismiss; taking a file back ends its problem too": undo and dismiss,
        "--dismiss goes with files": dismiss and not files,
        "--file-name goes with --remember NAME": remember.file_name is not None and remember.name is None,
        "--remember goes with taking files in": remember.name is not None and (undo or dismiss or not files),
    }
    for message in (message for message, applies in misuses.items() if applies):
        raise UserError(message)


def _fetch(
    project: "Pipeline", bucket: _Bucket, options: "IngestOptions", folder: Path, undo: bool
) -> tuple[list[Path], "IngestOptions"]:
    from heat_rollups.core.time.spans import Span
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.intake import old_rollups
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.steps.cascade import DailyStep
    from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep, find_cut_over

    assert bucket.name
    raw = project.graph.only(RawStep, project.graph.only(DailyStep, options.measurement).measurement)
    measurement = bucket.measurement or f"{raw.measurement}_hourly"
    path = folder / old_rollups.file_name(bucket.name, measurement)
    if undo:
        return [path], options
    options = old_rollups.with_their_fields(raw, replace(options, measurement=raw.measurement))
    days, shift = day_span(project, bucket.first, bucket.last), int(options.stamped == "end")
    cut_over = find_cut_over(project.graph.of_kind(PublishStep), bucket.name, measurement)
    old_rollups.fetch(
        raw, bucket.name, measurement, options, Span(days.start + shift, min(days.end + shift, cut_over)), path
    )
    return [path], options


def _take(
    raws: list["RawStep"], files: list[Path], options: "IngestOptions", remember: _Remember, bars: Bars
) -> list["RawStep"]:
    from heat_rollups.pipeline.engine.build import catch_up
    from heat_rollups.pipeline.intake.inbox import names_on_arrival
    from heat_rollups.pipeline.intake.ingest import take
    from heat_rollups.pipeline.intake.receive import layouts, receive

    project, new = raws[0].project, {}
    names = names_on_arrival(project, files)
    if remember.name is not None:
        layout = layouts.new_layout(project.config.layouts, remember.name, names, options, remember.file_name)
        new = {remember.name: layout}
    read = bars.count("reading files", len(files))
    received = []
    for path in files:
        # A file is read just as the layout that is to be saved will read later ones.
        own = layouts.with_layout(new, path, names[path], replace(options, layout=remember.name)) if new else options
        received.append(receive(raws, path, replace(own, layout="") if new else own, names[path]))
        read(1)
    saved = [layouts.save_layout(project, name, layout) for name, layout in new.items()]
    landing = bars.count("landing readings", sum(file.delivery.num_rows for file in received))
    results = take(received, close_day=True, again=options.again, advance=landing)
    received.clear()
    for taken in results:
        say(taken)
        days = project.calendar.cover("day", taken.span)
        # A source is read for the rest of these days. Without one, no raw hour is ever due.
        for error in catch_up([taken.raw], within=days, watch=bars.watch).values():
            say(f"Their days wait until the source can be read: {error}")
    for sentence in saved:
        say(sentence)
    return [taken.raw for taken in results]


def _undo(raws: list["RawStep"], files: list[Path], options: "IngestOptions", turn: int | None) -> list["RawStep"]:
    from heat_rollups.pipeline.intake.undo import undo

    for undone in undo(raws, files, options, turn):
        say(undone)
    return raws  # they share the project's start, which may have moved


def _say_held(project: "Pipeline", changed: list["RawStep"]) -> None:
    from heat_rollups.pipeline.billing.current import value_estimates_anew
    from heat_rollups.pipeline.billing.holds import held_sentence, holds
    from heat_rollups.pipeline.steps.cascade import DailyStep

    tiers = project.graph.of_kind(DailyStep)
    for daily in (daily for daily in tiers if set(changed) & set(daily.ancestors())):
        value_estimates_anew(daily)
        if sentence := held_sentence(holds(daily)):
            say(f"{daily.measurement}: {sentence}" if len(tiers) > 1 else sentence)
