"""Small projects, a clock that tests move, and readings to feed them."""

import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.arrays.tables import KEY_TYPE, values
from heat_rollups.core.time.spans import HOUR, SECOND, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep

HEAT = """
[measurements.substation]
key = "substation_id"
counters.energy = { field = "energy_kwh", unit = "kWh" }
gauges.temp = { field = "supply_temp_c", valid = [1, 200], count = "sample_count" }
"""


def at(text):
    """The instant of an ISO time, in UTC unless it has an offset."""
    moment = datetime.fromisoformat(text)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) * SECOND


class Clock:
    def __init__(self, now="2026-12-01"):
        self.now = at(now)

    def __call__(self):
        return self.now


def make_project(folder, body=HEAT, *, timezone="UTC", start="2026-01-05", clock=None):
    folder.mkdir(parents=True, exist_ok=True)
    head = f'timezone = "{timezone}"\n' + (f"start = {start}\n" if start else "")
    (folder / "heat_rollups.toml").write_text(head + body)
    return Pipeline.open(folder, clock or Clock())


def readings(time, key, **fields):
    """A table as sources give it. A key or a field may be one value for all rows."""
    time = np.asarray(time, np.int64)
    keys = pa.array([key] * len(time) if isinstance(key, str) else list(key), pa.string()).cast(KEY_TYPE)
    columns = {name: np.broadcast_to(np.asarray(column, float), len(time)).copy() for name, column in fields.items()}
    return pa.table({"time": time, "key": keys, **columns})


def build_all(project, **options):
    assert catch_up(project.graph.assets(), **options) == {}


def build_again(project, span):
    """What a backfill of less than a month builds, without Dagster."""
    for step in project.graph.assets():
        if step.grain != "month":
            build(step, span, force=True)


def deliver(project, *tables, close_day=True, build=True, measurement=None):
    """What `ingest` does with these tables."""
    raw = project.graph.only(RawStep, measurement)
    pushed = push(raw, [Delivery(table, f"{i}.csv") for i, table in enumerate(tables)], close_day=close_day)
    if build:
        build_all(project)
    return pushed


class TableSource:
    """A source whose readings a test sets. Reading a span that overlaps `broken` fails."""

    CONFIG = 'source = { type = "simulator" }\n'

    def __init__(self, project, table, measurement=None):
        self.table, self.clock = table, project.clock
        self.broken, self.keeps, self.reads = None, None, []
        project.graph.only(RawStep, measurement).source = self

    def _within(self, span):
        time = values(self.table, "time")
        oldest = span.start if self.keeps is None else max(span.start, self.clock() - self.keeps)
        return self.table.filter((time >= oldest) & (time < min(span.end, self.clock() + 1)))

    def read(self, span):
        if self.broken and not self.broken.clip(span).empty:
            raise UserError("the server is down")
        self.reads.append(span)
        return self._within(span)

    def fingerprints(self, span):
        hours = {start: self._within(Span(start, start + HOUR)) for start in range(*span, HOUR)}
        return {start: RowHasher().whole(table) for start, table in hours.items() if table.num_rows}

    def retention(self):
        return self.keeps

    def earliest(self):
        return int(values(self.table, "time").min()) if self.table.num_rows else None


def command(folder, *arguments, check=True, **options):
    """Run `heat-rollups` in a folder."""
    line = [sys.executable, "-m", "heat_rollups", *map(str, arguments)]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in done.stderr or not check, done.stderr
    assert done.returncode == 0 or not check, done.stderr
    return done
