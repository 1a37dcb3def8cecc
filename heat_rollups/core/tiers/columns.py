"""The hourly, daily and monthly tiers share these columns, and one merge makes each tier from the one below."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from heat_rollups.config.fields import Model
from heat_rollups.config.measurements import CascadeMeasurement, Ratio
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.tables import key_codes, keyed_table, narrowed, values
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.time.spans import HOUR, SECOND

Columns = dict[str, np.ndarray]

# The bits of a counter's `guessed`. A window with any of them is estimated as a whole.
LOOSE_OPEN = 1  # it opens inside a gap, with no reading within NEAR_EDGE
LOOSE_CLOSE = 2  # it closes so
AGREED = 4  # an `estimate` line covers some of it
NEAR_EDGE = 25 * HOUR


class GaugeColumns(Model):
    count: str
    weight: str = "count"


class TierColumns(Model):
    counters: tuple[str, ...]
    gauges: dict[str, GaugeColumns]
    ratios: dict[str, Ratio] = Field(default_factory=dict)

    @classmethod
    def of(cls, measurement: CascadeMeasurement) -> Self:
        gauges = {
            name: GaugeColumns(count=gauge.count or f"{name}_count", weight=gauge.weight)
            for name, gauge in measurement.read_gauges.items()
        }
        return cls(counters=tuple(measurement.counters), gauges=gauges, ratios=measurement.ratios)

    def coverage(self, counter: str) -> str:
        """Return the name of a counter's coverage column, which is plain `coverage` for the first counter."""
        return "coverage" if counter == self.counters[0] else f"{counter}_coverage"

    def shown(self) -> list[str]:
        names = []
        for counter in self.counters:
            names += [f"{counter}_{part}" for part in ("sum", "estimated", "open", "close")] + [self.coverage(counter)]
        for gauge, columns in self.gauges.items():
            names += [f"{gauge}_{part}" for part in ("mean", "min", "max")] + [columns.count]
        names += [f"{ratio}_mean" for ratio in self.ratios]
        return [*names, "reading_count", "final", *(f"{counter}_peak" for counter in self.counters)]

    def stored(self) -> list[str]:
        """Return the names of the shown columns, and of the hidden ones that the merge needs."""
        weights = [f"{gauge}_weight" for gauge, columns in self.gauges.items() if columns.weight != "count"]
        weights += [f"{ratio}_{part}" for ratio in self.ratios for part in _RATIO_PARTS]
        hidden = (f"{counter}_{part}" for counter in self.counters for part in ("step", "doubted", "guessed"))
        return [*self.shown(), *hidden, *weights, "event_count"]


_RATIO_PARTS = ("total", "weight")  # its two sums, kept apart from the counters' own, which may be rounded
_COUNTER_MERGES = {
    "sum": aggregates.total,
    "estimated": aggregates.total,
    "open": aggregates.first,
    "close": aggregates.last,
    "step": aggregates.total,
    "peak": aggregates.maximum,
    "doubted": aggregates.total,  # NaN unless some of the window is held
}
COUNTER_PARTS = tuple(_COUNTER_MERGES)


def _merge_guessed(guessed: np.ndarray, starts: np.ndarray) -> np.ndarray:
    bits = np.nan_to_num(guessed).astype(np.int8)
    at_the_edges = bits[starts[:-1]] & LOOSE_OPEN | bits[starts[1:] - 1] & LOOSE_CLOSE
    merged = at_the_edges | np.bitwise_or.reduceat(bits, starts[:-1]) & AGREED
    return np.where(aggregates.every(np.isnan(guessed), starts), np.nan, merged)


# How a window lies on its meter's track. These have no unit, or are never shown.
_TRACK_MERGES = {
    "guessed": _merge_guessed,
    "shared": aggregates.maximum,  # the total of the largest gap that it has a share of
    "since": aggregates.minimum,  # its first instant between accepted readings
    "until": aggregates.maximum,  # and its last
}
TRACK_PARTS = tuple(_TRACK_MERGES)
_EXTREMES = {"min": aggregates.minimum, "max": aggregates.maximum}


