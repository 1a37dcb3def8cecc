"""This module reads a field's values as numbers in the counter's unit. A wide file's are stacked meter by meter."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.connectors.files.cells import filled_values, stack_columns
from heat_rollups.connectors.files.columns import simplify
from heat_rollups.connectors.files.meters import units
from heat_rollups.connectors.files.meters.layout import FileColumns, Layout
from heat_rollups.connectors.files.meters.units import Converter, Statement, Target
from heat_rollups.connectors.files.parts import Parts
from heat_rollups.core.arrays.tables import without_nan
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing import parse_numbers
from heat_rollups.core.parsing.numbers import doubts_mark, parse_plain, settle_decimal
from heat_rollups.core.parsing.text import Column, chunks_of, is_text, split_distinct, to_mask
from heat_rollups.core.parsing.unit_names import has_unit_in_key, looks_like_unit, split_amounts, unit_in_name
from heat_rollups.core.units import convertible, is_unit, same_unit
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError


class FieldReader:
    """A field reader reads one field from each of a file's parts, with one decimal mark for all."""

    def __init__(self, field: str, parts: Parts, columns: FileColumns, layout: Layout, decimal: str | None) -> None:
        self._field, self._parts, self._cells, self._columns, self._layout = field, parts, parts.cells, columns, layout
        self._names = columns.fields[field]
        self._label = field if columns.meters else str(self._names[0])
        sharing = [other for other in layout.counters if other != field and columns.fields.get(other) == self._names]
        self._target = Target(field, layout.counters.get(field, ""), [layout.counters[other] for other in sharing])
        self.shares_its_column = bool(self._target.unit and sharing and field in columns.unit_columns)
        self.converter = Converter(self._target)
        self._mark, self._is_mark_settled = decimal or self._cells.clues.expected, bool(decimal)
        self.has_numbers = False
        self.words: list[str] = []  # some of what its cells hold instead, as long as none has had a number

    def settle_mark(self, first: pa.Table) -> None:
        """Settle the decimal mark. The expected one holds unless the first part gives a reason to scan all parts."""
        column = _stack(first, self._names)
        if not is_text(column.type):
            return
        text = column.cast(pa.string())
        if self._doubts_mark(self._without_units(text.filter(np.isnan(parse_plain(text, self._mark))))):
            self._mark, self._is_mark_settled = self._find_mark(), True
            self._parts.read_as_text(filter(None, self._names))

    def read(self, table: pa.Table, keys: Column) -> pa.ChunkedArray:
        column = _stack(table, self._names)
        cell_units, lone_units = None, list[str]()
        if is_text(column.type):
            numbers, cell_units, lone_units = self._parse_text(column.cast(pa.string()))
            chunks = [numbers]
        else:
            chunks = map_threaded(parse_numbers, chunks_of(column))
        if self.has_numbers or not all(np.isnan(chunk).all() for chunk in chunks):
            self.has_numbers = True
        else:
            self.words = self.words or filled_values(column)
        if self._field in self._layout.counters and len(column):
            statements = list(self._gather_statements(table, keys, cell_units))
            used = [unit for each in statements if each.source == units.UNITS_ROW for unit in each.units if unit]
            units.check_later_units_rows(lone_units, used, self._target)
            chunks = self.converter.convert(chunks, statements)
        return pa.chunked_array(chunks, pa.float64())

    def refuse_as_empty(self) -> UserError:
        name = next(filter(None, self._names))
        if self.words and all(word.startswith(("[", "{")) for word in self.words):
            return UserError(
                f"Column {name!r} holds lists, such as {self.words[0][:60]}, and no number for {self._field}. JSON is "
                "read as one object for each reading, or as lists of [time, value] pairs. Export it in such a shape."
            )
        only = f", only {list_names([word[:40] for word in self.words], 3)}" if self.words else ""
        return UserError(
            f"Column {name!r} has no number for {self._field}{only}. Mend its cells, or "
            f"name the right column with --column {self._field}=NAME; the columns are "
            f"{list_names(self._cells.head.column_names)}."
        )

    def _parse_text(self, text: Column) -> tuple[np.ndarray, Column | None, list[str]]:
        """Return the numbers, each cell's unit if any cell has one, and the units that stand without a number."""
        numbers = parse_plain(text, self._mark)
        if not (odd := np.isnan(numbers)).any():
            return numbers, None, []
        distinct, positions = split_distinct(text.filter(odd))
        amounts, endings = self._split_units(distinct)
        if self._doubts_mark(amounts) and (mark := self._find_mark()) != self._mark:
            raise NeedsFlag(
                f"Only far down does column {self._label!r} show that its decimal mark is '{mark}'. "
                f"If that holds for all its rows, pass --decimal '{mark}'.",
                "decimal",
                [mark],
            )
        numbers[odd] = parse_numbers(amounts, self._mark)[positions]
        is_lone = to_mask(pc.equal(amounts, ""))
        lone_units = endings.filter(is_lone).drop_null().to_pylist()
        if endings.filter(~is_lone).null_count == np.count_nonzero(~is_lone):
            return numbers, None, lone_units
        return numbers, _replace(pa.nulls(len(text), pa.string()), odd, endings.take(positions)), lone_units

    def _doubts_mark(self, amounts: Column) -> bool:
        return not self._is_mark_settled and doubts_mark(amounts, self._mark)

    def _find_mark(self) -> str:
        columns = (_stack(table, self._names) for table in self._parts.scan(filter(None, self._names)))
        mark = settle_decimal(map(self._without_units, columns), self._cells.clues, self._label)
        self._is_mark_settled = mark == self._mark
        return mark

    def _without_units(self, column: Column) -> Column:
        return self._split_units(split_distinct(column)[0])[0]

    def _split_units(self, text: Column) -> tuple[Column, Column]:
        """Return each cell without its unit, and that unit or null."""
        amounts, endings = split_amounts(text)
        distinct, positions = split_distinct(endings)
        has_unit = np.array([self._may_follow_a_number(ending) for ending in distinct.to_pylist()], bool)[positions]
        return pc.if_else(has_unit, amounts, text), pc.if_else(has_unit, endings, None)

    def _may_follow_a_number(self, ending: str) -> bool:
        """Return whether `ending` is a unit. A gauge is never converted, so only the unit in its own name counts."""
        if self._field not in self._layout.counters:
            return bool(ending) and simplify(ending) == simplify(self._field.rpartition("_")[2])
        is_flag = len(ending) == 1 and not (ending in "lL" and convertible(ending, self._target.unit))  # as in `12 W`
        return bool(ending) and (same_unit(ending, self._target.unit) or (looks_like_unit(ending) and not is_flag))

    def _gather_statements(self, table: pa.Table, keys: Column, cell_units: Column | None) -> Iterator[Statement]:
        columns, field = self._columns, self._field
        if field in columns.units:
            yield Statement(units.FLAG, [columns.units[field]])
        yield from self._read_header(table.num_rows)
        if names := columns.unit_columns.get(field):
            first = next(filter(None, names))
            yield Statement.of_rows(f"column {first!r}", _stack(table, names), first)
        if cell_units is not None:
            yield Statement.of_rows(units.CELLS, cell_units)
        if by_meter := self._layout.meter_units.get(field):
            yield units.units_by_meter(by_meter, keys)

    def _read_header(self, rows: int) -> Iterator[Statement]:
        """Yield the units that the columns' names, and the rows around them, state."""
        expected, meters = self._target.unit, self._columns.meters
        groups = np.repeat(np.arange(len(meters)), rows) if meters else None
        if is_unit(expected):
            named = [self._unit_in_name(*each) for each in zip(self._names, meters or [""], strict=True)]
            yield Statement.of_groups(units.NAME, named, groups)
        positions = {name: position for position, name in enumerate(self._cells.head.column_names)}
        margins = self._cells.margins
        found = [units.units_in_margins(margins, positions[name], expected) if name else [] for name in self._names]
        for row in zip_longest(*found, fillvalue=""):
            yield Statement.of_groups(units.UNITS_ROW, row, groups)

    def _unit_in_name(self, name: str | None, key: str) -> str:
        """Return the unit in a column's name. The field's own name says where values go, so it states no unit."""
        if name is None or name == self._field:
            return ""
        if key and not has_unit_in_key(key):
            name = re.sub(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", "", name, count=1)
        return unit_in_name(name, self._target.unit)


def merge_rows(readings: pa.Table) -> pa.Table:
    """Merge the rows of each time and key into one, for a file that has a row for each unit."""
    fields = readings.column_names[2:]
    filled = {name: without_nan(readings[name]) for name in fields}
    groups = pa.table({"time": readings["time"], "key": readings["key"], **filled}).group_by(["time", "key"], False)
    merged = groups.aggregate([(name, extreme) for name in fields for extreme in ("min", "max")])
    for name in fields:
        for clash in merged.filter(pc.not_equal(merged[f"{name}_min"], merged[f"{name}_max"]))[:1].to_pylist():
            raise UserError(
                f"Rows with the same time give {name} of {clash['key']} as both {clash[f'{name}_min']:.12g} and "
                f"{clash[f'{name}_max']:.12g}. Pick one register with --where COLUMN=VALUE."
            )
    values = {name: merged[f"{name}_max"].fill_null(np.nan) for name in fields}
    return pa.table({"time": merged["time"], "key": merged["key"], **values})


def _stack(table: pa.Table, names: Sequence[str | None]) -> pa.ChunkedArray:
    if len(names) == 1 and names[0]:
        return table[names[0]]
    return stack_columns([table[name] if name else pa.nulls(table.num_rows) for name in names])


def _replace(text: Column, rows: np.ndarray, by: Column) -> pa.Array:
    return pc.replace_with_mask(pa.concat_arrays(chunks_of(text)), pa.array(rows), pa.concat_arrays(chunks_of(by)))
