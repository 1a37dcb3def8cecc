"""This module measures how late readings arrive, and recommends an offset. Lateness is in seconds, like `ingest_ts`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heat_rollups.core.time.spans import DAY, MINUTE, SECOND, Span

ALARM_PERCENT = 80
"""The alarm sounds when p99 passes this much of the offset."""

HISTOGRAM_EDGES_S = (0, 2, 5, 10, 15, 30, 45, 60, 90, 120, 180, 300, 420, 600, 720, 900, 1200, 1800, 2700, 3600, 7200)
"""The histogram's bins start here. The last has no end."""

_LEAST_MARGIN_S = 45
_BACKLOG_S = 15 * 60  # a shorter backlog is under 1% of a day, so it cannot carry p99 away

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Profile:
    """A profile sums up lateness. Each quantile is exact: the least lateness that this share of readings kept to."""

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


class Tally(NamedTuple):
    """A tally counts the readings with each lateness. To the millisecond there are few, however many the readings."""

    lateness_s: Floats
    counts: NDArray[np.int64]


class Distortions(NamedTuple):
    imports: list[Span]  # when they arrived
    skewed_meters: list[int]


def tally(lateness_s: Floats) -> Tally:
    return Tally(*np.unique(lateness_s, return_counts=True))


def merge(tallies: Sequence[Tally]) -> Tally:
    distinct, places = np.unique(np.concatenate([part.lateness_s for part in tallies]), return_inverse=True)
    return Tally(distinct, np.bincount(places, np.concatenate([part.counts for part in tallies])).astype(np.int64))


def profile(tallied: Tally) -> Profile | None:
    """Return the profile of a tally, or None if it is empty. A reading from the future counts as on time."""
    if not len(tallied.counts):
        return None
    lateness_s, so_far = np.maximum(tallied.lateness_s, 0), np.cumsum(tallied.counts)
    ranks = [-(-so_far[-1] * per_mille // 1000) for per_mille in (500, 990, 999)]
    p50, p99, p999 = lateness_s[np.searchsorted(so_far, ranks)].tolist()
    histogram, _ = np.histogram(lateness_s, [*HISTOGRAM_EDGES_S, np.inf], weights=tallied.counts)
    return Profile(int(so_far[-1]), p50, p99, p999, tuple(histogram.tolist()))


def recommend_offset(p99_s: float) -> int:
    """Return p99 plus 45 s or a quarter, whichever is more, rounded up to 15 s, or to the minute above 5 minutes."""
    needed = max(p99_s + _LEAST_MARGIN_S, p99_s * 100 / ALARM_PERCENT)
    step = 15 if needed <= 300 else 60
    return math.ceil(needed / step) * step * SECOND


def status(p99_s: float, offset: int) -> str:
    """Return "ok", or "tight" once p99 passes 80% of the offset, or "late" once it passes the offset itself."""
    offset_s = offset / SECOND
    if p99_s > offset_s:
        return "late"
    return "tight" if p99_s * 100 / ALARM_PERCENT > offset_s else "ok"


def lateness_of(times: NDArray[np.int64], ingest_ts: Floats) -> Floats:
    """Return lateness to the millisecond, or NaN where `ingest_ts` is missing or not Unix seconds (0, or in ms)."""
    lateness = times / -SECOND
    lateness += ingest_ts
    lateness[(ingest_ts <= 0) | (ingest_ts > 1e11)] = np.nan
    return np.round(lateness, 3, out=lateness)


def find_distortions(times: NDArray[np.int64], meters: NDArray[np.integer], lateness_s: Floats) -> Distortions:
    """Find one-off imports of history, and meters with wrong clocks. A random sample will do, if it has no NaN."""
    imports = _imports(times, lateness_s)
    live = ~arrived_during(imports, times, lateness_s)
    return Distortions(imports, _skewed_meters(meters[live], lateness_s[live]))


def arrived_during(spans: Sequence[Span], times: NDArray[np.int64], lateness_s: Floats) -> NDArray[np.bool_]:
    found = np.zeros(len(times), bool)
    if spans:
        arrived = _arrivals(times, lateness_s)
        for span in spans:
            found |= (arrived >= span.start) & (arrived < span.end)
    return found


def without_stalls(newest_s: Floats, lags_s: Floats) -> Floats:
    """Return the samples of freshness lag, less those from a long stall that does not recur: that is an outage.

    `newest_s` is the newest reading that each sample saw, in order of sampling.
    """
    if not len(lags_s):
        return lags_s
    _, stall, sizes = np.unique(newest_s, return_inverse=True, return_counts=True)
    worst = np.zeros(len(sizes))
    np.maximum.at(worst, stall, lags_s)
    added = np.maximum(worst - np.min(lags_s), 0)
    outages = _one_off(added, int(np.ptp(newest_s + lags_s) * SECOND)) & (added > _BACKLOG_S)
    return lags_s[~outages[stall]]


def _arrivals(times: NDArray[np.int64], lateness_s: Floats) -> Floats:
    """Return the arrival times, nudged so that rounding cannot move one on the minute into the minute before."""
    return times + (lateness_s + 0.001) * SECOND


def _one_off(sizes: NDArray[np.number], duration: int) -> NDArray[np.bool_]:
    """Mark the rare events: with those of a third their size or more, they are two at most, or one in three days."""
    alike = len(sizes) - np.searchsorted(np.sort(sizes), sizes / 3)
    return alike <= max(2, duration / (3 * DAY))


def _imports(times: NDArray[np.int64], lateness_s: Floats) -> list[Span]:
    """Return the spans in which old readings came in a rush that does not recur.

    Batches recur, and a congested link delivers no faster than readings are taken: both are real lateness.
    """
    old = lateness_s > _BACKLOG_S
    if not old.any():
        return []
    old_times, arrived = times[old], (_arrivals(times[old], lateness_s[old]) // MINUTE).astype(np.int64)
    minutes, counts = np.unique(arrived, return_counts=True)
    duration = int(np.ptp(times))
    trickle = np.median(counts) if len(minutes) > max(5, duration / MINUTE / 2) else 0
    minutes, counts = minutes[counts > 5 * trickle], counts[counts > 5 * trickle]
    if not len(minutes):
        return []
    firsts = np.flatnonzero(np.diff(minutes, prepend=minutes[0] - 10) > 5)
    lasts = np.append(firsts[1:], len(minutes)) - 1
    sizes = np.add.reduceat(counts, firsts)
    rare = _one_off(sizes, duration) & (sizes > max(2, len(times) / 2000))
    return [
        # An import that runs up to the present ends with readings that are hardly old, a little later.
        Span(first * MINUTE, (last + 2 + (last - first) // 3) * MINUTE)
        for first, last in zip(minutes[firsts[rare]].tolist(), minutes[lasts[rare]].tolist(), strict=True)
        if np.ptp(old_times[(arrived >= first) & (arrived <= last)]) >= 3 * (last - first) * MINUTE
    ]


def _skewed_meters(meters: NDArray[np.integer], lateness_s: Floats) -> list[int]:
    """Return the few meters whose lateness is the fleet's own, shifted: into the future, or far into the past.

    A meter on a slow link varies more than the rest, or has a quarter of the fleet for company.
    """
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
