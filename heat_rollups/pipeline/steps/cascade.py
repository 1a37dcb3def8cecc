"""These steps make the hourly and the daily tier.

Hours are not stored as rows: whoever reads them has them cut from the scan's rows and spans. Hours that an earlier
release built do have rows of their own, which are read as they are.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.tables import NO_ROWS, concat, with_keys
from heat_rollups.core.tiers.columns import TierColumns, merge_windows
from heat_rollups.core.time.spans import HOUR, Span, join_spans, subtract_spans
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep, Output, Written
from heat_rollups.pipeline.engine.gate import unrepeatable
from heat_rollups.pipeline.engine.step import Figures, Wait, as_summaries, sum_partitions
from heat_rollups.pipeline.steps.closed_months import invoiced_name
from heat_rollups.pipeline.steps.load import GapSettings, LoadStep
from heat_rollups.pipeline.steps.moved_months import alert_moved_months, post_changed_months
from heat_rollups.pipeline.steps.restatements import log_restatements
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.pipeline.steps.tallied import TalliedOutput, TalliedStep, figure_of, read_cutting
from heat_rollups.store.edit import Edit, file_groups, file_runs
from heat_rollups.store.manifest import IS_STALE, Partition
from heat_rollups.store.view import View

_CUT_PIECES = 4  # times the rows of a stored piece, since each cut also reads the hours beside it


class HourSettings(GapSettings, TierColumns):
    pass


class HourlyStep(TalliedStep):
    settings: HourSettings
    rules_version = ScanStep.rules_version + LoadStep.rules_version
    is_tier = True

    def __init__(self, load: LoadStep, config: CascadeMeasurement) -> None:
        self.config, self.tier, self.scan, self.load = config, TierColumns.of(config), load.scan, load
        weather = load.project.config.weather if config.counters else None
        super().__init__(
            load.project,
            f"{load.measurement}_hourly",
            measurement=load.measurement,
            description="One row is one meter's local hour, stamped with its start.",
            inputs=[load.scan, load],
            settings=HourSettings(**dict(self.tier), gaps=config.gaps, weather=weather),
            offset=config.offset,
            columns=self.tier.shown(),
        )

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        older = [] if foresee else unrepeatable(view, self.scan, span)
        found = [Wait(self.scan, hours, "built under earlier rules; run a backfill") for hours in older]
        return super().waits(view, span, foresee=foresee) + found

    def compute(self, batch: Batch) -> TalliedOutput:
        share = partial(self.load.sharing, batch.edit, batch.settings)
        cutting = read_cutting(self.scan, batch.edit, batch.span, batch.settings, share, gauges=False)
        counters, events, digests = cutting.totals()
        scanned = batch.edit.partitions(self.scan.name, batch.span)
        meters = np.max([figure_of(scanned, "meters"), *(each["meters"] for each in counters.values())], axis=0).astype(
            int
        )
        figures = {"readings": figure_of(scanned, "readings"), "meters": meters}
        unsettled = np.max([np.zeros(len(meters)), *(each["unsettled"] for each in counters.values())], axis=0)
        for hour in self._after_holes(batch.edit, batch.span):
            place = (hour.start - batch.span.start) // HOUR
            unsettled[place], digests[place] = meters[place], ~digests[place]
        figures |= _counter_figures(self.config, counters, meters, events) | {"meters_not_final": unsettled.astype(int)}
        own = (
            f"{(int(hour.hash, 16) + digest) % 2**64:016x}"
            for hour, digest in zip(scanned, digests.tolist(), strict=True)
        )
        # The same hours under other columns are other rows.
        hashes = [f"{each}-{batch.recipe[:4]}" if count else "" for each, count in zip(own, meters, strict=True)]
        return TalliedOutput(
            NO_ROWS, summaries=as_summaries(figures, len(meters)), hashes=hashes, counts=meters.tolist()
        )

    def read(
        self, view: View, chosen: Sequence[Partition], columns: Sequence[str] | None = None, keys: Sequence[str] = ()
    ) -> pa.Table:
        tables, expired = [], self.expired_until(view)
        chosen = [hour for hour in chosen if hour.start >= expired]
        for (recipe, is_stored), alike in groupby(chosen, lambda hour: (hour.settings, self.has_own_rows(hour))):
            if is_stored:
                rows = view.read(list(alike), columns)
                tables.append(with_keys(rows, keys) if keys else rows)
                continue
            for span in join_spans(hour.span for hour in alike):
                # While the scan is being repaired, its rows and spans need not fit together.
                unsure = view.spans(self.scan.name, span, IS_STALE)
                rows = self.cut(
                    view, self.project.calendar.edges("hour", span), self.recipes.settings_of(recipe), keys, unsure
                )
                tables.append(rows.select([name for name in columns or rows.column_names if name in rows.column_names]))
        return concat(tables)

    def pieces(self, span: Span, keys: Sequence[str], columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        store = self.project.store
        hours = store.partitions(self.name, span)
        for group in file_groups(np.array([hour.rows for hour in hours], np.int64), _CUT_PIECES * rows):
            if (piece := self.read(store, hours[group], columns, keys)).num_rows:
                yield piece

    def has_own_rows(self, hour: Partition) -> bool:
        """Return whether an hour is stored as rows, as those of formats 1 and 2 are."""
        return bool(hour.file) or self.recipes.is_first(hour.settings)

    def cut(
        self,
        view: View,
        edges: np.ndarray,
        settings: HourSettings,
        keys: Sequence[str] = (),
        unsure: Sequence[Span] = (),
    ) -> pa.Table:
        """Return the rows for these windows, which are hours or days."""
        span = Span(int(edges[0]), int(edges[-1]))
        share = partial(self.load.sharing, view, settings)
        cutting = read_cutting(self.scan, view, span, settings, share, keys, gauges=True)
        return cutting.rows(edges, [*unsure, *self._after_holes(view, span)] if settings.counters else ())

    def _after_holes(self, view: View, span: Span) -> list[Span]:
        """Return the first hour of `span`, if the one before it has never been read under these rules."""
        before = Span(span.start - HOUR, span.start).clip(self.project.lifetime())
        missing = subtract_spans([before], view.spans(self.scan.name, before)) + unrepeatable(view, self.scan, before)
        return [Span(span.start, span.start + HOUR)] if missing and self.tier.counters else []


class DailyStep(ComputedStep):
    grain = "day"
    is_tier = True
    rules_version = HourlyStep.rules_version
    batch_rows = 3_000_000

    def __init__(self, hourly: HourlyStep, config: CascadeMeasurement) -> None:
        self.config, self.tier, self.hourly = config, hourly.tier, hourly
        self.devices = hourly.project.devices[hourly.measurement]
        super().__init__(
            hourly.project,
            f"{hourly.measurement}_daily",
            measurement=hourly.measurement,
            description="One row is one meter's local day, stamped with its start.",
            inputs=[hourly],
            settings=self.tier,
            offset=config.daily_offset,
            columns=self.tier.shown(),
        )
        self.outbox = partial(alert_moved_months, self, {name: each.unit for name, each in config.counters.items()})

    def compute(self, batch: Batch) -> Output:
        """Days are cut straight from the scan where their hours were built alike, and else merged from those."""
        hours, edges = batch.edit.partitions(self.hourly.name, batch.span), batch.edges
        firsts = np.searchsorted([hour.start for hour in hours], edges).tolist()
        recipes = [self._shared_recipe(hours[first:end], batch.settings) for first, end in pairwise(firsts)]
        tables = []
        for recipe, alike in groupby(range(len(recipes)), recipes.__getitem__):
            days = list(alike)
            own = edges[days[0] : days[-1] + 2]
            if recipe:
                tables.append(self.hourly.cut(batch.edit, own, self.hourly.recipes.settings_of(recipe)))
            else:
                rows = self.hourly.read(batch.edit, hours[firsts[days[0]] : firsts[days[-1] + 1]])
                inner = self.project.calendar.edges("hour", Span(int(own[0]), int(own[-1])))
                tables.append(merge_windows(rows, batch.settings, inner, own))
        return Output(concat(tables))

    def write(self, batch: Batch, output: Output) -> Written:
        written = super().write(batch, output)
        log_restatements(self, batch, output.rows, written.changed)
        post_changed_months(batch.edit, self, written.changed)
        return written

    def remove(self, edit: Edit, stored: Sequence[Partition]) -> None:
        for days in file_runs(list(stored)):
            batch = Batch.emptying(edit, self, days)
            log_restatements(self, batch, batch.previous()[:0], days)
        super().remove(edit, stored)

    def must_keep(self, view: View) -> list[Span]:
        """Return the closed months, which stay so that the statement can credit what was invoiced for them."""
        return view.spans(invoiced_name(self))

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        meters = super().costs(inputs)
        return np.minimum(figure_of(inputs, "readings"), meters) + meters // 8

    def summarise(self, rows: pa.Table, row_edges: np.ndarray) -> Figures:
        def total(column: str) -> np.ndarray:
            return sum_partitions(rows, column, row_edges)

        meters, parts = np.diff(row_edges), ("sum", "estimated")
        counters = {
            name: {part: total(f"{name}_{part}") for part in parts} | {"coverage": total(self.tier.coverage(name))}
            for name in self.tier.counters
        }
        figures = {"readings": total("reading_count").astype(int), "meters": meters}
        figures |= _counter_figures(self.config, counters, meters, total("event_count"))
        return figures | {"meters_not_final": meters - total("final").astype(int)}

    def _shared_recipe(self, hours: Sequence[Partition], tier: TierColumns) -> str | None:
        """Return the recipe of a day's hours, if they share one and it has the day's columns."""
        recipe = hours[0].settings
        if self.hourly.has_own_rows(hours[0]) or any(hour.settings != recipe for hour in hours):
            return None
        theirs = self.hourly.recipes.settings_of(recipe)
        return recipe if all(getattr(theirs, name) == own for name, own in tier) else None


def _counter_figures(
    config: CascadeMeasurement, totals: dict[str, Figures], meters: np.ndarray, events: np.ndarray
) -> Figures:
    figures: Figures = {}
    for name, own in totals.items():
        unit = config.counters[name].unit if name in config.counters else ""
        label = f"{name}_{unit}" if unit else name
        figures |= {label: own["sum"], f"{label}_estimated": own["estimated"]}
    for first in list(totals.values())[:1]:
        figures |= {"coverage": first["coverage"] / np.maximum(meters, 1), "meter_events": events.astype(int)}
    return figures
