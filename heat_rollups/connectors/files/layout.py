"""Which of a file's columns hold a measurement's time, key and fields."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from heat_rollups.connectors.files.columns import find_column, find_time_columns, is_time_name, match_column
from heat_rollups.core.units import factor, is_unit, same_unit
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Layout:
    measurement: str
    key_column: str
    fields: tuple[str, ...]
    optional_fields: tuple[str, ...] = ()
    """Taken if present, but never enough alone."""
    counters: Mapping[str, str] = field(default_factory=dict)
    """The fields that are counters, each with its configured unit or ""."""
    zone: ZoneInfo
    """For times without an offset."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The file's name for "time", the key column or a field (--column)."""
    key: str | None = None
    """The meter of a file without a key column (--key)."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The file's unit for a counter (--unit)."""


class FileColumns(NamedTuple):
    time: tuple[str, ...]
    key: str | None
    fields: dict[str, str]
    """By field, the file's column."""
    units: dict[str, str]
    """By counter, the unit to convert from."""


def locate_columns(head: pa.Table, layout: Layout) -> FileColumns:
    names = head.column_names
    have = f"Its columns are {list_names(names)}."
    all_fields = (*layout.fields, *layout.optional_fields)
    given = _by_our_name(layout.columns, ("time", layout.key_column, *all_fields), "--column")
    claimed = {match_column(names, theirs) for theirs in given.values()}

    def locate(ours: str) -> str | None:
        if ours in given:
            return find_column(names, given[ours])
        name = match_column(names, ours)
        if name and (twins := [other for other in names if other.startswith(f"{name} (column ")]):
            raise UserError(
                f"Several columns are called {name!r}. Choose with --column '{ours}={name}' or '{ours}={twins[0]}'."
            )
        return None if name in claimed else name

    key = locate(layout.key_column)
    fields = {ours: name for ours in all_fields if (name := locate(ours))}
    time = given.get("time") or locate("time")
    problems = []
    if time is None and not any(map(is_time_name, names)):
        problems.append("It has no column 'time': name it with --column time=NAME.")
    if key is None and not (layout.key or "").strip():
        problems.append(
            f"It has no column {layout.key_column!r}: name it with --column {layout.key_column}=NAME, "
            "or name the file's one meter with --key ID."
        )
    if not any(ours in fields for ours in layout.fields):
        problems.append(
            f"It has none of the fields {list_names(layout.fields)}: name one with --column {layout.fields[0]}=NAME."
        )
    if problems:
        raise UserError(" ".join([*problems, have]))
    if key is not None and layout.key:
        raise UserError(
            f"It names its meters in column {key!r}, and --key is for files that do not. "
            f"Leave it out, or pick one meter with --where '{key}={layout.key}'."
        )
    return FileColumns(find_time_columns(head, time, "--column time=NAME"), key, fields, _check_units(layout, fields))


def _by_our_name(given: Mapping[str, str], ours: tuple[str, ...], flag: str) -> dict[str, str]:
    named = {}
    for wanted, value in given.items():
        name = match_column(ours, wanted)
        if name is None:
            raise UserError(f"{flag} {wanted}={value}: the name before '=' must be one of {list_names(ours)}.")
        named[name] = value
    return named


def _check_units(layout: Layout, fields: Mapping[str, str]) -> dict[str, str]:
    if layout.units and not layout.counters:
        raise UserError(f"--unit converts counters, and {layout.measurement} has none.")
    units = _by_our_name(layout.units, tuple(layout.counters), "--unit")
    for counter, unit in units.items():
        if not layout.counters[counter]:
            raise UserError(f"{counter} has no unit to convert {unit} to. Set its `unit` in heat_rollups.toml.")
        factor(unit, layout.counters[counter])
    for counter, unit in layout.counters.items():
        if counter in fields and counter not in units and fields[counter] != counter and is_unit(unit):
            named = [word for word in re.split(r"[\W_]+", fields[counter]) if len(word) > 1 and is_unit(word)]
            if named and not any(same_unit(word, unit) for word in named):
                raise UserError(
                    f"Column {fields[counter]!r} seems to be in {named[0]}, and {counter} is in {unit}. "
                    f"Say what the file's unit is, as in --unit {counter}={named[0]}."
                )
    return units
