from enum import StrEnum
from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, OutputOption, ToOption
from heat_rollups.cli.progress import say
from heat_rollups.errors import UserError


class Stamp(StrEnum):
    END = "end"
    START = "start"


def run(
    first: FromOption = None,
    last: ToOption = None,
    keys: KeysOption = None,
    measurement: MeasurementOption = None,
    bucket: Annotated[str, typer.Option(metavar="NAME", help="The old tasks' daily bucket.")] = "heat_daily",
    their_measurement: Annotated[
        str | None, typer.Option(metavar="NAME", help="Their measurement. Default: ours, with _daily after it.")
    ] = None,
    stamped: Annotated[
        Stamp, typer.Option(help="Which edge of a day their points are stamped with; aggregateWindow uses the end.")
    ] = Stamp.END,
    by_day: Annotated[bool, typer.Option("--by-day", help="A row for each day, instead of each meter.")] = False,
    output: OutputOption = None,
) -> None:
    """Set our days beside those of the old InfluxDB tasks."""
    import pyarrow as pa

    from heat_rollups.config.influxdb import InfluxTarget
    from heat_rollups.connectors.files.write import write_table
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.compare import compare
    from heat_rollups.pipeline.steps.cascade import DailyStep

    project = Pipeline.open()
    daily = project.graph.only(DailyStep, measurement)
    try:
        theirs = InfluxTarget(bucket=bucket, measurement=their_measurement or daily.name)
    except ValueError:
        raise UserError("--bucket and --their-measurement cannot be empty or hold control characters") from None
    comparison = compare(daily, theirs, day_span(project, first, last), keys or [], stamped_at_end=stamped is Stamp.END)
    frame = (comparison.days if by_day else comparison.by_meter()).rename(columns={"key": daily.key_column})
    write_table(pa.Table.from_pandas(frame, preserve_index=False), output, decimals=6)
    for line in comparison.summary():
        say(line)
