from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, OutputOption, ToOption


def run(
    what: Annotated[
        str, typer.Argument(help="hourly, daily, events, restatements, a windowed measurement or a metric.")
    ],
    first: FromOption = None,
    last: ToOption = None,
    keys: KeysOption = None,
    measurement: MeasurementOption = None,
    decimals: Annotated[int | None, typer.Option(min=0, max=12, metavar="N", help="Round to N decimals.")] = None,
    output: OutputOption = None,
) -> None:
    """Write figures as CSV, Parquet or xlsx."""
    from heat_rollups.cli.progress import say
    from heat_rollups.connectors.files.write import write_table
    from heat_rollups.pipeline.export import day_span, export
    from heat_rollups.pipeline.project import Project

    project = Project.open()
    table = export(project, what, day_span(project, first, last), keys or (), measurement)
    write_table(table, output, decimals=decimals)
    if not table.num_rows:
        say("There are no such rows. `heat-rollups status` shows what has been built.")
