"""This module gives one meter's figures for the report's charts, and adds its registers and its expected use."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from starlette.responses import JSONResponse, Response

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import values, with_keys
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.desk.desk import Desk
from heat_rollups.desk.forms import WebForm
from heat_rollups.desk.holds import hold_address, hold_id
from heat_rollups.desk.meters import known_meter
from heat_rollups.pipeline.billing.tiers import built_span
from heat_rollups.report import labels
from heat_rollups.report.charts import list_charts, read_grains
from heat_rollups.report.history import events_table
from heat_rollups.report.packing import Grids, pack, pack_json
from heat_rollups.report.scope import Scope
from heat_rollups.report.to_do import review_table

_BEFORE, _AFTER, _LONGEST = 21 * DAY, 10 * DAY, 120 * DAY
_MOST_ROWS = 3_000_000  # how many of the fleet's rows may be read to find one meter's
_MOST_DOTS = 1500


class _OneMeter(Scope):
    counter_columns = (*Scope.counter_columns, "close")

    @cached_property
    def meters(self) -> pa.Array:
        return pa.array(self.keys, pa.string())


def figures(desk: Desk, form: WebForm) -> Response:
    """Return a meter's chart data for the weeks around a hold, or else from a month onwards, within limits."""
    key, month, daily = known_meter(desk, form), desk.month(form), desk.daily
    built = built_span(daily)
    about = next((x.span for x in desk.holds(month) if hold_id(x) == form["hold"]), Span(month.start, built.end))
    start = min(about.start, built.end) - _BEFORE
    span = desk.project.calendar.cover("day", Span(start, min(about.end + _AFTER, start + _LONGEST)))
    scope, grids = _OneMeter(daily, span, [key], [hold for hold in desk.caseload.holds if hold.key == key]), Grids()
    charts = list_charts(scope) if scope.has_figures else []
    data: dict[str, Any] = {"meters": [key], "devices": [], "charts": []}
    if charts:
        fleet_hours = sum(hour.rows for hour in desk.project.store.partitions(daily.hourly.name, scope.span))
        grains = read_grains(scope, charts, grids, hours=fleet_hours <= _MOST_ROWS)
        days = Lines(pa.repeat(key, len(scope.days.edges) - 1), scope.days.edges[:-1], scope.days.edges[1:])
        grains["day"]["expected"] = {name: desk.caseload.survey.expected(days, name) for name in scope.counters}
        readings = _readings(scope, about)
        shown = [each for x in charts for each in ([_register_chart(scope, x, readings), x] if "name" in x else [x])]
        tables = {"review": review_table(scope, partial(hold_address, desk, month)), "events": events_table(scope)}
        data |= {"charts": shown, "grains": grains, "tables": tables}
    return JSONResponse({"data": pack_json(data), "grids": pack(bytes(grids.content))})


def _register_chart(scope: Scope, chart: dict[str, Any], readings: pa.Table) -> dict[str, Any]:
    """Return a register's chart, with raw readings as dots. Thinning keeps the dots beside the largest steps."""
    name = chart["name"]
    time, register = values(readings, "time"), values(readings, scope.daily.config.counters[name].field)
    known = np.flatnonzero(np.isfinite(register))
    known = known[np.argsort(time[known], kind="stable")]
    steps = np.argsort(-np.abs(np.diff(register[known])))[: _MOST_DOTS // 10]
    kept = known[np.unique([*steps, *(steps + 1), *range(0, len(known), len(known) // _MOST_DOTS + 1)]).astype(int)]
    track = {"times": scope.clock_times(scope.days.edges[1:]), "registers": scope.days[f"{name}_close"][0]}
    own = {"track": track, "dots": {"times": scope.clock_times(time[kept]), "registers": register[kept]}}
    return chart | {"title": f"{labels.words(name)} register", "register": own}


def _readings(scope: Scope, about: Span) -> pa.Table:
    """Return the meter's raw readings in the hours that are nearest to either end of `about`."""
    store, fields = scope.project.store, [counter.field for counter in scope.daily.config.counters.values()]
    hours = store.partitions(scope.daily.hourly.scan.inputs[0].name, scope.span)
    hours.sort(key=lambda hour: min(abs(hour.start - about.start), abs(hour.end - about.end)))
    affordable = int(np.searchsorted(np.cumsum([hour.rows for hour in hours]), _MOST_ROWS)) + 1
    nearest = sorted(hours[:affordable], key=lambda hour: hour.start)
    return with_keys(store.read(nearest, ["time", "key", *fields]), scope.keys)
