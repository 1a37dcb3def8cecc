"""This module gives a file's bytes: unpacked, within the size limits, and as UTF-8 if they are text."""

import codecs
import gzip
import json
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import pyarrow as pa
import xxhash

from heat_rollups.errors import UserError

MAX_FILE_BYTES = 16 * 2**30
MAX_UNPACKED_BYTES = 4 * 2**30  # for what is held in memory: standard input, gzip, text that is not UTF-8
MAX_PACKING_RATIO = 200  # readings pack about 5 to 30 times
MAX_ROWS = 300_000_000
MAX_COLUMNS = 50_000
BOM = codecs.BOM_UTF8
_BLOCK = 2**20
_STRAY_BYTES = "heat_rollups.windows_1252"


@dataclass(frozen=True)
class Content:
    source: Path | pa.Buffer
    size: int

    @classmethod
    def of(cls, data: bytes | bytearray) -> "Content":
        return cls(pa.py_buffer(data), len(data))

    def open(self) -> pa.NativeFile:
        return pa.OSFile(str(self.source)) if isinstance(self.source, Path) else pa.BufferReader(self.source)

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        with self.open() as file:
            return file.read_at(self.size - start if count is None else min(count, self.size - start), start)

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        with self.open() as file:
            for position in range(start, end, _BLOCK):
                yield file.read_at(min(_BLOCK, end - position), position)

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128()
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()


def open_content(path: Path) -> Content:
    """Return a file's bytes as they are stored. The path "-" is standard input."""
    if str(path) == "-":
        return _drain(sys.stdin.buffer, MAX_UNPACKED_BYTES)
    if path.is_dir():
        raise UserError("This is a folder. Name the files in it.")
    try:
        with path.open("rb") as file:
            if not path.is_file():  # a pipe can be read only once
                return _drain(file, MAX_UNPACKED_BYTES)
    except OSError as error:
        raise UserError(f"{error.strerror}.") from error
    content = Content(path, path.stat().st_size)
    check_size(content.size, MAX_FILE_BYTES)
    return content


def unpack(content: Content, first: int | None = None) -> Content:
    """Return the content, unpacked if it is gzip. If `first` is given, return only that many bytes."""
    if content.read(0, 2) != b"\x1f\x8b":
        return Content.of(content.read(0, first)) if first else content
    try:
        with content.open() as packed, gzip.open(packed) as file:
            return Content.of(file.read(first)) if first else _drain(file, unpacked_limit(content.size))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"The gzip file is cut short or damaged ({error}). Copy it again.") from error


def unpacked_limit(packed_size: int) -> int:
    return min(MAX_UNPACKED_BYTES, max(64 * 2**20, packed_size * MAX_PACKING_RATIO))


def as_utf8(content: Content) -> Content:
    """Return the content as UTF-8. Other encodings are recoded in memory, and UTF-8 is not copied."""
    try:
        for _ in codecs.iterdecode(content.blocks(), "utf-8"):
            pass
    except UnicodeDecodeError:
        check_size(content.size, MAX_UNPACKED_BYTES)
        return Content.of(decode(content.read()).encode())
    return content


def decode(data: bytes) -> str:
    """Decode UTF-8 or UTF-16. A byte that is not UTF-8 is read as Windows-1252, and changes nothing around it."""
    try:
        return data.decode(json.detect_encoding(data), _STRAY_BYTES)
    except UnicodeDecodeError as error:
        raise UserError("This is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.") from error


def _read_stray_bytes(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(_STRAY_BYTES, _read_stray_bytes)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"It holds more than {limit // 2**20:,} MiB, the limit for such a file. Split it up.")


def check_shape(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise UserError(f"It has more than {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns, the limit. Split it up.")


def _drain(stream: IO[bytes] | gzip.GzipFile, limit: int) -> Content:
    data = bytearray()
    while block := stream.read(_BLOCK):
        data += block
        check_size(len(data), limit)
    return Content.of(data)
