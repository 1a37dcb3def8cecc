"""Spreading work that releases the GIL over the machine's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min(os.cpu_count() or 1, 8)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """They stay, since a new thread has to fault in its allocator's memory afresh. A forked process gets its own."""
    # Once glibc has freed a block this large, it keeps NumPy's temporaries for reuse instead of handing them back.
    bytes(30 * 2**20)
    return ThreadPoolExecutor(max(WORKERS - 1, 1))


def map_threaded(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The caller works too, and is joined by whichever helpers are free, so calls may be nested."""
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def drain() -> None:
        with suppress(IndexError):
            while not errors:
                place, item = waiting.popleft()
                try:
                    results[place] = work(item)
                except Exception as error:
                    errors[place] = error

    helping = [_helpers(os.getpid()).submit(drain) for _ in range(min(WORKERS, len(waiting)) - 1)]
    try:
        drain()
    finally:
        waiting.clear()
        wait([helper for helper in helping if not helper.cancel()])
    if errors:
        raise errors.pop(min(errors))
    # A cancelled helper stays in the queue for a while, and must not keep the results alive.
    return [results.pop(place) for place in range(len(results))]


def in_background(work: Callable[[], Result]) -> Future[Result]:
    pool = ThreadPoolExecutor(1)
    started = pool.submit(work)
    pool.shutdown(wait=False)
    return started
