"""Running `ingest` in process, on files of made-up readings."""

import os
from contextlib import chdir
from datetime import datetime, timedelta
from unittest.mock import patch

from heat_rollups.cli import build_app, ingest
from heat_rollups_tests.fleets import records, tiers

HEADER = "time,substation_id,energy_kwh,supply_temp_c\n"
TOTAL = '[metrics.total_samples]\ntype = "running_total"\nof = "substation.sample_count"\n'


def rows(hours, key="a", first="2026-01-05", more=""):
    """Lines of a meter that uses 10 kWh an hour at 70 degrees."""
    start = datetime.fromisoformat(first)
    return "".join(f"{start + timedelta(hours=hour):%F %R},{key},{1000 + 10 * hour},70{more}\n" for hour in hours)


def run_ingest(project, *arguments, **files):
    """Saves each of `files` as NAME.csv first. Returns what the command says."""
    for name, text in files.items():
        (project.root / f"{name}.csv").write_text(text)
    said = []
    with chdir(project.root), patch.object(ingest, "say", said.append), patch.object(type(project), "open") as opened:
        opened.return_value = project
        build_app()(["ingest", *map(os.fspath, arguments)], standalone_mode=False)
    return "\n".join(map(str, said))


def whole_state(project):
    """The start, every step's partitions and how far they are complete, and the figures."""
    steps = project.graph.steps
    known = {
        name: [(part.start, part.through, part.stale) for part in project.store.partitions(name)] for name in steps
    }
    metrics = {name: records(project, name) for name in project.config.metrics}
    return {"start": project.start(), **known, **tiers(project), "metrics": metrics}


def daily_sums(project):
    return [(row["substation_id"], row["energy_sum"]) for row in records(project, "daily")]
