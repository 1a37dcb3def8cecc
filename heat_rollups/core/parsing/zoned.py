"""Arrow's timestamps in their own zone.

Arrow looks zones up in /usr/share/zoneinfo alone, which a minimal system lacks. So `local_timestamp`, `strftime` and a
cast to text must never be given a timestamp with a zone. The functions here use Python's zones.
"""

from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.parsing.text import Column
from heat_rollups.core.time.spans import ALWAYS, SECOND
from heat_rollups.core.time.windows import wall_times

NANOSECONDS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}


def local_clock(times: Column) -> Column:
    """What the clock in the timestamps' zone showed, as timestamps without a zone."""
    if not times.type.tz:
        return times
    ahead = _seconds_ahead(times) * (SECOND // NANOSECONDS[times.type.unit])
    return pc.add(times.cast(pa.int64()), pa.array(ahead)).cast(pa.timestamp(times.type.unit))


def format_times(times: Column, separator: str = "T") -> Column:
    """ISO 8601 with the offset, if there is a zone, and with decimals only where they are needed."""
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
