"""This module follows the project's runs: what each was to build, how it ended, and why it failed.

The instance may be shared. A run is the project's if it has the project's tag, or builds only the project's assets.
"""

import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import dagster as dg
import psutil

from heat_rollups.core.time.spans import SECOND, Span
from heat_rollups.defs.assets.event_log import delete_files_of_deleted_runs, delete_run
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.gate import pending
from heat_rollups.pipeline.engine.step import Step

PROJECT_TAG = "heat_rollups/project"
REPAIR_TAG = ".dagster/only_if_due"  # the UI hides tags with this prefix
NOT_BEFORE_TAG = ".dagster/not_before"
HOST_TAG = "heat_rollups/host"  # on runs that a command starts; the others are on the daemon's machine
_ALIVE_TAG = ".dagster/alive_at"

RUNS_KEPT = timedelta(days=14)
_LONGEST_SILENCE_S = 300
_RUNS_PER_PAGE = 500
_Status = dg.DagsterRunStatus
_LAUNCHED = [_Status.STARTING, _Status.STARTED, _Status.CANCELING]
_UNFINISHED = [_Status.QUEUED, *_LAUNCHED]

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# The metadata of a failure that opens no incident: `status` lists its cause already, or there is nothing to mend.
EXPLAINED = {"see": "heat-rollups status"}

_ENDINGS_PER_TICK = 200


def project_tag(keys: Partitions) -> dict[str, str]:
    return {PROJECT_TAG: _project_names(keys)[0]}


def span_tag(step: Step, span: Span) -> dict[str, str]:
    """Return a tag that names the span, since the list of runs shows no range of partitions."""
    return {f"{step.grain}s": step.project.show_span(span)}


def is_own(instance: dg.DagsterInstance, run: dg.DagsterRun, keys: Partitions) -> bool:
    if PROJECT_TAG in run.tags:
        return run.tags[PROJECT_TAG] in _project_names(keys)
    assets = assets_of(instance, run)
    return bool(assets) and all(map(keys.owns, assets))


def started_by_hand(run: dg.DagsterRun) -> bool:
    return REPAIR_TAG not in run.tags or run.parent_run_id is not None


def unfinished_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    return list(instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)))


def may_start(instance: dg.DagsterInstance, keys: Partitions, job_name: str, *, pause_s: float = 0) -> bool:
    """Return whether the job has never run, or its last run ended at least `pause_s` ago."""
    chosen = dg.RunsFilter(job_name=job_name, tags={PROJECT_TAG: _project_names(keys)})
    latest = instance.get_run_records(chosen, limit=1)
    return all(
        run.dagster_run.is_finished and time.time() - run.update_timestamp.timestamp() >= pause_s for run in latest
    )


def wait_for_offset(step: Step, run: dg.DagsterRun) -> None:
    """Cron has no seconds, so a schedule starts its run in the right minute, and the run waits out the rest."""
    time.sleep(min(60, max(0, (int(run.tags.get(NOT_BEFORE_TAG, 0)) - step.project.clock()) / SECOND)))


def in_flight(instance: dg.DagsterInstance, keys: Partitions) -> dict[Step, list[Span]]:
    """Return, for each step, the span of each unfinished run that builds it, whoever's run that is."""
    found = defaultdict(list)
    for run in unfinished_runs(instance):
        for step, span in work_of(instance, run, keys).items():
            found[step].append(span)
    return found


def fail_dead_runs(instance: dg.DagsterInstance, keys: Partitions, *, restarted: bool = False) -> int:
    """Fail and count the runs whose process is gone. Dagster leaves them started, which holds up their partitions.

    `restarted` says that nothing can be launching runs just now.
    """
    dead = [
        record.dagster_run
        for record in instance.get_run_records(dg.RunsFilter(statuses=_LAUNCHED))
        if is_own(instance, record.dagster_run, keys) and not _is_alive(instance, record, restarted)
    ]
    for run in dead:
        latest = instance.get_run_by_id(run.run_id)
        if latest and not latest.is_finished:
            instance.report_run_failed(latest, "Its process is gone. What it had not committed will be built again.")
    return len(dead)


def back_off(step: Step, span: Span, why: str) -> None:
    """Record a failure that a step could not, so that one which kills its process each time is not retried at once."""
    for unbuilt in pending(step.project.store, step, span):
        failures.record(step, unbuilt, UserError(why))


def sign_of_life() -> dict[str, str]:
    """Return a tag that a run keeps renewing for the daemon, which cannot see a process on another machine."""
    return {_ALIVE_TAG: str(int(time.time()))}


def forget_old_runs(instance: dg.DagsterInstance, keys: Partitions) -> int:
    """Delete and count the old runs. Their materializations go too, so those are reported again without a run."""
    project = keys.project
    cutoff = datetime.fromtimestamp(project.clock() / SECOND, UTC) - RUNS_KEPT
    run_ids = [run.run_id for run in _finished_before(instance, cutoff) if is_own(instance, run, keys)]
    for run_id in run_ids:
        reported = keys.reported_by(instance, run_id)
        delete_run(instance, run_id)
        for step, spans in reported.items():
            project.store.mark_untold(step.name, spans)
    delete_files_of_deleted_runs(instance, project.root)
    return len(run_ids)


