"""A step as the rules see it, and the questions that they ask of it."""

from collections.abc import Sequence
from typing import NamedTuple

from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.inputs import MeterRules
from heat_rollups.core.counters.judging.pace import leeway_of, unit_factor
from heat_rollups.core.counters.records import CUT_SHORT, NEVER, NO_REGISTER, Break, Doubt, Habit, Joint, Kind, Ruled
from heat_rollups.core.time.spans import DAY, HOUR


class Anchor(NamedTuple):
    """An accepted reading."""

    time: int
    value: float
    changed_at: int  # when that value was first read


class Verdict(NamedTuple):
    kind: Kind  # HELD ignores the new value
    counted: float = 0.0
    anchor: Anchor | None = None  # an earlier reading to count from, which overturns the verdicts since
    stake: float = 0.0  # by which the other story differs
    doubt: Doubt = Doubt.NONE
    ruled: Ruled = Ruled.NO


class Step:
    """From a meter's last accepted reading to the value after a break. Ignored readings may lie between."""

    def __init__(self, to: Break, anchor: Anchor, habit: Habit, joints: Sequence[Joint], rules: MeterRules) -> None:
        """`joints` are the remembered verdicts. The last is HELD while readings are being ignored."""
        self.on_track = anchor.time == to.start
        self.to, self.anchor, self.rules = to, anchor, rules
        self.joints = joints if self.on_track else joints[:-1]
        self._left_at = to.end if self.on_track else joints[-1].span.at
        self.habit = habit  # on the accepted track
        self.after = _habit_after(to)
        self.rise, self.took = to.close - anchor.value, to.end - anchor.time
        # Without a leap to match it, a far higher pace is the heating's start.
        is_far_faster = self.after.day > limit.WILD_PACE * max(24 * habit.pace, habit.busiest) > 0
        is_near = is_far_faster and abs(self.rise) < min(anchor.value, habits.usual_most(self.after, self.took))
        self.has_wild_pace = is_far_faster and not is_near
        self._sides = (habit,) if self.has_wild_pace else (habit, self.after)
        self.is_anything_known = habits.is_known(habit) or habits.is_known(self.after)
        self.is_usual_rise = self._is_usual_rise()

    def most(self, took: int) -> float:
        return max(habits.usual_most(side, took) for side in self._sides)

    def missed(self) -> float:
        """What the meter would have used in this step, had it been busy."""
        return self.most(self.took) / limit.HEADROOM if self.is_anything_known else abs(self.rise)

    def missed_while_idle(self) -> float:
        """What a steady meter would have used while its new level stood still for longer than it ever pauses."""
        stood = 0 if self.is_last() else self.to.next_at - self.to.end
        is_unusual = stood > max(DAY, limit.UNUSUAL_PAUSES * max(self.habit.pause_h, self.habit.interval_h) * HOUR)
        return self.habit.day * stood / DAY if is_unusual and habits.is_steady(self.habit) else 0.0

    def is_credible(self, rise: float, took: int, habit: Habit | None = None) -> bool:
        """By the meter's use on either side."""
        fits_before = habits.is_credible(habit or self.habit, rise, took)
        fits = fits_before or (not self.has_wild_pace and habits.is_credible(self.after, rise, took))
        return fits and habits.is_within_max_rate(self.rules.max_rate, rise, took)

    def stands_out(self, rise: float) -> bool:
        """Whether a rise in a step as long as this one would be a leap, by the meter's use on either side."""
        return any(habits.is_known(side) and not habits.is_credible(side, rise, self.took) for side in self._sides)

    def _is_usual_rise(self) -> bool:
        is_stray_zero = (
            self.anchor.value == 0 and self.took > limit.LONGEST_INTERVAL and not habits.is_known(self.habit)
        )
        if not self.is_anything_known and 0 <= self.rise <= limit.HEADROOM * (self.to.next - self.to.close):
            return True  # it is like the next
        return self._reaches(self.anchor, self.to.end, self.to.close, self.habit) and not (is_stray_zero and self.rise)

    def expected(self, took: int) -> float:
        """The meter's usual use in this time, by the quieter side."""
        return min((side.day for side in self._sides if habits.is_known(side)), default=0.0) * took / DAY

    def shortfall(self, since: Anchor | None = None) -> float:
        """How much less than usual the register has advanced, as it would if it had stepped back for good."""
        since = since or self.anchor
        if not self.is_anything_known:
            return abs(self.to.open - since.value)
        return max(self.expected(self.to.end - since.time) - (self.to.close - since.value), 0.0)

    def surplus(self, since: Anchor) -> float:
        """How much more the register has advanced than cold days could give, as it would if it had leapt meanwhile."""
        days = (self.to.end - since.time) / DAY
        most = max(max(limit.OTHER_PACE * side.day * days, limit.HEADROOM * side.busiest) for side in self._sides)
        return max(self.to.close - since.value - most, 0.0) if most else 0.0

    def day_from_here(self) -> float:
        """The use in a day on the new level, even if a single change is all that shows it."""
        to = self.to
        return self.after.day if habits.is_known(self.after) else (to.next - to.close) * DAY / (to.next_at - to.end)

    def first_use_undone(self, left: Anchor) -> float:
        """What a return to a meter's very first value takes back, if the register had been counting on from it."""
        from_the_start = any(each.span.start == left.time and not habits.is_known(each.habit) for each in self.joints)
        return max(self.to.open - left.value, 0.0) if from_the_start and self.habit.changes >= limit.SURE_AFTER else 0.0

    def is_in_another_unit(self) -> bool:
        return bool(unit_factor(self.anchor.value, self.to.close, leeway_of(self.habit, self.anchor.value, self.took)))

    def is_more_like_a_reset(self) -> bool:
        """Whether the meter's usual use in this step is nearer to its whole new value than to the rise."""
        usual = self.habit.day * self.took / DAY
        return abs(self.to.close - usual) < abs(self.rise - usual)

    def is_more_like_a_dip(self) -> bool:
        """Whether the readings are smoother without the new value than without the one before it."""
        to = self.to
        if not self.comes_back():
            return False
        pace_without_new = (to.next - to.open) / (to.next_at - to.start)
        pace_to_old = (to.open - to.earlier) / (to.start - to.earlier_at)
        pace_without_old = (to.close - to.earlier) / (to.end - to.earlier_at)
        pace_from_new = (to.next - to.close) / (to.next_at - to.end)
        return abs(pace_without_new - pace_to_old) <= abs(pace_without_old - pace_from_new)

    def moved_off_track(self) -> bool:
        """Whether the ignored readings may have been a working register: they changed, or led on to this one."""
        to = self.to
        if self.on_track:
            return False
        leads_on = 0 < to.close - to.open <= habits.usual_most(self.habit, to.end - to.start)
        return (leads_on and to.open > 0) or to.changed_at - self._left_at > DAY

    def is_cut_short(self) -> bool:
        """Whether a fall came before the register could show that it counts on. A first step is not held to that."""
        return bool(self.to.marks & CUT_SHORT) and habits.is_known(self.habit)

    def is_last(self) -> bool:
        """Whether the register has not changed since."""
        return self.to.next_at == NEVER

    def counts_on(self) -> bool:
        """Whether the register goes on from the new value as a working meter would."""
        to = self.to
        if self.is_last() or to.next == NO_REGISTER:
            return not self.is_last()
        rise, took = to.next - to.close, to.next_at - to.end
        rise += self.rules.rollover if rise < 0 < to.next else 0.0
        # Once ordinary steps have followed, the first may have been a draw: no later break would judge the level again.
        draw = limit.DRAW_DAYS * self.after.day * (to.changes_after >= limit.SURE_AFTER)
        at_its_new_pace = habits.is_known(self.after) and habits.is_credible(self.after, rise - draw, took)
        fits = not self.is_anything_known or self.is_credible(rise, took) or at_its_new_pace
        return 0 < rise < float("inf") and fits

    def comes_back(self) -> bool:
        """Whether the very next value is on the accepted track again."""
        to = self.to
        leaps_back = to.next != NO_REGISTER and 2 * abs(to.next - to.close) >= abs(self.rise)
        # Among ignored readings, an ordinary next step may be no break, and then nothing would end the ignoring.
        is_ordinary = (
            not self.on_track and to.next > to.close and self.is_credible(to.next - to.close, to.next_at - to.end)
        )
        return leaps_back and not is_ordinary and self._reaches(self.anchor, to.next_at, to.next, self.habit)

    def returned_to(self) -> Anchor | None:
        """The latest accepted reading before a leap that this one undoes. No return passes a ruling."""
        to, risen, readings = self.to, 0.0, 0
        if to.close == 0 or self.comes_back():
            return None
        for joint in reversed(self.joints):
            span, left = joint.span, Anchor(joint.span.start, joint.span.open, joint.changed_at)
            if span.ruled:
                return None
            leap, readings = span.close - span.open, readings + joint.readings_after
            risen += span.counted
            # A leap that passed for real use is undone only by a fall of about its size, or at once.
            usual = [habits.usual_most(side, span.end - span.start) for side in (joint.habit, self.after)]
            was_leap = leap > max(usual) > 0 or span.kind == Kind.CATCH_UP
            fits_real_use = was_leap and (-self.rise <= 2 * risen or readings <= limit.FEW_READINGS)
            used_in_step = self.expected(self.took) * (leap > 0)
            uncounted = abs(leap) - span.counted * (span.kind != Kind.SUSPECT)
            undoes = leap * self.rise < 0 and 2 * (abs(self.rise) + used_in_step) >= uncounted
            could_be_undone = undoes and span.open >= 0 and (fits_real_use or span.kind in _LEVELS)
            used = min(joint.habit.day, joint.day_after or joint.habit.day) * (to.start - span.end) / DAY
            keeps_pace = to.close - left.value >= limit.RETURN_SHARE * used - habits.slack(joint.habit)
            if could_be_undone and keeps_pace and self._reaches(left, to.end, to.close, joint.habit):
                return left
        return None

    def _reaches(self, anchor: Anchor, time: int, value: float, habit: Habit) -> bool:
        rise = value - anchor.value
        if not self.is_anything_known:
            return 0 <= rise <= max(anchor.value, self.rules.negligible)
        wobble = 0.0 if self.on_track and anchor is self.anchor else habits.jitter(habit, min(time - anchor.time, DAY))
        return rise >= -wobble * (value > 0) and self.is_credible(rise, time - anchor.time, habit)


_LEVELS = (Kind.SWAP, Kind.RESET, Kind.SUSPECT)


def _habit_after(to: Break) -> Habit:
    """One change shows nothing: it could be a leap itself."""
    if to.changes_after < 2:
        return Habit()
    return even_habit(to.used_after, to.seen_after_h, to.changes_after)._replace(interval_h=to.habit.interval_h)


def even_habit(used: float, seen_h: float, changes: int) -> Habit:
    """The habit of a meter of which only its use in some time is known."""
    day = 24 * used / seen_h
    return Habit(day, day, day, pace=day / 24, seen_h=seen_h, changes=min(changes, limit.SURE_AFTER))
