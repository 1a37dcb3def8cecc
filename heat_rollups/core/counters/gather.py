"""Lining up each meter's carried points and new readings."""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.counters.draws import SHORTEST_FREEZE, is_ordinary
from heat_rollups.core.counters.limits import find_ruling
from heat_rollups.core.counters.records import (
    AFTER_ORDINARY,
    AFTER_SILENCE,
    OPENS_RUN,
    POINT,
    SETTLED,
    Record,
)

_BATCH_READINGS = 150_000


class Groups(NamedTuple):
    """Groups of readings by meter: meter m has groups of[m]:of[m + 1], and group g has rows start[g]:end[g]."""

    of: np.ndarray
    start: np.ndarray
    end: np.ndarray
    resume: np.ndarray  # as CounterReadings.resumes

    def of_meters(self, meters: slice) -> "Groups":
        of = self.of[meters.start : meters.stop + 1]
        return Groups(of - of[0], *(column[of[0] : of[-1]] for column in self[1:]))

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
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points, each meter's offset into them, and the row that each new one came from."""
    most = (groups.end - groups.start).sum() + carried_of[-1] - carried_of[0] + len(states)
    points, points_of, rows = np.empty(most, POINT), np.empty(len(states) + 1, np.int64), np.empty(most, np.int64)
    _gather(time, value, *groups, carried, carried_of, states, limits, rulings, points, points_of, rows)
    return points[: points_of[-1]], points_of, rows[: points_of[-1]]


@compiled
def _smooth_joint(
    time: np.ndarray, value: np.ndarray, last: int, first: int, limits: Record, rulings: np.ndarray
) -> tuple[int, int]:
    """Between two thinned groups, the rows from the last change in one to the first in the next; or -1 and -1.

    Where the step between the groups is as ordinary as those inside them, these rows can stand for a tail and a head.
    """
    took = time[first] - time[last]
    ordinary = value[last] > 0 and is_ordinary(value[first] - value[last], took, limits.max_rate)
    if not ordinary or took > limits.max_gap or find_ruling(rulings, limits, time[last], time[first]) >= 0:
        return -1, -1
    while value[last - 1] == value[last]:
        last -= 1
    while value[first] == value[last]:
        first += 1
    # After a longer standstill the changes before it tell whether the next is a catch-up.
    return (last, first) if time[first] - time[last] < SHORTEST_FREEZE else (-1, -1)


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
    group_resume: np.ndarray,
    carried: np.ndarray,
    carried_of: np.ndarray,
    states: np.ndarray,
    all_limits: np.ndarray,
    rulings: np.ndarray,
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
        first_new, joined_at = n, -1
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
                source_row[n] = row
                n += 1
            previous_time, previous_value = points[n - 1].time, points[n - 1].value
            ruled = find_ruling(rulings, limits, previous_time, time[end - 1]) >= 0
            leave = resume = -1
            if group_resume[g]:
                resume = row + group_resume[g]
                leave, joined_at = resume if joined_at < 0 else joined_at + 1, -1
                if g + 1 < groups_of[m + 1] and group_resume[g + 1]:
                    joint, joined_at = _smooth_joint(time, value, end - 1, group_start[g + 1], limits, rulings)
                    resume = max(resume, joint)
            while row < end:
                marks = 0
                if row == leave:
                    row, marks = resume, AFTER_ORDINARY | OPENS_RUN
                elif time[row] - previous_time > limits.max_gap:
                    marks = AFTER_SILENCE
                if 0 <= value[row] < np.inf:
                    if value[row] != previous_value or (
                        ruled and find_ruling(rulings, limits, previous_time, time[row]) >= 0
                    ):
                        marks |= OPENS_RUN
                    elif n > first_new and only_lengthens_run(points[n - 1].marks, marks):
                        n -= 1
                    previous_time, previous_value = time[row], value[row]
                    point = points[n]
                    point.time, point.value, point.marks = previous_time, previous_value, marks
                    source_row[n] = row
                    n += 1
                row += 1
    points_of[len(states)] = n
