"""The daily tier as grids with a row for each day and a column for each meter, and which meters each day expects."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat, key_codes, texts, values
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.carry import Carried
from heat_rollups.core.readings.corrections import retirements
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.manifest import HAS_CARRY, Partition

DAYS_REMEMBERED = 30  # a meter that has had no row for longer is no longer expected
_INTERVALS_MISSED = 2.05  # a meter may miss one reading


class Heard(NamedTuple):
    """Where each meter's register was last read, however long ago."""

    keys: pa.Array  # sorted
    at: np.ndarray
    due: np.ndarray  # after this instant, the next reading is overdue
    usual_day: np.ndarray  # its use in a day; NaN where that is not known


def last_heard(daily: DailyStep, counter: str, until: int = ALWAYS.end) -> Heard:
    """From the scan's latest carry up to `until`, or from the days where earlier rules wrote that carry."""
    scan, store = daily.hourly.scan, daily.project.store
    latest = store.last(scan.name, Span(ALWAYS.start, until), HAS_CARRY)
    if not (counter and latest and scan.recipes.can_repeat(latest.settings)):
        return _heard_by_day(daily, until)
    carry = store.read_file(str(latest.carry_file))
    carry = carry.filter(pc.equal(carry["of"], counter))
    keys = texts(carry, "key").sort()
    if not len(keys):
        return Heard(keys, np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    states, fortnights, *_ = Carried.unpack(carry, keys)
    interval_h = np.median([states[f"took{age}_h"] for age in (1, 2, 3)], axis=0)
    interval = np.where(states["took1_h"] > 0, interval_h.astype(float) * HOUR, limit.FIRST_INTERVAL)
    patience = np.maximum(_INTERVALS_MISSED * interval, scan.recipes.settings_of(latest.settings).max_gap)
    used, seen_h = (
        fortnights[part].sum(axis=1) + states[today] for part, today in (("used", "today"), ("seen_h", "today_h"))
    )
    usual_day = 24 * used / np.where(seen_h > 0, seen_h, np.nan)
    return Heard(keys, states["read_at"], states["read_at"] + patience.astype(np.int64), usual_day)


def _heard_by_day(daily: DailyStep, until: int) -> Heard:
    """A meter counts as read at the start of its last day with a reading, and as read once a day."""
    latest = pa.schema({"key": pa.string(), "time": pa.int64()}).empty_table()
    for days in daily.project.store.scan(daily.name, Span(ALWAYS.start, until), ["time", "key", "reading_count"]):
        days = days.filter(values(days, "reading_count") > 0)
        both = concat([latest, pa.table({"key": texts(days, "key"), "time": days["time"]})])
        latest = both.group_by("key").aggregate([("time", "max")]).rename_columns({"time_max": "time"})
    latest = latest.sort_by("key")
    at = values(latest, "time")
    return Heard(texts(latest, "key"), at, at + int(_INTERVALS_MISSED * DAY), np.full(len(at), np.nan))


class FleetDays:
    def __init__(self, daily: DailyStep, days: Sequence[Partition], columns: Sequence[str]) -> None:
        """`days` are in order, and there is at least one. The grids run from the first of them to the last."""
        project = daily.project
        self.daily = daily
        self.edges = project.calendar.edges("day", Span(days[0].start, days[-1].end))
        self.built = np.isin(self.edges[:-1], [day.start for day in days])
        before = project.calendar.cover("day", Span(days[0].start - DAYS_REMEMBERED * DAY, days[0].start))
        earlier = project.store.partitions(daily.name, before)
        rows = project.store.read([*earlier, *days], ["time", "key", "reading_count", *columns])
        codes, self.names = key_codes(rows)
        self._all_edges = project.calendar.edges("day", Span(before.start, days[-1].end))
        self._first = len(self._all_edges) - len(self.edges)
        self._rows, self._cells = rows, (np.searchsorted(self._all_edges, values(rows, "time")), codes)

    def __getitem__(self, column: str) -> np.ndarray:
        """NaN where a meter has no row."""
        return self._grid(values(self._rows, column))[self._first :]

    @cached_property
    def keys(self) -> list[str]:
        return self.names.to_pylist()

    @cached_property
    def last_heard(self) -> np.ndarray:
        """The start of the meter's latest day with a reading, up to each day; -1 if none is remembered."""
        heard = self._grid(values(self._rows, "reading_count")) > 0
        return np.maximum.accumulate(np.where(heard, self._all_edges[:-1, None], -1))[self._first :]

    def expected(self, days_remembered: int = DAYS_REMEMBERED) -> np.ndarray:
        """Whether the meter had a row that day or in those before, and is in service for the whole day."""
        number = np.arange(len(self._all_edges) - 1)[:, None]
        latest = np.maximum.accumulate(np.where(self._grid(np.ones(self._rows.num_rows)) == 1, number, -1))
        known = ((latest >= 0) & (number - latest <= days_remembered))[self._first :]
        retired = retirements(self.daily.hourly.scan.corrections())
        ends = np.array([retired.get(key, self.edges[-1]) for key in self.keys], np.int64)
        return known & (self.edges[1:, None] <= ends) & self.built[:, None]

    def _grid(self, column: np.ndarray) -> np.ndarray:
        grid = np.full((len(self._all_edges) - 1, len(self.names)), np.nan)
        grid[self._cells] = column
        return grid


def sum_by_window(rows: pa.Table, figure: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The fleet's total of a figure of `rows` in each window; NaN where no row has one."""
    present = ~np.isnan(figure)
    window = np.searchsorted(edges, values(rows, "time")[present], "right") - 1
    size = len(edges) - 1
    return np.where(np.bincount(window, minlength=size) > 0, np.bincount(window, figure[present], size), np.nan)
