"""These compiled loops join up a meter's accepted readings and spans, and read them at the hours' edges."""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.compiled import lean, part
from heat_rollups.core.counters.records import LONG_AGO, NEVER, Form, Kind, Record
from heat_rollups.core.counters.thresholds import RESOLVES_HOURS
from heat_rollups.core.expectation.gaps import Sharing
from heat_rollups.core.tiers.columns import AGREED, LOOSE_CLOSE, LOOSE_OPEN, NEAR_EDGE
from heat_rollups.core.tiers.daily_use import MEAN_LEVEL
from heat_rollups.core.time.spans import HOUR

FIGURES = (
    *("sum", "estimated", "open", "close", "step", "peak", "doubted", "coverage", "unsettled"),
    *("guessed", "shared", "since", "until"),
)
_SUM, _ESTIMATED, _OPEN, _CLOSE, _STEP, _PEAK, _DOUBTED, _COVERAGE, _UNSETTLED = range(9)
_GUESSED, _SHARED, _SINCE, _UNTIL = range(9, len(FIGURES))
TOTALS = ("sum", "estimated", "coverage", "meters", "unsettled")
_MARK, _BLANK, _LINE, _SLOW, _GAP = map(int, (Form.MARK, Form.BLANK, Form.LINE, Form.SLOW, Form.GAP))
_ROLLOVER, _SUSPECT, _ESTIMATE, _ACCEPTED = map(int, (Kind.ROLLOVER, Kind.SUSPECT, Kind.ESTIMATE, Kind.ACCEPTED))
_MISSING = int(Kind.MISSING)
_NOISE = 1e-15  # of a register's size
_ODD = np.uint64(0x9E3779B97F4A7C15)

# One hour of the meter that is being cut.
HOUR_CUT = np.dtype(
    [
        *[(name, "<f8") for name in ("sum", "estimated", "slow", "unmeasured", "open", "close", "shared")],
        *[(name, "<i8") for name in ("covered", "measured", "traced_from", "traced_until")],  # nanoseconds
        *[(name, "<i8") for name in ("since", "until")],  # the first and the last instant on the meter's track
        ("guessed", "i1"),
        *[(name, "?") for name in ("has_row", "counts", "closed", "held", "settled")],
    ],
    align=True,
)
READING = np.dtype([("at", "<i8"), ("value", "<f8")], align=True)


class Ends(NamedTuple):
    """These are the scan's rows. Meter m's are `order[of[m]:of[m + 1]]`. Instants count from the row's hour."""

    order: np.ndarray
    of: np.ndarray
    hour: np.ndarray
    is_row: np.ndarray
    first_at: np.ndarray
    first: np.ndarray
    last_at: np.ndarray
    last: np.ndarray


class Steps(NamedTuple):
    """These are the plain spans or the interval values, found by meter as `Ends` are."""

    order: np.ndarray
    of: np.ndarray
    start: np.ndarray
    end: np.ndarray
    open: np.ndarray
    close: np.ndarray
    counted: np.ndarray
    form: np.ndarray


class OtherSpans(NamedTuple):
    """These are the spans that are no `Steps`, in order, and how each is shared out."""

    spans: np.ndarray
    of: np.ndarray
    sharing: Sharing


class Wanted(NamedTuple):
    """The cut fills in these arrays, apart from those without elements."""

    hours: np.ndarray  # room for one meter's
    readings: np.ndarray  # for its readings
    shares: np.ndarray  # and for the edges of its longest outage
    window_of_hour: np.ndarray
    figures: np.ndarray  # [figure, meter, window]; NaN to begin with
    by_hour: bool  # whether the windows are hours, to which a slow step is an estimate
    row_sums: np.ndarray  # for each of the scan's rows, its hour's sum
    totals: np.ndarray  # [hour, total] of the fleet
    digests: np.ndarray  # for each hour, a hash of its rows
    key_hashes: np.ndarray
    mean_use: np.ndarray  # [meter, day], of its hours that lie in no gap and no doubt; NaN to begin with
    levels: np.ndarray  # [meter, day, hour of the clock], of those hours; NO_LEVEL to begin with
    clock_hour: np.ndarray


