"""One meter's story: its breaks judged in turn, and the spans that follow from the verdicts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.inputs import MeterRules
from heat_rollups.core.counters.judging.agreed import cut_at_estimates
from heat_rollups.core.counters.judging.doubts import GUESSES, as_ruled, doubt_of, ruling_on, slack_of, with_recurring
from heat_rollups.core.counters.judging.lasting import lasting, standstill
from heat_rollups.core.counters.judging.pace import changes_pace
from heat_rollups.core.counters.judging.rules import judge
from heat_rollups.core.counters.judging.step import Anchor, Step, Verdict, even_habit
from heat_rollups.core.counters.records import (
    NEVER,
    NO_REGISTER,
    NO_SPAN,
    RIPE,
    Break,
    CounterSpan,
    Doubt,
    Form,
    Habit,
    Joint,
    Kind,
    Ruled,
)
from heat_rollups.core.counters.sorting import form_of
from heat_rollups.core.time.spans import DAY, HOUR, Span

_NEW_LEVELS = (Kind.SWAP, Kind.RESET)


class Latest(NamedTuple):
    """Where a meter's readings end, as its STATE has it."""

    level: float
    read_at: int
    changed_at: int
    repeats: int
    unusable_from: int
    unusable_until: int
    unusable: int
    habit: Habit
    ends_at: int  # the end of a retired meter's last hour; NEVER for any other
    batch: Span


class Told(NamedTuple):
    joints: list[Joint]  # to remember; the ripe breaks are in them
    closed: list[CounterSpan]  # nothing can change these any more
    open: list[CounterSpan]  # as things stand


def tell(joints: Sequence[Joint], breaks: Sequence[Break], latest: Latest, rules: MeterRules) -> Told:
    """The breaks that are not ripe are judged as if the readings ended here, and will be judged again."""
    story, ripe = _Story(list(joints), rules, latest), sum(bool(each.marks & RIPE) for each in breaks)
    for each in breaks[:ripe]:
        story.take(each)
    story.forget_before(min([latest.changed_at, *(each.end for each in breaks[ripe:])]))
    remembered, closed, story.closed = list(story.joints), story.closed, []
    for each in breaks[ripe:]:
        story.take(each)
    latest_word = {(span.start, span.kind): span for span in (*story.closed, *story.spans())}
    return Told(remembered, _in_pieces(closed, rules), _in_pieces(latest_word.values(), rules))


def _in_pieces(spans: Iterable[CounterSpan], rules: MeterRules) -> list[CounterSpan]:
    return [piece for span in spans for piece in cut_at_estimates(span, rules.rulings)] if rules.rulings else [*spans]


