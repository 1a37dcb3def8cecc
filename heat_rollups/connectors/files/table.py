"""Reading any table."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import NO_NUMBER, Cells, as_text, drop_empty_rows, pick_rows
from heat_rollups.connectors.files.columns import find_column, find_time_columns, join_time_columns, match_column
from heat_rollups.connectors.files.content import check_shape, open_content
from heat_rollups.connectors.files.formats import naming_file, open_cells
from heat_rollups.connectors.files.formulas import unguard_formulas
from heat_rollups.connectors.files.margins import unnamed
from heat_rollups.connectors.files.options import DEFAULT_OPTIONS, ReadOptions
from heat_rollups.core.parsing.numbers import parse_numbers, write_unambiguously
from heat_rollups.core.parsing.text import Column, is_text, matches, split_distinct, to_mask, unwrap
from heat_rollups.errors import UserError

__all__ = ["find_column", "find_time_columns", "join_time_columns", "read_table"]

# Leading zeros, or more digits than a float keeps: as a number it would no longer be the same.
_IDENTIFIER = r"0\d+|\d{16,}"


def read_table(path: Path, options: ReadOptions = DEFAULT_OPTIONS, *, text_columns: Collection[str] = ()) -> pa.Table:
    """The table in a file ("-" is standard input), without its title, footer and empty rows.

    Columns of numbers are int64 or float64, except the `text_columns` (those that exist) and identifiers with leading
    zeros. A column of numbers and words stays text, with its numbers written plainly. Times stay as the file has
    them, for `parse_times`. An empty cell is null.
    """
    with naming_file(path):
        cells = open_cells(open_content(path), options)
        table, malformed = cells.read(None)
        if malformed:
            raise UserError(
                f"{len(malformed):,} of its rows do not fit its {table.num_columns} columns, first "
                f"{malformed[0][:200]!r}. Mend them; a value that holds the delimiter needs quotes around it."
            )
        check_shape(table.num_rows, table.num_columns)
        table = pick_rows(drop_empty_rows(table), options.where)
        keep_text = {match_column(table.column_names, name) for name in text_columns}
        columns = {}
        for position, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
            if name in keep_text:
                column = _tidy_text(as_text(column))
            elif is_text(column.type):
                column = _type_column(column, name, cells, options)
            if name != unnamed(position) or column.null_count < len(column):
                columns[name] = column
        return pa.table(columns)


def _tidy_text(text: Column) -> Column:
    return pc.if_else(pc.equal(text, ""), None, unguard_formulas(text))


def _type_column(column: Column, name: str, cells: Cells, options: ReadOptions) -> Column:
    sample = unwrap(column.drop_null().slice(0, 1000).cast(pa.string()))
    if matches(sample, r".*\d[-/:]\d.*").sum() * 2 > len(sample):  # times: not worth hashing
        return _tidy_text(unwrap(column.cast(pa.string())))
    distinct, positions = split_distinct(column)
    text = unwrap(distinct)
    blank = to_mask(pc.is_in(text, pa.array(NO_NUMBER)))
    numeric = matches(text, r"[^\pL]*\d[^\pL]*([eE][+-]\d+|e\d+)?")
    words = ~blank & ~numeric
    rows = np.bincount(positions, minlength=len(text))
    wrapped = pc.any(pc.starts_with(distinct, '="')).as_py()
    if not numeric.any() or rows[words].sum() > 20 * rows[numeric].sum() or wrapped:
        return _tidy_text(text).take(positions)
    if matches(text, _IDENTIFIER).any():
        return _tidy_text(text).take(positions)

    numbers = parse_numbers(pc.if_else(numeric, text, ""), options.decimal, cells.clues, name)
    typed = pa.array(numbers, mask=np.isnan(numbers))
    if (np.isnan(numbers) & ~blank).any():
        plain = matches(text, r"[^.,]*") & matches(text, r"[^ '’]*") | np.isnan(numbers)
        return pc.if_else(plain, _tidy_text(text), write_unambiguously(typed)).take(positions)
    if matches(text, r"[+-]?\d+")[~blank].all():
        typed = typed.cast(pa.int64(), safe=False)
    return typed.take(positions)
