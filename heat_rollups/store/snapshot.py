"""The manifest of a store that may not be written to, such as a backup on a read-only mount.

SQLite cannot read a write-ahead log without writing beside it, and an earlier format has to be upgraded to be read. So
such a manifest is read from a copy in a temporary folder.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sql

from heat_rollups.errors import UserError
from heat_rollups.store.manifest import Manifest

_TRIES = 20


class Snapshot(Manifest):
    read_only = True

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = TemporaryDirectory(prefix="heat-rollups-", ignore_cleanup_errors=True)
        copy = Path(self._folder.name, path.name)
        try:
            _copy_database(path, copy)
        except OSError as error:
            raise UserError(f"cannot read the manifest {path}: {error.strerror or error}") from error
        super().__init__(sql.URL.create("sqlite", database=str(copy)))
        # A write to the copy would be lost in silence, so the connections from here on refuse any.
        self._engine.dispose()
        sql.event.listen(self._engine, "connect", lambda connection, _: connection.execute("PRAGMA query_only = ON"))

    def __str__(self) -> str:
        return str(self._path)


def _copy_database(path: Path, copy: Path) -> None:
    """Another user may be writing. While the database itself is unchanged, any start of its log fits it."""
    log, copied_log = (each.with_name(f"{each.name}-wal") for each in (path, copy))
    for _ in range(_TRIES):
        changed_at = path.stat().st_mtime_ns
        shutil.copyfile(path, copy)
        copied_log.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(log, copied_log)
        if path.stat().st_mtime_ns == changed_at:
            return
    raise UserError(f"another user keeps writing to {path}; try again when they have finished")
