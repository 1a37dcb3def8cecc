"""The cascade beside its peers, at scale, and through each command.

python -m benchmarks.cascade [tiers] [ingest] [backfill] [live] [scale] [commands] [--days N]
"""

import argparse
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.timing import COMMAND, START, day, fleet, in_turns, job, landed, new_project, restorer, timed
from heat_rollups.connectors.source import Source
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep

PEERS = ("polars", "duckdb", "pandas")
_INGESTING = ("polars", "duckdb")  # the peers that also start from a file


def tiers(folder: Path, days: int) -> None:
    clean = landed(folder / "clean", fleet(faults=False), 2)
    timed(job("jobs", "tiers"), clean.root)
    for peer in PEERS:
        timed(job("peers", peer, clean.root / "data" / "substation_raw", folder), folder)
        check_agreement(clean, folder / "daily.parquet")

    project = landed(folder / "faulty", fleet(), days)
    readings = sum(hour.rows for hour in project.store.partitions("substation_raw"))
    print(f"Landed raw to hourly and daily, {readings:,} readings. The answers agree on clean data.")
    raw = project.root / "data" / "substation_raw"
    runs = in_turns(
        {"heat-rollups": partial(timed, job("jobs", "tiers"), project.root, before=restorer(project))}
        | {peer: partial(timed, job("peers", peer, raw, folder), folder) for peer in (*PEERS, "decode")}
    )
    print(f"  {'':14}{'the work':>10}{'whole process':>22}   ours is")
    for name, run in runs.items():
        ratio = float(run.output) / float(runs["heat-rollups"].output)
        print(f"  {name:14}{float(run.output):8.2f} s  {run}   {ratio:.2f}x")


def check_agreement(project: Pipeline, peer_days: Path) -> None:
    ours = export(project, "daily").to_pandas().sort_values(["time", "substation_id"])
    theirs = pd.read_parquet(peer_days).astype({"key": str}).sort_values(["time", "key"])
    for column in ("energy_sum", "temp_mean", "temp_min", "temp_max", "sample_count", "reading_count"):
        np.testing.assert_allclose(ours[column], theirs[column], atol=1e-5, err_msg=column)


