"""The screen is a compiled pass that adds each meter's readings to its outline, and marks the unusual steps.

It judges nothing. What needs no judge it writes as spans at once: interval values, long steps and jitter.

A step gets its mark for good when TAIL later values have come, since those may show that it was ordinary.
"""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.compiled import compiled, lean, part
from heat_rollups.core.counters import backlog
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.outline import (
    BURST,
    FALL,
    FIRST,
    LEAP,
    MISSING,
    NEW_METER,
    ORDINARY,
    add_up,
    habit_from,
    most_between,
    most_used,
    tick_of,
    top_of,
)
from heat_rollups.core.counters.records import LONG_AGO, NO_REGISTER, Doubt, Form, Kind, Record
from heat_rollups.core.time.spans import DAY, HOUR

SWAP_RULED, REAL_RULED = 1, 2
_INTERVAL, _PLAIN, _OUTAGE, _OVERLAP, _SCHEDULED = map(
    int, (Kind.INTERVAL, Kind.PLAIN, Kind.OUTAGE, Kind.OVERLAP, Kind.SCHEDULED)
)
_BLANK, _LINE, _SLOW, _GAP = map(int, (Form.BLANK, Form.LINE, Form.SLOW, Form.GAP))
_OVERLAP_DOUBT = int(Doubt.OVERLAP)
_ROUNDING = 1e-12  # of a register, by which two equal rises may differ


class Readings(NamedTuple):
    """These are the columns of CounterReadings. Meter m's readings are the rows `order[of[m]:of[m + 1]]`."""

    order: np.ndarray
    of: np.ndarray
    time: np.ndarray
    value: np.ndarray
    stands_for: np.ndarray
    smooth: np.ndarray
    serial: np.ndarray
    length: np.ndarray
    ruled: np.ndarray  # SWAP_RULED and REAL_RULED, on the reading that ends a ruling's step


class Terms(NamedTuple):
    max_gap: int
    negligible: float
    origin: int  # the start of any hour
    months: np.ndarray  # the starts of those that the batch touches


class Screened(NamedTuple):
    """The pass writes its results here. Meter m's outline is `points[points_of[m]:points_of[m + 1]]`."""

    points: np.ndarray
    points_of: np.ndarray
    spans: np.ndarray
    spans_of: np.ndarray
    reached: np.ndarray  # the place in `order` of the meter's first reading that was not taken
    is_troubled: np.ndarray


@lean
def screen(
    readings: Readings,
    states: np.ndarray,
    outlines: np.ndarray,
    outlines_of: np.ndarray,
    max_rates: np.ndarray,
    terms: Terms,
    is_resumed: bool,
    into: Screened,
) -> None:
    """Move each meter past its readings, or up to where its outline has to be settled first."""
    into.points_of[0] = into.spans_of[0] = 0
    for m in range(len(states)):
        state, points, spans = states[m], into.points[into.points_of[m] :], into.spans[into.spans_of[m] :]
        size, written, i = outlines_of[m + 1] - outlines_of[m], 0, readings.of[m]
        for k in range(size):
            points[k] = outlines[outlines_of[m] + k]
            if k >= state.screened and points[k].mark in (BURST, LEAP):
                points[k].mark = ORDINARY  # that mark was only for the time being
        while i < readings.of[m + 1]:
            row = readings.order[i]
            if not 0 <= readings.value[row] < np.inf:
                _note_unusable(state, readings.time[row], readings.value[row], readings.stands_for[row])
            elif _must_settle(state, size, readings.time[row], terms) and not (is_resumed and i == readings.of[m]):
                break
            else:
                size, written = _take(readings, row, state, points, size, spans, written, max_rates[m], terms)
            i += 1
        top = top_of(state)
        into.is_troubled[m] = state.is_troubled
        for k in range(state.screened, size):
            top = max(top, _mark(points[:size], k, state, top, max_rates[m], terms.negligible))
            into.is_troubled[m] |= points[k].mark >= LEAP
        into.points_of[m + 1], into.spans_of[m + 1] = into.points_of[m] + size, into.spans_of[m] + written
        into.reached[m] = i


