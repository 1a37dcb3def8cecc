"""Spreading work that releases the GIL over the machine's cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min(os.cpu_count() or 1, 8)


def map_threaded(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(work, items))


def start_threaded(work: Callable[[Item], Result], items: Iterable[Item]) -> dict[Item, Future[Result]]:
    """Like `map_threaded`, without waiting."""
    pool = ThreadPoolExecutor(WORKERS)
    started = {item: pool.submit(work, item) for item in items}
    pool.shutdown(wait=False)
    return started
