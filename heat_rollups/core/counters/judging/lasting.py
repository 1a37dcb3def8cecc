"""Doubts that are a state of the register, and not one step. Their stake is the meter's usual use while they last."""

import numpy as np

from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.inputs import MeterRules
from heat_rollups.core.counters.judging.doubts import ruling_on
from heat_rollups.core.counters.judging.step import Anchor
from heat_rollups.core.counters.records import NEVER, CounterSpan, Doubt, Form, Habit, Kind, Ruled
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.core.time.windows import Calendar

_SHORTEST = int(limit.SLACK_DAYS * DAY)  # in less time, a meter's usual use is no stake


def lasting(span: CounterSpan, habit: Habit, doubt: Doubt, rules: MeterRules, *, always: bool = False) -> CounterSpan:
    """The span with its stake, and with the doubt unless the stake is small. A ruling on an instant covers it all."""
    stake, slack = habit.day * (span.end - span.start) / DAY, max(habits.slack(habit), rules.negligible)
    on_an_instant = [each for each in rules.rulings if each.kind == "real" and not each.is_range]
    ruled = Ruled.REAL if ruling_on(on_an_instant, span.start - 1, span.end) else Ruled.NO
    in_doubt = not ruled and (always or stake > slack)
    return span._replace(stake=stake, slack=slack, doubt=doubt if in_doubt else Doubt.NONE, ruled=ruled)


def standstill(
    anchor: Anchor, habit: Habit, readings: int, rules: MeterRules, *, ends_in_a_guess: bool = False
) -> CounterSpan | None:
    """The time for which the register has stood at `anchor`, if that is worth telling. The fleet may yet excuse it.

    Less than a week is a doubt only where no later reading can come in time to settle it.
    """
    start, end, value = anchor.changed_at, anchor.time, anchor.value
    if end - start < _SHORTEST:
        return None
    stood, faded = end - start, habits.faded(habit, NEVER if ends_in_a_guess else end - start)
    mark = CounterSpan(start, end, Kind.STANDSTILL, Form.MARK, value, value, 0.0, start, value, readings, swing=faded)
    if habits.is_standstill(habit, stood):
        return lasting(mark, habit, Doubt.STANDSTILL, rules)
    if ends_in_a_guess:
        is_record = stood > limit.RECORD * habit.pause_h * HOUR and faded < 1
        unsettled_until, is_sudden = end, is_record or (stood >= DAY and faded <= limit.BRISK)
    else:
        unsettled_until = rules.calendar.ceil("month", start) if rules.calendar else NEVER
        is_sudden = habits.is_unusual_pause(habit, stood) and faded <= limit.BRISK
    pause = lasting(mark, habit, Doubt.PAUSE, rules)
    matters = unsettled_until <= end and habit.day * (unsettled_until - start) / DAY > pause.slack
    return pause if is_sudden and matters else None


def may_stand_still(since: np.ndarray, until: np.ndarray, calendar: Calendar | None) -> np.ndarray:
    """A quick sieve for `standstill`: which registers have stood for a week, or since well before a month's end."""
    stands = until - since >= limit.STANDSTILL
    rows = np.flatnonzero((until - since >= _SHORTEST) & ~stands)
    if calendar and len(rows):
        edges = calendar.edges("month", Span(int(since[rows].min()), int(until[rows].max()) + 1))
        stands[rows] = edges[np.searchsorted(edges, since[rows])] <= until[rows]
    return stands
