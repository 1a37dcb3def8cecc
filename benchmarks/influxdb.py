"""Reading from InfluxDB against what the server can deliver, and rebuilding against rolling up inside it.

    python -m benchmarks.influxdb [--meters 640] [--days 7] [--repeats 3]

Starts a server of its own on loopback: the `influxd` on the PATH, or the one that TEST_INFLUXD names.
Exits non-zero if the two rollups disagree on any meter's day.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.connectors.influxdb.syntax import during
from heat_rollups.core.spans import DAY, HOUR, SECOND, Span
from heat_rollups.pipeline.build import build
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.project import Project
from heat_rollups_tests.influx_server import Influx, find_influxd, run_influxd
from heat_rollups_tests.projects import HEAT, at, make_project

START = at("2026-01-05")
EVERY = 10 * SECOND
READERS = 2  # as many as a backfill has


def fill(influx: Influx, bucket: str, meters: int, span: Span) -> None:
    chance = np.random.default_rng(0)
    registers = chance.uniform(1e5, 4e6, (meters, 1))
    for hour in range(span.start, span.end, HOUR):
        times = range(hour, hour + HOUR, EVERY)
        registers = registers[:, -1:] + chance.uniform(0.2, 0.6, (meters, len(times))).cumsum(axis=1)
        temperatures = chance.normal(75, 2, registers.shape)
        lines = [
            f"substation,substation_id=sub-{meter:04} energy_kwh={energy:.3f},supply_temp_c={temperature:.2f} {instant}"
            for meter in range(meters)
            for energy, temperature, instant in zip(registers[meter], temperatures[meter], times, strict=True)
        ]
        influx.client.write(bucket, lines)


def record_queries(client: InfluxClient) -> list[tuple[str | None, str]]:
    asked = []
    query_with = client.query_with

    def recording(bucket: str | None, statement: str, decode: Callable[[bytes], Any]) -> Any:
        asked.append((bucket, statement))
        return query_with(bucket, statement, decode)

    client.query_with = recording
    return asked


def drain(client: InfluxClient, queries: list[tuple[str | None, str]]) -> None:
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(lambda query: client.query_with(*query, len), queries))


def build_tiers(project: Project, span: Span, *tiers: str) -> None:
    for tier in tiers:
        build(project.graph.steps[f"substation_{tier}"], span, force=True)


def roll_up_inside(client: InfluxClient, bucket: str, span: Span) -> dict[tuple[str, int], tuple[float, int]]:
    """Hours, then days from hours, with no counter rules: less work than ours. Returns each day's mean and count."""
    hourly = (
        "spread(energy_kwh) AS energy, mean(supply_temp_c) AS mean, min(supply_temp_c) AS min, "
        "max(supply_temp_c) AS max, count(supply_temp_c) AS n"
    )

    def hours_of(start: int) -> list[Any]:
        where = during(Span(start, min(start + 6 * HOUR, span.end)))
        return client.query(bucket, f"SELECT {hourly} FROM substation WHERE {where} GROUP BY time(1h), substation_id")

    with ThreadPoolExecutor(READERS) as pool:
        answers = list(pool.map(hours_of, range(span.start, span.end, 6 * HOUR)))
    totals: dict[tuple[str, int], tuple[float, int]] = {}
    for series in (series for answer in answers for series in answer):
        for instant, _, mean, _, _, count in series.rows:
            place = (series.tags["substation_id"], instant - instant % DAY)
            total, samples = totals.get(place, (0, 0))
            totals[place] = (total + mean * count, samples + count)
    return {place: (total / samples, samples) for place, (total, samples) in totals.items()}


def require_agreement(project: Project, theirs: dict[tuple[str, int], tuple[float, int]]) -> None:
    days = export(project, "daily")
    for row in days.set_column(0, "time", days["time"].cast("int64")).to_pylist():
        mean, samples = theirs[row["substation_id"], row["time"]]
        if abs(mean - row["temp_mean"]) > 1e-9 or samples != row["sample_count"]:
            sys.exit(f"the rollups disagree on {row}")


def cpu_seconds() -> np.ndarray:
    """Of this process, and of the server. On a busy machine they are steadier than the clock."""
    return np.array([time.process_time(), sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())])


def measure(influx: Influx, folder: Path, meters: int, span: Span, repeats: int) -> dict[str, list[tuple[float, ...]]]:
    bucket = influx.bucket()
    fill(influx, bucket, meters, span)
    config = f'{HEAT}source = {{ type = "influxdb", bucket = "{bucket}" }}\n{influx.settings()}'
    # Imports, compilation and the server's cold caches belong to neither side.
    build_tiers(make_project(folder / "warm", config), span, "raw", "hourly", "daily")
    seconds: dict[str, list[tuple[float, ...]]] = {}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        start, cpu = time.perf_counter(), cpu_seconds()
        result = work()
        seconds.setdefault(name, []).append((time.perf_counter() - start, *(cpu_seconds() - cpu)))
        return result

    for repeat in range(repeats):
        project = make_project(folder / str(repeat), config)
        asked = record_queries(project.graph.steps["substation_raw"].source.client)
        timed("backfill", partial(build_tiers, project, span, "raw", "hourly", "daily"))
        timed("drain", partial(drain, influx.client, asked))
        timed("drain readings", partial(drain, influx.client, [query for query in asked if "count(" not in query[1]]))
        timed("rebuild", partial(build_tiers, project, span, "hourly", "daily"))
        require_agreement(project, timed("inside", partial(roll_up_inside, influx.client, bucket, span)))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--meters", type=int, default=640)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    binary = find_influxd() or sys.exit("influxd is not installed")
    with tempfile.TemporaryDirectory() as folder, run_influxd(binary, Path(folder)) as server:
        os.environ.update({"INFLUXDB_TOKEN": ""} | server.environment)
        influx = Influx(server)
        span = Span(START, START + options.days * DAY)
        runs = measure(influx, Path(folder), options.meters, span, options.repeats)
        print(f"InfluxDB {influx.client.version}, {options.meters * options.days * DAY // EVERY:,} readings")
    best = {name: min(seconds) for name, seconds in runs.items()}
    print(f"{'seconds':<44}{'clock':>8}{'our CPU':>10}{'its CPU':>10}")
    for name, label in (
        ("backfill", "first backfill of raw, hours and days"),
        ("drain", "draining the same responses"),
        ("drain readings", "draining them without the fingerprints"),
        ("rebuild", "rebuilding hours and days from landed raw"),
        ("inside", "the rollup as queries inside InfluxDB"),
    ):
        print(f"{label:<44}{best[name][0]:8.2f}{best[name][1]:10.2f}{best[name][2]:10.2f}")
    for over, under, goal in (
        ("backfill", "drain", " (goal: at most 1.25)"),
        ("backfill", "drain readings", ""),
        ("inside", "rebuild", " (goal: 10 or more)"),
    ):
        by_clock, by_cpu = best[over][0] / best[under][0], sum(best[over][1:]) / sum(best[under][1:])
        print(f"{over} / {under}: {by_clock:.2f} by the clock, {by_cpu:.2f} by CPU{goal}")


if __name__ == "__main__":
    main()
