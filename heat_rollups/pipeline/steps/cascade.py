"""The hourly and the daily tier."""

from functools import partial

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.tiers.columns import TierColumns, merge_windows
from heat_rollups.core.tiers.scan.settle import settle_hours
from heat_rollups.core.time.spans import HOUR, Span, subtract_spans
from heat_rollups.pipeline.engine.batch import Batch, Output, Written
from heat_rollups.pipeline.engine.computed import ComputedStep
from heat_rollups.pipeline.engine.step import Figures, Step, sum_partitions
from heat_rollups.pipeline.steps.moved_months import alert_moved_months, post_changed_months
from heat_rollups.pipeline.steps.restatements import log_restatements
from heat_rollups.pipeline.steps.scan import ScanStep


class _Tier(ComputedStep):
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

    def __init__(self, hourly: HourlyStep, config: CascadeMeasurement) -> None:
        super().__init__(hourly, config, "daily", config.daily_offset)
        self.hourly = hourly
        self.outbox = partial(alert_moved_months, self, {name: each.unit for name, each in config.counters.items()})

    def compute(self, batch: Batch) -> Output:
        hours = self.project.calendar.edges("hour", batch.span)
        return Output(merge_windows(batch.read(self.inputs[0]), batch.settings, hours, batch.edges))

    def write(self, batch: Batch, output: Output) -> Written:
        written = super().write(batch, output)
        log_restatements(self, batch, output.rows, [day for day in written.changed if day.start in batch.stored])
        post_changed_months(batch.edit, self, written.changed)
        return written
