"""A meter's outline is its series with the uneventful stretches summed up. It is all that the judge sees.

A *point* is a value that the register showed, with the steps that led to it from the point before. Around a fall or a
leap each value is a point. Elsewhere one point stands for up to a fortnight. Interval values are points too, with a
use and without a value.
"""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.compiled import compiled, part
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import LONG_AGO, Record
from heat_rollups.core.time.spans import DAY

# How the step to a point is marked. A meter goes to the judge if it has a mark from LEAP on.
ORDINARY = 0
BURST = 1  # faster than the meter's top pace, but too small to matter unless the register falls back
FIRST = 2  # no step: the series begins here, or changes between registers and interval values
LEAP = 3
FALL = 4
NEW_METER = 5  # by its serial, or by a ruling
MISSING = 6  # no step, and no interval value covers the time since the point before
IGNORED = 7  # it stands for readings that have been ignored for good

POINT = np.dtype(
    [
        ("since", "<i8"),  # when the value was first read
        ("until", "<i8"),  # and last
        ("value", "<f8"),  # NaN for an interval value
        ("used", "<f8"),  # the rise from the point before
        ("days", "<f4"),  # since that point was first read
        ("top", "<f4"),  # the pace of the fastest step, in units a day
        ("pause", "<f4"),  # the longest that the register stood before a step, in days
        ("changes", "<i4"),
        ("readings", "<i4"),
        ("mark", "i1"),
        ("form", "i1"),  # of its last step
        ("is_smooth", "?"),  # its last step lies inside a smooth hour
        ("is_real", "?"),  # a `real` line names an instant in that step
        ("is_kept", "?"),  # it lies so near a mark that it is never summed up with the next
    ]
)

# What the screen knows of a meter apart from its points. A pair is for this fortnight and the one before.
STATE = np.dtype(
    [
        ("heard_at", "<i8"),  # the latest usable reading; until there is one, the first of any sort
        ("register_at", "<i8"),  # the latest reading of a register
        ("shown", "<f8"),  # and its value, which jitter may leave a tick under the last point's
        ("serial", "<f8"),
        ("unusable_from", "<i8"),  # the values since `heard_at` that cannot be a register
        ("unusable_until", "<i8"),
        ("unusable", "<i4"),
        ("missed_from", "<i8"),  # the start of the outage that a backlog may follow
        ("missed", "<f4"),  # and how many days of readings that may yet bring
        ("fortnight", "<i4"),
        ("rulings", "<u8"),  # a hash of those that still bear on it, so that changing one changes the carry
        ("top", "<f4", 2),  # of its ordinary steps since the last fall
        ("top_before_fall", "<f4"),
        ("pause", "<f4", 2),
        ("tick", "<f4", 2),  # the finest difference that its register has shown
        ("intervals", "<f4", limit.WITNESSES),  # in days: the latest steps across an hour's edge
        ("screened", "<i4"),  # how many points have their mark for good
        ("changes", "i1"),  # since the last fall, up to twice TAIL
        ("moves", "i1"),  # ever, up to WITNESSES
        ("has_stood", "i1"),  # for how many more fortnights that is remembered
        ("is_troubled", "?"),  # one of the screened points needs the judge
        ("is_anchored", "?"),  # its first point is not the series' first, and has been accepted
        ("is_retired", "?"),
    ]
)


class Habit(NamedTuple):
    """A Habit is what is usual for a meter at some time. It is all zeros while that is not known."""

    day: float  # its mean use in a day
    top: float  # as in a point
    pause: float
    days: float  # for how long it was watched
    changes: int


def fresh_states(count: int) -> np.ndarray:
    states = np.zeros(count, STATE)
    states["heard_at"] = states["register_at"] = LONG_AGO
    return states


@compiled
def habit_from(points: np.ndarray, first: int, direction: int) -> Habit:
    """Return the habit that a fortnight of ordinary steps shows, going back (-1) or forth (1) from a point."""
    used = days = top = pause = 0.0
    changes, i = 0, first
    while 0 <= i < len(points) and (days * DAY < limit.FORTNIGHT or changes < limit.WITNESSES):
        point = points[i]
        if direction > 0 and point.mark == LEAP and point.value > 2 * points[i - 1].value > 0:
            break  # beyond such a leap the register may count in another unit
        if point.mark <= BURST:
            used, days, changes = used + point.used, days + point.days, changes + point.changes
            top, pause = max(top, point.top), max(pause, point.pause)
        i += direction
    return Habit(used / days if used else 0.0, top, pause, days, changes)


@part
def most_used(habit: Habit, days: float) -> float:
    """Return the most that the meter could well use in this time: its top pace, up to its usual use and a swing.

    A day may swing by as much again. Days even out, so the swing grows as the root of their number.
    """
    whole_days = max(days, 1.0)
    return min(habit.top * days, habit.day * (whole_days + np.sqrt(whole_days)))


@part
def most_between(before: Habit, after: Habit, days: float) -> float:
    """Return `most_used` for the busier side of a step, allowing for a change of season within the step.

    The steps on either side of a seldom-read meter's may both lie in a milder season, which leaves half that doubt.
    """
    until_known = 1.0 if after.changes >= limit.WITNESSES else _season(days)
    busier = max(most_used(before, days), most_used(after, days))
    return max(until_known * most_used(before, days), np.sqrt(unseen_season(before, after, days)) * busier)


@part
def unseen_season(before: Habit, after: Habit, days: float) -> float:
    """Return the factor by which the weather may change a meter's use within a step. It is 1 for short steps."""
    usual_step = max(before.days / max(before.changes, 1), after.days / max(after.changes, 1))
    return _season(min(days, usual_step))


@part
def _season(days: float) -> float:
    return 1 + (days / limit.SEASON_DAYS) ** 2


@part
def top_of(state: Record) -> float:
    """Return the top pace a day of the meter's ordinary steps, in this fortnight and the last."""
    return max(state.top[0], state.top[1])


@part
def tick_of(state: Record) -> float:
    """Return the register's resolution, or 0 until the register has moved often and has also stood still."""
    now, earlier = state.tick
    is_known = state.moves == limit.WITNESSES and state.has_stood > 0
    return is_known * (min(now, earlier) if now and earlier else max(now, earlier))


@part
def add_up(earlier: Record, later: Record) -> None:
    """Make a point stand for the steps of the one before it too."""
    later.used += earlier.used
    later.days += earlier.days
    later.top, later.pause = max(later.top, earlier.top), max(later.pause, earlier.pause)
    later.changes += earlier.changes
    later.readings += earlier.readings
