"""A first backfill from InfluxDB, and a rebuild after a settings change, beside the same rollup inside the server.

    python -m benchmarks.influxdb [--meters 640] [--days 7] [--repeats 2]

Starts a server of its own on loopback: the `influxd` on the PATH, or the one that TEST_INFLUXD names. 2.x rolls up
with Flux, and 1.x with InfluxQL. Exits non-zero if the two rollups disagree on any meter's day.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

from benchmarks.influxdb_rollup import QUERIES_AT_ONCE, with_flux, with_influxql
from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.core.time.spans import DAY, HOUR, SECOND, Span
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups_tests.influx_server import Influx, find_influxd, run_influxd
from heat_rollups_tests.projects import HEAT, at, command, make_project

START = at("2026-01-05")
EVERY = 10 * SECOND
# The setting that is changed. It leaves out a third of the temperatures, so mending it restates every day.
MISTAKEN = HEAT.replace("valid = [1, 200]", "valid = [1, 76]")

JOBS = {
    "inside": "the rollup inside InfluxDB",
    "rebuild": "hours and days from landed raw, after a settings change",
    "command": "the same by `backfill --keep-raw`, whole process",
    "re-read": "the same by `backfill`, which reads the source again",
    "first backfill": "a first backfill of raw, hours and days",
    "drain": "only draining the same responses",
}
RATIOS = (
    ("inside", "rebuild"),
    ("inside", "command"),
    ("inside", "re-read"),
    ("inside", "first backfill"),
    ("first backfill", "drain"),
)


class Seconds(NamedTuple):
    """On a busy machine, CPU time is steadier than the clock."""

    clock: float
    our_cpu: float
    its_cpu: float


def seconds_so_far() -> np.ndarray:
    server = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return np.array([time.perf_counter(), sum(os.times()[:4]), server])


def spent(work: Callable[..., object], *arguments: object) -> Seconds:
    before = seconds_so_far()
    work(*arguments)
    return Seconds(*(seconds_so_far() - before))


def fill(influx: Influx, bucket: str, meters: int, span: Span) -> np.ndarray:
    """Clean readings. Returns, for each day and meter, the energy from each hour's last reading to the next hour."""
    chance = np.random.default_rng(0)
    registers = chance.uniform(1e5, 4e6, (meters, 1))
    between_hours = np.zeros((len(range(*span, DAY)), meters))
    for hour in range(span.start, span.end, HOUR):
        times = range(hour, hour + HOUR, EVERY)
        last = registers[:, -1:]
        registers = (last + chance.uniform(0.2, 0.6, (meters, len(times))).cumsum(axis=1)).round(3)
        if hour > span.start:
            between_hours[(hour - HOUR - span.start) // DAY] += registers[:, 0] - last[:, 0]
        temperatures = chance.normal(75, 2, registers.shape)
        lines = [
            f"substation,substation_id=sub-{meter:06} energy_kwh={energy:.3f},supply_temp_c={temperature:.2f} {instant}"
            for meter in range(meters)
            for energy, temperature, instant in zip(registers[meter], temperatures[meter], times, strict=True)
        ]
        influx.client.write(bucket, lines)
    return between_hours


def record_queries(client: InfluxClient) -> list[tuple[str | None, str]]:
    asked = []
    query_with = client.query_with

    def recording(bucket: str | None, statement: str, decode: Callable[[bytes], Any]) -> Any:
        asked.append((bucket, statement))
        return query_with(bucket, statement, decode)

    client.query_with = recording
    return asked


def drain(client: InfluxClient, queries: list[tuple[str | None, str]]) -> None:
    with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
        list(pool.map(lambda query: client.query_with(*query, len), queries))


def build_tiers(project: Pipeline, span: Span, *tiers: str) -> None:
    for tier in tiers:
        build(project.graph.steps[f"substation_{tier}"], span, force=True)


def check_agreement(project: Pipeline, points: list[dict[str, Any]], between_hours: np.ndarray) -> None:
    ours = export(project, "daily").to_pandas()
    theirs = pd.DataFrame(points).sort_values(["time", "substation_id"])
    theirs["energy_sum"] += between_hours.ravel()
    for column in ("energy_sum", "temp_mean", "sample_count"):
        np.testing.assert_allclose(ours[column], theirs[column], rtol=1e-9, err_msg=column)


def measure(influx: Influx, folder: Path, meters: int, span: Span, repeats: int) -> dict[str, Seconds]:
    """Each job's best run."""
    raw, rolled = influx.bucket(), influx.bucket("rolled")
    between_hours = fill(influx, raw, meters, span)
    while spent(time.sleep, 2).its_cpu > 0.2:
        pass  # the server is still compacting
    source = f'source = {{ type = "influxdb", bucket = "{raw}" }}\n{influx.settings()}'
    roll_up_inside = with_flux if influx.client.major == 2 else with_influxql

    def run_jobs(root: Path) -> dict[str, Seconds]:
        before = make_project(root, MISTAKEN + source)
        asked = record_queries(before.graph.steps["substation_raw"].source.client)
        seconds = {
            "first backfill": spent(build_tiers, before, span, "raw", "hourly", "daily"),
            "drain": spent(drain, influx.client, asked),
            "inside": spent(roll_up_inside, influx, raw, rolled, span),
        }
        after = make_project(root, HEAT + source)
        seconds["rebuild"] = spent(build_tiers, after, span, "hourly", "daily")
        check_agreement(after, influx.points(rolled, "daily"), between_hours)
        shutil.copy(Path(__file__).parents[1] / "dagster.yaml", root)
        days = ["--from", after.show_day(span.start), "--to", after.show_day(span.end - 1)]
        for job, body, flags in (("command", MISTAKEN, ["--keep-raw"]), ("re-read", HEAT, [])):
            make_project(root, body + source)
            seconds[job] = spent(command, root, "backfill", *days, *flags)
        return seconds

    # Imports and the loading of the compiled loops belong to neither side.
    build_tiers(make_project(folder / "warm", HEAT + source), Span(START, START + DAY), "raw", "hourly", "daily")
    runs = [run_jobs(folder / str(repeat)) for repeat in range(repeats)]
    return {job: min(run[job] for run in runs) for job in JOBS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--meters", type=int, default=640)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    binary = find_influxd() or sys.exit("influxd is not installed")
    with tempfile.TemporaryDirectory() as folder, run_influxd(binary, Path(folder)) as server:
        os.environ.update({"INFLUXDB_TOKEN": ""} | server.environment)
        influx = Influx(server)
        best = measure(influx, Path(folder), options.meters, Span(START, START + options.days * DAY), options.repeats)
        readings = options.meters * options.days * DAY // EVERY
        language = "Flux" if influx.client.major == 2 else "InfluxQL"
        print(f"InfluxDB {influx.client.version} with {language}, {readings:,} readings. The answers agree.")
    print(f"{'seconds':<58}{'clock':>8}{'our CPU':>10}{'its CPU':>10}")
    for job, label in JOBS.items():
        print(f"{label:<58}{best[job].clock:8.2f}{best[job].our_cpu:10.2f}{best[job].its_cpu:10.2f}")
    for over, under in RATIOS:
        by_clock, by_cpu = best[over].clock / best[under].clock, sum(best[over][1:]) / sum(best[under][1:])
        print(f"{over} / {under}: {by_clock:.2f} by the clock, {by_cpu:.2f} by CPU")


if __name__ == "__main__":
    main()
