"""Parquet files that are written once and never changed, on a disk or in object storage."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.fs as pafs
from xxhash import xxh3_64_hexdigest

from heat_rollups.errors import UserError
from heat_rollups.store.encoding import decode, encode
from heat_rollups.store.replacing import replacing, sync_folder


class CorruptFile(UserError):
    def __init__(self, name: str, path: str, cause: object) -> None:
        super().__init__(f"the stored file {path} is corrupt or missing ({str(cause).strip()})")
        self.name = name
        self.folder = name.partition("/")[0]


class Files:
    def __init__(self, location: Path | str, under: "Files | None" = None) -> None:
        """`location` is a folder, or a URI such as s3://bucket/prefix. Files that it lacks are read from `under`."""
        self._under = under
        self._local = isinstance(location, Path)
        try:
            self._system, root = pafs.FileSystem.from_uri(location)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"`files` under [store] cannot be used: {error}") from None
        self._root = root.rstrip("/")

    def path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def write(self, folder: str, table: pa.Table) -> str:
        """Store the table durably, and return the name of its file, which ends in its checksum."""
        content = encode(table)
        name = f"{folder}/{uuid4().hex}-{xxh3_64_hexdigest(content)}.parquet"
        self.put(name, content)
        return name

    def put(self, name: str, content: pa.Buffer) -> None:
        try:
            if self._local:
                _write_durably(Path(self.path(name)), content)
            else:
                with self._system.open_output_stream(self.path(name)) as out:
                    out.write(content)
        except OSError as error:
            raise UserError(f"cannot write {self.path(name)}: {error.strerror or error}; nothing is lost") from error

    def read_bytes(self, name: str) -> pa.Buffer:
        try:
            with self._system.open_input_file(self.path(name)) as file:
                return file.read_buffer()
        except FileNotFoundError as error:
            if self._under:
                return self._under.read_bytes(name)
            raise CorruptFile(name, self.path(name), "no such file") from error
        except OSError as error:
            raise UserError(f"cannot read {self.path(name)}: {error.strerror or error}") from error

    def read(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """The file's rows in one chunk, still packed. Of `columns`, those that it has."""
        content = self.read_bytes(name)
        if (own := _OWN_NAME.fullmatch(name)) and own["checksum"] and own["checksum"] != xxh3_64_hexdigest(content):
            raise CorruptFile(name, self.path(name), "its checksum is wrong")
        try:
            return decode(content, columns)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise CorruptFile(name, self.path(name), error) from error

    def names(self) -> set[str]:
        """The store's own files, finished or not."""
        names = (info.path.removeprefix(f"{self._root}/") for info in self._listing())
        return {name for name in names if _OWN_NAME.fullmatch(name)}

    def size(self) -> int:
        """In bytes, with a manifest that lies beside the files."""
        return sum(info.size for info in self._listing())

    def _listing(self) -> list[pafs.FileInfo]:
        found = self._system.get_file_info(pafs.FileSelector(self._root, recursive=True, allow_not_found=True))
        return [info for info in found if info.is_file]

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._system.delete_file(self.path(name))


_OWN_NAME = re.compile(r"[^/]+/[0-9a-f]{32}(-(?P<checksum>[0-9a-f]{16}))?\.(parquet|partial)")


def _write_durably(path: Path, content: pa.Buffer) -> None:
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        sync_folder(path.parent.parent)
    with replacing(path, path.with_suffix(".partial")) as file:
        file.write(content)
