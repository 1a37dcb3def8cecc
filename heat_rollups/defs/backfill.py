"""This module backfills from the command line, in range runs of each asset in turn that Dagster records."""

import socket
from collections.abc import Callable, Iterator
from uuid import uuid4

import dagster as dg

from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.assets.event_log import events_kept_open
from heat_rollups.defs.assets.partitions import Partitions, Tags
from heat_rollups.defs.assets.runs import HOST_TAG, QUIET, why_failed
from heat_rollups.defs.automation.jobs import job_name
from heat_rollups.defs.automation.upkeep import recognise
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.engine.build import Watch, catch_up, unwatched
from heat_rollups.pipeline.engine.gate import expected, ready
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline


def backfill(project: Pipeline, span: Span, watch: Watch = unwatched, *, keep_raw: bool = False) -> dict[str, str]:
    """Re-read and recompute a prepared project's ended partitions in `span`, and return the errors by asset."""
    project.store.refuse_read_only()
    execute, keys = _choose_execute(project, watch), Partitions(project)
    errors: dict[str, str] = {}
    with open_instance(project) as instance:
        recognise(instance, keys)
        for step in project.graph.assets():
            if any(source.name in errors for source in step.ancestors()) or (keep_raw and not step.inputs):
                continue
            parts = (run for asked in _to_ask(step, span) for run in keys.runs(step, asked))
            runs = {run: keys.tags(step, run) | {HOST_TAG: socket.gethostname()} for run in parts}
            for why in filter(None, execute(instance, step, runs)):
                errors.setdefault(step.name, why)
    # The new rows can change the days on either side.
    derived = [step for step in project.graph.assets() if step.inputs and step.name not in errors]
    return {name: str(error) for name, error in catch_up(derived).items()} | errors


def _to_ask(step: Step, span: Span) -> list[Span]:
    """Return the spans to backfill, without those of a month or a step with history that wait for other days."""
    project = step.project
    asked = project.calendar.cover(step.grain, span).clip(expected(step, project.clock()))
    spans = join_spans([asked.clip(Span(step.backfills_from(project.store), asked.end))])
    return ready(project.store, step, spans) if step.needs_history or step.grain == "month" else spans


def _choose_execute(project: Pipeline, watch: Watch) -> Callable[..., Iterator[str]]:
    """Return a function that runs a step's ranges, on the workers if any or else here, and yields why each failed."""
    if project.config.workers:
        project.workers()  # says what is missing before the import can fail
        from heat_rollups.defs.spread import Spread

        return Spread(project, watch).execute
    definitions = build_definitions(project, watch)

    def execute(instance: dg.DagsterInstance, step: Step, runs: dict[Span, Tags]) -> Iterator[str]:
        job = definitions.resolve_job_def(job_name(step))
        for tags in runs.values():
            run_id = str(uuid4())
            with events_kept_open(instance, run_id):
                result = job.execute_in_process(QUIET, instance, tags=tags, raise_on_error=False, run_id=run_id)
            yield why_failed(result)

    return execute
