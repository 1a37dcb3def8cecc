"""Lining up each meter's carried points and new readings, with a tight path over what needs no verdict of its own."""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.compiled import compiled
from heat_rollups.core.counters.draws import CHANGES, is_ordinary
from heat_rollups.core.counters.limits import find_ruling
from heat_rollups.core.counters.records import (
    AFTER_ORDINARY,
    AFTER_SILENCE,
    OPENS_RUN,
    POINT,
    SETTLED,
    Record,
    offsets_of,
)
from heat_rollups.core.counters.verdicts import LOOKAHEAD

# Deep inside a stretch of ordinary steps every reading is accepted and no verdict outside can see it.
# These many changes at its head and tail are still judged one by one.
_HEAD = LOOKAHEAD + CHANGES
_TAIL = LOOKAHEAD + CHANGES + 1

_BATCH_READINGS = 500_000


class Groups(NamedTuple):
    """Groups of readings by meter: meter m has groups of[m]:of[m + 1], and group g has rows start[g]:end[g]."""

    of: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def of_meters(self, meters: slice) -> "Groups":
        of = self.of[meters.start : meters.stop + 1]
        return Groups(of - of[0], self.start[of[0] : of[-1]], self.end[of[0] : of[-1]])

    def readings_by_meter(self) -> np.ndarray:
        return np.diff(offsets_of(self.end - self.start)[self.of])


def batches(sizes: np.ndarray) -> list[slice]:
    """Consecutive meters in batches of about equal work, small enough for their points to stay in the cache."""
    ends = np.cumsum(sizes)
    edges = [0, *(np.flatnonzero(np.diff(ends // _BATCH_READINGS)) + 1).tolist(), len(sizes)]
    return [slice(edges[i], edges[i + 1]) for i in range(len(edges) - 1)]


def gather_points(
    time: np.ndarray,
    value: np.ndarray,
    groups: Groups,
    carried: np.ndarray,
    carried_of: np.ndarray,
    states: np.ndarray,
    limits: np.ndarray,
    rulings: np.ndarray,
    origin: int,
    window: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points, each meter's offset into them, and the row that each new one came from.

    Readings are passed over only where that leaves the register known at each edge of origin + k * window.
    """
    most = (groups.end - groups.start).sum() + carried_of[-1] - carried_of[0] + len(states)
    points, points_of, rows = np.empty(most, POINT), np.empty(len(states) + 1, np.int64), np.empty(most, np.int64)
    _gather(time, value, *groups, carried, carried_of, states, limits, rulings, origin, window, points, points_of, rows)
    return points[: points_of[-1]], points_of, rows


@compiled
def _ordinary_until(time: np.ndarray, value: np.ndarray, limits: Record) -> int:
    """If every step of the group is ordinary, the index at which its tail begins. Otherwise 0."""
    max_rate, max_gap = limits.max_rate, limits.max_gap
    ordinary = value[0] > 0
    for i in range(len(time) - 1):
        took = time[i + 1] - time[i]
        ordinary &= is_ordinary(value[i + 1] - value[i], took, max_rate) & (took <= max_gap)
    tail, changes = len(time) - 1, 0
    while ordinary and tail > 0 and changes < _TAIL:
        changes += value[tail] != value[tail - 1]
        tail -= 1
    return tail if ordinary else 0


@compiled
def only_lengthens_run(marks: int, next_marks: int) -> bool:
    """Whether a point can give way to the next: both repeat a value, and both or neither follow a silence."""
    return marks == next_marks and not marks & OPENS_RUN


@compiled
def _gather(
    time: np.ndarray,
    value: np.ndarray,
    groups_of: np.ndarray,
    group_start: np.ndarray,
    group_end: np.ndarray,
    carried: np.ndarray,
    carried_of: np.ndarray,
    states: np.ndarray,
    all_limits: np.ndarray,
    rulings: np.ndarray,
    origin: int,
    window: int,
    points: np.ndarray,
    points_of: np.ndarray,
    source_row: np.ndarray,
) -> None:
    n = 0
    for m in range(len(states)):
        limits = all_limits[m]
        points_of[m] = n
        for i in range(carried_of[m], carried_of[m + 1]):
            points[n] = carried[i]
            n += 1
        first_new = n
        for g in range(groups_of[m], groups_of[m + 1]):
            row, end = group_start[g], group_end[g]
            while end > row and time[end - 1] >= limits.retired_at:
                end -= 1
            if end == row:
                continue
            states[m].heard_at = time[end - 1]
            if n == points_of[m]:
                point = points[n]
                point.time, point.value, point.level, point.counted = time[row], np.nan, np.nan, 0.0
                point.marks, point.verdict, point.event = SETTLED, 0, 0
                n += 1
            previous_time, previous_value = points[n - 1].time, points[n - 1].value
            ruled = find_ruling(rulings, limits, previous_time, time[end - 1]) >= 0
            tail = changes = 0
            if end - row > _HEAD + _TAIL and (time[row] - origin) // window == (time[end - 1] - origin) // window:
                tail = 0 if ruled else row + _ordinary_until(time[row:end], value[row:end], limits)
            while row < end:
                marks = 0
                if changes > _HEAD and row < tail:
                    row, marks = tail, AFTER_ORDINARY | OPENS_RUN
                elif time[row] - previous_time > limits.max_gap:
                    marks = AFTER_SILENCE
                if 0 <= value[row] < np.inf:
                    if value[row] != previous_value or (
                        ruled and find_ruling(rulings, limits, previous_time, time[row]) >= 0
                    ):
                        marks |= OPENS_RUN
                        changes += 1
                    elif n > first_new and only_lengthens_run(points[n - 1].marks, marks):
                        n -= 1
                    previous_time, previous_value = time[row], value[row]
                    point = points[n]
                    point.time, point.value, point.marks = previous_time, previous_value, marks
                    source_row[n] = row
                    n += 1
                row += 1
    points_of[len(states)] = n