def work_of(instance: dg.DagsterInstance, run: dg.DagsterRun, keys: Partitions) -> dict[Step, Span]:
    """Return the project's steps that a run builds, each with its span."""
    steps = filter(None, map(keys.step, assets_of(instance, run)))
    return {step: span for step in steps if (span := keys.span_of_run(step, run.tags))}


def failing_within(step: Step, span: Span) -> list[Span]:
    """Return the failing spans of a step and its internal inputs. They stay red, though earlier rows may be stored."""
    parts = (step, *step.internal_inputs)
    return [each for part in parts for each in failures.failing_spans(step.project.store, part, span)]


def _project_names(keys: Partitions) -> list[str]:
    """Return the names that may tag the project's runs: its measurements, which no other in the instance can share."""
    return [keys.name(measurement) for measurement in keys.project.config.measurements]


def assets_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Set[dg.AssetKey]:
    if not run.asset_selection and run.execution_plan_snapshot_id:
        return _planned_assets(instance, run.execution_plan_snapshot_id)
    return run.asset_selection or frozenset()


@lru_cache(maxsize=256)
def _planned_assets(instance: dg.DagsterInstance, snapshot_id: str) -> Set[dg.AssetKey]:
    return instance.get_execution_plan_snapshot(snapshot_id).asset_selection


def _finished_before(instance: dg.DagsterInstance, cutoff: datetime) -> Iterator[dg.DagsterRun]:
    chosen = dg.RunsFilter(statuses=[_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED], updated_before=cutoff)
    after = None
    while page := instance.get_runs(chosen, after, _RUNS_PER_PAGE):
        yield from page
        after = page[-1].run_id


def _is_alive(instance: dg.DagsterInstance, record: dg.RunRecord, restarted: bool) -> bool:
    tags = record.dagster_run.tags
    if HOST_TAG not in tags and not isinstance(instance.run_launcher, dg.DefaultRunLauncher):
        return True  # it may be in another container, which Dagster's run monitoring can see and this process cannot
    if tags.get(HOST_TAG, socket.gethostname()) != socket.gethostname():
        return _ALIVE_TAG not in tags or time.time() - int(tags[_ALIVE_TAG]) < _LONGEST_SILENCE_S
    starts = instance.all_logs(record.dagster_run.run_id, of_type=dg.DagsterEventType.RUN_START)
    if not starts:
        return not restarted and time.time() - record.update_timestamp.timestamp() < _LONGEST_SILENCE_S
    try:
        process = psutil.Process(starts[-1].get_dagster_event().pid)
        # A process that is younger than the run has only inherited its number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < starts[-1].timestamp + 5
    except psutil.NoSuchProcess:
        return False


def new_endings(
    instance: dg.DagsterInstance, kinds: Sequence[dg.DagsterEventType], cursor: dict[str, Any], *, look_back_s: float
) -> list[tuple[dg.DagsterRun, dg.EventLogEntry]]:
    """Return anyone's runs that have ended in these ways since `cursor`, oldest first, and move the cursor on."""
    since = cursor.setdefault("since", time.time() - look_back_s)
    records: list[dg.EventLogRecord] = []
    for kind in kinds:
        seen = int(cursor.get(kind.value, 0))
        chosen = dg.RunStatusChangeRecordsFilter(kind, after_timestamp=since, after_storage_id=seen)  # type: ignore[arg-type]
        records += instance.fetch_run_status_changes(chosen, _ENDINGS_PER_TICK, ascending=True).records
    endings = []
    for record in sorted(records, key=lambda record: record.storage_id)[:_ENDINGS_PER_TICK]:
        ending = record.event_log_entry
        cursor[ending.get_dagster_event().event_type_value] = record.storage_id
        if run := instance.get_run_by_id(record.run_id):
            endings.append((run, ending))
    return endings


def why_failed(result: dg.ExecuteInProcessResult | dg.JobExecutionResult) -> str:
    """Return why a run failed, or "" if it succeeded."""
    failures = (event for event in result.all_events if event.is_step_failure or event.is_job_failure)
    return "" if result.success else next(map(reason, failures), f"run {result.run_id} failed")


def reason(failure: dg.DagsterEvent) -> str:
    """Return the message of the failure of a step or of a run."""
    declared = _declared(failure)
    if declared and declared.description:
        return declared.description
    error = getattr(failure.event_specific_data, "error", None)
    if not error:
        return failure.message or ""
    error = error.cause or error
    text = error.message.strip()
    return text.partition(": ")[2] if error.cls_name == "UserError" else text


def is_explained(failure: dg.DagsterEvent) -> bool:
    declared = _declared(failure)
    return bool(declared and EXPLAINED.keys() <= declared.metadata.keys())


def _declared(failure: dg.DagsterEvent) -> Any:
    return failure.step_failure_data.user_failure_data if failure.is_step_failure else None
