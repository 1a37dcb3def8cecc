"""The sensor that turns failed runs and failed checks into incidents, and sends their alerts."""

import json
import time
from collections.abc import Iterable
from typing import Any

import dagster as dg

from heat_rollups.defs.assets.checks import HELD, trouble
from heat_rollups.defs.assets.outcomes import is_refusal, new_endings, reason
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import is_own, work_of
from heat_rollups.defs.automation.schedules import refresh_op_name
from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.engine.failures import failing
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.checks import checks_of

_Event = dg.DagsterEventType
_ENDINGS = (_Event.RUN_SUCCESS, _Event.RUN_FAILURE)
_TIME_TO_RELOAD_S = 300
_FIRST_LOOK_BACK_S = 3600


def make_alert_sensor(keys: Partitions) -> dg.SensorDefinition:
    project = keys.project

    @dg.sensor(
        name=keys.name("alerts"),
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Sends one alert when this project's runs or checks begin to fail, and no more until they recover.",
    )
    def send_alerts(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        assert context.repository_def
        instance, cursor = context.instance, json.loads(context.cursor or "{}")
        for run, ending in new_endings(instance, _ENDINGS, cursor, look_back_s=_FIRST_LOOK_BACK_S):
            _follow_run(instance, keys, run, ending)
        _follow_first_day(keys, cursor)
        context.update_cursor(json.dumps(cursor))
        _follow_checks(instance, keys, context.repository_def.asset_graph.asset_check_keys)
        for problem in (problems := alerts.deliver(project)):
            context.log.warning(problem)
        return dg.SkipReason("; ".join([f"Open incidents: {len(alerts.open_incidents(project))}", *problems]))

    return send_alerts


def latest_evaluation(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey
) -> tuple[dg.AssetCheckEvaluation | None, float]:
    """With the time that it was recorded. None if there is none, or a newer one is under way."""
    record = instance.get_latest_asset_check_evaluation_record(check)
    evaluation = record.event.get_dagster_event().event_specific_data if record and record.event else None
    if record and isinstance(evaluation, dg.AssetCheckEvaluation):
        return evaluation, record.create_timestamp
    return None, 0


def _follow_run(instance: dg.DagsterInstance, keys: Partitions, run: dg.DagsterRun, ending: dg.DagsterEvent) -> None:
    """An incident belongs to an op, which for an asset has the asset's name, whichever job ran it."""
    project = keys.project
    if ending.is_job_success and not any(name.startswith("run/") for name in alerts.open_incidents(project)):
        return
    own, assets = is_own(instance, run, keys), {step.name for step in work_of(instance, run, keys)}
    if not own and not assets:
        return
    latest = {op: event for op, event in _latest_events(instance, keys, run).items() if own or op in assets}
    succeeded = [op for op, event in latest.items() if event.is_step_success]
    for name in (name for op in succeeded for name in [op, *_refreshed_by(project, op)]):
        if not _still_failing(project, name):
            alerts.resolve(project, f"run/{name}")
    failed = {op: event if event.is_step_failure else ending for op, event in latest.items() if op not in succeeded}
    job = keys.own_name(run.job_name) or run.job_name
    if own and (ending.is_job_success or failed):
        alerts.resolve(project, f"run/{job}")
    elif own:
        failed = {job: ending}
    # Whoever asked for what cannot be built sees the refusal, and there is nothing to mend.
    for op, failure in ((op, failure) for op, failure in failed.items() if not is_refusal(failure)):
        for name in [asset for asset in _refreshed_by(project, op) if _still_failing(project, asset)] or [op]:
            text = f"Run {run.run_id}: {reason(failure)}"
            alerts.open_incident(project, f"run/{name}", f"A run of {keys.name(name)} failed", text)


def _latest_events(instance: dg.DagsterInstance, keys: Partitions, run: dg.DagsterRun) -> dict[str, dg.DagsterEvent]:
    """By op, how far it came."""
    logged = instance.all_logs(run.run_id, {_Event.STEP_START, _Event.STEP_SUCCESS, _Event.STEP_FAILURE})
    return {keys.own_name(entry.step_key or ""): entry.get_dagster_event() for entry in logged}


def _follow_first_day(keys: Partitions, cursor: dict[str, Any]) -> None:
    """`serve` reloads the definitions when the first day moves. Under any other Dagster, a person has to."""
    if not keys.outgrown():
        if cursor.pop("outgrown_at", None):
            alerts.resolve(keys.project, "definitions/first_day")
    elif time.time() - cursor.setdefault("outgrown_at", time.time()) >= _TIME_TO_RELOAD_S:
        text = "The project's first day has changed, and nothing is built until its code location is reloaded."
        alerts.open_incident(keys.project, "definitions/first_day", "Reload the code location in Dagster", text)


def _refreshed_by(project: Pipeline, op: str) -> list[str]:
    """The assets behind an open hour's refresh, so that one outage is one incident whichever run meets it."""
    return [step.name for step in project.graph.assets() if op == refresh_op_name(step.measurement)]


def _still_failing(project: Pipeline, name: str) -> bool:
    """The next hour may succeed while an earlier one fails at every retry. That is still the same incident."""
    step = project.graph.steps.get(name)
    return bool(step and any(failing(each) for each in (step, *step.internal_inputs)))


def _follow_checks(instance: dg.DagsterInstance, keys: Partitions, checks: Iterable[dg.AssetCheckKey]) -> None:
    project = keys.project
    of_days = {(step.name, check.name): (step, check) for step in project.graph.assets() for check in checks_of(step)}
    for key in (key for key in checks if keys.owns(key.asset_key)):
        if key.asset_key == keys.problems_asset() or key.name == HELD.name:
            continue  # the problems that these show are incidents themselves
        asset = keys.own_name(key.asset_key.to_user_string())
        if (asset, key.name) in of_days:
            problem = trouble(*of_days[asset, key.name])
        elif evaluation := latest_evaluation(instance, key)[0]:
            problem = None if evaluation.passed else evaluation.description or ""
        else:
            continue
        incident = f"check/{asset}/{key.name}"
        if problem is None:
            alerts.resolve(project, incident)
        else:
            alerts.open_incident(project, incident, f"The check {key.name} of {keys.name(asset)} failed", problem)
