"""This module keeps Dagster's picture of the partitions level with the store.

The store notes which partitions Dagster has been told of. Whatever makes Dagster's picture wrong takes that note
back, and the sensor here tells it again.
"""

import json
import time
from contextlib import nullcontext
from typing import Any
from uuid import uuid4

import dagster as dg

from heat_rollups.core.time.spans import ALWAYS, Span, join_spans, subtract_spans
from heat_rollups.defs.assets.checks import PartitionReport
from heat_rollups.defs.assets.event_log import NO_RUN, events_kept_open
from heat_rollups.defs.assets.pages import outdated_inputs
from heat_rollups.defs.assets.partitions import Partitions, end_of_files
from heat_rollups.defs.assets.runs import (
    PROJECT_TAG,
    RUNS_KEPT,
    assets_of,
    back_off,
    fail_dead_runs,
    failing_within,
    in_flight,
    is_explained,
    is_own,
    new_endings,
    reason,
    work_of,
)
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.engine.withdraw import Withdrawal
from heat_rollups.pipeline.operate.mishaps import end_mishap, note_mishap, run_incident
from heat_rollups.store.manifest import IS_COMPLETE, IS_STALE, IS_UNTOLD, Partition
from heat_rollups.store.notes import Note

_TELLING_S = 8
_TOLD_AT_A_TIME = 48
_IDENTITY = "dagster_instance"  # the key under which an instance keeps the name that stores know it by
_ENDINGS = (dg.DagsterEventType.RUN_SUCCESS, dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_CANCELED)


class ToldInstance(Note):
    """This note names the Dagster instance that the partitions' `told` refers to, after the project's prefix there."""

    kind = "dagster_instance"
    name: str


