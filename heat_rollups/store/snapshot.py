"""This module reads the manifest of a store that may not be written to, as on a read-only mount or a network drive.

SQLite cannot read a write-ahead log without writing beside it, and an earlier format has to be upgraded to be read. So
such a manifest is read from a copy in a temporary folder.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import sqlalchemy as sql

from heat_rollups.errors import UserError
from heat_rollups.store.manifest import Manifest

_TRIES = 20
_NETWORK_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "ceph", "glusterfs", "lustre", "beegfs", "gpfs"),
    *("davfs", "webdav", "sshfs", "rclone", "s3fs", "gcsfuse", "gvfsd-fuse"),
}


def why_read_only(path: Path) -> str:
    """Return why a SQLite manifest at `path` may not be written to, or "" if it may."""
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        return "is read-only here; run this as its owner, or on a copy of the project"
    if _is_on_network(path.resolve()):  # its log is shared through memory, and its locks may not hold
        return (
            "is on a network drive, where SQLite can lose data, so nothing is written there. Move the project to a "
            "local disk and keep its backups on the drive, or put the manifest in PostgreSQL with `manifest_env` under "
            "[store]"
        )
    return ""


def _is_on_network(path: Path) -> bool:
    if path.drive.startswith("\\\\"):  # Windows resolves a mapped drive to such a name too
        return True
    # Of mounts at the same place, the last one counts.
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    system = next((mounts[folder] for folder in path.parents if folder in mounts), "")
    return system.removeprefix("fuse.") in _NETWORK_SYSTEMS


class Snapshot(Manifest):
    def __init__(self, path: Path, refusal: str) -> None:
        self._path, self.refusal = path, refusal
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
    """Copy a SQLite database and its log while another user may be writing.

    While the database itself is unchanged, any start of its log fits it.
    """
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
