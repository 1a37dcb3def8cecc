"""Telling a few readings that a wrong clock has dated years back from real history with long gaps."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.aggregates import group_starts
from heat_rollups.core.time.spans import DAY, HOUR

FEW = 5
LONGEST_HISTORY_YEARS = 20
LONGEST_HISTORY = LONGEST_HISTORY_YEARS * 366 * DAY
LONG_GAP = 2 * 365 * DAY
_DECADE = 10 * 365 * DAY


class Stretch(NamedTuple):
    """Readings with no LONG_GAP between them. Both ends are inclusive."""

    first: int
    last: int
    readings: int


def stretches_of(times: np.ndarray) -> list[Stretch]:
    """The times may come in any order."""
    if not len(times):
        return []
    if (last := int(times.max())) - (first := int(times.min())) < LONG_GAP:
        return [Stretch(first, last, len(times))]
    times = np.sort(times)
    starts = group_starts(np.append(0, np.cumsum(np.diff(times) >= LONG_GAP)))
    return list(map(Stretch, times[starts[:-1]].tolist(), times[starts[1:] - 1].tolist(), np.diff(starts).tolist()))


def first_believed(stretches: Iterable[Stretch], oldest: int) -> int | None:
    """The time of the first reading that is no stray; None if there is no stray. The stretches may overlap.

    Strays lie before a LONG_GAP, and are fewer than the readings after it. They are also one of these: at most FEW;
    all from before `oldest`; or all within one hour, a decade or more before the rest, as when clocks restart.
    """
    apart = _join(stretches)
    for place in reversed(range(1, len(apart))):
        before, after = apart[:place], apart[place:]
        early = sum(each.readings for each in before)
        outnumbered = early < sum(each.readings for each in after)
        # Where long gaps go on, they are the meter's rhythm.
        few = early <= FEW and len(after) == 1
        ancient = before[-1].last < oldest
        restarted = before[-1].last - before[0].first < HOUR and after[0].first - before[-1].last >= _DECADE
        if outnumbered and (few or ancient or restarted):
            return after[0].first
    return None


def _join(stretches: Iterable[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for stretch in sorted(stretches):
        if joined and stretch.first - joined[-1].last < LONG_GAP:
            first, last, readings = joined[-1]
            joined[-1] = Stretch(first, max(last, stretch.last), readings + stretch.readings)
        else:
            joined.append(stretch)
    return joined
