"""This module reads any file as a plain table, or only its header or first rows."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import NO_NUMBER, Cells, RowPicker, as_text, drop_empty_rows
from heat_rollups.connectors.files.columns import find_column, find_time_columns, join_time_columns, match_column
from heat_rollups.connectors.files.content import check_shape, open_content
from heat_rollups.connectors.files.formats import first_lines, naming_file, open_cells
from heat_rollups.connectors.files.joined import describe_blocks, refuse_other_headers
from heat_rollups.connectors.files.margins import describe_left_out, is_unnamed
from heat_rollups.connectors.files.options import DEFAULT_OPTIONS, ReadOptions
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.numbers import parse_numbers, write_unambiguously
from heat_rollups.core.parsing.text import Column, is_text, matches, normalise, to_mask, unguard_formulas, unwrap
from heat_rollups.errors import UserError

__all__ = ["find_column", "find_time_columns", "join_time_columns", "read_head", "read_header", "read_table"]

# These have leading zeros, more digits than a float keeps, or a mark of text, so they would change as numbers.
_IDENTIFIER = r'\s*(0\d+|\d{16,}|=".*")\s*'
_NUMBER_LIKE = r"[-+−–(']* ?[\pN.,'’\pZ]*\pN[.,]?([eE][+-]?\d+)?[-)]?"


def read_header(path: Path, options: ReadOptions = DEFAULT_OPTIONS) -> list[str]:
    """Return a file's column names, as `read_table` and `ReadingsFile` know them.

    Of a text file only the first MiB is read, so a JSON member or an InfluxDB field that comes later is not listed.
    """
    return read_head(path, options).column_names


def read_head(path: Path, options: ReadOptions = DEFAULT_OPTIONS) -> pa.Table:
    """Return a file's first rows, as it has them."""
    with naming_file(path):
        return open_cells(first_lines(open_content(path)), options).head


def read_table(
    path: Path,
    options: ReadOptions = DEFAULT_OPTIONS,
    *,
    text_columns: Collection[str] = (),
    note: Callable[[str], None] = lambda sentence: None,
) -> pa.Table:
    """Return the table in a file ("-" is standard input), without its title, footer and empty rows.

    Columns of numbers are int64 or float64, except the `text_columns` (those that exist) and identifiers with leading
    zeros. A column of numbers and words stays text, with its numbers written plainly. Times stay as the file has
    them, for `parse_times`. An empty cell is null. `note` is told of title and footer rows that hold numbers.
    """
    with naming_file(path):
        cells = open_cells(open_content(path), options)
        table, malformed = rows = cells.read(None)
        if options.dated:
            refuse_other_headers(rows, table.column_names)
        if malformed:
            raise UserError(
                f"{len(malformed):,} of its rows cannot be split into its {table.num_columns} columns, first "
                f"{malformed[0][:200]!r}. Mend them. In CSV, a value that holds the delimiter needs quotes around it."
            )
        for sentence in describe_left_out(cells.margins) + describe_blocks(cells.headers):
            note(sentence)
        check_shape(table.num_rows, table.num_columns)
        picker = RowPicker(table.column_names, options.where)
        table = picker.pick(drop_empty_rows(table))
        picker.check()
        keep_text = {match_column(table.column_names, name) for name in text_columns}

        def type_column(name: str) -> Column:
            if name in keep_text:
                return _tidy_text(as_text(table[name]))
            return (
                _type_text(table[name].cast(pa.string()), name, cells, options)
                if is_text(table[name].type)
                else table[name]
            )

        columns = zip(table.column_names, map_threaded(type_column, table.column_names), strict=True)
        return pa.table(
            {name: column for name, column in columns if not is_unnamed(name) or column.null_count < len(column)}
        )


def _tidy_text(text: Column) -> Column:
    text = normalise(unguard_formulas(text))
    return pc.if_else(pc.equal(text, ""), None, text)


def _type_text(written: Column, name: str, cells: Cells, options: ReadOptions) -> Column:
    text = unwrap(written)
    blank = to_mask(pc.is_in(text.fill_null(""), pa.array(NO_NUMBER)))
    filled = text.filter(~blank) if blank.any() else text
    sample = filled.take(np.linspace(0, len(filled) - 1, min(len(filled), 1000), dtype=int))
    if 20 * matches(sample, _NUMBER_LIKE).sum() <= len(sample) or matches(written, _IDENTIFIER).any():
        return _tidy_text(text)
    numbers = parse_numbers(text, options.decimal, cells.clues, name)
    missing = np.isnan(numbers)
    typed = pa.array(numbers, mask=missing)
    if (missing & ~blank).any():
        return pc.if_else(missing | matches(text, r"[-+\d]*"), _tidy_text(text), write_unambiguously(typed))
    whole = ((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53) | missing).all()
    return typed.cast(pa.int64()) if whole else typed
