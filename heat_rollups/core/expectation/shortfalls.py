"""A shortfall is a stretch of days in which a meter counts far less than expected. A stuck register is the extreme.

It is worth a person's time if the missing energy matters on the meter's yearly scale, if the meter is usually steadier
than that, and if few others do the same just then. So a holiday, a holiday home and a summer stop pass, while the meter
that does not come back in autumn is found.
"""

import numpy as np

from heat_rollups.core.expectation.like_days import WEEK, LikeDays

_LOW = 0.55  # of the expected; a day under this counts towards a stretch, and one above it against
_FAR_LESS = 0.5  # of the expected is the most that a shortfall counts in all
_MATTERS_DAYS = 7.0  # of the meter's mean days must be missing; a week's holiday in winter comes to less
_RECOVERED_DAYS = 1.5  # a stretch is over once the meter has counted this many mean days above _LOW
_NOTICED_DAYS = 1.5  # a stretch with this much missing shows that a meter does the same as another
_SPREADS = 5.5  # times the meter's own swing from week to week must be missing
_FIRST_SPREAD = 0.3  # of a week's use is taken for that swing, with the weight of one week
_UNMEASURED = 5  # days inside a long step tell as much as one measured day, since they all err together
_FEW_OTHERS = 0.01  # of the fleet may do the same,
_OTHERS_BY_CHANCE = 2  # and this many meters in any case
_SAME_TIME = 0.7  # of the longer of two stretches must lie in both
_AS_DEEP = 0.2  # of the expected is how much more another meter may count, and still do the same

STRETCH = np.dtype([("meter", "<i8"), ("first", "<i8"), ("end", "<i8"), ("counted", "<f8"), ("expected", "<f8")])


