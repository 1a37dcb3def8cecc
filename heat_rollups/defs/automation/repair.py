"""This module makes each asset's repair sensor, which requests what is due as contiguous ranges."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import dagster as dg

from heat_rollups.core.time.spans import ALWAYS, HOUR, MINUTE, Span, intersect_spans, subtract_spans
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import REPAIR_TAG, in_flight
from heat_rollups.defs.automation.patience import Errand
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import prepare
from heat_rollups.pipeline.engine.gate import due
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.housekeeping import PATROLLED, RECENT, ROUND, Patrol

_SCHEDULE_GOES_FIRST = MINUTE
_RUNS_AT_ONCE = 2  # of one asset, so that a long repair leaves room in the queue for the live hour


def make_source_sensor(raw: RawStep, keys: Partitions, job: Any) -> dg.SensorDefinition:
    patrol = Patrol(raw)
    errand = Errand(patrol.look)

    def look() -> None:
        try:
            errand.run()
        except UserError as error:
            patrol.note_failure(error)
            raise

    description = (
        f"Asks the source whether readings have come late or changed: in the last {RECENT // HOUR} hours at each tick, "
        f"and in the last {PATROLLED // HOUR} every {ROUND // MINUTE} minutes. Reads those hours again, along with any "
        "that were missed."
    )
    return _sensor(raw, keys, job, f"{raw.name}_repair", description, look, every_s=30)


def make_day_sensor(daily: Step, keys: Partitions, job: Any) -> dg.SensorDefinition:
    name = f"{daily.measurement}_late_hourly_completion"
    description = "Builds a day as soon as a late, failed or repaired hour of it is complete."
    return _sensor(daily, keys, job, name, description, partial(prepare, [daily]))


def make_repair_sensor(step: Step, keys: Partitions, job: Any, *, scheduled: bool) -> dg.SensorDefinition:
    description = (
        f"Builds the {step.grain}s of {keys.name(step.name)} that are missing or have failed, and rebuilds those that "
        "late readings or corrections have changed."
    )
    return _sensor(step, keys, job, f"{step.name}_repair", description, partial(prepare, [step]), scheduled=scheduled)


def _sensor(
    step: Step,
    keys: Partitions,
    job: Any,
    name: str,
    description: str,
    look_for_changes: Callable[[], None],
    *,
    every_s: int = 5,
    scheduled: bool = True,
) -> dg.SensorDefinition:
    @dg.sensor(
        name=keys.name(name),
        job=job,
        minimum_interval_seconds=every_s,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=description,
    )
    def repair(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            look_for_changes()
            trouble = ""
        except UserError as error:
            # What is known to be due is requested all the same: its run then fails where people and alerts see it.
            trouble = f" Could not look for changes: {error}"
            context.log.warning(trouble)
        if outgrown := keys.outgrown():
            return outgrown
        # Runs first: one that ends between the two looks has committed by then, so it is not requested again.
        flying = in_flight(context.instance, keys)
        spans = intersect_spans(to_request(step, flying, scheduled=scheduled), [keys.extent(step)])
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
    goes_on = any(part.stateful for part in (step, *step.internal_inputs))
    busy += [Span(span.start, ALWAYS.end) if goes_on else span for span in flying[step]]
    horizon = step.horizon(project.clock() - (_SCHEDULE_GOES_FIRST if scheduled else 0))
    ended = Span(ALWAYS.start, project.calendar.floor(step.grain, horizon))
    return subtract_spans(intersect_spans(due(step), [ended]), busy)
