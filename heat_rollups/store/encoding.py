"""A table as Parquet and back, each column in the encoding that is quickest for its kind of values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from heat_rollups.core.arrays.aggregates import distinct
from heat_rollups.core.arrays.packing.tables import pack
from heat_rollups.core.readings.deliveries import is_log

PACKABLE = b"packable"  # a key of the metadata of a table whose numbers are readings
_DICTIONARY = "dictionary"
_DELTA = "DELTA_BINARY_PACKED"
_SPLIT = "BYTE_STREAM_SPLIT"
_SAMPLE_VALUES = 2000


def encode(table: pa.Table) -> pa.Buffer:
    # Only readings are packed, as they came or as the scan keeps them, so that reading days loads no compiled loops.
    may_pack = is_log(table) or PACKABLE in (table.schema.metadata or {})
    prepared = [_prepare(name, table[name], may_pack) for name in table.column_names]
    encodings = {field.name: encoding for field, _, encoding in prepared}
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(
            [column for _, column, _ in prepared],
            schema=pa.schema((field for field, _, _ in prepared), {PACKABLE: b""} if may_pack else None),
        ),
        sink,
        row_group_size=max(table.num_rows, 1),
        compression="lz4",
        use_dictionary=[name for name, encoding in encodings.items() if encoding == _DICTIONARY],
        column_encoding={name: encoding for name, encoding in encodings.items() if encoding not in (_DICTIONARY, None)},
        write_statistics=False,
        write_batch_size=1 << 13,
        max_rows_per_page=1 << 17,
    )
    return sink.getvalue()


def decode(content: pa.Buffer, columns: Sequence[str] | None) -> pa.Table:
    """The rows in one chunk, still packed. Of `columns`, those that it has."""
    # Files of store format 1 have a checksum in each page, and none in their name.
    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True)
    return file.read(columns, use_threads=False).combine_chunks()


def _prepare(name: str, column: pa.ChunkedArray, may_pack: bool) -> tuple[pa.Field, pa.ChunkedArray, str | None]:
    # Columns declared free of nulls have no definition levels to decode.
    field = pa.field(name, column.type, nullable=column.null_count > 0 or column.type == pa.null())
    if column.type not in (pa.int64(), pa.float64()):
        return field, column, _DICTIONARY if pa.types.is_dictionary(column.type) else None
    values, stride = column.to_numpy(), len(column) // _SAMPLE_VALUES + 1
    sample = values.view(np.int64)[:-1:stride]
    if 10 * np.count_nonzero(sample != values.view(np.int64)[1::stride]) <= len(sample):
        return field, column, "PLAIN"  # the compression alone deals with long runs
    counts = column.type == pa.int64()
    if may_pack and not field.nullable and (packed := pack(field, values)):
        field, numbers = packed
        return field, pa.chunked_array([numbers]), _DELTA if counts and field.type == pa.int64() else _SPLIT
    if counts:
        return field, column, _DELTA
    # A gauge has few distinct values. As a dictionary it takes a third of the space, and half the time to read.
    return field, column, _DICTIONARY if 2 * len(distinct(sample)) < len(sample) else _SPLIT
