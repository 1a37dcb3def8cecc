from typing import Annotated

import typer

from heat_rollups.errors import UserError


def run(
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
    # Without raw, so that it answers while a source is down.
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
