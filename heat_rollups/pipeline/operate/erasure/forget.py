"""This module runs the stages of an erasure. Each is safe to repeat, so a second run finishes one cut short.

Rows are taken out of the stored files directly, which needs no step's code and so works on any history. What can be
rebuilt is then rebuilt, since fleet-wide figures and the states of later hours owe something to the meter too.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.time.spans import ALWAYS, Span, join_spans
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import Watch, catch_up, try_to_prepare, unwatched
from heat_rollups.pipeline.engine.stateful import without_carry
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.imports import recorded_imports
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.erasure import set_aside
from heat_rollups.pipeline.operate.erasure.elsewhere import (
    erase_from_folders,
    erase_from_influxdb,
    erase_from_journal,
    folders,
    out_of_reach,
)
from heat_rollups.pipeline.operate.erasure.mentions import Mentions, without_subject
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.erasing import (
    Eraser,
    Subject,
    delete_unused,
    rewrite_notes,
    stored_notes,
    vacuum_manifest,
    without_rows,
)
from heat_rollups.store.manifest import HAS_CARRY, IS_STALE, Partition, Stale

Elsewhere = Callable[[Mentions], Iterable[str]]
"""Such a function erases from a place that this layer does not know, and returns what it could not reach."""

_WAITING = UserError("some of it waits for a repair or a backfill; see `heat-rollups status`")


class Outcome(NamedTuple):
    out_of_reach: list[str]
    unbuilt: dict[str, UserError]  # by step, why its figures could not be rebuilt


def subject_of(project: Pipeline, key: str, before: date | None) -> Subject:
    if not key.strip():
        raise UserError("name the meter to forget")
    if before is None:
        return Subject(key)
    if before.year < 1990 or before > project.calendar.local(project.clock()).date():
        raise UserError(f"--before must be a day from 1990 to today, and {before} is not")
    return Subject(key, project.calendar.midnight(before))


class Erasure:
    def __init__(self, project: Pipeline, subject: Subject) -> None:
        """Look for the subject in the project, without changing anything."""
        self.project, self.subject = project, subject
        self._store = store = project.store
        self._eraser = Eraser(store, subject)
        self._holdings = {name: held for name in self._names() if (held := self._eraser.holding(name))}
        self.mentions = Mentions(subject.key, self._other_keys())
        self._texts = list(set_aside.rewrites(project, subject, self.mentions))
        self._scrub = partial(without_subject, subject, self.mentions)
        self._notes = [note for note in stored_notes(store) if self._scrub(note) != note]

    @property
    def is_known(self) -> bool:
        """Return whether the project has anything of the subject, or has begun to erase it."""
        # A short key may be met in a message by chance.
        in_notes = self._notes and self.mentions.distinctive
        return bool(self._holdings or self._texts or in_notes or forgotten(self._store).covers(self.subject.key, 0))

    def describe(self) -> list[str]:
        """Return a line for each thing that the erasure would remove."""
        project, lines = self.project, []
        for name, (rows, span) in self._holdings.items():
            days = project.show_span(project.calendar.cover("day", span))
            lines.append(f"{counted(rows, 'row')} of {name}, {days}")
        lines += [f"its rows or its name in {each.path.relative_to(project.root)}" for each in self._texts]
        lines += [f"its rows in {folder.path}" for folder in folders(project)]
        lines += [f"its points in {step.sink}" for step in project.graph.of_kind(PublishStep)]
        return [
            *lines,
            "what states, superseded files, the manifest, alerts, the desk and Dagster hold of it",
        ]

    def run(self, elsewhere: Elsewhere = lambda mentions: (), watch: Watch = unwatched) -> Outcome:
        project, store, subject = self.project, self._store, self.subject
        store.refuse_read_only()
        derived = [step for step in project.graph.assets() if step.inputs]
        try_to_prepare(derived)  # or the meter's corrections would be adopted after they were erased
        since = store.change(self._begin)
        for text in self._texts:  # while the record of imports still tells whose they are
            text.apply()
        rewrite_notes(store, self._scrub)
        self._erase_rows()
        store.change(partial(self._undo_states, Span(since, ALWAYS.end)))
        erase_from_journal(project, lambda entry: entry.get("key") == subject.key and entry["at"] < subject.before)
        unreached = list(erase_from_folders(project, subject))
        try:
            unreached += erase_from_influxdb(project, subject)
            refusal = None
        except UserError as error:  # all else is erased even while a server is down
            refusal = error
        unbuilt = catch_up(derived, watch=watch)
        self._erase_rows()  # again, for what the rebuilding or another writer has committed
        rewrite_notes(store, self._scrub)
        delete_unused(store, self._refuse_staged_files)
        unreached += elsewhere(self.mentions)
        vacuum_manifest(store.manifest)
        if refusal:
            raise UserError(f"the erasure is not finished: {refusal}\nRun the same command again once that is mended.")
        store.change(self._finish)
        waiting = {step.name: _WAITING for step in derived if store.spans(step.name, ALWAYS, IS_STALE)}
        return Outcome([*unreached, *self._leftovers(), *out_of_reach(project, self.mentions)], waiting | unbuilt)

    def _names(self) -> list[str]:
        """Return the names of steps and their tables, inputs first, so that no other writer rebuilds erased rows."""
        places = {name: place for place, name in enumerate(self.project.graph.steps)}
        return sorted(self._store.step_names(), key=lambda name: places.get(name.partition(".")[0], len(places)))

    def _other_keys(self) -> Iterator[str]:
        graph = self.project.graph
        yield from self._eraser.longer_keys
        yield from (key for devices in graph.devices.values() for key in devices.keys)
        for each in recorded_imports(self._store, graph.of_kind(RawStep)):
            yield from each.entry.flags.get("--key", ())

    def _begin(self, edit: Edit) -> int:
        """Keep the subject's readings out from now on, and return the instant from which figures must be rebuilt."""
        old = forgotten(edit).salted()
        digest = old.hash(self.subject.key)
        before = max(old.before.get(digest, ALWAYS.start), min(self.subject.before, self.project.clock() + 1))
        since = min([old.unfinished.get(digest, ALWAYS.end), *(held.span.start for held in self._holdings.values())])
        update = {"before": old.before | {digest: before}, "unfinished": old.unfinished | {digest: since}}
        edit.keep(old.model_copy(update=update))
        return since

    def _erase_rows(self) -> None:
        steps = self.project.graph.steps
        for name in self._names():
            self._eraser.erase(name, steps[name].summaries if name in steps else None)

    def _undo_states(self, affected: Span, edit: Edit) -> None:
        """Drop the carries that may hold the subject, and mark stale all that can be rebuilt."""
        graph = self.project.graph
        for name in self._names():
            carrying = edit.partitions(name, ALWAYS, HAS_CARRY)
            step = graph.steps.get(name)
            sealed = step.sealed_until(edit) if step else ALWAYS.start
            for part in (part for part in carrying if self._eraser.may_hold(str(part.carry_file))):
                edit.put([self._without_subject(edit, part) if part.end <= sealed else without_carry(part)])
            if graph.is_derived(name) and not (step and step.publishes):
                # Marking what other rules built would only make its month provisional until a backfill.
                stored = edit.partitions(name, affected)
                spans = (part.span for part in stored if step is None or step.recipes.can_repeat(part.settings))
                edit.mark_stale(name, join_spans(spans), Stale.INPUT)

    def _without_subject(self, edit: Edit, part: Partition) -> Partition:
        """Take the subject out of a sealed carry. That cannot be worked out again, so other meters keep their part."""
        carry = edit.read_file(str(part.carry_file))
        if "key" not in carry.column_names:
            return without_carry(part)
        if self.subject.before < part.end:
            return part
        carry = without_rows(carry, pc.is_in(carry["key"], pa.array([self.subject.key])).to_numpy())
        return part._replace(carry_file=edit.write_file(part.step, carry), carry_hash=edit.hasher.whole(carry))

    def _refuse_staged_files(self, edit: Edit) -> None:
        old = forgotten(edit)
        edit.keep(old.model_copy(update={"sweeps": old.sweeps + 1}))

    def _finish(self, edit: Edit) -> None:
        old = forgotten(edit)
        others = {digest: since for digest, since in old.unfinished.items() if digest != old.hash(self.subject.key)}
        edit.keep(old.model_copy(update={"unfinished": others}))

    def _leftovers(self) -> list[str]:
        in_use = self._store.files_in_use()
        lines = [
            f"{error}, and cannot be searched" for name, error in self._eraser.unreadable.items() if name in in_use
        ]
        if self.subject.whole and self.mentions.distinctive:
            naming = [note.name for note in stored_notes(self._store) if self.mentions.found_in(note.name + note.json)]
            lines += [f"the manifest's note {name}, whose meaning depends on the key" for name in naming]
        return lines
