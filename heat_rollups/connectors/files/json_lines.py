"""This module reads JSON Lines, and a JSON array of objects.

A nested object's members become columns like `readings.energy`, and a list of [time, value] pairs becomes rows.
"""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson
import pyarrow as pa

from heat_rollups.connectors.files.cells import Cells, cell_text, stack_columns
from heat_rollups.connectors.files.columns import DATE
from heat_rollups.connectors.files.content import BOM, Content, check_shape, check_size
from heat_rollups.connectors.files.margins import is_comment
from heat_rollups.errors import UserError

Record = dict[str, Any]

MAX_DOCUMENT_BYTES = 2**29  # one document becomes Python objects all at once, ten times the size
MAX_DEPTH = 32
_BATCH_BYTES = 2**20
# Every member name is a column for all rows. Past this size, a table may not be almost all blanks.
_FREE_CELLS = 2_000_000
_MOST_CELLS_PER_VALUE = 50
# This matches a string, which is kept, or a number that JSON lacks but Python and others write.
_STRING_OR_NO_NUMBER = re.compile(rb'("(?:\\.|[^"\\])*+"?)|NaN|-?Infinity|-?(?<![\d.])[\d.]++[eE]\+?\d{3,}')
_TOO_DEEP = f"Its JSON is nested more than {MAX_DEPTH} deep, the limit. Write one flat object a line."


def open_json(content: Content) -> Cells:
    malformed: list[str] = []
    columns: dict[str, list[pa.Array]] = {}
    rows = values = 0
    for batch in _read_batches(content, malformed):
        nested = not {dict, list}.isdisjoint(map(type, chain.from_iterable(map(dict.values, batch))))
        records = [_flatten(row) for record in batch for row in _spread_pairs(record)] if nested else batch
        new = [name for name in dict.fromkeys(chain.from_iterable(records)) if name not in columns]
        values += sum(map(len, records))
        _check_density(rows + len(records), len(columns) + len(new), values)
        columns |= {name: [pa.nulls(rows)] for name in new}
        for name, chunks in columns.items():
            chunks.append(_to_array([record.get(name) for record in records]))
        rows += len(records)
    if not columns:
        raise UserError("It holds no JSON object with values. Write one object a line.")
    return Cells.of(pa.table({name: stack_columns(chunks) for name, chunks in columns.items()}), malformed)


def _check_density(rows: int, names: int, values: int) -> None:
    if rows * names > max(_FREE_CELLS, values * _MOST_CELLS_PER_VALUE):
        raise UserError(
            f"Its first {rows:,} objects have {names:,} different member names, and each would be a column. "
            'Give every object the same members, and write what differs as a value, as in {"meter": "A7"}.'
        )
    check_shape(rows, names)


def _read_batches(content: Content, malformed: list[str]) -> Iterator[list[Record]]:
    """Yield the file's objects in batches. Whatever else stands in their place is added to `malformed`."""
    with io.BufferedReader(content.open()) as file:
        file.seek(len(BOM) if content.read(0, len(BOM)) == BOM else 0)
        lines = file.readlines(_BATCH_BYTES)
        if (items := _read_document(content, lines)) is not None:
            malformed += [_as_json(item) for item in items if not isinstance(item, dict)]
            yield [item for item in items if isinstance(item, dict)]
            return
        while lines:
            yield _read_lines(b"".join(lines).splitlines(), malformed)
            lines = file.readlines(_BATCH_BYTES)


def _read_document(content: Content, first_lines: list[bytes]) -> list[Any] | None:
    """Return the items of a file that is one array, one object, or a wrapper like {"data": [...]}; otherwise None."""
    filled = [line for line in map(bytes.strip, first_lines) if line]
    if filled[1:] and any(line.startswith(b"{") and line.endswith(b"}") for line in filled[:1]):
        return None
    if not filled[0].startswith((b"[", b"{")):
        return None
    check_size(content.size, MAX_DOCUMENT_BYTES)
    document = _load(content.read().removeprefix(BOM))
    if isinstance(document, dict):
        only = next(iter(document.values())) if len(document) == 1 else None
        return only if isinstance(only, list) and only and isinstance(only[0], dict) else [document]
    if document is None and filled[0].startswith(b"["):
        raise UserError("The JSON array is cut short or malformed. Export it again.")
    return [{"pairs": document}] if _is_series(document) else document


def _read_lines(lines: list[bytes], malformed: list[str]) -> list[Record]:
    records = []
    for line in lines:
        if isinstance(record := _load(line), dict):
            records.append(record)
        elif line.strip() and not is_comment([line.decode()]):
            malformed.append(line.decode())
    return records


def _load(text: bytes) -> Any:
    """Parse JSON, allowing a comma at its end and reading NaN as null. Return None if it is still not JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if re.search("depth|recursion", error.msg):
            raise UserError(_TOO_DEEP) from None
        mended = _STRING_OR_NO_NUMBER.sub(lambda found: found[1] or b"null", text.rstrip(b", \t\r\n"))
    return None if mended == text else _load(mended)


def _is_series(value: Any) -> bool:
    """Return whether `value` is a list of [time, value] pairs, with the time as a date or an epoch number."""
    if not (isinstance(value, list) and value and all(isinstance(pair, list) and len(pair) == 2 for pair in value)):
        return False
    return bool(re.match(rf"{DATE}|\d{{10}}", str(value[0][0])))


def _spread_pairs(record: Record) -> list[Record]:
    """Return a row for each pair in the object's only series, with its other members; otherwise the object itself."""
    series = [name for name, value in record.items() if _is_series(value)]
    others = {name: value for name, value in record.items() if name not in series}
    if len(series) != 1 or others.keys() & {"time", "value"}:
        return [record]
    return [{**others, "time": time, "value": value} for time, value in record[series[0]]]


def _flatten(record: Record, prefix: str = "", depth: int = 1) -> Record:
    if depth > MAX_DEPTH:
        raise UserError(_TOO_DEEP)
    flat: Record = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.", depth + 1)
        else:
            flat[prefix + name] = _as_json(value) if isinstance(value, list) else value
    return flat


def _as_json(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        raise UserError(_TOO_DEEP) from None


def _to_array(values: list[Any]) -> pa.Array:
    """Return the values as a typed array if they are of one kind, and as text if they are not."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):  # a whole number too long for its type
            pass
    return pa.array(map(cell_text, values), pa.string())
