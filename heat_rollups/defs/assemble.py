"""The one builder of a project's Dagster definitions."""

import warnings

import dagster as dg

from heat_rollups.core.time.spans import HOUR
from heat_rollups.defs.assets.asset import make_asset
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.automation.alerts import make_alert_sensor
from heat_rollups.defs.automation.inbox import make_inbox_sensor
from heat_rollups.defs.automation.lateness import lateness_definitions
from heat_rollups.defs.automation.repair import make_job, make_repair_sensor
from heat_rollups.defs.automation.schedules import make_refresh, make_schedule
from heat_rollups.defs.automation.upkeep import make_status_sensor, make_sweep_sensor
from heat_rollups.pipeline.engine.catch_up import Watch, unwatched
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.windows import WindowsStep


def build_definitions(project: Pipeline, watch: Watch = unwatched) -> dg.Definitions:
    # Dagster's minor version is pinned, so its notes on young features are nothing that users can act on.
    for notice in (dg.BetaWarning, dg.PreviewWarning):
        warnings.filterwarnings("ignore", category=notice)
    graph, keys = project.graph, Partitions(project)
    chains = _scheduled_chains(project)
    schedules = [make_schedule(name, steps, keys) for name, steps in chains.items()]
    for windows in graph.of_kind(WindowsStep):
        raw = graph.only(RawStep, windows.measurement)
        if raw.config.every < HOUR:
            schedules.append(make_refresh(raw, chains[windows.name]))

    scheduled = {step for steps in chains.values() for step in steps}
    jobs = {step: make_job(step) for step in graph.assets()}
    sensors = [
        make_repair_sensor(step, keys, job, scheduled=step in scheduled)
        for step, job in jobs.items()
        if not isinstance(step, RawStep) or step.pulled
    ]
    sensors += [make_inbox_sensor(project), make_alert_sensor(project)]
    sensors += [make_status_sensor(project, keys), make_sweep_sensor(project, keys)]
    tiers = dg.Definitions(
        assets=[make_asset(step, keys, watch) for step in graph.assets()],
        jobs=list(jobs.values()),
        schedules=schedules,
        sensors=sensors,
        executor=_executor(project),
    )
    first_tiers = [step for step in graph.assets() if isinstance(step, HourlyStep | WindowsStep)]
    lateness = [lateness_definitions(graph.only(RawStep, tier.measurement), tier) for tier in first_tiers]
    return dg.Definitions.merge(tiers, *lateness)


def _executor(project: Pipeline) -> dg.ExecutorDefinition:
    if not project.config.workers:
        return dg.in_process_executor
    project.workers()  # says what is missing before the import can fail
    from heat_rollups.defs.cluster.executor import make_executor

    return make_executor(project)


def _scheduled_chains(project: Pipeline) -> dict[str, list[Step]]:
    """By tier, the steps that one scheduled run builds: raw with the hours, the tier, and its publishing."""
    chains = {}
    for tier in project.graph.assets():
        if isinstance(tier, HourlyStep | DailyStep | WindowsStep):
            raw = project.graph.only(RawStep, tier.measurement)
            landing: list[Step] = [raw] if tier.grain == "hour" else []
            chains[tier.name] = [*landing, tier, *(step for step in tier.dependants if step.publishes)]
    return chains