@part
def _must_settle(state: Record, size: int, time: int, terms: Terms) -> bool:
    """Return whether to settle first. That happens as a month begins, so that batches make no difference."""
    if not state.is_troubled:
        return False
    month = int(np.searchsorted(terms.months, time, "right")) - 1
    return size >= limit.MOST_POINTS or state.heard_at < terms.months[month]


@part
def _note_unusable(state: Record, time: int, value: float, count: int) -> None:
    if state.heard_at == LONG_AGO:
        state.heard_at = time
    if not np.isnan(value):
        state.unusable_from = state.unusable_from if state.unusable else time
        state.unusable_until = time
        state.unusable += count


@part
def _take(
    readings: Readings,
    row: int,
    state: Record,
    points: np.ndarray,
    size: int,
    spans: np.ndarray,
    written: int,
    max_rate: float,
    terms: Terms,
) -> tuple[int, int]:
    """Take one usable reading, and return the new numbers of points and of spans."""
    time, value = readings.time[row], readings.value[row]
    if len(readings.length) and readings.length[row]:
        grown, written = _take_interval(readings, row, state, points, size, spans, written, terms)
    else:
        size = _drop_intervals(state, points, size, time)
        is_new_meter = _note_meter(readings, row, state)
        is_backlog = not is_new_meter and backlog.continues(state, time, value - state.shown, readings.stands_for[row])
        size = backlog.reopen_outage(state, points, size) if is_backlog else size
        grown, written = _take_register(
            readings, row, state, points, size, spans, written, is_new_meter, is_backlog, terms
        )
        state.register_at, state.shown = time, value
    state.heard_at, state.unusable_from, state.unusable_until, state.unusable = time, 0, 0, 0
    if grown == size:
        return size, written
    written += _note_daily_moves(points[:grown], spans[written:])
    return _move_on(state, points, grown, max_rate, terms.negligible), written


@part
def _drop_intervals(state: Record, points: np.ndarray, size: int, time: int) -> int:
    """Drop the interval values since the last register, if that was read at most a day ago."""
    while time - state.register_at <= limit.RESOLVES_DAYS and np.isnan(points[size - 1].value):
        size -= 1
    state.screened = min(state.screened, size)
    return size


@part
def _note_meter(readings: Readings, row: int, state: Record) -> bool:
    """Keep a reading's serial, and return whether that or a ruling says that the meter is a new one."""
    serial = readings.serial[row] if len(readings.serial) else np.nan
    has_other_serial = serial > 0 and state.serial > 0 and serial != state.serial
    state.serial = serial if serial > 0 else state.serial
    return bool(readings.ruled[row] & SWAP_RULED) or has_other_serial


@part
def _take_register(
    readings: Readings,
    row: int,
    state: Record,
    points: np.ndarray,
    size: int,
    spans: np.ndarray,
    n: int,
    is_new_meter: bool,
    is_backlog: bool,
    terms: Terms,
) -> tuple[int, int]:
    time, value, ruled = readings.time[row], readings.value[row], readings.ruled[row]
    smooth = readings.smooth[row] and not is_backlog
    if not size or np.isnan(points[size - 1].value):
        is_late = size > 0 and time > points[size - 1].until
        _begin(points[size], time, value, MISSING if is_late else NEW_METER if is_new_meter and not size else FIRST)
        first_hour = state.heard_at - (state.heard_at - terms.origin) % HOUR
        if not size and state.heard_at != LONG_AGO and first_hour + HOUR <= time:
            n += _write(spans[n], first_hour, time, _PLAIN, _BLANK, NO_REGISTER, value, 0.0)
        return size + 1, n

    last = points[size - 1]
    since, level, rise = last.until, last.value, value - last.value
    edges = (time - terms.origin) // HOUR - (since - terms.origin) // HOUR
    is_jitter = -rise < limit.LEEWAY * tick_of(state) and -rise < limit.LEEWAY * value
    falls = is_new_meter or (rise < 0 and not is_jitter)
    if is_backlog:
        kind, form = _OUTAGE, _GAP
        n -= n > 0 and spans[n - 1].kind == _OUTAGE and spans[n - 1].start == since  # the longer one replaces it
    else:
        kind, form = (_PLAIN, _LINE) if smooth else _shape_of_step(state, time - since, edges > 0, terms.max_gap)
        backlog.note_step(state, since, time, form != _LINE and not falls)
    if not falls and (edges > 1 or form != _LINE or rise < 0 or state.shown < level):
        n += _write(spans[n], since, time, kind, form, level, max(value, level), max(rise, 0.0))
        spans[n - 1].stake = max(-rise, 0.0)
    if not falls and rise <= 0:
        last.until, state.has_stood = time, 2
        last.readings += readings.stands_for[row]
        return size, n
    new = points[size]
    _begin(new, time, value, NEW_METER if is_new_meter else FALL if falls else ORDINARY)
    _note_step(last, new, rise, form, ruled)
    new.readings, new.is_smooth = readings.stands_for[row], smooth
    new.changes = min(new.readings, limit.TAIL)
    return size + 1, n


