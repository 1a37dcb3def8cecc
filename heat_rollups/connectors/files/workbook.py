"""Writing a table as a workbook with one sheet."""

from collections.abc import Iterable
from tempfile import gettempdir
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rustpy_xlsxwriter import Format, write_worksheet

from heat_rollups.connectors.files.cells import as_text
from heat_rollups.core.parsing.stamps import SPREADSHEET_1970, local_clock
from heat_rollups.core.time.spans import DAY
from heat_rollups.errors import UserError

_MAX_SHEET_ROWS = 1_048_575  # below the header
_MAX_SHEET_COLUMNS = 16_384
_MAX_CELL_LETTERS = 32_767
_WIDEST = 60


class _Column(NamedTuple):
    cells: pa.Array | pa.ChunkedArray  # numbers, flags or text
    width: int
    number_format: str | None = None


def write_xlsx(pieces: Iterable[pa.Table], file: BinaryIO) -> None:
    table = _gather(pieces)
    columns = dict(zip(table.column_names, map(_prepare, table.columns), strict=True))
    formats = {name: column.number_format for name, column in columns.items()}
    try:
        write_worksheet(
            pa.table({name: column.cells for name, column in columns.items()}),
            file,
            freeze_row=1,
            bold_headers=True,
            column_widths=[min(max(len(name), column.width) + 2, _WIDEST) for name, column in columns.items()],
            column_formats={name: Format().set_num_format(form) for name, form in formats.items() if form},
        )
    except BaseException as error:
        # The library panics when its temporary file fills the disk, and that exception cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise OSError(f"see that {gettempdir()} has room for a temporary file ({error})") from error


def _gather(pieces: Iterable[pa.Table]) -> pa.Table:
    """Join the pieces into one table, and refuse it as soon as it no longer fits a sheet."""
    gathered: list[pa.Table] = []
    for piece in pieces:
        gathered.append(piece)
        if sum(map(len, gathered)) > _MAX_SHEET_ROWS or piece.num_columns > _MAX_SHEET_COLUMNS:
            raise UserError(
                f"A sheet holds {_MAX_SHEET_ROWS:,} rows of {_MAX_SHEET_COLUMNS:,} columns, and this table has more. "
                "Write fewer rows, or a .csv or .parquet file."
            )
    return pa.concat_tables(gathered)


def _prepare(column: pa.ChunkedArray) -> _Column:
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        clock = local_clock(column) if pa.types.is_timestamp(kind) else column
        milliseconds = clock.cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        form = "yyyy-mm-dd" if pa.types.is_date(kind) else "yyyy-mm-dd hh:mm:ss"
        return _Column(pc.add(pc.divide(milliseconds, DAY / 10**6), SPREADSHEET_1970), len(form), form)
    if pa.types.is_boolean(kind):
        return _Column(column, 5)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        numbers = column.cast(pa.float64(), safe=False)
        # A sheet keeps 15 digits, so longer whole numbers, which are identifiers, go as text.
        if pa.types.is_floating(kind) or not (np.abs(np.asarray(numbers)) >= 1e15).any():
            return _Column(numbers, 11)
    text = column if pa.types.is_string(kind) else as_text(column)
    longest = pc.max(pc.utf8_length(text)).as_py() or 0
    if longest > _MAX_CELL_LETTERS:
        raise UserError(f"A sheet's cell holds {_MAX_CELL_LETTERS:,} characters, not {longest:,}. Write a .csv file.")
    return _Column(text, longest)
