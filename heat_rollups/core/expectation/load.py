"""The fleet's load says how much a usual meter uses at each time. Only its rises and falls matter, never its level."""

import numpy as np

FEWEST_METERS = 3  # the fewest that make a fleet
PANEL = 500  # meters stand for a larger fleet; their own swings then cancel to about 1%
KNOWN_SHARE = 0.75  # of a stretch of time must have a load, for that load to be followed
_CAPPED_SHARE = 0.1  # of the meters count only as much as the next one, so that a faulty leap cannot bend the load
_STANDING_LOSS = 1.0  # degrees that hot water and warm pipes add to any day, so that no summer day has no load


def fleet_load(use: np.ndarray, size: np.ndarray | None = None, fewest: int = FEWEST_METERS) -> np.ndarray:
    """Return for each row what the reporting meters use, over their size. It is NaN where too few report.

    A meter's use is first scaled down to that of the middle one, so a plant counts no more than a house.
    So the load does not move when a meter falls silent, and it is no chain of ratios that could drift.
    """
    if size is None or np.count_nonzero(size > 0) < fewest:
        size = np.ones(use.shape[1])
    scale = np.maximum(size, np.median(size[size > 0]) if len(size) else 1)
    scaled = use / scale
    reports = ~np.isnan(scaled)
    total, weight = _capped_sum(scaled), reports @ np.nan_to_num(size / scale)
    return total / np.where((reports.sum(axis=1) >= fewest) & (weight > 0), weight, np.nan)


def sizes(use: np.ndarray, plain_load: np.ndarray) -> np.ndarray:
    """Return each meter's use over the load of the same rows, where that load was worked out without sizes."""
    known = ~np.isnan(use) & ~np.isnan(plain_load)[:, None]
    load = np.nan_to_num(plain_load) @ known
    return np.where(known, use, 0).sum(axis=0) / np.where(load > 0, load, np.nan)


def panel_of(reports: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """Return the places of the reporting meters with the lowest lots. A meter's lot is the hash of its key."""
    places = np.flatnonzero(reports)
    return places if len(places) <= PANEL else np.sort(places[np.argpartition(lots[places], PANEL)[:PANEL]])


def degree_days(outdoor: np.ndarray, base: float) -> np.ndarray:
    """Return how far each day's mean temperature lies under the base."""
    return np.maximum(base - outdoor, 0)


def weather_load(degrees: np.ndarray) -> np.ndarray:
    """Return the load that degree days stand for."""
    return degrees + _STANDING_LOSS


def _capped_sum(use: np.ndarray) -> np.ndarray:
    if not use.size:
        return np.zeros(len(use))
    ordered, count = np.sort(use, axis=1), (~np.isnan(use)).sum(axis=1)
    highest_kept = np.minimum(count - 1 - (count > 2), ((1 - _CAPPED_SHARE) * count).astype(int)).clip(0)
    return np.nansum(np.minimum(ordered, ordered[np.arange(len(use)), highest_kept, None]), axis=1, dtype=float)
