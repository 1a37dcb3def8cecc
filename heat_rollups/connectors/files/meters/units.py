"""This module gathers the units that a file or its user states for a counter, and converts its values by them."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.connectors.files.cells import Margins
from heat_rollups.connectors.files.columns import simplify
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.text import Column, split_distinct, unwrap
from heat_rollups.core.parsing.unit_names import UNIT_WORD, is_plainly_unit, looks_like_unit, unit_in_name
from heat_rollups.core.units import UNITS, convert, convertible, is_unit, same_unit
from heat_rollups.errors import UserError

FLAG, NAME, UNITS_ROW, CELLS, DEVICES = "--unit", "the column's name", "the units row", "its cells", "devices.csv"


class Statement(NamedTuple):
    """A statement is what one source, such as a column's name, says of the unit of a counter's values."""

    source: str
    units: Sequence[str]
    """A unit is "" where the source states none."""
    positions: np.ndarray | None = None
    """This gives each value's position in `units`. It is None if one unit holds for all values."""
    by_row: bool = False
    """If this is set, the source should state a unit in every row, so a row without one is unclear."""
    column: str | None = None

    @classmethod
    def of_rows(cls, source: str, text: Column, column: str | None = None) -> "Statement":
        distinct, positions = split_distinct(text)
        return cls(source, unwrap(distinct).to_pylist(), positions, True, column)

    @classmethod
    def of_groups(cls, source: str, units: Sequence[str], groups: np.ndarray | None) -> "Statement":
        """Make a statement with a unit for each group of values, such as a meter's. `groups` is each value's group."""
        distinct, positions = split_distinct(pa.array(units, pa.string()))
        return cls(source, distinct.to_pylist(), None if groups is None or len(distinct) < 2 else positions[groups])


class Conversion(NamedTuple):
    field: str
    unit: str
    to: str
    source: str

    def describe(self) -> str:
        return f"{self.field} was converted from {self.unit} to {self.to}, going by {self.source}."


class Target(NamedTuple):
    """A target is the counter that values are read for, with its configured unit."""

    field: str
    unit: str
    other_units: Sequence[str] = ()
    """These are the units of other counters that read the same column. A row in such a unit belongs to them."""


Said = list[tuple[Statement, str]]


def units_in_margins(margins: Margins, position: int, expected: str) -> list[str]:
    """Return the units that the rows around the header, or a title like `Unit: MWh`, give the column at `position`."""
    below = [unit_in_name(row[position], expected) for row in margins.captions if position < len(row)]
    above = []
    for row in margins.title:
        label, *stated = re.split(r"\s*[:=]\s*|\t", "\t".join(filter(None, row)).replace(":\t", ":"), maxsplit=1)
        cell = row[position].strip("[]() ") if position < len(row) else ""
        if stated and UNIT_WORD.fullmatch(simplify(label)):
            unit = unit_in_name(stated[0], expected)
            is_of_other_columns = (is_unit(unit) and not convertible(unit, expected)) or unit.startswith(("°", "%"))
            above += [] if is_of_other_columns else [unit]
        elif is_plainly_unit(cell) or (len(cell) > 2 and looks_like_unit(cell)):
            above.append(cell)
    return [unit.strip() for unit in above + below if unit]


class Converter:
    """A converter brings a counter's values into its unit, and keeps the units stated so as to check the whole file."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.conversions: set[Conversion] = set()  # known once the file has been checked
        self._cases: dict[tuple[tuple[str, str], ...], Said] = {}

    def convert(self, chunks: list[np.ndarray], statements: Sequence[Statement]) -> list[np.ndarray]:
        """Return the values in the counter's unit. Raise `UserError` if the statements disagree about a value."""
        statements = [each for each in statements if each.by_row or any(each.units)]
        if all(each.positions is None for each in statements):
            if all(np.isnan(chunk).all() for chunk in chunks):
                return chunks
            [unit] = self._choose([[(each, each.units[0]) for each in statements]])
            return map_threaded(lambda chunk: _convert(chunk, unit, self._target), chunks)
        values = np.concatenate([np.zeros(0), *chunks])
        rows = np.flatnonzero(~np.isnan(values))
        cases, case_of_row = _list_cases(statements, rows)
        units = self._choose(cases)
        for unit in set(units):
            chosen = rows[np.array([each == unit for each in units])[case_of_row]]
            values[chosen] = _convert(values[chosen], unit, self._target)
        return [values]

    def check(self) -> None:
        """Raise `UserError` if the units in one part of the file leave those of another unclear."""
        self.conversions = _choose_units(list(self._cases.values()), self._target)[1]

    def _choose(self, cases: list[Said]) -> list[str | None]:
        for case in cases:
            without_rows = [(each._replace(positions=None), unit) for each, unit in case]
            self._cases[tuple((each.source, unit) for each, unit in case)] = without_rows
        return _choose_units(cases, self._target)[0]


def _convert(values: np.ndarray, unit: str | None, target: Target) -> np.ndarray:
    return np.full(len(values), np.nan) if unit is None else convert(values, unit, target.unit)


