"""Columns of a user's that pass through an export, and must come out as they were given."""

from contextlib import suppress

import pyarrow as pa

_GIVEN = {b"heat_rollups": b"given"}


def as_written(cells: pa.Array) -> pa.Array:
    """Text as numbers, unless that would change how any is written, as it would for the account 1.10."""
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            if (numbers := cells.cast(kind)).cast(pa.string()).equals(cells):
                return numbers
    return cells


def with_given_column(rows: pa.Table, position: int, name: str, cells: pa.Array | pa.ChunkedArray) -> pa.Table:
    """With a column that writing does not round."""
    return rows.add_column(position, pa.field(name, cells.type, metadata=_GIVEN), cells)


def is_given(field: pa.Field) -> bool:
    return field.metadata == _GIVEN
