"""This module reads the times of a file's rows, and checks that the file's clock fits the zone they are read in."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.connectors.files.columns import join_time_columns
from heat_rollups.connectors.files.meters.intervals import IntervalColumns, find_edges, read_ends
from heat_rollups.connectors.files.meters.keys import find_missing_keys
from heat_rollups.connectors.files.meters.layout import FileColumns, Layout
from heat_rollups.connectors.files.parts import Parts
from heat_rollups.core.arrays.tables import concat, extent, values
from heat_rollups.core.parsing import ParsedTimes, TimeFault, parse_times
from heat_rollups.core.parsing.local_time import ClockChange, NearChange, ignores_change
from heat_rollups.core.parsing.spellings import OrderOfParts, find_date_order
from heat_rollups.core.parsing.text import Column, is_text, split_distinct, to_mask
from heat_rollups.core.time.spans import ALWAYS, MINUTE, SECOND

CLOCK_SKEW = 5 * MINUTE
REASONS = [*(problem.reason for problem in TimeFault), "time in the future", "no key"]
_FUTURE, _NO_KEY = range(len(TimeFault), len(REASONS))
_METERS_WATCHED = 100


class Timed(NamedTuple):
    columns: dict[str, Column]  # `time`, and for interval values the two edges
    problems: np.ndarray  # for each row 0, or the position of its reason in `REASONS`
    near_changes: Sequence[NearChange] = ()
    changed_fields: Mapping[str, Column] = {}


class TimeReader:
    """A time reader reads the times in each of a file's parts, with one order of dates for all."""

    def __init__(self, parts: Parts, columns: FileColumns, layout: Layout, order: str | None, now: int) -> None:
        self._parts, self._columns, self._layout, self._latest = parts, columns, layout, now + CLOCK_SKEW
        self._given_order = OrderOfParts(order) if order else None
        self._orders: dict[tuple[str, ...], OrderOfParts | None] = {}  # by the one or two columns of a time
        self._watched: dict[ClockChange, list[pa.Table]] = defaultdict(list)  # `key`, and what its clock has `shown`

    def settle_orders(self, other_columns: Sequence[str]) -> None:
        """Settle the order of day and month in each column of times. In a file of one part, `parse_times` does that."""

        def pieces(names: Sequence[str]) -> Iterator[Column]:
            return (join_time_columns(table, names) for table in self._parts.peek_and_scan(names))

        for names in filter(None, (self._columns.time, self._columns.end, *zip(other_columns))):
            is_written = len(names) > 1 or is_text(self._parts.peek()[names[0]].type)
            is_open = is_written and len(self._parts) > 1 and not self._given_order
            self._orders[names] = find_date_order(pieces(names)) if is_open else self._given_order

    def read(self, table: pa.Table, keys: Column, fields: Mapping[str, Column]) -> Timed:
        """Read the times of a part's rows. `keys` has one key a row. A wide file's `fields` are stacked by meter."""
        if intervals := self._layout.intervals:
            return self._read_intervals(intervals, table, keys, fields)
        counter = next((fields[field][: len(table)] for field in self._layout.counters if field in fields), None)
        timed = self._read_instants(table, keys, counter)
        timed.problems[find_missing_keys(keys)] = _NO_KEY
        return timed

    def read_seconds(self, table: pa.Table, name: str) -> pa.ChunkedArray:
        """Read another column of times as Unix seconds."""
        times = self._parse(table, (name,))
        return pa.chunked_array([np.where(times.valid, times.ns / SECOND, np.nan)])

    def watch(self, near: NearChange, keys: Column, fields: Mapping[str, Column]) -> None:
        """Keep the times near a change of the clocks for `check_clock`, for the meters that come first by name."""
        has_value = _in_any_column(fields, near.rows, len(keys))
        names, codes = split_distinct(keys.take(near.rows[has_value]))
        first_names = names.take(np.unique(codes)).sort()[:_METERS_WATCHED]
        kept = to_mask(pc.is_in(names, first_names))[codes]
        rows = pa.table({"key": names.take(codes[kept]), "shown": near.shown[has_value][kept]})
        self._watched[near.change].append(rows)

    def check_clock(self) -> None:
        """Refuse a file whose meters, or most of them, ignore every change of the clocks that it covers."""
        verdicts = {change: _most_ignore(concat(rows), change) for change, rows in self._watched.items()}
        ignored = [change for change, verdict in verdicts.items() if verdict]
        if self._layout.is_zone_given or not ignored or False in verdicts.values():
            return
        zone, moment = self._layout.zone, datetime(1970, 1, 1) + timedelta(seconds=min(ignored).start // SECOND)
        standard = timezone(min(zone.utcoffset(moment + timedelta(days)) or timedelta() for days in (-1, 1)))
        raise NeedsFlag(
            f"Its times go evenly through {moment:%Y-%m-%d %H:%M}, when the clocks change in {zone}, so its own clock "
            f"seems to have no summer time. Name its zone, as with --timezone {standard} for standard time all year. "
            f"If its times are local all the same, pass --timezone {zone}.",
            "timezone",
            list(dict.fromkeys([str(standard), "UTC", str(zone)])),
        )

    def _read_instants(self, table: pa.Table, keys: Column, counter: Column | None) -> Timed:
        column = table[self._columns.time[0]]
        if getattr(column.type, "tz", None) and column.type.unit == "ns" and not column.null_count:
            counts = column.cast(pa.int64())  # the usual large file needs no copy
            span = extent(pa.table({"time": counts}))
            if ALWAYS.start <= span.start and span.end <= self._latest + 1:
                return Timed({"time": counts}, np.zeros(len(column), np.uint8))
        times = self._parse(table, self._columns.time, keys, counter)
        times.problems[times.ns > self._latest] = _FUTURE
        return Timed({"time": pa.array(times.ns)}, times.problems, times.near_changes)

    def _read_intervals(
        self, intervals: IntervalColumns, table: pa.Table, keys: Column, fields: Mapping[str, Column]
    ) -> Timed:
        """Read each row's time and the edges of its interval. An interval that is not over counts as in the future."""
        parse = partial(self._parse, table, self._columns.time, keys, None)
        times = read_ends(parse, keys) if intervals.stamped == "end" else parse(False)
        problems, ends = times.problems, None
        if self._columns.end:
            parsed = read_ends(partial(self._parse, table, self._columns.end, keys, None), keys)
            problems, ends = np.where(problems > 0, problems, parsed.problems), parsed.ns
        problems[find_missing_keys(keys)] = _NO_KEY
        edges = find_edges(intervals, times.ns, ends, keys, problems == 0, self._layout.zone, self._parts.read_unused)
        problems[edges.end > self._latest] = _FUTURE
        used = {field: fields[field] for field in self._columns.interval_fields}
        for near in (near for near in times.near_changes if not near.change.repeats):
            used = {field: _with_skipped_use(column, near, keys, problems) for field, column in used.items()}
        columns = {"time": pa.array(times.ns), ".start": pa.array(edges.start), ".end": pa.array(edges.end)}
        return Timed(columns, problems, times.near_changes, used)

    def _parse(
        self,
        table: pa.Table,
        names: tuple[str, ...],
        keys: Column | None = None,
        counter: Column | None = None,
        closing: bool = False,
    ) -> ParsedTimes:
        column = join_time_columns(table, names)
        return parse_times(column, self._layout.zone, self._orders[names], keys, counter, closing=closing)


def _most_ignore(watched: pa.Table, change: ClockChange) -> bool | None:
    """Return whether most of the watched meters ignore a change of the clocks, or None if no meter's rows can tell."""
    names, codes = split_distinct(watched["key"])
    shown, meters = values(watched, "shown"), np.asarray(pc.sort_indices(names))[:_METERS_WATCHED]
    votes = [vote for meter in meters if (vote := ignores_change(shown[codes == meter], change)) is not None]
    return 2 * sum(votes) > len(votes) if votes else None


def _with_skipped_use(column: Column, near: NearChange, keys: Column, problems: np.ndarray) -> Column:
    """Add the use in the hour that the clocks skipped to each meter's next interval, or else to its last one.

    The intervals around that hour adjoin, so nothing would show that use had been set aside with its rows.
    """
    meters, problems = split_distinct(keys.take(near.rows))[1], problems[near.rows]
    after = near.shown - near.change.start
    distance = np.where(after > 0, after, after.max(initial=0) + 1 - after)
    used = np.asarray(column).reshape(-1, len(keys)).copy()  # a wide file has a row here for each meter
    for own in used:
        skipped = np.flatnonzero((problems == TimeFault.NONEXISTENT) & (own[near.rows] > 0))[::-1]
        skipped = skipped[np.unique([meters[skipped], after[skipped]], axis=1, return_index=True)[1]]  # without repeats
        moved = np.bincount(meters[skipped], own[near.rows[skipped]], len(meters))
        usable = np.flatnonzero((problems == 0) & (own[near.rows] >= 0))
        nearest = np.full(len(meters), ALWAYS.end)
        np.minimum.at(nearest, meters[usable], distance[usable])
        taking = usable[distance[usable] == nearest[meters[usable]]]
        own[near.rows[taking]] += moved[meters[taking]]
    return pa.chunked_array([used.ravel()])


def _in_any_column(fields: Mapping[str, Column], rows: np.ndarray, count: int) -> np.ndarray:
    """Return which of `rows` have a value in any field. The table has `count` rows."""
    found = np.zeros(len(rows), bool)
    for column in fields.values():
        found |= np.isfinite(np.asarray(column).reshape(-1, count)[:, rows]).any(axis=0)
    return found
