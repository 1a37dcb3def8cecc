"""The compiled pass over each meter's readings: it sorts steps into ordinary ones and breaks, and learns the habit.

It decides nothing about a break, and so never depends on a verdict. Breaks are queued for the rules. Steps that skip
an hour, and jitter, are written as spans at once.
"""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.compiled import lean, part
from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import (
    CUT_SHORT,
    FIRST_MOVE,
    KEPT,
    LEAP,
    LONG_AGO,
    NEVER,
    NEW_SERIAL,
    NO_REGISTER,
    RIPE,
    SURE,
    VOUCHED,
    WATCHED,
    Form,
    Habit,
    Kind,
    Record,
)
from heat_rollups.core.time.spans import DAY, HOUR

_PLAIN, _OUTAGE = int(Kind.PLAIN), int(Kind.OUTAGE)
_WITHDRAWN, _BLANK, _LINE, _SLOW, _GAP = map(int, (Form.WITHDRAWN, Form.BLANK, Form.LINE, Form.SLOW, Form.GAP))
_CHANGES_TO_LAST = 6  # false values seldom keep rising for so long


class Readings(NamedTuple):
    """As CounterReadings. Meter m's are the rows `order[of[m]:of[m + 1]]`."""

    order: np.ndarray
    of: np.ndarray
    time: np.ndarray
    value: np.ndarray
    stands_for: np.ndarray
    smooth: np.ndarray
    ruled_swap: np.ndarray
    serial: np.ndarray


class Sorted(NamedTuple):
    """Room for the pass's results. Meter m's are the records `breaks_of[m]:breaks_of[m + 1]`, and so for spans."""

    breaks: np.ndarray
    breaks_of: np.ndarray
    spans: np.ndarray  # all zeros to begin with
    spans_of: np.ndarray
    stirred: np.ndarray  # whether a meter's queue has changed in a way that the rules could see


@part
def form_of(habit: Habit, took: int, max_gap: int) -> int:
    if took <= max_gap:
        return _LINE
    return _SLOW if took <= 26 * HOUR and habits.is_on_schedule(habit, took) else _GAP


@lean
def sort_steps(
    readings: Readings,
    states: np.ndarray,
    fortnights: np.ndarray,
    queued: np.ndarray,
    queued_of: np.ndarray,
    max_rates: np.ndarray,
    max_gap: int,
    origin: int,
    into: Sorted,
) -> None:
    """Move each meter's state and fortnights past its readings, and add to the breaks that it had queued."""
    breaks, spans = into.breaks, into.spans
    end = written = 0
    for m in range(len(states)):
        state, seen = states[m], fortnights[m]
        into.breaks_of[m], into.spans_of[m], first = end, written, end
        for i in range(queued_of[m], queued_of[m + 1]):
            breaks[end] = queued[i]
            end += 1
        for i in range(readings.of[m], readings.of[m + 1]):
            row = readings.order[i]
            time, value, smooth = readings.time[row], readings.value[row], readings.smooth[row]
            new_serial = _note_serial(state, readings.serial[row], value) if len(readings.serial) else False
            if not 0 <= value < np.inf:
                _note_unusable(state, time, value, readings.stands_for[row])
                continue
            if state.level < 0:
                written += _begin(state, time, value, origin, spans[written])
                continue
            habit = habits.habit_of(state, seen[0], seen[1])
            took, rise = time - state.read_at, value - state.level
            wobble_time = min(took, max(int(habit.interval_h * HOUR), HOUR))  # a silence excuses no larger fall
            drops = (value < state.shown or state.shown < 0) and -rise > habits.jitter(habit, wobble_time)
            falls = new_serial or readings.ruled_swap[row] or drops
            edges = (time - origin) // HOUR - (state.read_at - origin) // HOUR
            is_long, wobbles = edges > 1 or (took > max_gap and not smooth), state.shown < state.level or rise < 0
            if edges and state.first_gap_from:
                written += _review_first_gap(state, took, spans[written], spans[written + 1])
            if (is_long or wobbles) and not falls:
                _write_span(
                    spans[written], state, habit, time, value, _LINE if smooth else form_of(habit, took, max_gap)
                )
                written += 1
            if falls or rise > 0:
                marks = NEW_SERIAL * new_serial
                day = (time - origin) // DAY
                end, stirred = _change(
                    state, seen, habit, breaks, first, end, time, value, day, smooth, falls, marks, max_rates[m]
                )
                into.stirred[m] |= stirred
            else:
                state.repeats += readings.stands_for[row]
            if end > first and not breaks[end - 1].marks & RIPE:
                breaks[end - 1].readings += readings.stands_for[row]
            if edges:
                habits.learn_interval(state, took)
            _note_reading(state, time, value)
    into.breaks_of[len(states)], into.spans_of[len(states)] = end, written


@part
def _note_serial(state: Record, serial: float, value: float) -> bool:
    """Whether it is another than the last."""
    if not (serial > 0 and 0 <= value < np.inf):
        return False
    changed, state.serial = state.serial > 0 and serial != state.serial, serial
    return changed


