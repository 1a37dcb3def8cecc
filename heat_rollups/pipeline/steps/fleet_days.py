"""The daily tier as grids with a row for each day and a column for each meter, and which meters each day expects."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import key_codes, values
from heat_rollups.core.readings.corrections import retirements
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.manifest import Partition

DAYS_REMEMBERED = 30  # a meter that has had no row for longer is no longer expected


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
