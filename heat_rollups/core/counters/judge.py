"""The judge finds the cheapest path through a meter's outline.

A path accepts some points and ignores the others. It joins each accepted point to the next by a *link*, which is use,
a catch-up, a rollover, a reset or a swap. Ignoring a point has a cost, and so has a link: a fixed one for its kind, and
more the less likely its energy is for this meter. The cheapest path is the verdict. Another that costs less than
MARGIN more is a *rival*, and the energy by which a rival differs is at stake.
"""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.compiled import compiled, part
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.outline import (
    BURST,
    FALL,
    FIRST,
    IGNORED,
    LEAP,
    MISSING,
    NEW_METER,
    ORDINARY,
    Habit,
    habit_from,
    most_between,
    most_used,
    unseen_season,
)
from heat_rollups.core.counters.records import Kind, Record
from heat_rollups.core.time.spans import DAY

_USE, _CATCH_UP, _ROLLOVER, _RESET, _SWAP = map(int, (Kind.PLAIN, Kind.CATCH_UP, Kind.ROLLOVER, Kind.RESET, Kind.SWAP))
_ORIGINS = 4 * limit.TAIL  # how many earlier points a link may come from; the cheapest are kept
_WAYS = 3  # the most kinds of link between two points

LINK = np.dtype(
    [
        ("origin", "<i8"),  # -1 is the start of the series
        ("target", "<i8"),  # and the number of points its end
        ("kind", "<i8"),
        ("moved_at", "<i8"),  # since when the register had shown the origin's value
        ("cost", "<f8"),
        ("counted", "<f8"),
        ("unseen", "<f8"),  # what the meter would have used besides
        ("stake", "<f8"),
    ]
)


class Meter(NamedTuple):
    """A Meter holds what is known of a meter besides its outline. A limit that is not set is infinite."""

    tick: float
    negligible: float
    max_rate: float
    rollover: float
    is_anchored: bool  # its first point must be accepted


class Setting(NamedTuple):
    """A link is weighed against the meter's habit on each side of it, and the leaps that the meter keeps making."""

    before: Habit
    after: Habit
    draw: Habit
    meter: Meter


@compiled
def judge(points: np.ndarray, meter: Meter) -> tuple[np.ndarray, np.ndarray]:
    """Return the links of the cheapest path in order, and the points marked as that path sees them.

    Readings that a habit was learnt from may turn out to be wrong, and leaps to be use, so the path is sought twice.
    """
    believed = points.copy()
    path: np.ndarray = np.empty(0, LINK)
    for _ in range(2):
        path = _cheapest_path(points, believed, _draw_of(points, path), meter)
        believed = points.copy()
        for link in path:
            if link.target > link.origin + 1:
                for k in range(link.origin + 1, min(link.target + 1, len(points))):
                    believed[k].mark = IGNORED
            elif link.kind == _USE and not link.stake and link.target < len(points):
                mark = points[link.target].mark
                believed[link.target].mark = BURST if mark == LEAP else mark
    return path, believed


@part
def slack_of(before: Habit, after: Habit, meter: Meter) -> float:
    """Return the largest stake that raises no doubt. It goes by the quieter side, whose month is the smaller."""
    is_quieter_after = 0 < after.day < before.day and after.days >= limit.WITNESSES
    day = after.day if is_quieter_after or not before.day else before.day
    return max(limit.SLACK_DAYS * max(day, 2 * meter.tick), meter.negligible)


@compiled
def _draw_of(points: np.ndarray, path: np.ndarray) -> Habit:
    """Return the size and the pace that WITNESSES of the path's leaps reach, as a habit of its own."""
    sizes, paces = np.zeros(limit.WITNESSES), np.zeros(limit.WITNESSES)
    for link in path:
        if link.origin >= 0 and link.target < len(points) and link.kind != _CATCH_UP:
            rise, days = _rise(points, link.origin, link.target), _days(points, link.origin, link.target)
            if points[link.target].mark != ORDINARY and rise / max(days, 1.0) > sizes.min():
                paces[sizes.argmin()], sizes[sizes.argmin()] = rise / days, rise / max(days, 1.0)
    return Habit(sizes.min() / 2, paces.min(), 0.0, 0.0, 0)


