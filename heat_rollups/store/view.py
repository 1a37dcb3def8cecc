"""This module reads the store's partitions, rows and notes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import pyarrow as pa
import sqlalchemy as sql
from pydantic import Field

from heat_rollups.core.arrays.packing.tables import unpack
from heat_rollups.core.arrays.tables import concat
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans
from heat_rollups.errors import UserError
from heat_rollups.store.files import CorruptFile, Files
from heat_rollups.store.manifest import HAS_CARRY, Manifest, Partition, Stale, next_revision, notes, partitions, state
from heat_rollups.store.notes import Note
from heat_rollups.store.pieces import Cut, cuts_of

Condition = sql.ColumnElement[bool]
Result = TypeVar("Result")
Kind = TypeVar("Kind", bound=Note)

_start, _end = partitions.c.start, partitions.c.end

# No partition that overlaps a span begins before the last one that has begun by the span's start.
_earlier = partitions.alias("earlier").c
_LOWEST = sql.select(sql.func.coalesce(sql.func.max(_earlier.start), ALWAYS.start)).where(
    _earlier.step == sql.bindparam("of"), _earlier.start <= sql.bindparam("after")
)
OVERLAPS = sql.and_(
    partitions.c.step == sql.bindparam("of"),
    _end > sql.bindparam("after"),
    _start < sql.bindparam("before"),
    _start >= _LOWEST.scalar_subquery(),  # bounds the walk along the primary key
)
_IN_ORDER = partitions.select().order_by(_start)
_OLDEST = _IN_ORDER.limit(1)
_NEWEST = partitions.select().order_by(_start.desc()).limit(sql.bindparam("limit"))
_SPANS: sql.Select = sql.select(_start, _end)
_EXTENT: sql.Select = sql.select(sql.func.min(_start), sql.func.max(_end), sql.func.sum(_end - _start))
_NOTE = sql.select(notes.c.json).where(notes.c.name == sql.bindparam("name"))
_NOTES = (
    sql.select(notes.c.name, notes.c.json)
    .where(sql.func.substr(notes.c.name, 1, sql.bindparam("length")) == sql.bindparam("prefix"))
    .order_by(notes.c.name)
)


class Seals(Note):
    """The seals give, by step, the midnights before which it is sealed and its rows have expired."""

    kind = "seals"
    sealed: dict[str, int] = Field(default_factory=dict)  # earlier partitions are never built, nor marked stale
    expired: dict[str, int] = Field(default_factory=dict)  # earlier rows have been dropped


class View:
    """A view reads the store. It chooses partitions by overlap with a span, and by any conditions on their columns."""

    def __init__(self, manifest: Manifest, files: Files) -> None:
        self.manifest = manifest
        self.files = files

    @property
    def read_only(self) -> bool:
        return bool(self.manifest.refusal)

    def refuse_read_only(self) -> None:
        if self.read_only:
            raise UserError(f"{self.manifest} {self.manifest.refusal}")

    def partitions(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> list[Partition]:
        return list(map(Partition._make, self._select(_IN_ORDER, step, span, conditions)))

    def spans(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> list[Span]:
        """Return the spans of time that the chosen partitions cover."""
        [(first, last, covered)] = self._select(_EXTENT, step, span, conditions)
        if first is None:
            return []
        if covered == last - first:
            return [Span(first, last)]
        return join_spans(map(Span._make, self._select(_SPANS, step, span, conditions)))

    def first(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> Partition | None:
        return next(map(Partition._make, self._select(_OLDEST, step, span, conditions)), None)

    def last(self, step: str, span: Span = ALWAYS, *conditions: Condition) -> Partition | None:
        return next(iter(self.newest(step, span, *conditions, limit=1)), None)

    def newest(self, step: str, span: Span, *conditions: Condition, limit: int) -> list[Partition]:
        return list(map(Partition._make, self._select(_NEWEST, step, span, conditions, limit=limit)))

    def revision(self) -> int:
        """Return the number of the latest commit."""
        return self._rows(sql.select(state.c.revision))[0][0]

    def checkpoint(self, step: str, instant: int) -> Partition | None:
        """Return the latest partition that ends by `instant` and has kept its carry."""
        return self.last(step, Span(ALWAYS.start, instant), HAS_CARRY)

    def revising(self, step: str, span: Span) -> list[Partition]:
        """Return the partitions after `span` whose rows revise it."""
        return self.partitions(step, Span(span.end, ALWAYS.end), partitions.c.reach < span.end)

    def get(self, kind: type[Kind], *address: str) -> Kind | None:
        found = self._stored_note(kind.name_at(address))
        return kind.decode(found) if found else None

    def every(self, kind: type[Kind], *address: str) -> dict[str, Kind]:
        """Return the notes whose address begins with `address`, by the rest of it. Edits do not count them as read."""
        prefix = kind.name_at([*address, ""])
        found = self._rows(_NOTES, {"prefix": prefix, "length": len(prefix)})
        return {name.removeprefix(prefix): kind.decode(text) for name, text in found}

    def read(self, chosen: Sequence[Partition], columns: Sequence[str] | None = None) -> pa.Table:
        """Return the partitions' rows, in their order. No chunk ends inside a partition."""
        return concat(self.reduce(chosen, lambda cut: list(cut.pieces(unpack(self.files.read(cut.file, columns))))))

    def reduce(self, chosen: Sequence[Partition], work: Callable[[Cut], Sequence[Result]]) -> list[Result]:
        """Return what `work` makes of each piece of the partitions, in their order. `work` reads the file itself."""
        cuts = cuts_of(chosen)

        def reduce_file(cut: Cut) -> dict[int, Result]:
            with self._reporting_corrupt():
                return dict(zip(cuts[cut], work(cut), strict=True))

        results = {place: result for some in map_threaded(reduce_file, cuts) for place, result in some.items()}
        return [results[place] for place in range(len(results))]

    def scan(
        self, step: str, span: Span = ALWAYS, columns: Sequence[str] | None = None, *, rows: int = 2_000_000
    ) -> Iterator[pa.Table]:
        """Yield the rows of a span as they are now, in pieces of about `rows` that end where a file does."""
        piece: list[Partition] = []
        held = 0
        for partition in self.partitions(step, span):
            if held >= rows and partition.file not in (None, piece[-1].file):
                yield self.read(piece, columns)
                piece, held = [], 0
            if partition.rows:
                piece.append(partition)
                held += partition.rows
        if held:
            yield self.read(piece, columns)

    def read_file(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        with self._reporting_corrupt():
            return unpack(self.files.read(name, columns))

    @contextmanager
    def _reporting_corrupt(self) -> Iterator[None]:
        try:
            yield
        except CorruptFile as error:
            self.report_corrupt(error.name)
            raise

    def report_corrupt(self, name: str) -> None:
        """Have the partitions that use this file rebuilt."""
        if self.read_only:
            return
        unmarked = partitions.c.stale.is_distinct_from(Stale.CORRUPT.value)
        with self.manifest.connect() as connection:
            update = partitions.update().values(revision=next_revision(connection))
            connection.execute(update.where(partitions.c.file == name, unmarked).values(stale=Stale.CORRUPT.value))
            connection.execute(update.where(partitions.c.carry_file == name).values(carry_file=None))

    def _stored_note(self, name: str) -> str | None:
        return next((text for (text,) in self._rows(_NOTE, {"name": name})), None)

    def _select(
        self, query: sql.Select, step: str, span: Span, conditions: tuple[Condition, ...], **more: int
    ) -> Sequence[Any]:
        return self._rows(_narrowed(query, conditions), overlap(step, span) | more)

    def _rows(self, query: sql.Executable, parameters: dict[str, Any] | None = None) -> Sequence[Any]:
        with self.manifest.connect() as connection:
            return connection.execute(query, parameters).all()


def overlap(step: str, span: Span) -> dict[str, Any]:
    """Return the parameters of OVERLAPS."""
    end = ALWAYS.start if span.empty else span.end
    return {"of": step, "after": span.start, "before": end}


@lru_cache(maxsize=128)
def _narrowed(query: sql.Select, conditions: tuple[Condition, ...]) -> sql.Select:
    """Add the conditions to a query. The result is cached, as building it takes longer than running it."""
    return query.where(OVERLAPS, *conditions)
