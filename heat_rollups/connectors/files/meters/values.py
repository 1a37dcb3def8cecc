"""A field's values: numbers, in the counter's unit, and for a wide file one meter's below the other's."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import Cells, filled_values, stack_columns
from heat_rollups.connectors.files.columns import simplify
from heat_rollups.connectors.files.meters import units
from heat_rollups.connectors.files.meters.layout import FileColumns, Layout
from heat_rollups.connectors.files.meters.units import Conversion, Statement, Target
from heat_rollups.core.arrays.tables import without_nan
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing import parse_numbers
from heat_rollups.core.parsing.text import Column, NeedsOtherRows, chunks_of, is_text, split_distinct, to_mask
from heat_rollups.core.parsing.unit_names import is_plainly_unit, looks_like_unit, split_amounts, unit_in_name
from heat_rollups.core.units import convertible, is_unit, same_unit
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError


class FieldReader:
    """Reads one field from a file's rows, or from each of its parts."""

    def __init__(self, field: str, cells: Cells, columns: FileColumns, layout: Layout, decimal: str | None) -> None:
        self._field, self._cells, self._columns, self._layout, self._decimal = field, cells, columns, layout, decimal
        self._names = columns.fields[field]
        self._label = field if columns.meters else str(self._names[0])
        sharing = [other for other in layout.counters if other != field and columns.fields.get(other) == self._names]
        self._target = Target(field, layout.counters.get(field, ""), [layout.counters[other] for other in sharing])
        self.shares_its_column = bool(self._target.unit and sharing and field in columns.unit_columns)
        self.conversions: set[Conversion] = set()

    def read(self, table: pa.Table, keys: Column, *, is_part: bool) -> pa.ChunkedArray:
        column = _stack(table, self._names)
        cell_units, lone_units = None, list[str]()
        if is_text(column.type):
            numbers, cell_units, lone_units = self._parse_text(column.cast(pa.string()), is_part)
            chunks = [numbers]
        else:
            chunks = map_threaded(parse_numbers, chunks_of(column))
        if self._field in self._layout.fields and len(column) and all(np.isnan(chunk).all() for chunk in chunks):
            self._check_empty(table)
        if self._field in self._layout.counters and len(column):
            statements = list(self._gather_statements(table, keys, cell_units))
            used = [unit for each in statements if each.source == units.UNITS_ROW for unit in each.units if unit]
            units.check_later_units_rows(lone_units, used, self._target)
            chunks, conversions = units.convert_values(chunks, statements, self._target, is_part=is_part)
            self.conversions.update(conversions)
        return pa.chunked_array(chunks, pa.float64())

    def _parse_text(self, text: Column, is_part: bool) -> tuple[np.ndarray, Column | None, list[str]]:
        """The numbers, the unit in each cell if any has one, and the units that stand in a cell without a number."""
        numbers = parse_numbers(text, self._decimal, self._cells.clues, self._label, is_part=is_part)
        unread = np.isnan(numbers)
        if not unread.any():
            return numbers, None, []
        amounts, endings = split_amounts(text.filter(unread))
        distinct, positions = split_distinct(endings)
        has_unit = np.array([self._may_follow_a_number(ending) for ending in distinct.to_pylist()])[positions]
        has_number = to_mask(pc.not_equal(amounts, ""))
        lone_units = endings.filter(has_unit & ~has_number).unique().to_pylist()
        if not (has_both := has_unit & has_number).any():
            return numbers, None, lone_units
        if is_part:
            raise NeedsOtherRows
        unread[unread] = has_both
        bare = _replace(text, unread, amounts.filter(has_both))
        numbers = parse_numbers(bare, self._decimal, self._cells.clues, self._label)
        return numbers, _replace(pa.nulls(len(text), pa.string()), unread, endings.filter(has_both)), lone_units

    def _may_follow_a_number(self, ending: str) -> bool:
        """A gauge is never converted, so its cells may only have the unit that its own name ends in."""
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
        """What the names and the rows around them say."""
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
        """A column that has the field's own name says where its values go, not what unit they are in."""
        if name is None or name == self._field:
            return ""
        expected = self._target.unit
        if key:  # a meter may be called m3, so of its key only a word that leaves no doubt counts
            words = [word for word in re.split(r"[\W_]+", key) if word != key and is_plainly_unit(word)]
            kept = " ".join(word for word in words if convertible(word, expected))
            name = re.sub(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", kept, name, count=1)
        return unit_in_name(name, expected)

    def _check_empty(self, table: pa.Table) -> None:
        """A column without one number is the wrong column, unless it is plainly blank beside a field that is not."""
        field, fields = self._field, self._columns.fields
        values = filled_values(_stack(table, self._names))
        others = (fields[other] for other in self._layout.fields if other != field and other in fields)
        if values or not any(filled_values(_stack(table, names)) for names in others):
            raise UserError(
                f"Column {next(filter(None, self._names))!r} has no number for {field}"
                f"{f', only {list_names(values, 3)}' if values else ''}. Mend its cells, or name the right column "
                f"with --column {field}=NAME; the columns are {list_names(self._cells.head.column_names)}."
            )


def merge_rows(readings: pa.Table) -> pa.Table:
    """One row for each time and key, where a file has a row for each unit."""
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