def _list_cases(statements: Sequence[Statement], rows: np.ndarray) -> tuple[list[Said], np.ndarray]:
    """Return the distinct combinations of units that the statements give `rows`, and which of them each row has."""
    varying = [each for each in statements if each.positions is not None]
    shape = [len(each.units) for each in varying]
    positions = [np.asarray(each.positions)[rows] for each in varying]
    encoded = pa.array(np.ravel_multi_index(positions, shape) if len(rows) else rows).dictionary_encode()
    constant = [(each, each.units[0]) for each in statements if each.positions is None]
    cases = [
        constant + [(each, each.units[at]) for each, at in zip(varying, np.unravel_index(case, shape), strict=True)]
        for case in encoded.dictionary.to_pylist()
    ]
    return cases, np.asarray(encoded.indices)


def _choose_units(cases: list[Said], target: Target) -> tuple[list[str | None], set[Conversion]]:
    """Return each case's unit to convert from, or None if its rows are another counter's, and the conversions made."""
    by_row = [unit for case in cases for statement, unit in case if statement.by_row]
    spellings = list(dict.fromkeys(filter(None, by_row)))
    is_mixed = not all(same_unit(unit, spellings[0]) for unit in spellings)
    if not target.unit:
        if is_mixed:
            raise UserError(
                f"The rows of {target.field} are in {' and '.join(spellings[:5])}, and it has no unit to convert them "
                "to. Set its `unit` in heat_rollups.toml."
            )
        return [target.unit] * len(cases), set()

    units: list[str | None] = []
    conversions = set()
    for case in cases:
        if any(each.by_row and _belongs_to_another(unit, target) for each, unit in case):
            units.append(None)
        elif said := _drop_overruled([(each, unit) for each, unit in case if unit], target, is_mixed):
            source, unit = _agree(said, target)
            units.append(unit)
            if not same_unit(unit, target.unit):
                conversions.add(Conversion(target.field, unit.strip("[]() "), target.unit, source))
        else:
            _check_silence(spellings, target)
            units.append(target.unit)
    return units, conversions


def _belongs_to_another(unit: str, target: Target) -> bool:
    return not convertible(unit, target.unit) and any(convertible(unit, other) for other in target.other_units)


def _drop_overruled(said: Said, target: Target, is_mixed: bool) -> Said:
    """Drop the unknown spellings of units that --unit overrules. It overrules none in rows that have several units."""
    if not any(statement.source == FLAG for statement, _ in said):
        return said
    return [
        (statement, unit)
        for statement, unit in said
        if is_unit(unit) or same_unit(unit, target.unit) or (statement.by_row and is_mixed)
    ]


def _agree(said: Said, target: Target) -> tuple[str, str]:
    """Return the first source and its unit. Raise `UserError` unless all sources agree on a convertible unit."""
    for statement, unit in said:
        if not convertible(unit, target.unit):
            raise _refuse_unit(statement, unit, target)
    (first, unit), *others = said
    for statement, other in others:
        if not same_unit(unit, other):
            raise UserError(
                f"{target.field} is in {unit} going by {first.source}, but in {other} going by {statement.source}. "
                "Mend the one that is wrong, or leave it out."
            )
    return first.source, unit


def _refuse_unit(statement: Statement, unit: str, target: Target) -> UserError:
    problem = f"Going by {statement.source}, {target.field} is in {unit!r}, which cannot be converted to {target.unit}."
    picks = [f"{statement.column}={each}" for each in statement.units if convertible(each, target.unit)]
    name_it = f"say which with --unit {target.field}=UNIT, as in {target.field}='100 {target.unit}'"
    if statement.column and picks:
        others = " ".join(f"--where {shlex.quote(pick)}" for pick in picks)
        if is_unit(unit):
            return NeedsFlag(f"{problem} Read only the other rows, with {others}.", "where", picks)
        # The rows that can be converted may be the electricity beside the steam, so only a person can choose.
        own = f"{statement.column}={unit}"
        return NeedsFlag(
            f"{problem} If these are the rows that you want, pick them with --where {shlex.quote(own)}, and if their "
            f"unit stands for one that can, {name_it}. If you want only the other rows, pass {others}.",
            "where",
            [*picks, own],
        )
    if is_unit(unit):
        return UserError(f"{problem} Name the right column with --column {target.field}=NAME.")
    return NeedsFlag(
        f"{problem} If that stands for a unit that can, {name_it}.",
        "unit",
        [f"{target.field}={each}" for each in UNITS if convertible(each, target.unit)],
    )


def _check_silence(spellings: Sequence[str], target: Target) -> None:
    """Refuse values that have no unit if other rows are in a unit other than the counter's."""
    for unit in spellings:
        if convertible(unit, target.unit) and not same_unit(unit, target.unit):
            raise UserError(
                f"Some values of {target.field} are in {unit}, and some have no unit. Fill it in, or, if all are in "
                f"{unit}, pass --unit {target.field}={unit}."
            )


def check_later_units_rows(units: Sequence[str], used: Sequence[str], target: Target) -> None:
    """Refuse a unit that stands alone among the values and differs from the first, as in exports joined end to end."""
    for unit in filter(looks_like_unit, units):
        if target.unit and not all(same_unit(unit, each) for each in used or [target.unit]):
            raise UserError(
                f"Further down, a row gives {target.field} another unit ({unit}). "
                "Save each of the tables as a file of its own."
            )


def units_by_meter(units: Mapping[str, str], keys: Column) -> Statement:
    names, positions = split_distinct(keys)
    return Statement.of_groups(DEVICES, [units.get(name, "") for name in names.to_pylist()], positions)
