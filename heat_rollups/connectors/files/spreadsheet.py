"""This module reads workbooks. Cells become text, so that a sheet is read by the same rules as its CSV."""

import re
import zipfile
import zlib
from dataclasses import replace

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.connectors.files.cells import HEAD_ROWS, Cells, Margins, cell_text, stack_tables, text_table
from heat_rollups.connectors.files.columns import match_column
from heat_rollups.connectors.files.content import Content, check_size, unpacked_limit
from heat_rollups.connectors.files.joined import share_names
from heat_rollups.connectors.files.margins import (
    MARGIN_ROWS,
    count_footer_rows,
    is_header_like,
    name_columns,
    name_date_columns,
    split_top,
)
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

MAX_WORKBOOK_BYTES = 2**30  # unpacked; a full sheet of readings is a quarter of that
MAX_SHEET_CELLS = 50_000_000


def open_spreadsheet(content: Content, sheet: str | None, dated: bool = True) -> Cells:
    try:
        with content.open() as file:
            if content.read(0, 2) == b"PK":
                _check_archive(zipfile.ZipFile(file), content.size)
            check_size(content.size, MAX_WORKBOOK_BYTES)
            file.seek(0)
            values = _read_sheet(CalamineWorkbook.from_filelike(file), sheet)
    except PasswordError as error:
        raise UserError("The workbook has a password. Save it without one.") from error
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise UserError(f"This is not a sound workbook ({error}). Unpack it if it is a zip archive.") from error
    rows = [[cell_text(value) for value in row] for row in values]
    top = split_top(rows[: MARGIN_ROWS + HEAD_ROWS], dated)
    if top is None:
        raise UserError("The sheet is empty.")
    header, first = top
    date_names = {name.lower() for name in name_date_columns(rows[header], rows[first:]) if dated}
    naming_dates = (place for place in range(first, len(rows)) if date_names.intersection(map(str.lower, rows[place])))
    later = [place for place in naming_dates if is_header_like(rows[place], rows[header])]
    starts = [first, *(place + 1 for place in later)]
    last = rows[starts[-1] :]
    end = len(rows) - count_footer_rows(last[:HEAD_ROWS], last[-MARGIN_ROWS:], dated)
    headers = share_names(name_columns(rows[place], len(rows[place])) for place in (header, *later))
    blocks = zip(headers, starts, [*later, end], strict=True)
    table = stack_tables(
        [text_table(names, [row for row in rows[start:stop] if any(row)]) for names, start, stop in blocks]
    )
    margins = Margins(rows[:header], rows[header + 1 : first], rows[end:])
    return replace(Cells.of(table), margins=margins, headers=list(dict.fromkeys(headers)))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _check_archive(archive: zipfile.ZipFile, size: int) -> None:
    check_size(sum(member.file_size for member in archive.infolist()), min(MAX_WORKBOOK_BYTES, unpacked_limit(size)))
    # A sheet is loaded as one rectangle, so a stray value in a far corner would use up all memory.
    for name in archive.namelist():
        with archive.open(name) as member:
            corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
        if corner and _column_number(corner[1]) * int(corner[2]) > MAX_SHEET_CELLS:
            raise UserError(
                f"A sheet reaches to cell {(corner[1] + corner[2]).decode()}, past the limit of {MAX_SHEET_CELLS:,} "
                "cells. Delete the unused rows and columns, or save it as CSV."
            )


def _read_sheet(workbook: CalamineWorkbook, wanted: str | None) -> list[list]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [sheet.name for sheet in sheets]
        name = match_column(names, wanted)
        if name is None:
            raise UserError(f"There is no sheet {wanted!r}. The sheets are {list_names(names)}.")
        return workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    filled = [sheet for name in shown if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=False)).height]
    tables = [sheet for sheet in filled if sheet.height > 1 and sheet.width > 1] or filled  # a note is not data
    if len(tables) > 1:
        names = [sheet.name for sheet in tables]
        raise NeedsFlag(f"Several sheets hold data: {list_names(names)}. Pass --sheet NAME.", "sheet", names)
    return tables[0].to_python() if tables else []