@part
def _note_unusable(state: Record, time: int, value: float, count: int) -> None:
    if state.read_at == LONG_AGO:
        state.read_at = time
    if not np.isnan(value):
        state.unusable_from = state.unusable_from if state.unusable else time
        state.unusable_until = time
        state.unusable += count


@part
def _note_reading(state: Record, time: int, value: float) -> None:
    state.read_at, state.shown = time, value
    state.unusable_from = state.unusable_until = state.unusable = 0


@part
def _begin(state: Record, time: int, value: float, origin: int, span: Record) -> int:
    """Take the meter's first value. Earlier hours without one are blank; returns how many spans say so."""
    heard_hour = state.read_at - (state.read_at - origin) % HOUR
    was_heard = state.read_at != LONG_AGO and heard_hour + HOUR <= time
    if was_heard:
        span.start, span.end, span.kind, span.form = heard_hour, time, _PLAIN, _BLANK
        span.open, span.close = NO_REGISTER, value
    state.level, state.changed_at, state.repeats, state.earlier = value, time, 1, NO_REGISTER
    _note_reading(state, time, value)
    return int(was_heard)


@part
def _write_span(span: Record, state: Record, habit: Habit, time: int, value: float, form: int) -> None:
    span.start, span.end, span.kind, span.form = state.read_at, time, _PLAIN, form
    span.open, span.close = state.level, max(value, state.level)
    span.counted, span.stake = span.close - span.open, span.close - value
    if form == _GAP:
        state.first_gap_from = state.read_at if span.counted and not state.took1_h else 0
        span.kind, span.at, span.shown = _OUTAGE, state.read_at, value
        span.slack, span.swing = np.float32(habits.slack(habit)), np.float32(habit.swing)


@part
def _review_first_gap(state: Record, took: int, withdrawn: Record, step: Record) -> int:
    """A first step that the second matches was the meter's interval, not an outage. Returns how many spans say so."""
    start, state.first_gap_from = state.first_gap_from, 0
    first_took = state.read_at - start
    if state.earlier_at != start or first_took > min(2 * took, 26 * HOUR):
        return 0
    withdrawn.start, withdrawn.end, withdrawn.kind, withdrawn.form = start, state.read_at, _OUTAGE, _WITHDRAWN
    step.start, step.end, step.kind, step.form = start, state.read_at, _PLAIN, _SLOW
    step.open, step.close, step.counted = state.earlier, state.level, state.level - state.earlier
    return 2


@part
def _change(
    state: Record,
    seen: np.ndarray,
    habit: Habit,
    breaks: np.ndarray,
    first: int,
    end: int,
    time: int,
    value: float,
    day: int,
    smooth: bool,
    falls: bool,
    marks: int,
    max_rate: float,
) -> tuple[int, bool]:
    """Take a step that moves the register. The queue is `breaks[first:end]`; returns its new end, and if it stirred."""
    rise, took, stood = value - state.level, time - state.read_at, state.read_at - state.changed_at
    allowed = habits.is_within_max_rate(max_rate, rise, stood + took)
    catches_up = not smooth and habits.is_catch_up(habit, rise, stood, took)
    usual = not falls and (smooth or catches_up or (allowed and habits.is_surely_credible(habit, rise, took)))
    leaps = not smooth and (not allowed or not habit.changes or rise > habits.usual_most(habit, took))
    may_be_return = state.fell_at == state.changed_at
    pause_ends = catches_up or (habits.is_standstill(habit, stood) and habits.is_steady(habit))
    stirred = end > first and _follow_up(breaks[first:end], time, value, rise, stood + took, smooth, usual, falls)
    if falls or leaps or pause_ends:
        if not (falls or pause_ends):
            marks |= LEAP | (KEPT if state.fell_at else 0) | (FIRST_MOVE if may_be_return else 0)
        _queue(breaks[end], state, habit, time, value, marks)
        end, stirred = end + 1, True
    if falls:
        habits.forget(state, seen)
        state.fell_at = time
    else:
        frozen = stood if catches_up else 0  # was no pause of the meter's own
        habits.learn_step(state, seen, rise, stood - frozen, took + frozen, day, usual, smooth or may_be_return)
    if not (smooth or falls):
        state.fell_at = state.fell_at if time - state.fell_at <= limit.RETURN_WITHIN else 0
        if end > first:
            end, changed = _look_back(breaks, first, end, habits.habit_of(state, seen[0], seen[1]), time, max_rate)
            stirred |= changed
    state.earlier_at, state.earlier = (0, NO_REGISTER) if smooth or falls else (state.read_at, state.level)
    state.level, state.changed_at, state.repeats = value, time, 1
    return end, stirred


@part
def _queue(new: Record, state: Record, habit: Habit, time: int, value: float, marks: int) -> None:
    new.start, new.end, new.open, new.close = state.read_at, time, state.level, value
    new.changed_at, new.repeats, new.earlier_at, new.earlier = (
        state.changed_at,
        state.repeats,
        state.earlier_at,
        state.earlier,
    )
    new.next_at, new.next, new.readings, new.marks = NEVER, NO_REGISTER, 0, marks
    new.used_after, new.seen_after_h, new.changes_after = 0.0, 0.0, 0
    kept = new.habit
    kept.day, kept.busiest, kept.latest, kept.dip, kept.swing, kept.pace = habit[:6]
    kept.second_pace, kept.tick, kept.pause_h, kept.interval_h, kept.seen_h, kept.changes, kept.regular_h = habit[6:]


