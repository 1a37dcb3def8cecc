from datetime import date
from typing import Annotated

import typer

from heat_rollups.cli.options import MeasurementOption, parse_day


def run(
    key: Annotated[str, typer.Argument(help="The meter.")],
    day: Annotated[date, typer.Argument(parser=parse_day, metavar="DAY", help="The local day, as YYYY-MM-DD.")],
    measurement: MeasurementOption = None,
) -> None:
    """Show how a meter's day came to its figure."""
    from heat_rollups.pipeline.billing.explain import explain
    from heat_rollups.pipeline.billing.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    project = Pipeline.open()
    sections = explain(project.graph.only(DailyStep, measurement), key, day_span(project, day, day))
    print("\n\n".join("\n  ".join([heading, *lines]) for heading, lines in sections.items()))
