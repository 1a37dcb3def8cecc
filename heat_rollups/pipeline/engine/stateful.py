"""A stateful step passes a carry from each partition to the next, and keeps some of the carries to resume from."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.pipeline.engine.computed import LONGEST_BATCH, Batch, ComputedStep, Output, Written
from heat_rollups.pipeline.engine.step import NOTHING
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import HAS_CARRY, IS_COMPLETE, Partition, Stale, weightiest
from heat_rollups.store.pieces import ReadAhead

_HOURLY_CARRIES_KEPT = 2 * DAY


class StatefulStep(ComputedStep):
    """This step's `compute` takes `batch.carry`, which is None at first, and returns the next carry with its rows."""

    stateful = True

    def plan(self, edit: Edit, wanted: Span, forced: Span, ahead: ReadAhead) -> Batch | None:
        """Plan a batch from the last stored carry, so that it may start, and even end, before `wanted`."""
        return self._plan(edit, wanted, forced, ahead, to_next_carry=True)

    def keep_carry_at(self, instant: int) -> None:
        """Make the stored partition that ends at `instant` a checkpoint, by rebuilding it if it has no carry."""

        def work(edit: Edit) -> bool:
            last = edit.last(self.name, Span(instant - 1, instant))
            if last is None or last.carry_file:
                return False
            with ReadAhead() as ahead:
                if batch := self._plan(edit, last.span, NOTHING, ahead, to_next_carry=False):
                    self.write(batch, self.compute(batch))
            return batch is not None

        while self.project.store.change(work):
            pass

    def _plan(self, edit: Edit, wanted: Span, forced: Span, ahead: ReadAhead, *, to_next_carry: bool) -> Batch | None:
        checkpoint, sealed = edit.checkpoint(self.name, wanted.start), self.sealed_until(edit)
        if wanted.start < sealed:
            return None
        resumed = checkpoint.end if checkpoint else min(self.project.lifetime().start, wanted.start)
        unbroken = self.unbroken_since(edit, Span(resumed, wanted.start))
        between = (
            edit.partitions(self.name, Span(unbroken, wanted.start), IS_COMPLETE) if unbroken < wanted.start else []
        )
        unrepeatable = {each for each in {old.settings for old in between} if not self.recipes.can_repeat(each)}
        start = max((old.end for old in between if old.settings in unrepeatable), default=unbroken)
        start = max(start, sealed)
        # Ending where a carry is stored lets the build stop there if it is unchanged.
        reach = Span(wanted.end - 1, start + LONGEST_BATCH)
        following = edit.first(self.name, reach, HAS_CARRY) if to_next_carry else None
        batch = super().plan(edit, Span(start, following.end if following else wanted.end), forced, ahead)
        if batch is None:
            return None
        batch = replace(batch, causes=_carried_on(batch))
        if start > unbroken:  # the partitions on the way cannot be built again
            return replace(batch, carry=self._replay(batch))
        if checkpoint is None or unbroken != resumed:
            return batch
        if not self.can_resume(checkpoint.settings, batch.recipe):
            return replace(batch, carry=self._replay(batch))
        return replace(batch, carry=edit.read_file(str(checkpoint.carry_file)))

    def write(self, batch: Batch, output: Output) -> Written:
        assert output.carry is not None
        last, following = self._keep_carry(batch, output.carry.combine_chunks())
        self._thin_carries(batch.edit, batch.span)
        return super().write(replace(batch, drafts=[*batch.drafts[:-1], last]), output)._replace(following=following)

    def remove(self, edit: Edit, stored: Sequence[Partition]) -> None:
        """Remove partitions, and mark their neighbours stale, which may have been computed in one batch with them."""
        edit.mark_stale(self.name, [Span(stored[0].start - 1, stored[-1].end + 1)], Stale.CARRY)
        super().remove(edit, stored)

    def unbroken_since(self, edit: Edit, span: Span) -> int:
        """Return the last instant in `span` at which the carry begins afresh, or the span's start if there is none."""
        return span.start

    def can_resume(self, made_under: str, recipe: str) -> bool:
        """Return whether a carry that was made under one recipe can start a batch of another."""
        return self.recipes.can_repeat(made_under)

    def unaffected_until(self, edit: Edit, old: Partition, carry: pa.Table) -> int:
        """Return the instant up to which later partitions stay valid, now that `carry` replaces the carry of `old`."""
        return old.end

    def _replay(self, batch: Batch) -> pa.Table | None:
        """Work out the carry at the batch's start under the batch's own recipe, without keeping the rows on the way."""
        carry, end = None, batch.span.start
        start = self.unbroken_since(batch.edit, Span(self.project.lifetime().start, end))
        while start < end:
            reached = self.affordable_end(Span(start, min(end, self._furthest_end(start))))
            edges = self.project.calendar.edges(self.grain, Span(start, reached))
            earlier = replace(batch, edges=edges, through=reached, upcoming=Span(reached, reached), carry=carry)
            carry, start = self.compute(earlier).carry, reached
        return carry

    def _keep_carry(self, batch: Batch, carry: pa.Table) -> tuple[Partition, Span]:
        """Store the carry. Return the batch's last draft with it, and any later partition that it makes stale."""
        edit, last, digest = batch.edit, batch.drafts[-1], batch.edit.hasher.whole(carry)
        old = batch.stored.get(last.start)
        if old and old.carry_hash == digest:
            name = old.carry_file or edit.write_file(self.name, carry)
            return last._replace(carry_file=name, carry_hash=digest), NOTHING
        end = last.end
        if old and old.carry_file and self.can_resume(old.settings, batch.recipe):
            end = self.unaffected_until(edit, old, carry)
        following = edit.first(self.name, Span(end, end + 1))
        if following:
            edit.mark_stale(self.name, [following.span], batch.causes.get(last.start, Stale.CARRY))
        kept = last._replace(carry_file=edit.write_file(self.name, carry), carry_hash=digest)
        return kept, following.span if following else NOTHING

    def _thin_carries(self, edit: Edit, built: Span) -> None:
        """Keep only one a day of the older carries: late readings are rare there, and replaying a day is cheap."""
        ageing = Span(built.start - _HOURLY_CARRIES_KEPT - DAY, min(built.start, built.end - _HOURLY_CARRIES_KEPT))
        kept = edit.partitions(self.name, ageing, HAS_CARRY)
        for _, of_day in groupby(kept, lambda partition: self.project.calendar.floor("day", partition.start)):
            edit.put(map(without_carry, list(of_day)[:-1]))


def without_carry(partition: Partition) -> Partition:
    return partition._replace(carry_file=None, carry_hash=None)


def _carried_on(batch: Batch) -> dict[int, Stale]:
    """Return the batch's causes, with each passed on to the later partitions, which it reaches through the carry."""
    causes, cause = {}, None
    for draft in batch.drafts if batch.causes else ():
        if cause := weightiest(cause, batch.causes.get(draft.start)):
            causes[draft.start] = cause
    return causes
