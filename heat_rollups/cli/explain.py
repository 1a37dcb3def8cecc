from typing import Annotated

import typer

from heat_rollups.cli.options import MeasurementOption, parse_day


def run(
    key: Annotated[str, typer.Argument(help="The meter.")],
    when: Annotated[str, typer.Argument(help="The local day as YYYY-MM-DD, or a month as YYYY-MM.")],
    measurement: MeasurementOption = None,
) -> None:
    """Show how a meter's day or month came to its figure."""
    from heat_rollups.pipeline.billing.closing import parse_month
    from heat_rollups.pipeline.billing.explain import explain
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    project = Pipeline.open()
    span = parse_month(project, when) if when.count("-") == 1 else day_span(project, parse_day(when), parse_day(when))
    sections = explain(project.graph.only(DailyStep, measurement), key, span)
    print("\n\n".join("\n  ".join([heading, *lines]) for heading, lines in sections.items()))
