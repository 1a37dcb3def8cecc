"""Writing a table as CSV, Parquet or xlsx."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.writers.csv_text import write_csv
from heat_rollups.connectors.files.writers.given import is_given
from heat_rollups.core.arrays.tables import without_nan
from heat_rollups.errors import UserError
from heat_rollups.store.replacing import replacing

ENDINGS = (".csv", ".parquet", ".xlsx")


def check_ending(path: Path | None) -> None:
    """For commands that want to refuse a name before they start on long work."""
    if path is not None and path.suffix.lower() not in ENDINGS:
        raise UserError(f"Cannot tell which format {path} should have. End its name in {', '.join(ENDINGS)}.")
    if path is not None and not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: there is no folder {path.parent}. Make it first, or name another.")


def write_table(table: pa.Table, path: Path | None, *, decimals: int | None = None) -> None:
    """Write CSV to standard output, or replace the file at `path` all at once, in the format of its ending."""
    write_pieces([table], path, decimals=decimals)


def write_pieces(pieces: Iterable[pa.Table], path: Path | None, *, decimals: int | None = None) -> int:
    """As `write_table`, for a table that comes in one or more pieces of one schema. Returns how many rows it has."""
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
        from heat_rollups.connectors.files.writers.workbook import write_xlsx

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
