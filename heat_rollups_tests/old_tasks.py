"""The usual pair of Flux tasks: hourly `increase()` and mean, then a daily sum and weighted mean of those hours.

On 2.x they run as Flux. 1.x has no Flux, so there the same arithmetic is done here; tests expect the same of both.
"""

from collections import defaultdict
from itertools import pairwise

from heat_rollups.core.time.spans import DAY, HOUR

HOURLY = """
hour = (field) => from(bucket: "{raw}")
    |> range(start: time(v: {start}), stop: time(v: {end}))
    |> filter(fn: (r) => r._measurement == "substation" and r._field == field)
keep = (tables=<-, fn, name) => tables
    |> aggregateWindow(every: 1h, fn: fn, createEmpty: false)
    |> map(fn: (r) => ({{r with _measurement: "substation_hourly", _field: name}}))
    |> to(bucket: "{hourly}")
    |> yield(name: name)
hour(field: "energy_kwh") |> increase() |> keep(fn: last, name: "energy_sum")
hour(field: "supply_temp_c") |> keep(fn: mean, name: "temp_mean")
hour(field: "supply_temp_c") |> keep(fn: count, name: "sample_count")
"""
DAILY = """
day = () => from(bucket: "{hourly}")
    |> range(start: time(v: {start}), stop: time(v: {end}))
    |> filter(fn: (r) => r._measurement == "substation_hourly")
keep = (tables=<-, name) => tables
    |> map(fn: (r) => ({{r with _measurement: "substation_daily", _field: name}}))
    |> to(bucket: "{daily}", tagColumns: ["substation_id"])
    |> yield(name: name)
day() |> filter(fn: (r) => r._field == "energy_sum") |> aggregateWindow(every: 1d, fn: sum) |> keep(name: "energy_sum")
day()
    |> pivot(rowKey: ["_time"], columnKey: ["_field"], valueColumn: "_value")
    |> map(fn: (r) => ({{r with n: float(v: r.sample_count), total: r.temp_mean * float(v: r.sample_count)}}))
    |> cumulativeSum(columns: ["n", "total"])
    |> last(column: "n")
    |> map(fn: (r) => ({{substation_id: r.substation_id, _time: r._stop, _value: r.total / r.n}}))
    |> keep(name: "temp_mean")
"""


def run_old_tasks(site, start, end):
    """Each run that their schedules make after `start`, up to and including `end`."""
    for now in range(start + HOUR, end + 1, HOUR):
        _run(site, HOURLY, _hourly, now - HOUR, now)
        if now % DAY == 0:
            _run(site, DAILY, _daily, now - DAY, now)


def _run(site, script, arithmetic, start, end):
    client = site.influx.client
    if client.major != 2:
        return arithmetic(site, start, end)
    from influxdb_client import InfluxDBClient

    token = site.influx.environment["INFLUXDB_TOKEN"]
    with InfluxDBClient(site.influx.url, token, org=client.connection.org, timeout=60_000) as flux:
        return flux.query_api().query(script.format(**vars(site), start=start, end=end))


def _by_meter(points, start, end):
    found = defaultdict(list)
    for point in points:
        if start <= point["time"] < end:
            found[point["substation_id"]].append(point)
    return found.items()


def _hourly(site, start, end):
    for key, points in _by_meter(site.influx.points(site.raw, "substation"), start, end):
        energy = sum(new - old if new >= old else new for old, new in pairwise(p["energy_kwh"] for p in points))
        mean = sum(point["supply_temp_c"] for point in points) / len(points)
        fields = f"energy_sum={energy},temp_mean={mean},sample_count={len(points)}i"
        site.influx.write(site.hourly, f"substation_hourly,substation_id={key} {fields} {end}")


def _daily(site, start, end):
    for key, hours in _by_meter(site.hours(), start, end):
        mean = sum(h["temp_mean"] * h["sample_count"] for h in hours) / sum(h["sample_count"] for h in hours)
        fields = f"energy_sum={sum(hour['energy_sum'] for hour in hours)},temp_mean={mean}"
        site.influx.write(site.daily, f"substation_daily,substation_id={key} {fields} {end}")
