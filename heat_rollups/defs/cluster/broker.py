"""The broker is the Redis server between runs and workers. It holds queued steps, signs of life and outcomes.

Celery cannot tell a dead worker from a slow one, so each end of a step keeps renewing a key that expires.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from importlib.metadata import version
from typing import Any
from uuid import uuid4

import redis
from celery import Celery
from dagster_celery.config import TASK_EXECUTE_PLAN_NAME
from kombu.exceptions import OperationalError

from heat_rollups.core.time.spans import SECOND
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline

UNREACHABLE = (redis.RedisError, OperationalError)

_QUEUE = "heat_rollups"
_OUTCOME_KEPT_S = 3600
_SOCKET_TIMEOUT_S = 20


class Broker:
    def __init__(self, project: Pipeline) -> None:
        self.config = config = project.workers()
        self.lost_after_s = config.lost_after // SECOND
        url = config.broker_url()
        self._redis = redis.Redis.from_url(url, socket_timeout=_SOCKET_TIMEOUT_S)
        self.app = Celery("heat_rollups", broker=url, set_as_current=False)
        self.app.conf.update(
            task_default_queue=_QUEUE,
            task_ignore_result=True,
            # A worker takes a step only when it has a free slot.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            # Each step gets a new process, which reads the project as it is then.
            worker_max_tasks_per_child=1,
            worker_proc_alive_timeout=self.lost_after_s,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            broker_connection_max_retries=None,
        )

    def check(self) -> None:
        try:
            self._redis.ping()
        except redis.RedisError as error:
            raise UserError(self.explain(error)) from None

    def explain(self, error: Exception) -> str:
        return f"the Redis server in {self.config.broker_env} cannot be used: {error}"

    def slots(self) -> int:
        """Return how many steps the workers can run at once."""
        self.check()
        for patience_s in (2, 8):
            if workers := self.app.control.inspect(timeout=patience_s).stats():
                return sum(worker["pool"]["max-concurrency"] for worker in workers.values())
        raise UserError("no worker answers; start one with `heat-rollups worker`")

    def send(self, **arguments: Any) -> str:
        """Queue a step, and return its ticket."""
        ticket = uuid4().hex
        self.want(ticket)
        self.app.send_task(TASK_EXECUTE_PLAN_NAME, kwargs=arguments, task_id=ticket, retry=False)
        return ticket

    def want(self, ticket: str) -> None:
        self._redis.set(_key("wanted", ticket), "", ex=self.lost_after_s)

    def withdraw(self, ticket: str) -> None:
        with suppress(redis.RedisError):  # the keys expire anyway
            self._redis.delete(_key("wanted", ticket), _key("outcome", ticket))

    def is_alive(self, ticket: str) -> bool:
        """Return whether the step is waiting in the queue, or a worker has given a sign of life just now."""
        queued = any(ticket.encode() in message for message in self._redis.lrange(_QUEUE, 0, -1))
        return queued or bool(self._redis.exists(_key("running", ticket)))

    def outcome(self, ticket: str) -> Any:
        return json.loads(self._redis.get(_key("outcome", ticket)) or "null")

    def claim(self, ticket: str) -> bool:
        """Claim a step for this worker. Return False if its run has gone, or if Celery delivers it a second time."""
        wanted = self._redis.exists(_key("wanted", ticket))
        return bool(wanted and self._redis.set(_key("running", ticket), "", ex=self._beat_s * 2, nx=True))

    @contextmanager
    def running(self, ticket: str) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            while not done.wait(self._beat_s):
                with suppress(redis.RedisError):
                    self._redis.set(_key("running", ticket), "", ex=self._beat_s * 2)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def finish(self, ticket: str, outcome: Any) -> None:
        self._redis.set(_key("outcome", ticket), json.dumps(outcome), ex=_OUTCOME_KEPT_S)

    def close(self) -> None:
        self.app.close()
        self._redis.close()

    @property
    def _beat_s(self) -> int:
        return self.lost_after_s // 10


def edition(project: Pipeline) -> dict[str, str]:
    """Return what two machines must agree on to build the same rows: the defining files' hashes, and the version."""
    files = {path.relative_to(project.root).as_posix(): path.read_bytes() for path in project.defining_files()}
    digests = {name: sha256(content).hexdigest() for name, content in files.items()}
    return digests | {"the version of heat-rollups": version("heat-rollups")}


def _key(kind: str, ticket: str) -> str:
    return f"{_QUEUE}/{kind}/{ticket}"
