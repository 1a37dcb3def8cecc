"""A backfill's runs on the workers. This process only starts them and waits."""

from collections.abc import Iterator
from contextlib import closing
from multiprocessing.pool import ThreadPool
from typing import Any

import dagster as dg

from heat_rollups.core.spans import Span
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.broker import Broker
from heat_rollups.defs.repair import job_name
from heat_rollups.pipeline.catch_up import Watch
from heat_rollups.pipeline.project import Project
from heat_rollups.pipeline.raw import RawStep
from heat_rollups.pipeline.step import Step


class Spread:
    def __init__(self, project: Project, watch: Watch) -> None:
        self._watch = watch
        with closing(Broker(project)) as broker:
            self._slots = broker.slots()

    def execute(
        self, instance: dg.DagsterInstance, step: Step, runs: dict[Span, dict[str, str]], run_config: dict[str, Any]
    ) -> Iterator[dg.JobExecutionResult]:
        """`runs` has each run's tags. Raw ranges are independent; any other starts from what the one before left."""
        job = dg.build_reconstructable_job(__name__, load_job.__name__, (job_name(step),))
        job.get_definition()  # once, before the threads want it
        advance = self._watch(step, list(runs))

        def execute(span: Span) -> dg.JobExecutionResult:
            result = dg.execute_job(job, instance, run_config, runs[span])
            for _ in range(1 + sum(source.internal for source in step.inputs)):
                advance(span)
            return result

        # No more runs than slots, so that the live hour waits for one step at most. Ctrl-C leaves these threads behind.
        with ThreadPool(self._slots if isinstance(step, RawStep) else 1) as pool:
            yield from pool.imap(execute, runs)


def load_job(name: str) -> dg.JobDefinition:
    """How a worker finds a job: in the project that it was started in."""
    return build_definitions(Project.open()).resolve_job_def(name)
