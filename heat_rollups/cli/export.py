import gc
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
    gc.disable()  # most of a short export is imports, which the collector would go over again and again
    from heat_rollups.cli.progress import say
    from heat_rollups.connectors.files.write import check_ending, write_table
    from heat_rollups.pipeline.export import day_span, export
    from heat_rollups.pipeline.project import Project

    check_ending(output)
    project = Project.open()
    table = export(project, what, day_span(project, first, last), keys or (), measurement, unit=unit, decimals=decimals)
    write_table(table, output, decimals=decimals)
    if not table.num_rows:
        say("There are no such rows. `heat-rollups status` shows what has been built.")
    gc.freeze()
    gc.enable()
