"""This module turns what a local clock showed into instants, across the changes of the clocks."""

from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.core.time.windows import clock_offsets

RowValues = Callable[[np.ndarray], np.ndarray]

_FEWEST_BESIDE = 2  # rows on each side of a change, to show a meter's rhythm
_JITTER = 0.2  # of a meter's usual step
_TOO_MANY_STRAYS = 5  # in the skipped hour, from a meter that sends at no fixed rhythm


class ClockChange(NamedTuple):
    """A clock change is the local times that a zone skips or shows twice, from `start` until before `end`."""

    start: int
    end: int
    repeats: bool


class NearChange(NamedTuple):
    """These are the rows whose local time is within a day of a change of the clocks."""

    change: ClockChange
    rows: np.ndarray
    shown: np.ndarray  # what the clock showed in each

    @property
    def inside(self) -> np.ndarray:
        return (self.shown >= self.change.start) & (self.shown < self.change.end)


def localise(
    clock: np.ndarray, local: np.ndarray, zone: tzinfo, keys_of: RowValues, rising_of: RowValues
) -> list[NearChange]:
    """Turn the `local` rows of `clock` into instants, in place.

    `keys_of` and `rising_of` take row numbers, and give each row's series and a value that grows with time in it.
    """
    low, high = (int(extreme(clock, where=local, initial=clock[local.argmax()])) for extreme in (np.min, np.max))
    since, offsets = map(np.array, clock_offsets(zone, Span(low - 2 * DAY, high + 2 * DAY)))
    if len(since) == 1:
        np.subtract(clock, offsets[0], out=clock, where=local)
        return []
    before, after = since[1:] + offsets[:-1], since[1:] + offsets[1:]
    starts, ends = np.minimum(before, after), np.maximum(before, after)
    # Until the end of a skipped or repeated stretch the old offset holds, which gives the first occurrence.
    period = np.searchsorted(ends, clock, side="right")
    near = np.flatnonzero(local & (np.searchsorted(np.column_stack([starts - DAY, ends + DAY]).ravel(), clock) & 1 > 0))
    near_clock, found = clock[near], []
    for change in map(ClockChange, starts.tolist(), ends.tolist(), (after < before).tolist()):
        if len(rows := near[np.abs(near_clock - change.start) <= DAY]):
            found.append(NearChange(change, rows, clock[rows]))
            if change.repeats and found[-1].inside.any():
                period[_second_occurrences(rows, clock, change.start, change.end, keys_of, rising_of)] += 1
    np.subtract(clock, offsets[period], out=clock, where=local)
    return found


def ignores_change(shown: np.ndarray, change: ClockChange) -> bool | None:
    """Return whether one meter's clock, which showed these times around a change, went on as if there were none.

    Return None if its rows cannot tell, because they are too far apart or have a gap there.
    """
    times, counts = np.unique(shown, return_counts=True)
    if min(np.count_nonzero(times < change.start), np.count_nonzero(times >= change.end)) < _FEWEST_BESIDE:
        return None
    steps, length = np.diff(times), change.end - change.start
    is_across = (times[1:] >= change.start) & (times[:-1] < change.end)
    usual, longest = np.median(steps[~is_across]), steps[is_across].max()
    inside = np.count_nonzero((times >= change.start) & (times < change.end))
    is_sparse = usual > length * (1 + _JITTER)
    if not change.repeats and not inside:
        return None if is_sparse or longest > length + usual * (1 + _JITTER) else False
    is_even = bool((np.abs(steps[is_across] - usual) <= usual * _JITTER).all())
    if not change.repeats:
        return is_even or bool(inside >= max(_TOO_MANY_STRAYS, length / usual / 2))
    if counts[(times >= change.start) & (times <= change.end)].max(initial=0) > np.median(counts):
        return False
    return None if is_sparse or longest > usual * (1 + _JITTER) else is_even


def _second_occurrences(
    rows: np.ndarray, clock: np.ndarray, start: int, end: int, keys_of: RowValues, rising_of: RowValues
) -> np.ndarray:
    """Return those of `rows` that lie in the second pass of the repeated time from `start` to `end`."""
    rows = _oldest_first(rows, clock, keys_of, rising_of)
    shown, keys = clock[rows], keys_of(rows)
    repeated = (shown >= start) & (shown < end)
    follows = np.r_[False, keys[1:] == keys[:-1]]
    back = np.r_[0, shown[:-1] - shown[1:]]

    # Where the clock steps back within a run of repeated times, the second pass begins.
    continues = follows & repeated & np.r_[False, repeated[:-1]]
    run_starts, run = np.flatnonzero(~continues), np.cumsum(~continues) - 1
    back_in_run = np.where(continues, back, 0)
    largest = np.maximum.reduceat(back_in_run, run_starts)[run]
    turns = np.cumsum((back_in_run == largest) & (largest > 0))
    after_turn = turns > turns[run_starts][run]

    # Hourly rows never step back: they stand twice as often as other times do (two units may share each time).
    new_time = ~(follows & (back == 0))
    streak_starts, streak = np.flatnonzero(new_time), np.cumsum(new_time) - 1
    lengths = np.diff(np.r_[streak_starts, len(rows)])
    others = lengths[~repeated[streak_starts]]
    usual = np.median(others) if len(others) else 1
    later_half = (lengths[streak] > usual) & (2 * (np.arange(len(rows)) - streak_starts[streak]) >= lengths[streak])
    return rows[repeated & np.where(largest > 0, after_turn, later_half)]


def _oldest_first(rows: np.ndarray, clock: np.ndarray, keys_of: RowValues, rising_of: RowValues) -> np.ndarray:
    """Sort `rows` by key, and within a key in the order in which they were probably taken."""
    rows = rows[np.argsort(keys_of(rows), kind="stable")]
    keys = keys_of(rows)
    new_key = np.r_[True, keys[1:] != keys[:-1]]
    series = np.cumsum(new_key) - 1
    steps = np.where(new_key, 0, np.sign(np.diff(clock[rows], prepend=0)))
    forward, backward = np.bincount(series, steps > 0), np.bincount(series, steps < 0)
    # The change of clocks is one step against the direction. Many more mean shuffled rows: only values can tell.
    shuffled = np.minimum(forward, backward) > 1 + (forward + backward) / 5
    trend = np.where(forward == backward, steps.sum(), forward - backward)
    places = np.where(trend[series] < 0, -rows, rows)
    if not shuffled.any():
        return rows[np.lexsort((places, series))]
    by_value = shuffled[series]
    return rows[np.lexsort((places, np.where(by_value, rising_of(rows), 0), clock[rows] * by_value, series))]