@lean
def cut(
    ends: Ends,
    steps: Steps,
    intervals: Steps,
    ruled: OtherSpans,
    start: int,
    first_meter: int,
    end_meter: int,
    wanted: Wanted,
) -> None:
    """Cut these meters' hours from `start` on."""
    hours = wanted.hours
    for m in range(first_meter, end_meter):
        for h in range(len(hours)):
            _clear(hours[h])
        readings = wanted.readings[: _line_up(ends, m, wanted.readings)]
        _trace(hours, start, readings, steps, ruled, wanted.shares, m)
        _add_intervals(hours, start, intervals, ruled, m)
        for i in range(ruled.of[m], ruled.of[m + 1]):
            _hold(hours, start, ruled.spans[i])
        for i in range(ruled.of[m], ruled.of[m + 1]):
            _overrule(hours, start, ruled.spans[i])
        for i in range(ends.of[m], ends.of[m + 1]):
            row = ends.order[i]
            h = (ends.hour[row] - start) // HOUR
            if 0 <= h < len(hours):
                hours[h].has_row |= ends.is_row[row]
                if len(wanted.row_sums):
                    wanted.row_sums[row] = hours[h].sum
        if wanted.figures.size:
            _fold(hours, wanted.window_of_hour, wanted.by_hour, wanted.figures, m)
        if len(wanted.digests):
            _tally(hours, wanted.key_hashes[m], wanted.totals, wanted.digests)
        if wanted.mean_use.size:
            _measure(hours, wanted, m)


@part
def _clear(hour: Record) -> None:
    hour.sum = hour.estimated = hour.slow = hour.unmeasured = hour.shared = 0.0
    hour.since, hour.until, hour.guessed = NEVER, LONG_AGO, 0
    hour.open = hour.close = np.nan
    hour.covered = hour.measured = hour.traced_until = 0
    hour.traced_from = HOUR
    hour.has_row = hour.counts = hour.closed = hour.held = hour.settled = False


@part
def _line_up(ends: Ends, m: int, readings: np.ndarray) -> int:
    """Copy and count the meter's usable readings. They lie far apart, and a short loop fetches many at once."""
    count = 0
    for i in range(ends.of[m], ends.of[m + 1]):
        row = ends.order[i]
        if ends.first[row] >= 0:
            readings[count].at, readings[count].value = ends.hour[row] + ends.first_at[row], ends.first[row]
            count += 1
        if ends.last[row] >= 0:
            readings[count].at, readings[count].value = ends.hour[row] + int(ends.last_at[row]), ends.last[row]
            count += 1
    return count


@part
def _trace(
    hours: np.ndarray, start: int, readings: np.ndarray, steps: Steps, ruled: OtherSpans, room: np.ndarray, m: int
) -> None:
    """Walk along the meter's track. Of what begins at one instant, a verdict comes before a step before a reading."""
    k, s, v = 0, steps.of[m], ruled.of[m]
    at, register = LONG_AGO, -1.0
    while True:
        while k < len(readings) and readings[k].at <= at:
            k += 1
        while s < steps.of[m + 1] and steps.start[steps.order[s]] < at:
            s += 1
        while v < ruled.of[m + 1] and (ruled.spans[v].form == _MARK or ruled.spans[v].start < at):
            v += 1
        reading_at = readings[k].at if k < len(readings) else NEVER
        step_at = steps.start[steps.order[s]] if s < steps.of[m + 1] else NEVER
        verdict_at = ruled.spans[v].start if v < ruled.of[m + 1] else NEVER
        since = min(verdict_at, min(step_at, reading_at))
        if since == NEVER:
            break
        is_verdict, is_step = verdict_at == since, step_at == since
        opening = ruled.spans[v].open if is_verdict else steps.open[steps.order[s]] if is_step else readings[k].value
        _join(hours, start, at, register, since, opening, room[:0])
        at, register = since, opening
        if is_verdict:
            span = ruled.spans[v]
            _fill_verdict(hours, start, span, ruled.sharing, v, room)
            at, register, v = span.end, span.close, v + 1
        elif is_step:
            row = steps.order[s]
            at, register, s = steps.end[row], steps.close[row], s + 1
            _fill(hours, start, since, at, opening, register, register - opening, steps.form[row], room[:0])
        _touch(hours, start, at, register)


