"""This module reads dates and times in the many ways that they are written as text."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.core.parsing.stamps import NO_OFFSET, UNREAD, Stamps, midnights, read_numbers
from heat_rollups.core.parsing.text import Column, matches, split_distinct, to_mask, unwrap
from heat_rollups.core.time.spans import SECOND
from heat_rollups.errors import UserError

DATE_ORDERS = ("day-first", "month-first", "year-first")

# How month names begin in English, German, Dutch, French and the Nordic languages.
_MONTHS = (
    ("jan", "jän"),
    ("feb", "fév", "fev"),
    ("mar", "mär", "mrz", "maa", "mrt"),
    ("apr", "avr"),
    ("may", "mai", "maj", "mei"),
    ("jun", "juin"),
    ("jul", "juil"),
    ("aug", "aoû", "aou"),
    ("sep",),
    ("oct", "okt"),
    ("nov",),
    ("dec", "dez", "déc", "des"),
)
# Only abbreviations with one meaning: CST, IST and BST each have several.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2}
_ZONE_HOURS |= {"eest": 3, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DOT = r"\. ?"  # between the numbers of a date that has its day first
_ORDINAL = "(?:st|nd|rd|th)?"
_PATTERN = (
    rf"^(?:\pL+\.?,? )??(?P<first>\d{{1,4}}|\pL{{3,}}){_ORDINAL}(?P<mark>[-/., ]+)"
    rf"(?P<middle>\d{{1,2}}|\pL{{3,}}){_ORDINAL}[-/., ]+(?P<last>\d{{1,4}})\.?"
    r"(?:(?:t|[ ,_:-]+(?:at |um |kl\.? )?)(?P<hour>\d{1,2})"
    r"(?:[:.h](?P<minute>\d\d?)(?:[:.](?P<second>\d\d?)(?:[.,](?P<fraction>\d{1,9})\d*)?)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?|uhr)?"
    rf" ?(?P<zone>(?:{'|'.join(_ZONE_HOURS)})? ?(?:[+-]\d\d?(?::?\d\d)?)?))?$"
)
# Rarer forms, rewritten into the one above.
_REWRITES = (
    (r"[\s\x{a0}\x{202f}]+", " "),
    (r"^'", ""),
    ("−", "-"),
    (r"(z|[+-]\d\d:?\d\d) ?(?:\[.*\]|\(.*\)|[a-z]{3,5})$", r"\1"),
    (r"^(\d{4})(\d\d)(\d\d)[t _-]?(\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)[t _-](\d\d?):?(\d\d)", r"\1-\2-\3 \4:\5"),
    (rf"^(?:\pL+ )?(\pL+ \d\d?) ({_CLOCK})( \pL+| [+-]\d+)? (\d{{4}})$", r"\1 \4 \2\3"),
    (rf"^({_CLOCK}),? (.+)$", r"\2 \1"),
    (r"^(\d\d?)(\pL{3})(\d{4}|\d\d)\b", r"\1 \2 \3"),
    (r"^(\d{4})[-/](\d\d)$", r"\1-\2-01"),
    (r"^(\pL{3,})\.?[ -](\d{4})$", r"1 \1 \2"),
)


class OrderOfParts(NamedTuple):
    name: str  # one of DATE_ORDERS
    is_given: bool = True  # by the user, which lets a few dates in the other order pass as unreadable


class _Dates(NamedTuple):
    """These are the three numbers of each date as they are written, with 0 for a month's name."""

    first: np.ndarray
    middle: np.ndarray
    last: np.ndarray
    year_first: np.ndarray
    open_order: np.ndarray  # the day may be the first number or the middle one


def find_date_order(pieces: Iterable[Column]) -> OrderOfParts | None:
    """Return the order of a text column's dates, from as many pieces as it takes, or None if they need no order."""
    days, part = pa.array([], pa.string()), None
    for piece in pieces:
        without_clock = pc.replace_substring_regex(unwrap(split_distinct(piece)[0]), r"(\d)[ T]+\d\d?:\d\d.*", r"\1")
        days = pa.concat_arrays([days, without_clock.filter(pc.not_equal(without_clock, ""))]).unique()
        if not len(days):
            continue
        dates = _split_dates(part := _split_spelled(days))
        if not dates.open_order.any():
            return None
        shows_order = (dates.first > 12) | (dates.middle > 12) | matches(part["mark"], _DOT)
        if (dates.open_order & shows_order & (dates.last > 31)).any():
            break
    return _settle_order(dates, part["mark"], days) if part else None


