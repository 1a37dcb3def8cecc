"""The sensor that turns failed runs and failed checks into incidents, and sends their alerts."""

import json
import time
from collections.abc import Iterable

import dagster as dg

from heat_rollups.defs.assets.checks import trouble
from heat_rollups.defs.automation.schedules import refresh_op_name
from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.engine.failures import failing
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.checks import checks_of

_Event = dg.DagsterEventType
_RUNS_PER_TICK = 200
_FIRST_LOOK_BACK_S = 3600


def make_alert_sensor(project: Pipeline) -> dg.SensorDefinition:
    @dg.sensor(name="alerts", minimum_interval_seconds=15, default_status=dg.DefaultSensorStatus.RUNNING)
    def send_alerts(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Sends one alert for each incident: an asset whose runs fail, or a check that fails."""
        assert context.repository_def
        cursor = json.loads(context.cursor or "{}")
        for ending in _new_endings(context.instance, cursor):
            _follow_run(project, context.instance, ending.event_log_entry)
        context.update_cursor(json.dumps(cursor))
        _follow_checks(project, context.instance, context.repository_def.asset_graph.asset_check_keys)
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


def _new_endings(instance: dg.DagsterInstance, cursor: dict[str, float]) -> list[dg.EventLogRecord]:
    """The runs that have ended since `cursor`, oldest first. Moves the cursor past them."""
    since = cursor.setdefault("since", time.time() - _FIRST_LOOK_BACK_S)
    endings: list[dg.EventLogRecord] = []
    for kind in (_Event.RUN_SUCCESS, _Event.RUN_FAILURE):
        seen = int(cursor.get(kind.value, 0))
        chosen = dg.RunStatusChangeRecordsFilter(kind, after_timestamp=since, after_storage_id=seen)
        endings += instance.fetch_run_status_changes(chosen, _RUNS_PER_TICK, ascending=True).records
    endings = sorted(endings, key=lambda ending: ending.storage_id)[:_RUNS_PER_TICK]
    cursor.update(
        {ending.event_log_entry.get_dagster_event().event_type_value: ending.storage_id for ending in endings}
    )
    return endings


def _follow_run(project: Pipeline, instance: dg.DagsterInstance, entry: dg.EventLogEntry) -> None:
    """An incident belongs to an op, which for an asset has the asset's name, whichever job ran it."""
    ending = entry.get_dagster_event()
    if ending.is_job_success and not any(name.startswith("run/") for name in alerts.open_incidents(project)):
        return
    unfinished: dict[str, str] = {}
    for logged in instance.all_logs(entry.run_id, {_Event.STEP_START, _Event.STEP_SUCCESS, _Event.STEP_FAILURE}):
        event, op = logged.get_dagster_event(), logged.step_key or ""
        if event.is_step_success:
            unfinished.pop(op, None)
            for name in [op, *_refreshed_by(project, op)]:
                if not _still_failing(project, name):
                    alerts.resolve(project, f"run/{name}")
        else:
            unfinished[op] = _reason(event) if event.is_step_failure else ending.message or ""
    if ending.is_job_success or unfinished:
        alerts.resolve(project, f"run/{ending.job_name}")
    if ending.is_job_success:
        return
    for op, reason in (unfinished or {ending.job_name: ending.message or ""}).items():
        for name in [asset for asset in _refreshed_by(project, op) if _still_failing(project, asset)] or [op]:
            alerts.open_incident(project, f"run/{name}", f"A run of {name} failed", f"Run {entry.run_id}: {reason}")


def _refreshed_by(project: Pipeline, op: str) -> list[str]:
    """The assets behind an open hour's refresh, so that one outage is one incident whichever run meets it."""
    return [step.name for step in project.graph.assets() if op == refresh_op_name(step.measurement)]


def _still_failing(project: Pipeline, name: str) -> bool:
    """The next hour may succeed while an earlier one fails at every retry. That is still the same incident."""
    step = project.graph.steps.get(name)
    return bool(step and any(failing(each) for each in (step, *step.internal_inputs)))


def _reason(event: dg.DagsterEvent) -> str:
    failure = event.step_failure_data
    if failure.user_failure_data and failure.user_failure_data.description:
        return failure.user_failure_data.description
    return (failure.error.cause or failure.error).message.strip() if failure.error else event.message or ""


def _follow_checks(project: Pipeline, instance: dg.DagsterInstance, checks: Iterable[dg.AssetCheckKey]) -> None:
    of_days = {(step.name, check.name): (step, check) for step in project.graph.assets() for check in checks_of(step)}
    for key in checks:
        asset = key.asset_key.to_user_string()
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
            alerts.open_incident(project, incident, f"The check {key.name} of {asset} failed", problem)
