"""This module takes one meter out of the store for good, whatever step or format wrote it.

Nothing here knows what a table means. Any stored table with a `key` column is covered.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sql

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.tables import NO_ROWS, concat
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.readings.intervals import beginnings
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.errors import UserError
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Manifest, Partition, next_revision, notes, partitions
from heat_rollups.store.store import Store
from heat_rollups.store.view import View

_FILES_PER_COMMIT = 32
_WAIT_FOR_READERS_S = 60

Summarise = Callable[[pa.Table, np.ndarray], list[str]]


class Subject(NamedTuple):
    """A subject is what is to be erased: a meter's rows from before an instant, or every trace of the meter."""

    key: str
    before: int = ALWAYS.end

    @property
    def whole(self) -> bool:
        return self.before == ALWAYS.end


class Holding(NamedTuple):
    """A holding is how many of the subject's rows the current partitions under one name have, and where."""

    rows: int
    span: Span  # from the first of those partitions to the last


class StoredNote(NamedTuple):
    name: str
    json: str


class Eraser:
    """An eraser finds and removes one subject's rows. It looks at each file once, since files never change."""

    def __init__(self, store: Store, subject: Subject) -> None:
        self.store, self.subject = store, subject
        self.unreadable: dict[str, CorruptFile] = {}
        self.longer_keys: set[str] = set()  # of the meters met so far, those whose key contains the subject's
        self._found: dict[str, np.ndarray | None] = {}

    def holding(self, name: str) -> Holding | None:
        held = self._holders(name)
        counts = {part: self._count(part) for part in held}
        if not (filled := [part for part in held if counts[part]]):
            return None
        return Holding(sum(counts.values()), Span(filled[0].start, filled[-1].end))

    def erase(self, name: str, summarise: Summarise | None) -> None:
        """Write anew each file under `name` that holds the subject, even in rows that no partition uses any more."""
        files = list(dict.fromkeys(part.file for part in self._holders(name)))
        for first in range(0, len(files), _FILES_PER_COMMIT):
            self.store.change(partial(self._rewrite, name, files[first : first + _FILES_PER_COMMIT], summarise))

    def may_hold(self, carry_file: str) -> bool:
        """Return whether a carry may hold the subject. One that is corrupt or has no `key` column may hold anything."""
        try:
            carry = self.store.files.read(carry_file, ["key"])
        except CorruptFile:
            return True
        return "key" not in carry.column_names or self.subject.key in _keys_containing(carry, self.subject.key)

    def _holders(self, name: str) -> list[Partition]:
        stored = [part for part in self.store.partitions(name) if part.file]
        unseen = {str(part.file) for part in stored}.difference(self._found)
        self._found |= dict(map_threaded(lambda file: (file, self._look_at(file)), unseen))
        return [part for part in stored if self._found[str(part.file)] is not None]

    def _look_at(self, file: str) -> np.ndarray | None:
        """Return the numbers of the subject's rows, or None if the file is unreadable or has nothing to erase.

        The result is empty if only the file's dictionary has the key of a meter that is erased whole.
        """
        try:
            table = self.store.read_file(file, ["key"])
            containing = _keys_containing(table, self.subject.key)
            self.longer_keys.update(containing - {self.subject.key})
            if self.subject.key not in containing:
                return None
            rows = np.flatnonzero(self._is_subject(table if self.subject.whole else self.store.read_file(file), 0))
        except CorruptFile as error:
            self.unreadable[file] = error
            return None
        return rows if len(rows) or self.subject.whole else None

    def _count(self, part: Partition) -> int:
        rows = self._found[str(part.file)]
        assert rows is not None
        return int(np.diff(np.searchsorted(rows, [part.first_row, part.first_row + part.rows]))[0])

    def _is_subject(self, rows: pa.Table, start: int) -> np.ndarray:
        """Mark the subject's rows. One without a time counts from `start`, and an interval value from its own start."""
        times = beginnings(rows) if "time" in rows.column_names else start
        return pc.is_in(rows["key"], pa.array([self.subject.key])).to_numpy() & (times < self.subject.before)

    def _rewrite(self, name: str, files: Sequence[str | None], summarise: Summarise | None, edit: Edit) -> None:
        def rewrite(users: list[Partition]) -> None:
            table = edit.read_file(str(users[0].file))
            pieces = [table.slice(part.first_row, part.rows) for part in users]
            erased = [self._is_subject(piece, part.start) for piece, part in zip(pieces, users, strict=True)]
            rows = without_rows(concat(pieces), np.concatenate(erased))
            edges = offsets_of(np.array([np.count_nonzero(~each) for each in erased]))
            summaries = summarise(rows, edges) if summarise else ["{}"] * len(users)
            drafts = [
                part._replace(summary=summary) if gone.any() else part
                for part, summary, gone in zip(users, summaries, erased, strict=True)
            ]
            edit.write(drafts, rows, edges, {part.start: part for part in users}, afresh=True)

        users = sorted(edit.partitions(name, ALWAYS, partitions.c.file.in_(files)), key=lambda part: str(part.file))
        map_threaded(rewrite, [list(group) for _, group in groupby(users, lambda part: part.file)])


