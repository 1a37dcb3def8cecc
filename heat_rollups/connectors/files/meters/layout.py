"""This module finds which of a file's columns hold a measurement's time, key, fields and units."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

import pyarrow as pa

from heat_rollups.connectors.files.columns import find_column, find_time_columns, is_time_name, match_column, simplify
from heat_rollups.connectors.files.meters.intervals import IntervalColumns
from heat_rollups.connectors.files.meters.wide import find_meter_columns
from heat_rollups.core.parsing.text import is_text
from heat_rollups.core.parsing.unit_names import UNIT_WORD, is_plainly_unit, unit_in_name, without_unit
from heat_rollups.core.units import convertible, factor
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError


class UnitColumns:
    """This class finds the columns of units in a table's first rows. A column `unit` that lists flats is not one."""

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
        """Return the unit column named after `column`, else the one to its right, else one that no other column has."""
        if not self._units:
            return None
        stem, to_the_right = simplify(without_unit(column)), self._names[self._names.index(column) + 1 :][:1]
        free = [name for name in self._units if _subject(name) not in self._stems]
        named = [name for name in self._units if _subject(name) == stem]
        fitting = [name for name in free if any(convertible(unit, expected) for unit in self._units[name])]
        beside = [name for name in to_the_right if name in free]
        return next(iter(named or beside or fitting or (free if is_only_field else [])), None)


def _subject(name: str) -> str:
    """Return what a column name like `Heat unit` is the unit of, or "" if it does not say."""
    subject, words = UNIT_WORD.subn("", simplify(name))
    return subject if words else ""


def _names_a_unit(cell: str) -> bool:
    """Return whether a cell names a unit. A lone letter other than l is likelier a flat than joules or watts."""
    return cell in ("l", "L") if len(cell) == 1 else bool(unit_in_name(cell, ""))


@dataclass(frozen=True, kw_only=True)
class Layout:
    measurement: str
    key_column: str
    fields: tuple[str, ...]
    optional_fields: tuple[str, ...] = ()
    """These fields are read if the file has them, but a file needs one of `fields` too."""
    counters: Mapping[str, str] = field(default_factory=dict)
    """This gives each field that is a counter its configured unit, or ""."""
    zone: tzinfo
    """Times without an offset are read in this zone."""
    is_zone_given: bool = False
    """If the user has named the zone for this file (--timezone), the file's times are not checked against it."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """This gives the file's name for "time", the key column or a field (--column)."""
    key: str | None = None
    """This is the meter of a file without a key column (--key)."""
    units: Mapping[str, str] = field(default_factory=dict)
    """This gives the file's unit for a counter (--unit)."""
    meter_units: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """This gives, by counter and then by key, the unit in which that meter reports (devices.csv)."""
    unit_columns: Mapping[str, str] = field(default_factory=dict)
    """This gives each counter the column that holds its unit, or "" for none. By default that column is found."""
    wide: Mapping[str, str] = field(default_factory=dict)
    """This is for a file with a column for each meter (--wide). It gives each field a pattern like "Heat {key} *" for
    the names of its columns, or "" for every other column of numbers."""
    intervals: IntervalColumns | None = None


Names = tuple[str | None, ...]
"""A field's names are one column, or in a wide file one for each meter, with None where a meter has none."""


class FileColumns(NamedTuple):
    time: tuple[str, ...]
    key: str | None
    meters: tuple[str, ...]
    """These are the keys of a wide file."""
    fields: dict[str, Names]
    unit_columns: dict[str, Names]
    """This gives each counter the columns in which its rows state their unit."""
    units: dict[str, str]
    """This gives each counter the unit that the user has named (--unit)."""
    end: tuple[str, ...] = ()
    """These columns hold the end of each row's interval."""
    interval_fields: tuple[str, ...] = ()


def locate_columns(head: pa.Table, layout: Layout, picked: Collection[str] = ()) -> FileColumns:
    """Find the columns that `layout` asks for. `picked` are the columns that --where chooses rows by."""
    names = head.column_names
    all_fields = (*layout.fields, *layout.optional_fields)
    given = _by_our_name(layout.columns, ("time", layout.key_column, *all_fields), "--column")
    key = _locate(names, layout.key_column, given)
    located = {ours: name for ours in all_fields if (name := _locate(names, ours, given))}
    wanted_time = given.get("time") or _locate(names, "time", given)
    _check_complete(names, layout, wanted_time, key, located)
    _refuse_fahrenheit(located)
    time = find_time_columns(head, wanted_time, "--column time=NAME")
    end_name = layout.intervals and layout.intervals.end_column
    end = find_time_columns(head, end_name) if end_name else ()
    of_units = UnitColumns(head, {*time, *end, key or "", *located.values()})

    meters: tuple[str, ...] = ()
    fields: dict[str, Names] = {ours: (name,) for ours, name in located.items()}
    if layout.wide:
        _check_wide(layout, key, given)
        taken = {*time, *end, *picked, *located.values()}
        free = [name for name in names if name not in taken and name not in of_units]
        found = find_meter_columns(head, free, _by_our_name(layout.wide, layout.fields, "--wide"))
        meters = tuple(dict.fromkeys(meter for columns in found.values() for meter in columns))
        fields = {ours: tuple(map(found[ours].get, meters)) for ours in layout.fields if ours in found}
    unit_columns, units = _locate_units(names, layout, fields, of_units), _check_units(layout)
    return FileColumns(time, key, meters, fields, unit_columns, units, end, _locate_intervals(layout, fields))


