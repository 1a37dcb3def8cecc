"""This module works out, for a whole fleet's days, what each meter would have used and where it falls short."""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.expectation.like_days import LikeDays
from heat_rollups.core.expectation.load import FEWEST_METERS, KNOWN_SHARE, fleet_load, panel_of, sizes
from heat_rollups.core.expectation.shortfalls import find_low_stretches, is_common, is_first_week

_BRIDGED_DAYS = 7  # further than this from any day with a load, nobody can say what is too little
_BENT_LOAD = 0.02  # by which shortfalls may lower a small fleet's load before it is worked out without them
_BLOCK_METERS = 5000  # for one thread at a time


class FleetDays(NamedTuple):
    """Fleet days hold the use of one counter, for every meter of a fleet over consecutive days."""

    use: np.ndarray  # NaN unless the day is whole and in no doubt
    is_measured: np.ndarray  # whether the day also lies in no gap
    is_accepted: np.ndarray  # a person has said that these days are right
    lots: np.ndarray  # for each meter, to draw the panel by
    usual_day: np.ndarray  # for each meter, from before these days; NaN for a new one
    weather: np.ndarray  # for each day, the load that its degree days stand for; NaN without them
    is_weekend: np.ndarray

    def panel(self) -> np.ndarray:
        return panel_of(np.logical_or.reduce(self.is_measured), self.lots)

    def until(self, end: int) -> "FleetDays":
        """Return the days before `end`."""
        by_day = ("use", "is_measured", "is_accepted", "weather", "is_weekend")
        return self._replace(**{name: getattr(self, name)[:end] for name in by_day})

    def of(self, meters: np.ndarray) -> "FleetDays":
        """Return the days of some of the meters."""
        by_meter = ("use", "is_measured", "is_accepted", "lots", "usual_day")
        return self._replace(**{name: getattr(self, name)[..., meters] for name in by_meter})


class Expectation(NamedTuple):
    days: LikeDays
    use: np.ndarray  # NaN where it is not known, or lies in a shortfall
    first_usual_day: np.ndarray
    shortfalls: np.ndarray  # of STRETCH

    def where(self, is_asked: np.ndarray) -> np.ndarray:
        """Return the expected use, at least where it is asked for. It is NaN for a meter of which no day is known."""
        return self.days.expected_where(is_asked, self.use, self.first_usual_day)

    def usual_day(self) -> np.ndarray:
        """Return what to remember of each meter for when these days have left the look-back."""
        usual_day = self.days.usual_day(self.use)
        return np.where(np.isnan(usual_day), self.first_usual_day, usual_day)


def expect(fleet: FleetDays) -> Expectation:
    """Return the fleet's expectation and shortfalls, by following every meter along the fleet's load."""
    panel = fleet.panel()
    measured = np.where(fleet.is_measured[:, panel], fleet.use[:, panel], np.nan)
    load = _load_of(measured, FEWEST_METERS)
    found = _expect_under(load, fleet, panel)
    # In a small fleet, a stuck meter lowers the very load that it is judged by.
    healthy = np.where(np.isnan(load), np.nan, _load_of(np.where(np.isnan(found.use[:, panel]), np.nan, measured), 1))
    is_bent = np.any(np.abs(healthy - load) > _BENT_LOAD * np.fmax(healthy, np.nansum(healthy) / len(load)))
    return _expect_under(healthy, fleet, panel) if len(found.shortfalls) and is_bent else found


def _load_of(measured: np.ndarray, fewest: int) -> np.ndarray:
    return fleet_load(measured, sizes(measured, fleet_load(measured, fewest=fewest)), fewest)


def _expect_under(load: np.ndarray, fleet: FleetDays, panel: np.ndarray) -> Expectation:
    has_fleet = np.count_nonzero(~np.isnan(load)) >= KNOWN_SHARE * np.count_nonzero(~np.isnan(fleet.weather))
    load = load if has_fleet else fleet.weather
    day, known = np.arange(len(load)), np.flatnonzero(~np.isnan(load))
    days = LikeDays(np.interp(day, known, load[known]) if len(known) else np.ones(len(load)), fleet.is_weekend)
    has_no_load = np.searchsorted(known, day - _BRIDGED_DAYS) == np.searchsorted(known, day + _BRIDGED_DAYS, "right")
    is_new = is_first_week(fleet.use, fleet.is_measured) & np.isnan(fleet.usual_day)
    is_trusted = fleet.is_accepted | has_no_load[:, None] | is_new
    usual_day = np.where(np.isnan(fleet.usual_day), days.first_usual_day(fleet.use), fleet.usual_day).astype(np.float32)

    def follow(meters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grids = (grid.take(meters, axis=-1) for grid in (fleet.use, fleet.is_measured, is_trusted, usual_day))
        low, is_short = find_low_stretches(days, *grids)
        low["meter"] = meters[low["meter"]]
        return low, is_short

    blocks = np.array_split(np.arange(len(fleet.lots)), len(fleet.lots) // _BLOCK_METERS + 1)
    low, is_short = map(np.concatenate, zip(*map_threaded(follow, blocks), strict=True))
    short = low[is_short]
    is_excused = is_common(days, short, low, panel)
    # What others did too was real use, so a meter that is short again is followed anew, and learns from it.
    again = np.intersect1d(short["meter"][is_excused], short["meter"][~is_excused])
    for meter, first, end, *_ in short[is_excused].tolist():
        is_trusted[first:end, meter] = True
    anew = np.compress(*follow(again)[::-1]) if len(again) else short[:0]
    kept = short[~is_excused & ~np.isin(short["meter"], again)]
    shortfalls, use = np.append(kept, anew[~is_common(days, anew, low, panel)]), fleet.use.copy()
    for meter, first, end, *_ in shortfalls.tolist():
        use[first:end, meter] = np.nan
    return Expectation(days, use, usual_day, shortfalls)