class _Story:
    def __init__(self, joints: list[Joint], rules: MeterRules, latest: Latest) -> None:
        self.joints, self.rules, self.latest = joints, rules, latest
        self.closed: list[CounterSpan] = []

    def take(self, to: Break) -> None:
        self.forget_before(to.end)
        held = self._held()
        habit, known_at = self._habit(to.habit, to.start)
        anchor = Anchor(to.start, to.open, self._standing_since(to.changed_at))
        step = Step(to, _anchor_of(held) if held else anchor, self._with_glitches(habit), self.joints, self.rules)
        verdict = as_ruled(step, judge(step))
        start = verdict.anchor or step.anchor
        overturned = [joint for joint in self.joints if joint.span.end > start.time]
        self.joints = self.joints[: len(self.joints) - len(overturned)]
        if overturned:
            habit, known_at = overturned[0].habit, overturned[0].known_at
        stood = ignored = NO_SPAN
        if verdict.kind in GUESSES:
            stood = standstill(step.anchor, habit, to.repeats * (not held), self.rules, ends_in_a_guess=True) or NO_SPAN
        elif verdict.kind != Kind.CATCH_UP and not held:
            self._end_standstill(anchor, habit, to.repeats)
        if held and verdict.kind not in (Kind.HELD, Kind.GLITCH):
            ignored = held.span._replace(kind=Kind.GLITCH, form=Form.MARK, end=to.start, doubt=Doubt.NONE)
        if verdict.kind == Kind.PLAIN and self.joints and step.rise <= habits.usual_most(habit, step.took):
            # It broke only with a habit learnt since a fall, so there is nothing to remember.
            self.joints[-1] = self.joints[-1]._replace(readings_after=self.joints[-1].readings_after + to.readings)
            return
        span = self._span(step, verdict, start, overturned)
        if verdict.kind == Kind.GLITCH:
            self._watch_on(to)
        is_unproven = verdict.kind in _NEW_LEVELS and not verdict.ruled and step.after.seen_h < limit.PACE_KNOWN_H
        drifts_on = is_unproven and self._is_drifting()
        drifts, after = drifts_on or self._drifts(span, habit, step.after), (step.after.day, step.after.seen_h)
        self.joints.append(Joint(span, start.changed_at, to.readings, *after, known_at, habit, ignored, stood, drifts))
        self.joints = with_recurring(self.joints)

    def forget_before(self, instant: int) -> None:
        """Close the joints that no break from `instant` on can overturn."""
        kept, level_ends_at = [], NEVER
        for age, joint in enumerate(reversed(self.joints)):
            is_recent = joint.span.end >= instant - limit.RETURN_WITHIN and age < limit.REMEMBERED_JOINTS
            if is_recent or joint.span.kind == Kind.HELD or (joint.drifts and level_ends_at == NEVER):
                kept.append(joint)
            else:
                self.closed += self._spans_of(joint, level_ends_at)
            level_ends_at = joint.span.start if joint.span.kind in _NEW_LEVELS and not is_recent else level_ends_at
        self.joints = kept[::-1]

    def spans(self) -> Iterator[CounterSpan]:
        latest, held = self.latest, self._held()
        level_ends_at = latest.read_at
        for joint in reversed(self.joints):
            yield from self._spans_of(joint, level_ends_at)
            level_ends_at = joint.span.start if joint.span.kind in _NEW_LEVELS else level_ends_at
        habit = self._habit(latest.habit, latest.read_at)[0]
        anchor = Anchor(latest.read_at, latest.level, self._standing_since(latest.changed_at))
        if held:
            yield self._still_held(held)
        elif stood := standstill(anchor, habit, latest.repeats, self.rules):
            yield stood
        if latest.unusable:
            yield self._unusable(habit)
        if not held:
            yield from self._ending(habit)

    def _ending(self, habit: Habit) -> Iterator[CounterSpan]:
        """A swap after a key's last reading closes its track, at the register that the old meter showed then."""
        latest = self.latest
        time, level, ends_at = latest.read_at, latest.level, latest.ends_at
        swaps = [each for each in self.rules.rulings if each.old_close is not None]
        swap = ruling_on(swaps, time, min(latest.batch.end - 1, ends_at))
        if swap and swap.old_close is not None and level >= 0:
            used, took = swap.old_close - level, swap.start - time
            span = CounterSpan(time, swap.start, Kind.SWAP, form_of(latest.habit, took, self.rules.max_gap), level)
            span = span._replace(close=swap.old_close, at=swap.start, shown=swap.old_close)
            is_possible = habits.is_credible(habit, used / limit.MISTYPED_REGISTERS, took) or not habits.is_known(habit)
            if used >= 0 and is_possible:
                yield span._replace(counted=used, ruled=Ruled.SWAP)
            else:
                yield span._replace(kind=Kind.SUSPECT, close=level, stake=abs(used), doubt=Doubt.REGISTERS)
            time, level = swap.start, swap.old_close if used >= 0 and is_possible else level
            if swap.new_open is None:  # so nothing more is counted, even if the key goes on
                ends_at = min(ends_at, time + (latest.batch.start - time) % HOUR)
        if time < ends_at < NEVER:
            yield CounterSpan(time, ends_at, Kind.RETIRED, Form.BLANK, level)

    def _began_at_new_level(self, anchor: Anchor) -> bool:
        return any(joint.span.kind in _NEW_LEVELS and joint.span.end == anchor.changed_at for joint in self.joints)

    def _held(self) -> Joint | None:
        return self.joints[-1] if self.joints and self.joints[-1].span.kind == Kind.HELD else None

    def _habit(self, learnt: Habit, now: int) -> tuple[Habit, int]:
        """The habit on the accepted track, and when it was learnt. One learnt since a fall must first catch up."""
        if not self.joints:
            return learnt, now
        last = self.joints[-1]
        off_track = last.span.kind == Kind.HELD or self._is_drifting()
        knows_as_much = learnt.seen_h >= min(last.habit.seen_h, 7 * 24) and learnt.changes >= last.habit.changes
        is_dated = now - last.known_at > limit.RETURN_WITHIN and learnt.seen_h >= limit.PACE_KNOWN_H
        return (last.habit, last.known_at) if off_track or not (knows_as_much or is_dated) else (learnt, now)

    def _with_glitches(self, habit: Habit) -> Habit:
        """The habit, with what was used during recent glitches: a feed may fail just when the load is highest."""
        pace, busiest = habit.pace, habit.busiest
        for span in (joint.span for joint in self.joints if joint.span.kind == Kind.GLITCH and not joint.span.doubt):
            took = span.end - span.start
            pace, busiest = max(pace, span.counted * HOUR / took), max(busiest, span.counted * DAY / max(took, DAY))
        has_grown = (pace, busiest) != (habit.pace, habit.busiest)
        return habit._replace(pace=pace, busiest=busiest) if has_grown and habits.is_known(habit) else habit

    def _standing_since(self, changed_at: int) -> int:
        """A glitch on a register that stands still does not end the standstill."""
        last = self.joints[-1] if self.joints else None
        came_back = last and last.span.kind == Kind.GLITCH and last.span.open == last.span.close
        return last.changed_at if last and came_back and last.span.end == changed_at else changed_at

    def _span(self, step: Step, verdict: Verdict, start: Anchor, overturned: Sequence[Joint]) -> CounterSpan:
        to, took = step.to, step.to.end - start.time
        at, shown, readings = to.end, to.close, 1
        if verdict.kind in (Kind.GLITCH, Kind.HELD) and overturned and start.value != NO_REGISTER:
            at, shown = overturned[0].span.at, overturned[0].span.shown
            readings = sum(joint.readings_after for joint in overturned[:-1]) + _readings_off_track(overturned[-1])
            readings += to.readings * (verdict.kind == Kind.HELD)
        elif verdict.kind in (Kind.GLITCH, Kind.CATCH_UP):
            at, shown, readings = to.changed_at, to.open, to.repeats
        elif verdict.kind == Kind.HELD:
            readings = to.readings
        is_blank = verdict.kind == Kind.HELD or start.value == NO_REGISTER
        form = (
            Form.BLANK
            if is_blank
            else form_of(step.habit if habits.is_known(step.habit) else to.habit, took, self.rules.max_gap)
        )
        form = Form.GAP if verdict.kind == Kind.CATCH_UP and form == Form.SLOW else form
        doubt = doubt_of(step, verdict, NEVER if self.latest.ends_at != NEVER else self.latest.read_at)
        weighed = verdict.stake, slack_of(step), step.habit.swing, doubt, verdict.ruled
        return CounterSpan(
            start.time,
            to.end,
            verdict.kind,
            form,
            start.value,
            to.close,
            verdict.counted,
            at,
            shown,
            readings,
            *weighed,
        )

    def _drifts(self, step: CounterSpan, before: Habit, after: Habit) -> bool:
        return step.kind in _NEW_LEVELS and not step.ruled and changes_pace(step, before, after, self.rules.negligible)

    def _watch_on(self, to: Break) -> None:
        """A glitch has cut short the week in which a new level shows its pace, so the week after it counts too."""
        places = [place for place, joint in enumerate(self.joints) if joint.span.kind in (*_NEW_LEVELS, Kind.ROLLOVER)]
        joint = self.joints[places[-1]] if places else None
        if joint and joint.seen_after_h * HOUR < limit.PACE_WATCHED and to.close + to.used_after > joint.span.close:
            seen_h = (to.end - joint.span.end) / HOUR + to.seen_after_h
            after = even_habit(to.close + to.used_after - joint.span.close, seen_h, to.changes_after)
            self.joints[places[-1]] = joint._replace(
                seen_after_h=seen_h, drifts=self._drifts(joint.span, joint.habit, after)
            )

    def _is_drifting(self) -> bool:
        """Of the level that the register is on now. A return may bring it back to an earlier one."""
        return next((joint.drifts for joint in reversed(self.joints) if joint.span.kind in _NEW_LEVELS), False)

    def _spans_of(self, joint: Joint, level_ends_at: int) -> list[CounterSpan]:
        own = [span for span in (joint.stood, joint.ignored, joint.span) if span.kind not in (Kind.PLAIN, Kind.HELD)]
        return [*own, self._drift(joint, level_ends_at)] if joint.drifts else own

    def _drift(self, joint: Joint, end: int) -> CounterSpan:
        step = joint.span
        mark = CounterSpan(
            step.end, end, Kind.OTHER_PACE, Form.MARK, step.open, step.close, at=step.end, shown=step.close
        )
        return lasting(mark, joint.habit, Doubt.PACE, self.rules, always=True)

    def _still_held(self, held: Joint) -> CounterSpan:
        """What a retired meter showed at its end was a glitch, unless much use may be missing."""
        span = held.span._replace(end=self.latest.read_at, close=NO_REGISTER)
        if self.latest.ends_at == NEVER:
            return lasting(span, held.habit, Doubt(span.doubt), self.rules, always=True)
        span = lasting(span, held.habit, Doubt(span.doubt), self.rules)._replace(end=self.latest.ends_at)
        return span if span.doubt else span._replace(kind=Kind.GLITCH)

    def _end_standstill(self, anchor: Anchor, habit: Habit, readings: int) -> None:
        """A register that counts on was idle, unless it had stood ever since a new level began."""
        if not habits.is_standstill(habit, anchor.time - anchor.changed_at):
            return
        stood = standstill(anchor, habit, readings, self.rules)
        if stood and self._began_at_new_level(anchor):
            self.closed.append(stood)
        elif stood and habits.is_steady(habit):
            self.closed.append(stood._replace(doubt=Doubt.NONE, ruled=Ruled.NO))

    def _unusable(self, habit: Habit) -> CounterSpan:
        latest = self.latest
        mark = CounterSpan(latest.read_at, latest.unusable_until, Kind.UNUSABLE, Form.MARK, latest.level)
        mark = mark._replace(at=latest.unusable_from, shown=NO_REGISTER, readings=latest.unusable)
        return lasting(mark, habit, Doubt.UNUSABLE, self.rules, always=latest.ends_at == NEVER)


def _anchor_of(joint: Joint) -> Anchor:
    return Anchor(joint.span.start, joint.span.open, joint.changed_at)


def _readings_off_track(joint: Joint) -> int:
    return joint.span.readings if joint.span.kind == Kind.HELD else joint.readings_after