@compiled
def _cheapest_path(points: np.ndarray, believed: np.ndarray, draw: Habit, meter: Meter) -> np.ndarray:
    """Find the path. Each array has a place for every point, one for the end, and one at -1 for the start."""
    size = len(points)
    links, count = np.empty((size + 1) * (_ORIGINS + 1) * _WAYS, LINK), 0
    ahead, via, moved_at = np.full(size + 2, np.inf), np.zeros(size + 2, np.int64), np.zeros(size + 2, np.int64)
    ignoring, tally = _running_totals(points)
    habits = [habit_from(believed, i, -1) for i in range(size)]
    origins, ahead[-1] = np.full(_ORIGINS, -1), 0.0
    open_origins = 0 if meter.is_anchored else 1
    for j in range(size + 1):
        is_near_mark = j == size or points[j].mark != ORDINARY or points[j].is_kept
        if j < size and _ends_track(points, j):
            open_origins = 0
        after = habit_from(believed, j + 1, 1) if is_near_mark else habits[j]
        for place in range(-1, open_origins if is_near_mark else 0):
            i = j - 1 if place < 0 else origins[place]
            if (place >= 0 and i == j - 1) or (j < size and points[j].mark == IGNORED):
                continue
            before = habits[i] if i >= 0 else after
            # A far higher pace afterwards is the heating's start only if the register is on its old track.
            left_track = i >= 0 and j < size and (j > i + 1 or points[j].value > 2 * points[i].value)
            is_other_unit = left_track and after.day > limit.WILD * before.day > 0
            setting, first = Setting(before, before if is_other_unit else after, draw, meter), count
            price = ahead[i] + _cost_of_ignoring(points, i, j, ignoring, tally)
            if price < ahead[j] + limit.MARGIN:
                count += _offer_ways(points, i, j, moved_at[i], tally, setting, links[count:])
            for n in range(first, count):
                links[n].cost += price - ahead[i]
                if ahead[i] + links[n].cost < ahead[j]:
                    ahead[j], via[j] = ahead[i] + links[n].cost, n
        if j < size and ahead[j] < np.inf:
            i = links[via[j]].origin
            moved_at[j] = moved_at[i] if i >= 0 and points[i].value == points[j].value else points[j].since
            is_before_mark = points[j].is_kept or (j + 1 < size and points[j + 1].mark != ORDINARY)
            if is_before_mark and points[j].value >= 0:
                open_origins = _admit(origins, open_origins, j, ahead, ignoring)
    return _with_stakes(links[:count], ahead, via)


@part
def _ends_track(points: np.ndarray, j: int) -> bool:
    """Return whether links must stop at point j. None passes over interval values, which have no register."""
    return np.isnan(points[j].value) or (j > 0 and np.isnan(points[j - 1].value))


@part
def _admit(origins: np.ndarray, count: int, new: int, ahead: np.ndarray, ignoring: np.ndarray) -> int:
    """Add a point to the origins, if need be in place of the one from which going on costs most."""
    place = count
    if count == len(origins):
        place = 0
        for other in range(count):
            costs_more = ahead[origins[other]] - ignoring[origins[other] + 1]
            place = other if costs_more > ahead[origins[place]] - ignoring[origins[place] + 1] else place
    origins[place] = new
    return min(count + 1, len(origins))


# The columns of the tally: six counts of marks, then the use and the days of the ordinary steps.
_FALLS, _LEAPS, _NEW_METERS, _RISES, _ORDINARY, _REAL, _USED, _DAYS = range(8)


