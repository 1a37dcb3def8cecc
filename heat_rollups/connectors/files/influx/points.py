"""InfluxDB's exports hold several measurements, and often one value a row. This makes them one row a reading."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.content import MAX_FILE_BYTES, check_shape, check_size
from heat_rollups.core.parsing.text import Column, split_distinct
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

MEASUREMENT = "_measurement"
# `influx -format csv` escapes nothing, so a comma ends a value only where another tag's name follows.
_TAG = re.compile(r"((?:\\.|[^,=])+)=((?:\\.|[^,]|,(?!(?:\\.|[^,=\\])+=))*)")


def pick_measurement(table: pa.Table, measurement: str | None) -> pa.Table:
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
    """A row for each different row of `points`, with a column per field. As in InfluxDB, the last value holds."""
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


def spread_tags(table: pa.Table, name: str) -> pa.Table:
    """Replaces the column `name`, which holds text like `area=north,meter=7`, by a column per tag."""
    distinct, positions = split_distinct(table[name])
    series = [{unescape(tag): unescape(value) for tag, value in _TAG.findall(text)} for text in distinct.to_pylist()]
    table = table.drop_columns(name)
    tags = dict.fromkeys(tag for tag_values in series for tag in tag_values)
    check_shape(table.num_rows, len(tags))
    for tag in tags:
        encoded = pa.array([tag_values.get(tag, "") for tag_values in series]).dictionary_encode()
        table = append_column(table, tag, encoded.take(positions))
    return table


def list_tags(text: str) -> list[str]:
    return [tag for tag, _ in _TAG.findall(text)]


def unescape(name: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", name)


def append_column(table: pa.Table, name: str, column: Column) -> pa.Table:
    """A tag and a field may share a name; InfluxDB then calls the second name_1."""
    while name in table.column_names:
        name += "_1"
    return table.append_column(name, column)
