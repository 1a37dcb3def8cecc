"""This module computes a step from others, in batches. Each batch is planned, computed and written in one edit."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import NO_ROWS, row_edges
from heat_rollups.core.time.spans import ALWAYS, DAY, Span, join_spans, subtract_spans
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.gate import frozen, pending, ready, unfinished, unsealed
from heat_rollups.pipeline.engine.step import NOTHING, Advance, Dependants, Step, Wait
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_STALE, Partition, Stale, weightiest
from heat_rollups.store.pieces import ReadAhead
from heat_rollups.store.view import View

LONGEST_BATCH = 92 * DAY
_REACHES = (6 * DAY, 24 * DAY)
_CORRUPT_FILES_PASSED = 20


@dataclass(frozen=True)
class Batch:
    """A batch is a run of consecutive partitions that are computed and committed together."""

    edit: Edit
    edges: np.ndarray
    through: int  # readings are known up to here
    recipe: str  # a hash; a repair uses the recipe that built the partitions before
    settings: Any  # the recipe's settings, in the same model as the step's own
    drafts: list[Partition]
    stored: dict[int, Partition]  # what the drafts replace, by start
    causes: dict[int, Stale]  # by start, where other settings or rules are why a partition is rebuilt
    forced: bool  # asked for by a backfill, stale or not
    upcoming: Span  # what is to be built straight afterwards
    ahead: ReadAhead  # shared by consecutive batches
    carry: pa.Table | None = None

    @classmethod
    def emptying(cls, edit: Edit, step: Step, stored: Sequence[Partition]) -> "Batch":
        """Return a batch that covers stored partitions whose inputs are gone."""
        end = stored[-1].end
        return cls(
            edit,
            edges=np.array([old.start for old in stored] + [end]),
            through=end,
            recipe=step.recipes.today,
            settings=step.settings,
            drafts=list(stored),
            stored={old.start: old for old in stored},
            causes={},
            forced=False,
            upcoming=NOTHING,
            ahead=ReadAhead(),
        )

    @property
    def span(self) -> Span:
        return Span(int(self.edges[0]), int(self.edges[-1]))

    def read(self, step: Step, columns: Sequence[str] | None = None) -> pa.Table:
        return step.read(self.edit, self.edit.partitions(step.name, self.span), columns)

    def previous(self) -> pa.Table:
        """Return the rows that this batch replaces, or no rows if their file is corrupt."""
        try:
            return self.edit.read(list(self.stored.values()))
        except CorruptFile:
            return NO_ROWS

    def cause(self, partition: Partition) -> Stale:
        return self.causes.get(partition.start, Stale.INPUT)


@dataclass(frozen=True)
class Output:
    """An output is what `compute` returns for a batch. Its `rows` are laid out as core.arrays.tables describes."""

    rows: pa.Table
    carry: pa.Table | None = None


class Written(NamedTuple):
    changed: list[Partition]  # the partitions whose rows differ from what was stored
    following: Span = NOTHING  # a later partition of the same step that has to be built next


class ComputedStep(Step):
    """This step is made from other steps. A subclass gives `compute`, and may extend `waits`, `plan` or `write`."""

    batch_rows = 1_000_000

    def compute(self, batch: Batch) -> Output:
        """Return the batch's rows. Nothing outside its edit may change here, since the commit may never come."""
        raise NotImplementedError

    def horizon(self, now: int) -> int:
        return super().horizon(now) if self.needs_complete else self.inputs[0].horizon(now)

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        needed = self.shown_inputs if foresee else self.inputs
        found = [wait for source in needed for wait in unfinished(view, source, span, self.needs_complete)]
        # A tier made straight from readings may use what has landed, even if the source has more by now.
        if all(source.internal or not source.inputs for source in self.inputs):
            must_be_current = [] if foresee else list(self.internal_inputs)
        else:
            must_be_current = self.ancestors()
        for source in must_be_current:
            found += [Wait(source, stale, "stale") for stale in view.spans(source.name, span, IS_STALE)]
        return found

    def fill(self, asked: Span, forced: Span, advance: Advance) -> list[Span]:
        store = self.project.store
        built_by_others = {inner for source in self.internal_inputs for inner in source.internal_inputs}
        for source in (source for source in self.internal_inputs if source not in built_by_others):
            # Later readings revise earlier rows, so all of them are taken into account before a row is written.
            source.fill(Span(asked.start, self.project.lifetime().end), forced, advance)
        revised = store.spans(self.name, unsealed(store, self, ALWAYS), IS_STALE) if self.internal_inputs else []
        spans = join_spans([forced, *pending(store, self, asked), *revised])
        unrepeatable = subtract_spans(frozen(store, self, ALWAYS), [forced])
        todo = subtract_spans(ready(store, self, spans), unrepeatable)
        return join_spans(subtract_spans(spans, todo) + self._build_batches(todo, forced, advance))

    def plan(self, edit: Edit, wanted: Span, forced: Span, ahead: ReadAhead) -> Batch | None:
        """Return the first batch of `wanted`, or None if its first partition cannot be built."""
        end = self.affordable_end(Span(wanted.start, min(wanted.end, self._furthest_end(wanted.start))))
        open_spans = ready(edit, self, join_spans([unsealed(edit, self, Span(wanted.start, end))]))
        if not open_spans or open_spans[0].start != wanted.start:
            return None
        found = {partition.start: partition for partition in edit.partitions(self.name, open_spans[0])}
        drafts = self._draft(edit, open_spans[0], found, forced)
        recipe, span = drafts[0].settings, Span(drafts[0].start, drafts[-1].end)
        if not self.recipes.can_repeat(recipe):
            return None
        stored = {start: old for start, old in found.items() if start < span.end}
        differences = {old: self.recipes.difference(old, recipe) for old in {old.settings for old in stored.values()}}
        causes = {start: weightiest(old.stale, differences[old.settings]) for start, old in stored.items()}
        return Batch(
            edit,
            edges=np.array([draft.start for draft in drafts] + [span.end]),
            through=drafts[-1].through,
            recipe=recipe,
            settings=self.recipes.settings_of(recipe),
            drafts=drafts,
            stored=stored,
            causes={start: cause for start, cause in causes.items() if cause},
            forced=not span.clip(forced).empty,
            upcoming=Span(span.end, max(span.end, min(wanted.end, self._furthest_end(span.end)))),
            ahead=ahead,
        )

    def write(self, batch: Batch, output: Output) -> Written:
        """Put the rows into the batch's edit, with all else that must be committed along with them."""
        edit, changed = batch.edit, self.put(batch, output)
        for cause, alike in groupby(changed, batch.cause):
            self.mark_dependants(edit, list(alike), batch.stored, cause)
        self._join_inputs(edit)
        if batch.recipe == self.recipes.today:
            self.recipes.keep_todays(edit)
        return Written(changed)

    def put(self, batch: Batch, output: Output) -> list[Partition]:
        """Store the batch's own partitions, and return those that have changed."""
        rows = row_edges(output.rows, batch.edges)
        summaries = self.summaries(output.rows, rows)
        drafts = [draft._replace(summary=summary) for draft, summary in zip(batch.drafts, summaries, strict=True)]
        return batch.edit.write(drafts, output.rows, rows, batch.stored, afresh=batch.forced)

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        """Return how much each input partition counts toward `batch_rows`."""
        return np.array([partition.rows for partition in inputs])

    def affordable_end(self, span: Span) -> int:
        """Return the end of a batch within `batch_rows`: a midnight if possible, and one partition on at least."""
        calendar = self.project.calendar
        # Most batches of a long build end early, so the manifest is read only as far as it has to be.
        for end in sorted({span.end, *(min(span.start + reach, span.end) for reach in _REACHES)}):
            inputs = self.project.store.partitions(self.inputs[0].name, Span(span.start, end))
            affordable = int(np.searchsorted(np.cumsum(self.costs(inputs)), self.batch_rows, "right")) if inputs else 0
            if affordable < len(inputs):
                break
        else:
            return span.end
        limit = inputs[affordable].start
        for grain in ("day", self.grain):
            if calendar.floor(grain, limit) > span.start:
                return calendar.floor(grain, limit)
        return calendar.ceil(self.grain, span.start + 1)

    def _furthest_end(self, start: int) -> int:
        return self.project.calendar.ceil("day", start + LONGEST_BATCH)

    def _draft(self, edit: Edit, span: Span, stored: dict[int, Partition], forced: Span) -> list[Partition]:
        """Draft the first partitions of `span`, as far as they share a recipe and are all complete or all open."""
        inputs = [] if self.needs_complete else edit.partitions(self.inputs[0].name, span)
        known = {partition.start: partition.through for partition in inputs}
        adopted = self.recipes.adopted()
        drafts: list[Partition] = []
        for start, end in pairwise(self.project.calendar.edges(self.grain, span).tolist()):
            old = stored.get(start)
            repair = old is not None and old.complete and not forced.start <= start < forced.end
            recipe = old.settings if old and repair and old.settings not in adopted else self.recipes.today
            draft = Partition(self.name, start, end, known.get(start, end), settings=recipe)
            # An open partition will be built again, so a carry is kept from just before it.
            if drafts and (draft.settings, draft.complete) != (drafts[0].settings, drafts[0].complete):
                break
            drafts.append(draft)
        return drafts

    def _build_batches(self, todo: list[Span], forced: Span, advance: Advance) -> list[Span]:
        """Build `todo` batch by batch, and return the partitions that turned out to be held back."""
        held, corrupt_files = [], 0
        with ReadAhead() as ahead:
            while todo:
                try:
                    outcome = self._build_batch(todo[0], forced, ahead)
                except CorruptFile as error:
                    corrupt_files += 1
                    if corrupt_files > _CORRUPT_FILES_PASSED or not self._recover(error):
                        raise
                    continue
                if outcome is None:
                    held.append(self.project.calendar.cover(self.grain, Span(todo[0].start, todo[0].start + 1)))
                    todo = ready(self.project.store, self, subtract_spans(todo, held[-1:]))
                    continue
                done, following = outcome
                advance(done)
                todo = subtract_spans([*todo, following], [done])
        return held

    def _build_batch(self, wanted: Span, forced: Span, ahead: ReadAhead) -> tuple[Span, Span] | None:
        """Build the first batch of `wanted`. Return its span and what must follow it, or None if it is held back."""
        attempted = wanted

        def work(edit: Edit) -> tuple[Span, Span] | None:
            nonlocal attempted
            batch = self.plan(edit, wanted, forced, ahead)
            if batch is None:
                return None
            attempted = batch.span
            return batch.span, self.write(batch, self.compute(batch)).following

        try:
            outcome = self.project.store.change(work)
        except Exception as error:
            failures.record(self, attempted, error)
            raise
        if outcome:
            failures.record(self, attempted, None)
        return outcome

    def _recover(self, error: CorruptFile) -> bool:
        """Rebuild an internal input whose file is corrupt, and return whether the batch is worth another try."""
        # The file's partitions are marked stale by now, so the next try replays a lost carry.
        for source in self.internal_inputs:
            if error.folder.partition(".")[0] == source.name:
                for stale in self.project.store.spans(error.folder, ALWAYS, IS_STALE):
                    source.fill(stale, NOTHING, lambda span: None)
                return True
        return error.folder == self.name

    def _join_inputs(self, edit: Edit) -> None:
        """Record this step as a dependant of its inputs, so that they mark it stale even in a graph that lacks it."""
        for source in self.inputs:
            if self.name not in (known := edit.get(Dependants, source.name) or Dependants()).names:
                edit.keep(Dependants(names=(*known.names, self.name)), source.name)
