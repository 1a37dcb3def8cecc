"""This module fetches other tasks' interval values from InfluxDB as a file, so that they come in like any other."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from heat_rollups.config.flags import split_pairs
from heat_rollups.connectors.files.columns import match_column
from heat_rollups.connectors.influxdb.source import InfluxSource
from heat_rollups.core.arrays.tables import concat
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep

_READ_AT_ONCE = 7 * DAY


def file_name(bucket: str, measurement: str) -> str:
    """Return the file name under which the import of an InfluxDB measurement is recorded."""
    return f"{quote(bucket, safe='')}.{quote(measurement, safe='')}"


def with_their_fields(raw: RawStep, options: IngestOptions) -> IngestOptions:
    """Return the options with each interval field mapped to `NAME_sum`, as in our hours, unless --column maps it."""
    if not options.interval:
        raise UserError("--bucket takes in interval values; say of which counter, with --interval FIELD")
    counters = raw.config.counters
    usual = [
        f"{each.field}={name}_sum" for name, each in counters.items() if match_column(options.interval, each.field)
    ]
    return replace(options, layout="").filled_from(IngestOptions(column=tuple(usual)))


def fetch(raw: RawStep, bucket: str, measurement: str, options: IngestOptions, stamps: Span, to: Path) -> None:
    """Write the InfluxDB points whose time lies in `stamps` to the Parquet file `to`."""
    project = raw.project
    if project.config.influxdb is None:
        raise UserError("--bucket reads from InfluxDB; add an [influxdb] table with its `url` to the configuration")
    fields = dict(split_pairs(options.column))
    tag = fields.pop(match_column(list(fields), raw.config.key) or "", raw.config.key)
    if not fields:
        raise UserError(f"--interval takes the field of one of {raw.measurement}'s counters")
    source = InfluxSource(project.config.influxdb, bucket, measurement, tag, list(fields.values()))
    first, end = source.earliest(), min(stamps.end, project.clock())
    starts = range(max(first, stamps.start), end, _READ_AT_ONCE) if first is not None else ()
    points = concat([source.read(Span(start, min(start + _READ_AT_ONCE, end))) for start in starts])
    if not points.num_rows:
        raise UserError(f"{source} has no point in those days that other tasks wrote. Nothing was changed")
    points = points.set_column(0, "time", points["time"].cast(pa.timestamp("ns", "UTC")))
    pq.write_table(points.set_column(1, tag, points["key"].cast(pa.string())), to)
