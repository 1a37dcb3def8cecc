from typing import Annotated

import typer

from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError

_SPANS_SHOWN = 5


def run(
    max_age: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Also count as behind when no hour has been completed for this long."),
    ] = None,
) -> None:
    """Show what is built, missing, stale or failing. Exits with 1 when behind."""
    from heat_rollups.config.fields import parse_duration
    from heat_rollups.pipeline.engine.prepare import prepare
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.status import standing

    try:
        longest = parse_duration(max_age) if max_age else None
    except ValueError as error:
        raise UserError(f"--max-age: {error}") from None
    project = Pipeline.open()
    steps = project.graph.assets()
    prepare([step for step in steps if step.inputs])  # without raw, so that it answers while a source is down
    width, behind = max(len(step.name) for step in steps), False
    for step, latest, findings in map(standing, steps):
        age = project.clock() - (latest.end if latest else 0)
        too_old = bool(longest and not step.inputs and age > longest)
        late = too_old or any(finding.behind for finding in findings)
        built = f"latest complete {step.grain}: {project.show_span(latest.span)}" if latest else "nothing is built yet"
        print(f"{step.name:<{width}}  {'BEHIND' if late else 'ok':<6}  {built}")
        if too_old:
            print(f"    late: no hour has been completed for more than {max_age}")
        for state, spans, why, _ in findings:
            more = and_more(spans, _SPANS_SHOWN)
            print(f"    {state}: {', '.join(map(project.show_span, spans[:_SPANS_SHOWN]))}{more}: {why}")
        behind |= late
    if behind:
        raise UserError("behind; `heat-rollups serve` catches up by itself, and `heat-rollups repair` does it once")
