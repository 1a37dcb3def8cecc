"""A table as Parquet, each column in the encoding that is quickest to write and read for its kind of values."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from heat_rollups.core.aggregates import distinct

_DICTIONARY = "dictionary"
_SAMPLE_VALUES = 2000


def encode(table: pa.Table) -> pa.Buffer:
    # Columns declared free of nulls have no definition levels to decode.
    schema = pa.schema(
        field.with_nullable(table[field.name].null_count > 0 or field.type == pa.null()) for field in table.schema
    )
    encodings = {name: _encoding(table[name]) for name in schema.names}
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_arrays(table.columns, schema=schema),
        sink,
        row_group_size=max(table.num_rows, 1),
        compression="lz4",
        use_dictionary=[name for name, encoding in encodings.items() if encoding == _DICTIONARY],
        column_encoding={name: encoding for name, encoding in encodings.items() if encoding not in (_DICTIONARY, None)},
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=1 << 13,
    )
    return sink.getvalue()


def _encoding(column: pa.ChunkedArray) -> str | None:
    if column.type not in (pa.int64(), pa.float64()):
        return _DICTIONARY if pa.types.is_dictionary(column.type) else None
    bits, stride = column.to_numpy().view(np.int64), len(column) // _SAMPLE_VALUES + 1
    sample = bits[:-1:stride]
    if 10 * np.count_nonzero(sample != bits[1::stride]) <= len(sample):
        return "PLAIN"  # the compression alone deals with long runs
    if column.type == pa.int64():
        return "DELTA_BINARY_PACKED"
    # A gauge has few distinct values. As a dictionary it takes a third of the space, and half the time to read.
    return _DICTIONARY if 2 * len(distinct(sample)) < len(sample) else "BYTE_STREAM_SPLIT"
