"""The built-in metrics: the filter against pandas, a late reading a year back, and five years of one meter.

    python -m benchmarks.metrics [filter] [late] [long] [--meters N]

Exits non-zero on a wrong answer.
"""

import argparse
import tempfile
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.timing import COMMAND, best_time, timed
from heat_rollups.core.arrays.tables import keyed_table, values
from heat_rollups.core.time.spans import DAY, HOUR, SECOND, Span
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups.pipeline.steps.metrics.functions import exponential_filter

FIRST_DAY = date(2021, 1, 1)
START = pd.Timestamp(FIRST_DAY).value
ALPHA = 0.9
FILTER = f'\n[metrics.smooth]\ntype = "exponential_filter"\nof = "substation.supply_temp_c"\nalpha = {ALPHA}\n'


def landed_project(folder: Path, meters: int, days: int, every: int, tables: str = "") -> Pipeline:
    """The heat template, with healthy readings landed and nothing built from them."""
    write_project(folder, timezone="UTC", start=FIRST_DAY)
    with (folder / "heat_rollups.toml").open("a") as config:
        config.write(tables)
    project = Pipeline.open(folder)
    times = np.arange(START, START + days * DAY, every)
    instants, codes = np.repeat(times, meters), np.tile(np.arange(meters), len(times))
    fields = {
        "energy_kwh": (instants - START) / HOUR * 20,
        "supply_temp_c": np.random.default_rng(0).normal(70, 5, len(codes)).round(1),
    }
    readings = keyed_table(instants, codes, pa.array([f"S{meter:04}" for meter in range(meters)]), fields)
    push(project.graph.only(RawStep), [Delivery(readings)], close_day=True)
    return project


def pandas_filter(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("key")["supply_temp_c"].ewm(alpha=ALPHA, adjust=False).mean()


def filter_fleet_day(folder: Path, meters: int) -> None:
    project = landed_project(folder, meters, 1, 10 * SECOND, FILTER)
    raw = project.store.read(project.store.partitions("substation_raw"), ["time", "key", "supply_temp_c"])
    rows = raw.to_pandas()
    theirs, expected = best_time(lambda: pandas_filter(rows), 3)
    ours, (result, _) = best_time(lambda: exponential_filter(rows, None, ALPHA), 3)
    np.testing.assert_allclose(result["value"], expected.droplevel(0).sort_index(), rtol=1e-12)
    print(f"filter, {len(rows):,} readings in a frame: {ours:.3f} s, pandas {theirs:.3f} s, {theirs / ours:.1f}x")

    def pandas_job() -> None:
        files = dict.fromkeys(hour.file for hour in project.store.partitions("substation_raw") if hour.file)
        frame = pd.read_parquet([project.store.files.path(file) for file in files], columns=raw.column_names)
        frame["value"] = pandas_filter(frame).droplevel(0)
        frame[["time", "key", "value"]].to_parquet(folder / "pandas.parquet")

    # Each try has a name of its own, since rows that are stored already are not written again.
    with (folder / "heat_rollups.toml").open("a") as config:
        config.write(FILTER.replace("smooth", "again") + FILTER.replace("smooth", "once_more"))
    steps = Pipeline.open(folder).graph.steps
    unbuilt = [steps[name] for name in ("smooth", "again", "once_more")]
    ours, _ = best_time(lambda: build(unbuilt.pop(), Span(START, START + DAY)), 3)
    theirs, _ = best_time(pandas_job, 3)
    np.testing.assert_array_equal(values(export(project, "smooth"), "value"), result["value"])
    print(f"filter, from stored files to stored files: {ours:.3f} s, pandas {theirs:.3f} s, {theirs / ours:.1f}x")


def late_reading(folder: Path, meters: int) -> None:
    days = 366
    project = landed_project(folder, meters, days, HOUR)
    total = project.graph.steps["total_samples"]
    assert not catch_up([step for step in project.graph.assets() if step is not total])
    # Day by day, as the schedule builds it: with a state kept for every day, a replay has the most batches.
    for day in range(START, START + days * DAY, DAY):
        build(total, Span(day, day + DAY))
    (folder / "late.csv").write_text("time,substation_id,energy_kwh\n2021-01-01 12:30,S0000,250\n")

    ingested = timed([*COMMAND, "ingest", "late.csv"], folder)
    exported = timed([*COMMAND, "export", "total_samples", "--key", "S0000"], folder)
    assert exported.output.endswith(f",S0000,{days * 24 + 1}")
    seconds = ingested.seconds + exported.seconds
    print(f"a reading {days - 1} days late, {meters} meters, `ingest` and `export`: {seconds:.1f} s")


def long_history(folder: Path, meters: int) -> None:
    project = landed_project(folder, 1, 1720, HOUR, FILTER)
    for step in project.graph.assets()[1:]:
        seconds, errors = best_time(partial(catch_up, [step]))
        assert not errors
        print(f"one meter, {len(project.store.partitions(step.name)):6,} partitions of {step.name}: {seconds:.2f} s")


PARTS = {"filter": filter_fleet_day, "late": late_reading, "long": long_history}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--meters", type=int, default=640)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder), options.meters)


if __name__ == "__main__":
    main()
