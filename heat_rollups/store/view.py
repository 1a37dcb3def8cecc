"""Reading the store."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa
import sqlalchemy as sql

from heat_rollups.core.spans import ALWAYS, Span, join_spans
from heat_rollups.core.tables import concat
from heat_rollups.core.threads import map_threaded
from heat_rollups.store.files import CorruptFile, Files
from heat_rollups.store.manifest import HAS_CARRY, Manifest, Partition, Stale, next_revision, notes, partitions, state

Condition = sql.ColumnElement[bool]

_LONGEST_PARTITION = 26 * 3600 * 10**9


class View:
    """Partitions are chosen by overlap with a span and, optionally, by conditions on the manifest's columns."""

    def __init__(self, manifest: Manifest, files: Files) -> None:
        self.manifest = manifest
        self.files = files

    def partitions(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> list[Partition]:
        query = partitions.select().where(*self._choose(step, span), *conditions).order_by(partitions.c.start)
        return list(map(Partition._make, self._rows(query)))

    def spans(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> list[Span]:
        """The time that such partitions cover."""
        chosen = (*self._choose(step, span), *conditions)
        start, end = partitions.c.start, partitions.c.end
        totals = sql.select(sql.func.min(start), sql.func.max(end), sql.func.sum(end - start)).where(*chosen)
        [(first, last, covered)] = self._rows(totals)
        if first is None:
            return []
        if covered == last - first:
            return [Span(first, last)]
        return join_spans(map(Span._make, self._rows(sql.select(start, end).where(*chosen))))

    def first(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> Partition | None:
        query = partitions.select().where(*self._choose(step, span), *conditions).order_by(partitions.c.start)
        return next(map(Partition._make, self._rows(query.limit(1))), None)

    def last(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> Partition | None:
        return next(iter(self.newest(step, span, *conditions, limit=1)), None)

    def newest(self, step: str, span: Span, *conditions: Condition, limit: int) -> list[Partition]:
        query = partitions.select().where(*self._choose(step, span), *conditions).order_by(partitions.c.start.desc())
        return list(map(Partition._make, self._rows(query.limit(limit))))

    def revision(self) -> int:
        """The number of the latest commit."""
        return self._rows(sql.select(state.c.revision))[0][0]

    def checkpoint(self, step: str, instant: int) -> Partition | None:
        """The latest partition that ends by `instant` and has kept its carry."""
        return self.last(step, Span(ALWAYS.start, instant), HAS_CARRY)

    def revising(self, step: str, span: Span) -> list[Partition]:
        """The partitions after `span` whose rows revise it."""
        return self.partitions(step, Span(span.end, ALWAYS.end), partitions.c.reach < span.end)

    def note(self, name: str, default: Any = None) -> Any:
        """A small JSON document kept under a name."""
        found = self._rows(sql.select(notes.c.json).where(notes.c.name == name))
        return json.loads(found[0][0]) if found else default

    def notes(self, prefix: str) -> dict[str, Any]:
        query = sql.select(notes.c.name, notes.c.json).where(sql.func.substr(notes.c.name, 1, len(prefix)) == prefix)
        return {name: json.loads(text) for name, text in self._rows(query)}

    def read(self, chosen: Sequence[Partition], columns: Sequence[str] | None = None) -> pa.Table:
        """The partitions' rows, in their order. No chunk ends inside a partition."""
        by_file = [list(run) for _, run in groupby((part for part in chosen if part.file), lambda part: part.file)]
        names = list(dict.fromkeys(run[0].file or "" for run in by_file))
        tables = dict(zip(names, map_threaded(lambda name: self.read_file(name, columns), names), strict=True))
        pieces = []
        for run in by_file:
            for first, end in row_ranges(run):
                pieces.append(tables[run[0].file or ""].slice(first, end - first))
        return concat(pieces)

    def scan(
        self, step: str, span: Span = ALWAYS, columns: Sequence[str] | None = None, *, rows: int = 2_000_000
    ) -> Iterator[pa.Table]:
        """The rows of a span as they are now, in pieces of about `rows` that hold whole partitions."""
        piece: list[Partition] = []
        held = 0
        for partition in self.partitions(step, span):
            piece.append(partition)
            held += partition.rows
            if held >= rows:
                yield self.read(piece, columns)
                piece, held = [], 0
        if held:
            yield self.read(piece, columns)

    def read_file(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            return self.files.read(name, columns)
        except CorruptFile:
            self.report_corrupt(name)
            raise

    def report_corrupt(self, name: str) -> None:
        """Have the partitions that use this file rebuilt."""
        unmarked = partitions.c.stale.is_distinct_from(Stale.CORRUPT.value)
        with self.manifest.connect() as connection:
            update = partitions.update().values(revision=next_revision(connection))
            connection.execute(update.where(partitions.c.file == name, unmarked).values(stale=Stale.CORRUPT.value))
            connection.execute(update.where(partitions.c.carry_file == name).values(carry_file=None))

    def _choose(self, step: str, span: Span) -> tuple[Condition, ...]:
        return overlapping(step, span)

    def _rows(self, query: sql.Executable) -> Sequence[Any]:
        with self.manifest.connect() as connection:
            return connection.execute(query).all()


def overlapping(step: str, span: Span) -> tuple[Condition, ...]:
    return (
        partitions.c.step == step,
        partitions.c.start < (ALWAYS.start if span.empty else span.end),
        partitions.c.start > span.start - _LONGEST_PARTITION,  # bounds the walk along the primary key
        partitions.c.end > span.start,
    )


def row_ranges(run: Sequence[Partition]) -> Iterator[tuple[int, int]]:
    first = end = run[0].first_row
    for partition in run:
        if partition.first_row != end:
            yield first, end
            first = partition.first_row
        end = partition.first_row + partition.rows
    yield first, end
