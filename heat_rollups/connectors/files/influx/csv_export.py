"""The CSV that InfluxDB exports: annotated (2.x), or from the 1.x command line. One file may hold many tables."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import Cells, drop_empty_rows
from heat_rollups.connectors.files.content import BOM, MAX_UNPACKED_BYTES, Content, check_size
from heat_rollups.connectors.files.delimited import open_delimited
from heat_rollups.connectors.files.influx.points import MEASUREMENT, list_tags, pick_measurement, pivot, spread_tags
from heat_rollups.errors import UserError

_ANNOTATION = re.compile(rb'\n"?#(?:group|datatype|default)\b[^\n]*')
_HEADER = re.compile(rb"\n((?:[,;]?result)?[,;]table[,;]|name,(?:tags,)?time,|,?error,reference)[^\n]*")
_BOOKKEEPING = ("column 1", "result", "table", "_start", "_stop")


def open_influx_csv(content: Content, measurement: str | None) -> Cells:
    check_size(content.size, MAX_UNPACKED_BYTES)
    sections = [open_delimited(Content.of(text)) for text in _join_sections(content)]
    parts = [section.read(None) for section in sections]
    table = pa.concat_tables([_tidy(part.table, measurement) for part in parts], promote_options="default")
    table = pick_measurement(table, measurement)
    if {"_field", "_value"} <= set(table.column_names):
        table = pivot(table.drop_columns(["_field", "_value"]), table["_field"], table["_value"])
    cells = Cells.of(table, [line for part in parts for line in part.malformed])
    return replace(cells, usual_decimal=sections[0].usual_decimal)


def _join_sections(content: Content) -> list[bytes]:
    """One plain CSV text for each different header."""
    data = _ANNOTATION.sub(b"", b"\n" + content.read().removeprefix(BOM))
    headers = list(_HEADER.finditer(data))
    bodies: dict[bytes, list[bytes]] = {}
    for header, end in zip(headers, [*(header.start() for header in headers[1:]), len(data)], strict=False):
        body = data[header.end() : end]
        if b"error" in header[1]:
            raise UserError(f"The export broke off with an error: {body.decode().strip()[:200]}. Export it again.")
        bodies.setdefault(header[0].strip(), []).append(body)
    return [b"".join([header, *parts]) for header, parts in bodies.items()] or [data]


def _check_tags(table: pa.Table) -> None:
    """GROUP BY gives all series of a measurement the same tags. One with more has a comma and a `=` in a value."""
    first_seen: dict[str, str] = {}
    for series in table.group_by(["name", "tags"], use_threads=False).aggregate([]).to_pylist():
        first = first_seen.setdefault(series["name"], series["tags"])
        if list_tags(first) != list_tags(series["tags"]):
            raise UserError(
                f"The series {first!r} and {series['tags']!r} seem to have different tags: `influx -format csv` does "
                "not show where a tag's value ends. Export without GROUP BY, or as line protocol."
            )


def _tidy(table: pa.Table, measurement: str | None) -> pa.Table:
    table = drop_empty_rows(table)
    names = table.column_names
    if names[0] != "name":
        return table.drop_columns([name for name in _BOOKKEEPING if name in names])
    if names[1] == "tags":
        _check_tags(table)
        table = spread_tags(table, "tags")
    # Other programs' files start with a column `name` too. InfluxDB's have times in ns or in UTC.
    from_influx = pc.all(pc.match_substring_regex(table["time"], r"^\d{19}$|Z$")).as_py()
    ours = pc.any(pc.equal(table["name"], measurement or "")).as_py()
    if measurement and (ours or (from_influx and names[1] == "tags")):
        return table.rename_columns({"name": MEASUREMENT})
    return table
