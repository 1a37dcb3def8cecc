"""This module holds `Cells`, which every file format is read into, and the work on tables that all formats share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.columns import find_column
from heat_rollups.core.arrays.tables import without_nan
from heat_rollups.core.parsing.numbers import DecimalClues, find_decimal, write_unambiguously
from heat_rollups.core.parsing.stamps import format_times
from heat_rollups.core.parsing.text import (
    Column,
    chunks_of,
    is_text,
    normalise,
    split_distinct,
    to_mask,
    unguard_formulas,
    unwrap,
)
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

HEAD_ROWS = 500
NO_NUMBER = ["", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-"]
NO_VALUE = [*NO_NUMBER, "unavailable", "unknown"]
_BLANKS = {text.casefold() for text in NO_VALUE}


class Wish(NamedTuple):
    """A wish names the columns that a caller needs, and the types that it would like. It may get text instead."""

    types: Mapping[str, pa.DataType]
    decimal: str = "."


class Rows(NamedTuple):
    table: pa.Table
    malformed: Sequence[str] = ()
    """These lines could not be split into the table's columns."""


RowReader = Callable[[Wish | None], Rows]
"""A row reader returns the columns that a wish names, or all columns if it is given no wish."""


class Margins(NamedTuple):
    """The margins are the rows above and below a table's data, each split into cells."""

    title: Sequence[Sequence[str]] = ()
    captions: Sequence[Sequence[str]] = ()
    """Captions stand between the header and the data, as a row of units does."""
    footer: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class Cells:
    """Cells are a file's table, whose header is known but whose rows may not have been read yet."""

    head: pa.Table
    """The head holds the table's first rows."""
    read: RowReader
    usual_decimal: str = "."
    cut: Callable[[], Sequence[RowReader]] = lambda: ()
    """`cut` returns a reader for each part of the rows, or none if the format cannot be read in parts."""
    margins: Margins = field(default_factory=Margins)
    headers: Sequence[Sequence[str]] = ()
    """These are the different headers, if blocks of rows have their own. A column is null in a block that lacks it."""

    @classmethod
    def of(cls, table: pa.Table, malformed: Sequence[str] = ()) -> "Cells":
        return cls(table.slice(0, HEAD_ROWS), lambda wish: Rows(table, malformed))

    @cached_property
    def clues(self) -> DecimalClues:
        return DecimalClues(self.usual_decimal, find_decimal(self.head.columns))


def text_table(names: Sequence[str], rows: Sequence[Sequence[str]]) -> pa.Table:
    """Return the rows as a table of text, filling up short rows and cutting long ones."""
    columns = [[row[index] if index < len(row) else "" for row in rows] for index in range(len(names))]
    return pa.table([pa.array(column, pa.string()) for column in columns], names=list(names))


def cell_text(value: object) -> str:
    """Return a value from a workbook or JSON as text that reads back the same under any options."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        text = str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.234 could be taken for 1,234
    if isinstance(value, datetime | time):  # a sheet's times are fractions of a day, and 01:00 may be 00:59:59.999
        moment = value if isinstance(value, datetime) else datetime.combine(date(2000, 1, 1), value)
        if not 2000 < moment.microsecond < 998_000:
            moment = (moment + timedelta(milliseconds=2)).replace(microsecond=0)
        return str(moment if isinstance(value, datetime) else moment.time())
    if isinstance(value, timedelta) and value.days in (0, 1):  # 24:00, or a time of day in the format [h]:mm
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def as_text(column: Column) -> Column:
    """Return a column of any type as trimmed text, in which whole numbers have no decimals."""
    if pa.types.is_floating(column.type):
        column = without_nan(column)
        whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**63))
        return pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(pa.string()), column.cast(pa.string()))
    if pa.types.is_timestamp(column.type):
        return format_times(column, " ")
    try:
        return unwrap(column.cast(pa.string()))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def filled_values(column: Column) -> list[str]:
    """Return the column's distinct values as text, leaving out blanks and words such as "n/a"."""
    cells = as_text(column.unique()).drop_null().to_pylist()
    return [cell for cell in cells if cell.casefold() not in _BLANKS]


def stack_columns(columns: Sequence[Column]) -> pa.ChunkedArray:
    """Join columns end to end. Where their types differ, the result is float64 if all are numbers, and else text."""
    kinds = {column.type for column in columns} - {pa.null()}
    if len(kinds) <= 1:
        kind = kinds.pop() if kinds else pa.string()
    elif all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        kind = pa.float64()
    else:
        kind = pa.string()
        columns = [as_text(each) if is_text(each.type) else write_unambiguously(as_text(each)) for each in columns]
    return pa.chunked_array([chunk.cast(kind, safe=False) for each in columns for chunk in chunks_of(each)], kind)


def stack_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables end to end, matching columns by name. A column is null in the rows of a table that lacks it."""
    if len(tables) == 1:
        return tables[0]
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    by_name = [dict(zip(table.column_names, table.columns, strict=True)) for table in tables]
    blanks = [pa.nulls(table.num_rows) for table in tables]
    return pa.table({name: stack_columns(list(map(dict.get, by_name, repeat(name), blanks))) for name in names})


def drop_empty_rows(table: pa.Table) -> pa.Table:
    """Drop the empty rows, and those that repeat the header, as in exports joined end to end."""
    rows = None
    # Typed columns first: one without nulls settles it at no cost.
    for name in sorted(table.column_names, key=lambda name: is_text(table[name].type)):
        column = table[name] if rows is None else table[name].take(rows)
        if is_text(column.type):
            empty = pc.is_in(unwrap(column.cast(pa.string())).fill_null(""), pa.array(["", name]))
        else:
            empty = column.is_null()
        if not pc.any(empty).as_py():
            return table
        rows = np.flatnonzero(to_mask(empty)) if rows is None else rows[to_mask(empty)]
    keep = np.ones(table.num_rows, bool)
    keep[rows] = False
    return table.filter(keep)


class RowPicker:
    """A row picker applies --where to a file's rows, which may come in several tables."""

    def __init__(self, header: Sequence[str], where: Sequence[tuple[str, str]]) -> None:
        self.wanted: dict[str, list[str]] = {}
        for name, value in where:
            self.wanted.setdefault(find_column(header, name), []).append(value.strip())
        self._matched: set[str] = set()
        self._held: dict[str, dict[str, None]] = {name: {} for name in self.wanted}  # the values, for the error

    def pick(self, table: pa.Table) -> pa.Table:
        for name, values in self.wanted.items():
            distinct, positions = split_distinct(table[name] if is_text(table[name].type) else as_text(table[name]))
            distinct = normalise(unguard_formulas(unwrap(distinct)))
            keep = to_mask(pc.is_in(pc.utf8_lower(distinct), pc.utf8_lower(normalise(pa.array(values, "string")))))
            if (keep := keep[positions]).any():
                self._matched.add(name)
            elif name not in self._matched:
                self._held[name] |= dict.fromkeys(distinct.take(np.unique(positions)).to_pylist())
            table = table.filter(keep)
        return table

    def check(self) -> None:
        """Raise `UserError` if --where matched no row of any table in one of its columns."""
        for name, values in self.wanted.items():
            if self._held[name] and name not in self._matched:
                found = list_names(list(self._held[name]))
                raise UserError(f"No row has {name}={' or '.join(values)}. That column holds {found}.")
