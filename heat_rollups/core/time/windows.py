"""This module finds where windows start and end on a local clock. Windows are half-open and named by their start.

A *wall* time is what the local clock shows, counted like an instant: nanoseconds since it showed 1970-01-01 00:00.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from heat_rollups.core.time.spans import DAY, HOUR, SECOND, Span

Instants = NDArray[np.int64]
Grain = Literal["hour", "day", "month"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_HOURS_AT_EPOCH = 3 * 24  # it was a Thursday
_MICROSECOND = timedelta(microseconds=1)
_BLOCK = 256 * DAY  # Clock changes and a calendar's edges are worked out, and remembered, this much at a time.


class Interval(NamedTuple):
    """An interval is a window's length on the wall clock: `length` nanoseconds, or a number of calendar `months`."""

    length: int = 0
    months: int = 0


GRAINS: dict[Grain, Interval] = {"hour": Interval(HOUR), "day": Interval(DAY), "month": Interval(months=1)}


@dataclass(frozen=True)
class Windows:
    """These windows start whenever the clock of `zone` shows the wall time `origin` plus a whole number of intervals.

    An edge that the clock skips falls on the moment of the skip. An edge that it shows twice counts twice for
    intervals of up to an hour, and otherwise only the first time.
    """

    interval: Interval
    zone: tzinfo = UTC
    origin: int = 0

    def edges(self, span: Span) -> Instants:
        """Return the edges of every window that overlaps `span`, both ends included. An empty span has one edge."""
        # A clock is less than a day from UTC, so this reaches past both ends whatever the offset.
        first, last = self.number(np.array([span.start - DAY, max(span) + DAY]))
        edges = self.place(np.arange(first, last + 2))
        start = np.searchsorted(edges, span.start, side="right") - 1
        return edges[start : (start if span.empty else np.searchsorted(edges, span.end)) + 1]

    def number(self, walls: Instants) -> Instants:
        """Return the number of the last edge at or before each wall time. Edges are numbered one after the other."""
        if not self.interval.months:
            return (walls - self.origin % self.interval.length) // self.interval.length
        numbers = (month_of(walls) - month_of(np.array([self.origin]))) // self.interval.months
        return numbers - (self._wall(numbers) > walls)

    def _wall(self, numbers: Instants) -> Instants:
        if not self.interval.months:
            return numbers * self.interval.length + self.origin % self.interval.length
        first_month = month_of(np.array([self.origin]))
        day, time_of_day = np.divmod(self.origin - start_of_month(first_month), DAY)
        months = first_month + numbers * self.interval.months
        return np.minimum(start_of_month(months) + day * DAY, start_of_month(months + 1) - DAY) + time_of_day

    def place(self, numbers: Instants) -> Instants:
        """Return the instants of the edges with these rising numbers."""
        walls = self._wall(numbers)
        starts, offsets = clock_offsets(self.zone, Span(int(walls[0]) - DAY, int(walls[-1]) + DAY))
        if len(offsets) == 1:
            return walls - offsets[0]
        repeats = 0 < self.interval.length <= HOUR
        pieces = []
        reached = int(walls[0])
        for start, end, offset in zip(starts, [*starts[1:], int(walls[-1]) + DAY], offsets, strict=True):
            low, high = np.searchsorted(walls, [min(reached, start + offset) if repeats else reached, end + offset])
            pieces.append(np.maximum(walls[low:high] - offset, start))
            reached = max(reached, end + offset)
        edges = np.concatenate(pieces)
        return edges[np.append(True, edges[1:] != edges[:-1])]


