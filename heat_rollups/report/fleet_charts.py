"""The report's charts: each counter and gauge of the whole fleet over time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import row_edges, values
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.fleet_days import sum_by_window
from heat_rollups.report import labels
from heat_rollups.report.charts import PALE_RUST, RUST, Series, time_chart, usage_series

_LONGEST_IN_HOURS = 15 * DAY


def fleet_charts(daily: DailyStep, span: Span) -> Iterator[tuple[str, str]]:
    """The title and the SVG of each that has something to show."""
    calendar = daily.project.calendar
    tier = daily.inputs[0] if span.end - span.start <= _LONGEST_IN_HOURS else daily
    edges, rows = calendar.edges(tier.grain, span), stored(tier, span, (), daily.tier.stored())
    for name, counter in daily.config.counters.items():
        total, estimated = (sum_by_window(rows, values(rows, f"{name}_{x}"), edges) for x in ("sum", "estimated"))
        if np.isfinite(total).any():
            axis = f"{counter.unit or name} per {tier.grain}, whole fleet"
            yield labels.words(name), time_chart(calendar, edges, usage_series(total, estimated), axis)
    for name, named in daily.tier.gauges.items():
        means = values(rows, f"{name}_mean")
        if np.isfinite(means).any():
            title, unit = labels.gauge(daily, name)
            mean = _weighted_mean(rows, means, values(rows, f"{name}_weight"), edges)
            mean = np.where(np.isnan(mean), _weighted_mean(rows, means, values(rows, named.count), edges), mean)
            low, high = _middle(rows, means, edges)
            series = [Series("middle 80% of meters", PALE_RUST, high, low)] if (high > low).any() else []
            axis = f"{unit or title}, mean of each {tier.grain}"
            yield title, time_chart(calendar, edges, [*series, Series("fleet", RUST, mean)], axis)


def _weighted_mean(rows: pa.Table, means: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    weights = np.where(np.isfinite(means) & (weights > 0), weights, np.nan)
    return sum_by_window(rows, means * weights, edges) / sum_by_window(rows, weights, edges)


def _middle(rows: pa.Table, means: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The 10th and the 90th percentile of the meters in each window."""
    windows = (window[np.isfinite(window)] for window in np.split(means, row_edges(rows, edges)[1:-1]))
    return np.array([np.percentile(window, [10, 90]) if len(window) else [np.nan] * 2 for window in windows]).T
