"""Whether a register's new level counts as its old one did, or is in another unit or another meter's."""

from math import log

from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import CounterSpan, Habit
from heat_rollups.core.time.spans import HOUR

_DECIMAL_SHIFTS = (10, 100, 1000, 1e6)
_JOULES_PER_WATT_HOUR = (3.6e-6, 3.6e-3, 3.6, 3600)  # with any two prefixes
UNIT_FACTORS = tuple(way for each in _DECIMAL_SHIFTS + _JOULES_PER_WATT_HOUR for way in (each, 1 / each))


def unit_factor(before: float, after: float, leeway: float) -> float | None:
    """What another unit has multiplied the register by, if it has meanwhile risen by at most this share of itself."""
    if not (before > 0 and after > 0 and leeway <= limit.UNIT_LEEWAY):
        return None
    rises = ((after / factor / before - 1, factor) for factor in UNIT_FACTORS)
    return next(
        (factor for rise, factor in rises if -limit.UNIT_ROUNDING <= rise <= leeway + limit.UNIT_ROUNDING), None
    )


def leeway_of(habit: Habit, before: float, took: int) -> float:
    """The share of itself by which a register may rise in a step."""
    return habits.usual_most(habit, took) / before if habits.is_known(habit) and before > 0 else limit.SURE_LEEWAY


def changes_pace(step: CounterSpan, before: Habit, after: Habit, negligible: float) -> bool:
    """Of a guessed reset or swap, by the meter's habit on either side."""
    leeway = leeway_of(before, step.open, step.end - step.start)
    is_comparable = habits.is_known(before) and habits.is_known(after)
    if factor := unit_factor(step.open, step.close, leeway):
        is_like_the_old = is_comparable and 2 * abs(log(after.day / before.day / factor)) > abs(log(factor))
        if leeway <= limit.SURE_LEEWAY or not is_like_the_old:
            return True
    return is_comparable and _differs(before, after, negligible)


def _differs(before: Habit, after: Habit, negligible: float) -> bool:
    """Less than a week is compared with the meter's extremes."""
    if after.changes >= limit.SURE_AFTER and after.day * limit.CRAWLING_PACE < before.day * (1 - before.dip / 1.1):
        return True
    seen_h = min(before.seen_h, after.seen_h)
    whole_week = seen_h * HOUR >= limit.PACE_WATCHED
    lowest, highest = (before.day,) * 2 if whole_week else (before.busiest * (1 - before.dip), before.busiest)
    differs = not lowest / limit.OTHER_PACE <= after.day <= highest * limit.OTHER_PACE
    matters = abs(after.day - before.day) * 30 > negligible
    return seen_h >= limit.PACE_KNOWN_H and differs and matters
