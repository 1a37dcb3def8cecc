"""What publishing has in common, whatever the target. A kind of target is a subclass, in a file of its own."""

from collections.abc import Sequence
from functools import partial

from heat_rollups.config.fields import Model
from heat_rollups.core.time.spans import ALWAYS, Span, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.batch import Batch
from heat_rollups.pipeline.engine.computed import ComputedStep
from heat_rollups.pipeline.engine.step import Step, Wait
from heat_rollups.store.edit import Edit, file_runs
from heat_rollups.store.manifest import IS_STALE, Partition, Stale
from heat_rollups.store.pieces import ReadAhead
from heat_rollups.store.view import View


class Publisher(ComputedStep):
    """Keeps a target level with a step's rows, apart from the days that it finds `unfit`.

    A subclass's `compute` works out what has to change within `scope`, and gives rows that record what the target will
    hold. Its `write` changes the target before the commit, so that must be safe to repeat. Both use today's settings,
    so that no repair writes to a place that the user has left.
    """

    publishes = True
    scope = ALWAYS  # the time that it may touch

    def __init__(self, source: Step, name: str, description: str, settings: Model) -> None:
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

    def unfit(self, span: Span) -> list[tuple[Span, str]]:
        """The days in `span` that are not to be published, and why."""
        return []

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        """`plan` checks each batch and records the days that fail, so only those are checked again here."""
        source, failed = self.inputs[0], failures.failing_spans(view, self, span)
        unfit = [Wait(source, day, why) for days in failed for day, why in self.unfit(days)]
        return unfit + super().waits(view, span, foresee=foresee)

    def plan(self, edit: Edit, wanted: Span, forced: Span, ahead: ReadAhead) -> Batch | None:
        """The batch ends before the first day that is unfit."""
        batch = super().plan(edit, wanted, forced, ahead)
        unfit = self.unfit(batch.span.clip(self.scope)) if batch else []
        if not unfit:
            return batch
        failures.record_in(edit, self, {day: UserError(f"not published, since {why}") for day, why in unfit})
        fit = Span(wanted.start, unfit[0][0].start)
        return None if fit.empty else super().plan(edit, fit, forced, ahead)

    def remove(self, edit: Edit, stored: Sequence[Partition]) -> None:
        """The target is no part of the commit, so the partitions stay, stale, until `tidy` has reached it."""
        edit.mark_stale(self.name, [old.span for old in stored], Stale.INPUT)

    def tidy(self) -> None:
        """Clear the target where the input's partitions have been withdrawn."""
        store, source = self.project.store, self.inputs[0].name

        def work(span: Span, edit: Edit) -> None:
            if not edit.spans(source, span) and (stored := edit.partitions(self.name, span)):
                batch = Batch.emptying(edit, self, stored)
                self.write(batch, self.compute(batch))
                edit.remove(self.name, span)

        for stale in store.spans(self.name, ALWAYS, IS_STALE):
            for orphaned in subtract_spans([stale], store.spans(source, stale)):
                for run in file_runs(store.partitions(self.name, orphaned)):
                    store.change(partial(work, Span(run[0].start, run[-1].end)))
