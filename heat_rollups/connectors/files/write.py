"""Writing a table as CSV, Parquet or xlsx. A user's own columns come out as they went in."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import as_text
from heat_rollups.core.arrays.tables import without_nan
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.stamps import format_times
from heat_rollups.core.parsing.text import guard_formulas, is_text, matches, split_distinct
from heat_rollups.errors import UserError
from heat_rollups.store.replacing import replacing

_GIVEN = {b"heat_rollups": b"given"}

ENDINGS = (".csv", ".parquet", ".xlsx")

_BATCH_ROWS = 2**15  # small enough for each batch to reuse the memory of the one before


def as_written(cells: pa.Array) -> pa.Array:
    """Return text as numbers, unless that would change how any is written, as it would for the account 1.10."""
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            if (numbers := cells.cast(kind)).cast(pa.string()).equals(cells):
                return numbers
    return cells


def with_given_column(rows: pa.Table, position: int, name: str, cells: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Add a column of the user's own, which is not rounded when it is written."""
    return rows.add_column(position, pa.field(name, cells.type, metadata=_GIVEN), cells)


def is_given(field: pa.Field) -> bool:
    return field.metadata == _GIVEN


def check_ending(path: Path | None) -> None:
    """Refuse a path with an unknown ending or no folder. Commands call this before they start on long work."""
    if path is not None and path.suffix.lower() not in ENDINGS:
        raise UserError(f"Cannot tell which format {path} should have. End its name in {', '.join(ENDINGS)}.")
    if path is not None and not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: there is no folder {path.parent}. Make it first, or name another.")


def write_table(table: pa.Table, path: Path | None, *, decimals: int | None = None) -> None:
    """Write CSV to standard output, or replace the file at `path` all at once, in the format of its ending."""
    write_pieces([table], path, decimals=decimals)


def write_pieces(pieces: Iterable[pa.Table], path: Path | None, *, decimals: int | None = None) -> int:
    """Write a table that comes in one or more pieces of one schema, as `write_table` does. Return its row count."""
    check_ending(path)
    rows = 0

    def rounded() -> Iterator[pa.Table]:
        nonlocal rows
        for piece in pieces:
            rows += piece.num_rows
            places = (None if is_given(field) else decimals for field in piece.schema)
            yield pa.table(list(map(_round, piece.columns, places)), names=piece.column_names)

    if path is None:
        sys.stdout.flush()
        write_csv(rounded(), sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        try:
            with replacing(path) as file:
                _write_file(rounded(), file, path.suffix.lower())
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    return rows


def _write_file(pieces: Iterator[pa.Table], file: BinaryIO, ending: str) -> None:
    if ending == ".parquet":
        import pyarrow.parquet as pq

        pieces = (pa.table(list(map(without_nan, piece.columns)), piece.column_names) for piece in pieces)
        first = next(pieces)
        with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
            for piece in chain([first], pieces):
                writer.write_table(piece)
    elif ending == ".xlsx":
        from heat_rollups.connectors.files.workbook import write_xlsx

        write_xlsx(pieces, file)
    else:
        write_csv(pieces, file)


def _round(column: pa.ChunkedArray, decimals: int | None) -> pa.ChunkedArray:
    if decimals is None or not pa.types.is_floating(column.type):
        return column
    column = column.cast(pa.float64())
    # Not pc.round: it passes 0.1 + 0.2 unchanged when the scaled value happens to be whole.
    scale = 10.0 ** max(-300, min(decimals, 300))
    scaled = pc.multiply(column, scale)
    rounded = pc.add(pc.divide(pc.round(scaled, round_mode="half_towards_infinity"), scale), 0.0)  # + 0 turns -0 into 0
    return pc.if_else(pc.less(pc.abs(scaled), 2.0**53), rounded, column)


def write_csv(pieces: Iterable[pa.Table], file: BinaryIO) -> None:
    for number, piece in enumerate(pieces):
        if number == 0:
            header = _format_text(pa.array(piece.column_names, pa.string())).to_pylist()
            file.write(f"{','.join(header)}\n".encode())
        _write_rows(piece, file)


def _write_rows(table: pa.Table, file: BinaryIO) -> None:
    for start in range(0, table.num_rows, _BATCH_ROWS):
        cells = map_threaded(_format, table.slice(start, _BATCH_ROWS).columns)
        cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "", null_handling="replace")
        lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
        file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer())


def _format(chunked: pa.ChunkedArray) -> pa.Array:
    if is_text(chunked.type):
        distinct, positions = split_distinct(chunked)
        return _format_text(distinct).take(positions)
    column = chunked.combine_chunks()
    kind = column.type
    if pa.types.is_timestamp(kind):
        encoded = column.dictionary_encode()
        return format_times(encoded.dictionary).take(encoded.indices)
    if pa.types.is_floating(kind):
        return _format_floats(column)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    return _format_text(as_text(column))


def _format_text(text: pa.Array) -> pa.Array:
    text = guard_formulas(text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Semicolons and tabs too: where a spreadsheet splits at them, what follows could start a formula.
    return pc.if_else(pc.match_substring_regex(text, r'[",\r\n]|[;\t][-=+@]'), quoted, text)


def _format_floats(column: pa.Array) -> pa.Array:
    numbers = np.asarray(column)
    text = pa.array(numbers, mask=np.isnan(numbers)).cast(pa.string())
    size = np.abs(numbers)
    ordinary = ((size >= 1e9) & (size < 1e21)) | ((size >= 1e-12) & (size < 1e-5))  # where Arrow may use exponents
    if not ordinary.any():
        return text
    ordinary[ordinary] = matches(text.filter(ordinary), ".*e.*")
    spelled = [np.format_float_positional(number, trim="-") for number in numbers[ordinary]]
    return pc.replace_with_mask(text, pa.array(ordinary), pa.array(spelled, pa.string()))
