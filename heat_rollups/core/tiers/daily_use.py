"""This is what each meter has measured in each hour, in a form small enough to read weeks of.

A row is one meter's day. For each counter it has the mean of the hours that lie in no gap and no doubt, and a byte for
each hour of the clock, which gives that hour's *level* beside the mean to about 2%.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.hashing import hash_each
from heat_rollups.core.arrays.tables import key_codes, keyed_table, values
from heat_rollups.core.expectation.gaps import HOURS_OF_WEEK, WEEKS_BEFORE, ratios_by_hour_of_week
from heat_rollups.core.expectation.load import fleet_load, panel_of, sizes
from heat_rollups.core.time.spans import HOUR
from heat_rollups.core.time.windows import Calendar, windows_of_hours

MEAN_LEVEL = 50  # a level is this many times the square root of an hour's use over the day's mean
NO_LEVEL = 255
DAYS_BEFORE = 7 * WEEKS_BEFORE
_LEVEL_COLUMNS = 3  # of eight bytes each
_TIMES_THE_MEAN = np.append((np.arange(NO_LEVEL) / MEAN_LEVEL) ** 2, np.nan).astype(np.float32)
_LOAD_STEPS = 32  # to a doubling. Loads are rounded, so that one meter's late reading seldom changes them.
_GAPS_AT_A_TIME = 4000


def use_table(days: np.ndarray, keys: pa.Array, grids: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> pa.Table:
    """Return the rows for the days between these edges. `grids` has each counter's means and levels."""
    has_row = np.zeros((len(days) - 1, len(keys)), bool)
    for means, _ in grids.values():
        has_row |= ~np.isnan(means.T)
    day, meter = np.nonzero(has_row)
    cells, columns = meter * (len(days) - 1) + day, dict[str, np.ndarray]()
    for counter, (means, levels) in grids.items():
        packed = levels.reshape(-1, 24).view("<i8").take(cells, axis=0)
        columns |= dict(zip(use_columns(counter), (means.take(cells), *packed.T), strict=True))
    return keyed_table(days[day], meter, keys, columns)


def use_columns(counter: str) -> list[str]:
    return [f"{counter}_mean", *(f"{counter}_levels_{part}" for part in range(_LEVEL_COLUMNS))]


class Hours:
    """These are the hours of the days between some edges, and where each lies in its day and its week."""

    def __init__(self, calendar: Calendar, days: np.ndarray) -> None:
        self.days, self.day = days, windows_of_hours(days)
        self.starts = days[0] + HOUR * np.arange(len(self.day))
        self.of_week = calendar.hours_of_week(self.starts)
        self.of_clock = self.of_week % 24
        self.first_of_day = np.searchsorted(self.starts, days)
        self.weekday = self.of_week[self.first_of_day[:-1]] // 24


class DailyUse:
    """This holds one counter's rows on some days, as grids of days and meters."""

    def __init__(self, rows: pa.Table, counter: str, hours: Hours) -> None:
        mean, *levels = use_columns(counter)
        rows = rows.filter(~np.isnan(values(rows, mean))) if np.isnan(values(rows, mean)).any() else rows
        meter, self.keys = key_codes(rows)
        self._hours = hours
        self._row = np.full((len(hours.days) - 1, len(self.keys) + 1), -1, np.int32)  # the last column is no meter's
        self._row[np.searchsorted(hours.days, values(rows, "time")), meter] = np.arange(rows.num_rows)
        self._means = np.append(values(rows, mean), np.nan).astype(np.float32)
        self._levels = np.full((rows.num_rows + 1, _LEVEL_COLUMNS), -1, "<i8")
        for part, name in enumerate(levels if rows.num_rows else ()):
            self._levels[:-1, part] = values(rows, name)

    def loads(self, days: Sequence[int]) -> dict[int, np.ndarray]:
        """Return the fleet's load in the hours of these days. Sizes come from the weeks before each day's own week."""
        hours, lots, found = self._hours, hash_each(self.keys), {}
        panels = [panel_of(rows >= 0, lots) for rows in self._row[:, :-1]]
        plain = np.array(
            [fleet_load(self._means[rows[own]][None])[0] for rows, own in zip(self._row, panels, strict=True)]
        )
        for day in days:
            monday = max(day - hours.weekday[day], 0)
            before = slice(max(monday - DAYS_BEFORE, 0), monday)
            size = sizes(self._means[self._row[before, panels[day]]], plain[before])
            by_clock = fleet_load(self._by_hour(self._row[day, panels[day]]).T, size)
            found[day] = _rounded(by_clock)[hours.of_clock[slice(*hours.first_of_day[day : day + 2])]]
        return found

    def weeks(self, keys: pa.Array, day: np.ndarray, loads: np.ndarray, load_of: np.ndarray) -> np.ndarray:
        """Return a week of ratios for each gap. A gap is given by its meter, first day and row of `loads`."""
        hours, meter = self._hours, pc.index_in(keys, self.keys).fill_null(-1).to_numpy()
        by_clock = np.full((len(loads), len(hours.days) - 1, 24), np.nan, np.float32)
        by_clock[:, hours.day, hours.of_clock] = loads
        first = (day - DAYS_BEFORE)[:, None, None]
        before = first + 7 * np.arange(WEEKS_BEFORE)[:, None] + (np.arange(7) - hours.weekday[first]) % 7
        weeks = np.ones((len(day), HOURS_OF_WEEK), np.float32)
        with_rows = np.flatnonzero(meter >= 0)
        for gaps in np.split(with_rows, range(_GAPS_AT_A_TIME, len(with_rows), _GAPS_AT_A_TIME)):
            use = self._by_hour(self._row[before[gaps], meter[gaps, None, None]])
            weeks[gaps] = ratios_by_hour_of_week(use, by_clock[load_of[gaps, None, None], before[gaps]])
        return weeks

    def _by_hour(self, rows: np.ndarray) -> np.ndarray:
        return self._means[rows][..., None] * _TIMES_THE_MEAN[self._levels[rows].view(np.uint8)]


def _rounded(load: np.ndarray) -> np.ndarray:
    steps = np.rint(_LOAD_STEPS * np.log2(np.where(load > 0, load, 1)))
    return np.where(load > 0, np.exp2(steps / _LOAD_STEPS), load)
