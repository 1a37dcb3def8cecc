"""This module is the Celery worker that runs the steps of a project's runs."""

import logging
import os
import socket
from collections.abc import Callable
from typing import Any

from celery import Task, signals
from dagster_celery.tasks import create_task

import heat_rollups.defs.assemble  # noqa: F401  (imported once here, and not again for each step)
from heat_rollups.defs.cluster.broker import Broker, edition
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline


def work(project: Pipeline, slots: int, on_ready: Callable[[str], None]) -> int:
    """Run steps until SIGTERM or SIGINT, finish those that are under way, and return the exit code.

    The store is opened only by the steps' own processes, since its connections and threads do not survive a fork.
    """
    broker, name = Broker(project), f"{os.getpid()}@{socket.gethostname()}"
    broker.check()
    project.config.store.manifest_url()
    open_instance(project).dispose()

    class StepTask(Task):
        def __call__(self, **message: Any) -> None:
            ticket = self.request.id
            if broker.claim(ticket):
                with broker.running(ticket):
                    broker.finish(ticket, _attempt(project, name, self.run, message))

    create_task(broker.app, base=StepTask, shared=False)
    signals.worker_ready.connect(lambda **_: on_ready(name), weak=False)
    worker = broker.app.Worker(
        hostname=name,
        concurrency=slots,
        loglevel="WARNING",
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return worker.exitcode or 0


def _attempt(project: Pipeline, name: str, run: Callable[..., list[str]], message: dict[str, Any]) -> dict[str, Any]:
    """Run a step, and return its events, which tell of any failure, or the error that kept it from running at all."""
    try:
        theirs, ours = message.pop("edition"), edition(project)
        if differing := sorted({what for what, _ in theirs.items() ^ ours.items()}):
            raise UserError(f"{', '.join(differing)} is not as on the run's machine; make them the same")
        Pipeline.open(project.root).store.revision()
        return {"events": run(**message)}
    except Exception as error:
        logging.getLogger(__name__).error("Cannot run a step: %s", error, exc_info=not isinstance(error, UserError))
        return {"error": f"the worker {name} cannot run it: {error}"}
