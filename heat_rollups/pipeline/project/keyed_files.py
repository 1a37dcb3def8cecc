"""This module reads the files about meters that people keep in a project, and finds the line of a row in them."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from heat_rollups.errors import UserError

STAMP_COLUMNS = ("entered_by", "entered_at", "entered_why", "entered_id")  # the desk adds them, and no figure uses them


def is_filled(path: Path) -> bool:
    return path.is_file() and bool(path.read_bytes().strip(b"\xef\xbb\xbf \t\r\n"))


def read_keyed_table(
    path: Path, key_columns: dict[str, str], text_columns: Sequence[str]
) -> tuple[pa.Table, dict[str, str]]:
    """Read an optional file about meters. Return its table, and the key column of each measurement that has one."""
    if not is_filled(path):
        return pa.table({}), {}
    from heat_rollups.connectors.files.columns import match_column
    from heat_rollups.connectors.files.options import ReadOptions
    from heat_rollups.connectors.files.table import read_table
    from heat_rollups.core.parsing.numbers import AmbiguousNumber

    try:
        table = read_table(path, ReadOptions(dated=False), text_columns=[*key_columns.values(), "key", *text_columns])
    except UserError as error:
        if not isinstance(cause := error.__cause__, AmbiguousNumber):
            raise
        # No command takes flags for these files.
        raise UserError(f"{path}: {cause.problem} Omit a thousands mark, or add a 0 to the decimals.") from None
    found = {
        measurement: column
        for measurement, key in key_columns.items()
        if (column := match_column(table.column_names, key) or match_column(table.column_names, "key"))
    }
    if not found:
        wanted = " or ".join(dict.fromkeys(key_columns.values()))
        raise UserError(f"{path.name} needs a column {wanted}; it has {', '.join(table.column_names)}")
    return table, found


def name_line(path: Path, rows: Sequence[Sequence[str]]) -> str:
    """Name the line of the last of `rows`, which give some cells each. It is searched for, as reading skips lines."""
    lines, number = enumerate(text_lines(path), 1), None
    for cells in rows:
        patterns = [rf"(?<!\w){re.escape(cell)}(?!\w)" for cell in cells]
        number = next((n for n, line in lines if all(re.search(pattern, line) for pattern in patterns)), None)
    return f"{path.name}{f', line {number}' if number else ''} ({', '.join(rows[-1])})"


def text_lines(path: Path) -> list[str]:
    from heat_rollups.connectors.files.content import as_utf8, open_content

    try:
        return as_utf8(open_content(path)).read().decode().splitlines()
    except UserError:  # not text, but a workbook
        return []


def delimiter_of(path: Path, columns: Sequence[str]) -> str:
    lines = text_lines(path) if columns else []
    header = next((line for line in lines if all(name in line for name in columns)), ",")
    return max(",;\t|", key=header.count)
