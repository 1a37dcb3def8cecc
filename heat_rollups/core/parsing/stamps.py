"""This module holds times as written, before a zone is applied, and shows Arrow's timestamps in their own zone.

Arrow looks zones up in /usr/share/zoneinfo alone, which a minimal system lacks. So `local_timestamp`, `strftime` and a
cast to text must never be given a timestamp with a zone. The functions here use Python's zones.
"""

from datetime import datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.parsing.text import Column
from heat_rollups.core.time.spans import ALWAYS, DAY, SECOND
from heat_rollups.core.time.windows import wall_times

UNREAD = np.iinfo(np.int64).min
NO_OFFSET = np.iinfo(np.int32).min
EPOCH = NO_OFFSET + 1
FIRST_YEAR, LAST_YEAR = 1830, 2110  # inside `spans.ALWAYS`

_SPREADSHEET_DAYS = (10_000, 73_000)  # 1927 to 2099
SPREADSHEET_1970 = 25_569
_EPOCH_SECONDS = (10**8, 44 * 10**8)  # 1973 to 2109, so that a number's size tells its unit

NANOSECONDS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}


class Stamps(NamedTuple):
    clock: np.ndarray
    """This is what the clock showed, in nanoseconds since it showed 1970-01-01; or `UNREAD`."""
    offset: np.ndarray
    """This is seconds ahead of UTC, or `NO_OFFSET` for a local time, or `EPOCH` for a time that counts in UTC."""

    @classmethod
    def unread(cls, count: int) -> "Stamps":
        return cls(np.full(count, UNREAD), np.full(count, NO_OFFSET, np.int32))

    def put(self, rows: np.ndarray, stamps: "Stamps") -> None:
        self.clock[rows], self.offset[rows] = stamps


def midnights(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the clock at the start of each date, or `UNREAD` where the calendar has no such date."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    real = (year >= FIRST_YEAR) & (year <= LAST_YEAR) & (month >= 1) & (month <= 12)
    return np.where(real & (days.astype("datetime64[M]") == months), days.view(np.int64) * DAY, UNREAD)


def read_numbers(numbers: np.ndarray) -> Stamps:
    """Read epoch numbers in s, ms, µs or ns, a spreadsheet's day numbers, and run-together digits like 20260131."""
    numbers = np.where(np.abs(numbers) < 2**62, numbers, 0)
    whole = numbers.astype(np.int64)
    fraction = numbers - whole if numbers.dtype.kind == "f" else np.zeros(len(numbers))
    stamps = Stamps.unread(len(numbers))
    for unit in (SECOND, 10**6, 10**3, 1):
        low, high = (limit * (SECOND // unit) for limit in _EPOCH_SECONDS)
        rows = (whole >= low) & (whole < high)
        # A float of this size is only good to the microsecond.
        stamps.clock[rows] = whole[rows] * unit + np.rint(fraction[rows] * unit / 1000).astype(np.int64) * 1000
        stamps.offset[rows] = EPOCH

    rows = (whole >= _SPREADSHEET_DAYS[0]) & (whole < _SPREADSHEET_DAYS[1])
    stamps.clock[rows] = (whole[rows] - SPREADSHEET_1970) * DAY + day_fractions(fraction[rows])

    for missing_digits in (6, 4, 2, 0):
        scale = 10**missing_digits
        rows = (whole >= 1970 * 10**10 // scale) & (whole < 2100 * 10**10 // scale)
        clock = _read_digits(whole[rows] * scale)
        # Ten and twelve digits are also epoch numbers, but few of those happen to spell a real date.
        also_epoch = missing_digits in (4, 2)
        mostly_dates = np.count_nonzero(clock != UNREAD) > 0.9 * np.count_nonzero(whole > 0)
        if mostly_dates or not also_epoch:
            stamps.clock[rows], stamps.offset[rows] = clock, NO_OFFSET
    return stamps


def day_fractions(fractions: np.ndarray) -> np.ndarray:
    """Return fractions of a day in ns, to the second: few are saved exactly, and 00:59:59.99 is another hour."""
    return np.rint(fractions * (DAY // SECOND)).astype(np.int64) * SECOND


def _read_digits(digits: np.ndarray) -> np.ndarray:
    month, day, hour, minute, second = (digits // 10**power % 100 for power in (8, 6, 4, 2, 0))
    dates = midnights(digits // 10**10, month, day)
    real = (dates != UNREAD) & (hour <= 24) & (minute < 60) & (second < 60)
    return np.where(real, dates + (hour * 3600 + minute * 60 + second) * SECOND, UNREAD)


def local_clock(times: Column) -> Column:
    """Return what the clock in the timestamps' zone showed, as timestamps without a zone."""
    if not times.type.tz:
        return times
    ahead = _seconds_ahead(times) * (SECOND // NANOSECONDS[times.type.unit])
    return pc.add(times.cast(pa.int64()), pa.array(ahead)).cast(pa.timestamp(times.type.unit))


def format_times(times: Column, separator: str = "T") -> Column:
    """Write times in ISO 8601, with the offset if there is a zone, and with decimals only where they are needed."""
    text = pc.utf8_replace_slice(local_clock(times).cast(pa.string()), 10, 11, separator)
    if times.type.unit != "s":
        text = pc.replace_substring_regex(text, r"\.0+$|(\.(?:\d{3})+?)(?:000)*$", r"\1")
    if not times.type.tz:
        return text
    ahead = pa.array(_seconds_ahead(times)).dictionary_encode()
    offsets = pa.array(map(_format_offset, ahead.dictionary.to_pylist()), pa.string())
    return pc.binary_join_element_wise(text, offsets.take(ahead.indices), "")


def _seconds_ahead(times: Column) -> np.ndarray:
    if not len(times):
        return np.zeros(0, np.int64)
    unit = NANOSECONDS[times.type.unit]
    counts = times.cast(pa.int64())
    counts = np.asarray(counts.fill_null(pc.min(counts).as_py() or 0))
    instants = np.clip(counts, ALWAYS.start // unit, ALWAYS.end // unit) * unit
    return (wall_times(instants, _find_zone(times.type.tz)) - instants) // SECOND


def _find_zone(name: str) -> tzinfo:
    fixed = datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else None
    return fixed or ZoneInfo(name)


def _format_offset(seconds: int) -> str:
    minutes, rest = divmod(abs(seconds), 60)
    return f"{'-' if seconds < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}" + (f":{rest:02}" if rest else "")
