"""The hourly and the daily tier."""

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.tiers.columns import TierColumns, merge_windows
from heat_rollups.core.tiers.scan.settle import settle_hours
from heat_rollups.core.time.spans import HOUR, Span, subtract_spans
from heat_rollups.pipeline.billing.invoices import alert_moved_months
from heat_rollups.pipeline.engine.step import Batch, Figures, Output, Step, sum_partitions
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
        self.scan = scan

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
        self.hourly = hourly

    def compute(self, batch: Batch) -> Output:
        hours = self.project.calendar.edges("hour", batch.span)
        days = merge_windows(batch.read(self.inputs[0]), batch.settings, hours, batch.edges)
        alert_moved_months(self, batch, days, {name: counter.unit for name, counter in self.config.counters.items()})
        return Output(days)
