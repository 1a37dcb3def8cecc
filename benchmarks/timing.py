"""Timing calls and whole processes, and the projects that they work on."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from heat_rollups.connectors.simulator import simulate
from heat_rollups.connectors.source import Source
from heat_rollups.core.time.spans import DAY, HOUR, SECOND, Span
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.scaffold import write_project

FIRST_DAY = date(2023, 1, 1)
START = (FIRST_DAY - date(1970, 1, 1)).days * DAY
COMMAND = [sys.executable, "-m", "heat_rollups"]

# A process inherits its parent's peak memory, so each is started from this small go-between.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Timed(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.megabytes:7,.0f} MB"


def timed(line: Sequence[object], folder: Path, *, times: int = 1, before: Callable[[], object] = tuple) -> Timed:
    """The median run of a command. `before` resets what a run has changed."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": ""}
    runs = []
    for _ in range(times):
        before()
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, line)]
        done = subprocess.run(launch, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{line} failed:\n{done.stderr}")
        output, _, figures = done.stdout.rstrip().rpartition("\n")
        seconds, megabytes = map(float, figures.split())
        runs.append(Timed(seconds, megabytes, output))
    return statistics.median_low(runs)


def in_turns(rivals: dict[Any, Callable[[], Timed]], rounds: int = 5) -> dict[Any, Timed]:
    """The median run of each. They take turns, so that a machine whose speed drifts treats them alike."""
    runs = [{name: run() for name, run in rivals.items()} for _ in range(rounds)]
    return {name: statistics.median_low(each[name] for each in runs) for name in rivals}


def best_time(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def job(module: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", f"benchmarks.{module}", *arguments]


def day(number: int) -> date:
    return FIRST_DAY + timedelta(days=number)


def fleet(meters: int = 640, every: int = 10 * SECOND, *, faults: bool = True) -> Source:
    return simulate("heat", meters=meters, seed=7, start=START, clock=time.time_ns, faults=faults, every=every)


def new_project(folder: Path, start: date | None = FIRST_DAY) -> Pipeline:
    shutil.rmtree(folder, ignore_errors=True)
    write_project(folder, timezone="UTC", start=start)
    return Pipeline.open(folder)


def landed(folder: Path, source: Source, days: int, piece: int = 6 * HOUR) -> Pipeline:
    """A project whose raw tier holds these days, with nothing built from it."""
    project = new_project(folder)
    end = START + days * DAY
    for start in range(START, end, piece):
        readings = source.read(Span(start, min(start + piece, end))).drop_columns("ingest_ts")
        push(project.graph.only(RawStep), [Delivery(readings)], close_day=start + piece >= end)
    project.store.manifest.close()
    return project


def restorer(project: Pipeline) -> Callable[[], None]:
    """What puts the project back as it is now. Files never change, so the manifest is all there is to it."""
    project.store.manifest.close()
    manifest = project.root / "data" / "manifest.sqlite"
    saved = manifest.read_bytes()

    def restore() -> None:
        project.store.manifest.close()
        for leftover in manifest.parent.glob("manifest.sqlite-*"):
            leftover.unlink()
        manifest.write_bytes(saved)
        shutil.rmtree(project.root / ".dagster", ignore_errors=True)

    return restore