@part
def _touch(hours: np.ndarray, start: int, time: int, register: float) -> None:
    h = (time - start) // HOUR
    if register >= 0 and 0 <= h < len(hours):
        hours[h].open = register if np.isnan(hours[h].open) else hours[h].open
        hours[h].close = register
        _reach(hours[h], time, time)


@part
def _reach(hour: Record, since: int, until: int) -> None:
    hour.since, hour.until = min(hour.since, since), max(hour.until, until)


@part
def _join(
    hours: np.ndarray, start: int, since: int, opening: float, until: int, closing: float, evenly: np.ndarray
) -> None:
    """Fill the step between two readings, unless it skips an hour: without a span, that hour has never been read."""
    if opening >= 0 and closing >= 0 and until > since and (until - start) // HOUR - (since - start) // HOUR <= 1:
        _fill(hours, start, since, until, opening, closing, max(closing - opening, 0.0), _LINE, evenly)
    else:
        _touch(hours, start, until, closing)


@part
def _fill(
    hours: np.ndarray,
    start: int,
    since: int,
    until: int,
    opening: float,
    closing: float,
    energy: float,
    form: int,
    shares: np.ndarray,
) -> None:
    """Share a step's energy out: evenly, or by how much of it `shares` has used at each edge of its hours."""
    first, took = (since - start) // HOUR, until - since
    for h in range(max(first, 0), min((until - 1 - start) // HOUR + 1, len(hours))):
        hour, edge = hours[h], start + h * HOUR
        entry, leave = max(since, edge), min(until, edge + HOUR)
        hour.closed |= leave == edge + HOUR
        if form == _BLANK:
            hour.settled = True
            continue
        before = energy * shares[h - first] if len(shares) else energy * (entry - since) / took
        by_then = energy * shares[h - first + 1] if len(shares) else energy * (leave - since) / took
        used = (energy if leave == until else min(by_then, energy)) - min(before, energy)
        if opening >= 0:  # interval values have no register
            hour.open = opening + before if np.isnan(hour.open) else hour.open
            hour.close = closing if leave == until else opening + by_then
            hour.traced_from, hour.traced_until = min(hour.traced_from, entry - edge), leave - edge
        _book(hour, used, leave - entry, form, took)
        _reach(hour, entry, leave)
        if form == _GAP and energy > 0:
            hour.shared = max(hour.shared, energy)
            hour.guessed |= LOOSE_OPEN * (min(edge - since, until - edge) > NEAR_EDGE)
            hour.guessed |= LOOSE_CLOSE * (min(edge + HOUR - since, until - edge - HOUR) > NEAR_EDGE)


@part
def _book(hour: Record, used: float, length: int, form: int, took: int) -> None:
    """Add what a step of `took` has used in `length` of an hour."""
    hour.sum += used
    hour.has_row = hour.counts = True
    hour.estimated += used if form == _GAP else 0.0
    hour.slow += used if form == _SLOW else 0.0
    hour.covered += length if form != _GAP else 0
    if form == _LINE and took <= RESOLVES_HOURS:
        hour.measured += length
    else:
        hour.unmeasured += used


@part
def _add_intervals(hours: np.ndarray, start: int, intervals: Steps, ruled: OtherSpans, m: int) -> None:
    """Add the meter's interval values, but for those whose time a verdict on them has filled."""
    v, end = ruled.of[m], ruled.of[m + 1]
    for row in intervals.order[intervals.of[m] : intervals.of[m + 1]]:
        since, until = intervals.start[row], intervals.end[row]
        while v < end and (ruled.spans[v].form < _LINE or ruled.spans[v].open >= 0 or ruled.spans[v].end <= since):
            v += 1
        if v == end or ruled.spans[v].start >= until:
            _add_interval(hours, start, since, until, intervals.counted[row], intervals.form[row])


@part
def _add_interval(hours: np.ndarray, start: int, since: int, until: int, energy: float, form: int) -> None:
    """Add an interval value for the part of its time that the registers do not cover."""
    for h in range(max((since - start) // HOUR, 0), min((until - 1 - start) // HOUR + 1, len(hours))):
        hour, edge = hours[h], start + h * HOUR
        entry, leave = max(since - edge, 0), min(until - edge, HOUR)
        length = leave - entry - max(min(leave, hour.traced_until) - max(entry, hour.traced_from), 0)
        hour.closed |= leave == HOUR
        _reach(hour, edge + entry, edge + leave)
        if length:
            _book(hour, energy * (length / (until - since)), length, form, until - since)


@part
def _fill_verdict(hours: np.ndarray, start: int, span: Record, sharing: Sharing, v: int, room: np.ndarray) -> None:
    first, last = (span.start - start) // HOUR, (span.end - 1 - start) // HOUR
    if last < 0 or first >= len(hours):
        return
    shares = room[: last - first + 2]
    if sharing.load_of[v] < 0 or not _share_out(span, start + first * HOUR, sharing, v, shares):
        shares = room[:0]
    form = _GAP if span.kind == _SUSPECT and not span.ruled else span.form
    _fill(hours, start, span.start, span.end, span.open, span.close, span.counted, form, shares)
    if span.kind == _ROLLOVER:
        wraps_at = span.open + span.counted - span.close
        for h in range(max(first, 0), min(last + 1, len(hours))):
            hours[h].open -= wraps_at if h > first and hours[h].open >= wraps_at else 0.0
            hours[h].close -= wraps_at if hours[h].close >= wraps_at else 0.0


@part
def _share_out(span: Record, first_edge: int, sharing: Sharing, v: int, shares: np.ndarray) -> bool:
    """Fill in how much of a gap's energy is used by each edge of its hours, unless nothing at all is expected.

    An hour without a load takes that of the one before. So does the last, which is still open when the gap ends.
    """
    count, offset, shares[0] = len(shares) - 1, (first_edge - sharing.start) // HOUR, 0.0
    loads, week = sharing.loads[sharing.load_of[v]], sharing.weeks[sharing.week_of[v]]
    known = 0
    while np.isnan(loads[offset + known]):
        known += 1
    load = loads[offset + known]
    for i in range(count):
        if known < i < count - 1 and not np.isnan(loads[offset + i]):
            load = loads[offset + i]
        edge, expected = first_edge + i * HOUR, load * week[sharing.hour_of_week[offset + i]]
        shares[i + 1] = shares[i] + expected * (min(span.end, edge + HOUR) - max(span.start, edge))
    total = shares[count]
    for i in range(count + 1):
        shares[i] /= total
    return total > 0


@part
def _hold(hours: np.ndarray, start: int, span: Record) -> None:
    if span.doubt:
        for h in range(max((span.start - start) // HOUR, 0), min((span.end - 1 - start) // HOUR + 1, len(hours))):
            hour, of_intervals = hours[h], span.kind >= _MISSING
            hour.held |= not (of_intervals and hour.traced_until - hour.traced_from == HOUR)
            hour.has_row |= of_intervals


@part
def _overrule(hours: np.ndarray, start: int, span: Record) -> None:
    """Apply a range that a person has accepted, or given an estimate for."""
    if span.kind != _ESTIMATE and span.kind != _ACCEPTED and span.kind != _MISSING:
        return
    for h in range(max((span.start - start) // HOUR, 0), min((span.end - 1 - start) // HOUR + 1, len(hours))):
        hour = hours[h]
        if span.kind == _MISSING:
            hour.closed = True  # by a ruling, or else the hour is held
            continue
        hour.held = False
        if span.kind == _ESTIMATE:
            hour.sum = hour.estimated = hour.unmeasured = span.counted
            hour.slow, hour.covered, hour.measured = 0.0, 0, 0
            hour.shared, hour.guessed = 0.0, AGREED
            hour.has_row = hour.counts = hour.closed = True


@part
def _sum_of(hour: Record) -> float:
    """Return an hour's energy, or NaN. Where it is the registers' difference but for noise, return exactly that."""
    if np.isnan(hour.open):
        return hour.sum if hour.counts else np.nan
    advance = hour.close - hour.open
    return advance if abs(hour.sum - advance) <= 8 * _NOISE * hour.close else hour.sum


@part
def _add(total: float, more: float) -> float:
    return more if np.isnan(total) else total + more


@part
def _fold(hours: np.ndarray, window_of_hour: np.ndarray, by_hour: bool, figures: np.ndarray, m: int) -> None:
    """Add a meter's hours up into its windows.

    `unsettled` is NaN for a window without a row, and 2 where nothing at all is said of this counter.
    """
    for h in range(len(hours)):
        hour, own = hours[h], figures[:, m, window_of_hour[h]]
        if not hour.has_row:
            continue
        total, final = _sum_of(hour), hour.closed and not hour.held
        said = hour.settled or hour.held or not np.isnan(total)
        own[_UNSETTLED] = _merge_unsettled(own[_UNSETTLED], (0.0 if final else 1.0) if said else 2.0)
        own[_COVERAGE] = _add(own[_COVERAGE], hour.covered / HOUR)
        if hour.held:
            own[_DOUBTED] = _add(own[_DOUBTED], 0.0 if np.isnan(total) else total)
        if np.isnan(total):
            continue
        estimated = hour.estimated + (hour.slow if by_hour else 0.0)
        own[_SUM] = _add(own[_SUM], total)
        own[_ESTIMATED] = _add(own[_ESTIMATED], total if estimated == hour.sum else min(estimated, total))
        own[_STEP] = _add(own[_STEP], total if np.isnan(hour.open) else total - (hour.close - hour.open))
        if not np.isnan(hour.open):
            own[_STEP] -= 0.0 if np.isnan(own[_CLOSE]) else hour.open - own[_CLOSE]
            own[_OPEN], own[_CLOSE] = hour.open if np.isnan(own[_OPEN]) else own[_OPEN], hour.close
        earlier = hour.guessed & LOOSE_OPEN if np.isnan(own[_GUESSED]) else int(own[_GUESSED]) & ~LOOSE_CLOSE
        own[_GUESSED], own[_SHARED] = earlier | (hour.guessed & ~LOOSE_OPEN), np.fmax(own[_SHARED], hour.shared)
        if hour.since <= hour.until:
            own[_SINCE], own[_UNTIL] = np.fmin(own[_SINCE], hour.since), hour.until
        if hour.measured:
            own[_PEAK] = np.fmax(own[_PEAK], max(total - hour.unmeasured, 0.0))


@part
def _merge_unsettled(window: float, hour: float) -> float:
    return hour if np.isnan(window) or window == hour else 1.0


@part
def _tally(hours: np.ndarray, key_hash: np.uint64, totals: np.ndarray, digests: np.ndarray) -> None:
    for h in range(len(hours)):
        hour = hours[h]
        if not hour.has_row:
            continue
        total, final = _sum_of(hour), hour.closed and not hour.held
        mixed = key_hash + np.uint64(final + 2 * hour.held + 4 * hour.guessed + 32 * hour.covered)
        mixed += np.uint64(hour.since) * _ODD + np.uint64(hour.until)
        estimated = hour.estimated + hour.slow
        for figure in (total, estimated, hour.slow, hour.open, hour.close, hour.unmeasured, hour.shared):
            mixed = (mixed ^ (np.uint64(1) if np.isnan(figure) else np.float64(figure).view(np.uint64))) * _ODD
            mixed ^= mixed >> np.uint64(32)
        digests[h] += mixed
        for place, figure in enumerate((hour.sum, estimated, hour.covered / HOUR, 1.0, 1.0 - final)):
            totals[h, place] += figure


@part
def _measure(hours: np.ndarray, wanted: Wanted, m: int) -> None:
    first, total, count = 0, 0.0, 0
    for last in range(len(hours)):
        day = wanted.window_of_hour[last]
        if _is_reporting(hours[last]):
            total, count = total + hours[last].sum, count + 1
        if last + 1 == len(hours) or wanted.window_of_hour[last + 1] != day:
            wanted.mean_use[m, day] = total / count
            for h in range(first, last + 1):
                if _is_reporting(hours[h]):
                    times_the_mean = hours[h].sum * count / total if total > 0 else 1.0
                    wanted.levels[m, day, wanted.clock_hour[h]] = int(MEAN_LEVEL * np.sqrt(times_the_mean) + 0.5001)
            first, total, count = last + 1, 0.0, 0


@part
def _is_reporting(hour: Record) -> bool:
    return hour.covered == HOUR and not hour.held