@part
def _follow_up(
    queue: np.ndarray, time: int, value: float, rise: float, since_change: int, smooth: bool, usual: bool, falls: bool
) -> bool:
    """Tell the queued breaks of a change after them. Returns whether any took note.

    A fall ends what they can learn, and none learns from beyond an unexplained leap, which may be to another unit.
    """
    noted = False
    for i in range(len(queue) - 1, -1, -1):
        each = queue[i]
        if each.marks & RIPE:
            break
        if each.next_at == NEVER:
            each.next_at, each.next, noted = each.end if smooth else time, NO_REGISTER if smooth else value, True
        # A smooth hour counts as a whole, however many of its readings were kept.
        has_shown_pace = each.seen_after_h * HOUR >= limit.PACE_WATCHED and each.changes_after >= limit.SURE_AFTER
        watched = not each.marks & WATCHED and (smooth or not has_shown_pace)
        if not (smooth or watched):
            each.marks |= WATCHED
        if usual and watched:
            each.used_after += rise
            each.seen_after_h += since_change / HOUR
            each.changes_after = _CHANGES_TO_LAST if smooth else min(each.changes_after + 1, _CHANGES_TO_LAST)
            noted = True
        if falls:
            later_changes = each.changes_after + len(queue) - 1 - i  # ordinary ones, and leaps
            each.marks |= RIPE | (CUT_SHORT if later_changes < limit.SURE_AFTER else 0)
        usual &= not _is_unexplained(each)
    return noted


@part
def _look_back(breaks: np.ndarray, first: int, end: int, habit: Habit, time: int, max_rate: float) -> tuple[int, bool]:
    """Weigh the queued leaps against today's habit, and drop those that can matter no more."""
    while first < end and breaks[first].marks & RIPE:
        first += 1
    kept, changed = first, False
    for i in range(end - 1, first - 1, -1):
        each, before = breaks[i], breaks[i].marks
        if each.marks & LEAP and not each.marks & SURE and time - each.end <= limit.HINDSIGHT:
            each.marks = each.marks & ~VOUCHED | _vouch(each, habit, max_rate)
            changed |= each.marks != before
        if _is_unexplained(each):
            break
    for i in range(first, end):
        each = breaks[i]
        rise, took, age = each.close - each.open, each.end - each.start, time - each.end
        is_old = age > limit.RETURN_WITHIN or end - i > limit.QUEUED_BREAKS
        proven = age > DAY and each.changes_after == _CHANGES_TO_LAST and rise <= habits.usual_most(habit, took)
        needless = (proven and not each.marks & FIRST_MOVE) or (is_old and not each.marks & KEPT)
        if each.marks & SURE and needless:
            if kept > first and not breaks[kept - 1].marks & RIPE:
                breaks[kept - 1].readings += each.readings
            changed = True
            continue
        each.marks |= RIPE if is_old else 0
        changed |= is_old
        breaks[kept] = each
        kept += 1
    return kept, changed


@part
def _is_unexplained(each: Record) -> bool:
    """Whether a break is a leap of many days' use that nothing has vouched for."""
    is_large = each.close - each.open > limit.DRAW_DAYS * each.habit.day > 0
    return bool(each.marks & LEAP) and not each.marks & VOUCHED and is_large


@part
def _vouch(leap: Record, habit: Habit, max_rate: float) -> int:
    """The marks that a habit gives a leap. A young one vouches only for now, and for no leap beyond the register."""
    rise, took = leap.close - leap.open, leap.end - leap.start
    from_stray_zero = leap.open == 0 and took > limit.LONGEST_INTERVAL
    allowed = habits.is_within_max_rate(max_rate, rise, leap.end - leap.changed_at)
    # Colder weeks later on show that the meter can use more, but not that it leaps.
    day_then = max(leap.habit.day, 24 * leap.used_after / leap.seen_after_h if leap.seen_after_h else 0.0)
    is_later = leap.marks & WATCHED and 0 < day_then < habit.day
    like = rise * habit.day / day_then if is_later else rise
    seen_twice = like <= min(limit.HEADROOM * habit.second_pace * took / HOUR, limit.DRAW_DAYS * habit.day)
    credible = habits.is_surely_credible(habit, like, took) or (seen_twice and habits.is_on_schedule(habit, took))
    is_its_own_witness = (
        habit.changes < 2 and habit.seen_h > 0 and rise > limit.HEADROOM * habit.day * max(took, HOUR) / DAY
    )
    if from_stray_zero or is_its_own_witness or not (allowed and credible):
        return 0
    if habits.is_sure(habit):
        return VOUCHED | SURE
    return VOUCHED if rise <= leap.open and not leap.marks & KEPT else 0
