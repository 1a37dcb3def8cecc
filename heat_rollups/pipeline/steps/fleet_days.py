"""When each meter was last heard from, and the daily tier as grids of days and meters."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import key_codes, shared_names, spread, texts, values
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.carry import Carried
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.retired import retired_meters
from heat_rollups.store.manifest import Partition

NEVER_HEARD = -1
_INTERVALS_MISSED = 2.05  # a meter may miss one reading


class Heard(NamedTuple):
    """Where each meter's register was last read, however long ago."""

    keys: pa.Array  # sorted
    at: np.ndarray  # or when the meter was first heard from, while it has given no value
    due: np.ndarray  # after this instant, the next reading is overdue
    usual_day: np.ndarray  # its use in a day; NaN where that is not known
    has_value: np.ndarray


def last_heard(daily: DailyStep, counter: str) -> Heard:
    """From the scan's latest carry, or from the days where earlier rules wrote that carry."""
    latest = _checkpoint(daily, ALWAYS.end) if counter else None
    if latest:
        return _heard_in_carry(daily, counter, latest)
    keys, at = _last_days_with_readings(daily, ALWAYS)
    return Heard(keys, at, at + int(_INTERVALS_MISSED * DAY), np.full(len(at), np.nan), np.ones(len(at), bool))


def heard_by_counter(daily: DailyStep) -> dict[str, Heard]:
    return {counter: last_heard(daily, counter) for counter in daily.tier.counters}


def _checkpoint(daily: DailyStep, instant: int) -> Partition | None:
    scan = daily.hourly.scan
    found = daily.project.store.checkpoint(scan.name, instant)
    return found if found and scan.recipes.can_repeat(found.settings) else None


def _max_gap(daily: DailyStep, checkpoint: Partition) -> int:
    return daily.hourly.scan.recipes.settings_of(checkpoint.settings).max_gap


def _heard_in_carry(daily: DailyStep, counter: str, checkpoint: Partition) -> Heard:
    carry = daily.project.store.read_file(str(checkpoint.carry_file))
    registers, intervals = (carry.filter(pc.equal(carry["of"], name)) for name in (counter, f"{counter} intervals"))
    keys, (_, with_intervals) = shared_names([texts(registers, "key"), texts(intervals, "key")])
    if not len(keys):
        return Heard(keys, np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0, bool))
    states, fortnights, *_ = Carried.unpack(registers, keys)
    at, has_value = states["read_at"], states["level"] >= 0
    # The state of a meter's interval values begins with where they end.
    ends = np.frombuffer(b"".join(state[:8] for state in intervals["state"].to_pylist()), "<i8")
    at[with_intervals], has_value[with_intervals] = np.maximum(at[with_intervals], ends), True

    interval_h = np.median([states[f"took{age}_h"] for age in (1, 2, 3)], axis=0)
    interval = np.where(states["took1_h"] > 0, interval_h.astype(float) * HOUR, limit.FIRST_INTERVAL)
    patience = np.maximum(_INTERVALS_MISSED * interval, _max_gap(daily, checkpoint)).astype(np.int64)
    used = fortnights["used"].sum(axis=1) + states["today"]
    seen_h = fortnights["seen_h"].sum(axis=1) + states["today_h"]
    return Heard(keys, at, at + patience, 24 * used / np.where(seen_h > 0, seen_h, np.nan), has_value)


