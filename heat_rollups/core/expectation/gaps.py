"""Inside a gap the total is known, and the expectation only says how to share it out.

    an hour's share = the load in that hour * the meter's ratio to the load at that hour of the week

The ratios come from the weeks before the gap, so a gap is settled as soon as it ends. A meter without most of a week
of its own hours follows the load alone. Without a fleet the load is the degree days, and else it is constant.
"""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.expectation.load import KNOWN_SHARE
from heat_rollups.core.time.spans import DAY

WEEKS_BEFORE = 3  # on real buildings, two to four do equally well
LONGEST_WITH_OWN_WEEK = 35 * DAY  # a longer gap outlasts the season whose weeks the ratios come from
FLEET, WEATHER, CONSTANT = range(3)
HOURS_OF_WEEK = 7 * 24
_LIKE_HOURS = 2.0  # weeks that the same hour of the other working days, or of the weekend, counts for
_ANY_HOUR = 0.3  # days that the meter's mean ratio counts for, at an hour of which little is known


class Sharing(NamedTuple):
    """A sharing says how some spans are shared out over the hours from `start` on."""

    start: int
    loads: np.ndarray  # [FLEET, WEATHER or CONSTANT; hour]; NaN where one is not known
    hour_of_week: np.ndarray  # for each hour, counted on the local clock from Monday at midnight
    weeks: np.ndarray  # [week, hour of the week] has a meter's ratios; the first week is all ones
    load_of: np.ndarray  # for each span, its row of `loads`, or -1 for a straight line
    week_of: np.ndarray  # for each span, its row of `weeks`


def straight_lines(spans: int) -> Sharing:
    """Return the sharing that spreads every span evenly."""
    none = np.zeros(spans, np.int64)
    return Sharing(0, np.empty((0, 0)), none[:0], np.ones((1, HOURS_OF_WEEK), np.float32), none - 1, none)


def choose_loads(loads: np.ndarray, first: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return for each stretch of columns the first row of `loads` that is known for most of it."""
    known = np.cumsum(np.pad(~np.isnan(loads), ((0, 0), (1, 0))), axis=1)
    inside = known[:, end] - known[:, first]
    will_do = (inside > 0) & (inside >= KNOWN_SHARE * (end - first))
    will_do[CONSTANT] = True
    return will_do.argmax(axis=0)


def ratios_by_hour_of_week(use: np.ndarray, load: np.ndarray) -> np.ndarray:
    """Return a week of ratios for each gap. Both grids are [gap, week before it, day from Monday, hour of the day]."""
    known = ~np.isnan(use + load)
    hours = known.sum(axis=(1, 2, 3))[:, None, None]
    use, load = (np.where(known, grid, 0) for grid in (use, load))
    # A quiet hour weighs less, or a standing loss beside no load would pass for a huge ratio.
    usual_load = (load.sum(axis=(1, 2, 3))[:, None, None] / hours.clip(1))[..., None]
    worth = np.minimum(load / np.where(usual_load > 0, usual_load, 1), 1)
    use, load = ((worth * grid).sum(axis=1) for grid in (use, load))
    total_use, total_load = use.sum(axis=(1, 2), keepdims=True), load.sum(axis=(1, 2), keepdims=True)
    tells_something = (total_use > 0) & (total_load > 0) & (hours >= KNOWN_SHARE * HOURS_OF_WEEK)
    mean_ratio = np.where(tells_something, total_use, 1) / np.where(tells_something, total_load, 1)
    mean_load = np.where(tells_something, total_load, 1) / hours.clip(1)

    def ratio(used: np.ndarray, loaded: np.ndarray, prior: np.ndarray, weight: float) -> np.ndarray:
        return (used + weight * mean_load * prior) / (loaded + weight * mean_load)

    kind_use, kind_load = (np.add.reduceat(grid, [0, 5], axis=1) for grid in (use, load))
    by_kind_of_day = ratio(kind_use, kind_load, mean_ratio, _ANY_HOUR)
    by_day = ratio(use, load, by_kind_of_day.repeat([5, 2], axis=1), _LIKE_HOURS)
    return np.where(tells_something, by_day / mean_ratio, 1).reshape(-1, HOURS_OF_WEEK).astype(np.float32)
