"""Doubts that are a state of the register, and not one step. Their stake is the meter's usual use while they last."""

from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.doubts import ruling_on
from heat_rollups.core.counters.inputs import MeterRules
from heat_rollups.core.counters.records import NEVER, CounterSpan, Doubt, Form, Habit, Kind, Ruled
from heat_rollups.core.counters.step import Anchor
from heat_rollups.core.time.spans import DAY


def lasting(span: CounterSpan, habit: Habit, doubt: Doubt, rules: MeterRules, *, always: bool = False) -> CounterSpan:
    """The span with its stake, and with the doubt unless the stake is small. A ruling on an instant covers it all."""
    stake, slack = habit.day * (span.end - span.start) / DAY, max(habits.slack(habit), rules.negligible)
    on_an_instant = [each for each in rules.rulings if each.kind == "real" and not each.is_range]
    ruled = Ruled.REAL if ruling_on(on_an_instant, span.start - 1, span.end) else Ruled.NO
    in_doubt = not ruled and (always or stake > slack)
    return span._replace(stake=stake, slack=slack, doubt=doubt if in_doubt else Doubt.NONE, ruled=ruled)


def standstill(
    anchor: Anchor, habit: Habit, readings: int, rules: MeterRules, *, is_replaced: bool = False
) -> CounterSpan | None:
    """The time for which the register has stood at `anchor`, if that is worth telling. The fleet may yet excuse it.

    Less than a week is a doubt only where no later reading can come in time to settle it.
    """
    start, end, value = anchor.changed_at, anchor.time, anchor.value
    is_long = habits.is_standstill(habit, end - start)
    is_sudden = habits.is_unusual_pause(habit, end - start) and habits.faded(habit) <= limit.BRISK
    if not (is_long or is_sudden):
        return None
    mark = CounterSpan(start, end, Kind.STANDSTILL, Form.MARK, value, value, 0.0, start, value, readings)
    mark = mark._replace(swing=habits.faded(habit))
    if is_long:
        return lasting(mark, habit, Doubt.STANDSTILL, rules)
    pause = lasting(mark, habit, Doubt.PAUSE, rules)
    month_end = rules.calendar.ceil("month", start) if rules.calendar else NEVER
    unsettled_until = end if is_replaced else month_end
    matters = unsettled_until <= end and habit.day * (unsettled_until - start) / DAY > pause.slack
    return pause if matters else None
