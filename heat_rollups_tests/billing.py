"""A month or two of hourly readings, and the figures that come of them."""

import numpy as np

from heat_rollups.core.time.spans import HOUR
from heat_rollups.pipeline.billing.closing import close_month, parse_month, reopen_month
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.projects import at, readings

START = "2026-01-28"


def hours(first=START, last="2026-02-03"):
    """Both are included."""
    return np.arange(at(first), at(last) + 1, HOUR)


def steady(key, time=None, *, opening=1000, rate=2, jumps=()):
    """A meter that uses `rate` an hour from START. Each of `jumps` is a time, and what the register gains then."""
    time = hours() if time is None else time
    register = opening + rate * (time - at(START)) / HOUR
    for moment, gain in jumps:
        register = register + gain * (time >= at(moment))
    return readings(time, key, energy_kwh=register, supply_temp_c=70)


def figures(project, what="monthly", **options):
    """A frame by key, and the window's start as text."""
    frame = export(project, what, **options).to_pandas()
    form = {"monthly": "%Y-%m", "daily": "%m-%d"}.get(what, "%m-%d %H:%M")
    return frame.assign(time=frame["time"].dt.strftime(form)).set_index(["substation_id", "time"]).sort_index()


def close(project, month="2026-01", **options):
    return close_month(project.graph.only(DailyStep), parse_month(project, month), **options).statement


def reopen(project, month):
    return reopen_month(project.graph.only(DailyStep), parse_month(project, month))


def saved(project, name, text):
    """The project as a command opens it after this file is saved."""
    (project.root / name).write_text(text)
    return Pipeline.open(project.root, project.clock)
