from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, ToOption
from heat_rollups.cli.progress import say
from heat_rollups.errors import UserError


def run(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .html file to write.")],
    first: FromOption = None,
    last: ToOption = None,
    keys: KeysOption = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Add totals and network loss by a column of devices.csv.")
    ] = None,
    measurement: MeasurementOption = None,
) -> None:
    """Write one HTML file: what cannot be invoiced and why, the fleet's figures, and a page for each meter."""
    from heat_rollups.pipeline.billing.current import make_current
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep
    from heat_rollups.report.page import render_report
    from heat_rollups.report.scope import Scope
    from heat_rollups.store.replacing import replacing

    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"the report is a web page, so end the name {output} in .html; a browser can print it as PDF")
    if not output.parent.is_dir():
        raise UserError(f"there is no folder {output.parent}; make it first, or write the report somewhere else")
    if keys and by:
        raise UserError("a group's total needs all its meters, so give either --key or --by")
    project = Pipeline.open()
    daily, span = project.graph.only(DailyStep, measurement), day_span(project, first, last)
    make_current(daily)
    scope = Scope(daily, span, keys or ())
    page = render_report(scope, by).encode()
    try:
        with replacing(output) as file:
            file.write(page)
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror or error}") from error
    days = f"for {project.show_span(scope.span)}" if scope.has_figures else "but those days have no figures"
    say(f"Wrote {output}, {days}.")
    if unknown := sorted(set(scope.keys) - set(scope.meters.to_pylist())):
        say(f"These days have nothing on {', '.join(unknown)}. Check the key's spelling and letter case.")