@part
def _take_interval(
    readings: Readings, row: int, state: Record, points: np.ndarray, size: int, spans: np.ndarray, n: int, terms: Terms
) -> tuple[int, int]:
    end, length, used = readings.time[row], readings.length[row], readings.value[row]
    start, known_until = end - length, points[size - 1].until if size else end - length
    follows_interval = size > 0 and np.isnan(points[size - 1].value)
    is_gap = min(length, end - state.register_at) > limit.RESOLVES_DAYS
    form = _GAP if is_gap else _LINE if length <= terms.max_gap else _SLOW
    if follows_interval and start < known_until:
        n += _write(spans[n], start, end, _OVERLAP, 0, NO_REGISTER, NO_REGISTER, 0.0)
        spans[n - 1].doubt, spans[n - 1].stake = _OVERLAP_DOUBT, used * (min(known_until, end) - start) / length
    elif size > 1 and points[size - 1].mark == MISSING and start <= points[size - 2].until:
        points[size - 1].mark = FIRST  # it covers the time before a first register
    counts_from = max(start, known_until) if follows_interval or is_gap else start
    if counts_from < end:
        kind = _SCHEDULED if is_gap else _INTERVAL
        n += _write(
            spans[n], counts_from, end, kind, form, NO_REGISTER, NO_REGISTER, used * (end - counts_from) / length
        )
    if end <= known_until:
        return size, n
    if start > known_until or not follows_interval:
        _begin(points[size], max(start, known_until), np.nan, MISSING if start > known_until else FIRST)
        size += 1
    if not used:
        points[size - 1].until, state.has_stood = end, 2
        return size, n
    _begin(points[size], end, np.nan, ORDINARY)
    _note_step(
        points[size - 1], points[size], used * (end - points[size - 1].until) / length, form, readings.ruled[row]
    )
    return size + 1, n


@part
def _shape_of_step(state: Record, took: int, crosses_hours: bool, max_gap: int) -> tuple[int, int]:
    """Return the kind and the form of a step's span by the meter's schedule, and add the step to that."""
    latest, second, third = state.intervals
    usual = max(min(latest, second), min(max(latest, second), third)) if third else max(latest, second)
    if crosses_hours:
        state.intervals[0], state.intervals[1], state.intervals[2] = took / DAY, latest, second
    if took <= max_gap:
        return (_PLAIN, _LINE) if took <= limit.RESOLVES_DAYS else (_SCHEDULED, _GAP)
    if usual and took / DAY > (1 + limit.LEEWAY) * usual:  # so it has missed more than one reading
        return _OUTAGE, _GAP
    return (_PLAIN, _SLOW) if took <= limit.RESOLVES_DAYS else (_SCHEDULED, _GAP)


@part
def _begin(point: Record, time: int, value: float, mark: int) -> None:
    point.since = point.until = time
    point.value, point.mark, point.form, point.readings = value, mark, _LINE, 1
    point.used = point.days = point.top = point.pause = point.changes = 0
    point.is_smooth = point.is_real = point.is_kept = False


@part
def _note_step(last: Record, new: Record, rise: float, form: int, ruled: int) -> None:
    new.used, new.top, new.changes = rise, rise * DAY / (new.since - last.until), 1
    new.days, new.pause = (new.since - last.since) / DAY, (last.until - last.since) / DAY
    new.form, new.is_real = form, bool(ruled & REAL_RULED)


