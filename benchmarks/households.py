"""Fleets of household meters, from one file to stored tiers, beside Polars and DuckDB. Whole process.

python -m benchmarks.households [hourly] [daily] [faulty] [silence] [scale] [--format csv]
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.timing import COMMAND, START, in_turns, job, new_project, timed
from heat_rollups import read
from heat_rollups.core.time.spans import DAY, HOUR, SECOND

METERS = 20_000
PEERS = {"Polars": "polars_households", "DuckDB": "duckdb_ingest"}


def write_fleet(path: Path, meters: int, every: int, days: int, *, stray_days_before: int = 0) -> int:
    """Houses under one weather, with hot water, each read at its own second. One reading in 200 is lost."""
    rng, steps = np.random.default_rng(1), days * DAY // every
    keys, hours = pa.array([f"house-{number:06}" for number in range(meters)]), every / HOUR
    size, register = rng.lognormal(0.5, 0.5, meters), rng.uniform(1e3, 2e5, meters)
    phase, weather = (
        rng.integers(min(every, 3 * HOUR) // SECOND, size=meters),
        1 + 0.3 * np.sin(np.arange(steps) * hours / 40),
    )
    schema = pa.schema(
        {
            "time": pa.timestamp("s", "UTC"),
            "substation_id": pa.string(),
            "energy_kwh": pa.float64(),
            "supply_temp_c": pa.float64(),
        }
    )

    def readings(instant: int, sent: np.ndarray) -> pa.Table:
        columns = [instant // SECOND + phase, keys, register.round(3), rng.normal(70, 3, meters).round(1)]
        return pa.table(columns, schema.names).cast(schema).filter(sent)

    tables = [readings(START - stray_days_before * DAY, np.ones(meters, bool))] if stray_days_before else []
    count = 0
    with (pq.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter)(path, schema) as out:
        for step in range(steps):
            register += size * weather[step] * hours * rng.lognormal(0, 0.15, meters) + rng.gamma(
                0.15 * hours, 2, meters
            )
            tables.append(readings(START + step * every, (rng.random(meters) > 0.005) | (step in (0, steps - 1))))
            if sum(map(len, tables)) >= 1_000_000 or step == steps - 1:
                out.write_table(pa.concat_tables(tables))
                count, tables = count + sum(map(len, tables)), []
    return count


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def ingest(file: Path, root: Path) -> partial:
    return partial(timed, [*COMMAND, "ingest", file], root, before=lambda: new_project(root, start=None))


def beside_peers(file: Path, every: int, days: int, rounds: int) -> None:
    count, root = write_fleet(file, METERS, every, days), file.parent / "project"
    runs = {"heat-rollups": ingest(file, root)}
    for name, function in PEERS.items():
        (out := file.parent / name).mkdir()
        runs[name] = partial(timed, job("peers", function, file, out), out)
    taken = in_turns(runs, rounds)
    ours, total = taken.pop("heat-rollups"), read("monthly", project=root)["energy_sum"].sum()
    print(f"{METERS:,} meters every {every // HOUR} h for {days} days, {count:,} readings: {ours}")
    for name, theirs in taken.items():
        their_total = pd.read_parquet(file.parent / name / "daily.parquet")["energy_sum"].sum()
        np.testing.assert_allclose(total, their_total, rtol=1e-9)
        print(f"  {name} has the same total in {theirs}. We are {theirs.seconds / ours.seconds:.2f} times as fast.")
    print(f"  {megabytes(root):,.0f} MB on disk, of which raw is {megabytes(root / 'data' / 'substation_raw'):,.0f}")


def hourly(file: Path, rounds: int) -> None:
    beside_peers(file, HOUR, 31, rounds)


def daily(file: Path, rounds: int) -> None:
    beside_peers(file, DAY, 92, rounds)


def faulty(file: Path, rounds: int) -> None:
    """Take in single hours after a fortnight in which one meter in twenty has had a dropout, a spike or a swap."""
    days, file, root = 14, file.with_suffix(".parquet"), file.parent / "project"
    write_fleet(file, METERS, HOUR, days + 1)
    rows = pd.read_parquet(file)
    meter = rows["substation_id"].str[-6:].astype(int)
    hour = (rows["time"] - pd.Timestamp(START, tz="UTC")) // pd.Timedelta(HOUR)
    since_fault = hour - (48 + meter % 277)
    rows.loc[(meter % 60 == 0) & since_fault.between(0, 2), "energy_kwh"] = 0
    rows.loc[(meter % 60 == 20) & (since_fault == 0), "energy_kwh"] += 90_000
    rows.loc[(meter % 60 == 40) & (since_fault >= 0), "energy_kwh"] += 300_000
    rows[hour < 24 * days].to_parquet(file, index=False)
    print(f"{METERS:,} hourly meters, 5% of them faulty. {days} days: {ingest(file, root)()}")
    for live in range(24 * days, 24 * days + rounds):
        rows[hour == live].to_parquet(file, index=False)
        print(f"  one more hour: {timed([*COMMAND, 'ingest', file], root)}")
    sizes = (f"{folder.name} {megabytes(folder):,.0f} MB" for folder in sorted((root / "data").glob("substation_*")))
    print(f"  {', '.join(sizes)}")


def silence(file: Path, rounds: int) -> None:
    for years in (4, 12):
        write_fleet(file, 640, HOUR, 31, stray_days_before=365 * years)
        run = ingest(file, file.parent / "project")()
        print(f"640 meters, each with one reading {years} years before the rest: {run}")


def scale(file: Path, rounds: int) -> None:
    for every, days in ((HOUR, 7), (DAY, 92)):
        for meters in (METERS, 10 * METERS):
            write_fleet(file, meters, every, days)
            taken = ingest(file, file.parent / "project")()
            print(f"{meters:7,} meters every {every // HOUR:2} h for {days} days: {taken}")


def main(arguments: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (hourly, daily, faulty, silence, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    for name in options.parts or parts:
        with TemporaryDirectory() as folder:
            parts[name](Path(folder, f"readings.{options.format}"), options.rounds)


if __name__ == "__main__":
    main()
