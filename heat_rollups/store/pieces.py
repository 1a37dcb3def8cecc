"""This module splits partitions' rows by file, and works ahead on the files that are wanted next."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count, groupby
from typing import Any, NamedTuple, Self

import pyarrow as pa

from heat_rollups.core.arrays.threads import SharedWork
from heat_rollups.store.manifest import Partition


class Cut(NamedTuple):
    """A cut is some ranges of one file's rows. Each range is a *piece*."""

    file: str
    ranges: tuple[tuple[int, int], ...]

    def pieces(self, rows: pa.Table) -> Iterator[pa.Table]:
        return (rows.slice(first, end - first) for first, end in self.ranges)


def cuts_of(chosen: Sequence[Partition]) -> dict[Cut, list[int]]:
    """Return the cut of each file that the partitions use, with its pieces' positions among all the pieces."""
    ranges: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
    places = count()
    for name, run in groupby((part for part in chosen if part.file), lambda part: str(part.file)):
        ranges[name] |= {next(places): rows for rows in row_ranges(list(run))}
    return {Cut(name, tuple(own.values())): list(own) for name, own in ranges.items()}


def row_ranges(run: Sequence[Partition]) -> Iterator[tuple[int, int]]:
    first = end = run[0].first_row
    for partition in run:
        if partition.first_row != end:
            yield first, end
            first = partition.first_row
        end = partition.first_row + partition.rows
    yield first, end


class ReadAhead:
    """This class has spare cores work on the next batch's files. Files never change, so the results stay valid."""

    def __init__(self) -> None:
        self._terms: object = None
        self._begun: SharedWork[Cut, dict[Cut, Any]] | None = None

    def begin(self, terms: object, work: Callable[[Cut], Any], chosen: Sequence[Partition]) -> None:
        """Start `work` on the partitions' files. `terms` are all that it depends on, apart from the file."""

        def attempt(cut: Cut) -> dict[Cut, Any]:
            with suppress(Exception):  # it is met again, and reported, by the batch that needs this file
                return {cut: work(cut)}
            return {}

        self._drop()
        self._terms, self._begun = terms, SharedWork(attempt, list(cuts_of(chosen)))

    def collect(self, terms: object) -> dict[Cut, Any]:
        """Return the results by cut, or none if the work was begun on other terms."""
        done = self._begun.finish() if self._begun and terms == self._terms else []
        self._drop()
        return {cut: result for some in done for cut, result in some.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *ending: object) -> None:
        self._drop()

    def _drop(self) -> None:
        if self._begun:
            self._begun.stop()
        self._begun = None