@dataclass(frozen=True)
class Calendar:
    """A calendar gives the hours, days and months of one zone. A day has 23, 24 or 25 hours."""

    zone: ZoneInfo

    def floor(self, grain: Grain, instant: int) -> int:
        """Return the last edge at or before `instant`."""
        edges = _block_edges(self.zone, grain, int(instant) // _BLOCK)
        return edges[bisect_right(edges, int(instant)) - 1]

    def ceil(self, grain: Grain, instant: int) -> int:
        """Return the first edge at or after `instant`."""
        edges = _block_edges(self.zone, grain, int(instant) // _BLOCK)
        return edges[bisect_left(edges, int(instant))]

    def cover(self, grain: Grain, span: Span) -> Span:
        """Widen `span` to whole windows. An empty span stays empty."""
        start = self.floor(grain, span.start)
        return Span(start, start if span.empty else self.ceil(grain, span.end))

    def edges(self, grain: Grain, span: Span) -> Instants:
        """Return the edges of every window that overlaps `span`, both ends included. An empty span has one edge."""
        return Windows(GRAINS[grain], self.zone).edges(span)

    def midnight(self, day: date) -> int:
        """Return the first instant of a local day, also where its 00:00 does not exist."""
        # A skipped 00:00 is read with the offset from before the skip, which puts it at or after the day's start.
        return self.floor("day", self.instant(datetime(day.year, day.month, day.day, tzinfo=self.zone)))

    def hours_of_week(self, instants: Instants) -> Instants:
        """Return for each instant the whole hours that the clock has passed since Monday at midnight."""
        return (wall_times(instants, self.zone) // HOUR + _HOURS_AT_EPOCH) % (7 * 24)

    def days(self, first: date, last: date) -> Span:
        """Return the span from the start of the day `first` to the end of the day `last`."""
        return Span(self.midnight(first), self.midnight(last + timedelta(days=1)))

    def local(self, instant: int) -> datetime:
        """Return an instant as a local datetime, rounded down to a microsecond."""
        return (_EPOCH + int(instant) // 1000 * _MICROSECOND).astimezone(self.zone)

    def instant(self, moment: datetime) -> int:
        """Return the instant of a datetime, which must have a zone."""
        return (moment - _EPOCH) // _MICROSECOND * 1000


def windows_of_hours(edges: Instants) -> Instants:
    """Return for each hour between the first edge and the last the number of the window that it lies in."""
    return np.repeat(np.arange(len(edges) - 1), np.diff(edges) // HOUR)


def clock_offsets(zone: tzinfo, span: Span) -> tuple[list[int], list[int]]:
    """Return the instants from which each of the zone's UTC offsets holds during `span`, and those offsets."""
    starts, offsets = [span.start], [_offset_at(zone, span.start // SECOND)]
    if zone.utcoffset(None) is None:
        # dateutil's zones cannot be hashed, so their changes cannot be remembered.
        find_changes = _clock_changes if isinstance(zone, Hashable) else _clock_changes.__wrapped__
        for block in range(span.start // _BLOCK, span.end // _BLOCK + 1):
            for instant, offset in find_changes(zone, block):
                if span.start < instant < span.end:
                    starts.append(instant)
                    offsets.append(offset)
    return starts, offsets


def wall_times(instants: Instants, zone: tzinfo) -> Instants:
    """Return what the zone's clock shows at each instant. `instants` must not be empty."""
    starts, offsets = clock_offsets(zone, Span(int(instants.min()), int(instants.max()) + 1))
    if len(offsets) == 1:
        return instants + offsets[0]
    return instants + np.array(offsets)[np.searchsorted(starts, instants, side="right") - 1]


@lru_cache(maxsize=256)
def _block_edges(zone: tzinfo, grain: Grain, block: int) -> list[int]:
    return Windows(GRAINS[grain], zone).edges(Span(block * _BLOCK, (block + 1) * _BLOCK)).tolist()


@lru_cache(maxsize=4096)
def _clock_changes(zone: tzinfo, block: int) -> list[tuple[int, int]]:
    """Return the instant and new offset of each change in a block. zoneinfo lists none, so every day is probed."""
    probes = range(block * _BLOCK // SECOND, (block + 1) * _BLOCK // SECOND + 1, DAY // SECOND)
    offsets = [_offset_at(zone, second) for second in probes]
    return [
        (_change_after(zone, probe), after)
        for probe, before, after in zip(probes, offsets, offsets[1:], strict=False)
        if before != after
    ]


def _change_after(zone: tzinfo, probe: int) -> int:
    before = _offset_at(zone, probe)
    seconds = range(probe, probe + DAY // SECOND + 1)
    return seconds[bisect_left(seconds, True, key=lambda second: _offset_at(zone, second) != before)] * SECOND


def _offset_at(zone: tzinfo, second: int) -> int:
    offset = (_EPOCH + timedelta(seconds=second)).astimezone(zone).utcoffset()
    return (offset or timedelta()) // _MICROSECOND * 1000


def month_of(walls: Instants) -> Instants:
    return walls.view("datetime64[ns]").astype("datetime64[M]").view(np.int64)


def start_of_month(months: Instants) -> Instants:
    return months.view("datetime64[M]").astype("datetime64[ns]").view(np.int64)
