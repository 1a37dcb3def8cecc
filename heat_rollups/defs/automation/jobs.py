"""This module defines the project's jobs, and the schedules that first build each partition at its offset."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import dagster as dg

from heat_rollups.core.time.spans import HOUR, MINUTE, Span, subtract_spans
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import (
    EXPLAINED,
    NOT_BEFORE_TAG,
    REPAIR_TAG,
    in_flight,
    may_start,
    project_tag,
    wait_for_offset,
)
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.engine.gate import describe, due, wanted
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.raw import RawStep

_ON = dg.DefaultScheduleStatus.RUNNING


def job_name(step: Step) -> str:
    """Return the name of a step's job. The list of runs shows only fourteen letters, so the tier comes first."""
    tier = step.name.removeprefix(f"{step.measurement}_")
    return f"build_{step.name}" if tier == step.name else f"{tier}_of_{step.measurement}"


def asset_job(name: str, description: str, assets: Sequence[dg.AssetKey], keys: Partitions) -> Any:
    return dg.define_asset_job(
        keys.name(name), assets, description=description, tags=project_tag(keys), executor_def=asset_executor(keys)
    )


def op_job(name: str, description: str, ops: Sequence[dg.OpDefinition], keys: Partitions) -> dg.JobDefinition:
    """Make a job that never goes to the workers, as only the serving machine need have inbox/ and corrections.csv."""

    @dg.job(name=keys.name(name), description=description, tags=project_tag(keys), executor_def=dg.in_process_executor)
    def job() -> None:
        for op in ops:
            op()

    return job


def asset_executor(keys: Partitions) -> dg.ExecutorDefinition:
    if not keys.project.config.workers:
        return dg.in_process_executor
    keys.project.workers()  # says what is missing before the import can fail
    from heat_rollups.defs.cluster.executor import make_executor

    return make_executor(keys)


def make_schedule(tier: Step, steps: Sequence[Step], keys: Partitions) -> dg.ScheduleDefinition:
    """Make the schedule that builds the hour or day just ended, for steps of one grain that each feed the next."""
    first, project = steps[0], steps[0].project
    hour, minute = divmod(first.offset // MINUTE, 60)
    names = ", then ".join(keys.name(step.name) for step in steps)

    @dg.schedule(
        name=keys.name(f"{tier.name}_schedule"),
        job=asset_job(f"{tier.name}_job", f"Builds {names}.", list(map(keys.asset, steps)), keys),
        cron_schedule=f"{minute} {hour if first.grain == 'day' else '*'} * * *",
        execution_timezone=project.config.timezone,
        default_status=_ON,
        description=f"Builds each {first.grain} once it has ended and late readings have had time to arrive.",
    )
    def first_build(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        start_at = _exact_time(first, context.scheduled_execution_time)
        # The tick follows the wall clock, so on the day of a clock change it can be an hour short of a long offset.
        end = project.calendar.floor(first.grain, first.horizon(start_at + (HOUR if first.grain == "day" else 0)))
        span = Span(project.calendar.floor(first.grain, end - 1), end)
        if span.start < project.lifetime().start:
            return dg.SkipReason(f"{project.show_span(span)} is before the project's first day.")
        if held := first.waits(project.store, span, foresee=True):
            return dg.SkipReason(f"{project.show_span(span)} is waiting for {describe(held)}. A sensor will build it.")
        if span.end > keys.extent(first).end:
            return dg.SkipReason(f"{project.show_span(span)} has no partition yet. A sensor will build it.")
        flying = in_flight(context.instance, keys)
        unbuilt = (subtract_spans(wanted(step, end), flying[step]) for step in steps)
        if all(subtract_spans([span], spans) for spans in unbuilt):
            return dg.SkipReason(f"{project.show_span(span)} is built already, or being built.")
        tags = {REPAIR_TAG: "true", NOT_BEFORE_TAG: str(start_at)}
        return keys.outgrown() or dg.RunRequest(partition_key=keys.key(first, span.start), tags=tags)

    return first_build


def make_refresh(raw: RawStep, steps: Sequence[Step], keys: Partitions, *, has_source: bool) -> dg.ScheduleDefinition:
    """Make the schedule for a cadence under an hour. It runs an op, as an open hour must not show as materialized."""
    project, every = raw.project, raw.config.every
    name = f"{raw.measurement}_open_hour"

    @dg.op(name=keys.name(f"refresh_{name}"))
    def refresh(context: dg.OpExecutionContext) -> None:
        wait_for_offset(raw, context.run)
        hour = project.calendar.floor("hour", raw.horizon(project.clock()))
        if errors := catch_up(steps, patient=True, within=Span(hour, hour + HOUR)):
            raise dg.Failure("; ".join(f"{step}: {error}" for step, error in errors.items()), EXPLAINED)

    description = "Adds the windows that have ended to the hour that is still open."
    job = op_job(f"{name}_job", description, [refresh], keys)
    starts = {(boundary + raw.offset) % HOUR // MINUTE for boundary in range(every, HOUR, every)}

    @dg.schedule(
        name=keys.name(f"{name}_schedule"),
        job=job,
        cron_schedule=f"{','.join(map(str, sorted(starts)))} * * * *",
        execution_timezone=project.config.timezone,
        default_status=_ON,
        description=description,
    )
    def cadence(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if not may_start(context.instance, keys, job.name):
            return dg.SkipReason("The last refresh is still running.")
        start_at = _exact_time(raw, context.scheduled_execution_time)
        if not (wanted(raw, raw.horizon(start_at)) if has_source else any(map(due, steps))):
            return dg.SkipReason("No window has ended since the last refresh.")
        return dg.RunRequest(tags={NOT_BEFORE_TAG: str(start_at)})

    return cadence


def _exact_time(step: Step, tick: datetime) -> int:
    return step.project.calendar.instant(tick) + step.offset % MINUTE
