"""Finding the column that holds the unit of another column's values."""

from collections.abc import Collection

import pyarrow as pa

from heat_rollups.connectors.files.columns import simplify
from heat_rollups.core.parsing.text import is_text
from heat_rollups.core.parsing.unit_names import UNIT_WORD, is_plainly_unit, unit_in_name, without_unit
from heat_rollups.core.units import convertible


class UnitColumns:
    """The columns of units among a table's first rows. A column called `unit` may also hold flats, and is then none."""

    def __init__(self, head: pa.Table, taken: Collection[str]) -> None:
        self._names = head.column_names
        self._stems = {simplify(without_unit(name)) for name in self._names}
        self._units: dict[str, list[str]] = {}
        for name, column in zip(self._names, head.columns, strict=True):
            if name not in taken and is_text(column.type):
                cells = [cell.strip() for cell in column.unique().drop_null().to_pylist() if cell.strip()]
                if self._holds_units(name, cells):
                    self._units[name] = cells

    def _holds_units(self, name: str, cells: list[str]) -> bool:
        if not UNIT_WORD.search(simplify(name)):
            return 2 * sum(map(is_plainly_unit, cells[:20])) >= max(len(cells[:20]), 1)
        return any(map(_names_a_unit, cells)) if cells else _subject(name) in ("", *self._stems)

    def __contains__(self, name: str) -> bool:
        return name in self._units

    def find(self, column: str, expected: str, *, is_only_field: bool) -> str | None:
        """One named after `column`, else the one to its right, else one that belongs to no other column."""
        if not self._units:
            return None
        stem, to_the_right = simplify(without_unit(column)), self._names[self._names.index(column) + 1 :][:1]
        free = [name for name in self._units if _subject(name) not in self._stems]
        named = [name for name in self._units if _subject(name) == stem]
        fitting = [name for name in free if any(convertible(unit, expected) for unit in self._units[name])]
        beside = [name for name in to_the_right if name in free]
        return next(iter(named or beside or fitting or (free if is_only_field else [])), None)


def _subject(name: str) -> str:
    """What a name like `Heat unit` is the unit of, if it says so."""
    subject, words = UNIT_WORD.subn("", simplify(name))
    return subject if words else ""


def _names_a_unit(cell: str) -> bool:
    """A lone letter is likelier a flat's than joules or watts."""
    return cell in ("l", "L") if len(cell) == 1 else bool(unit_in_name(cell, ""))
