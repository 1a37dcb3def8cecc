"""The commands that give figures out: `export` and `report`."""

from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, OutputOption, ToOption
from heat_rollups.cli.progress import say
from heat_rollups.errors import UserError


def run_export(
    what: Annotated[
        str,
        typer.Argument(
            help="hourly, daily, monthly, invoices, statement, events, restatements, closes, a measurement or a metric."
        ),
    ],
    first: FromOption = None,
    last: ToOption = None,
    keys: KeysOption = None,
    measurement: MeasurementOption = None,
    decimals: Annotated[int | None, typer.Option(min=0, max=12, metavar="N", help="Round to N decimals.")] = None,
    unit: Annotated[str | None, typer.Option("--unit", metavar="UNIT", help="Such as kWh, MWh or GJ.")] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Sum by a column of devices.csv. --key then names groups."),
    ] = None,
    device_columns: Annotated[
        list[str] | None, typer.Option("--with", metavar="COLUMN", help="Add a column of devices.csv. May be repeated.")
    ] = None,
    periods: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For `statement`: a row for each line, with a key, from and to.")
    ] = None,
    compare: Annotated[
        bool,
        typer.Option("--compare", help="For `monthly` and `invoices`: add last year, the weather and like meters."),
    ] = False,
    like: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="With --compare: like meters share this column of devices.csv.")
    ] = None,
    output: OutputOption = None,
) -> None:
    """Write figures as CSV, Parquet or xlsx."""
    from heat_rollups.cli.progress import say
    from heat_rollups.connectors.files.write import check_ending, write_pieces
    from heat_rollups.pipeline.billing.tiers import other_columns
    from heat_rollups.pipeline.export import FIGURES, day_span, export_pieces
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    check_ending(output)
    project = Pipeline.open()
    span = day_span(project, first, last)
    choices = {"unit": unit, "decimals": decimals, "by": by, "device_columns": device_columns or (), "periods": periods}
    pieces = export_pieces(project, what, span, keys or (), measurement, **choices, compare=compare, like=like)
    if not write_pieces(pieces, output, decimals=decimals):
        hint = "Check the key's spelling and letter case; " if keys else ""
        say(f"There are no such rows. {hint}`heat-rollups status` shows what has been built.")
    for daily in project.graph.of_kind(DailyStep, measurement) if what in FIGURES else ():
        for older in other_columns(project.store, daily, span)[:1]:
            say(f"{project.show_span(older)} has other columns than today's, which may be empty until a backfill.")


def run_report(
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
