"""The hourly and the daily tier."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.spans import HOUR, Span, subtract_spans
from heat_rollups.core.tables import align, spread, texts, values
from heat_rollups.core.tiers import COUNTER_PARTS, TierColumns, merge_windows
from heat_rollups.pipeline.invoices import alert_moved_months
from heat_rollups.pipeline.step import Batch, Figures, Output, Step, sum_partitions
from heat_rollups.pipeline.steps.scan import ScanStep


class _Tier(Step):
    def __init__(self, below: Step, config: CascadeMeasurement, name: str, offset: int) -> None:
        self.config = config
        self.tier = TierColumns.of(config)
        super().__init__(
            below.project,
            f"{below.measurement}_{name}",
            measurement=below.measurement,
            description=f"One row is one meter's local {self.grain}, stamped with its start.",
            inputs=[below],
            settings=self.tier,
            offset=offset,
            columns=self.tier.shown(),
        )

    def summarise(self, rows: pa.Table, row_edges: np.ndarray) -> Figures:
        meters = np.diff(row_edges)
        figures = {"readings": sum_partitions(rows, "reading_count", row_edges).astype(int), "meters": meters}
        for name, counter in self.config.counters.items():
            label = f"{name}_{counter.unit}" if counter.unit else name
            figures[label] = sum_partitions(rows, f"{name}_sum", row_edges)
            figures[f"{label}_estimated"] = sum_partitions(rows, f"{name}_estimated", row_edges)
        if self.config.counters:
            figures["coverage"] = sum_partitions(rows, "coverage", row_edges) / np.maximum(meters, 1)
            figures["meter_events"] = sum_partitions(rows, "event_count", row_edges).astype(int)
        figures["meters_not_final"] = meters - sum_partitions(rows, "final", row_edges).astype(int)
        return figures


class HourlyStep(_Tier):
    def __init__(self, scan: ScanStep, config: CascadeMeasurement) -> None:
        super().__init__(scan, config, "hourly", config.offset)

    def compute(self, batch: Batch) -> Output:
        edit, span, scan = batch.edit, batch.span, self.inputs[0].name
        seen = edit.read(edit.partitions(scan, span) + edit.revising(scan, span))
        before = Span(span.start - HOUR, span.start).clip(self.project.lifetime())
        after_a_hole = bool(subtract_spans([before], edit.spans(scan, before)))
        return Output(settle_hours(seen, batch.settings, span, after_a_hole=after_a_hole))


class DailyStep(_Tier):
    grain = "day"
    restates = True

    def __init__(self, hourly: HourlyStep, config: CascadeMeasurement) -> None:
        super().__init__(hourly, config, "daily", config.daily_offset)

    def compute(self, batch: Batch) -> Output:
        hours = self.project.calendar.edges("hour", batch.span)
        days = merge_windows(batch.read(self.inputs[0]), batch.settings, hours, batch.edges)
        alert_moved_months(self, batch, days, {name: counter.unit for name, counter in self.config.counters.items()})
        return Output(days)


def settle_hours(seen: pa.Table, tier: TierColumns, span: Span, *, after_a_hole: bool = False) -> pa.Table:
    """The hourly rows of `span` from the scan's rows, of which a later one overrules an earlier."""
    pairs, (places,) = align(seen)
    size, time = pairs.num_rows, values(pairs, "time")

    def latest(marked: np.ndarray) -> np.ndarray:
        """For each pair, its last marked row; -1 if none."""
        return spread(np.flatnonzero(marked), places[marked], size, -1)

    def column(name: str, source: np.ndarray) -> np.ndarray:
        taken = values(seen, name).take(source).astype(float, copy=False)
        taken[source < 0] = np.nan
        return taken

    own = latest(values(seen, "reading_count") > 0)
    columns = {"reading_count": np.nan_to_num(column("reading_count", own)).astype(np.int64)}
    for gauge, named in tier.gauges.items():
        columns |= {f"{gauge}_{part}": column(f"{gauge}_{part}", own) for part in ("mean", "min", "max")}
        columns[named.count] = np.nan_to_num(column(f"{gauge}_count", own)).astype(np.int64)

    present, spoken_of = own >= 0, np.full(size, not tier.counters)
    final, event_count = np.ones(size, bool), np.zeros(size, np.int64)
    for counter in tier.counters:
        source = latest(~np.isnan(values(seen, f"{counter}_final")))
        columns |= {f"{counter}_{part}": column(f"{counter}_{part}", source) for part in COUNTER_PARTS}
        columns[tier.coverage(counter)] = np.nan_to_num(column(f"{counter}_coverage", source))
        events = texts(seen, f"{counter}_events").take(pa.array(source, mask=source < 0))
        columns[f"{counter}_events"] = events
        counts = pc.count_substring(events, '"kind"').fill_null(0).to_numpy()
        event_count += counts
        counted, settled = ~np.isnan(columns[f"{counter}_sum"]), column(f"{counter}_final", source) == 1
        # A meter that lacks one of the counters altogether can still be final in the others.
        spoken = counted | settled | (counts > 0)
        present |= counted
        spoken_of |= spoken
        final &= settled | ~spoken
    final &= spoken_of
    for gauge, named in tier.gauges.items():
        if named.weight != "count":
            weight = 1.0 if named.weight == "time" else np.nan_to_num(columns[f"{named.weight}_sum"])
            columns[f"{gauge}_weight"] = np.where(columns[named.count] > 0, weight, 0.0)
    if after_a_hole and tier.counters:
        final &= time != span.start
    rows = pa.table({"time": time, "key": pairs["key"], **columns, "event_count": event_count, "final": final})
    return rows.filter(present & (time >= span.start) & (time < span.end))
