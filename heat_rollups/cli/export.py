from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, OutputOption, ToOption


def run(
    what: Annotated[
        str, typer.Argument(help="hourly, daily, monthly, events, restatements, a windowed measurement or a metric.")
    ],
    first: FromOption = None,
    last: ToOption = None,
    keys: KeysOption = None,
    measurement: MeasurementOption = None,
    decimals: Annotated[int | None, typer.Option(min=0, max=12, metavar="N", help="Round to N decimals.")] = None,
    unit: Annotated[str | None, typer.Option("--unit", metavar="UNIT", help="Such as kWh, MWh or GJ.")] = None,
    output: OutputOption = None,
) -> None:
    """Write figures as CSV, Parquet or xlsx."""
    from heat_rollups.cli.progress import say
    from heat_rollups.connectors.files.write import check_ending, write_pieces
    from heat_rollups.pipeline.billing.export import day_span, export_pieces
    from heat_rollups.pipeline.billing.statement import other_columns
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.cascade import DailyStep

    check_ending(output)
    project = Pipeline.open()
    span = day_span(project, first, last)
    pieces = export_pieces(project, what, span, keys or (), measurement, unit=unit, decimals=decimals)
    if not write_pieces(pieces, output, decimals=decimals):
        hint = "Check the key's spelling and letter case; " if keys else ""
        say(f"There are no such rows. {hint}`heat-rollups status` shows what has been built.")
    for daily in project.graph.of_kind(DailyStep, measurement) if what in ("hourly", "daily", "monthly") else ():
        for older in other_columns(project.store, daily, span)[:1]:
            say(f"{project.show_span(older)} has other columns than today's, which may be empty until a backfill.")
