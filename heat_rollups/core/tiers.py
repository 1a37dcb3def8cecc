"""The columns of the hourly, daily and monthly tiers, and the one merge that makes each tier from the one below."""

from typing import Self

import numpy as np
import pyarrow as pa

from heat_rollups.config.fields import Model
from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core import aggregates
from heat_rollups.core.spans import SECOND
from heat_rollups.core.tables import key_codes, keyed_table, narrowed, values


class GaugeColumns(Model):
    count: str
    weight: str = "count"


class TierColumns(Model):
    counters: tuple[str, ...]
    gauges: dict[str, GaugeColumns]

    @classmethod
    def of(cls, measurement: CascadeMeasurement) -> Self:
        gauges = {
            name: GaugeColumns(count=gauge.count or f"{name}_count", weight=gauge.weight)
            for name, gauge in measurement.gauges.items()
        }
        return cls(counters=tuple(measurement.counters), gauges=gauges)

    def coverage(self, counter: str) -> str:
        """The first counter's is the row's own `coverage`."""
        return "coverage" if counter == self.counters[0] else f"{counter}_coverage"

    def shown(self) -> list[str]:
        names = []
        for counter in self.counters:
            names += [f"{counter}_{part}" for part in ("sum", "estimated", "open", "close")] + [self.coverage(counter)]
        for gauge, columns in self.gauges.items():
            names += [f"{gauge}_{part}" for part in ("mean", "min", "max")] + [columns.count]
        return [*names, "reading_count", "final", *(f"{counter}_peak" for counter in self.counters)]

    def stored(self) -> list[str]:
        """All that the merge needs."""
        weights = [f"{gauge}_weight" for gauge, columns in self.gauges.items() if columns.weight != "count"]
        return [*self.shown(), *(f"{counter}_step" for counter in self.counters), *weights, "event_count"]


_COUNTER_MERGES = {
    "sum": aggregates.total,
    "estimated": aggregates.total,
    "open": aggregates.first,
    "close": aggregates.last,
    "step": aggregates.total,
    "peak": aggregates.maximum,
}
COUNTER_PARTS = tuple(_COUNTER_MERGES)


def merge_windows(rows: pa.Table, columns: TierColumns, inner_edges: np.ndarray, edges: np.ndarray) -> pa.Table:
    """One row for each meter and window of `edges`, from its rows for the shorter windows of `inner_edges`."""
    time = values(rows, "time")
    codes, names = key_codes(rows)
    window = np.searchsorted(edges, time, "right") - 1
    group = narrowed(window * len(names) + codes)
    order = np.argsort(group, kind="stable")
    starts = aggregates.group_starts(group[order])
    leading = order[starts[:-1]]

    def column(name: str) -> np.ndarray:
        return values(rows, name).take(order).astype(float, copy=False)

    def count(name: str) -> np.ndarray:
        return np.nan_to_num(aggregates.total(column(name), starts)).astype(np.int64)

    seconds = (np.diff(inner_edges)[np.searchsorted(inner_edges, time)] // SECOND).take(order)
    merged: dict[str, np.ndarray] = {}
    for counter in columns.counters:
        for part, merge in _COUNTER_MERGES.items():
            merged[f"{counter}_{part}"] = merge(column(f"{counter}_{part}"), starts)
        # Time for which the meter has no row is not covered either, so the divisor is the whole window.
        covered = aggregates.total(column(columns.coverage(counter)) * seconds, starts)
        merged[columns.coverage(counter)] = covered / (np.diff(edges) // SECOND)[window[leading]]
    for gauge, named in columns.gauges.items():
        means = column(f"{gauge}_mean")
        merged[f"{gauge}_mean"] = aggregates.weighted_mean(means, column(named.count), starts)
        if named.weight != "count":
            # Counts stand in where nothing has weight, and where a row was built before the gauge was weighted.
            weights = column(f"{gauge}_weight")
            known = aggregates.every(~np.isnan(weights), starts)
            weight = merged[f"{gauge}_weight"] = np.where(known, aggregates.total(weights, starts), np.nan)
            weighted = aggregates.weighted_mean(means, weights, starts)
            merged[f"{gauge}_mean"] = np.where(weight > 0, weighted, merged[f"{gauge}_mean"])
        merged[f"{gauge}_min"] = aggregates.minimum(column(f"{gauge}_min"), starts)
        merged[f"{gauge}_max"] = aggregates.maximum(column(f"{gauge}_max"), starts)
        merged[named.count] = count(named.count)
    merged["reading_count"] = count("reading_count")
    merged["event_count"] = count("event_count")
    merged["final"] = aggregates.every(column("final") == 1, starts)
    return keyed_table(edges[window[leading]], codes[leading], names, merged)
