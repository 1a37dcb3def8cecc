"""The fleet's shape: for each hour, the load of its usual meter."""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.time.spans import HOUR

_BLOCK_CELLS = 500_000  # of hours and meters, for one thread at a time
_FEWEST_BLOCK_HOURS = 16  # since each block also takes the hour before it


class Shape(NamedTuple):
    """For each hour from `start` on."""

    start: int
    load: np.ndarray  # the mean of the meters that are reporting, with the largest capped; NaN without any
    link: np.ndarray  # what this and all later loads are multiplied by, where other meters report than just before
    meters: np.ndarray
    activity: np.ndarray  # the mean of `activity_of` their use, in which a house counts nearly as much as a plant

    def hour_of(self, instants: np.ndarray) -> np.ndarray:
        """As places in its figures, or just beyond them."""
        return np.clip((instants - self.start) // HOUR, 0, len(self.load))


NO_SHAPE = Shape(0, np.empty(0), np.empty(0), np.empty(0), np.empty(0))


def activity_of(use: np.ndarray) -> np.ndarray:
    return np.sqrt(np.sqrt(use))


def shape_of(use: np.ndarray, start: int) -> Shape:
    """`use` has a row for each hour from the one before `start`, as `cut` measures it, and a column for each meter.

    Meters that cannot tell hours apart count only where too few others report. Loads are rounded, so that one meter's
    late reading seldom changes them.
    """
    hours = max(_BLOCK_CELLS // max(use.shape[1], 1), _FEWEST_BLOCK_HOURS)
    blocks = (use[first : first + hours + 1] for first in range(0, max(len(use) - 1, 1), hours))
    return Shape(start, *map(np.concatenate, zip(*map_threaded(_figures_of, blocks), strict=True)))


def _figures_of(use: np.ndarray) -> tuple[np.ndarray, ...]:
    """Shape's figures for all these hours but the first."""
    use = np.ascontiguousarray(use)
    is_slow = np.signbit(use)
    enough = (~is_slow & ~np.isnan(use)).sum(axis=1, keepdims=True) >= limit.SHAPE_METERS
    use = np.where(is_slow & enough, np.float32(np.nan), np.abs(use))
    reporting = ~np.isnan(use)
    capped, meters = _capped(use)
    load = _mean(capped, meters)
    both = reporting[1:] & reporting[:-1]
    most = np.maximum(meters[1:], meters[:-1])
    churn = most - both.sum(axis=1)
    # Even one meter can move the cap from a small consumer to a large one.
    load_moved = np.abs(np.diff(load)) > limit.SHAPE_CHURN * load[:-1]
    may_matter = (churn > limit.SHAPE_CHURN * most) | ((churn > 0) & load_moved)
    changed = np.flatnonzero(may_matter & (load[1:] > 0) & (load[:-1] > 0))
    before, now = (_mean(*_capped(np.where(both[changed], use[changed + hour], np.nan))) for hour in (0, 1))
    growth = np.where((before > 0) & (now > 0), now / np.where(before > 0, before, 1), 1.0)
    link = np.ones(len(both))
    link[changed] = growth * load[changed] / load[changed + 1]
    link[np.abs(link - 1) < limit.LEAST_LINK] = 1
    activity, finer = _mean(activity_of(capped), meters), limit.SHAPE_DIGITS + 1
    return _rounded(load[1:]), _rounded(link, finer), _rounded(meters[1:], 1), _rounded(activity[1:], finer)


def _capped(use: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row, sorted and capped so that a few large or faulty meters cannot bend it, and its count of numbers."""
    ordered, count = np.sort(use, axis=1), (~np.isnan(use)).sum(axis=1)
    if not use.size:
        return ordered, count
    rows, moving = np.arange(len(use)), (use > 0).sum(axis=1)
    high = np.minimum(count - 1 - (count > 2), (limit.SHAPE_CAP_QUANTILE * count).astype(int)).clip(0)
    usual = (count - 1 - moving // 2).clip(0)
    cap = np.minimum(ordered[rows, high], limit.SHAPE_CAP_TIMES * ordered[rows, usual])
    return np.minimum(ordered, cap[:, None], out=ordered), count


def _mean(ordered: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Of the numbers that each row begins with; NaN for none."""
    total = np.add.reduce(ordered, axis=1, dtype=float, where=np.arange(ordered.shape[1]) < count[:, None])
    return total / np.where(count > 0, count, np.nan)


def _rounded(numbers: np.ndarray, digits: int = limit.SHAPE_DIGITS) -> np.ndarray:
    """Halves go up, also those that binary arithmetic has left a hair short."""
    unit = 10.0 ** (np.floor(np.log10(np.where(numbers > 0, numbers, 1)) + 1e-6) + 1 - digits)
    return np.floor(numbers / unit + 0.5001) * unit


def means_between(figure: np.ndarray, first: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a figure's known hours from each `first` up to its `end`: their mean, NaN for none, and their count."""
    total, known = np.append(0, np.nancumsum(figure)), offsets_of(~np.isnan(figure))
    count = known[end] - known[first]
    return (total[end] - total[first]) / np.where(count > 0, count, np.nan), count
