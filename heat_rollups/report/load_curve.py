"""A day's load curve, for the Dagster UI."""

import numpy as np

from heat_rollups.pipeline.checks import CheckedDay
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.report.charts import time_chart, usage_series


def load_curve(daily: DailyStep, checked: CheckedDay) -> str | None:
    """The fleet's first counter, hour by hour, as SVG. None if the day has no such figures."""
    if not np.isfinite(checked.load).any():
        return None
    name, counter = next(iter(daily.config.counters.items()))
    calendar, series = daily.project.calendar, usage_series(checked.load, checked.estimated_load)
    label = f"{counter.unit or name} per hour, whole fleet"
    return time_chart(calendar, calendar.edges("hour", checked.day.span), series, label, (480, 190))
