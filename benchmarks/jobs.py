"""Our side of the benchmarks that are no command. Each runs in a project's folder, and prints its seconds.

python -m benchmarks.jobs NAME [ARGUMENT...]
"""

import statistics
import sys
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from heat_rollups.core.time.spans import HOUR, MINUTE, Span


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def tiers() -> None:
    """From landed raw to hourly and daily, after the imports and the loading of the compiled loops."""
    from benchmarks.timing import fleet, landed
    from heat_rollups.pipeline.engine.build import catch_up
    from heat_rollups.pipeline.graph import Pipeline

    def build(project: Pipeline) -> None:
        assert catch_up([project.graph.steps[f"substation_{tier}"] for tier in ("hourly", "daily")]) == {}

    with TemporaryDirectory() as folder:
        build(landed(Path(folder), fleet(2, MINUTE), 1))
    print(seconds(lambda: build(Pipeline.open())))


def empty_backfill(first: str, last: str) -> None:
    """The runs that `backfill` makes, of assets that do nothing."""
    import dagster as dg

    from heat_rollups.defs.assets.event_log import events_kept_open
    from heat_rollups.defs.assets.partitions import PARTITIONS_PER_RUN, Partitions
    from heat_rollups.defs.backfill import QUIET
    from heat_rollups.defs.cluster.storage import open_instance
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    keys, span = Partitions(project), project.calendar.days(date.fromisoformat(first), date.fromisoformat(last))
    with open_instance(project) as instance:
        for step in project.graph.assets():
            policy = dg.BackfillPolicy.multi_run(PARTITIONS_PER_RUN[step.grain])

            @dg.asset(name=step.name, partitions_def=keys.by_grain[step.grain], backfill_policy=policy)
            def empty() -> None:
                pass

            job = dg.Definitions([empty], jobs=[dg.define_asset_job("empty_job")]).resolve_job_def("empty_job")
            for run in keys.runs(step, span):
                with events_kept_open(instance, run_id := str(uuid4())):
                    assert job.execute_in_process(QUIET, instance, tags=keys.tags(step, run), run_id=run_id).success


def live(now: str) -> None:
    """The medians of an idle tick of the slowest sensor, and of the scheduled run of each of the next hours."""
    import dagster as dg

    from heat_rollups.defs.assemble import build_definitions
    from heat_rollups.defs.assets.partitions import Partitions
    from heat_rollups.defs.assets.runs import REPAIR_TAG
    from heat_rollups.defs.backfill import QUIET
    from heat_rollups.defs.cluster.storage import open_instance
    from heat_rollups.pipeline.graph import Pipeline

    clock = [int(now)]
    project = Pipeline.open(clock=lambda: clock[0])
    defs, keys, hourly = build_definitions(project), Partitions(project), project.graph.steps["substation_hourly"]
    with open_instance(project) as instance:

        def tick(sensor: Any) -> float:
            context = dg.build_sensor_context(instance=instance, definitions=defs)
            return statistics.median(seconds(lambda: sensor.evaluate_tick(context)) for _ in range(3))

        def hour() -> None:
            clock[0] += HOUR
            ended = Span(clock[0] - HOUR - 10 * MINUTE, clock[0] - 10 * MINUTE)
            run = defs.resolve_job_def("substation_hourly_job").execute_in_process
            assert run(QUIET, instance, tags=keys.tags(hourly, ended) | {REPAIR_TAG: "true"}).success

        sensors = [
            each for each in defs.get_repository_def().sensor_defs if each.name.endswith(("repair", "completion"))
        ]
        slowest_tick = max(map(tick, sensors))
        first, *others = (seconds(hour) for _ in range(12))
        print(slowest_tick, first, statistics.median(others))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
