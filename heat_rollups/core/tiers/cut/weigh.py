"""Settling what depends on the fleet or on the calendar: how gaps are shared out, and two kinds of doubt."""

from typing import NamedTuple

import numpy as np

from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import Doubt, Form
from heat_rollups.core.tiers.cut.month_edges import doubt_month_edges
from heat_rollups.core.tiers.cut.shape import Shape, means_between
from heat_rollups.core.tiers.cut.standstills import excuse_standstills, time_watched, weeks_stood
from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.core.time.windows import Calendar


class Weighed(NamedTuple):
    spans: np.ndarray  # with their doubts and stakes settled
    shaped: np.ndarray  # whether the fleet's shape shares each out
    shape: Shape  # NaN where too few meters report to share anything out


def may_be_shaped(spans: np.ndarray) -> np.ndarray:
    return (
        (spans["form"] == Form.GAP) & (spans["counted"] > 0) & (spans["end"] - spans["start"] <= limit.LONGEST_SHAPED)
    )


def time_needed(spans: np.ndarray) -> list[Span]:
    """The time in which these spans depend on the fleet's shape."""
    gaps, standstills = spans[may_be_shaped(spans)], spans[spans["doubt"] == Doubt.STANDSTILL]
    watched = time_watched(standstills, *weeks_stood(standstills))
    return join_spans([*map(Span, gaps["start"].tolist(), gaps["end"].tolist()), *watched])


def weigh(spans: np.ndarray, shape: Shape, calendar: Calendar, *, negligible: float, by_fleet: bool) -> Weighed:
    """`shape` covers `time_needed`."""
    spans = spans.copy()
    enough = shape._replace(load=np.where(shape.meters >= limit.SHAPE_METERS, shape.load, np.nan))
    first, last = shape.hour_of(spans["start"]), shape.hour_of(spans["end"] - 1)
    known = means_between(enough.load, first, last)[1]
    shaped = by_fleet & may_be_shaped(spans) & (known > 0) & (known >= limit.SHAPE_KNOWN_SHARE * (last - first))
    excuse_standstills(spans, shape)
    doubt_month_edges(spans, shaped, enough, calendar, negligible)
    return Weighed(spans, shaped, enough)
