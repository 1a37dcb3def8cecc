"""This executor sends each step of a run to the workers, waits for it, and sends it again if its worker is lost."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import dagster as dg
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor

from heat_rollups.defs.assets.event_log import stored_form
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import back_off, sign_of_life, work_of
from heat_rollups.defs.cluster.broker import UNREACHABLE, Broker, edition
from heat_rollups.errors import UserError

_TRIES = 3
_SIGN_OF_LIFE_S = 60


def make_executor(keys: Partitions) -> dg.ExecutorDefinition:
    """Make the workers' executor. It takes no configuration, so that no run stores the broker's URL."""

    @dg.executor(name="workers", requirements=dg.multiple_process_executor_requirements())
    def workers(context: dg.InitExecutorContext) -> dg.Executor:
        return _Workers(keys)

    return workers


class _Workers(CeleryExecutor):
    def __init__(self, keys: Partitions) -> None:
        no_retries = CeleryExecutor.for_cli().retries
        # Dagster's loop makes a Celery app of its own from this broker, which nothing is sent through.
        super().__init__(no_retries, broker="memory://")
        self._keys = keys

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        with closing(Broker(self._keys.project)) as broker:

            def submit(app: Any, context: Any, step: Any, queue: str, priority: int, known_state: Any) -> _SentStep:
                job = context.reconstructable_job
                arguments = stored_form(
                    "ExecuteStepArgs",
                    pipeline_origin=job.get_python_origin(),
                    pipeline_run_id=context.run_id,
                    step_keys_to_execute=[step.key],
                    instance_ref=context.instance.get_ref(),
                    retry_mode=self.retries,
                    known_state=known_state,
                )
                message = {
                    "edition": edition(self._keys.project),
                    "execute_step_args_packed": json.loads(arguments),
                    "executable_dict": job.to_dict(),
                }
                return _SentStep(self._keys, broker, context.for_step(step), message)

            yield from core_celery_execution_loop(plan_context, execution_plan, submit)


class _SentStep:
    """A sent step is what Dagster's loop polls each second, in place of a Celery result."""

    def __init__(self, keys: Partitions, broker: Broker, context: Any, message: dict[str, Any]) -> None:
        self._keys, self._broker, self._context, self._message = keys, broker, context, message
        self._ticket, self._tries = "", 0
        self._heard_at = self._reached_at = time.monotonic()
        self._sign_due = 0.0
        self._outcome: dict[str, Any] | None = None

    def ready(self) -> bool:
        """Return whether the step has ended. If it cannot be run at all, raise an error, which ends its run."""
        if time.monotonic() >= self._sign_due:
            self._context.instance.add_run_tags(self._context.run_id, sign_of_life())
            self._sign_due = time.monotonic() + _SIGN_OF_LIFE_S
        try:
            self._outcome = self._outcome or self._poll()
            self._reached_at = time.monotonic()
        except UNREACHABLE as error:
            self._heard_at = time.monotonic()
            if time.monotonic() - self._reached_at > self._broker.lost_after_s:
                self._outcome = {"error": self._broker.explain(error)}
        if self._outcome is None:
            return False
        self._broker.withdraw(self._ticket)
        if why := self._outcome.get("error"):
            for step, span in work_of(self._context.instance, self._context.dagster_run, self._keys).items():
                back_off(step, span, why)
            raise UserError(why)
        return True

    def get(self) -> list[str]:
        """Return the step's events, serialised."""
        assert self._outcome is not None
        return self._outcome["events"]

    def revoke(self) -> None:
        """Stop waiting for the step. If it has begun it runs to its end, which does no harm."""
        self._outcome = {"events": []}

    def _poll(self) -> dict[str, Any] | None:
        broker = self._broker
        if not self._ticket:
            self._ticket, self._heard_at = broker.send(**self._message), time.monotonic()
            self._tries += 1
        broker.want(self._ticket)
        if outcome := broker.outcome(self._ticket):
            return outcome
        if broker.is_alive(self._ticket):
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > broker.lost_after_s:
            if self._tries == _TRIES:
                return {"error": f"its worker was lost {_TRIES} times; see whether the workers run out of memory"}
            broker.withdraw(self._ticket)
            self._ticket = ""
            self._context.log.warning("Its worker is lost: sending it again.")
        return None
