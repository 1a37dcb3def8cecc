"""A backfill from the command line: range runs of each asset in turn, recorded in the project's Dagster instance."""

import socket
from collections.abc import Callable, Iterator
from uuid import uuid4

import dagster as dg

from heat_rollups.core.time.spans import Span
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.assets.event_log import events_kept_open
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import HOST_TAG
from heat_rollups.defs.automation.repair import job_name
from heat_rollups.defs.automation.upkeep import recognise
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.engine.catch_up import Watch, catch_up, unwatched
from heat_rollups.pipeline.engine.gate import expected, ready
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.raw import RawStep

Tags = dict[str, str]

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def backfill(project: Pipeline, span: Span, watch: Watch = unwatched, *, keep_raw: bool = False) -> dict[str, str]:
    """Re-read and recompute a prepared project's partitions in `span` that have ended. Returns errors, by asset."""
    execute, keys = _choose_execute(project, watch), Partitions(project)
    errors: dict[str, str] = {}
    with open_instance(project) as instance:
        recognise(instance, project)
        for step in project.graph.assets():
            if any(source.name in errors for source in step.ancestors()) or (keep_raw and isinstance(step, RawStep)):
                continue
            asked = span.clip(expected(step, project.clock()))
            if step.needs_history and not ready(project.store, step, [asked]):
                continue  # it counts from the project's start, so it is built once the earlier days are
            runs = {run: keys.tags(step, run) | {HOST_TAG: socket.gethostname()} for run in keys.runs(step, asked)}
            for why in filter(None, execute(instance, step, runs)):
                errors.setdefault(step.name, why)
    # The new rows can change the days on either side.
    derived = [step for step in project.graph.assets() if not isinstance(step, RawStep) and step.name not in errors]
    return {name: str(error) for name, error in catch_up(derived).items()} | errors


def _choose_execute(project: Pipeline, watch: Watch) -> Callable[..., Iterator[str]]:
    """What runs a step's ranges: the workers if there are any, or else this process. It yields why each failed."""
    if project.config.workers:
        project.workers()  # says what is missing before the import can fail
        from heat_rollups.defs.cluster.spread import Spread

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


def why_failed(result: dg.ExecuteInProcessResult | dg.JobExecutionResult) -> str:
    """Empty if the run succeeded."""
    if result.success:
        return ""
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data and failure.user_failure_data.description:
            return failure.user_failure_data.description
        if failure.error:
            return (failure.error.cause or failure.error).to_string()
    return f"run {result.run_id} failed"