@part
def _write(span: Record, start: int, end: int, kind: int, form: int, opening: float, close: float, used: float) -> int:
    span.start, span.end, span.kind, span.form = start, end, kind, form
    span.open, span.close, span.counted = opening, close, used
    span.at, span.shown = (start, close) if kind > _PLAIN else (0, 0.0)
    span.readings = span.doubt = span.ruled = 0
    span.stake = span.slack = 0.0
    return 1


@part
def _note_daily_moves(points: np.ndarray, spans: np.ndarray) -> int:
    """Write daily spans for a register that moves at one time of day and stands still in between."""
    days = limit.WITNESSES
    for k in range(1, days + 1):
        if k >= len(points) or not _is_daily_move(points[-k - 1], points[-k]):
            return 0
    for k in range(days):
        last, new = points[k - days - 1], points[k - days]
        opening, close = (NO_REGISTER, NO_REGISTER) if np.isnan(new.value) else (last.value, new.value)
        _write(spans[k], last.since, new.since, _SCHEDULED, _SLOW, opening, close, new.used)
    return days


@part
def _is_daily_move(last: Record, new: Record) -> bool:
    """Return whether two values came a day apart, allowing for a change of the clocks or a lost reading."""
    leeway = 2 * limit.RESOLVES_HOURS
    return new.mark == ORDINARY and new.since - last.until < leeway and abs(new.since - last.since - DAY) < leeway


@part
def _move_on(state: Record, points: np.ndarray, size: int, max_rate: float, negligible: float) -> int:
    """Mark and sum up the points that the newest pushes out of the tail, and return the new number of points."""
    new = points[size - 1]
    falls = new.mark == FALL or new.mark == NEW_METER
    for k in range(max(size - limit.TAIL - 1, 0), size if falls else 0):
        points[k].is_kept = True
    for k in range(max(size - limit.TAIL - 1, 0), size):
        new.is_kept |= points[k].mark == FALL or points[k].mark == NEW_METER
    new.is_kept |= np.isnan(new.value) and new.since - state.register_at <= limit.RESOLVES_DAYS
    size = _turn_fortnight(state, points, size)
    _learn_tick(state, points[max(size - 2, 0)], points[size - 1])
    while state.screened < (size if falls else size - limit.TAIL):
        k = state.screened
        top = _mark(points[:size], k, state, top_of(state), max_rate, negligible)
        state.top[0] = max(state.top[0], top)
        state.pause[0] = max(state.pause[0], points[k].pause if top else 0.0)
        state.is_troubled |= points[k].mark >= LEAP
        if k > 1 and _can_add_up(points[k - 1], points[k]):
            add_up(points[k - 1], points[k])
            size -= 1
            for later in range(k - 1, size):
                points[later] = points[later + 1]
        else:
            state.screened += 1
    if falls:
        # What came before a fall may have been in another unit, or noise. So it bounds the pace only if it lasted.
        if state.changes == 2 * limit.TAIL or not state.top_before_fall:
            state.top_before_fall = top_of(state)
        state.top[0] = state.top[1] = state.changes = 0
    elif points[size - 1].changes:
        state.changes = min(state.changes + points[size - 1].changes, 2 * limit.TAIL)
    return size


@part
def _can_add_up(earlier: Record, later: Record) -> bool:
    in_one_fortnight = earlier.since // limit.FORTNIGHT == later.since // limit.FORTNIGHT
    return earlier.mark == later.mark == ORDINARY and in_one_fortnight and not earlier.is_kept


