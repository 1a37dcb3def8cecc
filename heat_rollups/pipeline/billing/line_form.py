"""This module writes lines that fit a project's corrections.csv, with its columns and its separator."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from heat_rollups.connectors.files.columns import match_column
from heat_rollups.core.parsing.text import guard_formulas
from heat_rollups.pipeline.intake.correction_files import TEXT_COLUMNS
from heat_rollups.pipeline.project.keyed_files import delimiter_of, read_keyed_table
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE, Project


class LineForm(NamedTuple):
    """A line form says how a new line must be written to fit corrections.csv."""

    columns: list[str]  # the file's own, and after them any that it lacks
    names: dict[str, str]  # of the columns that a ruling fills, by "key", "kind", "time" and so on
    delimiter: str
    exists: bool
    is_complete: bool

    def with_columns(self, names: Sequence[str]) -> "LineForm":
        """Return a form whose lines can fill these columns too."""
        found = {name: match_column(self.columns, name) or name for name in names}
        lacking = [column for column in found.values() if column not in self.columns]
        is_complete = self.is_complete and not lacking
        return self._replace(columns=[*self.columns, *lacking], names=self.names | found, is_complete=is_complete)

    def header(self) -> str:
        return self._joined(self.columns)

    def line(self, cells: Mapping[str, str]) -> str:
        by_column = {self.names[name]: cell for name, cell in cells.items()}
        return self._joined([by_column.get(column, "") for column in self.columns])

    def _joined(self, cells: Sequence[str]) -> str:
        return csv_line(guard_formulas(pa.array(cells)).to_pylist(), self.delimiter)


def csv_line(cells: Sequence[str], delimiter: str) -> str:
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def column_for(name: str, columns: Sequence[str], key: str) -> str | None:
    """Return which of a file's columns stands for `name`, in any of its spellings. `key` is the measurement's key."""
    spellings = {"key": (key, "key"), "field": ("field", "counter")}.get(name, (name,))
    return next(filter(None, (match_column(columns, each) for each in spellings)), None)


def read_line_form(project: Project, key: str, *, with_field: bool) -> LineForm:
    """Return the form of the project's corrections.csv, for a measurement whose key column is `key`."""
    path = project.root / CORRECTIONS_FILE
    present = read_keyed_table(path, project.config.key_columns, TEXT_COLUMNS)[0].column_names
    wanted = ("key", "kind", "time", "until", "value", *(["field"] if with_field else []))
    names = {name: column_for(name, present, key) or (key if name == "key" else name) for name in wanted}
    lacking = [column for column in names.values() if column not in present]
    return LineForm([*present, *lacking], names, delimiter_of(path, present), bool(present), not lacking)
