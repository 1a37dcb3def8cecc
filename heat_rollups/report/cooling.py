"""Meters ranked by the extra water that their poor cooling costs."""

import numpy as np

from heat_rollups.core.units import convertible, factor
from heat_rollups.report import labels
from heat_rollups.report.columns import Column, Table, counter_column, meter_column
from heat_rollups.report.scope import Scope

_KWH_PER_M3_KELVIN = 1.15  # water at 40 to 60 °C


def cooling_table(scope: Scope) -> Table | None:
    """None without an energy counter, a volume counter and a return temperature."""
    energy, volume, returned = _counter_in(scope, "kWh"), _counter_in(scope, "m3"), _return_gauge(scope)
    if not (energy and volume and returned):
        return None
    days, counters = scope.days, scope.daily.config.counters
    used, drawn, temperature = days[f"{energy}_sum"], days[f"{volume}_sum"], days[f"{returned}_mean"]
    sure = np.isfinite(used + drawn) & np.isnan(days[f"{energy}_doubted"]) & np.isnan(days[f"{volume}_doubted"])
    weights = np.where(sure & np.isfinite(temperature), drawn, 0)
    used, drawn = (grid.sum(axis=1, where=sure) for grid in (used, drawn))
    meters = np.flatnonzero((drawn > 0) & (used > 0) & ~scope.supplies)
    if len(meters) < 2:
        return None
    warmth, weight = (np.nansum(grid[meters], axis=1) for grid in (temperature * weights, weights))
    used, drawn = used[meters], drawn[meters]
    kelvin = float(factor(counters[energy].unit, "kWh") / factor(counters[volume].unit, "m3")) / _KWH_PER_M3_KELVIN
    usual = used.sum() / drawn.sum()
    extra = drawn - used / usual
    order = np.argsort(-extra, kind="stable")
    return_label = labels.with_unit(*labels.gauge(scope.daily, returned))
    columns = [
        meter_column(scope, meters[order]),
        counter_column(scope, "Extra water", volume, extra[order], "change"),
        Column("Cooling, °C", (kelvin * used / drawn)[order], "number", 1),
        Column(return_label, (warmth / np.where(weight > 0, weight, np.nan))[order], "number", 1),
        counter_column(scope, labels.words(volume), volume, drawn[order]),
        counter_column(scope, labels.words(energy), energy, used[order]),
    ]
    about = (
        f"These meters together cool their water by {kelvin * usual:.1f} °C. Extra water is what a meter drew beyond "
        "what its energy would have needed at that cooling. Held days are left out."
    )
    return Table("cooling", "Cooling", about, columns)


def _counter_in(scope: Scope, unit: str) -> str | None:
    return next((name for name, each in scope.daily.config.counters.items() if convertible(each.unit, unit)), None)


def _return_gauge(scope: Scope) -> str | None:
    """The gauge with "return" in its name or its field, or else the one that a difference takes away."""
    gauges = scope.daily.config.gauges
    named = [name for name, gauge in gauges.items() if "return" in f"{name} {gauge.field}".lower()]
    return next(iter(named + [gauge.difference[1] for gauge in gauges.values() if gauge.difference]), None)
