"""Whether the fleet goes on while a register stands still, which tells a stuck meter from the weather."""

import numpy as np

from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import NEVER, Doubt
from heat_rollups.core.tiers.cut.shape import Shape, activity_of, means_between
from heat_rollups.core.time.spans import DAY, HOUR

_WEEK = limit.STANDSTILL


def time_watched(standstills: np.ndarray, until: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The start and the end of the time in which the fleet decides on each of these spans, up to `until`."""
    start = standstills["start"]
    return start - _WEEK, np.minimum(until, start + limit.LONGEST_SHAPED) + _WEEK


def stuck_from(standstills: np.ndarray, shape: Shape, until: np.ndarray | int) -> np.ndarray:
    """For each span, the start of the first week before `until` in which the fleet goes on; NEVER for none.

    A meter that had faded needs a busier fleet to prove it stuck, so one that seizes in summer is found in autumn.
    """
    start, needed = standstills["start"], _activity_needed(standstills, shape)
    end = np.minimum(time_watched(standstills, until)[1] - _WEEK, shape.start + len(shape.load) * HOUR)
    hours = np.arange(len(shape.load) + 1)
    with_others = np.where(shape.meters > 1, shape.activity, np.nan)
    weekly, known = means_between(with_others, hours, np.minimum(hours + _WEEK // HOUR, len(shape.load)))
    weekly[known < limit.SHAPE_KNOWN_SHARE * _WEEK / HOUR] = np.nan
    found, open_rows, week = np.full(len(start), NEVER), np.arange(len(start)), start.copy()
    while len(open_rows := open_rows[week[open_rows] < end[open_rows]]):
        goes_on = weekly[shape.hour_of(week[open_rows])] > needed[open_rows]
        found[open_rows[goes_on]] = week[open_rows[goes_on]]
        open_rows = open_rows[~goes_on]
        week[open_rows] += DAY
    return found


def excuse_standstills(spans: np.ndarray, shape: Shape) -> None:
    """Cut each standstill that is in doubt to the part from which the fleet goes on, or lift its doubt."""
    rows = np.flatnonzero(spans["doubt"] == Doubt.STANDSTILL)
    since = stuck_from(spans[rows], shape, spans["end"][rows])
    spans["doubt"][rows[since == NEVER]] = Doubt.NONE
    rows, since = rows[since != NEVER], since[since != NEVER]
    spans["stake"][rows] *= (spans["end"][rows] - since) / (spans["end"][rows] - spans["start"][rows])
    spans["start"][rows] = since


def _activity_needed(standstills: np.ndarray, shape: Shape) -> np.ndarray:
    """A share of the other meters' activity in the week before. Without that week, any activity will do."""
    start, faded = standstills["start"], standstills["swing"]
    week_before = shape.hour_of(start - _WEEK), shape.hour_of(start)
    activity, meters = (means_between(figure, *week_before)[0] for figure in (shape.activity, _counted(shape)))
    own = activity_of(standstills["stake"] * HOUR / (standstills["end"] - start) * (1 - faded))
    return np.interp(faded, limit.FADED, limit.FLEET_GOES_ON) * np.fmax(activity - own / meters, 0)


def _counted(shape: Shape) -> np.ndarray:
    return np.where(shape.meters > 0, shape.meters, np.nan)
