"""The commands that ask InfluxDB: `check` and `compare`."""

import sys
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.options import FromOption, KeysOption, MeasurementOption, OutputOption, ToOption
from heat_rollups.cli.progress import say
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    from heat_rollups.connectors.influxdb.source import InfluxSource
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep


def run_check(
    create: Annotated[
        bool, typer.Option("--create-buckets", help="Create missing output buckets without asking.")
    ] = False,
) -> None:
    """Check the configuration against the InfluxDB server."""
    from heat_rollups.connectors.influxdb import catalog
    from heat_rollups.connectors.influxdb.client import InfluxClient
    from heat_rollups.connectors.influxdb.source import InfluxSource
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep
    from heat_rollups.pipeline.steps.raw import PulledRaw

    project = Pipeline.open()
    graph, connection = project.graph, project.config.influxdb
    if connection is None:
        print("ok       the configuration is valid; it names no InfluxDB server")
        return
    client = InfluxClient(connection.model_copy(update={"retries": 0}))
    catalog.databases(client)
    print(f"ok       {client.product} at {connection.url}")
    sources = [raw.source for raw in graph.of_kind(PulledRaw)]
    checks = [partial(_check_source, project, source) for source in sources if isinstance(source, InfluxSource)]
    checks += [partial(_check_target, step, create) for step in graph.of_kind(PublishStep)]
    if problems := sum(not _passes(check) for check in checks):
        raise UserError(f"{problems} of {len(checks)} checks found a problem")


def _passes(check: Callable[[], str]) -> bool:
    try:
        print(f"ok       {check()}", flush=True)
    except UserError as error:
        print(f"problem  {error}", flush=True)
        return False
    return True


def _check_source(project: "Pipeline", source: "InfluxSource") -> str:
    earliest = source.earliest() if source.check_names(every_field=True) else None
    held = "it has no readings yet" if earliest is None else f"readings from {project.show(earliest)}"
    return f"reads {source}: {held}, kept {_how_long(source.retention())}"


def _check_target(step: "PublishStep", create: bool) -> str:
    from heat_rollups.connectors.influxdb import catalog
    from heat_rollups.core.words import list_names

    client, bucket = step.sink.client, step.sink.bucket
    created = False
    if not catalog.find_policy(client, bucket):
        question = f"There is no bucket {bucket!r} to publish to. Create it, keeping its points for ever?"
        if not (create or (sys.stdin.isatty() and typer.confirm(question, err=True))):
            raise UserError(
                f"InfluxDB has no bucket {bucket!r} to publish to that these credentials can read. It has: "
                f"{list_names(catalog.buckets(client))}. `heat-rollups check --create-buckets` creates it."
            )
        catalog.create_bucket(client, bucket)
        created = True
    client.require_write_access(bucket)
    step.require_free()
    kept = f"{'created, ' if created else ''}kept {_how_long(catalog.retention(client, bucket))}"
    return f"publishes {step.inputs[0].name} to {step.sink}: {kept}"


def _how_long(retention: int | None) -> str:
    from heat_rollups.config.fields import format_duration

    return f"for {format_duration(retention)}" if retention else "for ever"


class Stamp(StrEnum):
    END = "end"
    START = "start"


def run_compare(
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
