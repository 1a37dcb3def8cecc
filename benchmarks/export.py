"""How long `heat-rollups export` takes for a year of 640 substations, in a store with a file for each day."""

import resource
import subprocess
import sys
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from heat_rollups.core.spans import Span
from heat_rollups.core.tables import keyed_table
from heat_rollups.pipeline.project import Project
from heat_rollups.pipeline.scaffold import write_project
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition

METERS = 640
RUNS = 5
EXPORTS = [
    "daily -o out.csv",
    "daily --unit MWh --decimals 3 -o out.csv",
    "daily -o out.parquet",
    "monthly -o out.xlsx",
]


def write_year(project: Project) -> None:
    """Random figures with all their digits, which are the slowest to write."""
    daily, rng = project.graph.only(DailyStep), np.random.default_rng(1)
    names = pa.array([f"S-{meter:03}" for meter in range(METERS)])
    edges = project.calendar.edges("day", project.calendar.days(date(2025, 1, 1), date(2025, 12, 31))).tolist()
    for day in map(Span, edges, edges[1:]):
        columns: dict[str, np.ndarray] = {name: rng.uniform(1, 1000, METERS) for name in daily.tier.stored()}
        columns |= {name: np.full(METERS, 8640) for name in columns if name.endswith("_count")}
        columns["final"] = np.ones(METERS, bool)
        rows = keyed_table(np.full(METERS, day.start), np.arange(METERS), names, columns)
        drafts = [Partition(daily.name, day.start, day.end, day.end)]
        project.store.change(partial(Edit.write, drafts=drafts, table=rows, row_edges=np.array([0, METERS]), stored={}))


def cpu_seconds(folder: Path, arguments: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "heat_rollups", "export", *arguments.split()], cwd=folder, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder, timezone="Europe/Copenhagen", start=date(2025, 1, 1))
        write_year(Project.open(folder))
        for arguments in EXPORTS:
            seconds = [cpu_seconds(folder, arguments) for _ in range(RUNS)]
            print(f"export {arguments}: median {np.median(seconds):.2f} s of CPU, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
