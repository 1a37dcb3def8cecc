"""JSON Lines, and a JSON array of objects. A nested object's members become columns like `readings.energy`."""

import json
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.json as arrow_json

from heat_rollups.connectors.files.cells import Cells, cell_text
from heat_rollups.connectors.files.content import Content, check_shape, check_size
from heat_rollups.errors import UserError

MAX_IRREGULAR_BYTES = 2**29  # what Arrow cannot read becomes Python objects, ten times the size


def open_json(content: Content) -> Cells:
    table = _read_regular(content)
    if table is not None:
        return Cells.of(table)
    check_size(content.size, MAX_IRREGULAR_BYTES)
    records, malformed = _read_records(content.read().removeprefix(b"\xef\xbb\xbf"))
    records = [_flatten(record) for record in records]
    names = list(dict.fromkeys(name for record in records for name in record))
    check_shape(len(records), len(names))
    if not names:
        raise UserError("It holds no JSON object with values. Write one object a line.")
    columns = [pa.array([cell_text(record.get(name)) for record in records], pa.string()) for name in names]
    return Cells.of(pa.table(columns, names=names), malformed)


def _read_regular(content: Content) -> pa.Table | None:
    """The quick way, if every line is a flat object and each member keeps its type."""
    try:
        first = orjson.loads(content.read(0, 2**16).partition(b"\n")[0])
        if not isinstance(first, dict):
            return None
        # Left to itself, Arrow would read times and drop their offsets.
        text = pa.schema({name: pa.string() for name, value in first.items() if isinstance(value, str)})
        table = arrow_json.read_json(content.open(), parse_options=arrow_json.ParseOptions(explicit_schema=text))
    except (orjson.JSONDecodeError, pa.ArrowException):
        return None
    if not first or any(pa.types.is_timestamp(kind) or pa.types.is_nested(kind) for kind in table.schema.types):
        return None
    return table.select(list(dict.fromkeys([*first, *table.column_names])))


def _read_records(data: bytes) -> tuple[list[dict[str, Any]], list[str]]:
    """The objects, and whatever else stood in their place."""
    whole = _load(data)
    if isinstance(whole, dict):  # perhaps a wrapper, like {"data": [...]}
        lists = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        whole = lists[0] if len(lists) == 1 and len(whole) == 1 else [whole]
    if isinstance(whole, list):
        return [item for item in whole if isinstance(item, dict)], [str(i) for i in whole if not isinstance(i, dict)]
    if data.lstrip().startswith(b"["):
        raise UserError("The JSON array is cut short or malformed. Export it again.")
    records, malformed = [], []
    for line in data.splitlines():
        if isinstance(record := _load(line.strip().rstrip(b",")), dict):
            records.append(record)
        elif line.strip() and not line.startswith((b"#", b"//", b"```")):
            malformed.append(line.decode())
    return records, malformed


def _load(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            return json.loads(text)  # it also takes the NaN that Python writes
        except (ValueError, RecursionError):
            return None


def _flatten(record: dict[str, Any], prefix: str = "", depth: int = 8) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            flat |= _flatten(value, f"{prefix}{name}.", depth - 1)
        else:
            flat[prefix + name] = value
    return flat
