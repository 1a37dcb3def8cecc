"""This module lets a sensor ask a source, although its tick must end whatever the source does.

Dagster abandons a tick after a minute but cannot stop its thread. A few of those use up the code server's threads,
and then no sensor ticks at all.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from heat_rollups.errors import UserError

PATIENCE_S = 10.0


class Errand:
    """An errand is work that a sensor repeats in its own thread. What it commits counts even after the tick ends."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._under_way = threading.Lock()

    def run(self) -> None:
        """Do the work and pass on its error, or raise a UserError if it takes too long. A hang costs one thread."""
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
