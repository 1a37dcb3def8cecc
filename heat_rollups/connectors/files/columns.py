"""Finding columns by name, and the one or two that hold the time."""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.parsing.text import Column, is_text, matches, unwrap
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

DATE = r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-. ]+[^\W\d]{3,9}[-., ]+\d{2,4}"
DATE += r"|[^\W\d]{3,9}\.? \d\d?\w{0,2},? \d{4}|\d{8}T\d{4}"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?[ \x{202f}]?([aApP]\.?[mM]\.?|Uhr)? ?(Z|[A-Z]{3,4}|[+-]\d\d:?\d\d)?"
# A spreadsheet holds a time of day on its day zero, and a date at midnight.
_DAY_ZERO = r"^(1899-12-3[01]|1900-01-01|1970-01-01)[T ]"
_MIDNIGHT = r"[T ]0?0:00(:00(\.0+)?)?$"
_TIME_NAMES = re.compile(
    r"(time|timestamp|datetime|date|ts|dateandtime|datum|zeit|uhrzeit|zeitstempel|zeitpunkt|datumzeit|dato|tid"
    r"|tidspunkt|klokkeslæt|tijd|heure|horodatage|lastchanged)(utc|local)?"
)


def match_column(names: Sequence[str], wanted: str) -> str | None:
    """Return the column called `wanted`, whatever its letter case, spaces and punctuation."""
    if wanted in names:
        return wanted
    found = [name for name in names if simplify(name) == simplify(wanted)]
    if len(found) > 1:
        raise UserError(f"Several columns could be {wanted!r}: {list_names(found)}. Name one exactly.")
    return found[0] if found else None


def find_column(names: Sequence[str], wanted: str) -> str:
    name = match_column(names, wanted)
    if name is None:
        raise UserError(f"There is no column {wanted!r}. The columns are {list_names(names)}.")
    return name


def simplify(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAMES.fullmatch(simplify(name)))


def find_time_columns(table: pa.Table, wanted: str | None = None, flag: str = "--date-column NAME") -> tuple[str, ...]:
    """Return the column that holds the time, or the two that hold its date and its time of day.

    `wanted` names either of the two, or both as DATE+TIME. Without it, names and then values decide.
    """
    names, head = table.column_names, table.slice(0, 200)
    if wanted is not None and "+" in wanted and match_column(names, wanted) is None:
        return tuple(find_column(names, part.strip()) for part in wanted.split("+", 1))
    if wanted is not None:
        return _with_partner(head, find_column(names, wanted))
    named = [name for name in names if is_time_name(name)]
    dated = [name for name in names if holds_dates(head[name])]
    starts = [name for name in dated if re.search(r"\b(from|start|von|fra|begin)", name.replace("_", " "), re.I)]
    candidates = [name for name in named if name in dated] or named or starts or dated
    found = list(dict.fromkeys(_with_partner(head, name) for name in candidates))
    if len(found) == 1:
        return found[0]
    if found:
        raise UserError(f"Several columns hold times: {list_names(candidates)}. Choose one with {flag}.")
    raise UserError(f"No column seems to hold times. The columns are {list_names(names)}. Name it with {flag}.")


def join_time_columns(table: pa.Table, names: Sequence[str]) -> Column:
    """Join the columns from `find_time_columns` into one for `parse_times`. UTC in a column's name sets the zone."""
    times = _join(table, names)
    if not any(re.search(r"(?<![a-z])utc(?![a-z]| ?[-+]\s?\d)", name, re.I) for name in names):
        return times
    if is_text(times.type):
        return pc.replace_substring_regex(
            unwrap(times.cast(pa.string())), r"([T ][\d:]+:[\d.,]+( ?[aApP][mM])?)$", r"\1Z"
        )
    return times.cast(pa.timestamp(times.type.unit, "UTC")) if pa.types.is_timestamp(times.type) else times


def _join(table: pa.Table, names: Sequence[str]) -> Column:
    if len(names) == 1:
        return table[names[0]]
    date, clock = (unwrap(table[name].cast(pa.string())).fill_null("") for name in names)
    date = pc.replace_substring_regex(date, _MIDNIGHT, "")
    clock = pc.replace_substring_regex(clock, _DAY_ZERO, "")
    clock = pc.replace_substring_regex(clock, r"^(\d\d?\.\d)$", r"\10")  # 11.30, once it has been a number
    joined = pc.binary_join_element_wise(date, clock, " ")
    return pc.if_else(pc.or_(pc.equal(date, ""), pc.equal(clock, "")), None, joined)


def _with_partner(head: pa.Table, name: str) -> tuple[str, ...]:
    names = head.column_names
    position = names.index(name)
    nearest = sorted(names, key=lambda other: abs(names.index(other) - position - 0.25))[1:9]
    if _holds_clock(head[name]):
        dates = [other for other in nearest if _holds_days(head[other])]
        before = [other for other in dates if names.index(other) < position]
        return ((before or dates)[0], name) if dates else (name,)
    if _holds_days(head[name]):
        for other in nearest:
            beside = abs(names.index(other) - position) == 1 and not re.search("dur|dauer|length", other, re.I)
            if (beside or is_time_name(other)) and _holds_clock(head[other]):
                return name, other
            if is_time_name(other) and _mostly(head[other], r"([01]?\d|2[0-4])\.[0-5]\d?(\.\d\d)?"):
                return name, other
    return (name,)


def _mostly(column: Column, pattern: str) -> bool:
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return False
    if getattr(column.type, "tz", None):  # an instant is neither a bare date nor a time of day
        return False
    text = unwrap(column.cast(pa.string()))
    return bool(2 * matches(text, pattern).sum() > matches(text, ".+").sum())


def holds_dates(column: Column) -> bool:
    if is_text(column.type):
        return _mostly(column, f".*({DATE}).*") and not _holds_clock(column)
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def _holds_days(column: Column) -> bool:
    return _mostly(column, rf"(\pL+\.?,? )?({DATE}|(19|20)\d{{6}})\.?({_MIDNIGHT})?") and not _holds_clock(column)


def _holds_clock(column: Column) -> bool:
    return _mostly(column, f"((1899-12-3[01]|1900-01-01)[T ])?{_CLOCK}")