def merge_windows(rows: pa.Table, columns: TierColumns, inner_edges: np.ndarray, edges: np.ndarray) -> pa.Table:
    """Return a row for each meter and window of `edges`, from its rows for the windows of `inner_edges`."""
    time = values(rows, "time")
    codes, names = key_codes(rows)
    runs = aggregates.group_starts(time)
    inner, lengths = time[runs[:-1]], np.diff(runs)
    window = np.repeat(np.searchsorted(edges, inner, "right") - 1, lengths)
    group = narrowed(window * len(names) + codes)
    order = np.argsort(group, kind="stable")
    starts = aggregates.group_starts(group[order])
    leading = order[starts[:-1]]
    inner_seconds = np.diff(inner_edges)[np.searchsorted(inner_edges, inner)] // SECOND

    def column(name: str) -> np.ndarray:
        return values(rows, name).take(order).astype(float, copy=False)

    def merged(name: str, merge: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Columns:
        if name not in rows.column_names:  # one missing value stands for all of a group's
            return {name: merge(np.full(len(leading), np.nan), np.arange(len(starts)))}
        return {name: merge(column(name), starts)}

    def coverage(name: str) -> Columns:
        seconds = np.repeat(inner_seconds, lengths).take(order)
        # Time for which the meter has no row is not covered either, so the divisor is the whole window.
        return {name: aggregates.total(column(name) * seconds, starts) / (np.diff(edges) // SECOND)[window[leading]]}

    def mean(gauge: str, named: GaugeColumns) -> Columns:
        means, counts = column(f"{gauge}_mean"), column(named.count)
        plain = aggregates.weighted_mean(means, counts, starts)
        figures = {f"{gauge}_mean": plain, named.count: _whole_total(counts, starts)}
        if named.weight != "count":
            # Counts stand in where nothing has weight, and where a row was built before the gauge was weighted.
            weights = column(f"{gauge}_weight")
            known = aggregates.every(~np.isnan(weights), starts)
            weight = figures[f"{gauge}_weight"] = np.where(known, aggregates.total(weights, starts), np.nan)
            figures[f"{gauge}_mean"] = np.where(weight > 0, aggregates.weighted_mean(means, weights, starts), plain)
        return figures

    def ratio(name: str) -> Columns:
        return ratio_columns(name, *(aggregates.total(column(f"{name}_{part}"), starts) for part in _RATIO_PARTS))

    jobs = [partial(ratio, name) for name in columns.ratios]
    for counter in columns.counters:
        merges = _COUNTER_MERGES | _TRACK_MERGES
        jobs += [partial(merged, f"{counter}_{part}", merge) for part, merge in merges.items()]
        jobs.append(partial(coverage, columns.coverage(counter)))
    for gauge, named in columns.gauges.items():
        jobs += [partial(merged, f"{gauge}_{part}", merge) for part, merge in _EXTREMES.items()]
        jobs.append(partial(mean, gauge, named))
    jobs += [partial(merged, name, _whole_total) for name in ("reading_count", "event_count")]
    jobs.append(partial(merged, "final", lambda final, starts: aggregates.every(final == 1, starts)))
    figures = {name: figure for some in map_threaded(call, jobs) for name, figure in some.items()}
    return keyed_table(edges[window[leading]], codes[leading], names, figures)


def ratio_columns(name: str, total: np.ndarray, weight: np.ndarray) -> Columns:
    """Return a ratio's mean, empty where nothing has flowed, and its two sums. If one is NaN, both are."""
    total, weight = np.where(np.isnan(weight), np.nan, total), np.where(np.isnan(total), np.nan, weight)
    return {
        f"{name}_mean": total / np.where(weight > 0, weight, np.nan),
        f"{name}_total": total,
        f"{name}_weight": weight,
    }


def _whole_total(counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.nan_to_num(aggregates.total(counts, starts)).astype(np.int64)
