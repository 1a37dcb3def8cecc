"""Some days of the daily tier as grids of days and meters, with what is due from each meter."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import key_codes, shared_names, values
from heat_rollups.core.time.spans import ALWAYS, DAY, Span
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.service import Service
from heat_rollups.pipeline.steps.survey import Roster, survey_of
from heat_rollups.store.manifest import Partition

NEVER_HEARD = ALWAYS.start
_SELDOM = 2.1  # times `max_gap` is the patience with a meter whose every step is a gap
_DAILY_PATIENCE = 3 * DAY  # and this is more than that with one that is read daily


class DayGrids:
    def __init__(self, daily: DailyStep, days: Sequence[Partition], columns: Sequence[str], others: pa.Array) -> None:
        """`days` are in order, and there is at least one. Every known meter has a column, and so have the `others`."""
        project, roster, service = daily.project, survey_of(daily).roster, Service(daily)
        self.edges = project.calendar.edges("day", Span(days[0].start, days[-1].end))
        guessed = [f"{counter}_guessed" for counter in daily.tier.counters]
        self._rows = project.store.read(days, ["time", "key", "reading_count", *guessed, *columns])
        codes, names = key_codes(self._rows)
        self.keys, (places, _, self.places_of_others) = shared_names([names, roster.keys, others])
        self._cells = np.searchsorted(self.edges, values(self._rows, "time")), places[codes]
        roster, starts, ends = roster.of(self.keys), self.edges[:-1, None], self.edges[1:, None]
        heard_before = np.where(roster.last_heard < self.edges[0], roster.last_heard, NEVER_HEARD)
        # The start of the meter's latest day with a reading, up to each day, as far as that is known.
        self.last_heard = np.maximum.accumulate(np.where(self["reading_count"] > 0, starts, heard_before))
        has_begun = (roster.first_heard <= starts) | np.logical_or.accumulate(~np.isnan(self["reading_count"]))
        is_built = np.isin(starts, [day.start for day in days])
        self.expected = has_begun & (ends <= service.of(self.keys).end) & is_built
        self.on_schedule = self._on_schedule(daily, roster, service.patience(roster, daily.devices))

    def _on_schedule(self, daily: DailyStep, roster: Roster, patience: np.ndarray) -> np.ndarray:
        """Return where a meter that is read seldom has missed no reading, so that its gaps are no fault."""
        if not daily.tier.counters:
            return np.zeros(self.expected.shape, bool)
        counter, ends = daily.tier.counters[0], self.edges[1:, None]
        read_at = roster.ends(counter).until
        awaits_its_next = (read_at < ends) & (ends <= read_at + patience)
        is_near_a_reading = (patience > DAY) & (self[f"{counter}_guessed"] == 0)
        has_been_read_since = (ends <= read_at) & (is_near_a_reading | (patience > _DAILY_PATIENCE))
        return (patience > _SELDOM * daily.config.max_gap) & (awaits_its_next | has_been_read_since)

    def __getitem__(self, column: str) -> np.ndarray:
        """Return a column as a grid, with NaN where a meter has no row."""
        grid = np.full((len(self.edges) - 1, len(self.keys)), np.nan)
        grid[self._cells] = values(self._rows, column)
        return grid


def sum_by_window(rows: pa.Table, figure: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the fleet's total of a figure of `rows` in each window; NaN where no row has one."""
    present = ~np.isnan(figure)
    window = np.searchsorted(edges, values(rows, "time")[present], "right") - 1
    size = len(edges) - 1
    return np.where(np.bincount(window, minlength=size) > 0, np.bincount(window, figure[present], size), np.nan)