def find_low_stretches(
    days: LikeDays, use: np.ndarray, is_measured: np.ndarray, is_trusted: np.ndarray, usual_day: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stretches in which meters count little, and for each whether it is short beyond doubt.

    Meters are followed a week at a time. The days of a stretch teach the expectation nothing while it lasts, nor
    afterwards if it is short. `is_trusted` marks the days that are taken as they are.
    """
    taught_use, taught_load = days.taught_by(use)
    stretches, expected, found = _OpenStretches(usual_day), np.empty_like(use), []

    def close(meters: np.ndarray, end: int) -> None:
        ended, mean_day = stretches.close(meters), stretches.mean_day(meters)
        missing = ended["expected"] - ended["counted"]
        is_short = (ended["counted"] < _FAR_LESS * ended["expected"]) & (missing >= _MATTERS_DAYS * mean_day)
        if is_short.any():
            grids = (grid[:end, meters[is_short]] for grid in (use, expected, is_measured))
            is_short[is_short] = _is_beyond_doubt(ended[is_short], mean_day[is_short], *grids)
        is_noticed = missing >= _NOTICED_DAYS * mean_day
        found.append((ended[is_noticed], is_short[is_noticed]))
        cells = _cells(np.where(is_short, ended["end"], ended["first"]), end, meters)
        taught_use[cells], taught_load[cells] = np.nan_to_num(use[cells]), ~np.isnan(use[cells]) * days.load[cells[0]]

    for week in days.weeks():
        expected[week] = days.expected(week, taught_use[: week.start], taught_load[: week.start], usual_day)
        for day in range(week.start, week.stop):
            is_low, over = stretches.add(day, use[day], expected[day], days.load[day], is_trusted[day])
            taught_use[day, is_low] = taught_load[day, is_low] = 0
            close(over, day + 1)
    close(np.flatnonzero(stretches.is_open), len(use))
    low, is_short = map(np.concatenate, zip(*found, strict=True))
    return low, is_short


def is_first_week(use: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """Mark each meter's first days, on which too little is known of it to call anything low."""
    return np.cumsum(_worth(is_measured) * ~np.isnan(use), axis=0, dtype=np.int16) <= WEEK * _UNMEASURED


def is_common(days: LikeDays, asked: np.ndarray, low: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """Return for each stretch that is asked about whether others do the same. `panel` has the meters to go by.

    Time is measured in load, so a week of autumn sets two stretches further apart than a month of summer.
    """
    others, common = low[np.isin(low["meter"], panel)], np.zeros(len(asked), bool)
    load_before = np.append(0, np.cumsum(days.load, dtype=float))
    starts, ends = load_before[others["first"]], load_before[others["end"]]
    for place, (meter, first_day, end_day, counted, expected) in enumerate(asked.tolist()):
        start, end = load_before[first_day], load_before[end_day]
        together = np.minimum(end, ends) - np.maximum(start, starts)
        is_at_the_same_time = together >= _SAME_TIME * np.maximum(end - start, ends - starts)
        is_as_deep = others["counted"] <= (counted / expected + _AS_DEEP) * others["expected"]
        alike = np.count_nonzero(is_at_the_same_time & is_as_deep & (others["meter"] != meter))
        common[place] = alike > max(_FEW_OTHERS * len(panel), _OTHERS_BY_CHANCE)
    return common


class _OpenStretches:
    """This class tracks each meter's current stretch of low days. A stretch ends on the day most was lacking."""

    def __init__(self, usual_day: np.ndarray) -> None:
        meters = len(usual_day)
        self._so_far = np.zeros(meters, STRETCH)  # up to that day
        self._counted, self._expected, self._most_lacking = np.zeros((3, meters))  # up to today
        self._used, self._loaded = usual_day.astype(float), np.ones(meters)  # outside all stretches
        self.is_open = np.zeros(meters, bool)

    def mean_day(self, meters: np.ndarray) -> np.ndarray:
        """Return these meters' use at the mean load, by the days so far."""
        return self._used[meters] / self._loaded[meters]

    def add(
        self, day: int, use: np.ndarray, expected: np.ndarray, load: float, is_trusted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take in a day. Return the meters that are in a stretch on it, and those whose stretch it shows to be over."""
        begins = ~self.is_open & ~is_trusted & (use < _LOW * expected)
        self._so_far["first"][begins] = day
        self.is_open |= begins
        is_usual = ~self.is_open & ~np.isnan(use)
        self._used += np.where(is_usual, use, 0)
        self._loaded += is_usual * load
        low = np.flatnonzero(self.is_open & ~np.isnan(use))
        self._counted[low] += use[low]
        self._expected[low] += expected[low]
        lacking = _LOW * self._expected[low] - self._counted[low]
        grows = (lacking >= self._most_lacking[low]) & ~is_trusted[low]
        longer = low[grows]
        self._most_lacking[longer], self._so_far["end"][longer] = lacking[grows], day + 1
        self._so_far["counted"][longer], self._so_far["expected"][longer] = (
            self._counted[longer],
            self._expected[longer],
        )
        has_recovered = lacking < np.maximum(self._most_lacking[low] - _RECOVERED_DAYS * self.mean_day(low), 0)
        return low, low[has_recovered | is_trusted[low]]

    def close(self, meters: np.ndarray) -> np.ndarray:
        """End these meters' stretches, and return them."""
        ended = self._so_far[meters]
        ended["meter"] = meters
        self.is_open[meters] = False
        self._counted[meters] = self._expected[meters] = self._most_lacking[meters] = 0
        return ended


def _is_beyond_doubt(
    stretches: np.ndarray, mean_day: np.ndarray, use: np.ndarray, expected: np.ndarray, is_measured: np.ndarray
) -> np.ndarray:
    """Return whether more is missing than the meter's weeks before can explain. Each stretch has a column here."""
    day = np.arange(len(use))[:, None]
    before, inside = day < stretches["first"], (day >= stretches["first"]) & (day < stretches["end"])

    def weekly_squares(grid: np.ndarray, days: np.ndarray) -> np.ndarray:
        weeks = np.add.reduceat(np.where(days & ~np.isnan(use), grid, 0), np.arange(0, len(use), WEEK), dtype=float)
        return (weeks**2).sum(axis=0)

    length, missing = stretches["end"] - stretches["first"], stretches["expected"] - stretches["counted"]
    vagueness = _UNMEASURED * length / _worth(is_measured).sum(axis=0, where=inside)
    one_week = (WEEK * stretches["expected"] / length) ** 2
    errors, sizes = weekly_squares(use - expected, before), weekly_squares(expected, before)
    spread = (errors + _FIRST_SPREAD**2 * one_week) / (sizes + one_week)
    swing = np.sqrt(vagueness * spread * weekly_squares(expected, inside))
    return missing >= np.maximum(_SPREADS * swing, _MATTERS_DAYS * vagueness * mean_day)


def _worth(is_measured: np.ndarray) -> np.ndarray:
    """Return how much each day tells, counted in unmeasured days."""
    return 1 + np.int8(_UNMEASURED - 1) * is_measured


def _cells(first: np.ndarray, end: int, meters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = end - first
    return np.arange(lengths.sum()) + np.repeat(first - (lengths.cumsum() - lengths), lengths), meters.repeat(lengths)
