"""This module turns the judge's path into spans, which say what each link counts and whether it is in doubt."""

from collections import defaultdict, namedtuple
from collections.abc import Iterator
from math import isnan, log
from typing import NamedTuple

import numpy as np

from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.inputs import MeterRules
from heat_rollups.core.counters.judge import LINK, Meter, judge, slack_of
from heat_rollups.core.counters.outline import (
    BURST,
    FIRST,
    IGNORED,
    LEAP,
    MISSING,
    NEW_METER,
    ORDINARY,
    POINT,
    Habit,
    habit_from,
    most_used,
    tick_of,
)
from heat_rollups.core.counters.records import NEVER, NO_REGISTER, CounterSpan, Doubt, Form, Kind, Record, Ruled
from heat_rollups.core.counters.rulings import cut_at_estimates, is_accepted, rulings_on, used_across
from heat_rollups.core.counters.units import SURE_LEEWAY, unit_factor
from heat_rollups.core.time.spans import DAY, HOUR, Span

# Python reads the fields of a tuple many times faster than those of a record.
_Point = namedtuple("_Point", POINT.names or ())  # type: ignore[misc]
_Link = namedtuple("_Link", LINK.names or ())  # type: ignore[misc]
_NEW_LEVELS = (Kind.RESET, Kind.SWAP)


class Series(NamedTuple):
    """A Series is one meter's outline and rules, as far as the meter has been read."""

    points: np.ndarray
    state: Record
    rules: MeterRules
    other_pace: CounterSpan | None  # if that began before the outline, and has not ended
    batch: Span
    retired_at: int = NEVER  # the end of its last hour


