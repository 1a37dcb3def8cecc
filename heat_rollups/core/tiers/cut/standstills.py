"""Whether the fleet goes on while a register stands still, which tells a stuck meter from the weather."""

import numpy as np

from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import NEVER, Doubt
from heat_rollups.core.tiers.cut.shape import Shape, activity_of, means_between
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span, join_spans

_WEEK = limit.STANDSTILL


def weeks_watched(standstills: np.ndarray, within: Span = ALWAYS) -> tuple[np.ndarray, np.ndarray]:
    """For each span, when its first week begins that begins `within`, and the instant before which its last does."""
    start = standstills["start"]
    days_before = -((start - np.maximum(start, within.start)) // DAY)
    return start + days_before * DAY, np.minimum(start + limit.LONGEST_WATCH, within.end)


def weeks_stood(standstills: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `weeks_watched`, up to where each span ends so far."""
    first, until = weeks_watched(standstills)
    return first, np.minimum(until, standstills["end"])


def time_watched(standstills: np.ndarray, first: np.ndarray, until: np.ndarray) -> list[Span]:
    """The time in which the fleet decides on these spans: the week before each, and its weeks from `first` on."""
    start, some = standstills["start"], first < until
    edges = np.hstack([(start[some] - _WEEK, start[some]), (first[some], until[some] + _WEEK)])
    return join_spans(map(Span, *edges.tolist()))


def stuck_from(standstills: np.ndarray, shape: Shape, first: np.ndarray, until: np.ndarray) -> np.ndarray:
    """For each span, the start of the first of its watched weeks in which the fleet goes on; NEVER for none.

    A meter that had faded needs a busier fleet to prove it stuck, so one that seizes in summer is found in autumn.
    """
    needed, end = _activity_needed(standstills, shape), np.minimum(until, shape.start + len(shape.load) * HOUR)
    hours = np.arange(len(shape.load) + 1)
    with_others = np.where(shape.meters > 1, shape.activity, np.nan)
    weekly, known = means_between(with_others, hours, np.minimum(hours + _WEEK // HOUR, len(shape.load)))
    weekly[known < limit.SHAPE_KNOWN_SHARE * _WEEK / HOUR] = np.nan
    found, open_rows, week = np.full(len(first), NEVER), np.arange(len(first)), first.copy()
    while len(open_rows := open_rows[week[open_rows] < end[open_rows]]):
        goes_on = weekly[shape.hour_of(week[open_rows])] > needed[open_rows]
        found[open_rows[goes_on]] = week[open_rows[goes_on]]
        open_rows = open_rows[~goes_on]
        week[open_rows] += DAY
    return found


def excuse_standstills(spans: np.ndarray, shape: Shape) -> None:
    """Cut each standstill that is in doubt to the part from which the fleet goes on, or lift its doubt."""
    rows = np.flatnonzero(spans["doubt"] == Doubt.STANDSTILL)
    since = stuck_from(spans[rows], shape, *weeks_stood(spans[rows]))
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