@compiled
def _running_totals(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each point, the cost of ignoring all the earlier ones, and the tally of those."""
    ignoring, tally = np.zeros(len(points) + 1), np.zeros((len(points) + 1, 8))
    for k, point in enumerate(points):
        mark, is_step = point.mark, k > 0
        cost = min(np.log2(1 + (point.until - point.since) / DAY), limit.NO_RETURN)
        if point.value == 0 or mark == IGNORED:
            # A zero is cheap to ignore, since feeds send it for no value, unless the register counts on from it.
            is_counted_on_from = mark == FALL and k + 1 < len(points) and points[k + 1].mark == ORDINARY
            cost = limit.IGNORE_MORE + limit.IGNORE * is_counted_on_from
        elif mark == ORDINARY:
            cost += limit.IGNORE_MORE * min(np.log2(1 + point.changes), limit.WITNESSES)
        else:
            cost += limit.IGNORE
        ignoring[k + 1] = ignoring[k] + cost
        falls = mark in (FALL, NEW_METER, IGNORED)
        sorts = (falls, mark == LEAP, mark == NEW_METER, mark <= LEAP, mark == ORDINARY, point.is_real)
        for column in range(6):
            tally[k + 1, column] = tally[k, column] + (sorts[column] and is_step)
        tally[k + 1, _USED] = tally[k, _USED] + (point.used if mark == ORDINARY else 0.0)
        tally[k + 1, _DAYS] = tally[k, _DAYS] + (point.days if mark == ORDINARY else 0.0)
    return ignoring, tally


@part
def _cost_of_ignoring(points: np.ndarray, i: int, j: int, ignoring: np.ndarray, tally: np.ndarray) -> float:
    """Return the cost of ignoring the points between i and j, which is infinite if nothing speaks against them."""
    if j == i + 1:
        return 0.0
    cost, first, last = ignoring[j] - ignoring[i + 1], tally[i + 1], tally[min(j + 1, len(points))]
    falls, leaps = last[_FALLS] - first[_FALLS], last[_LEAPS] - first[_LEAPS]
    changes_meter = last[_NEW_METERS] > first[_NEW_METERS]
    # Where a meter's readings end, no return shows that points were wrong. So they must not count on among themselves.
    second, end = tally[i + 2], tally[j]
    net_rises = end[_RISES] - second[_RISES] - (end[_FALLS] - second[_FALLS])
    counts_on = max(net_rises, 1.0 * (end[_ORDINARY] > second[_ORDINARY]))
    if i >= 0 and j < len(points):
        rise, has_stood = _rise(points, i, j), points[i].until > points[i].since
        stands_on = rise == 0 and has_stood  # which no other level would do by chance
        is_lone = (points[i + 1].mark == ORDINARY or (points[j].mark == ORDINARY and rise >= 0)) and not stands_on
        return cost + limit.LONE_RETURN * is_lone + limit.SWAP * counts_on * changes_meter if falls else np.inf
    if not falls + leaps or (i < 0 and j == len(points)):
        return np.inf
    is_ruled = changes_meter or (i >= 0 and last[_REAL] > first[_REAL])
    return cost + limit.NO_RETURN + limit.SWAP * (counts_on + 2 * is_ruled)


@part
def _offer_ways(
    points: np.ndarray, i: int, j: int, moved_at: int, tally: np.ndarray, setting: Setting, room: np.ndarray
) -> int:
    """Write each link that could lead from point i to point j, and return how many there are."""
    before, after, _, meter = setting
    day = before.day or after.day
    if i < 0 or j == len(points):
        first, last = i + 1, j - 1
        shown_for = points[last].until - points[max(i, 0) if j == len(points) else first].until if last >= first else 0
        return _offer(room[0], i, j, moved_at, _USE, 0.0, 0.0, day * shown_for / DAY)
    rise, days, mark = _rise(points, i, j), _days(points, i, j), points[j].mark
    if tally[j + 1, _NEW_METERS] > tally[i + 1, _NEW_METERS]:
        return _offer(room[0], i, j, moved_at, _SWAP, 0.0, 0.0, day * days)
    if j == i + 1 and mark in (ORDINARY, FIRST, MISSING):
        return _offer(room[0], i, j, moved_at, _USE, 0.0, rise, 0.0)
    if j == i + 1 and mark == BURST:
        return _offer(room[0], i, j, moved_at, _USE, _haste(rise, days, setting), rise, 0.0)

    count = _offer(room[0], i, j, moved_at, _SWAP, limit.SWAP, 0.0, day * days)
    if rise >= 0:
        # Any meter may stop for a while, unless the very readings that are ignored show it counting.
        counted_for = tally[j, _DAYS] - tally[i + 1, _DAYS]
        may_have_stopped = counted_for == 0
        shown_day = 0.0 if may_have_stopped else (tally[j, _USED] - tally[i + 1, _USED]) / counted_for
        cost = min(_too_little(rise, days, setting, shown_day), limit.RESET if may_have_stopped else np.inf)
        cost += limit.SWAP * (points[j].value == 0 and not may_have_stopped)  # then the zeros are the glitch
        is_in_a_row = j == i + 1 and (_leaps_on(points, j, i) or _leaps_on(points, j, j + 1))
        cost += min(_too_much(rise, days, setting), limit.LEAP_IN_A_ROW if is_in_a_row else limit.LONE_LEAP)
        count += _offer(room[count], i, j, moved_at, _USE, cost, rise, 0.0)
        stood = (points[i].until - moved_at) / DAY
        if stood and rise and before.changes > 1:
            # Days even out, so the longer the register stood, the better the rise must fit the meter's usual day.
            misfit = limit.MISFIT * np.sqrt(stood + days) * abs(np.log(rise / (day * (stood + days))))
            cost = limit.CATCH_UP + misfit + _too_much(rise, stood + days, setting)
            count += _offer(room[count], i, j, moved_at, _CATCH_UP, cost, rise, 0.0)
        return count
    value = points[j].value
    # That a register should count from zero to just where it was before would be a coincidence.
    cost = limit.RESET + _too_much(value, days, setting) + limit.STEEP * value / (value - rise)
    cost += _haste(value, days, setting)  # twice, since a value beyond the top pace is far likelier another meter's
    count += _offer(room[count], i, j, moved_at, _RESET, cost, value, max(day * days - value, 0.0))
    if 0 <= rise + meter.rollover < np.inf:
        cost = _too_much(rise + meter.rollover, days, setting) + _too_little(rise + meter.rollover, days, setting, 0.0)
        count += _offer(room[count], i, j, moved_at, _ROLLOVER, cost + limit.IGNORE_MORE, rise + meter.rollover, 0.0)
    return count


@part
def _leaps_on(points: np.ndarray, j: int, other: int) -> bool:
    """Return whether the leap to point j has a leap of a like size beside it, with no pause in between."""
    if other == len(points) or not points[j].mark == points[other].mark == LEAP:
        return False
    return points[max(j, other)].pause == 0 and limit.OUTSIZE * points[other].used > points[j].used


@part
def _offer(link: Record, i: int, j: int, moved_at: int, kind: int, cost: float, counted: float, unseen: float) -> int:
    link.origin, link.target, link.moved_at, link.kind = i, j, moved_at, kind
    link.cost, link.counted, link.unseen, link.stake = cost, counted, unseen, 0.0
    return 1


@part
def _rise(points: np.ndarray, i: int, j: int) -> float:
    return points[j].used if j == i + 1 else points[j].value - points[i].value


@part
def _days(points: np.ndarray, i: int, j: int) -> float:
    return max(points[j].since - points[i].until, 1) / DAY


@part
def _haste(energy: float, days: float, setting: Setting) -> float:
    """Return a small cost for exceeding the top pace, so that the smoother of two readings is believed."""
    before, after, draw, meter = setting
    usual = max(max(before.top, after.top, draw.top) * days * unseen_season(before, after, days), meter.tick)
    return min(np.log(max(energy / usual, 1.0)), limit.MARGIN) if usual else 0.0


@compiled
def _too_much(energy: float, days: float, setting: Setting) -> float:
    """Return the cost of believing that the meter used so much in this time."""
    before, after, draw, meter = setting
    if energy > meter.max_rate * 24 * days + meter.tick:
        return np.inf
    if not (before.day or after.day):
        return limit.SWAP - limit.MARGIN / 2 if energy > max(meter.tick, meter.negligible) else 0.0
    may_be_draw = energy <= limit.DRAW_DAYS * max(before.day, after.day) * max(days, 1.0)
    most = max(most_between(before, after, days), most_used(draw, days) * may_be_draw)
    record_day = (limit.LEEWAY - 1) * most / max(days, 1.0)
    allowed = most + record_day + meter.tick + slack_of(before, after, meter) * min(before.days + after.days, 1.0)
    return _haste(energy, days, setting) + limit.STEEP * np.log(max(energy / allowed, 1.0))


@part
def _too_little(energy: float, days: float, setting: Setting, shown_day: float) -> float:
    """Return the cost of believing that the meter used so little in this time.

    `shown_day` is the daily use that the ignored readings show. If that is usual for the meter, it is believed.
    """
    before, after, _, meter = setting
    least = min(before.day, after.day or before.day) * max(days - before.pause, 0.0) / limit.LEEWAY
    if shown_day <= limit.HEADROOM * max(before.day, after.day):
        least = max(least, shown_day * days)
    shortfall = least / (energy + slack_of(before, after, meter)) if least else 1.0
    return limit.STEEP * np.log(max(shortfall, 1.0))


@compiled
def _with_stakes(links: np.ndarray, ahead: np.ndarray, via: np.ndarray) -> np.ndarray:
    """Return the cheapest path's links, each with the most energy by which a rival that avoids it differs.

    `ahead` is the least cost of reaching each point from the start, and `via` the last link on that way.
    """
    end = len(ahead) - 2
    chosen, place = np.full(end + 2, -1), end
    while place >= 0:
        chosen[place], place = via[place], links[via[place]].origin
    is_on_path = chosen >= 0
    is_on_path[-1] = True

    # For each point: the energy on the cheapest way to it, and where that way left the path. Then the same onward.
    so_far, left_at = np.zeros(end + 2), np.arange(end + 2)
    left_at[-1] = -1
    for j in range(end + 1):
        if ahead[j] < np.inf:
            link = links[via[j]]
            so_far[j] = so_far[link.origin] + link.counted + link.unseen
            left_at[j] = j if is_on_path[j] else left_at[link.origin]
    behind, onward, rejoins_at = np.full(end + 2, np.inf), np.zeros(end + 2), np.arange(end + 2)
    behind[end] = 0.0
    for link in links[::-1]:
        i, j = link.origin, link.target
        if link.cost + behind[j] < behind[i]:
            behind[i] = link.cost + behind[j]
            onward[i] = so_far[end] - so_far[i] if is_on_path[i] else onward[j] + link.counted + link.unseen
            rejoins_at[i] = i if is_on_path[i] else rejoins_at[j]

    stakes = np.zeros(end + 1)
    for link in links:
        i, j = link.origin, link.target
        if ahead[i] + link.cost + behind[j] < ahead[end] + limit.MARGIN:
            difference = abs(so_far[i] + link.counted + link.unseen + onward[j] - so_far[end])
            for k in range(left_at[i] + 1, rejoins_at[j] + 1):
                stakes[k] = max(stakes[k], difference)
    path = links[chosen[chosen >= 0]]
    for link in path:
        link.stake = stakes[link.target]
    return path
