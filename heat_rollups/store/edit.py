"""Changing the store: files first, then one transaction that holds only if nothing that was read has changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql

from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.time.spans import ALWAYS, Span, intersect_spans, join_spans
from heat_rollups.errors import UserError
from heat_rollups.store.files import Files
from heat_rollups.store.manifest import OUTWEIGHS, Manifest, Partition, Stale, next_revision, notes, partitions
from heat_rollups.store.notes import Note
from heat_rollups.store.pieces import row_ranges
from heat_rollups.store.view import OVERLAPS, Condition, Seals, View, overlap

FILE_ROWS = 250_000

_DELETE = partitions.delete().where(partitions.c.step == sql.bindparam("of"), partitions.c.start == sql.bindparam("at"))


class Conflict(Exception):
    """Another writer changed something that this edit had read."""


class _Removal(Note):
    """A partition that has been removed has no revision to show that it changed, so every edit reads this note."""

    kind = "removal"


class Edit(View):
    """Reads see what is committed, not this edit's own writes. Several threads may share one."""

    def __init__(self, manifest: Manifest, files: Files) -> None:
        super().__init__(manifest, files)
        self.base = self.revision()
        self.hasher = RowHasher()
        self._spans_read: dict[str, list[Span]] = defaultdict(list)
        self._notes_read = {_Removal.kind}
        self._notes_found: set[str] = set()
        self._partitions: dict[tuple[str, int], Partition] = {}
        self._removals: list[tuple[str, Span]] = []
        self._marks: dict[Stale, list[tuple[str, Span]]] = {}
        self._notes: dict[str, str | None] = {}
        self._written: list[str] = []

    def keep(self, note: Note, *address: str) -> None:
        self._notes[note.name_at(address)] = note.encode()

    def drop(self, kind: type[Note], *address: str) -> None:
        self._notes[kind.name_at(address)] = None

    def put(self, records: Iterable[Partition]) -> None:
        self._partitions.update({(record.step, record.start): record for record in records})

    def put_described(self, records: Sequence[Partition], stored: dict[int, Partition]) -> list[Partition]:
        """Put partitions that have a hash but no file, and return those that differ from `stored`."""
        changed = []
        for new in records:
            old = stored.get(new.start)
            if old and (old.hash, old.through) == (new.hash, new.through):
                new = new._replace(told=old.told, revision=old.revision)
            else:
                changed.append(new)
            if new != old:
                self.put([new])
        return changed

    def remove(self, step: str, span: Span) -> None:
        """Remove the partitions that overlap `span`, even those that this edit puts. Other writers start again."""
        self._removals.append((step, span))
        self.keep(_Removal())

    def mark_stale(self, step: str, spans: Iterable[Span], reason: Stale) -> None:
        unsealed = Span((self.get(Seals) or Seals()).sealed.get(step, ALWAYS.start), ALWAYS.end)
        for span in intersect_spans(join_spans(spans), [unsealed]):
            self._marks.setdefault(reason, []).append((step, span))

    def write_file(self, step: str, table: pa.Table) -> str:
        self.refuse_read_only()
        name = self.files.write(step, table)
        self._written.append(name)
        return name

    def keep_file(self, name: str) -> None:
        """Have `discard` spare a file, since another edit uses it."""
        with suppress(ValueError):
            self._written.remove(name)

    def write(
        self,
        drafts: Sequence[Partition],
        table: pa.Table,
        row_edges: np.ndarray,
        stored: dict[int, Partition],
        *,
        afresh: bool = False,
    ) -> list[Partition]:
        """Put what `write_rows` gives, and return the partitions whose content differs from `stored`."""
        changed = []
        for record in self.write_rows(drafts, table, row_edges, {} if afresh else stored):
            old = stored.get(record.start)
            if old and (old.hash, old.rows, old.through) == (record.hash, record.rows, record.through):
                record = record._replace(told=old.told)
            else:
                changed.append(record)
            if record != old:
                self.put([record])
        return changed

    def write_rows(
        self, drafts: Sequence[Partition], table: pa.Table, row_edges: np.ndarray, stored: dict[int, Partition]
    ) -> list[Partition]:
        """Return draft i with rows `row_edges[i]:row_edges[i + 1]`, which are written unless `stored` has them."""
        hashes = self.hasher.stretches(table, row_edges)
        records, unwritten = [], []
        for draft, digest, first, end in zip(drafts, hashes, row_edges.tolist(), row_edges[1:].tolist(), strict=False):
            old = stored.get(draft.start)
            record = draft._replace(hash=digest, rows=end - first, file=None, first_row=0, told=False)
            if old and (old.hash, old.rows) == (digest, record.rows) and old.stale != Stale.CORRUPT:
                records.append(record._replace(file=old.file, first_row=old.first_row, revision=old.revision))
            elif record.rows:
                unwritten.append(record._replace(first_row=first))
            else:
                records.append(record)
        for written in map_threaded(lambda run: self._write_run(run, table), file_runs(unwritten)):
            records += written
        return sorted(records, key=lambda record: record.start)

    def commit(self) -> None:
        if not (self._partitions or self._marks or self._notes):
            return
        self.refuse_read_only()
        with self.manifest.connect() as connection:
            revision = next_revision(connection)
            if revision != self.base + 1 and self._reads_changed(connection):
                raise Conflict
            self._written = []  # from here on the commit may hold even if it seems to fail
            if self._partitions:
                connection.execute(_DELETE, [{"of": step, "at": start} for step, start in self._partitions])
                records = [record._asdict() | {"revision": revision} for record in self._partitions.values()]
                connection.execute(partitions.insert(), records)
            for step, span in self._removals:
                connection.execute(partitions.delete().where(OVERLAPS), overlap(step, span))
            for why, marks in self._marks.items():
                connection.execute(
                    _mark_stale(why), [overlap(step, span) | {"number": revision} for step, span in marks]
                )
            for name, text in self._notes.items():
                connection.execute(notes.delete().where(notes.c.name == name))
                if text:
                    connection.execute(notes.insert().values(name=name, json=text, revision=revision))

    def overtaken(self) -> bool:
        """Return whether another writer has changed something that this edit has read."""
        with suppress(UserError), self.manifest.connect() as connection:
            return self._reads_changed(connection)
        return False

    def discard(self) -> None:
        """Remove the files of an edit that will not be committed."""
        for name in self._written:
            self.files.delete(name)

    def _stored_note(self, name: str) -> str | None:
        self._notes_read.add(name)
        if found := super()._stored_note(name):
            self._notes_found.add(name)
        return found

    def _select(
        self, query: sql.Select, step: str, span: Span, conditions: tuple[Condition, ...], **more: int
    ) -> Sequence[Any]:
        self._spans_read[step].append(span)
        return super()._select(query, step, span, conditions, **more)

    def checkpoint(self, step: str, instant: int) -> Partition | None:
        # What lies before the checkpoint does not matter to the caller, so it is not recorded as read.
        found = View(self.manifest, self.files).checkpoint(step, instant)
        self._spans_read[step].append(Span(found.start if found else ALWAYS.start, instant))
        return found

    def _reads_changed(self, connection: sql.Connection) -> bool:
        touched: dict[str, list[Span]] = defaultdict(list)
        query = sql.select(partitions.c.step, partitions.c.start, partitions.c.end)
        for step, start, end in connection.execute(query.where(partitions.c.revision > self.base)):
            touched[step].append(Span(start, end))
        newer_notes = set(connection.scalars(sql.select(notes.c.name).where(notes.c.revision > self.base)))
        kept_notes = set(connection.scalars(sql.select(notes.c.name).where(notes.c.name.in_(self._notes_read))))
        return bool(
            newer_notes & self._notes_read
            or self._notes_found - kept_notes
            or any(intersect_spans(spans, self._spans_read[step]) for step, spans in touched.items())
        )

    def _write_run(self, run: list[Partition], table: pa.Table) -> list[Partition]:
        rows = pa.concat_tables(table.slice(first, end - first) for first, end in row_ranges(run))
        name = self.write_file(run[0].step, rows)
        first_rows = np.cumsum([0] + [record.rows for record in run]).tolist()
        return [record._replace(file=name, first_row=first) for record, first in zip(run, first_rows, strict=False)]


@cache
def _mark_stale(why: Stale) -> sql.Update:
    """Return the statement that marks partitions stale. An earlier reason stays, unless `why` outweighs it."""
    stale = partitions.c.stale
    replaced = sql.or_(stale.is_(None), *(stale == lesser.value for lesser in OUTWEIGHS.get(why, ())))
    reason = sql.case((replaced, why.value), else_=stale)
    return partitions.update().where(OVERLAPS).values(stale=reason, revision=sql.bindparam("number"))


def file_groups(rows: np.ndarray, most: int | None = None) -> Iterator[slice]:
    """Group partitions of these sizes into up to `most` rows, or a file's worth. A larger partition stands alone."""
    totals, first = np.cumsum(rows), 0
    while first < len(rows):
        end = max(first + 1, int(np.searchsorted(totals, totals[first] - rows[first] + (most or FILE_ROWS), "right")))
        yield slice(first, end)
        first = end


def file_runs(records: list[Partition]) -> Iterator[list[Partition]]:
    return (records[group] for group in file_groups(np.array([record.rows for record in records], np.int64)))
