"""Asking a source from a sensor, whose tick must end whatever the source does.

Dagster abandons a tick after a minute but cannot stop its thread. A few of those use up the code server's threads,
and then no sensor ticks at all.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from heat_rollups.errors import UserError

PATIENCE_S = 10.0


class Errand:
    """Work that a sensor repeats in a thread of its own. What it commits counts even if it ends after the tick."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._under_way = threading.Lock()

    def run(self) -> None:
        """Raises what the work raises, or a UserError if it takes too long. A hung source costs one thread."""
        if not self._under_way.acquire(blocking=False):
            raise UserError("the source has still not answered an earlier request")
        outcome: Future[object] = Future()
        # A pool's threads would keep the code server from exiting.
        threading.Thread(target=self._attempt, args=[outcome], daemon=True).start()
        if not wait([outcome], PATIENCE_S).done:
            raise UserError(f"the source has not answered within {PATIENCE_S:g} s")
        outcome.result()

    def _attempt(self, outcome: Future[object]) -> None:
        try:
            try:
                result = self._work()
            finally:
                self._under_way.release()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)
