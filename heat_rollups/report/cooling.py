"""This module finds the meters that waste water: those that draw it without heat, and those that cool it poorly."""

import numpy as np

from heat_rollups.core.units import convertible, factor
from heat_rollups.report import labels
from heat_rollups.report.columns import Column, Table, counter_column, meter_column, ranges
from heat_rollups.report.scope import Scope

_KWH_PER_M3_KELVIN = 1.15  # water at 40 to 60 °C
# A week is long enough for a coarse energy register to move: a cubic metre that is cooled as usual gives 35 kWh.
_LEAK_DAYS, _LEAK_M3 = 7, 1.0
_LEAK_KELVIN = 2.0  # water that is cooled by less has given off next to no heat


def leaks_table(scope: Scope) -> Table | None:
    """Return the table of meters that have drawn water for a week without heat, or None if there is none."""
    energy, volume = _counter_in(scope, "kWh"), _counter_in(scope, "m3")
    if not (energy and volume):
        return None
    days, counters = scope.days, scope.daily.config.counters
    sure = _sure_days(scope, energy, volume) & ~scope.supplies[:, None]
    used, drawn = (
        np.pad(np.where(sure, days[f"{x}_sum"], 0).cumsum(axis=1), ((0, 0), (1, 0))) for x in (energy, volume)
    )
    length = min(_LEAK_DAYS, sure.shape[1])
    kwh, m3 = (
        (total[:, length:] - total[:, :-length]) * float(factor(counters[name].unit, unit))
        for total, name, unit in ((used, energy, "kWh"), (drawn, volume, "m3"))
    )
    leaks = (m3 >= _LEAK_M3) & (kwh < m3 * _KWH_PER_M3_KELVIN * _LEAK_KELVIN)
    meters = np.flatnonzero(leaks.any(axis=1))
    if not len(meters):
        return None
    # Only a meter's latest run of leaking weeks is shown.
    weeks = np.arange(leaks.shape[1])
    last = np.where(leaks[meters], weeks, -1).max(axis=1)
    first, end = np.where(~leaks[meters] & (weeks < last[:, None]), weeks, -1).max(axis=1) + 1, last + length
    order = np.argsort(drawn[meters, first] - drawn[meters, end], kind="stable")
    meters, first, end = meters[order], first[order], end[order]
    columns = [
        meter_column(scope, meters),
        Column("From", scope.show_times(days.edges[first], "D"), "link"),
        Column("To", scope.show_times(days.edges[end - 1], "D"), "time"),
        counter_column(scope, "Water", volume, drawn[meters, end] - drawn[meters, first]),
        counter_column(scope, labels.words(energy), energy, used[meters, end] - used[meters, first]),
    ]
    about = (
        "These meters' water has risen while next to no heat was counted: a leak, an open bypass or a failed sensor."
    )
    return Table("leaks", "Leaks", about, columns, ranges=ranges(scope, days.edges[first], days.edges[end]))


def cooling_table(scope: Scope) -> Table | None:
    """Return the meters ranked by extra water, or None without energy, volume, a return temperature and two meters."""
    energy, volume, returned = _counter_in(scope, "kWh"), _counter_in(scope, "m3"), _return_gauge(scope)
    if not (energy and volume and returned):
        return None
    days, counters = scope.days, scope.daily.config.counters
    used, drawn, temperature = days[f"{energy}_sum"], days[f"{volume}_sum"], days[f"{returned}_mean"]
    sure = _sure_days(scope, energy, volume)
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


def _sure_days(scope: Scope, *counters: str) -> np.ndarray:
    known = [np.isfinite(scope.days[f"{name}_sum"]) & np.isnan(scope.days[f"{name}_doubted"]) for name in counters]
    return np.all(known, axis=0)


def _counter_in(scope: Scope, unit: str) -> str | None:
    return next((name for name, each in scope.daily.config.counters.items() if convertible(each.unit, unit)), None)


def _return_gauge(scope: Scope) -> str | None:
    """Return the gauge with "return" in its name or its field, or else the one that a difference subtracts."""
    gauges = scope.daily.config.gauges
    named = [name for name, gauge in gauges.items() if "return" in f"{name} {gauge.field}".lower()]
    return next(iter(named + [gauge.difference[1] for gauge in gauges.values() if gauge.difference]), None)
