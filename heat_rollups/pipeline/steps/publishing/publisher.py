"""This module holds what all publishing has in common. Each kind of target is a subclass, in a file of its own."""

from collections.abc import Sequence
from functools import cached_property, partial

import pyarrow as pa

from heat_rollups.config.fields import Model
from heat_rollups.core.arrays.tables import texts
from heat_rollups.core.time.spans import ALWAYS, Span, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep
from heat_rollups.pipeline.engine.step import Step, Wait
from heat_rollups.pipeline.steps.device_columns import DeviceColumns
from heat_rollups.store.edit import Edit, file_runs
from heat_rollups.store.manifest import IS_STALE, Partition, Stale
from heat_rollups.store.notes import Note
from heat_rollups.store.pieces import ReadAhead
from heat_rollups.store.view import View


class PublishedDevices(Note):
    """This note keeps a hash of the cells of devices.csv that a target has been given, under the step's name."""

    kind = "published_devices"
    fingerprint: str = ""


class Publisher(ComputedStep):
    """A publisher keeps a target level with a step's rows, apart from the days that it finds `unfit`.

    A subclass's `compute` works out what has to change within `scope`, and gives rows that record what the target will
    hold. Its `write` changes the target before the commit, so that must be safe to repeat. Both use today's settings,
    so that no repair writes to a place that the user has left.
    """

    publishes = True
    scope = ALWAYS  # the time that it may touch

    def __init__(
        self, source: Step, name: str, description: str, settings: Model, device_columns: Sequence[str]
    ) -> None:
        super().__init__(
            source.project,
            name,
            measurement=source.measurement,
            description=description,
            inputs=[source],
            settings=settings,
        )
        self.grain = source.grain
        self.chores[self.name] = self.tidy
        self._device_columns = device_columns

    def read_source(self, batch: Batch) -> pa.Table:
        """Return the batch's input rows, with any columns of devices.csv that are published too."""
        source = self.inputs[0]
        rows = batch.read(source, ["time", "key", *source.columns])
        for name, cells in self._devices.of(texts(rows, "key")).items():
            rows = rows.append_column(name, cells.cast(pa.string()))
        return rows

    def published_columns(self) -> list[str]:
        own, added = self.inputs[0].columns, list(self._devices.of(pa.array([], pa.string())))
        for name in set(own).intersection(added):
            raise UserError(f"{self.inputs[0].name} has a column `{name}` already; take it out of `device_columns`")
        return [*own, *added]

    @cached_property
    def _devices(self) -> DeviceColumns:
        return DeviceColumns(self, self._device_columns, None)

    def unfit(self, span: Span) -> list[tuple[Span, str]]:
        """Return the days in `span` that are not to be published, and why."""
        return []

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        """Add a wait for each unfit day. Only the days that failed in `plan` are checked again here."""
        source, failed = self.inputs[0], failures.failing_spans(view, self, span)
        unfit = [Wait(source, day, why) for days in failed for day, why in self.unfit(days)]
        return unfit + super().waits(view, span, foresee=foresee)

    def plan(self, edit: Edit, wanted: Span, forced: Span, ahead: ReadAhead) -> Batch | None:
        """Plan a batch that ends before the first unfit day, and record the unfit days as failures."""
        batch = super().plan(edit, wanted, forced, ahead)
        unfit = self.unfit(batch.span.clip(self.scope)) if batch else []
        if not unfit:
            return batch
        failures.record_in(edit, self, {day: UserError(f"not published, since {why}") for day, why in unfit})
        fit = Span(wanted.start, unfit[0][0].start)
        return None if fit.empty else super().plan(edit, fit, forced, ahead)

    def remove(self, edit: Edit, stored: Sequence[Partition]) -> None:
        """Only mark the partitions stale. The target is no part of the commit, so they stay until `tidy` clears it."""
        edit.mark_stale(self.name, [old.span for old in stored], Stale.INPUT)

    def tidy(self) -> None:
        """Clear the target where the input's partitions have been withdrawn, and notice other device columns."""
        store, source = self.project.store, self.inputs[0].name

        def publish_all_again(edit: Edit) -> None:
            edit.keep(devices, self.name)
            edit.mark_stale(self.name, [ALWAYS], Stale.INPUT)

        devices = PublishedDevices(fingerprint=self._devices.fingerprint())
        if devices != (store.get(PublishedDevices, self.name) or PublishedDevices()) and not store.read_only:
            store.change(publish_all_again)

        def work(span: Span, edit: Edit) -> None:
            if not edit.spans(source, span) and (stored := edit.partitions(self.name, span)):
                batch = Batch.emptying(edit, self, stored)
                self.write(batch, self.compute(batch))
                edit.remove(self.name, span)

        for stale in store.spans(self.name, ALWAYS, IS_STALE):
            for orphaned in subtract_spans([stale], store.spans(source, stale)):
                for run in file_runs(store.partitions(self.name, orphaned)):
                    store.change(partial(work, Span(run[0].start, run[-1].end)))