def _locate_intervals(layout: Layout, fields: Collection[str]) -> tuple[str, ...]:
    found = []
    for wanted in layout.intervals.fields if layout.intervals else ():
        if not (name := match_column(tuple(layout.counters), wanted)):
            raise UserError(f"--interval takes a counter's field ({list_names(layout.counters)}), not {wanted!r}.")
        if name not in fields:
            raise UserError(f"It has no column for --interval {name}: name it with --column {name}=NAME.")
        found.append(name)
    return tuple(found)


def _locate(names: list[str], ours: str, given: Mapping[str, str]) -> str | None:
    if ours in given:
        return find_column(names, given[ours])
    name = match_column(names, ours)
    if name and (twins := [other for other in names if other.startswith(f"{name} (column ")]):
        raise UserError(
            f"Several columns are called {name!r}. Choose with --column '{ours}={name}' or '{ours}={twins[0]}'."
        )
    return None if name in {match_column(names, theirs) for theirs in given.values()} else name


def _check_complete(
    names: list[str], layout: Layout, time: str | None, key: str | None, fields: Collection[str]
) -> None:
    problems = []
    if time is None and not any(map(is_time_name, names)):
        problems.append("It has no column 'time': name it with --column time=NAME.")
    if key is None and not (layout.key or "").strip() and not layout.wide:
        problems.append(
            f"It has no column {layout.key_column!r}: name it with --column {layout.key_column}=NAME, "
            "or name the file's one meter with --key ID."
        )
    if not any(ours in fields for ours in layout.fields) and not layout.wide:
        problems.append(
            f"It has none of the fields {list_names(layout.fields)}: name one with --column {layout.fields[0]}=NAME."
            + ("" if key else f" If each column is a meter, pass --wide {layout.fields[0]}.")
        )
    if problems:
        raise UserError(" ".join([*problems, f"Its columns are {list_names(names)}."]))
    if key is not None and layout.key:
        raise UserError(
            f"It names its meters in column {key!r}, and --key is for files that do not. "
            f"Leave it out, or pick one meter with --where '{key}={layout.key}'."
        )


def _refuse_fahrenheit(located: Mapping[str, str]) -> None:
    for ours, theirs in located.items():
        if ours.lower().endswith("_c") and re.search(r"[°º] ?f\b|℉|fahrenheit|[\[(]f[\])]", theirs, re.IGNORECASE):
            raise UserError(f"Column {theirs!r} is in °F, while {ours} is in °C. Gauges are not converted.")


def _check_wide(layout: Layout, key: str | None, given: Mapping[str, str]) -> None:
    if key is not None:
        raise UserError(f"It names its meters in column {key!r}, and --wide is for files with a column for each meter.")
    if layout.key or given.keys() - {"time"}:
        raise UserError("--wide finds the keys and the fields' columns. Leave out --key, and --column except for time.")


def _locate_units(
    names: list[str], layout: Layout, fields: Mapping[str, Names], of_units: UnitColumns
) -> dict[str, Names]:
    given = _by_our_name(layout.unit_columns, tuple(layout.counters), "--unit-column")

    def find(counter: str, column: str) -> str | None:
        if counter in given:
            return find_column(names, given[counter]) if given[counter] else None
        return of_units.find(column, layout.counters[counter], is_only_field=len(set(fields.values())) == 1)

    counters = [counter for counter in layout.counters if counter in fields]
    found = {counter: tuple(column and find(counter, column) for column in fields[counter]) for counter in counters}
    return {counter: columns for counter, columns in found.items() if any(columns)}


def _by_our_name(given: Mapping[str, str], ours: tuple[str, ...], flag: str) -> dict[str, str]:
    named = {}
    for wanted, value in given.items():
        name = match_column(ours, wanted)
        if name is None:
            raise UserError(f"{flag} {wanted}={value}: the name before '=' must be one of {list_names(ours)}.")
        named[name] = value
    return named


def _check_units(layout: Layout) -> dict[str, str]:
    if layout.units and not layout.counters:
        raise UserError(f"--unit converts counters, and {layout.measurement} has none.")
    units = _by_our_name(layout.units, tuple(layout.counters), "--unit")
    by_meter = {(counter, unit) for counter, each in layout.meter_units.items() for unit in each.values() if unit}
    for counter, unit in [*units.items(), *sorted(by_meter)]:
        if not layout.counters[counter]:
            raise UserError(f"{counter} has no unit to convert {unit} to. Set its `unit` in heat_rollups.toml.")
        factor(unit, layout.counters[counter])
    return units
