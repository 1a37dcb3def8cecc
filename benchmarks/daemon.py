"""Under `heat-rollups serve`: a scheduled hour from InfluxDB to published, and late files to the corrected day.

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
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.influx_server import Influx, find_influxd, run_influxd
from heat_rollups_tests.serving import serving, wait_for

LEAD = 2 * MINUTE  # to prepare the project and start the daemon
ROUNDS = 5
LAYOUTS = """
[layouts.logger]
header = ["Stamp", "Meter", "Heat (MWh)"]
column = ["time=Stamp", "substation_id=Meter", "energy_kwh=Heat (MWh)"]

[layouts.scada]
header = ["time", "wide-1", "wide-2"]
wide = ["energy_kwh"]

[layouts.portal]
header = ["Until", "Used", "Unit"]
file_name = "portal/{key}_*.csv"
column = ["time=Until", "energy_kwh=Used"]
interval = ["energy_kwh"]
stamped = "end"
"""


def vendors_files(project: Pipeline, day: Span, rate: int) -> dict[str, str]:
    """By name, three vendors' files, in which four meters use `rate` kWh in each hour of the day."""
    hours = [(hour, project.calendar.local(day.start + hour * HOUR)) for hour in range(25)]
    logger = (
        f"{time:%d.%m.%Y %R};logger-1;{100 + rate * hour / 1000:.4f}\n".replace(";100.", ";100,")
        for hour, time in hours
    )
    scada = (f"{time:%F %R},{5000 + rate * hour},{7000 + rate * hour}\n" for hour, time in hours)
    portal = (f"{time:%F %R},{1000 * rate},Wh\n" for _, time in hours[1:])
    return {
        f"logger_{rate}.csv": "Stamp;Meter;Heat (MWh)\n" + "".join(logger),
        f"scada_{rate}.csv": "time,wide-1,wide-2\n" + "".join(scada),
        f"portal/portal-1_{rate}.csv": "Until,Used,Unit\n" + "".join(portal),
    }


def seconds_to_corrected_day(project: Pipeline, day: Span, rate: int) -> float:
    def is_corrected() -> bool:
        # The store is read as it is, since `export` may build what is due.
        rows = stored(project.graph.only(DailyStep), day, ["logger-1", "wide-1", "wide-2", "portal-1"], ["energy_sum"])
        return rows.num_rows == 4 and {round(used) for used in rows["energy_sum"].to_pylist()} == {24 * rate}

    (project.root / "inbox" / "portal").mkdir(exist_ok=True)
    for name, text in vendors_files(project, day, rate).items():
        (project.root / "inbox" / name).write_text(text)
    began = time.time()
    wait_for(is_corrected, "the corrected day")
    return time.time() - began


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
        + LAYOUTS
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

            repaired = []
            for rate in range(10, 10 + ROUNDS):
                time.sleep(rate)  # so that the files come at different moments between two ticks
                repaired.append(seconds_to_corrected_day(project, day, rate))
    print(f"A live hour of 640 meters, from the run's start to published: {live:.1f} s")
    print(f"From three vendors' files in inbox/ to the corrected day: {', '.join(f'{s:.1f}' for s in repaired)} s")


if __name__ == "__main__":
    main()
