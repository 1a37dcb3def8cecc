"""Keeping Dagster level with the store, and the daily sweep."""

import time
from contextlib import nullcontext
from uuid import uuid4

import dagster as dg

from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.defs.assets.asset import materialization
from heat_rollups.defs.assets.checks import Review
from heat_rollups.defs.assets.event_log import events_kept_open
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import fail_dead_runs, forget_old_runs, in_flight, may_start
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.housekeeping import collect_garbage, needs_sweep, sweep_history
from heat_rollups.store.manifest import IS_COMPLETE, IS_STALE, IS_UNTOLD

_ON = dg.DefaultSensorStatus.RUNNING
_NO_RUN = ""  # the run id of events that have none
_TELLING_S = 8
_TOLD_AT_A_TIME = 48
_INSTANCE_NOTE = "dagster_instance"
_HOUR_S = 3600


def make_status_sensor(project: Pipeline, keys: Partitions) -> dg.SensorDefinition:
    @dg.sensor(minimum_interval_seconds=10, default_status=_ON)
    def partition_status(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Reports partitions that were built outside Dagster, as by `ingest`, newest first. Fails runs that died."""
        fail_dead_runs(context.instance, project, keys)
        if outgrown := keys.outgrown():
            return outgrown
        return dg.SkipReason(f"Reported {tell_dagster(context.instance, project, keys)} partitions.")

    return partition_status


def tell_dagster(instance: dg.DagsterInstance, project: Pipeline, keys: Partitions) -> int:
    """As many as fit in a few seconds, since a tick must be short and each costs Dagster milliseconds."""
    recognise(instance, project)
    store, told, deadline = project.store, 0, time.monotonic() + _TELLING_S
    flying = in_flight(instance, project, keys)
    steps = [step for step in project.graph.assets() if not flying[step]]
    while steps and time.monotonic() < deadline:
        step = steps.pop(0)
        ended = Span(project.lifetime().start, project.calendar.floor(step.grain, project.clock()))
        untold = store.newest(step.name, ended, IS_UNTOLD, IS_COMPLETE, ~IS_STALE, limit=_TOLD_AT_A_TIME)
        review = Review(step, keys, untold)
        with events_kept_open(instance, _NO_RUN) if untold else nullcontext():
            for partition in untold:
                instance.report_runless_asset_event(materialization(step, keys, partition, review))
            review.report(instance)
        store.mark_told(untold)
        told += len(untold)
        if untold:
            steps.append(step)
    return told


def recognise(instance: dg.DagsterInstance, project: Pipeline) -> None:
    """An instance that is new to this store, as after a restore, knows of none of its partitions."""
    known = instance.daemon_cursor_storage.get_cursor_values({_INSTANCE_NOTE}).get(_INSTANCE_NOTE)
    if known is None or known != project.store.note(_INSTANCE_NOTE):
        for step in project.graph.assets():
            project.store.mark_untold(step.name, [ALWAYS])
        name = uuid4().hex
        instance.daemon_cursor_storage.set_cursor_values({_INSTANCE_NOTE: name})
        project.store.set_note(_INSTANCE_NOTE, name)


def make_sweep_sensor(project: Pipeline, keys: Partitions) -> dg.SensorDefinition:
    sources = [raw for raw in project.graph.of_kind(RawStep) if raw.pulled]

    @dg.op
    def tidy_up(context: dg.OpExecutionContext) -> None:
        files, runs = collect_garbage(project), forget_old_runs(context.instance, project, keys)
        context.log.info(f"Deleted {files} unused files and {runs} old runs.")

    @dg.op
    def sweep_sources(context: dg.OpExecutionContext) -> None:
        errors = []
        for raw in sources:
            try:
                changed = ", ".join(map(project.show_span, sweep_history(raw)))
                context.log.info(f"Changed at the source of {raw.name}: {changed or 'nothing'}.")
            except UserError as error:
                errors.append(f"{raw.name}: {error}")
        if errors:
            raise dg.Failure("\n".join(errors))

    @dg.job(description="Compares older hours' fingerprints with the sources, and deletes unused files and old runs.")
    def daily_sweep_job() -> None:
        sweep_sources()
        tidy_up()

    @dg.sensor(job=daily_sweep_job, minimum_interval_seconds=60, default_status=_ON)
    def daily_sweep(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Starts the sweep once a day. A schedule would not make up for a day on which the daemon was down."""
        pause = _HOUR_S if any(map(needs_sweep, sources)) else 24 * _HOUR_S
        if may_start(context.instance, daily_sweep_job.name, pause_s=pause):
            return dg.RunRequest()
        return dg.SkipReason("The last sweep is recent.")

    return daily_sweep
