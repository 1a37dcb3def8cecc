"""This module assembles a project's Dagster definitions, and decides what differs between kinds of step."""

import os
import warnings
from pathlib import Path

import dagster as dg

from heat_rollups.core.time.spans import HOUR
from heat_rollups.defs.assets.asset import make_asset
from heat_rollups.defs.assets.partitions import RELOADED, Partitions
from heat_rollups.defs.automation.inbox import make_inbox_sensor
from heat_rollups.defs.automation.jobs import asset_executor, asset_job, job_name, make_refresh, make_schedule
from heat_rollups.defs.automation.lateness import lateness_definitions
from heat_rollups.defs.automation.problems import problem_definitions
from heat_rollups.defs.automation.repair import make_day_sensor, make_repair_sensor, make_source_sensor
from heat_rollups.defs.automation.sweep import make_sweep_sensor
from heat_rollups.defs.automation.upkeep import make_status_sensor
from heat_rollups.pipeline.engine.build import Watch, unwatched
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.raw import PulledRaw
from heat_rollups.pipeline.steps.windows import WindowsStep


def dagster_definitions(folder: str | os.PathLike[str], *, prefix: str = "") -> dg.Definitions:
    """Return the assets, jobs, schedules and sensors of the project in `folder`, to merge with other definitions.

    With `prefix="north"`, every name starts with `north_`, so that several projects fit in one deployment.
    """
    return build_definitions(Pipeline.open(Path(folder)), prefix=prefix)


def standalone_definitions(project: Pipeline) -> dg.Definitions:
    """Return definitions for a code location of their own, with the executor for runs started on an asset's page."""
    definitions = build_definitions(project, reloaded=RELOADED in os.environ)
    return dg.Definitions.merge(definitions, dg.Definitions(executor=asset_executor(Partitions(project))))


def build_definitions(
    project: Pipeline, watch: Watch = unwatched, *, prefix: str = "", reloaded: bool = False
) -> dg.Definitions:
    # Dagster's notes on young features are nothing that users can act on.
    for notice in (dg.BetaWarning, dg.PreviewWarning):
        warnings.filterwarnings("ignore", category=notice)
    graph, keys = project.graph, Partitions(project, prefix, reloaded=reloaded)
    sources = graph.of_kind(PulledRaw)
    days = graph.of_kind(DailyStep)
    raws = {graph.tiers(raw.measurement)[0]: raw for raw in graph.of_kind(RawStep)}

    chains = {tier: [raw, *_with_publishing(tier)] for tier, raw in raws.items()}
    chains |= {tier: _with_publishing(tier) for tier in days}
    schedules = [make_schedule(tier, steps, keys) for tier, steps in chains.items()]
    for windows in graph.of_kind(WindowsStep):
        if (raw := raws[windows]).config.every < HOUR:
            schedules.append(make_refresh(raw, chains[windows], keys, has_source=raw in sources))

    scheduled = {step for steps in chains.values() for step in steps}
    jobs = {
        step: asset_job(job_name(step), f"Builds a range of {keys.name(step.name)}.", [keys.asset(step)], keys)
        for step in graph.assets()
    }
    others = [step for step in graph.assets() if step.inputs and step not in days]
    sensors = [make_source_sensor(raw, keys, jobs[raw]) for raw in sources]
    sensors += [make_day_sensor(step, keys, jobs[step]) for step in days]
    sensors += [make_repair_sensor(step, keys, jobs[step], scheduled=step in scheduled) for step in others]
    sensors += [make_inbox_sensor(keys), make_status_sensor(keys), make_sweep_sensor(sources, keys)]
    tiers = dg.Definitions(
        assets=[make_asset(step, keys, watch) for step in graph.assets()],
        jobs=list(jobs.values()),
        schedules=schedules,
        sensors=sensors,
    )
    lateness = (lateness_definitions(raw, tier, keys) for tier, raw in raws.items())
    return dg.Definitions.merge(tiers, problem_definitions(keys), *lateness)


def _with_publishing(tier: Step) -> list[Step]:
    return [tier, *(step for step in tier.dependants if step.publishes)]