class Case:
    """A Case holds a series with its cheapest path, and derives the spans from them."""

    def __init__(self, series: Series) -> None:
        self.series, self.rules, state = series, series.rules, series.state
        self.points: list[Record] = list(map(_Point._make, series.points.tolist()))
        limits = float(self.rules.negligible), float(self.rules.max_rate), float(self.rules.rollover)
        self.meter = Meter(float(tick_of(state)), *limits, bool(state.is_anchored))
        path, self.believed = judge(series.points, self.meter)
        self.links: list[Record] = list(map(_Link._make, path.tolist())) if self.points else []
        # The pace that a register is billed at includes every leap that is counted, even one that has a rival.
        self.billed, uses = self.believed.copy(), path["target"][:-1][path["kind"][:-1] == Kind.PLAIN]
        self.billed["mark"][uses[self.billed["mark"][uses] == LEAP]] = BURST

    def spans(self) -> list[CounterSpan]:
        found: list[CounterSpan] = []
        for link in self.links:
            for span in self._of_link(link):
                # A catch-up reaches back over any glitch while the register stood.
                found = [_marked(each) if each.end > span.start else each for each in found] if _fills(span) else found
                found.append(span)
        found = self._with_other_pace(self._with_doubts_that_add_up(_with_recurring(found)))
        found += self._ending(found)
        return [piece for span in found for piece in cut_at_estimates(span, self.rules.rulings)]

    def settled(self) -> np.ndarray:
        """Return the outline without what lies before its last month, which no later reading can then change."""
        points, size = self.series.points, len(self.points)
        month = self.rules.calendar.floor("month", self.points[-1].until)
        old = size // 2 if size >= limit.MOST_POINTS else int(np.searchsorted(points["until"], month, "right"))
        old = min(old, size - 2 * limit.TAIL)
        anchor = max((link.target for link in self.links if link.target < old), default=-1)
        kept = points[max(anchor, 0) :].copy()
        if anchor > 0:
            habit = habit_from(self.believed, anchor, -1)
            summary = habit.day * habit.days, habit.days, habit.top, habit.pause, habit.changes
            kept[["used", "days", "top", "pause", "changes"]][0] = summary
            kept["mark"][0], self.series.state.is_anchored = ORDINARY, True
        ignored = slice(int(anchor >= 0), old - max(anchor, 0))
        if ignored.stop - ignored.start > limit.MOST_IGNORED:
            together = kept["until"][ignored.stop - 1], kept["readings"][ignored].sum(), IGNORED
            kept[["until", "readings", "mark"]][ignored.start] = together
            kept = np.delete(kept, slice(ignored.start + 1, ignored.stop))
        return kept

    def _habits(self, origin: int, target: int) -> tuple[Habit, Habit]:
        """Return the habits before and after a link. Where one is not known, the other stands in."""
        before, after = habit_from(self.believed, origin, -1), habit_from(self.believed, target + 1, 1)
        return before if before.day else after, after if after.day else before

    def _of_link(self, link: Record) -> Iterator[CounterSpan]:
        is_direct = link.target == link.origin + 1
        if link.target == len(self.points):
            yield from () if is_direct else [self._off_track(link)]
        elif link.origin < 0:
            yield from self._opening() if is_direct else [self._false_start(link)]
        elif self.points[link.target].mark == MISSING:
            yield self._missing(link)
        elif not is_direct or self.points[link.target].mark > FIRST:
            yield from self._step(link)

    def _step(self, link: Record) -> Iterator[CounterSpan]:
        origin, target, first = self.points[link.origin], self.points[link.target], self.points[link.origin + 1]
        ignored = sum(point.readings for point in self.points[link.origin + 1 : link.target])
        before, after = self._habits(link.origin, link.target)
        span = CounterSpan(origin.until, target.since, link.kind, self._form_of(link), origin.value, target.value)
        span = span._replace(counted=link.counted, at=target.since, shown=target.value, readings=1, stake=link.stake)
        glitch = span._replace(kind=Kind.GLITCH, at=first.since, shown=first.value, readings=ignored)
        if link.kind == Kind.CATCH_UP:
            span = span._replace(start=link.moved_at, form=self._form(link.moved_at, target.since), at=link.moved_at)
            span = span._replace(shown=origin.value, readings=origin.readings)
        if ignored and link.kind != Kind.PLAIN:
            last = self.points[link.target - 1]
            yield _marked(glitch)._replace(end=last.until, counted=0.0, stake=0.0)
        span = self._weighed(glitch if ignored and link.kind == Kind.PLAIN else span, link, before, after)
        if span.kind != Kind.PLAIN:
            yield _without_registers(span) if isnan(target.value) else span

    def _weighed(self, span: CounterSpan, link: Record, before: Habit, after: Habit) -> CounterSpan:
        """Return the span of a link as a ruling has it, or else with its doubt."""
        rulings, rise = self.rules.rulings, span.close - span.open
        rise = self.points[link.target].used if isnan(rise) else rise
        if swaps := rulings_on(rulings, "swap", span.start, span.end) if link.kind == Kind.SWAP else []:
            used = 0.0 if isnan(span.open) else used_across(swaps, span.open, span.close)
            return self._ruled_swap(span, used, link.moved_at, before)
        if any(point.mark == NEW_METER for point in self.points[link.origin + 1 : link.target + 1]):
            return span._replace(stake=0.0)
        is_real = rulings_on(rulings, "real", self.points[link.origin].until, span.end)
        span = self._doubted(span, link, before, after)
        if span.kind == Kind.PLAIN or not is_real:
            return span
        if link.kind in _NEW_LEVELS:
            start = self.points[link.origin].until
            span = span._replace(start=start, form=self._form_of(link), counted=rise if rise > 0 else span.counted)
        return span._replace(doubt=Doubt.NONE, ruled=Ruled.REAL)

    def _doubted(self, span: CounterSpan, link: Record, before: Habit, after: Habit) -> CounterSpan:
        """Give a span its doubt. At a new level, the use that no register has shown is at stake too."""
        slack, doubt = slack_of(before, after, self.meter), Doubt.NONE
        if link.kind in _NEW_LEVELS:
            # A meter is often changed because it has stopped, so a standstill just before is in question too.
            while_it_stood = before.day * (span.start - link.moved_at) / DAY
            at_most = most_used(before, (span.end - span.start) / DAY) - span.counted
            unseen = max(link.unseen + while_it_stood, min(at_most, limit.HEADROOM * link.unseen))
            span = span._replace(stake=max(span.stake, unseen))
            span = span._replace(start=link.moved_at, form=Form.GAP) if while_it_stood > slack else span
            doubt = Doubt.TOO_NEW if self._is_too_new(link) else doubt
        doubt = Doubt.STAKE if span.stake > slack else doubt
        return span._replace(kind=Kind.SUSPECT if doubt and not span.kind else span.kind, slack=slack, doubt=doubt)

    def _is_too_new(self, link: Record) -> bool:
        target, later = self.points[link.target], self.points[link.target + 1 :]
        has_counted_on = sum(point.changes for point in later) >= limit.WITNESSES
        long_enough = DAY * max(1.0, limit.WITNESSES * float(self.series.state.intervals.min()))
        has_had_time = self.points[-1].until - target.since >= long_enough
        return not (has_counted_on or has_had_time or self.series.retired_at != NEVER)

    def _ruled_swap(self, span: CounterSpan, used: float, since: int, habit: Habit) -> CounterSpan:
        """Count what a swap's registers say, unless that is so wild that they must be mistyped or misplaced."""
        most = limit.HEADROOM * most_used(habit, (span.end - since) / DAY) + slack_of(habit, habit, self.meter)
        if 0 <= used <= (limit.WITNESSES * most if habit.day else np.inf):
            return span._replace(counted=used, stake=0.0, ruled=Ruled.SWAP)
        rise = span.close - span.open
        counted = rise if 0 < rise <= most and min(span.open, span.close) >= 0 else 0.0
        return span._replace(kind=Kind.SUSPECT, counted=counted, stake=abs(used), doubt=Doubt.REGISTERS)

    def _form_of(self, link: Record) -> Form:
        """Return how a link's hours are filled. One ignored reading leaves a meter on its schedule, as a missed one."""
        origin, *ignored, target = self.points[link.origin : link.target + 1]
        if not ignored:
            return target.form
        misses_one = sum(point.readings for point in ignored) == 1 and Form.GAP not in (ignored[0].form, target.form)
        return self._form(origin.until, target.since, is_on_schedule=misses_one)

    def _form(self, start: int, end: int, *, is_on_schedule: bool = False) -> Form:
        if end - start > limit.RESOLVES_DAYS:
            return Form.GAP
        return Form.LINE if end - start <= self.rules.max_gap else Form.SLOW if is_on_schedule else Form.GAP

    def _missing(self, link: Record) -> CounterSpan:
        start, end = self.points[link.origin].until, self.points[link.target].since
        before, after = self._habits(link.origin, link.target)
        span = CounterSpan(start, end, Kind.MISSING, Form.MARK, at=start, shown=NO_REGISTER)
        span = span._replace(stake=before.day * (end - start) / DAY, slack=slack_of(before, after, self.meter))
        if is_accepted(self.rules.rulings, start, end):
            return span._replace(ruled=Ruled.REAL)
        is_long_unknown = not before.day and end - start > limit.SLACK_DAYS * DAY
        return span._replace(doubt=Doubt.MISSING) if is_long_unknown else span

    def _opening(self) -> Iterator[CounterSpan]:
        """Yield the span from a swap before a key's first reading, starting at the new meter's opening register."""
        first = self.points[0]
        swaps = rulings_on(self.rules.rulings, "swap", -NEVER, first.since - 1) if first.mark == NEW_METER else []
        for start, register in [(each.start, each.new_open) for each in swaps if each.new_open is not None][-1:]:
            span = self._ruled_end(start, first.since, register, first.value)._replace(at=start, shown=register)
            yield self._ruled_swap(span, first.value - register, start, self._habits(-1, 0)[1])

    def _ruled_end(self, start: int, end: int, opening: float, close: float) -> CounterSpan:
        """Return the step between a reading and a swap's register, which counts as on a daily meter's schedule."""
        return CounterSpan(start, end, Kind.SWAP, self._form(start, end, is_on_schedule=True), opening, close)

    def _false_start(self, link: Record) -> CounterSpan:
        """Return the span of the ignored values that a series begins with, during which its use is unknown."""
        first, target, habit = self.points[0], self.points[link.target], self._habits(-1, link.target)[1]
        start = first.since - (first.since - self.series.batch.start) % HOUR
        readings = sum(point.readings for point in self.points[: link.target])
        span = CounterSpan(start, target.since, Kind.GLITCH, Form.BLANK, close=target.value, at=first.since)
        unseen = habit.day * (self.points[link.target - 1].until - first.since) / DAY
        span = span._replace(shown=first.value, readings=readings, stake=max(link.stake, unseen))
        if rulings_on(self.rules.rulings, "real", start, target.since):
            return span._replace(ruled=Ruled.REAL)
        is_open = span.stake > slack_of(habit, habit, self.meter) or not habit.day
        return span._replace(doubt=Doubt.STAKE) if is_open else span

    def _off_track(self, link: Record) -> CounterSpan:
        origin, first = self.points[link.origin], self.points[link.origin + 1]
        readings = sum(point.readings for point in self.points[link.origin + 1 :])
        span = CounterSpan(origin.until, self.points[-1].until, Kind.HELD, Form.BLANK, origin.value, at=first.since)
        span = self._lasting(span._replace(shown=first.value, readings=readings), Doubt.OFF_TRACK, link.origin)
        if self.series.retired_at == NEVER:
            return span
        return span._replace(end=max(self.series.retired_at, span.end), kind=span.kind if span.doubt else Kind.GLITCH)

    def _lasting(self, span: CounterSpan, doubt: Doubt, origin: int) -> CounterSpan:
        """Put a state that may go on in doubt, however short it is so far, unless the meter has been retired."""
        habit = habit_from(self.believed, origin, -1)
        span = span._replace(stake=habit.day * (span.end - span.start) / DAY)
        if is_accepted([each for each in self.rules.rulings if not each.is_range], span.start + 1, span.end):
            return span._replace(ruled=Ruled.REAL)
        is_over = self.series.retired_at != NEVER and span.stake <= slack_of(habit, habit, self.meter)
        return span if is_over else span._replace(doubt=doubt)

    def _with_doubts_that_add_up(self, spans: list[CounterSpan]) -> list[CounterSpan]:
        """Doubt the missing values, or new levels, of a month if their stakes together exceed the slack."""
        doubts: dict[int, Doubt] = {Kind.MISSING: Doubt.MISSING, Kind.RESET: Doubt.STAKE, Kind.SWAP: Doubt.STAKE}
        months = defaultdict(list)
        for place, span in enumerate(spans):
            if span.kind in doubts and span.stake and not span.ruled:
                months[self.rules.calendar.floor("month", span.start), doubts[span.kind]].append(place)
        for (_, doubt), places in months.items():
            if sum(spans[place].stake for place in places) > max(spans[place].slack for place in places):
                for place in places:
                    spans[place] = spans[place]._replace(doubt=spans[place].doubt or doubt)
        return spans

    def _with_other_pace(self, spans: list[CounterSpan]) -> list[CounterSpan]:
        """Doubt all that follows a step after which the register counts at another pace, until a meter is changed."""
        state, kinds = self.series.other_pace, (*_NEW_LEVELS, Kind.SUSPECT, Kind.GLITCH)
        for step in [span for span in spans if span.kind in kinds and span.open >= 0 and span.doubt != Doubt.REGISTERS]:
            if state and step.kind in _NEW_LEVELS and not _is_guess(step):
                spans, state = _under(self._drawn_out(state, step.start, step.open), spans), None
            elif not state and _was_weighed(step):
                state = self._other_pace(step)
        return _under(self._drawn_out(state, self.points[-1].until, NO_REGISTER), spans) if state else spans

    def _other_pace(self, step: CounterSpan) -> CounterSpan | None:
        """Return a span, with one day's stake, if the register counts at another pace after this step."""
        target = int(np.searchsorted(self.series.points["since"], step.end))
        before, after = habit_from(self.believed, target - 1, -1), habit_from(self.billed, target + 1, 1)
        may_rise = limit.HEADROOM * most_used(before, (step.end - step.start) / DAY) + self.meter.tick
        leeway = may_rise / step.open if before.day and step.open else SURE_LEEWAY
        factor, ratio = unit_factor(step.open, step.close, leeway), after.day / before.day if before.day else 0.0
        if factor and ratio and leeway > SURE_LEEWAY:
            fits_unit = 2 * abs(log(ratio / factor)) < abs(log(factor))
        else:
            fits_unit = bool(factor and (ratio or step.kind in _NEW_LEVELS))
        # A few days may differ by more than a week does.
        days = min(before.days, after.days, limit.FORTNIGHT / DAY / 2)
        is_known = ratio > 0 and min(before.changes, after.changes) >= limit.WITNESSES
        leeway = limit.LEEWAY ** max((limit.FORTNIGHT / DAY / 2 / days) ** 0.5, 1) if is_known else np.inf
        # No other meter would happen to show just a sliver more than this one.
        is_sliver = 0 < limit.OUTSIZE * (step.close - step.open) < step.open
        is_new_level = (step.kind in _NEW_LEVELS and not is_sliver) or step.close > 2 * step.open > 0
        differs = is_known and is_new_level and not 1 / leeway <= ratio <= leeway
        if not (fits_unit or (differs and abs(after.day - before.day) * 30 > self.meter.negligible)):
            return None
        times = factor if factor and fits_unit else ratio
        span = CounterSpan(step.end, step.end + DAY, Kind.OTHER_PACE, Form.MARK, step.open, step.close, at=step.end)
        span = span._replace(shown=step.close, stake=abs(times - 1) * before.day, doubt=Doubt.PACE)
        # Counted, a far smaller unit would swamp every total that it is part of.
        is_wild = times > limit.DRAW_DAYS
        return span._replace(start=step.start, end=step.start + DAY, form=Form.BLANK) if is_wild else span

    def _drawn_out(self, state: CounterSpan, end: int, close: float) -> CounterSpan:
        """Extend a span of another pace to `end`. Its `slack` keeps one day's stake, for the next extension."""
        daily = state.slack or state.stake
        span = state._replace(end=end, close=close, slack=daily, stake=daily * (end - state.start) / DAY)
        is_real = is_accepted([each for each in self.rules.rulings if not each.is_range], span.start + 1, span.end)
        return span._replace(doubt=Doubt.NONE, ruled=Ruled.REAL) if is_real and span.form == Form.MARK else span

    def _ending(self, found: list[CounterSpan]) -> Iterator[CounterSpan]:
        """Yield the spans after the last usable reading, for unusable readings, a closing swap or retirement."""
        state, ends_at, last = self.series.state, self.series.retired_at, len(self.points) - 1
        time, level = int(state.heard_at), self.points[-1].value if self.points else NO_REGISTER
        level = NO_REGISTER if isnan(level) else level
        if state.unusable:
            span = CounterSpan(time, int(state.unusable_until), Kind.UNUSABLE, Form.MARK, level, shown=NO_REGISTER)
            span = span._replace(at=int(state.unusable_from), readings=int(state.unusable))
            yield self._lasting(span, Doubt.UNUSABLE, last)
        if any(span.form == Form.BLANK and span.end >= time for span in found if span.open >= 0):
            return
        swaps = rulings_on(self.rules.rulings, "swap", time, min(self.series.batch.end - 1, ends_at))
        closings = [(each.start, each.old_close) for each in swaps if each.old_close is not None and level >= 0]
        for end, register in closings[:1]:
            span = self._ruled_end(time, end, level, register)._replace(at=end, shown=register)
            span = self._ruled_swap(span, register - level, time, self._habits(last, last)[0])
            yield span._replace(close=level + span.counted)
            time, level = end, level + span.counted
            if all(each.new_open is None for each in swaps):  # so nothing more is counted, even if the key goes on
                ends_at = min(ends_at, time + (self.series.batch.start - time) % HOUR)
        if time < ends_at < NEVER:
            yield CounterSpan(time, ends_at, Kind.RETIRED, Form.BLANK, level)


