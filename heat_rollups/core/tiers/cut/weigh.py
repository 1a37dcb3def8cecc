"""The doubts that depend on the fleet or on the calendar: a meter that stands still, and a month's edge in a gap."""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import Doubt, Form
from heat_rollups.core.tiers.cut.shape import Shape
from heat_rollups.core.time.spans import DAY, HOUR, Span, join_spans
from heat_rollups.core.time.windows import Calendar


class Weighed(NamedTuple):
    spans: np.ndarray  # with their doubts and stakes settled
    shaped: np.ndarray  # whether the fleet's shape shares each out
    shape: Shape  # NaN where too few meters report to share anything out


def shape_needed(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which spans depend on the fleet's shape, and the start and the end of the time that each looks at."""
    stands = spans["doubt"] == Doubt.STANDSTILL
    start = np.where(stands, spans["start"] - limit.STANDSTILL, spans["start"])
    end = np.where(stands, spans["start"] + limit.STANDSTILL, spans["end"])
    return stands | _may_be_shaped(spans), start, end


def time_needed(spans: np.ndarray) -> list[Span]:
    needs, start, end = shape_needed(spans)
    return join_spans(map(Span, start[needs].tolist(), end[needs].tolist()))


def weigh(spans: np.ndarray, shape: Shape, calendar: Calendar, *, negligible: float, by_fleet: bool) -> Weighed:
    """`shape` covers `time_needed`."""
    spans = spans.copy()
    enough = shape._replace(load=np.where(shape.meters >= limit.SHAPE_METERS, shape.load, np.nan))
    first, last = (np.clip((spans[edge] - shift - shape.start) // HOUR, 0, len(shape.load)) for edge, shift in _EDGES)
    known = np.diff(offsets_of(~np.isnan(enough.load))[[first, last]], axis=0)[0]
    shaped = by_fleet & _may_be_shaped(spans) & (known > 0) & (known >= limit.SHAPE_KNOWN_SHARE * (last - first))
    for row in np.flatnonzero(spans["doubt"] == Doubt.STANDSTILL):
        if not _fleet_goes_on(shape, int(spans["start"][row])):
            spans["doubt"][row] = Doubt.NONE
    _doubt_month_edges(spans, shaped, calendar, negligible)
    return Weighed(spans, shaped, enough)


_EDGES = (("start", 0), ("end", 1))


def _may_be_shaped(spans: np.ndarray) -> np.ndarray:
    return (
        (spans["form"] == Form.GAP) & (spans["counted"] > 0) & (spans["end"] - spans["start"] <= limit.LONGEST_SHAPED)
    )


def _fleet_goes_on(shape: Shape, since: int) -> bool:
    """Whether the other meters kept up their load in the first week of a standstill."""
    hours, middle = shape.within(Span(since - limit.STANDSTILL, since + limit.STANDSTILL)), shape.within(Span(0, since))
    load = shape.load[hours] * np.cumprod(shape.link[hours])
    before, during = (part[~np.isnan(part)] for part in np.split(load, [middle.stop - hours.start]))
    if len(during) < limit.SHAPE_KNOWN_SHARE * limit.STANDSTILL / HOUR:
        return False
    return bool(during.mean() > (limit.FLEET_GOES_ON * before.mean() if len(before) else 0))


def _doubt_month_edges(spans: np.ndarray, shaped: np.ndarray, calendar: Calendar, negligible: float) -> None:
    """The stake is the part of the gap's smaller side that could belong to the other month."""
    rows = np.flatnonzero((spans["form"] == Form.GAP) & (spans["doubt"] == Doubt.NONE) & (spans["ruled"] == 0))
    if not len(rows):
        return
    gaps = spans[rows]
    took = gaps["end"] - gaps["start"]
    edges = calendar.edges("month", Span(int(gaps["start"].min()), int(gaps["end"].max()) + 1))
    middle = np.clip(np.searchsorted(edges, gaps["start"] + took // 2), 1, len(edges) - 1)
    sides = [np.minimum(edge - gaps["start"], gaps["end"] - edge) for edge in (edges[middle - 1], edges[middle])]
    smaller = gaps["counted"] * np.maximum(sides, 0).sum(axis=0) / took
    follows_fleet = shaped[rows] & (gaps["swing"] < limit.UNEVEN_SWING) & (took <= limit.LONGEST_TRUSTED)
    stake = smaller * np.where(follows_fleet, np.maximum(limit.SHAPED_ERROR * gaps["swing"], limit.LEAST_ERROR), 1.0)
    slack = np.where(gaps["slack"] > 0, gaps["slack"], limit.SLACK_DAYS * gaps["counted"] * DAY / took)
    doubted = stake > np.maximum(slack, negligible)
    spans["doubt"][rows[doubted]], spans["stake"][rows[doubted]] = Doubt.MONTH_EDGE, stake[doubted]
