"""This module gives the charts' figures: each counter and gauge by day and by hour, for the fleet and each meter."""

from collections import defaultdict
from typing import Any

import numpy as np

from heat_rollups.core.time.spans import DAY, HOUR
from heat_rollups.report import labels
from heat_rollups.report.packing import Grids
from heat_rollups.report.scope import Scope, TierGrids

MOST_METER_HOURS = 500_000  # 640 meters for a month, or one for 57 years
_LONGEST_WITH_FLEET_HOURS = 15 * DAY + HOUR
_GAUGE_DECIMALS = 2


def list_charts(scope: Scope) -> list[dict[str, Any]]:
    """Return a chart for each counter, and one for the gauges of each unit. Those without a figure are left out."""
    daily, charts = scope.daily, list[dict[str, Any]]()
    for name in scope.counters:
        if np.isfinite(scope.days[f"{name}_sum"]).any():
            decimals = {grain: _decimals(scope, name, grain) for grain in ("day", "hour")}
            unit = labels.unit(daily, name)
            charts.append({"name": name, "title": labels.words(name), "unit": unit, "decimals": decimals})
    alike = defaultdict(list)
    for name in daily.config.gauges:
        label, unit = labels.gauge(daily, name)
        if np.isfinite(scope.days[f"{name}_mean"]).any():
            alike[unit, "" if unit else name].append({"name": name, "label": label})
    for (unit, _), gauges in alike.items():
        several = "Temperatures" if unit.startswith("°") else ", ".join(gauge["label"] for gauge in gauges)
        title, places = several if gauges[1:] else gauges[0]["label"], 1 if unit.startswith("°") else _GAUGE_DECIMALS
        charts.append({"gauges": gauges, "title": title, "unit": unit, "decimals": {"day": places, "hour": places}})
    return charts


def read_grains(scope: Scope, charts: list[dict[str, Any]], grids: Grids, *, hours: bool = True) -> dict[str, Any]:
    """Return the charts' figures by day, and by hour where the page has room for them."""
    length = scope.span.end - scope.span.start
    loads = {chart["name"]: _fleet_load(scope, chart["name"]) for chart in charts if "name" in chart}
    grains = {"day": _grain(scope, scope.days, charts, loads, grids)}
    each_meter = bool(scope.keys) or len(scope.meters) * length // HOUR <= MOST_METER_HOURS
    if hours and (each_meter or length <= _LONGEST_WITH_FLEET_HOURS):
        grains["hour"] = _grain(scope, scope.read_hours(), charts, loads, grids if each_meter else None)
    return grains


def consumers(scope: Scope) -> np.ndarray:
    """Return which meters the fleet's totals add up. Supply meters would count the same energy again."""
    return scope.supplies if scope.supplies.all() else ~scope.supplies


def _grain(
    scope: Scope, windows: TierGrids, charts: list[dict[str, Any]], loads: dict[str, np.ndarray], grids: Grids | None
) -> dict[str, Any]:
    fleet, meters, summed = dict[str, np.ndarray](), dict[str, dict](), consumers(scope)
    for chart in charts:
        own = counter_parts(windows, chart["name"]) if "name" in chart else {}
        totals = {name: _total(grid[summed]) for name, grid in own.items()}
        for gauge in chart.get("gauges", ()):
            means = own[f"{gauge['name']}_mean"] = windows[f"{gauge['name']}_mean"]
            totals |= _gauge_figures(scope, windows, gauge["name"], means[summed], summed)
        decimals = chart["decimals"][windows.grain]
        fleet |= {name: figures.round(decimals) for name, figures in totals.items()}
        meters |= {name: grids.add(grid, decimals) for name, grid in own.items() if grids}
    hours = (windows.edges - scope.span.start) // HOUR
    shapes = {name: _load_by_window(load, hours) for name, load in loads.items() if np.isfinite(load).any()}
    return {"edges": scope.clock_times(windows.edges), "fleet": fleet, "meters": meters or None, "shapes": shapes}


def _decimals(scope: Scope, counter: str, grain: str) -> int:
    """Return a chart's decimals. Hours in units like kWh get one more, as a house's summer hour is under 0.1 kWh."""
    usual = labels.decimals(scope.daily, counter)
    return usual + (grain == "hour" and usual == 1)


def counter_parts(windows: TierGrids, counter: str) -> dict[str, np.ndarray]:
    """Split a counter's sum into measured, estimated and held. The tiers count what is held as estimated."""
    total = windows[f"{counter}_sum"]
    held = np.nan_to_num(np.minimum(windows[f"{counter}_doubted"], total))
    estimated = np.nan_to_num(np.minimum(windows[f"{counter}_estimated"], total) - held).clip(0)
    parts = {"measured": total - held - estimated, "estimated": estimated, "held": held}
    return {f"{counter}_{part}": grid for part, grid in parts.items()}


def _total(grid: np.ndarray) -> np.ndarray:
    """Return each window's total over the meters, or NaN where no meter has a figure."""
    return np.where(np.isnan(grid).all(axis=0), np.nan, np.nansum(grid, axis=0))


def _gauge_figures(
    scope: Scope, windows: TierGrids, gauge: str, means: np.ndarray, summed: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the fleet's mean, weighted as the gauge is, and the 10th and 90th percentile of its meters."""

    def weighted(column: str) -> np.ndarray:
        weights = windows[column][summed]
        weights[np.isnan(means) | ~(weights > 0)] = np.nan
        return _total(means * weights) / _total(weights)

    mean = weighted(f"{gauge}_weight")
    if np.isnan(mean).any() and gauge in scope.daily.tier.gauges:
        mean = np.where(np.isnan(mean), weighted(scope.daily.tier.gauges[gauge].count), mean)
    ordered, last = np.sort(means, axis=0), (np.isfinite(means).sum(axis=0) - 1).clip(0)
    low, high = (ordered[np.rint(share * last).astype(int), np.arange(len(last))] for share in (0.1, 0.9))
    return {f"{gauge}_mean": mean, f"{gauge}_low": low, f"{gauge}_high": high}


def _fleet_load(scope: Scope, counter: str) -> np.ndarray:
    """Return the fleet's load in each of the report's hours, or NaN where too few meters report to give one."""
    return scope.daily.hourly.load.fleet_loads(scope.project.store, counter, scope.span)


def _load_by_window(load: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Add up `load` between these places in it. An unknown hour counts as the mean of its window's known ones."""
    firsts = edges[:-1].clip(0, len(load) - 1)
    known = np.add.reduceat(np.isfinite(load).astype(float), firsts)
    total = np.add.reduceat(np.nan_to_num(load), firsts) * np.diff(edges) / np.where(known > 0, known, np.nan)
    return total.astype(np.float32)
