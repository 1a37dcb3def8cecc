"""The commands that look after a project: `status`, `repair`, `verify` and `alerts`."""

from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, ToOption
from heat_rollups.cli.progress import Bars, raise_failures, say
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError


def run_status(
    max_age: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Also count as behind when no hour has been completed for this long."),
    ] = None,
) -> None:
    """Show what is built, and every problem. Exits with 1 when behind, or when a problem needs mending."""
    from heat_rollups.config.fields import parse_duration
    from heat_rollups.core.time.spans import ALWAYS
    from heat_rollups.core.words import counted
    from heat_rollups.pipeline.engine.build import try_to_prepare
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.problems import ProblemFinder
    from heat_rollups.pipeline.operate.retention import disk_in_use, expiries, old_inbox_files
    from heat_rollups.store.manifest import IS_COMPLETE

    try:
        longest = parse_duration(max_age) if max_age else None
    except ValueError as error:
        raise UserError(f"--max-age: {error}") from None
    project = Pipeline.open()
    steps = project.graph.assets()
    # Raw is left out, so that `status` answers while a source is down.
    errors = try_to_prepare([step for step in steps if step.inputs])
    problems = ProblemFinder(project).problems()
    width, behind = max(len(step.name) for step in steps), False
    for step in steps:
        latest, own = project.store.last(step.name, ALWAYS, IS_COMPLETE), [x for x in problems if x.asset == step.name]
        age = project.clock() - (latest.end if latest else 0)
        too_old = bool(longest and not step.inputs and age > longest)
        late = too_old or any(problem.fails for problem in own)
        built = f"latest complete {step.grain}: {project.show_span(latest.span)}" if latest else "nothing is built yet"
        print(f"{step.name:<{width}}  {'BEHIND' if late else 'ok':<6}  {built}")
        if too_old:
            print(f"    late: no hour has been completed for more than {max_age}")
        for problem in own:
            print(f"    {problem.text}")
        behind |= late
    for expiry in expiries(project):
        print(expiry)
    if project.config.keep_done:
        print(f"The next sweep deletes {counted(len(old_inbox_files(project)), 'file')} from inbox/done/.")
    print(disk_in_use(project))
    others = [problem for problem in problems if not problem.asset]
    for problem in others:
        print(f"{'PROBLEM' if problem.fails else 'warning'}: {problem.text}")
    if any(problem.fails for problem in others):
        raise UserError("a problem above needs mending")
    for failure in errors.values():
        raise failure
    if behind:
        raise UserError("behind; `heat-rollups serve` catches up by itself, and `heat-rollups repair` does it once")


def run_repair() -> None:
    """Do once, without Dagster, what the sensors do: take in the inbox, sweep the sources, build what is due."""
    from heat_rollups.pipeline.engine.build import catch_up
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.intake.inbox import empty_inbox
    from heat_rollups.pipeline.intake.raw import RawStep
    from heat_rollups.pipeline.operate.housekeeping import collect_garbage, sweep_history
    from heat_rollups.pipeline.operate.problems import ProblemFinder
    from heat_rollups.pipeline.operate.retention import expire
    from heat_rollups.pipeline.steps.raw import PulledRaw

    project = Pipeline.open()
    taken, rejected = empty_inbox(project.graph.of_kind(RawStep))
    for each in taken:
        say(each)
    errors = {f"inbox/rejected/{name}": reason for name, reason in rejected.items()}
    for raw in project.graph.of_kind(PulledRaw):
        try:
            sweep_history(raw)
        except UserError as error:
            errors[raw.name] = str(error)
    with Bars() as bars:
        failed = catch_up(project.graph.assets(), watch=bars.watch)
    try:
        for line in expire(project):
            say(line)
    except UserError as error:
        errors["retention"] = str(error)
    collect_garbage(project)
    raise_failures("not everything could be repaired", {**errors, **failed})
    say("Everything that was due is built.")
    for problem in ProblemFinder(project).problems():
        if problem.topic in ("corrections", "inbox_files", "held_meters"):
            say(problem.text)


def run_verify(
    first: FromOption = None,
    last: ToOption = None,
    source: Annotated[bool, typer.Option("--source", help="Also compare raw with the source.")] = False,
) -> None:
    """Check every file, recompute from raw, and compare with every tier."""
    from heat_rollups.core.time.spans import Span
    from heat_rollups.pipeline.engine.gate import unrepeatable
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.verify import verify

    project = Pipeline.open()
    span = day_span(project, first, last)
    with Bars() as bars:
        problems = verify(project, span, source=source, watch=bars.watch)
    if problems:
        print(*problems, sep="\n")
        raise UserError(
            "the store does not verify. `heat-rollups repair` rebuilds what is corrupt or stale where its inputs "
            "exist, and `heat-rollups backfill` whatever else differs"
        )
    for step in project.graph.assets():
        if not step.publishes:
            stored = project.store.partitions(step.name, span)
            rows, partitions = counted(sum(part.rows for part in stored), "row"), counted(len(stored), "partition")
            print(f"{step.name}: {rows} in {partitions} verified")
            if older := [
                old for part in (step, *step.internal_inputs) for old in unrepeatable(project.store, part, span)
            ]:
                extent = project.show_span(Span(min(older).start, max(old.end for old in older)))
                print(f"    what other rules or code built in {extent} cannot be recomputed; its files were checked")


def run_alerts(
    test: Annotated[bool, typer.Option("--test", help="Send a test alert to each channel.")] = False,
) -> None:
    """List the open incidents, or test that alerts arrive."""
    from heat_rollups.pipeline.engine import alerts
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    if not test:
        incidents = alerts.open_incidents(project).values()
        for message in incidents:
            print(message["time"], message["text"].replace("\n", "\n  "))
        if not incidents:
            say("No incident is open.")
        return
    channels, problems = alerts.channels(project), []
    if not channels:
        raise UserError("alerts have nowhere to go; set `webhook_env` or `apprise_env` under [alerts]")
    for name, send in channels.items():
        try:
            send(alerts.message(project, "test", "Test alert", "Alerts from heat-rollups arrive here."))
            say(f"Sent a test alert to {name}.")
        except UserError as error:
            problems.append(f"could not send to {name}: {error}")
    if problems:
        raise UserError("\n".join(problems))