def _fills(span: CounterSpan) -> bool:
    return span.form != Form.MARK


def _marked(span: CounterSpan) -> CounterSpan:
    return span._replace(form=Form.MARK)


def _was_weighed(span: CounterSpan) -> bool:
    """Return whether the judge decided a span, which it does unless a ruling or a change of serial has."""
    return not span.ruled and (span.slack > 0 or span.doubt != Doubt.NONE)


def _is_guess(span: CounterSpan) -> bool:
    return span.kind in _NEW_LEVELS and _was_weighed(span)


def _without_registers(span: CounterSpan) -> CounterSpan:
    """Return a span as it is for interval values, where a leap is an excess whether or not it is counted."""
    span = span._replace(open=NO_REGISTER, close=NO_REGISTER, shown=NO_REGISTER)
    if span.kind == Kind.CATCH_UP and not span.doubt:
        return span
    return span._replace(kind=Kind.EXCESS, doubt=Doubt.EXCESS if span.doubt else Doubt.NONE)


def _under(state: CounterSpan, spans: list[CounterSpan]) -> list[CounterSpan]:
    """Add a lasting state to the spans. If it counts nothing, it replaces the spans inside it."""
    outside = (span for span in spans if not (_fills(state) and state.start <= span.start < state.end))
    return [*outside, state]


def _with_recurring(spans: list[CounterSpan]) -> list[CounterSpan]:
    """Doubt new levels that keep coming. Resets from one height at any time of day look like a rollover."""
    guesses = [span for span in spans if _is_guess(span)]
    if len(guesses) < limit.WITNESSES:
        return spans
    heights, largest_step = [span.open for span in guesses], max(span.counted + span.stake for span in guesses)
    from_one_height = max(heights) - min(heights) <= limit.HEADROOM * largest_step
    at_one_time_of_day = len({span.end % DAY // HOUR for span in guesses}) == 1 and guesses[-1].form == Form.LINE
    is_restart = at_one_time_of_day or not any(span.counted for span in guesses)
    wraps = all(span.kind == Kind.RESET for span in guesses) and from_one_height and not is_restart
    doubt = Doubt.ROLLOVER if wraps else Doubt.RECURRING
    return [span._replace(doubt=doubt) if _is_guess(span) else span for span in spans]
