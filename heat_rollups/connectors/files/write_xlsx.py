"""A table as a one-sheet workbook."""

from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter

from heat_rollups.connectors.files.cells import as_text
from heat_rollups.core.parsing.stamps import SPREADSHEET_1970
from heat_rollups.core.spans import DAY
from heat_rollups.errors import UserError

MAX_SHEET_ROWS = 1_048_575  # below the header
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_LETTERS = 32_767
_WIDEST = 60


class _Column(NamedTuple):
    write: Callable[..., Any]
    values: list[Any]
    width: int
    style: Any = None


def write_xlsx(table: pa.Table, file: IO[bytes]) -> None:
    if table.num_rows > MAX_SHEET_ROWS or table.num_columns > MAX_SHEET_COLUMNS:
        raise UserError(
            f"A sheet holds {MAX_SHEET_ROWS:,} rows of {MAX_SHEET_COLUMNS:,} columns, and this table has "
            f"{table.num_rows:,} of {table.num_columns:,}. Write fewer rows, or a .csv or .parquet file."
        )
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        bold = workbook.add_format({"bold": True})
        columns = [_prepare(column, workbook, sheet) for column in table.columns]
        for position, (name, column) in enumerate(zip(table.column_names, columns, strict=True)):
            sheet.set_column(position, position, min(max(len(name), column.width) + 2, _WIDEST))
            sheet.write_string(0, position, name, bold)
        for row in range(table.num_rows):
            for position, (write, values, _, style) in enumerate(columns):
                if values[row] is not None:
                    write(row + 1, position, values[row], style)


def _prepare(column: pa.ChunkedArray, workbook: Any, sheet: Any) -> _Column:
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        clock = pc.local_timestamp(column) if getattr(kind, "tz", None) else column
        milliseconds = clock.cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        days = pc.add(pc.divide(milliseconds, DAY / 10**6), SPREADSHEET_1970)
        form = "yyyy-mm-dd" if pa.types.is_date(kind) else "yyyy-mm-dd hh:mm:ss"
        return _Column(sheet.write_number, days.to_pylist(), len(form), workbook.add_format({"num_format": form}))
    if pa.types.is_boolean(kind):
        return _Column(sheet.write_boolean, column.to_pylist(), 5)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
        # A sheet keeps 15 digits, so longer whole numbers, which are identifiers, go as text.
        if pa.types.is_floating(kind) or not (np.abs(numbers) >= 1e15).any():
            return _Column(sheet.write_number, pa.array(numbers, mask=~np.isfinite(numbers)).to_pylist(), 11)
    text = column.cast(pa.string()) if pa.types.is_string(kind) else as_text(column)
    longest = pc.max(pc.utf8_length(text)).as_py() or 0
    if longest > MAX_CELL_LETTERS:
        raise UserError(f"A sheet's cell holds {MAX_CELL_LETTERS:,} characters, not {longest:,}. Write a .csv file.")

    def write_text(row: int, position: int, value: str, style: None) -> None:
        if value.startswith("<r>") and value.endswith("</r>"):  # XlsxWriter would pass this on as markup
            sheet.write_rich_string(row, position, value[:1], value[1:2], value[2:])
        else:
            sheet.write_string(row, position, value)

    return _Column(write_text, text.to_pylist(), longest)