def days_with(
    daily: DailyStep, span: Span, column: str, counts: Callable[[np.ndarray], np.ndarray]
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The meters that have a day in `span` whose `column` counts, sorted, and the start of their first and last."""
    keys, first, last = pa.array([], pa.string()), np.empty(0, np.int64), np.empty(0, np.int64)
    for days in daily.project.store.scan(daily.name, span, ["time", "key", column]):
        codes, names = key_codes(days)
        keys, (earlier, places) = shared_names([keys, names])
        first, last = spread(first, earlier, len(keys), ALWAYS.end), spread(last, earlier, len(keys), ALWAYS.start)
        chosen = counts(values(days, column))
        meter, time = places[codes[chosen]], values(days, "time")[chosen]
        np.minimum.at(first, meter, time)
        np.maximum.at(last, meter, time)
    has_one = first <= last
    return keys.filter(has_one), first[has_one], last[has_one]


def _last_days_with_readings(daily: DailyStep, span: Span) -> tuple[pa.Array, np.ndarray]:
    keys, _, last = days_with(daily, span, "reading_count", lambda count: count > 0)
    return keys, last


class FleetDays:
    def __init__(self, daily: DailyStep, days: Sequence[Partition], columns: Sequence[str]) -> None:
        """`days` are in order, and there is at least one.

        The grids run from the first of them to the last, and have a column for each meter that was known by then.
        """
        project, start = daily.project, days[0].start
        self.daily, self._counter = daily, next(iter(daily.tier.counters), "")
        self.edges = project.calendar.edges("day", Span(start, days[-1].end))
        self.built = np.isin(self.edges[:-1], [day.start for day in days])
        self._rows = project.store.read(days, ["time", "key", "reading_count", *columns])
        codes, names = key_codes(self._rows)
        earlier = self._heard_before(start)
        self.names, (places, *earlier_places) = shared_names([names, *(keys for keys, _ in earlier)])
        self._cells = np.searchsorted(self.edges, values(self._rows, "time")), places[codes]
        self._heard_at_first = np.full(len(self.names), NEVER_HEARD)
        for (_, at), own in zip(earlier, earlier_places, strict=True):
            np.maximum.at(self._heard_at_first, own, at)

    def __getitem__(self, column: str) -> np.ndarray:
        """NaN where a meter has no row."""
        return self._grid(values(self._rows, column))

    @cached_property
    def keys(self) -> list[str]:
        return self.names.to_pylist()

    @cached_property
    def last_heard(self) -> np.ndarray:
        """An instant in the meter's latest day with a reading, up to each day; NEVER_HEARD before its first."""
        return np.maximum.accumulate(np.where(self["reading_count"] > 0, self.edges[:-1, None], self._heard_at_first))

    def expected(self) -> np.ndarray:
        """Whether the meter has had a row by that day, however long before, and is in service for the whole day."""
        has_row = np.logical_or.accumulate(self._grid(np.ones(self._rows.num_rows)) == 1)
        retired = retired_meters(self.daily.project.store, self.daily)
        ends = np.array([retired.get(key, self.edges[-1]) for key in self.keys], np.int64)
        return (has_row | (self._heard_at_first != NEVER_HEARD)) & (self.edges[1:, None] <= ends) & self.built[:, None]

    def on_schedule(self) -> np.ndarray:
        """Whether a meter that is read seldom has missed no reading by the day's end, so that its gaps are no fault."""
        if not (latest := _checkpoint(self.daily, ALWAYS.end) if self._counter else None):
            return np.zeros(self.last_heard.shape, bool)
        heard, day_ends = _heard_in_carry(self.daily, self._counter, latest), self.edges[1:, None]
        own = pc.index_in(self.names, heard.keys).fill_null(-1).to_numpy()
        at, due = (np.append(instants, 0)[own] for instants in (heard.at, heard.due))
        patience = due - at
        is_seldom_read = patience > _INTERVALS_MISSED * _max_gap(self.daily, latest)
        awaits_its_next = (at < day_ends) & (day_ends <= due)
        skips_days = (patience > DAY) & (day_ends - DAY - self.last_heard < patience)
        return is_seldom_read & (awaits_its_next | skips_days)

    def _heard_before(self, instant: int) -> list[tuple[pa.Array, np.ndarray]]:
        """A carry knows every meter, so only the days after it are read."""
        checkpoint = _checkpoint(self.daily, instant) if self._counter else None
        if not checkpoint:
            return [_last_days_with_readings(self.daily, Span(ALWAYS.start, instant))]
        heard = _heard_in_carry(self.daily, self._counter, checkpoint)
        return [(heard.keys, heard.at), _last_days_with_readings(self.daily, Span(checkpoint.start, instant))]

    def _grid(self, column: np.ndarray) -> np.ndarray:
        grid = np.full((len(self.edges) - 1, len(self.names)), np.nan)
        grid[self._cells] = column
        return grid


def sum_by_window(rows: pa.Table, figure: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The fleet's total of a figure of `rows` in each window; NaN where no row has one."""
    present = ~np.isnan(figure)
    window = np.searchsorted(edges, values(rows, "time")[present], "right") - 1
    size = len(edges) - 1
    return np.where(np.bincount(window, minlength=size) > 0, np.bincount(window, figure[present], size), np.nan)
