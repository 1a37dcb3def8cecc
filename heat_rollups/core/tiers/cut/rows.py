"""A tier's rows are cut from the scan's rows and spans."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import rows_of_groups
from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.arrays.tables import (
    align,
    key_codes,
    keyed_table,
    pick,
    row_edges,
    shared_names,
    source_rows,
    spread,
    values,
)
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters.spans import Verdicts, is_event, spans_of
from heat_rollups.core.expectation.gaps import Sharing
from heat_rollups.core.tiers.columns import COUNTER_PARTS, TRACK_PARTS, TierColumns, merge_windows, ratio_columns
from heat_rollups.core.tiers.cut.track import Lined, Track
from heat_rollups.core.tiers.daily_use import use_table
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.core.time.windows import windows_of_hours

Share = Callable[[str, Verdicts], Sharing]  # how the spans of the counter with this name are shared out


class HourTotals(NamedTuple):
    counters: dict[str, dict[str, np.ndarray]]  # the fleet's TOTALS for each hour
    events: np.ndarray
    digests: np.ndarray  # of all that the hours' rows have beyond the scan's own


class Cutting:
    """This cuts the hours of `span`. The scan's `rows` and `spans` reach an hour beyond it on each side."""

    def __init__(self, rows: pa.Table, spans: pa.Table, tier: TierColumns, span: Span, share: Share) -> None:
        self._rows, self._spans, self._tier, self._span, self._share = rows, spans, tier, span, share
        self._keys = shared_names(chunk.dictionary for table in (rows, spans) for chunk in table["key"].chunks)[0]
        self._hour_edges = span.start + HOUR * np.arange((span.end - span.start) // HOUR + 1)

    def rows(self, edges: np.ndarray, unsure: Sequence[Span] = ()) -> pa.Table:
        """Return the tier's stored columns for each meter and window of `edges`. No row is final in `unsure`."""
        by_hour, meters = len(edges) == len(self._hour_edges), len(self._keys)
        cuts = {name: self._track(name).windows(edges, by_hour=by_hour) for name in self._tier.counters}
        gauges = self._gauges({name: sums for name, (_, sums) in cuts.items()})
        if not by_hour:
            gauges = merge_windows(
                gauges, self._tier.model_copy(update={"counters": (), "ratios": {}}), self._hour_edges, edges
            )
        gauge_cells = self._cells(edges, values(gauges, "time"), self._meters_of(gauges))
        has_row = spread(np.True_, gauge_cells, (len(edges) - 1) * meters, False)
        for grids, _ in cuts.values():
            has_row |= ~np.isnan(grids["unsettled"].T).reshape(-1)
        cells = np.flatnonzero(has_row)
        window, meter = np.divmod(cells, max(meters, 1))

        own = source_rows(np.searchsorted(cells, gauge_cells), len(cells))
        columns = {name: pick(gauges, name, own) for name in self._gauge_columns()}
        for name in ("reading_count", *(named.count for named in self._tier.gauges.values())):
            columns[name] = np.fmax(columns[name], 0).astype(np.int64)
        columns |= {name: np.nan_to_num(column) for name, column in columns.items() if name in self._weights()}
        counted, final = self._counter_columns(
            {name: grids for name, (grids, _) in cuts.items()}, meter * (len(edges) - 1) + window
        )
        for span in unsure:
            final &= (edges[window + 1] <= span.start) | (edges[window] >= span.end)
        events = np.bincount(self._cells(edges, *self._events), minlength=len(has_row))[cells]
        return keyed_table(
            edges[window], meter, self._keys, columns | counted | {"event_count": events, "final": final}
        )

    def totals(self) -> HourTotals:
        """Return the fleet's totals for each hour, without making the hours' rows."""
        tallies = {name: self._track(name).totals() for name in self._tier.counters}
        digests = np.zeros(len(self._hour_edges) - 1, np.uint64)
        time, meter = self._events
        order = np.argsort(time, kind="stable")
        events = keyed_table((time - (time - self._span.start) % HOUR)[order], meter[order], self._keys, {})
        for table in (events, *(self._held(name) for name in self._time_weighted())):
            hashes = RowHasher().stretches(table, row_edges(table, self._hour_edges))
            digests += np.array([int(each, 16) for each in hashes], np.uint64)
        for place, (_, own) in enumerate(tallies.values()):
            digests += own * np.uint64(2 * place + 1)
        counters = {name: totals for name, (totals, _) in tallies.items()}
        return HourTotals(counters, np.diff(row_edges(events, self._hour_edges)), digests)

    def use(self, days: np.ndarray, clock_hour: np.ndarray) -> pa.Table:
        """Return the rows of `DailyUse` for the days between these edges."""
        grids = {name: self._track(name).use(days, clock_hour) for name in self._tier.counters}
        return use_table(days, self._keys, grids)

    @cached_property
    def _lined(self) -> Lined:
        return Lined.up(self._rows, self._keys)

    @cached_property
    def _verdicts(self) -> dict[str, Verdicts]:
        return {name: Verdicts.of(spans_of(self._spans, name)) for name in self._tier.counters}

    @cached_property
    def _events(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the time and the meter of each event in these hours."""
        time, meter = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
        for verdicts in self._verdicts.values():
            at = verdicts.spans["at"]
            shown = is_event(verdicts.spans) & (at >= self._span.start) & (at < self._span.end)
            time.append(at[shown])
            meter.append(verdicts.numbered_by(self._keys)[shown])
        return np.concatenate(time), np.concatenate(meter)

    def _track(self, counter: str) -> Track:
        verdicts = self._verdicts[counter]
        sharing = self._share(counter, verdicts)
        return Track(self._lined, counter, spans_of(self._spans, counter), verdicts, sharing, self._span)

    def _cells(self, edges: np.ndarray, time: np.ndarray, meter: np.ndarray) -> np.ndarray:
        return windows_of_hours(edges)[(time - edges[0]) // HOUR] * len(self._keys) + meter

    def _meters_of(self, table: pa.Table) -> np.ndarray:
        codes, names = key_codes(table)
        return pc.index_in(names, self._keys).fill_null(0).to_numpy()[codes]

    def _counter_columns(
        self, cuts: dict[str, dict[str, np.ndarray]], cells: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the counters' columns, and which rows are final. A counter that a meter lacks does not hold it."""
        columns: dict[str, np.ndarray] = {}
        settled, unsettled = np.full(len(cells), not cuts), np.zeros(len(cells), bool)
        for name, grids in cuts.items():
            figures = dict(zip(grids, map_threaded(lambda grid: grid.take(cells), grids.values()), strict=True))
            columns |= {f"{name}_{part}": figures[part] for part in (*COUNTER_PARTS, *TRACK_PARTS)}
            columns[self._tier.coverage(name)] = np.fmax(figures["coverage"], 0)
            settled |= figures["unsettled"] == 0
            unsettled |= figures["unsettled"] == 1
        for name, ratio in self._tier.ratios.items():
            total = columns[f"{ratio.of}_sum"] - (columns[f"{ratio.less}_sum"] if ratio.less else 0)
            columns |= ratio_columns(name, total, columns[f"{ratio.per}_sum"])
        return columns, settled & ~unsettled

    def _time_weighted(self) -> list[str]:
        return [name for name, named in self._tier.gauges.items() if named.weight == "time"]

    def _weights(self) -> list[str]:
        return [f"{name}_weight" for name, named in self._tier.gauges.items() if named.weight != "count"]

    def _gauge_columns(self) -> list[str]:
        gauges = self._tier.gauges
        figures = [f"{name}_{part}" for name in gauges for part in ("mean", "min", "max")]
        return ["reading_count", *(named.count for named in gauges.values()), *figures, *self._weights()]

    def _gauges(self, hour_sums: dict[str, np.ndarray]) -> pa.Table:
        """Return the hours that have readings or a held value, with the gauges' columns."""
        rows, (first, end) = self._rows, row_edges(self._rows, np.array(self._span))
        columns = {name: rows[name] for name in ("time", "key", *self._gauge_columns()) if name in rows.column_names}
        for name, named in self._tier.gauges.items():
            if f"{name}_count" in rows.column_names:
                columns[named.count] = rows[f"{name}_count"]
            for extreme in (f"{name}_min", f"{name}_max"):  # which the scan leaves out for a lone value
                columns[extreme] = _or_else(rows, extreme, f"{name}_mean")
            if named.weight != "count":
                weight = 1.0 if named.weight == "time" else hour_sums[named.weight]
                columns[f"{name}_weight"] = np.where(values(rows, f"{name}_count") > 0, weight, 0.0)
        own = pa.table(columns)[first:end]
        is_row = values(own, "reading_count") > 0
        own = own if is_row.all() else own.filter(is_row)
        held = [table for name in self._time_weighted() if (table := self._held(name)).num_rows]
        return _overlaid(own, held, self._weights()) if held else own

    def _held(self, gauge: str) -> pa.Table:
        """Return a row for each hour without a value of its own, through which an earlier one holds."""
        spans = spans_of(self._spans, gauge)
        first, end = (
            np.clip((values(spans, edge) - self._span.start) // HOUR, 0, len(self._hour_edges) - 1).astype(int)
            for edge in ("start", "end")
        )
        hours, of = rows_of_groups(np.column_stack([first, end]).reshape(-1), 2 * np.arange(len(first)))
        order = np.argsort(hours, kind="stable")
        source = np.repeat(np.arange(len(first)), np.diff(of))[order]
        value = values(spans, "shown")[source]
        figures = {f"{gauge}_{part}": value for part in ("mean", "min", "max")} | {
            f"{gauge}_weight": np.ones(len(value))
        }
        return keyed_table(self._hour_edges[hours[order]], self._meters_of(spans)[source], self._keys, figures)


def _or_else(rows: pa.Table, name: str, other: str) -> np.ndarray | pa.ChunkedArray:
    """Return a column, with the values of another where it has none."""
    if name not in rows.column_names and other in rows.column_names:
        return rows[other]
    return np.where(np.isnan(own := values(rows, name)), values(rows, other), own)


def _overlaid(own: pa.Table, held: Sequence[pa.Table], weights: Sequence[str]) -> pa.Table:
    pairs, (own_places, *held_places) = align(own, *held)
    names = dict.fromkeys(name for table in (own, *held) for name in table.column_names[2:])
    columns = {
        name: spread(values(own, name), own_places, pairs.num_rows, 0.0 if name in weights else np.nan)
        for name in names
    }
    for table, places in zip(held, held_places, strict=True):
        for name in table.column_names[2:]:
            columns[name][places] = values(table, name)
    return pa.table({"time": pairs["time"], "key": pairs["key"], **columns})
