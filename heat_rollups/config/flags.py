"""These flags say how a file is read. The commands, [layouts.NAME] and an import's record all follow from them.

Every command imports this module, so it needs nothing but the standard library.
"""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta, timezone, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from heat_rollups.errors import UserError

Flags = dict[str, list[str]]
"""This gives each flag its values as they are typed, sorted. A switch has none."""


class Flag(NamedTuple):
    form: str  # how its value is written, such as FIELD=UNIT; empty for a switch
    help: str
    choices: tuple[str, ...] = ()
    once_per_name: bool = False  # whether it may be repeated only with other names before the `=`


class NeedsFlag(UserError):
    """This error is one that a further flag settles. If it has several `choices` of value, a person must pick one."""

    def __init__(self, message: str, name: str, choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.name, self.choices = name, list(choices)


def _single(form: str, text: str, *choices: str) -> Any:
    return field(default=None, metadata={"flag": Flag(form, text, choices)})


def _repeated(form: str, text: str, *, once_per_name: bool = True) -> Any:
    return field(default=(), metadata={"flag": Flag(form, text, once_per_name=once_per_name)})


def switch(text: str) -> Any:
    return field(default=False, metadata={"flag": Flag("", text)})


@dataclass(frozen=True, kw_only=True)
class FileFlags:
    """These flags say how to read a file. A field's name is its key in [layouts.NAME] and, with dashes, its flag."""

    measurement: str | None = _single("NAME", "Which measurement, where there are several.")
    column: tuple[str, ...] = _repeated("OURS=THEIRS", "The file's name for time, the key or a field.")
    key: str | None = _single("ID", "The meter of a file without a key column.")
    unit: tuple[str, ...] = _repeated("FIELD=UNIT", "The file's unit, such as energy_kwh=MWh.")
    unit_column: tuple[str, ...] = _repeated("FIELD=COLUMN", "The column that holds a counter's unit; FIELD= for none.")
    wide: tuple[str, ...] = _repeated(
        "FIELD[=PATTERN]", "Each other column of numbers is one meter's. A pattern is like 'Heat {key} *'."
    )
    interval: tuple[str, ...] = _repeated("FIELD", "The counter's values are what was used in each interval.")
    stamped: str | None = _single("EDGE", "start or end: which edge of its interval a row's time is.", "start", "end")
    interval_length: str | None = _single("LENGTH", "Such as 15m, 1h, 1d or 1mo, where the rows do not show it.")
    interval_end: str | None = _single("COLUMN", "The column with each interval's end, where lengths differ.")
    sheet: str | None = _single("NAME", "The sheet to read, where several hold data.")
    where: tuple[str, ...] = _repeated(
        "COLUMN=VALUE", "Read only the rows with this value. May be repeated.", once_per_name=False
    )
    date_order: str | None = _single(
        "ORDER",
        "day-first, month-first or year-first: how to read 01/02/26, where the file does not show it.",
        *("day-first", "month-first", "year-first"),
    )
    decimal: str | None = _single(
        "MARK", "'.' or ',': the decimal mark in 1,234, where the file does not show it.", ".", ","
    )
    timezone: str | None = _single(
        "ZONE", "Of times without an offset: a name, or a fixed offset like UTC+1. Default: the project's."
    )
    skip_early: bool = switch("Set aside readings from before `start`.")
    trust_counters: bool = switch("Take a file in although it looks like more than one register.")

    def __post_init__(self) -> None:
        for name, flag in self.described().items():
            value = getattr(self, name)
            if isinstance(value, tuple | list):
                object.__setattr__(self, name, _tidy(value, flag_named(name), flag))
            elif flag.choices and value is not None:
                if value.lower() not in flag.choices:
                    choices = " or ".join(map(repr, flag.choices))
                    raise UserError(f"{flag_named(name)} takes {choices}, not {value!r}.")
                object.__setattr__(self, name, value.lower())
        if self.timezone is not None:
            find_zone(self.timezone)

    @classmethod
    def described(cls) -> dict[str, Flag]:
        return {each.name: each.metadata["flag"] for each in fields(cls) if "flag" in each.metadata}

    def given(self) -> dict[str, Any]:
        """Return the values that are not the default, by name."""
        return {name: value for name in self.described() if (value := getattr(self, name)) not in (None, (), False)}

    def flags(self) -> Flags:
        return {
            flag_named(name): [] if value is True else sorted(set(value)) if isinstance(value, tuple) else [value]
            for name, value in self.given().items()
        }


def find_zone(name: str) -> tzinfo:
    """Return the zone that --timezone names, in any letter case. UTC+1 and +01:00 are an hour ahead of UTC all year."""
    if offset := re.fullmatch(r"(?:utc|gmt)? ?([-+−])(0?\d|1[0-4])(?::?([0-5]\d))?", name.strip().lower()):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(ahead if offset[1] == "+" else -ahead)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.casefold() == name.strip().casefold():
                return ZoneInfo(known)
    raise UserError(
        f"--timezone {name!r} is not a time zone. Give a name like Europe/Copenhagen or UTC, or an offset like UTC+1."
    )


def flag_named(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_arguments(flags: Flags) -> list[str]:
    return [
        word for flag, given in flags.items() for word in [each for value in given for each in (flag, value)] or [flag]
    ]


def as_typed(flags: Flags) -> str:
    return shlex.join(as_arguments(flags))


def split_pairs(values: Iterable[str] | None, flag: str = "", form: str = "") -> tuple[tuple[str, str], ...]:
    """Split each NAME=VALUE given to `flag` in two. Unless `form` demands a value, a name may stand alone."""
    pairs = []
    for value in values or ():
        left, equals, right = value.partition("=")
        if not left.strip() or (bool(equals) != ("=" in form) and form and "[" not in form):
            raise UserError(f"{flag} takes {form}, not {value!r}.")
        pairs.append((left.strip(), right.strip()))
    return tuple(pairs)


def name_of(value: str) -> str:
    """Return what stands before a value's `=`, without letter case or punctuation, as column names are compared."""
    return "".join(filter(str.isalnum, value.partition("=")[0].casefold()))


def _tidy(values: Iterable[str], name: str, flag: Flag) -> tuple[str, ...]:
    needs_value = "=" in flag.form and "[" not in flag.form
    tidied = [
        f"{left}={right}" if right or needs_value else left for left, right in split_pairs(values, name, flag.form)
    ]
    seen: dict[str, str] = {}
    for value in tidied if flag.once_per_name else ():
        if earlier := seen.get(name_of(value)):
            (left, _, first), second = earlier.partition("="), value.partition("=")[2]
            both = f", as {first!r} and as {second!r}" if first or second else ""
            wide = f" For a file with a column for each meter, use --wide {left}." if name == "--column" else ""
            raise UserError(f"{name} names {left} twice{both}. Give it once.{wide} Nothing was changed")
        seen[name_of(value)] = value
    return tuple(tidied)
