"""Spreading work that releases the GIL over the machine's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min(os.cpu_count() or 1, 8)

# Once glibc has freed a block this large, it keeps NumPy's temporaries for reuse instead of handing them back.
bytes(30 * 2**20)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Return a process's pool of helper threads. It is kept, as a new thread has to fault in its memory afresh."""
    return ThreadPoolExecutor(max(WORKERS - 1, 1))


class SharedWork(Generic[Item, Result]):
    """Shared work is begun at once by free helper threads, and joined by the thread that calls `finish`."""

    def __init__(self, work: Callable[[Item], Result], items: Sequence[Item], helpers: int = WORKERS - 1) -> None:
        self._work = work
        self._waiting = deque(enumerate(items))
        self._results: dict[int, Result] = {}
        self._errors: dict[int, Exception] = {}
        self._helping = [_helpers(os.getpid()).submit(self._drain) for _ in range(helpers)]

    def finish(self) -> list[Result]:
        try:
            self._drain()
        finally:
            self.stop()
        if self._errors:
            raise self._errors.pop(min(self._errors))
        # A cancelled helper stays in the queue for a while, and must not keep the results alive.
        return [self._results.pop(place) for place in range(len(self._results))]

    def stop(self) -> None:
        """Drop the items that have not been begun, and wait for those that have."""
        self._waiting.clear()
        wait([helper for helper in self._helping if not helper.cancel()])

    def _drain(self) -> None:
        for place, item in taken_from(self._waiting):
            try:
                self._results[place] = self._work(item)
            except Exception as error:
                self._errors[place] = error
                self._waiting.clear()


def taken_from(queue: deque[Item]) -> Iterator[Item]:
    """Take items from the queue until it is empty, while other threads may be taking too."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def map_threaded(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work` of each item, in order. The caller works beside any free helpers, so calls may be nested."""
    items = list(items)
    return SharedWork(work, items, min(WORKERS, len(items)) - 1).finish()


def in_background(work: Callable[[], Result]) -> Future[Result]:
    pool = ThreadPoolExecutor(1)
    started = pool.submit(work)
    pool.shutdown(wait=False)
    return started
