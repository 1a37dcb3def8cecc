from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, MeasurementOption, ToOption
from heat_rollups.cli.progress import say
from heat_rollups.errors import UserError


def run(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .html file to write.")],
    first: FromOption = None,
    last: ToOption = None,
    measurement: MeasurementOption = None,
) -> None:
    """Write one HTML page with the fleet's charts, coverage, statement, events and restatements."""
    from heat_rollups.pipeline.billing.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep
    from heat_rollups.report.page import days_with_figures, render_report

    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"the report is a web page, so end the name {output} in .html; a browser can print it as PDF")
    project = Pipeline.open()
    daily, span = project.graph.only(DailyStep, measurement), day_span(project, first, last)
    output.write_bytes(render_report(daily, span).encode())
    shown = days_with_figures(daily, span)
    say(f"Wrote {output}, " + (f"for {project.show_span(shown)}." if shown else "but those days have no figures."))
