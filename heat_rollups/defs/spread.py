"""This module spreads a backfill's runs over the workers. This machine only starts them and waits."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from multiprocessing.pool import ThreadPool

import dagster as dg

from heat_rollups.core.time.spans import Span
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.assets.partitions import Tags
from heat_rollups.defs.assets.runs import QUIET, sign_of_life, why_failed
from heat_rollups.defs.automation.jobs import job_name
from heat_rollups.defs.cluster.broker import Broker
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.engine.build import Watch
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline

_MODULE = "heat_rollups.defs.spread"


class Spread:
    def __init__(self, project: Pipeline, watch: Watch) -> None:
        self._watch = watch
        with closing(Broker(project)) as broker:
            self._slots = broker.slots()

    def execute(self, instance: dg.DagsterInstance, step: Step, runs: dict[Span, Tags]) -> Iterator[str]:
        """Run the ranges, and yield why each failed. Only raw ones run side by side, as others need the one before."""
        advance = self._watch(step, list(runs))
        # No more runs than slots, so that the live hour waits for one step at most.
        with ThreadPool(1 if step.inputs else self._slots) as pool:
            reasons = pool.imap(partial(_run_apart, job_name(step)), runs.values())
            for span, why in zip(runs, reasons, strict=True):
                for _ in range(1 + len(step.internal_inputs)):
                    advance(span)
                yield why


def load_job(name: str) -> dg.JobDefinition:
    """Return a job of the project in the working directory, which is how a worker finds it."""
    return build_definitions(Pipeline.open()).resolve_job_def(name)


def _run(name: str, tags: Tags) -> str:
    job = dg.build_reconstructable_job(_MODULE, load_job.__name__, (name,))
    with open_instance(Pipeline.open()) as instance:
        return why_failed(dg.execute_job(job, instance, QUIET, tags | sign_of_life()))


def _run_apart(name: str, tags: Tags) -> str:
    """Run a job in a process of its own, since a run swallows Ctrl-C, and two can deadlock on Dagster's logging."""
    line = [sys.executable, "-m", _MODULE, name, json.dumps(tags)]
    done = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        return f"a run's process ended with exit code {done.returncode}"
    # The last line, since the project's own code may print.
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    answer = json.dumps(_run(sys.argv[1], json.loads(sys.argv[2])))
    sys.stdout.flush()
    with suppress(BrokenPipeError):  # after Ctrl-C, the backfill has gone
        os.write(sys.stdout.fileno(), f"\n{answer}\n".encode())