def read_text(text: pa.Array, order: OrderOfParts | None) -> Stamps:
    """Read a column's distinct values as times. They must be trimmed and have no nulls."""
    stamps = Stamps.unread(len(text))
    whole = matches(text, r"\d{1,18}|[1-8]\d{18}")
    # An exponent with few digits is what a spreadsheet leaves of an epoch number: the time is lost.
    fractional = matches(text, r"\d+[.,]\d+|\d[.,]\d{9,}[eE]\+?\d\d?")
    stamps.put(whole, read_numbers(np.asarray(text.filter(whole).cast(pa.int64()))))
    fractions = pc.replace_substring(text.filter(fractional), ",", ".").cast(pa.float64())
    stamps.put(fractional, read_numbers(np.asarray(fractions)))
    rest = ~(whole | fractional) & to_mask(pc.not_equal(text, ""))
    if rest.any():
        stamps.put(rest, _read_iso(text.filter(rest)) or _read_spelled(text.filter(rest), order))
    return stamps


def _read_iso(text: pa.Array) -> Stamps | None:
    """Read the text quickly if it is all ISO 8601, all with offsets or all without. Otherwise return None."""
    for zone in (None, "UTC"):
        try:
            text[:1].cast(pa.timestamp("ns", zone))  # a failing cast still works through every value
            clock = np.asarray(text.cast(pa.timestamp("ns", zone)).cast(pa.int64()))
        except pa.ArrowInvalid:
            continue
        if clock.min() < -(2**62) or clock.max() > 2**62:
            return None
        if zone is None:
            return Stamps(clock, np.full(len(text), NO_OFFSET, np.int32))
        endings, positions = split_distinct(pc.utf8_slice_codeunits(text, -6))
        zones = pc.replace_substring_regex(pc.utf8_lower(endings), r"^.*?(z|[+-][\d:]+)$", r"\1")
        offset = _read_offsets(zones)[positions]
        return Stamps(clock + offset.astype(np.int64) * SECOND, offset)
    return None


def _split_spelled(written: pa.Array) -> dict[str, pa.Array]:
    """Return the text of each group of `_PATTERN`."""
    text = pc.utf8_lower(written)
    parts = pc.extract_regex(text, _PATTERN)
    if parts.null_count:
        unmatched = parts.is_null()
        odd = text.filter(unmatched)
        for pattern, replacement in _REWRITES:
            odd = pc.replace_substring_regex(odd, pattern, replacement)
        order = np.argsort(np.argsort(to_mask(unmatched), kind="stable"))
        parts = pa.concat_arrays([parts.drop_null(), pc.extract_regex(odd, _PATTERN)]).take(order)
    return {field.name: values.fill_null("") for field, values in zip(parts.type, parts.flatten(), strict=True)}


def _read_spelled(written: pa.Array, order: OrderOfParts | None) -> Stamps:
    part = _split_spelled(written)
    dates = _read_dates(part, written, order)
    hour, minute, second = (_integers(part[name]) for name in ("hour", "minute", "second"))
    fraction = _integers(pc.utf8_rpad(part["fraction"], 9, "0"))
    morning, afternoon = (to_mask(pc.equal(part["half"], half)) for half in "ap")
    hour = hour - 12 * (morning & (hour == 12)) + 12 * (afternoon & (hour < 12))
    seconds = hour * 3600 + minute * 60 + second
    offset = _read_offsets(part["zone"])
    real = (dates != UNREAD) & (seconds <= 86_400) & (minute < 60) & (second <= 60)
    real &= (offset == NO_OFFSET) | (np.abs(offset) <= 18 * 3600)
    return Stamps(np.where(real, dates + seconds * SECOND + fraction, UNREAD), offset)


def _integers(digits: pa.Array) -> np.ndarray:
    """Return digits as integers, with 0 for any other text."""
    return np.asarray(pc.if_else(pc.ascii_is_decimal(digits), digits, "0").cast(pa.int64()))


def _read_offsets(zones: pa.Array) -> np.ndarray:
    distinct, positions = split_distinct(zones)
    return np.array([_offset_seconds(zone) for zone in distinct.to_pylist()], np.int32)[positions]


def _offset_seconds(zone: str) -> int:
    _, sign, digits = zone.replace(":", "").partition("-" if "-" in zone else "+")
    if not sign:
        return _ZONE_HOURS[zone.strip()] * 3600 if zone.strip() else NO_OFFSET
    hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
    return int(f"{sign}1") * (hours * 3600 + minutes * 60)


