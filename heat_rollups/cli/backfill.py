import sys
from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.options import FIRST_DAY, LAST_DAY, KeysOption
from heat_rollups.cli.progress import Bars, raise_failures, say
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    from heat_rollups.pipeline.graph import Pipeline


def run_backfill(
    first: Annotated[date, FIRST_DAY],
    last: Annotated[date, LAST_DAY],
    replace: Annotated[
        bool, typer.Option("--replace", help="Also drop stored readings that have been deleted at the source.")
    ] = False,
    keep_raw: Annotated[
        bool, typer.Option("--keep-raw", help="Recompute from the stored readings, without reading a source again.")
    ] = False,
    keys: KeysOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --replace, do not ask.")] = False,
) -> None:
    """Re-read and recompute days in every tier, as Dagster runs, under today's settings."""
    from heat_rollups.defs.backfill import backfill
    from heat_rollups.pipeline.engine.build import prepare
    from heat_rollups.pipeline.engine.gate import expected
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.operate.housekeeping import collect_garbage

    if keys and not replace:
        raise UserError("--key only limits what --replace drops; a backfill itself builds every meter")
    if keep_raw and replace:
        raise UserError("--replace has to read the source, which --keep-raw rules out; choose one")
    project = Pipeline.open()
    asked, raws = day_span(project, first, last), project.graph.of_kind(RawStep)
    prepare(project.graph.assets())
    known = [span for raw in raws if not (span := expected(raw, project.clock())).empty]
    if not known:
        raise UserError("there are no readings yet; take some in with `heat-rollups ingest FILE`")
    whole = Span(min(known).start, max(span.end for span in known))
    span = asked.clip(whole)
    if span.empty:
        raise UserError(f"those days are outside the project's readings, which cover {project.show_span(whole)}")
    if span != asked:
        say(f"The project's readings cover {project.show_span(whole)}, so the backfill keeps to that.")
    for raw in (sealed := [raw for raw in raws if span.start < raw.sealed_until(project.store)]):
        say(f"{raw.say_sealed()} Their hours and days stay as they are.")
    if replace:
        _replace(project, span, keys or [], yes)
    with Bars() as bars:
        errors = backfill(project, span, bars.watch, keep_raw=keep_raw)
    collect_garbage(project)
    raise_failures("the backfill is not complete", errors)
    say(f"Built {project.show_span(span)} in every tier{', apart from what is sealed' * bool(sealed)}.")
    for step in project.graph.assets():
        if step.needs_history and not project.store.spans(step.name, span) and span.start > whole.start:
            say(f"{step.name} counts from {project.show_day(whole.start)}, so it waits until those days are built too.")


def _replace(project: "Pipeline", span: Span, keys: list[str], yes: bool) -> None:
    from heat_rollups.pipeline.engine.gate import unsealed
    from heat_rollups.pipeline.intake.replace import count_deleted, drop_deleted
    from heat_rollups.pipeline.steps.raw import PulledRaw

    counts = {
        raw: count_deleted(raw, unsealed(project.store, raw, span), keys) for raw in project.graph.of_kind(PulledRaw)
    }
    if not counts:
        raise UserError("--replace compares with a source, and there is none; `ingest --undo FILE` takes a file back")
    for raw, count in counts.items():
        say(f"{raw.measurement}: {count:,} stored readings are no longer at the source, and would be dropped.")
    if any(counts.values()) and not yes:
        print("Drop them? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UserError("nothing was dropped; answer y, or pass --yes")
    for raw in (raw for raw, count in counts.items() if count):
        drop_deleted(raw, unsealed(project.store, raw, span), keys)
