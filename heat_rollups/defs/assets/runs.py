"""What Dagster's runs are doing: which are under way, which have died, and which are old enough to forget."""

import socket
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import dagster as dg
import psutil

from heat_rollups.core.time.spans import SECOND, Span, join_spans
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.gate import pending
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline

REPAIR_TAG = "heat_rollups/only_if_due"
NOT_BEFORE_TAG = ".dagster/not_before"  # the UI hides tags with this prefix
HOST_TAG = "heat_rollups/host"  # on runs that a command starts; the others are on the daemon's machine
_ALIVE_TAG = ".dagster/alive_at"

RUNS_KEPT = timedelta(days=14)
_LONGEST_SILENCE_S = 300
_Status = dg.DagsterRunStatus
_LAUNCHED = [_Status.STARTING, _Status.STARTED, _Status.CANCELING]
_UNFINISHED = [_Status.QUEUED, *_LAUNCHED]


def unfinished_runs(instance: dg.DagsterInstance, job_name: str | None = None) -> list[dg.DagsterRun]:
    return list(instance.get_runs(dg.RunsFilter(job_name=job_name, statuses=_UNFINISHED)))


def may_start(instance: dg.DagsterInstance, job_name: str, *, pause_s: float) -> bool:
    """Whether the job's last run ended at least that long ago."""
    latest = instance.get_run_records(dg.RunsFilter(job_name=job_name), limit=1)
    return all(
        run.dagster_run.is_finished and time.time() - run.update_timestamp.timestamp() >= pause_s for run in latest
    )


def wait_for_offset(step: Step, run: dg.DagsterRun) -> None:
    """Cron has no seconds, so a schedule starts its run in the right minute, and the run waits out the rest."""
    time.sleep(min(60, max(0, (int(run.tags.get(NOT_BEFORE_TAG, 0)) - step.project.clock()) / SECOND)))


def in_flight(instance: dg.DagsterInstance, project: Pipeline, keys: Partitions) -> dict[Step, list[Span]]:
    """For each step, the span of each unfinished run that builds it."""
    found = defaultdict(list)
    for run in unfinished_runs(instance):
        for step, span in _work_of(instance, run, project, keys):
            found[step].append(span)
    return found


def fail_dead_runs(
    instance: dg.DagsterInstance, project: Pipeline, keys: Partitions, *, restarted: bool = False
) -> int:
    """Dagster leaves a run whose process was killed as started for ever, which would hold up its partitions.

    `restarted` says that nothing can be launching runs just now.
    """
    dead = [
        record.dagster_run
        for record in instance.get_run_records(dg.RunsFilter(statuses=_LAUNCHED))
        if not _is_alive(instance, record, restarted)
    ]
    for run in dead:
        latest = instance.get_run_by_id(run.run_id)
        if latest and not latest.is_finished:
            instance.report_run_failed(latest, "Its process is gone. What it had not committed will be built again.")
            if not restarted:
                back_off(instance, run, project, keys, "the run's process died")
    return len(dead)


def back_off(instance: dg.DagsterInstance, run: dg.DagsterRun, project: Pipeline, keys: Partitions, why: str) -> None:
    """Record a failure that a step could not, so that one which kills its process each time is not retried at once."""
    for step, span in _work_of(instance, run, project, keys):
        for unbuilt in pending(project.store, step, span):
            failures.record(step, unbuilt, UserError(why))


def sign_of_life() -> dict[str, str]:
    """A tag that a run keeps renewing for the daemon, which cannot see a process on another machine."""
    return {_ALIVE_TAG: str(int(time.time()))}


def forget_old_runs(instance: dg.DagsterInstance, project: Pipeline, keys: Partitions) -> int:
    """Deleting a run deletes its materializations, so those partitions are reported once more, without a run."""
    finished = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
    cutoff = datetime.fromtimestamp(project.clock() / SECOND, UTC) - RUNS_KEPT
    run_ids = instance.get_run_ids(dg.RunsFilter(statuses=finished, updated_before=cutoff))
    for run_id in run_ids:
        reported = defaultdict(list)
        for record in instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION).records:
            step = project.graph.steps.get(record.asset_key.to_user_string()) if record.asset_key else None
            if step and record.partition_key:
                reported[step.name].append(keys.span(step, record.partition_key, record.partition_key))
        instance.delete_run(run_id)
        for name, spans in reported.items():
            project.store.mark_untold(name, join_spans(spans))
    return len(run_ids)


def _work_of(
    instance: dg.DagsterInstance, run: dg.DagsterRun, project: Pipeline, keys: Partitions
) -> list[tuple[Step, Span]]:
    assets = run.asset_selection
    if assets is None and run.execution_plan_snapshot_id:
        assets = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).asset_selection
    steps = (project.graph.steps.get(asset.to_user_string()) for asset in assets or ())
    return [(step, span) for step in steps if step and (span := keys.span_of_run(step, run.tags))]


def _is_alive(instance: dg.DagsterInstance, record: dg.RunRecord, restarted: bool) -> bool:
    tags = record.dagster_run.tags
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
