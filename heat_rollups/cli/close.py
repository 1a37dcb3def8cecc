from typing import Annotated

import typer

from heat_rollups.cli.options import MeasurementOption
from heat_rollups.cli.progress import say
from heat_rollups.core.words import and_more, counted

_METERS_NAMED = 20


def run(
    month: Annotated[str, typer.Argument(help="The month, as YYYY-MM.")], measurement: MeasurementOption = None
) -> None:
    """Freeze a month's figures as invoiced. Later changes show as differences."""
    import pyarrow.compute as pc

    from heat_rollups.pipeline.billing.closing import close_month, parse_month
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    project = Pipeline.open()
    daily = project.graph.only(DailyStep, measurement)
    rows = close_month(daily, parse_month(project, month))
    totals = [counted(rows.num_rows, "meter")]
    for name, counter in daily.config.counters.items():
        totals.append(f"{pc.sum(rows[f'{name}_invoiced']).as_py():,.10g} {counter.unit or name}")
    say(f"Closed {month}: {', '.join(totals)}.")
    if keys := rows.filter(pc.invert(rows["final"]))[daily.key_column].to_pylist():
        more = and_more(keys, _METERS_NAMED)
        say(
            f"Provisional: {', '.join(keys[:_METERS_NAMED])}{more}. Each has not reported past the month's end, or has "
            "a step in doubt. What changes later shows as a difference in `heat-rollups export monthly`."
        )