def make_status_sensor(keys: Partitions) -> dg.SensorDefinition:
    loaded_at = time.time()

    @dg.sensor(
        name=keys.name("partition_status"),
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Keeps the partitions' colours true to what is stored: shows what `ingest` built, and what a "
        "failed run or a wipe has hidden, and clears what an undo has withdrawn. "
        "Marks this project's runs as failed if their process has died, and notes why runs have failed.",
    )
    def partition_status(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        instance = context.instance
        fail_dead_runs(instance, keys)
        if outgrown := keys.outgrown():
            return outgrown
        cursor = json.loads(context.cursor or "{}")
        _notice_endings(instance, keys, cursor, loaded_at)
        _notice_withdrawals(instance, keys, cursor)
        _notice_wipes(instance, keys, cursor.setdefault("wiped", {}))
        _notice_outdated(keys, cursor.setdefault("outdated", {}))
        context.update_cursor(json.dumps(cursor))
        return dg.SkipReason(f"Reported {tell_dagster(instance, keys)} partitions.")

    return partition_status


def tell_dagster(instance: dg.DagsterInstance, keys: Partitions) -> int:
    """Report untold partitions for a few seconds, and count them. A tick must be short, and each takes milliseconds."""
    recognise(instance, keys)
    told, deadline = 0, time.monotonic() + _TELLING_S
    flying = in_flight(instance, keys)
    steps = [step for step in keys.project.graph.assets() if not flying[step]]
    while steps and time.monotonic() < deadline:
        step = steps.pop(0)
        untold = _newest_untold(step)
        review = PartitionReport(step, keys, untold)
        with events_kept_open(instance, NO_RUN) if untold else nullcontext():
            for partition in untold:
                instance.report_runless_asset_event(review.materialization(partition))
            review.report(instance)
        keys.project.store.mark_told(untold)
        told += len(untold)
        if untold:
            steps.append(step)
    return told


def recognise(instance: dg.DagsterInstance, keys: Partitions) -> None:
    """Mark all partitions untold if the instance is new to this store, as after a restore or under a new prefix."""
    cursors, store = instance.daemon_cursor_storage, keys.project.store
    identity = cursors.get_cursor_values({_IDENTITY}).get(_IDENTITY)
    if identity is None:
        identity = uuid4().hex
        cursors.set_cursor_values({_IDENTITY: identity})
    current = ToldInstance(name=keys.name(identity))
    if store.get(ToldInstance) != current:
        for step in keys.project.graph.assets():
            store.mark_untold(step.name, [ALWAYS])
        store.keep(current)


def _newest_untold(step: Step) -> list[Partition]:
    project, store = step.project, step.project.store
    ended = Span(project.lifetime().start, project.calendar.floor(step.grain, project.clock()))
    for span in reversed(subtract_spans([ended], failing_within(step, ended))):
        if untold := store.newest(step.name, span, IS_UNTOLD, IS_COMPLETE, ~IS_STALE, limit=_TOLD_AT_A_TIME):
            return untold
    return []


def _notice_endings(instance: dg.DagsterInstance, keys: Partitions, cursor: dict[str, Any], loaded_at: float) -> None:
    """Act on the runs that have ended. Failures before `loaded_at` are no problem, as stopping Dagster causes them."""
    for run, ending in new_endings(instance, _ENDINGS, cursor, look_back_s=RUNS_KEPT.total_seconds()):
        if not run.is_success:
            _show_again(instance, keys, run)
        if not is_own(instance, run, keys):
            continue
        if run.is_success:
            end_mishap(keys.project, run_incident(_job_of(keys, run)))
        elif run.is_failure and ending.timestamp >= loaded_at:
            _note_failure(instance, keys, run, ending.get_dagster_event())


def _show_again(instance: dg.DagsterInstance, keys: Partitions, run: dg.DagsterRun) -> None:
    """Have a failed run's partitions reported again, since Dagster turns them all red, however good they still are.

    Even what the run did report may be missing from Dagster's index, if the run was killed in between.
    """
    for step, span in work_of(instance, run, keys).items():
        keys.project.store.mark_untold(step.name, [span])
    if PROJECT_TAG not in run.tags:  # their sensors find this in place of their own, and replace it
        for asset in assets_of(instance, run) & set(keys.unpartitioned()):
            instance.report_runless_asset_event(dg.AssetMaterialization(asset, "A run was cut short."))


def _note_failure(instance: dg.DagsterInstance, keys: Partitions, run: dg.DagsterRun, ending: dg.DagsterEvent) -> None:
    """Put into the store what the run could not, so that it is listed as a problem."""
    logged = instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
    failure = logged[0].get_dagster_event() if logged else ending
    work = work_of(instance, run, keys)
    if is_explained(failure) or any(failing_within(step, span) for step, span in work.items()):
        return
    for step, span in work.items():
        back_off(step, span, reason(failure))
    if PROJECT_TAG in run.tags and not work:
        title = f"A run of {run.job_name} failed"
        note_mishap(keys.project, run_incident(_job_of(keys, run)), title, reason(failure))


def _job_of(keys: Partitions, run: dg.DagsterRun) -> str:
    return keys.own_name(run.job_name) or run.job_name


def _notice_withdrawals(instance: dg.DagsterInstance, keys: Partitions, cursor: dict[str, Any]) -> None:
    """Wipe the assets that show withdrawn partitions, which Dagster cannot forget singly. The rest are told again.

    Only the first and the last partitions can be withdrawn, so under `serve` they just cease to be partitions.
    """
    latest = keys.project.store.get(Withdrawal)
    if latest and latest.after_revision != cursor.get("withdrawal"):
        steps = keys.project.graph.assets()
        if untrue := [keys.asset(step) for step in steps if _shows_withdrawn(instance, keys, step)]:
            instance.wipe_assets(untrue)
        cursor["withdrawal"] = latest.after_revision


def _shows_withdrawn(instance: dg.DagsterInstance, keys: Partitions, step: Step) -> bool:
    project = keys.project
    shown = keys.extent(step)
    if keys.end is not None:  # it is about to follow the readings, if it has not yet
        shown = shown.clip(
            Span(shown.start, project.calendar.floor(step.grain, max(shown.start, end_of_files(project) or 0)))
        )
    # A publisher keeps its withdrawn partitions until it has cleared its target.
    stored = project.store.spans((step.inputs[0] if step.publishes else step).name, ALWAYS, IS_COMPLETE)
    holes = subtract_spans([shown.clip(project.lifetime())], stored)
    ranges = [(keys.key(step, span.start), keys.key(step, span.end - 1)) for span in holes]  # keys sort as time does
    green = instance.get_materialized_partitions(keys.asset(step))
    return any(first <= key <= last for first, last in ranges for key in green)


def _notice_wipes(instance: dg.DagsterInstance, keys: Partitions, seen: dict[str, float]) -> None:
    """Mark a wiped asset's partitions untold. Dagster has no record of it until its next event, then a wipe time."""
    steps = keys.project.graph.assets()
    records = instance.get_asset_records(list(map(keys.asset, steps)))
    entries = {record.asset_entry.asset_key: record.asset_entry for record in records}
    for step in steps:
        entry = entries.get(keys.asset(step))
        wiped_at = entry.asset_details.last_wipe_timestamp if entry and entry.asset_details else None
        if entry is None or wiped_at != seen.get(step.name):
            keys.project.store.mark_untold(step.name, [ALWAYS])
        if wiped_at:
            seen[step.name] = wiped_at


def _notice_outdated(keys: Partitions, seen: dict[str, list[Span]]) -> None:
    """Have a day reported again when its inputs become or cease to be outdated, since its page says so."""
    for step in (step for step in keys.project.graph.assets() if step.grain == "day"):
        before = [Span(*span) for span in seen.get(step.name, [])]
        now = join_spans(span for spans in outdated_inputs(step, ALWAYS).values() for span in spans)
        if now != before:
            keys.project.store.mark_untold(step.name, subtract_spans(now, before) + subtract_spans(before, now))
            seen[step.name] = now
