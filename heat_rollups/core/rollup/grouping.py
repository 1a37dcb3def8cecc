"""This module sorts a table's rows into groups: one for each key and interval that has rows."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heat_rollups.core.arrays.aggregates import Integers, distinct, group_starts
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.rollup.choices import WEEK
from heat_rollups.core.rollup.dates import Dates
from heat_rollups.core.rollup.pieces import cut_groups, is_sorted, locate_if_sorted, stable_order, take_in_pieces
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.core.time.windows import Instants, Interval, Windows, wall_times

_FIRST_MONDAY = 4 * DAY


class _Unsorted(Exception):
    """Rows that were taken to be in order of date are not."""


@dataclass(frozen=True)
class Grid:
    """A grid says where the user wants intervals to start. `week_start` counts from Monday."""

    interval: Interval
    rounded: bool
    week_start: int
    stamped_end: bool

    @property
    def below_a_day(self) -> bool:
        return 0 < self.interval.length < DAY

    @property
    def round_origin(self) -> int:
        return _FIRST_MONDAY + self.week_start * DAY if self.interval == WEEK else 0


@dataclass(frozen=True)
class DatedRows:
    """These are the rows with a date, in order. `numbers` are their places in the table, or None for all as it is."""

    numbers: Integers | None
    table_ticks: Integers
    table_keys: Integers | None

    def __len__(self) -> int:
        return len(self.table_ticks if self.numbers is None else self.numbers)

    @cached_property
    def ticks(self) -> Integers:
        return self.pick(self.table_ticks)

    @cached_property
    def keys(self) -> Integers | None:
        return None if self.table_keys is None else self.pick(self.table_keys)

    def reorder(self, order: Integers | None) -> "DatedRows":
        return self if order is None else DatedRows(self.places(order), self.table_ticks, self.table_keys)

    def places(self, positions: Integers) -> Integers:
        """Return where in the table the rows at these positions are."""
        return positions if self.numbers is None else take_in_pieces(self.numbers, positions)

    def pick(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the values of these rows, in their order, from an array with one for each row of the table."""
        return values if self.numbers is None else take_in_pieces(values, self.numbers)

    def of(self, column: pd.Series) -> pd.Series:
        """Return the values of these rows, in their order, from a column of any type."""
        if self.numbers is None:
            return column
        return pd.Series(column.array.take(self.numbers), dtype=column.dtype, name=column.name, copy=False)


@dataclass(frozen=True)
class Groups:
    """Group `i` is `rows` from `starts[i]` to `starts[i + 1]`, in the interval from `opens[i]` to `closes[i]`."""

    rows: DatedRows
    starts: Integers
    opens: Integers
    closes: Integers

    @property
    def first_rows(self) -> Integers:
        """Return where in the table each group's earliest row is."""
        return self.rows.places(self.starts[:-1])

    def without(self, places: Integers) -> "Groups":
        """Return the groups without the rows at these places in the table, which must leave no group empty."""
        kept = np.flatnonzero(~np.isin(self.rows.places(np.arange(len(self.rows))), places))
        return Groups(self.rows.reorder(kept), np.searchsorted(kept, self.starts), self.opens, self.closes)


def group_rows(dates: Dates, grid: Grid, keys: Integers | None, whole_series: bool) -> Groups:
    """Group the rows that have a readable date. A group is in order of date, with ties in the table's order.

    With `whole_series`, the groups of a key follow one another, which takes longer.
    """
    rows = DatedRows(None, dates.ticks, keys)
    ends = np.append(rows.ticks[:1], rows.ticks[-1:])
    # Most tables are in order already, and finding that out while grouping saves a pass over the dates.
    if dates.offsets is None and len(ends) and ends[0] <= ends[1] and dates.readable(ends).all():
        with suppress(_Unsorted):
            return _split_by_key(_group_on_one_clock(rows, dates, grid), whole_series)

    readable = dates.readable(rows.ticks)
    if not readable.all():
        rows = rows.reorder(np.flatnonzero(readable))
    rows = rows.reorder(stable_order(rows.ticks))
    if not len(rows):
        return Groups(rows, np.zeros(1, dtype=np.int64), rows.ticks, rows.ticks)
    if dates.offsets is not None:
        return _group_on_own_clocks(rows, dates, rows.pick(dates.offsets), grid)
    return _split_by_key(_group_on_one_clock(rows, dates, grid), whole_series)


def _split_by_key(groups: Groups, whole_series: bool) -> Groups:
    keys = groups.rows.keys
    if keys is None:
        return groups
    order, starts = (_order_series if whole_series else _order_each_interval)(keys, groups.starts)
    intervals = np.searchsorted(groups.starts, order[starts[:-1]], side="right") - 1
    return Groups(groups.rows.reorder(order), starts, groups.opens[intervals], groups.closes[intervals])


