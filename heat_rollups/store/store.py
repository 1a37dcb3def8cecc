"""This module opens a store, commits edits to it, and checks that its manifest and its files belong together.

Without that check, a machine whose share is not mounted would commit files that no other can read. With the wrong
database, every file would look unused and be deleted.
"""

import random
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sql

from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.store.edit import Conflict, Edit
from heat_rollups.store.files import CorruptFile, Files
from heat_rollups.store.manifest import Manifest, Partition, next_revision, partitions, take_turn
from heat_rollups.store.notes import Note
from heat_rollups.store.snapshot import Snapshot, why_read_only
from heat_rollups.store.view import OVERLAPS, View, overlap

Result = TypeVar("Result")

MANIFEST_FILE = "manifest.sqlite"
_TRIES = 200

_MARKER = "store.id"
# This table is apart from the manifest's others, so that a copy of those can be paired with other files.
_pairing = sql.Table("heat_rollups_pairing", sql.MetaData(), sql.Column("id", sql.Text, primary_key=True))


class Store(View):
    @classmethod
    def open(cls, files: Path | str, manifest_url: str | None = None) -> "Store":
        """Open a store, creating it if need be. Without a URL, the manifest is a SQLite file beside the data."""
        if manifest_url:
            store = cls(Manifest(sql.make_url(manifest_url)), Files(files))
            pair(store.manifest, store.files)
            return store
        if not isinstance(files, Path):
            raise UserError("files in object storage need a PostgreSQL manifest; set `manifest_env` under [store]")
        path = files / MANIFEST_FILE
        try:
            files.mkdir(parents=True, exist_ok=True)
            exists = path.exists()
        except OSError as error:
            raise UserError(f"cannot open the store in {files}: {error.strerror or error}") from error
        if refusal := why_read_only(path):
            if not exists:
                raise UserError(f"{files} {refusal}")
            return cls(Snapshot(path, refusal), Files(files))
        if exists:
            return cls(Manifest(sql.URL.create("sqlite", database=str(path))), Files(files))
        if any(files.glob("*/*.parquet")):
            raise UserError(f"{path} is missing, though {files} holds data; restore it from a backup")
        return cls.create(files)

    @classmethod
    def create(cls, folder: Path) -> "Store":
        """Create a store with a SQLite manifest, on any drive: one that only this process writes is safe anywhere."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / MANIFEST_FILE
        # The journal mode stays with the file. If another process is setting it just now, that will do.
        with closing(sqlite3.connect(path)) as connection, suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode=WAL")
        return cls(Manifest(sql.URL.create("sqlite", database=str(path))), Files(folder))

    def branch(self, folder: Path) -> "Store":
        """Return a store that starts as this one is now, and keeps its own changes in `folder`."""
        manifest = Store.create(folder).manifest
        self.manifest.copy_to(manifest)
        return Store(manifest, Files(folder, under=self.files))

    def change(self, work: Callable[[Edit], Result]) -> Result:
        """Run `work` and commit its edit, starting afresh whenever another writer has changed what it read."""
        for attempt in range(_TRIES):
            edit = Edit(self.manifest, self.files)
            try:
                result = work(edit)
                edit.commit()
                return result
            except Exception as error:
                # Reads from both sides of a rival's commit need not fit together, so any error may be a conflict.
                if not (isinstance(error, Conflict) or edit.overtaken()):
                    raise
                time.sleep(random.uniform(0, min(0.02 * 2**attempt, 2)))
            finally:
                edit.discard()
        raise UserError("other writers keep changing the same partitions; try again when they have finished")

    def keep(self, note: Note, *address: str) -> None:
        self.change(lambda edit: edit.keep(note, *address))

    def new_revision(self) -> int:
        """Return a revision that no other caller gets."""
        with self.manifest.connect() as connection:
            return next_revision(connection)

    def mark_told(self, told: Sequence[Partition]) -> None:
        """Record that Dagster knows of these partitions, unless their rows have changed since."""
        if told:
            names = ("step", "start", "hash", "through")
            unchanged = [partitions.c[name] == sql.bindparam(f"old_{name}") for name in names]
            with self.manifest.connect() as connection:
                take_turn(connection)
                connection.execute(
                    partitions.update().where(*unchanged).values(told=True),
                    [{f"old_{name}": getattr(partition, name) for name in names} for partition in told],
                )

    def mark_untold(self, step: str, spans: Sequence[Span]) -> None:
        with self.manifest.connect() as connection:
            take_turn(connection)
            for span in spans:
                connection.execute(partitions.update().where(OVERLAPS).values(told=False), overlap(step, span))

    def step_names(self) -> list[str]:
        return sorted(name for (name,) in self._rows(sql.select(partitions.c.step).distinct()))

    def files_in_use(self) -> set[str]:
        pairs = self._rows(sql.select(partitions.c.file, partitions.c.carry_file).distinct())
        return {name for pair in pairs for name in pair if name}


def pair(manifest: Manifest, files: Files) -> None:
    """Give a new store's two halves one id, and refuse halves whose ids differ."""
    with manifest.connect() as connection:
        if not sql.inspect(connection).has_table(_pairing.name):
            take_turn(connection)
            _pairing.create(connection, checkfirst=True)
        store_id = connection.scalar(_pairing.select())
        if store_id is None:
            if files.names():
                raise UserError(
                    f"{files.path('')} holds data that the manifest {manifest} does not know of. Check both; to move "
                    "a store, take a backup, set `files` under [store] to an empty place, and `heat-rollups restore` it"
                )
            store_id = uuid4().hex
            files.put(_MARKER, pa.py_buffer(store_id.encode()))
            connection.execute(_pairing.insert().values(id=store_id))
    try:
        paired = files.read_bytes(_MARKER).to_pybytes() == store_id.encode()
    except CorruptFile:
        paired = False
    if not paired:
        raise UserError(
            f"{files.path('')} is not where the files of the manifest {manifest} are: its {_MARKER} is missing or "
            "another store's. Check `files` under [store], and that it is mounted on this machine"
        )