def _keys_containing(table: pa.Table, text: str) -> set[str]:
    chunks = table["key"].chunks if "key" in table.column_names else ()
    names = (chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk for chunk in chunks)
    return {key for each in names for key in each.filter(pc.match_substring(each, text)).to_pylist()}


def without_rows(table: pa.Table, erased: np.ndarray) -> pa.Table:
    """Drop the `erased` rows, and unused keys from the dictionary too, since that is stored whole."""
    table = table.filter(~erased).combine_chunks()
    if not pa.types.is_dictionary(table["key"].type):
        return table
    keys = table["key"].combine_chunks() if table.num_rows else NO_ROWS["key"].combine_chunks()
    codes = keys.indices.to_numpy()
    used = np.bincount(codes, minlength=len(keys.dictionary)) > 0
    pruned = pa.DictionaryArray.from_arrays((np.cumsum(used, dtype=np.int32) - 1)[codes], keys.dictionary.filter(used))
    return table.set_column(table.schema.get_field_index("key"), "key", pruned)


def stored_notes(view: View) -> list[StoredNote]:
    with view.manifest.connect() as connection:
        return _notes(connection)


def rewrite_notes(store: Store, rewrite: Callable[[StoredNote], StoredNote | None]) -> None:
    """Pass every note through `rewrite`, in one transaction. None drops a note."""
    with store.manifest.connect() as connection:
        revision = next_revision(connection)
        for old in _notes(connection):
            if (new := rewrite(old)) != old:
                connection.execute(notes.delete().where(notes.c.name == old.name))
                if new:
                    connection.execute(notes.insert().values(**new._asdict(), revision=revision))


def _notes(connection: sql.Connection) -> list[StoredNote]:
    return list(map(StoredNote._make, connection.execute(sql.select(notes.c.name, notes.c.json))))


def delete_unused(store: Store, fence: Callable[[Edit], None]) -> None:
    """Delete every file that nothing uses, without the usual grace. `fence` may add to the edit that makes that safe.

    Some of the files belong to edits under way. A removal makes all edits start again, so none commits a deleted file.
    """

    def restart_writers(edit: Edit) -> None:
        edit.remove("", Span(0, 0))
        fence(edit)

    names = store.files.names()
    store.change(restart_writers)
    map_threaded(store.files.delete, names - store.files_in_use())


def vacuum_manifest(manifest: Manifest) -> None:
    vacuum(manifest.url, [partitions.name, notes.name])


def vacuum(url: sql.URL, tables: Iterable[str]) -> None:
    """Write a database anew, since deleted text stays in its free pages and in SQLite's log."""
    embedded = url.get_backend_name() == "sqlite"
    engine = sql.create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        poolclass=sql.NullPool,
        connect_args={"timeout": _WAIT_FOR_READERS_S} if embedded else {},
    )
    try:
        with engine.connect() as connection:
            if not embedded:
                # The planner's statistics quote the columns' values, and have free pages of their own.
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(tables)}")
                connection.exec_driver_sql("VACUUM FULL pg_statistic")
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise UserError(f"another program is reading {url.database}, so its log cannot be emptied; stop it")
    except sql.exc.DBAPIError as error:
        raise UserError(f"cannot compact {url.render_as_string()}: {str(error.orig).strip()}") from error
