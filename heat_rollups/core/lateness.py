"""How late readings arrive, and the offset that follows from it. Lateness is in seconds, as `ingest_ts` is."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from heat_rollups.core.spans import DAY, MINUTE, SECOND

ALARM_PERCENT = 80
"""The alarm sounds when p99 passes this much of the offset."""

HISTOGRAM_EDGES_S = (0, 2, 5, 10, 15, 30, 45, 60, 90, 120, 180, 300, 420, 600, 720, 900, 1200, 1800, 2700, 3600, 7200)
"""Where the histogram's bins start. The last has no end."""

_LEAST_MARGIN_S = 45
_BACKLOG_S = 15 * 60  # a shorter backlog is under 1% of a day, so it cannot carry p99 away
_SKEW_SAMPLE = 200_000

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Profile:
    """The quantiles are exact: each is the least lateness that at least that share of the readings kept to."""

    count: int
    p50_s: float
    p99_s: float
    p999_s: float
    histogram: tuple[int, ...]

    @property
    def recommended(self) -> int:
        return recommend_offset(self.p99_s)

    @property
    def heavy_tail(self) -> bool:
        return self.p999_s > max(2 * self.p99_s, self.recommended / SECOND)


@dataclass(frozen=True)
class Screened:
    """Lateness with what would distort it set aside."""

    lateness_s: Floats
    imported: int
    skewed_meters: list[int]


def profile(lateness_s: Floats) -> Profile | None:
    """None if there is nothing to measure. A reading from the future counts as on time."""
    if not len(lateness_s):
        return None
    ordered = np.sort(lateness_s)
    ranks = [-(-len(ordered) * per_mille // 1000) - 1 for per_mille in (500, 990, 999)]
    p50, p99, p999 = (max(0.0, float(ordered[rank])) for rank in ranks)
    bounds = [0, *np.searchsorted(ordered, HISTOGRAM_EDGES_S[1:]), len(ordered)]
    return Profile(len(ordered), p50, p99, p999, tuple(np.diff(bounds).tolist()))


def recommend_offset(p99_s: float) -> int:
    """p99 plus 45 s or a quarter, whichever is more, rounded up to 15 s, or to the minute above 5 minutes."""
    needed = max(p99_s + _LEAST_MARGIN_S, p99_s * 100 / ALARM_PERCENT)
    step = 15 if needed <= 300 else 60
    return math.ceil(needed / step) * step * SECOND


def status(p99_s: float, offset: int) -> str:
    """One of "ok", "tight" once p99 passes 80% of the offset, or "late" once it passes the offset itself."""
    offset_s = offset / SECOND
    if p99_s > offset_s:
        return "late"
    return "tight" if p99_s * 100 / ALARM_PERCENT > offset_s else "ok"


def lateness_of(times: NDArray[np.int64], ingest_ts: Floats) -> Floats:
    """To the millisecond. NaN where `ingest_ts` is missing or cannot be Unix seconds (zero, or milliseconds)."""
    lateness = times / -SECOND
    lateness += ingest_ts
    lateness[(ingest_ts <= 0) | (ingest_ts > 1e11)] = np.nan
    return np.round(lateness, 3, out=lateness)


def screen(times: NDArray[np.int64], meters: NDArray[np.integer], lateness_s: Floats) -> Screened:
    """Set aside one-off imports of history and meters whose clocks are wrong. `lateness_s` holds no NaN."""
    imported = _imported(times, lateness_s)
    if imported.any():
        meters, lateness_s = meters[~imported], lateness_s[~imported]
    skewed = _skewed_meters(meters, lateness_s)
    if skewed:
        lateness_s = lateness_s[~np.isin(meters, skewed)]
    return Screened(lateness_s, int(np.count_nonzero(imported)), skewed)


def _imported(times: NDArray[np.int64], lateness_s: Floats) -> NDArray[np.bool_]:
    """Which readings came in a rush of old ones that does not recur.

    Batches recur, and a congested link delivers no faster than readings are taken: both are real lateness.
    """
    imported = np.zeros(len(times), bool)
    old = lateness_s > _BACKLOG_S
    if not old.any():
        return imported
    arrived = times // MINUTE + ((times % MINUTE / SECOND + lateness_s) // 60).astype(np.int64)
    old_times, old_arrived = times[old], arrived[old]
    minutes, counts = np.unique(old_arrived, return_counts=True)
    duration = int(times.max() - times.min())
    trickle = np.median(counts) if len(minutes) > duration / MINUTE / 2 else 0
    rushed = counts > 5 * trickle
    minutes, counts = minutes[rushed], counts[rushed]
    if not len(minutes):
        return imported
    firsts = np.flatnonzero(np.diff(minutes, prepend=minutes[0] - 10) > 5)
    lasts = np.append(firsts[1:], len(minutes)) - 1
    sizes = np.add.reduceat(counts, firsts)
    as_large = len(sizes) - np.searchsorted(np.sort(sizes), sizes / 3)
    one_off = (as_large <= max(2, duration / (3 * DAY))) & (sizes > max(2, len(times) / 2000))
    for first, last in zip(minutes[firsts[one_off]], minutes[lasts[one_off]], strict=True):
        taken = old_times[(old_arrived >= first) & (old_arrived <= last)]
        if np.ptp(taken) >= 3 * (last - first) * MINUTE:
            # An import that runs up to the present ends with readings that are hardly old, a little later.
            imported |= (arrived >= first) & (arrived <= last + 1 + (last - first) // 3)
    return imported


def _skewed_meters(meters: NDArray[np.integer], lateness_s: Floats) -> list[int]:
    """The few meters whose lateness is the fleet's own, shifted: into the future, or far into the past.

    A meter on a slow link varies more than the rest, or has a quarter of the fleet for company.
    """
    if len(meters) > _SKEW_SAMPLE:
        sample = np.random.default_rng(0).integers(len(meters), size=_SKEW_SAMPLE)
        meters, lateness_s = meters[sample], lateness_s[sample]
    if not len(meters):
        return []
    ordered = lateness_s[np.lexsort((lateness_s, meters))]
    names, counts = np.unique(meters, return_counts=True)
    starts = np.cumsum(counts) - counts
    low, high = ordered[starts + counts // 10], ordered[starts + counts * 9 // 10]
    ahead = low < min(-2, np.median(low) - 2)
    steady = high - low <= 2 * np.median(high - low) + 10
    behind = steady & (counts >= 5) & (low > recommend_offset(max(0.0, float(np.median(high)))) / SECOND)
    if np.count_nonzero(behind) > max(1, len(names) / 4):
        behind[:] = False
    return names[ahead | behind].tolist()
