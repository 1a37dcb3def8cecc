"""Parquet files."""

import pyarrow as pa
import pyarrow.parquet as pq

from heat_rollups.connectors.files.cells import HEAD_ROWS, Cells, Rows, Wish
from heat_rollups.connectors.files.content import MAX_FILE_BYTES, Content, check_shape, check_size
from heat_rollups.core.tables import KEY_TYPE


def open_parquet(content: Content) -> Cells:
    file = pq.ParquetFile(content.open())
    metadata = file.metadata
    check_shape(metadata.num_rows, metadata.num_columns)
    check_size(sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)), MAX_FILE_BYTES)
    check_size(metadata.num_rows * metadata.num_columns * 8, MAX_FILE_BYTES)

    def read(wish: Wish | None) -> Rows:
        keys = [name for name, kind in wish.types.items() if kind == KEY_TYPE] if wish else []
        text_keys = [name for name in keys if file.schema_arrow.field(name).type in (pa.string(), pa.large_string())]
        reader = pq.ParquetFile(content.open(), metadata=metadata, read_dictionary=text_keys)
        return Rows(reader.read(list(wish.types) if wish else None).replace_schema_metadata())

    first = next(file.iter_batches(HEAD_ROWS, row_groups=[0]), None) if metadata.num_rows else None
    return Cells(file.schema_arrow.empty_table() if first is None else pa.table(first), read)