@part
def _turn_fortnight(state: Record, points: np.ndarray, size: int) -> int:
    """Forget the fortnight before the last, and its points too unless the judge needs them."""
    fortnight = points[size - 1].since // limit.FORTNIGHT
    if fortnight == state.fortnight:
        return size
    state.fortnight, state.has_stood = fortnight, max(state.has_stood - 1, 0)
    state.top_before_fall *= not state.top[1]
    for pair in (state.top, state.pause):
        pair[0], pair[1] = 0, pair[0]
    if state.changes == 2 * limit.TAIL:  # or else the glitches of an idle register would pass for its ticks
        state.tick[0], state.tick[1] = 0, state.tick[0]
    old, changes = state.screened, 0
    while old and (changes < limit.WITNESSES or points[old - 1].until // limit.FORTNIGHT >= fortnight - 1):
        old -= 1
        changes += points[old].changes
    if state.is_troubled or not old:
        return size
    for k in range(size - old):
        points[k] = points[k + old]
    state.screened, state.is_anchored = state.screened - old, True
    return size - old


@part
def _learn_tick(state: Record, last: Record, new: Record) -> None:
    state.moves = min(state.moves + (new.used > 0), limit.WITNESSES)
    noise = _ROUNDING * np.fmax(new.value, abs(new.used))
    for difference in (abs(new.used), abs(abs(new.used) - abs(last.used))):
        if difference > noise and (difference < state.tick[0] or not state.tick[0]):
            state.tick[0] = difference


@part
def _mark(points: np.ndarray, k: int, state: Record, top: float, max_rate: float, negligible: float) -> float:
    """Mark the step to point k, given the top pace before it. Return the pace that it teaches, or 0."""
    point = points[k]
    if point.mark == FIRST or point.mark > LEAP:
        return 0.0
    days = (point.since - points[k - 1].until) / DAY
    ends_long_pause = top > 0 and point.pause > limit.LEEWAY * max(state.pause[0], state.pause[1])
    headroom = limit.LEEWAY if ends_long_pause else limit.HEADROOM
    is_a_tick = point.used < limit.LEEWAY * tick_of(state)
    is_usual = point.top <= headroom * top or point.is_smooth or is_a_tick
    is_usual = is_usual or (not ends_long_pause and _has_witnesses(points, k, state, top))
    may_catch_up = point.pause > 0 and point.used <= top * point.days
    may_be_fault = ends_long_pause or may_catch_up or state.top_before_fall > 0
    if point.used > max_rate * 24 * point.days:
        point.mark = LEAP
    elif is_usual and point.form != _GAP:
        point.mark = ORDINARY
    elif (may_be_fault and not is_usual) or not _is_small(points, k, days, negligible, is_usual):
        point.mark = LEAP
    else:
        point.mark = ORDINARY if is_usual else BURST
    return point.top if point.mark == ORDINARY or point.is_real else 0.0


@compiled
def _has_witnesses(points: np.ndarray, k: int, state: Record, top: float) -> bool:
    """Return whether the following steps are about as fast. A meter's first steps need only agree."""
    point, steps, alike = points[k], 0, 0
    for later in points[k : k + limit.TAIL + 1]:
        if later.used > limit.OUTSIZE * point.used and later.used > point.value:
            break  # a leap beyond the register may be to another unit
        if later.mark != FIRST and later.mark <= LEAP:
            steps += later.changes
            alike += later.changes * (limit.HEADROOM * later.top >= point.top)
    if alike >= limit.WITNESSES:
        # A register shows a change of unit by a leap of its own. Interval values do not.
        return not (np.isnan(point.value) and point.top > limit.WILD * top > 0 and state.changes == 2 * limit.TAIL)
    is_sudden = point.since - points[k - 1].until < limit.FORTNIGHT
    outruns_register = is_sudden and point.used > points[k - 1].value and not state.top_before_fall
    outruns_habit = point.top > limit.HEADROOM * state.top_before_fall > 0
    return alike == steps and not (top or outruns_register or outruns_habit)


@compiled
def _is_small(points: np.ndarray, k: int, days: float, negligible: float, is_usual: bool) -> bool:
    """Return whether the meter could have used a step's energy, going by the time around it."""
    before, after = habit_from(points, k - 1, -1), habit_from(points, k + 1, 1)
    day = before.day or after.day
    if not before.day and limit.OUTSIZE * points[k].used < points[k - 1].value:
        return True  # nothing speaks against a first rise that is a sliver of the register
    most = most_between(before, after, days) if is_usual or not before.day else most_used(before, days)
    return points[k].used <= limit.LEEWAY * most + max(limit.SLACK_DAYS * day, negligible) or (is_usual and not day)