def write_arrivals(source: Source, days: int, folder: Path) -> int:
    """readings.parquet and readings.csv, in the order in which the readings arrived."""
    kinds = {"time": pa.timestamp("s", "UTC"), "substation_id": pa.string()}
    schema = pa.schema(kinds | dict.fromkeys(("energy_kwh", "supply_temp_c"), pa.float64()))
    text_schema = schema.set(0, pa.field("time", pa.string()))
    plain, count = pyarrow.csv.WriteOptions(quoting_style="none"), 0
    with (
        pq.ParquetWriter(folder / "readings.parquet", schema) as parquet,
        pyarrow.csv.CSVWriter(folder / "readings.csv", text_schema, write_options=plain) as text,
    ):
        for start in range(START, START + days * DAY, 4 * HOUR):
            rows = source.read(Span(start, start + 4 * HOUR))
            rows = rows.take(np.argsort(values(rows, "ingest_ts"), kind="stable"))
            rows = pa.table([values(rows, "time") // SECOND, *rows.select(["key", *schema.names[2:]])], schema.names)
            parquet.write_table(rows.cast(schema))
            iso = pc.replace_substring(rows.cast(schema)["time"].cast(pa.string()), " ", "T")
            text.write_table(rows.set_column(0, "time", iso).cast(text_schema))
            count += rows.num_rows
    return count


def ingest(folder: Path, days: int) -> None:
    write_arrivals(fleet(faults=False), 1, folder)
    clean = new_project(folder / "project")
    timed([*COMMAND, "ingest", folder / "readings.csv"], clean.root)
    timed(job("peers", "polars_ingest", folder / "readings.csv", folder), folder)
    check_agreement(clean, folder / "daily.parquet")

    print(f"Ingest of {write_arrivals(fleet(), min(days, 7), folder):,} readings in one file, whole process.")
    for file in (folder / "readings.parquet", folder / "readings.csv"):
        ours = partial(timed, [*COMMAND, "ingest", file], clean.root, before=lambda: new_project(clean.root))
        peers = {peer: partial(timed, job("peers", f"{peer}_ingest", file, folder), folder) for peer in _INGESTING}
        runs = in_turns({"heat-rollups": ours} | peers)
        for name, run in runs.items():
            print(f"  {file.suffix:9} {name:14}{run}   ours is {run.seconds / runs['heat-rollups'].seconds:.2f}x")


def backfill(folder: Path, days: int) -> None:
    project = landed(folder / "project", fleet(), days)
    restore, last = restorer(project), day(days - 1)
    ours = timed([*COMMAND, "backfill", "--from", day(0), "--to", last], project.root, before=restore)
    empty = timed(job("jobs", "empty_backfill", day(0), last), project.root, before=restore)
    print(f"Backfill of {days} days through Dagster, whole process.")
    print(f"  heat-rollups {ours}   empty assets {empty}   {ours.seconds / empty.seconds:.2f} times as long")


def live(folder: Path, days: int) -> None:
    """History is hourly readings, with 40 meters that died on the first day. The live hours are the full fleet's."""
    print("The scheduled run of a live hour of 640 meters, and the slowest repair sensor's idle tick.")
    for history in (3, 3 * 365):
        project = landed(folder / "project", fleet(600, HOUR), history - 1, piece=60 * DAY)
        dead = fleet(40, HOUR).read(Span(START, START + DAY)).drop_columns("ingest_ts")
        names = pa.array([f"dead-{key}" for key in dead["key"].to_pylist()]).dictionary_encode()
        push(project.graph.only(RawStep), [Delivery(dead.set_column(1, "key", names))])
        config = project.root / "heat_rollups.toml"
        source = 'source = { type = "simulator", seed = 7 }\nkey = '
        config.write_text(config.read_text().replace("key = ", source, 1))
        now = START + history * DAY + HOUR + 10 * MINUTE
        assert catch_up(Pipeline.open(project.root, lambda now=now: now).graph.assets(), patient=True) == {}
        tick, first, run = map(float, timed(job("jobs", "live", now), project.root).output.split())
        print(
            f"  {history:5} days of history: tick {tick:.3f} s; run {run:.3f} s, or {first:.2f} s as a process's first"
        )


def scale(folder: Path, days: int) -> None:
    print("A week of landed raw to hourly and daily, for larger fleets.")
    for every, fleets in ((10, (640, 6400)), (3600, (640, 10_000, 100_000))):
        projects = {n: landed(folder / str(n), fleet(n, every * SECOND), 7, piece=2 * HOUR) for n in fleets}
        tiers_of = partial(timed, job("jobs", "tiers"))
        runs = in_turns({n: partial(tiers_of, each.root, before=restorer(each)) for n, each in projects.items()})
        for meters, run in runs.items():
            seconds = float(run.output)
            growth = f"{seconds / float(runs[640].output):5.1f} times as long as 640"
            print(f"  {meters:7,} meters, {every:4} s apart: {seconds:6.2f} s, {growth}; process {run}")


def commands(folder: Path, days: int) -> None:
    """In an order in which each has work to do. The small project is the shortest that has a month to close."""
    small = landed(folder / "small", fleet(1, HOUR), 32, piece=60 * DAY)
    large = landed(folder / "large", fleet(640, HOUR), 365, piece=60 * DAY)
    month = f"{day(0):%Y-%m}"
    late = folder / "late.csv"
    late.write_text(f"time,substation_id,supply_temp_c\n{day(1)}T12:34Z,sub-0001,70\n")
    lines = [
        ["repair"],
        ["--help"],
        ["status"],
        ["ingest", late],
        ["export", "daily"],
        ["export", "monthly", "-o", folder / "months.xlsx"],
        ["export", "daily", "-o", folder / "days.xlsx"],
        ["export", "hourly", "--key", "sub-0001"],
        ["export", "events"],
        ["review"],
        ["explain", "sub-0001", day(1)],
        ["export", "statement"],
        ["close", month],
        ["reopen", month],
        ["report", "-o", folder / "report.html"],
        ["verify"],
        ["backup", folder / "backup"],
        ["backfill", "--from", day(1), "--to", day(1)],
        ["forget", "sub-0001", "--yes"],
    ]
    print(f"Commands, whole process.{'1 meter, 32 days':>29}{'640 meters, 365 days':>24}")
    for line in lines:
        times = [
            timed([*COMMAND, *line], project.root, before=lambda: shutil.rmtree(folder / "backup", ignore_errors=True))
            for project in (small, large)
        ]
        print(f"  {' '.join(word for word in line[:3] if isinstance(word, str)):30}{times[0]}    {times[1]}")


def main(arguments: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (tiers, ingest, backfill, live, scale, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--days", type=int, default=30)
    options = parser.parse_args(arguments)
    for name in options.parts or parts:
        with TemporaryDirectory() as folder:
            parts[name](Path(folder), options.days)


if __name__ == "__main__":
    main()
