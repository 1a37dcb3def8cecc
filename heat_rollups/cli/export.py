from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, OutputOption, ToOption


def run(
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
