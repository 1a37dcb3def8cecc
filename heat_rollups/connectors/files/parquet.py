"""This module reads Parquet files, in parts of whole row groups."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from heat_rollups.connectors.files.cells import HEAD_ROWS, Cells, RowReader, Rows, Wish, as_text
from heat_rollups.connectors.files.content import MAX_FILE_BYTES, Content, check_shape, check_size
from heat_rollups.core.arrays.tables import KEY_TYPE
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.text import is_text
from heat_rollups.core.parsing.times import in_nanoseconds

_PART_ROWS = 250_000


def open_parquet(content: Content) -> Cells:
    file = pq.ParquetFile(content.open())
    metadata = file.metadata
    check_shape(metadata.num_rows, metadata.num_columns)
    check_size(sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)), MAX_FILE_BYTES)
    check_size(metadata.num_rows * metadata.num_columns * 8, MAX_FILE_BYTES)

    sizes = np.array([metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)], np.int64)
    parts = np.split(np.arange(len(sizes)), np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _PART_ROWS)) + 1)
    schema = file.schema_arrow

    def read_part(groups: np.ndarray, wish: Wish | None) -> Rows:
        types = wish.types if wish else {}
        keys = [name for name, kind in types.items() if kind == KEY_TYPE and is_text(schema.field(name).type)]
        part = pq.ParquetFile(content.open(), metadata=metadata, read_dictionary=keys)
        table = part.read_row_groups(groups.tolist(), list(types) or None, use_threads=len(parts) == 1)
        return Rows(_simplify(table, for_readings=bool(wish)))

    def read(wish: Wish | None) -> Rows:
        return Rows(pa.concat_tables(rows.table for rows in map_threaded(partial(read_part, wish=wish), parts)))

    def cut() -> list[RowReader]:
        return [partial(read_part, groups) for groups in parts]

    first = next(file.iter_batches(HEAD_ROWS, row_groups=[0]), None) if metadata.num_rows else None
    return Cells(schema.empty_table() if first is None else pa.table(first), read, cut=cut)


def _simplify(table: pa.Table, *, for_readings: bool) -> pa.Table:
    """Turn nested columns into text and times into ns, a part at a time, so that no whole column is held twice."""
    columns = []
    for column in table.columns:
        if for_readings and pa.types.is_timestamp(column.type):
            column = in_nanoseconds(column)
        elif pa.types.is_nested(column.type) or pa.types.is_string_view(column.type):
            column = as_text(column)
        columns.append(column)
    return pa.table(columns, names=table.column_names)
