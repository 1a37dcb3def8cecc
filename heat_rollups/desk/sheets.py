"""This module changes rows in a CSV file that people also edit. Every other line stays as they wrote it.

A change is made to the file as it is just then, and is read back as the commands would read it. It takes the file's
place only if it is good, and if nobody has saved the file meanwhile. Otherwise the change is made afresh.
"""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import pyarrow as pa

from heat_rollups.connectors.files.content import decode
from heat_rollups.core.parsing.text import guard_formulas, unguard_formulas
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.answers import Cells
from heat_rollups.pipeline.billing.line_form import column_for, csv_line
from heat_rollups.pipeline.billing.tenancies import read_tenancy_lines
from heat_rollups.pipeline.intake.correction_files import read_corrections
from heat_rollups.pipeline.project.devices import DEVICES_FILE
from heat_rollups.pipeline.project.keyed_files import delimiter_of, read_keyed_table
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE, TENANCIES_FILE, Project
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.replacing import replacing

Result = TypeVar("Result")

_FIRST_COLUMNS = {CORRECTIONS_FILE: ["kind", "time"], DEVICES_FILE: [], TENANCIES_FILE: ["customer", "from", "to"]}
_NUMBERS = ("old_close", "new_open", "value")
_TRIES = 5


class _SavedMeanwhile(Exception):
    pass


@dataclass(eq=False)
class Row:
    cells: list[str]
    written: str | None = None  # without its line ending; None once the row has been changed


class Sheet:
    def __init__(self, path: Path, key_column: str) -> None:
        self.name, self._key_column, self.original = path.name, key_column, _content(path)
        table = read_keyed_table(path, {"": key_column}, ())[0]
        text = decode(self.original)
        self._delimiter = delimiter_of(path, table.column_names)
        self._ending = "\r\n" if "\r\n" in text else "\n"
        self.is_new = not table.column_names
        lines = [Row([key_column, *_FIRST_COLUMNS[self.name]])] if self.is_new else list(self._split(text))
        headers = (n for n, row in enumerate(lines) if {*table.column_names} <= {cell.strip() for cell in row.cells})
        if (first := next(headers, None)) is None:
            raise UserError(f"The desk cannot write to {self.name} in its present form. Save it as plain CSV.")
        filled = [n for n in range(first + 1, len(lines)) if any(map(str.strip, lines[n].cells))]
        end = max([first, *filled[: table.num_rows]]) + 1
        self._title, self._header, self._footer = lines[:first], lines[first], lines[end:]
        self._body, self.size = lines[first + 1 : end], table.num_rows

    def cells(self, name: str) -> list[str]:
        """Return a column, with a cell for each row of the body."""
        place = self._place(name)
        found = [row.cells[place].strip() if place is not None and row.cells[place:] else "" for row in self._body]
        return unguard_formulas(pa.array(found, pa.string())).to_pylist()

    def find(self, wanted: Cells) -> list[Row]:
        columns = zip(*map(self.cells, wanted), strict=True)
        return [row for row, cells in zip(self._body, columns, strict=True) if cells == tuple(wanted.values())]

    def get(self, row: Row, name: str) -> str:
        return self.cells(name)[self._body.index(row)]

    def add(self, *rows: Cells) -> None:
        for cells in rows:
            self._body.append(Row([]))
            self.set(self._body[-1], cells)
            self.size += 1

    def set(self, row: Row, cells: Cells) -> None:
        guarded = guard_formulas(pa.array(cells.values(), pa.string())).to_pylist()
        for name, cell in zip(cells, guarded, strict=True):
            if cell and self._place(name) is None:
                self._add_column(name)
            if (place := self._place(name)) is not None:
                row.cells += [""] * (len(self._header.cells) - len(row.cells))
                row.cells[place] = self._as_number(cell) if name in _NUMBERS else cell
        row.written = None

    def remove(self, row: Row) -> None:
        self._body.remove(row)
        self.size -= 1

    def content(self) -> bytes:
        """Return the file in UTF-8. Where it was in another encoding, a mark tells spreadsheets of the new one."""
        rows = [*self._title, self._header, *self._body, *self._footer]
        lines = (csv_line(row.cells, self._delimiter) if row.written is None else row.written for row in rows)
        text = "".join(line + self._ending for line in lines)
        was_plain = self.original and decode(self.original).encode() == self.original
        return (b"" if was_plain else codecs.BOM_UTF8) + text.encode()

    def _as_number(self, cell: str) -> str:
        """Return a number with the file's decimal mark. Three decimals get a fourth, lest they pass for thousands."""
        has_commas = any(re.fullmatch(r"[\d. ]+,\d+", each) for name in _NUMBERS for each in self.cells(name))
        return re.sub(r"(\.\d{3})$", r"\g<1>0", cell).replace(".", "," if has_commas else ".")

    def _place(self, name: str) -> int | None:
        names = [cell.strip() for cell in self._header.cells]
        found = column_for(name, names, self._key_column)
        return names.index(found) if found else None

    def _add_column(self, name: str) -> None:
        width = len(self._header.cells)
        for row, cell in [(self._header, name), *((row, "") for row in self._body if row.cells)]:
            more = [""] * (width - len(row.cells)) + [cell]
            row.cells += more
            if row.written is not None:
                row.written += "".join(self._delimiter + each for each in more)

    def _split(self, text: str) -> Iterator[Row]:
        lines = io.StringIO(text, newline="").readlines()
        reader, start = csv.reader(lines, delimiter=self._delimiter), 0
        for cells in reader:
            yield Row(cells, "".join(lines[start : reader.line_num]).rstrip("\r\n"))
            start = reader.line_num


def edit_sheet(daily: DailyStep, name: str, change: Callable[[Sheet], Result]) -> Result:
    """Make a change to one of the project's files. One that would leave a bad line raises, and changes nothing."""
    project, key_column, path = daily.project, daily.key_column, daily.project.root / name
    for _ in range(_TRIES):
        sheet = Sheet(path, key_column)
        result, content = change(sheet), sheet.content()
        _check(project, key_column, sheet, content)
        with suppress(_SavedMeanwhile):
            with replacing(path) as file:
                file.write(content)
                if _content(path) != sheet.original:
                    raise _SavedMeanwhile
            return result
    raise UserError(f"{name} keeps being saved by something else. Nothing was changed; try again.")


def _check(project: Project, key_column: str, sheet: Sheet, content: bytes) -> None:
    with TemporaryDirectory() as folder:
        trial, path = Project(Path(folder), project.config, project.clock), Path(folder, sheet.name)
        path.write_bytes(content)
        try:
            if sheet.name == TENANCIES_FILE:
                read_tenancy_lines(trial, path, key_column)
            else:
                read_corrections(trial)
            is_whole = read_keyed_table(path, {"": key_column}, ())[0].num_rows == sheet.size
        except UserError as error:
            why = str(error).replace(f"{folder}/", "").rstrip(".")
            raise UserError(f"Nothing was saved, since it would not fit {why}.") from None
    if not is_whole:
        raise UserError(f"The desk cannot write to {sheet.name} in its present form. Save it as plain CSV.")


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
