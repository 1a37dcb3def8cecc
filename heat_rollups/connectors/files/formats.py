"""Telling a file's format from its first bytes. A format's module is imported only when it is needed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from heat_rollups.connectors.files.cells import Cells
from heat_rollups.connectors.files.content import BOM, Content, as_utf8, unpack
from heat_rollups.connectors.files.delimited import open_delimited
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.errors import UserError

_FORMATS = "CSV, TSV, xlsx, Parquet, JSON Lines or line protocol, plain or in gzip"
_WORKBOOKS, _PARQUET = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), b"PAR1"
_OPENING_BYTES = 2**20
_COMMENTS = re.compile(rb"\A((#|//|```|CREATE (DATABASE|RETENTION POLICY) ).*\s+)+")
_LINE_PROTOCOL = re.compile(rb'(\\.|[^\s,;"])+(,(\\.|[^\s,=])+=(\\.|[^\s,])+)* (\\.|[^\s,;=])+=[-+\d."tTfF]')
_INFLUX_CSV = re.compile(rb"^(,result)?,table,|^name,(tags,)?time,|\b_(field|measurement)\b")


def open_cells(content: Content, options: ReadOptions, measurement: str | None = None) -> Cells:
    """Open a file of any format. `measurement` is the one to take from a file that InfluxDB wrote."""
    if any(column == "_measurement" for column, _ in options.where):
        measurement = None
    content = unpack(content)
    magic = content.read(0, 4)
    if magic in _WORKBOOKS:
        from heat_rollups.connectors.files.spreadsheet import open_spreadsheet

        return open_spreadsheet(content, options.sheet, options.dated)
    if magic == _PARQUET:
        from heat_rollups.connectors.files.parquet import open_parquet

        return open_parquet(content)

    content = as_utf8(content)
    opening = content.read(0, 2**16).removeprefix(BOM).lstrip()
    if b"\0" in opening[:16] or re.match(rb"%PDF|<[?!a-zA-Z][^,;\t]*[>\s]", opening):
        raise UserError(f"This is not a format that can be read. Save it as {_FORMATS}.")
    opening = _COMMENTS.sub(b"", opening)
    if re.match(rb'\{\s*["}]|\[\s*([{\]]|\[\s*["\d])', opening):
        from heat_rollups.connectors.files.json_lines import open_json

        return open_json(content)
    first = opening.partition(b"\n")[0]
    if _LINE_PROTOCOL.match(first.strip()):
        from heat_rollups.connectors.files.influx import open_line_protocol

        return open_line_protocol(content, measurement)
    if _INFLUX_CSV.search(first):
        from heat_rollups.connectors.files.influx import open_influx_csv

        return open_influx_csv(content, measurement)
    return open_delimited(content, options.dated)


def first_lines(content: Content) -> Content:
    """Return a long text file's first whole lines. Return any other file whole, as its start cannot be read alone."""
    start = unpack(content, _OPENING_BYTES)
    if start.size < _OPENING_BYTES or start.read(0, 4) in (*_WORKBOOKS, _PARQUET):
        return content
    lines = as_utf8(start).read().rpartition(b"\n")[0]
    is_document = re.match(rb"\[\s*[{\[]|\{[^}\n]*(\n|\[)", lines.removeprefix(BOM).lstrip())
    return content if is_document or not lines else Content.of(lines)


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Put the file's name before any error about it that is raised inside the block."""
    name = "standard input" if str(path) == "-" else str(path)
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{name}: The file is cut short, damaged or unreadable ({str(error).strip()}).") from error
