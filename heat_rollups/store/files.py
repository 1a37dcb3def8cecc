"""This module writes and reads Parquet files that never change, on a disk or in object storage."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from heat_rollups.core.arrays.aggregates import distinct
from heat_rollups.core.arrays.packing.tables import pack
from heat_rollups.core.readings.deliveries import is_log
from heat_rollups.errors import UserError
from heat_rollups.store.replacing import replacing, sync_folder

PACKABLE = b"packable"  # a key of the metadata of a table whose numbers are readings
_DICTIONARY = "dictionary"
_DELTA = "DELTA_BINARY_PACKED"
_SPLIT = "BYTE_STREAM_SPLIT"
_SAMPLE_VALUES = 2000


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
        """Return a file's rows in one chunk, still packed. Columns that the file lacks are left out."""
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
        """Return the names of the store's own files, finished or not."""
        names = (info.path.removeprefix(f"{self._root}/") for info in self._listing())
        return {name for name in names if _OWN_NAME.fullmatch(name)}

    def size(self) -> int:
        """Return the size of all files in bytes, including a manifest that lies beside them."""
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


def encode(table: pa.Table) -> pa.Buffer:
    # Only readings are packed, as they came or as the scan keeps them, so that reading days loads no compiled loops.
    may_pack = is_log(table) or PACKABLE in (table.schema.metadata or {})
    prepared = [_prepare(name, table[name], may_pack) for name in table.column_names]
    encodings = {field.name: encoding for field, _, encoding in prepared}
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(
            [column for _, column, _ in prepared],
            schema=pa.schema((field for field, _, _ in prepared), {PACKABLE: b""} if may_pack else None),
        ),
        sink,
        row_group_size=max(table.num_rows, 1),
        compression="lz4",
        use_dictionary=[name for name, encoding in encodings.items() if encoding == _DICTIONARY],
        column_encoding={name: encoding for name, encoding in encodings.items() if encoding not in (_DICTIONARY, None)},
        write_statistics=False,
        write_batch_size=1 << 13,
        max_rows_per_page=1 << 17,
    )
    return sink.getvalue()


def decode(content: pa.Buffer, columns: Sequence[str] | None) -> pa.Table:
    """Decode Parquet bytes into one chunk, still packed. Columns that the file lacks are left out."""
    # Files of store format 1 have a checksum in each page, and none in their name.
    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True)
    return file.read(columns, use_threads=False).combine_chunks()


def _prepare(name: str, column: pa.ChunkedArray, may_pack: bool) -> tuple[pa.Field, pa.ChunkedArray, str | None]:
    # Columns declared free of nulls have no definition levels to decode.
    field = pa.field(name, column.type, nullable=column.null_count > 0 or column.type == pa.null())
    if column.type not in (pa.int64(), pa.float64()):
        return field, column, _DICTIONARY if pa.types.is_dictionary(column.type) else None
    values, stride = column.to_numpy(), len(column) // _SAMPLE_VALUES + 1
    sample = values.view(np.int64)[:-1:stride]
    if 10 * np.count_nonzero(sample != values.view(np.int64)[1::stride]) <= len(sample):
        return field, column, "PLAIN"  # the compression alone deals with long runs
    counts = column.type == pa.int64()
    if may_pack and not field.nullable and (packed := pack(field, values)):
        field, numbers = packed
        return field, pa.chunked_array([numbers]), _DELTA if counts and field.type == pa.int64() else _SPLIT
    if counts:
        return field, column, _DELTA
    # A gauge has few distinct values. As a dictionary it takes a third of the space, and half the time to read.
    return field, column, _DICTIONARY if 2 * len(distinct(sample)) < len(sample) else _SPLIT
