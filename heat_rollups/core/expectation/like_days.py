"""A meter is expected to use the fleet's load, times its own ratio to that load on the earlier days most like this one.

    weight[day, earlier] = like in load * recent * the same kind of day
    expected[day] = load[day] * (weight[day] @ use) / (weight[day] @ load)

So a house that shuts its heating in mild weather is expected to use nothing then, and an office less on Sundays.
"""

import numpy as np

LOOK_BACK = 400  # days, so that last year's season is always among them
_LIKE_LOAD = 0.15  # a day whose load differs by this much, in logarithms, counts for a third
_RECENT_DAYS = 20  # a day that lies this far back counts for a third,
_ANY_AGE = 0.03  # but never for less than this
_OTHER_KIND = 0.1  # a working day counts for this much towards a weekend, and the other way round
_LEAST_LOAD = 0.01  # of the mean load is added to every day's, since a network may stand still all summer
WEEK = 7


class LikeDays:
    """Like days hold the weight that each earlier day has for each day of one fleet. `load` must have no NaN."""

    def __init__(self, load: np.ndarray, is_weekend: np.ndarray) -> None:
        self.load = (load / (load.mean() or 1) + _LEAST_LOAD).astype(np.float32)
        days_back = np.subtract.outer(np.arange(len(load)), np.arange(len(load)))
        is_earlier = (days_back > 0) & (days_back <= LOOK_BACK)
        like_load = np.exp(-np.abs(np.subtract.outer(np.log(self.load), np.log(self.load))) / _LIKE_LOAD)
        recent = np.exp(-np.abs(days_back) / _RECENT_DAYS) + _ANY_AGE
        same_kind = np.where(np.equal.outer(is_weekend, is_weekend), 1, _OTHER_KIND)
        self._weights = (is_earlier * like_load * recent * same_kind).astype(np.float32)

    def expected(self, days: slice, use: np.ndarray, load: np.ndarray, usual_day: np.ndarray) -> np.ndarray:
        """Return the meters' expected use on `days`.

        `use` and `load` have the days to learn from, with 0 where a meter's day teaches nothing.
        A meter without any such day is expected to use `usual_day` at the mean load.
        """
        before = slice(max(days.start - LOOK_BACK, 0), min(days.stop, len(use)))
        used, loaded = (self._weights[days, before] @ grid[before] for grid in (use, load))
        return self.load[days, None] * np.where(loaded > 0, used / np.where(loaded > 0, loaded, 1), usual_day)

    def expected_where(self, is_asked: np.ndarray, use: np.ndarray, usual_day: np.ndarray) -> np.ndarray:
        """Return the expected use, at least where it is asked for. It is learnt from every known day of `use`."""
        found = np.full(use.shape, np.nan, np.float32)
        for week in self.weeks():
            meters = np.flatnonzero(is_asked[week].any(axis=0))
            earlier = use[: week.stop, meters]
            found[week, meters] = self.expected(week, *self.taught_by(earlier), usual_day[meters])
        return found

    def taught_by(self, use: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the use and the load of the known days, as `expected` takes them."""
        is_known = ~np.isnan(use)
        return np.where(is_known, use, 0), is_known * self.load[: len(use), None]

    def usual_day(self, use: np.ndarray) -> np.ndarray:
        """Return what each meter uses at the mean load; NaN if no day of it is known."""
        used, loaded = (grid.sum(axis=0) for grid in self.taught_by(use))
        return used / np.where(loaded > 0, loaded, np.nan)

    def first_usual_day(self, use: np.ndarray) -> np.ndarray:
        """Return each meter's usual day by its first week of known days, which stands in for the time before it."""
        return self.usual_day(np.where(np.cumsum(~np.isnan(use), axis=0, dtype=np.int16) <= WEEK, use, np.nan))

    def weeks(self) -> list[slice]:
        return [slice(first, min(first + WEEK, len(self.load))) for first in range(0, len(self.load), WEEK)]
