"""The doubt on a gap in which a month ends: how much of its energy could belong to the other month."""

import numpy as np

from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import Doubt, Form
from heat_rollups.core.tiers.cut.shape import Shape, means_between
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.core.time.windows import Calendar


def doubt_month_edges(
    spans: np.ndarray, shaped: np.ndarray, shape: Shape, calendar: Calendar, negligible: float
) -> None:
    """Mark the gaps whose stake is above their slack. `shaped` are those that `shape` shares out."""
    rows = np.flatnonzero((spans["form"] == Form.GAP) & (spans["doubt"] == Doubt.NONE) & (spans["ruled"] == 0))
    if not len(rows):
        return
    gaps = spans[rows]
    took = gaps["end"] - gaps["start"]
    edges = calendar.edges("month", Span(int(gaps["start"].min()), int(gaps["end"].max()) + 1))
    middle = np.clip(np.searchsorted(edges, gaps["start"] + took // 2), 1, len(edges) - 1)
    stake = _stake_at(edges[[middle - 1, middle]], gaps, shaped[rows], shape).sum(axis=0)
    slack = np.where(gaps["slack"] > 0, gaps["slack"], limit.SLACK_DAYS * gaps["counted"] * DAY / took)
    doubted = stake > np.maximum(slack, negligible)
    spans["doubt"][rows[doubted]], spans["stake"][rows[doubted]] = Doubt.MONTH_EDGE, stake[doubted]


def _stake_at(edge: np.ndarray, gaps: np.ndarray, shaped: np.ndarray, shape: Shape) -> np.ndarray:
    """How far other ways to share a gap out differ from the one taken, plus what the meter's own swing could move.

    `edge` has a column for each gap, and so has the result.
    """
    start, end, energy = gaps["start"], gaps["end"], gaps["counted"]
    edge = np.clip(edge, start, end)
    by_line = (edge - start) / (end - start)
    first, middle, last = map(shape.hour_of, (start, edge, end))

    def share_by(load: np.ndarray) -> np.ndarray:
        before, after = (
            means_between(load, first, middle)[0] * by_line,
            means_between(load, middle, last)[0] * (1 - by_line),
        )
        is_known = shaped & (before + after > 0)
        return np.where(is_known, before / np.where(is_known, before + after, 1), by_line)

    taken, by_usual_meter = share_by(shape.load * np.cumprod(shape.link)), share_by(shape.activity**4)
    between_ways = energy * (np.abs(taken - by_line) + np.abs(taken - by_usual_meter))
    days, usual_day = (end - start) / DAY, gaps["slack"] / limit.SLACK_DAYS
    swing = gaps["swing"] * np.where(shaped, limit.OWN_SWING, limit.UNSHAPED_SWING)
    own = swing * np.maximum(usual_day * days, energy)
    # A gap that is far from the meter's habit has seen its use change at some time that nothing shows.
    changed = np.where(shaped, 0, np.abs(energy - usual_day * days))
    return np.minimum(between_ways + (own + changed) * by_line * (1 - by_line), energy)
