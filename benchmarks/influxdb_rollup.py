"""The peer: hours from raw and days from hours, computed and written by InfluxDB itself, with no counter rules.

An hour's energy is what the register advanced between its own first and last readings, so the step into the next
hour is lost.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from influxdb_client import InfluxDBClient

from heat_rollups.connectors.influxdb.syntax import during
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups_tests.influx_server import Influx

QUERIES_AT_ONCE = 2  # as many as a backfill has

# Nothing stands between a filter and its aggregate, so the storage engine computes the means and counts.
# As in a task, no rows are sent back.
_FLUX_PREAMBLE = """
read = (bucket) => from(bucket: bucket) |> range(start: time(v: {start}), stop: time(v: {end}))
save = (tables=<-, name) => tables
    |> set(key: "_measurement", value: "{tier}")
    |> set(key: "_field", value: name)
    |> to(bucket: "{rolled}", timeColumn: "_start", tagColumns: ["substation_id"])
    |> filter(fn: (r) => false)
    |> yield(name: name)
"""
_FLUX_HOUR = """
raw = (field) => read(bucket: "{raw}") |> filter(fn: (r) => r._measurement == "substation" and r._field == field)
raw(field: "energy_kwh") |> increase() |> last() |> save(name: "energy_sum")
raw(field: "supply_temp_c") |> mean() |> save(name: "temp_mean")
raw(field: "supply_temp_c") |> count() |> save(name: "sample_count")
"""
_FLUX_DAY = """
hours = () => read(bucket: "{rolled}") |> filter(fn: (r) => r._measurement == "hourly")
hours() |> filter(fn: (r) => r._field == "energy_sum") |> sum() |> save(name: "energy_sum")
hours() |> filter(fn: (r) => r._field == "sample_count") |> sum() |> save(name: "sample_count")
hours()
    |> filter(fn: (r) => r._field == "temp_mean" or r._field == "sample_count")
    |> pivot(rowKey: ["_time"], columnKey: ["_field"], valueColumn: "_value")
    |> reduce(
        identity: {{total: 0.0, samples: 0}},
        fn: (r, accumulator) => ({{
            total: accumulator.total + r.temp_mean * float(v: r.sample_count),
            samples: accumulator.samples + r.sample_count,
        }}),
    )
    |> map(fn: (r) => ({{r with _value: r.total / float(v: r.samples)}}))
    |> save(name: "temp_mean")
"""

# InfluxQL cannot weight a mean, so the hours keep their sums.
_INFLUXQL_HOURS = """
SELECT spread(energy_kwh) AS energy_sum, sum(supply_temp_c) AS temp_sum, count(supply_temp_c) AS sample_count
INTO "{rolled}"..hourly FROM substation WHERE {during} GROUP BY time(1h), substation_id
"""
_INFLUXQL_DAYS = """
SELECT sum(energy_sum) AS energy_sum, sum(temp_sum) / sum(sample_count) AS temp_mean, sum(sample_count) AS sample_count
INTO daily FROM hourly WHERE {during} GROUP BY time(1d), substation_id
"""


def with_flux(influx: Influx, raw: str, rolled: str, span: Span) -> None:
    """Each run of the hourly task, then of the daily one."""
    token = influx.environment["INFLUXDB_TOKEN"]
    with InfluxDBClient(influx.url, token, org=influx.connection.org, timeout=600_000) as client:

        def run_task(script: str, tier: str, length: int) -> None:
            def run(window: Span) -> None:
                names = {"raw": raw, "rolled": rolled, "tier": tier, **window._asdict()}
                client.query_api().query((_FLUX_PREAMBLE + script).format(**names))

            _each(run, _cut(span, length))

        run_task(_FLUX_HOUR, "hourly", HOUR)
        run_task(_FLUX_DAY, "daily", DAY)


def with_influxql(influx: Influx, raw: str, rolled: str, span: Span) -> None:
    for bucket, statement, length in ((raw, _INFLUXQL_HOURS, 6 * HOUR), (rolled, _INFLUXQL_DAYS, DAY)):
        statements = [statement.format(rolled=rolled, during=during(part)) for part in _cut(span, length)]
        _each(lambda text, bucket=bucket: influx.client.query(bucket, text), statements)


def _cut(span: Span, length: int) -> list[Span]:
    return [Span(start, start + length) for start in range(span.start, span.end, length)]


def _each(work: Callable, items: Iterable) -> None:
    with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
        list(pool.map(work, items))
