"""Under `heat-rollups serve`: a scheduled hour from InfluxDB to published, and a late file to the corrected day.

    python -m benchmarks.daemon

Starts a server of its own on loopback, as the influxdb benchmark does. It follows the real clock, so it takes minutes.
"""

import os
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg

from benchmarks.influxdb import fill
from heat_rollups.connectors.simulator import simulate
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.billing.export import export
from heat_rollups.pipeline.engine.catch_up import catch_up
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.push import Delivery, push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.influx_server import Influx, find_influxd, run_influxd
from heat_rollups_tests.serving import serving, wait_for

LEAD = 2 * MINUTE  # to prepare the project and start the daemon


def prepare(folder: Path, influx: Influx) -> tuple[Pipeline, Span, Span]:
    """A project with one old fleet day, and an offset that makes its next hour due shortly. Returns both spans."""
    due_at = time.time_ns() + LEAD
    hour = Span(due_at // HOUR * HOUR - HOUR, due_at // HOUR * HOUR)
    day = Span(hour.start // DAY * DAY - 2 * DAY, hour.start // DAY * DAY - DAY)
    write_project(
        folder, timezone="UTC", start=datetime.fromtimestamp(day.start / SECOND, UTC).date(), influxdb=influx.url
    )
    path = folder / "heat_rollups.toml"
    config = path.read_text().replace('"5m"', f'"{due_at % HOUR // SECOND}s"').replace('"45m"', '"1h"')
    buckets = {name: influx.bucket(name) for name in ("heat_raw", "heat_hourly", "heat_daily")}
    for name, bucket in buckets.items():
        config = config.replace(f'"{name}"', f'"{bucket}"')
    path.write_text(
        config.replace('# org = "your-org"', f'org = "{influx.connection.org}"' if influx.connection.org else "")
    )
    fill(influx, buckets["heat_raw"], 640, Span(hour.start - HOUR, hour.end + HOUR))

    project = Pipeline.open(folder)
    old = simulate("heat", meters=640, seed=1, start=day.start, clock=time.time_ns, faults=False)
    push(project.graph.only(RawStep), [Delivery(old.read(day))])
    assert catch_up(project.graph.assets(), patient=True) == {}
    return project, hour, day


def main() -> None:
    binary = find_influxd() or sys.exit("influxd is not installed")
    with TemporaryDirectory() as scratch, run_influxd(binary, Path(scratch)) as server:
        os.environ.update({"INFLUXDB_TOKEN": "", "PYTHONDONTWRITEBYTECODE": ""} | server.environment)
        project, hour, day = prepare(Path(scratch, "project"), Influx(server))
        with serving(project.root), open_instance(project) as instance:
            done = dg.RunsFilter(job_name="substation_hourly_job", statuses=[dg.DagsterRunStatus.SUCCESS])
            [run] = wait_for(lambda: instance.get_run_records(done), "the scheduled run", 400)
            assert project.store.partitions("substation_hourly_published", hour)[0].rows == 640
            # The run starts in the offset's minute and waits out its seconds, which is no work.
            began = max(run.start_time or 0, (hour.end + project.graph.only(RawStep).offset) / SECOND)
            live = (run.end_time or 0) - began

            def highest() -> float:
                return max(export(project, "daily", day)["temp_max"].to_pylist())

            began = time.time()
            late = f"time,substation_id,supply_temp_c\n{project.show(day.start)}:00.5,sub-0001,150\n"
            (project.root / "inbox" / "late.csv").write_text(late)
            wait_for(lambda: highest() == 150, "the corrected day")
            repaired = time.time() - began
    print(f"A live hour of 640 meters, from the run's start to published: {live:.1f} s")
    print(f"From a late file in inbox/ to the corrected day: {repaired:.0f} s")


if __name__ == "__main__":
    main()