def _named_months(names: pa.Array) -> np.ndarray:
    """Return the number of each month's name, with 0 for any other text."""
    distinct, positions = split_distinct(names)
    months = [
        next((month for month, starts in enumerate(_MONTHS, 1) if name.startswith(starts)), 0)
        for name in distinct.to_pylist()
    ]
    return np.array(months)[positions]


def _split_dates(part: dict[str, pa.Array]) -> _Dates:
    first, middle, last = (_integers(part[name]) for name in ("first", "middle", "last"))
    first_digits, last_digits = (np.asarray(pc.binary_length(part[name])) for name in ("first", "last"))
    year_first = ((first > 31) | (first_digits == 4)) & (first > 0) & (last_digits <= 2)
    open_order = (first > 0) & (middle > 0) & ~year_first & np.isin(last_digits, (2, 4))
    return _Dates(first, middle, last, year_first, open_order)


def _read_dates(part: dict[str, pa.Array], written: pa.Array, order: OrderOfParts | None) -> np.ndarray:
    first, middle, last, year_first, open_order = split = _split_dates(part)
    first_named, middle_named = _named_months(part["first"]), _named_months(part["middle"])
    last_digits = np.asarray(pc.binary_length(part["last"]))
    full_year_first = np.asarray(pc.binary_length(part["first"])) == 4
    date_order, is_given = order or _settle_order(split, part["mark"], written)
    if date_order == "year-first":
        year_first |= (first > 0) & (last_digits <= 2)
        if (open_order & ~year_first).any():
            example = written.filter(open_order & ~year_first)[0]
            raise UserError(f"'{example}' does not start with its year. Pass --date-order day-first or month-first.")
    month_first = (first_named > 0) | (open_order & (date_order == "month-first"))

    year = np.where(year_first, first, np.where(np.isin(last_digits, (2, 4)), last, 100))
    year = np.where((year < 100) & ~(year_first & full_year_first), year + np.where(year < 70, 2000, 1900), year)
    month = np.where(month_first, first + first_named, middle + middle_named)
    dates = midnights(year, month, np.where(year_first, last, np.where(month_first, middle, first)))
    swapped = open_order & (month > 12) & (month <= 31) & (np.minimum(first, middle) <= 12)
    if swapped.any() and not is_given:
        raise UserError(
            f"The dates are {date_order}, but '{written.filter(swapped)[0]}' is not. "
            "Write them one way, or pass --date-order to skip the others."
        )
    if swapped.sum() > (open_order & (np.maximum(first, middle) > 12) & (dates != UNREAD)).sum():
        raise UserError(f"'{written.filter(swapped)[0]}' is not a {date_order} date. Check --date-order.")
    return dates


def _settle_order(dates: _Dates, marks: pa.Array, written: pa.Array) -> OrderOfParts:
    """Decide which of day and month comes first in dates like 01/02/2026, judging by all of them."""
    first, middle, last = (numbers[dates.open_order] for numbers in dates[:3])
    marks, written = marks.filter(dates.open_order), written.filter(dates.open_order)
    if len(last) and (last <= 31).all() and (middle <= 12).all():
        leading, trailing = len(np.unique(first)), len(np.unique(last))
        if leading < trailing or (leading == trailing and matches(marks, "-").all()):
            raise NeedsFlag(
                f"'{written[0]}' may start or end with its year. "
                "Pass --date-order day-first, month-first or year-first.",
                "date_order",
                DATE_ORDERS,
            )
    day_first, month_first = (first > 12) & (middle <= 12), (middle > 12) & (middle <= 31) & (first <= 12)
    if day_first.any() and month_first.any():
        raise UserError(
            f"The dates mix day-first ('{written.filter(day_first)[0]}') with month-first "
            f"('{written.filter(month_first)[0]}'). Write them one way, or pass --date-order to skip the others."
        )
    if month_first.any():
        return OrderOfParts("month-first", is_given=False)
    doubtful = (first != middle) & (middle <= 12) & ~matches(marks, _DOT)
    if day_first.any() or not doubtful.any():
        return OrderOfParts("day-first", is_given=False)
    raise NeedsFlag(
        f"'{written.filter(doubtful)[0]}' may be day-first or month-first, and no other date settles it. "
        "Pass --date-order day-first or --date-order month-first.",
        "date_order",
        ("day-first", "month-first"),
    )
