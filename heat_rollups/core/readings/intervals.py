"""This module finds where each row's interval starts and ends, and turns interval values into readings."""

import re
from collections.abc import Sequence
from datetime import UTC, tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.fields import format_duration, parse_duration
from heat_rollups.config.measurements import interval_fields
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.tables import concat, narrowed, values
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span
from heat_rollups.core.time.windows import clock_offsets, month_of, start_of_month, wall_times
from heat_rollups.errors import UserError

_USED, _SECONDS = interval_fields("")
_TELLING_STEPS = 3  # fewer equal steps may all be missing rows
_LONG_RUN = 8  # so many equal, longer steps in a row are another length rather than missing rows
_USUAL_LENGTHS = ("1m", "5m", "10m", "15m", "30m", "1h", "1d", "1mo")


class Lengths(NamedTuple):
    """Lengths give each row's interval its length in one of three units. The other two are 0."""

    elapsed: np.ndarray  # nanoseconds
    days: np.ndarray  # on the local calendar
    months: np.ndarray


class Edges(NamedTuple):
    start: np.ndarray
    end: np.ndarray


class Unclear(Exception):
    """The rows do not show their intervals. `row` is one that shows why, and `other` one that it overlaps."""

    def __init__(self, row: int, why: str, other: int | None = None) -> None:
        self.row, self.why, self.other = row, why, other


