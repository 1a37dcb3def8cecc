"""A repair sensor for each asset. It requests what the pipeline says is due, as contiguous ranges."""

from itertools import islice
from typing import Any

import dagster as dg

from heat_rollups.core.time.spans import ALWAYS, HOUR, MINUTE, Span, intersect_spans, subtract_spans
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import REPAIR_TAG, in_flight
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.gate import due
from heat_rollups.pipeline.engine.prepare import prepare
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.pull import sweep
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep

_RECENT = 3 * HOUR  # fingerprinted at every tick; the daily sweep goes further back
_SCHEDULE_GOES_FIRST = MINUTE
_RUNS_AT_ONCE = 2  # of one asset, so that a long repair leaves room in the queue for the live hour


def job_name(step: Step) -> str:
    return f"build_{step.name}"


def make_job(step: Step) -> Any:
    return dg.define_asset_job(job_name(step), selection=[step.name], description=f"Builds a range of {step.name}.")


def make_repair_sensor(step: Step, keys: Partitions, job: Any, *, scheduled: bool) -> dg.SensorDefinition:
    project = step.project
    is_daily = isinstance(step, DailyStep)

    @dg.sensor(
        name=f"{step.measurement}_late_hourly_completion" if is_daily else f"{step.name}_repair",
        job=job,
        minimum_interval_seconds=30 if isinstance(step, RawStep) else 5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Builds a day as soon as a late, failed or repaired hour of it is complete."
        if is_daily
        else f"Builds the partitions of {step.name} that are missing or stale.",
    )
    def repair(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            prepare([step])
            if isinstance(step, RawStep):
                sweep(step, Span(project.clock() - _RECENT, project.clock()))
            trouble = ""
        except UserError as error:
            # What is known to be due is requested all the same: its run then fails where people and alerts see it.
            trouble = f" Could not look for changes: {error}"
            context.log.warning(trouble)
        if outgrown := keys.outgrown():
            return outgrown
        # Runs first: one that ends between the two looks has committed by then, so it is not requested again.
        flying = in_flight(context.instance, keys.project, keys)
        spans = to_request(step, flying, scheduled=scheduled)
        runs = (run for span in spans for run in keys.runs(step, span))
        chosen = list(islice(runs, max(0, _RUNS_AT_ONCE - len(flying[step]))))
        if not chosen:
            return dg.SkipReason(("Waiting for runs in flight." if flying[step] else "Nothing is due.") + trouble)
        return dg.SensorResult([dg.RunRequest(tags=keys.tags(step, run) | {REPAIR_TAG: "true"}) for run in chosen])

    return repair


def to_request(step: Step, flying: dict[Step, list[Span]], *, scheduled: bool) -> list[Span]:
    project = step.project
    # A run also revises the hours around its own, and a stateful one may go on to the end.
    busy = [
        project.calendar.cover(step.grain, Span(span.start - HOUR, span.end))
        for source in step.ancestors()
        for span in flying[source]
    ]
    spreads = step.stateful or isinstance(step, HourlyStep)
    busy += [Span(span.start, ALWAYS.end) if spreads else span for span in flying[step]]
    horizon = step.horizon(project.clock() - (_SCHEDULE_GOES_FIRST if scheduled else 0))
    ended = Span(ALWAYS.start, project.calendar.floor(step.grain, horizon))
    return subtract_spans(intersect_spans(due(step), [ended]), busy)
