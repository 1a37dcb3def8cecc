"""This module reads InfluxDB's exports: line protocol, annotated CSV, and the CSV of the 1.x command line.

They hold several measurements, and often one value a row.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import Cells, drop_empty_rows
from heat_rollups.connectors.files.content import (
    BOM,
    MAX_FILE_BYTES,
    MAX_UNPACKED_BYTES,
    Content,
    check_shape,
    check_size,
)
from heat_rollups.connectors.files.delimited import open_delimited
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.text import Column, matches, split_distinct, to_mask, unwrap
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

MEASUREMENT = "_measurement"
# `influx -format csv` escapes nothing, so a comma ends a value only where another tag's name follows.
_TAG = re.compile(r"((?:\\.|[^,=])+)=((?:\\.|[^,]|,(?!(?:\\.|[^,=\\])+=))*)")

_ANNOTATION = re.compile(rb'\n"?#(?:group|datatype|default)\b[^\n]*')
_HEADER = re.compile(rb"\n((?:[,;]?result)?[,;]table[,;]|name,(?:tags,)?time,|,?error,reference)[^\n]*")
_BOOKKEEPING = ("column 1", "result", "table", "_start", "_stop")

# Escaped and quoted separators are swapped for control characters, so that plain splitting is right.
_MASKS = {" ": "\x01", ",": "\x02", "=": "\x03"}
_MASK = str.maketrans(_MASKS)
_UNMASK = str.maketrans({mask: f"\\{separator}" for separator, mask in _MASKS.items()})
_STRING = re.compile(r'(?<=[^\\]=)"(?:\\.|[^"\\\n])*"(?=[, \r\n]|$)')
_LINE = r"[^ ]+ [^ ,=]+=[^ ,=]+(,[^ ,=]+=[^ ,=]+)*( -?\d+)?"
_PIECE_BYTES = 2**24


def _pick_measurement(table: pa.Table, measurement: str | None) -> pa.Table:
    if measurement is None or MEASUREMENT not in table.column_names or not table.num_rows:
        return table
    names = table[MEASUREMENT].cast(pa.string())
    picked = table.filter(pc.equal(names, measurement))
    if not picked.num_rows:
        raise UserError(
            f"It has no measurement {measurement!r}, only {list_names(names.drop_null().unique().to_pylist())}. "
            f"Name ours with --measurement, or the file's with --where {MEASUREMENT}=NAME."
        )
    return picked


def pivot(points: pa.Table, fields: Column, values: Column) -> pa.Table:
    """Return each distinct row of `points`, with a column per field. As in InfluxDB, the last value holds."""
    rows = np.zeros(points.num_rows, np.int64)
    for column in points.columns:
        distinct, positions = split_distinct(column)
        if len(distinct) > 1:
            rows = np.asarray(pa.array(rows * len(distinct) + positions).dictionary_encode().indices, np.int64)
    # Rows are numbered as they first appear, so each first appearance raises the running maximum.
    table = points.filter(np.diff(np.maximum.accumulate(rows), prepend=-1) > 0)
    names, field_numbers = split_distinct(fields)
    used = np.flatnonzero(np.bincount(field_numbers))
    check_shape(table.num_rows, len(used))
    check_size(table.num_rows * len(used) * 8, MAX_FILE_BYTES)
    for number in used:
        sources = np.full(table.num_rows, -1)
        found = np.flatnonzero(field_numbers == number)
        sources[rows[found]] = found
        table = append_column(table, names[number].as_py(), values.take(pa.array(sources, mask=sources < 0)))
    return table


def _spread_tags(table: pa.Table, name: str) -> pa.Table:
    """Replace the column `name`, which holds text like `area=north,meter=7`, by a column per tag."""
    distinct, positions = split_distinct(table[name])
    series = [{unescape(tag): unescape(value) for tag, value in _TAG.findall(text)} for text in distinct.to_pylist()]
    table = table.drop_columns(name)
    tags = dict.fromkeys(tag for tag_values in series for tag in tag_values)
    check_shape(table.num_rows, len(tags))
    for tag in tags:
        encoded = pa.array([tag_values.get(tag, "") for tag_values in series]).dictionary_encode()
        table = append_column(table, tag, encoded.take(positions))
    return table


def _list_tags(text: str) -> list[str]:
    return [tag for tag, _ in _TAG.findall(text)]


def unescape(name: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", name)


def append_column(table: pa.Table, name: str, column: Column) -> pa.Table:
    """Append a column. If its name is taken, as when a tag and a field share one, add _1 as InfluxDB does."""
    while name in table.column_names:
        name += "_1"
    return table.append_column(name, column)


def open_influx_csv(content: Content, measurement: str | None) -> Cells:
    check_size(content.size, MAX_UNPACKED_BYTES)
    sections = [open_delimited(Content.of(text)) for text in _join_sections(content)]
    parts = [section.read(None) for section in sections]
    table = pa.concat_tables([_tidy(part.table, measurement) for part in parts], promote_options="default")
    table = _pick_measurement(table, measurement)
    if {"_field", "_value"} <= set(table.column_names):
        table = pivot(table.drop_columns(["_field", "_value"]), table["_field"], table["_value"])
    cells = Cells.of(table, [line for part in parts for line in part.malformed])
    return replace(cells, usual_decimal=sections[0].usual_decimal)


def _join_sections(content: Content) -> list[bytes]:
    """Return one plain CSV text for each different header, with the rows of all the sections that have it."""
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
    """Refuse series whose tag names differ. GROUP BY gives all the same, so a value must hold a comma and a `=`."""
    first_seen: dict[str, str] = {}
    for series in table.group_by(["name", "tags"], use_threads=False).aggregate([]).to_pylist():
        first = first_seen.setdefault(series["name"], series["tags"])
        if _list_tags(first) != _list_tags(series["tags"]):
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
        table = _spread_tags(table, "tags")
    # Other programs' files start with a column `name` too. InfluxDB's have times in ns or in UTC.
    from_influx = pc.all(pc.match_substring_regex(table["time"], r"^\d{19}$|Z$")).as_py()
    ours = pc.any(pc.equal(table["name"], measurement or "")).as_py()
    if measurement and (ours or (from_influx and names[1] == "tags")):
        return table.rename_columns({"name": MEASUREMENT})
    return table


def open_line_protocol(content: Content, measurement: str | None) -> Cells:
    check_size(content.size, MAX_UNPACKED_BYTES)
    data = content.read()
    cuts = [0, *(data.find(b"\n", at) + 1 or len(data) for at in range(_PIECE_BYTES, len(data), _PIECE_BYTES))]
    pieces = map_threaded(lambda ends: _split(data[slice(*ends)]), zip(cuts, [*cuts[1:], None], strict=True))
    values = _pick_measurement(pa.concat_tables(table for table, _ in pieces), measurement)
    table = pivot(values.select([MEASUREMENT, "time", "tags"]), values["field"], values["value"])
    return Cells.of(_spread_tags(table, "tags"), [line for _, malformed in pieces for line in malformed])


def _split(data: bytes) -> tuple[pa.Table, list[str]]:
    """Split line protocol into a table with one row for each value. Also return the malformed lines."""
    text = data.decode()
    if '"' in text:
        text = _STRING.sub(lambda string: string[0].translate(_MASK), text)
    if "\\" in text:
        for separator in " ,=":
            text = text.replace(f"\\{separator}", _MASKS[separator])
    lines = unwrap(pc.split_pattern(pa.array([text]), "\n").flatten())
    lines = lines.filter(~to_mask(pc.match_substring_regex(lines, "^($|#|CREATE (DATABASE|RETENTION POLICY) )")))
    if "  " in text:
        lines = pc.replace_substring_regex(lines, " +", " ")
    sound = matches(lines, _LINE)
    malformed = [line.translate(_UNMASK) for line in lines.filter(~sound).to_pylist()]

    parts = pc.split_pattern(pc.binary_join_element_wise(lines.filter(sound), "", " "), " ")
    series, field_sets, times = (pc.list_element(parts, position) for position in range(3))
    pairs = pc.split_pattern(field_sets, ",")
    line_numbers = np.asarray(pc.list_parent_indices(pairs))
    sides = pc.split_pattern(pairs.flatten(), "=")
    distinct, positions = split_distinct(series)
    names = [name.partition(",") for name in distinct.to_pylist()]
    fields, field_positions = split_distinct(pc.list_element(sides, 0))
    rows = positions[line_numbers]
    columns = {
        MEASUREMENT: _spread([unescape(name.translate(_UNMASK)) for name, _, _ in names], rows),
        "tags": _spread([tags.translate(_UNMASK) for _, _, tags in names], rows),
        "time": times.take(line_numbers),
        "field": _spread([unescape(name.translate(_UNMASK)) for name in fields.to_pylist()], field_positions),
        "value": _plain_values(pc.list_element(sides, 1), quoted='"' in text),
    }
    return pa.table(columns), malformed


def _spread(names: list[str], positions: np.ndarray) -> pa.Array:
    return pa.array(names, pa.string()).dictionary_encode().take(positions)


def _plain_values(values: Column, *, quoted: bool) -> Column:
    """Return the values without an integer's suffix or a string's quotes."""
    values = pc.utf8_rtrim(values, "iu")
    if quoted:
        values = pc.replace_substring_regex(values, r'^"(.*)"$', r"\1")
        values = pc.replace_substring_regex(values, r'\\(["\\])', r"\1")
        for separator, mask in _MASKS.items():
            values = pc.replace_substring(values, mask, separator)
    return values