def parse_length(text: str) -> tuple[int, int, int]:
    """Parse a length such as 15m or 1mo into one row of `Lengths`."""
    if found := re.fullmatch(r"\s*([1-9]\d?) ?(mo|months?)\s*", text.lower()):
        return 0, 0, int(found[1])
    try:
        length = parse_duration(text)
    except ValueError:
        length = 0
    if not 0 < length <= 366 * DAY:
        raise UserError(f"--interval-length takes a length such as 15m, 1h, 1d or 1mo, not {text!r}.")
    return (0, length // DAY, 0) if text.strip().lower().endswith("d") and not length % DAY else (length, 0, 0)


def edges_by_length(times: np.ndarray, meters: np.ndarray, zone: tzinfo, stamped: str, length: str | None) -> Edges:
    """Return the intervals of rows stamped with one edge. Without a `length`, each meter's spacing gives it."""
    if stamped == "end":
        times = _exclusive(times)
    if not (times % DAY).any():  # such days follow UTC, whatever the project's zone
        zone = UTC
    walls = wall_times(times, zone)
    stated = parse_length(length) if length else None
    may_be_monthly = stated[2] if stated else len(times) > 1 and np.ptp(times) >= 28 * DAY - HOUR
    if stamped == "end" and may_be_monthly and _starts_month(walls + DAY).all():  # a month is named by its last day
        times, walls = _instants(walls + DAY, zone), walls + DAY
    if stated:
        lengths = Lengths(*(np.full(len(times), part) for part in stated))
    else:
        lengths = _lengths_by_spacing(times, walls, meters)
    sign = 1 if stamped == "start" else -1
    other = times + sign * lengths.elapsed
    if (by_calendar := lengths.elapsed == 0).any():
        moved = _add_months(walls + sign * lengths.days * DAY, sign * lengths.months)
        other[by_calendar] = _instants(moved[by_calendar], zone)
    return _without_overlap(Edges(times, other) if stamped == "start" else Edges(other, times), meters)


def edges_by_ends(starts: np.ndarray, ends: np.ndarray, meters: np.ndarray, zone: tzinfo) -> Edges:
    """Return the intervals of rows that give both edges. An end may be the interval's last day, minute or second."""
    ends = _exclusive(ends)
    first, last = wall_times(starts, zone), wall_times(ends, zone)
    if not (first % DAY).any() and not (last % DAY).any():
        whole_months = (_starts_month(first) & _starts_month(last + DAY)).all()
        next_follows = np.isin(last + DAY, first)[last - first > DAY].any() and not np.isin(last, first).any()
        if (first == last).any() or whole_months or next_follows:
            ends = _instants(last + DAY, zone)
    if (backwards := ends <= starts).any():
        raise Unclear(int(backwards.argmax()), "an interval does not end after it starts")
    return _without_overlap(Edges(starts, ends), meters)


def as_interval_readings(rows: pa.Table, fields: Sequence[str], registers: Sequence[str]) -> pa.Table:
    """Turn rows of intervals into readings. `rows` have `time`, `key`, values, and last the two edges.

    `fields` are the counters given as interval values. Other values stand for the interval too, apart from the
    `registers`, which were read at the row's own time.
    """
    start, end = (rows.column(place).to_numpy() for place in (-2, -1))
    names = rows.column_names[2:-2]
    of_interval = {"time": end - SECOND, "key": rows["key"]}
    for name in (name for name in names if name not in registers):
        if name in fields:
            (quantity, length), used = interval_fields(name), values(rows, name)
            of_interval |= {quantity: used, length: np.where(np.isnan(used), np.nan, (end - start) / SECOND)}
        else:
            of_interval[name] = rows[name]
    parts = [pa.table(of_interval), rows.select(["time", "key", *(name for name in names if name in registers)])]
    both = concat([part.filter(_has_a_value(part)) for part in parts])
    return pa.table({name: both[name] if name in ("time", "key") else values(both, name) for name in both.column_names})


def interval_pairs(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Return, by counter field, the two columns of its interval values, if both are among `names`."""
    fields = (name.removesuffix(_SECONDS) for name in names if name.endswith(_SECONDS))
    return {field: interval_fields(field) for field in fields if field + _USED in names}


def beginnings(readings: pa.Table) -> np.ndarray:
    """Return each reading's time or, for an interval value, its interval's start."""
    first = time = values(readings, "time")
    for _, length in interval_pairs(readings.column_names).values():
        seconds = np.nan_to_num(values(readings, length), nan=1)
        first = np.minimum(first, time + SECOND - np.rint(seconds).astype(np.int64) * SECOND)
    return first


def intervals_extent(readings: pa.Table) -> Span | None:
    """Return the span from the first interval's start to the last one's end, or None if there is no interval value."""
    lengths = [values(readings, length) for _, length in interval_pairs(readings.column_names).values()]
    if not lengths or not (given := ~np.isnan(lengths).all(axis=0)).any():
        return None
    return Span(int(beginnings(readings)[given].min()), int(values(readings, "time")[given].max()) + SECOND)


def _has_a_value(table: pa.Table) -> np.ndarray:
    blanks = [np.isnan(values(table, name)) for name in table.column_names[2:]]
    return ~np.all(blanks, axis=0) if blanks else np.zeros(table.num_rows, bool)


def _lengths_by_spacing(times: np.ndarray, walls: np.ndarray, meters: np.ndarray) -> Lengths:
    """Return each row's length, which is its meter's shortest step, since a longer one means missing rows.

    A meter with few rows takes the shortest length that the file shows.
    """
    order = np.lexsort((times, narrowed(meters)))
    is_step = (np.diff(meters[order]) == 0) & (np.diff(times[order]) > 0)
    before, after = order[:-1][is_step], order[1:][is_step]
    if not len(after):
        raise Unclear(0, "one row for each meter cannot show how long its interval is")
    groups, meter = aggregates.group_starts(meters[after]), meters[after]
    sizes = np.diff(groups)

    # A meter's steps are measured in months if all can be, else in local days, else in nanoseconds.
    on_wall, months = walls[after] - walls[before], month_of(walls[after]) - month_of(walls[before])
    monthly = aggregates.every(_add_months(walls[before], months) == walls[after], groups)
    daily = aggregates.every((on_wall % DAY == 0) & (on_wall > 0), groups)
    kind = np.where(monthly & daily, 2, daily.astype(int))
    steps = np.choose(np.repeat(kind, sizes), [times[after] - times[before], on_wall // DAY, months])
    shortest = np.minimum.reduceat(steps, groups[:-1])
    uses = aggregates.count_true(steps == np.repeat(shortest, sizes), groups)
    shown = (uses >= _TELLING_STEPS) & (2 * uses >= sizes)

    # The shortest length that the file shows serves the others, unless their own rows are closer still.
    rough = shortest * np.array([1, DAY, 30 * DAY])[kind]
    finest = int(np.argmin(np.where(shown | ~shown.any(), rough, np.iinfo(np.int64).max)))
    own = shown | (rough < rough[finest])
    for place in np.flatnonzero(~shown & (own | (np.arange(len(own)) == finest))):
        if (name := _name_length(int(kind[place]), int(shortest[place]))) not in _USUAL_LENGTHS:
            raise Unclear(int(after[groups[place]]), f"the rows are {name} apart or more, so some may be missing")
    kind, length = np.where(own, kind, kind[finest]), np.where(own, shortest, shortest[finest])
    steps = np.choose(np.repeat(kind, sizes), [times[after] - times[before], on_wall // DAY, months])
    _check_steps(steps, np.repeat(length, sizes), meter, after)

    by_meter = np.zeros((3, meters.max() + 1), np.int64)
    by_meter[kind[finest]] = length[finest]
    by_meter[:, meter[groups[:-1]]] = (kind == np.arange(3)[:, None]) * length
    return Lengths(*by_meter[:, meters])


def _check_steps(steps: np.ndarray, lengths: np.ndarray, meters: np.ndarray, rows: np.ndarray) -> None:
    if (uneven := steps % lengths > 0).any():
        raise Unclear(int(rows[uneven.argmax()]), "the rows are not evenly spaced")
    runs = aggregates.group_starts(meters, steps)
    if (longer := (np.diff(runs) >= _LONG_RUN) & (steps > lengths)[runs[:-1]]).any():
        raise Unclear(int(rows[runs[longer.argmax()]]), "the rows are further apart than elsewhere")


def _name_length(kind: int, length: int) -> str:
    return (format_duration(length), f"{length}d", f"{length}mo")[kind]


def _without_overlap(edges: Edges, meters: np.ndarray) -> Edges:
    order = np.lexsort((edges.start, narrowed(meters)))
    start, end = edges.start[order], edges.end[order]
    repeats = (np.diff(start) == 0) & (np.diff(end) == 0)
    if (overlaps := (np.diff(meters[order]) == 0) & (start[1:] < end[:-1]) & ~repeats).any():
        first = overlaps.argmax()
        raise Unclear(int(order[first + 1]), "two intervals overlap", int(order[first]))
    return edges


def _exclusive(ends: np.ndarray) -> np.ndarray:
    """Move ends such as 23:59:59 or 23:59 on to the round time that they mean."""
    for missing in (SECOND // 1000, SECOND, MINUTE):
        if not ((ends + missing) % (5 * MINUTE)).any():
            return ends + missing
    return ends


def _starts_month(walls: np.ndarray) -> np.ndarray:
    return walls == start_of_month(month_of(walls))


def _add_months(walls: np.ndarray, months: np.ndarray) -> np.ndarray:
    month = month_of(walls)
    return walls - start_of_month(month) + start_of_month(month + months)


def _instants(walls: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Turn wall times into instants. A repeated time is the first, and a skipped one counts on the earlier clock."""
    since, offsets = map(np.array, clock_offsets(zone, Span(int(walls.min()) - 2 * DAY, int(walls.max()) + 2 * DAY)))
    old_offset_ends = since[1:] + np.maximum(offsets[:-1], offsets[1:])
    return walls - offsets[np.searchsorted(old_offset_ends, walls, side="right")]