def _order_series(keys: Integers, starts: Integers) -> tuple[Integers, Integers]:
    """Return the order by key and then interval, and the `starts` of the groups in it."""
    return _order_and_starts(keys, np.repeat(np.arange(len(starts) - 1), np.diff(starts)))


def _order_each_interval(keys: Integers, starts: Integers) -> tuple[Integers, Integers]:
    """Return the order by interval and then key, and its `starts`. Rows move only a short way, within the cache."""
    order = np.empty(len(keys), np.int64)

    def sort(bounds: Integers) -> Integers:
        piece = slice(bounds[0], bounds[-1])
        ranks = np.repeat(np.arange(len(bounds) - 1) * (keys[piece].max() + 1), np.diff(bounds))
        ranks += keys[piece]
        piece_order, piece_starts = _order_and_starts(ranks)
        np.add(piece_order, piece.start, out=order[piece])
        return piece_starts[:-1] + piece.start

    return order, np.concatenate([*map_threaded(sort, cut_groups(starts)), starts[-1:]])


def _order_and_starts(ranks: Integers, *others: Integers) -> tuple[Integers, Integers]:
    """Return the order by `ranks`, and the `starts` of the runs in it in which `others` do not change either."""
    order = stable_order(ranks)
    order = np.arange(len(ranks)) if order is None else order
    return order, group_starts(*(column.take(order) for column in (ranks, *others)))


def _group_on_one_clock(rows: DatedRows, dates: Dates, grid: Grid) -> Groups:
    first, last = (int(tick) * dates.tick for tick in rows.ticks[[0, -1]])
    if grid.rounded:
        windows = Windows(grid.interval, dates.zone, grid.round_origin)
    elif grid.below_a_day:
        windows = Windows(grid.interval, UTC, first)
    else:
        windows = Windows(grid.interval, dates.zone, int(wall_times(np.array([first]), dates.zone)[0]))
    if grid.interval.months or (last - first) // grid.interval.length < len(rows):
        edges = windows.edges(Span(first - grid.stamped_end, last + 1))
    elif is_sorted(rows.ticks):
        edges = edges_around(windows, rows.ticks * dates.tick - grid.stamped_end)
    else:
        raise _Unsorted
    if not grid.rounded:
        # The first date may be in the second showing of an autumn hour, where `windows` takes the first.
        edges[np.searchsorted(edges, first, side="right") - 1] = first
    # The edges are turned into the column's unit, since there are usually far fewer of them than rows.
    edge_ticks = edges + (dates.tick - 1 + grid.stamped_end)
    edge_ticks //= dates.tick
    bounds = locate_if_sorted(rows.ticks, edge_ticks)
    if bounds is None:
        raise _Unsorted
    filled = bounds[1:] > bounds[:-1]
    if filled.all():
        return Groups(rows, bounds, edges[:-1], edges[1:])
    return Groups(rows, bounds[np.append(filled, True)], edges[:-1][filled], edges[1:][filled])


def _group_on_own_clocks(rows: DatedRows, dates: Dates, offsets: Integers, grid: Grid) -> Groups:
    """Group each row into the interval that its own clock shows, by the UTC offset that it was written with."""
    instants = rows.ticks * dates.tick
    clock = np.zeros_like(offsets) if grid.below_a_day and not grid.rounded else offsets
    walls = instants + clock
    windows = Windows(grid.interval, UTC, grid.round_origin if grid.rounded else int(walls[0]))
    walls -= grid.stamped_end
    edges = edges_around(windows, np.sort(walls))
    position = np.searchsorted(edges, walls, side="right")
    opens, closes = edges[position - 1] - clock, edges[position] - clock
    # As on one clock, the two showings of an autumn hour are apart only in intervals of up to an hour.
    columns = [opens if 0 < grid.interval.length <= HOUR else position, *([] if rows.keys is None else [rows.keys])]
    order = np.lexsort(columns)
    starts = group_starts(*(column[order] for column in columns))
    return Groups(rows.reorder(order), starts, opens[order[starts[:-1]]], closes[order[starts[1:] - 1]])


def edges_around(windows: Windows, instants: Instants) -> Instants:
    """Return edges that include both ends of each instant's window, at a cost that ignores the gaps between them.

    `instants` are sorted, and there is at least one.
    """
    span, interval = Span(int(instants[0]), int(instants[-1]) + 1), windows.interval
    if interval.months or (span.end - span.start) // interval.length < len(instants):
        return windows.edges(span)
    numbers = windows.number(wall_times(instants, windows.zone))
    # Where the clock goes back, the window ends at an edge that it has shown before.
    later = windows.number(wall_times(instants + interval.length, windows.zone))
    return windows.place(distinct(np.concatenate([numbers, numbers + 1, later])))
