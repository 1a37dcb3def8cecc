"""This module takes imports back. One commit leaves the store as that of a project which never had them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.connectors.files.content import open_content
from heat_rollups.core.arrays.tables import extent, values
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans, subtract_spans
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.withdraw import kept_spans, withdraw
from heat_rollups.pipeline.intake.imports import (
    Import,
    ImportRequest,
    Imports,
    Recorded,
    TakenBackAlready,
    find_import,
    recorded_imports,
)
from heat_rollups.pipeline.intake.land import land
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.problems import DONE, INBOX_FOLDER, FlawedFile
from heat_rollups.pipeline.intake.pull import Earliest
from heat_rollups.pipeline.intake.push import Known
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import receive
from heat_rollups.pipeline.intake.receive.layouts import with_layout
from heat_rollups.pipeline.project.project import Start
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition, partitions


class Undone(NamedTuple):
    raw: RawStep
    imports: list[Recorded]
    removed: int  # readings that no other delivery had

    def __str__(self) -> str:
        lines = [f"{self.raw.measurement}: took back {each}." for each in self.imports]
        removed = f"Removed {counted(self.removed, 'reading')} that no other delivery had"
        lines.append(f"{removed}; values that had been replaced count again.")
        if any(each.entry.start < self.raw.sealed_until(self.raw.project.store) for each in self.imports):
            lines.append(f"{self.raw.say_sealed()} What the file gave for them stays in their figures.")
        return "\n".join(lines)


class _TakenBack(NamedTuple):
    readings: int
    hours: list[Span]  # that were looked at
    rows_left_from: list[int]  # for each piece of those hours, the time of its first row that stays


def undo(
    raws: Sequence[RawStep], paths: Sequence[Path], options: IngestOptions, turn: int | None = None
) -> list[Undone | TakenBackAlready]:
    """Take files back, all or none. They need not exist any more. `raws` are all of the project's raw steps.

    A file that was taken back before is no error, so that running a command again finishes one that was cut short.
    """

    def content(path: Path) -> str | None:
        with suppress(UserError):
            return receive(raws, path, options).delivery.content() if path.is_file() else None
        return None

    def wanted(path: Path) -> ImportRequest:
        digest = open_content(path).digest if path.is_file() and path.stat().st_size else None
        # The bytes find a file's imports whichever layout read them, so a layout counts only where it is named.
        named = (
            with_layout(raws[0].project.config.layouts, path, path.absolute(), options) if options.layout else options
        )
        return ImportRequest(path.name, digest, named.flags(), turn, cache(partial(content, path)))

    among, standing, done_before = options.choose(raws), [], []
    known = recorded_imports(raws[0].project.store, among or raws)
    for each in map(wanted, paths):
        try:
            find_import(known, each)
            standing.append(each)
        except TakenBackAlready as remark:
            done_before.append(remark)
    return [*done_before, *(take_back(raws, standing, among) if standing else ())]


def take_back(raws: Sequence[RawStep], wanted: Sequence[ImportRequest], among: Sequence[RawStep] = ()) -> list[Undone]:
    """Undo imports in one edit. `raws` are all the raw steps, which share the start, and `among` are those searched."""

    def work(edit: Edit) -> list[Undone]:
        # Every import writes one of these notes, so reading them makes this edit start again if one lands meanwhile.
        known = {raw: edit.get(Known, raw.name) for raw in raws}
        recorded = recorded_imports(edit, raws)
        eligible = [each for each in recorded if each.raw in (among or raws)]
        chosen = {found.identity: found for found in (find_import(eligible, each) for each in wanted)}
        going = [each for each in recorded if each.identity in chosen]
        staying = [each for each in recorded if each.identity not in chosen and not each.entry.undone]
        _refuse_sealed(edit, going)
        _mark_undone(edit, going)

        results, earliest = [], []
        for raw in raws:
            left = [each.entry for each in staying if each.raw is raw]
            earliest += [entry.start for entry in left] + [span.start for span in kept_spans(edit, raw)]
            removal = _TakenBack(0, [], [])
            if (before := known[raw]) and (own := [each.entry for each in going if each.raw is raw]):
                known[raw] = _known_without(edit, raw, before, left)
                removal = _remove_rows(edit, raw, own, left, known[raw])
                results.append(Undone(raw, [each for each in chosen.values() if each.raw is raw], removal.readings))
            if raw.pulled:
                earliest += removal.rows_left_from + _earliest_pulled(edit, raw, removal.hours)
        start = _move_start_on(edit, raws, earliest)
        for raw, note in known.items():
            if note:
                edit.keep(Known(start=max(start, note.start), through=note.through), raw.name)
            else:
                edit.drop(Known, raw.name)
        return results

    return raws[0].project.store.change(work)


def _refuse_sealed(edit: Edit, going: Sequence[Recorded]) -> None:
    """Refuse an import that lies wholly in sealed days. Of a file that grew, the entry that reaches furthest counts."""
    for each in {each.identity: each for each in sorted(going, key=lambda each: each.entry.end)}.values():
        if each.entry.end <= each.raw.sealed_until(edit):
            raise UserError(f"{each.entry.name} cannot be taken back. {each.raw.say_sealed()} Nothing was changed")


def _mark_undone(edit: Edit, going: Sequence[Recorded]) -> None:
    identities = {each.identity for each in going}
    for name, content in {(each.raw.name, each.content) for each in going}:
        note = edit.get(Imports, name, content)
        assert note is not None
        entries = [entry._replace(undone=entry.undone or (name, entry.turn) in identities) for entry in note.entries]
        edit.keep(Imports(entries=entries), name, content)
    for each in going:
        edit.drop(FlawedFile, each.entry.digest)


def _known_without(edit: Edit, raw: RawStep, before: Known, staying: Sequence[Import]) -> Known | None:
    reached = [_through(raw, entry) for entry in staying] + [span.end for span in kept_spans(edit, raw)]
    return Known(start=before.start, through=min(before.through, max(reached))) if reached else None


def _remove_rows(
    edit: Edit, raw: RawStep, going: Sequence[Import], staying: Sequence[Import], known: Known | None
) -> _TakenBack:
    """Remove the imports' rows, reopen the hours that are no longer `known`, and withdraw those after them."""
    numbers = list({entry.number for entry in going} - {entry.number for entry in staying})
    if raw.pulled:  # only reading the source completes its hours
        through = end = ALWAYS.end
    elif known is None:
        through = end = ALWAYS.start
    else:
        through = known.through
        # A reading from a clock that is a little fast may lie in an hour that has not begun.
        end = max([raw.project.calendar.ceil("hour", through), *(entry.end for entry in staying)])
    wanted = [Span(through, end), *(entry.span for entry in going)]
    spans = join_spans(stored for span in wanted for stored in edit.spans(raw.name, span))
    earliest = []

    def keep(log: pa.Table) -> pa.Table:
        kept = log.filter(~np.isin(values(log, "delivery"), numbers))
        if kept.num_rows:
            earliest.append(extent(kept).start)
        return kept

    def reopen(hour: Partition) -> Partition:
        return hour._replace(through=min(hour.through, max(through, hour.start)))

    landed = land(edit, raw, spans, [], stamp=reopen, keep=keep)
    withdraw(edit, raw, Span(end, ALWAYS.end), incomplete=Span(through, ALWAYS.end))
    return _TakenBack(-landed.added, spans, earliest)


def _earliest_pulled(edit: Edit, raw: RawStep, changed: Sequence[Span]) -> list[int]:
    """Return where the source's readings begin, and where the stored ones do outside the hours that have `changed`."""
    hours = (edit.first(raw.name, span, partitions.c.rows > 0) for span in subtract_spans([ALWAYS], changed))
    at_source = edit.get(Earliest, raw.name)
    return [hour.start for hour in hours if hour] + ([at_source.time] if at_source else [])


def _move_start_on(edit: Edit, raws: Sequence[RawStep], earliest: Sequence[int]) -> int:
    """Withdraw the days before the earliest data, unless the start is configured. With no data, all go."""
    project = raws[0].project
    old = project.start(edit)
    assert old is not None
    start = max(old, project.calendar.floor("day", min(earliest))) if earliest else ALWAYS.end
    if project.config.start or start == old:
        return old
    if earliest:
        project.set_start(edit, start)
    else:
        edit.drop(Start)
    for raw in raws:
        withdraw(edit, raw, Span(ALWAYS.start, start))
    return start


def _through(raw: RawStep, entry: Import) -> int:
    """Return how far an import made readings known. In old stores `ingest` closed its last day, but not the inbox."""
    if entry.through is not None:
        return entry.through
    from_inbox = (raw.project.root / INBOX_FOLDER / DONE / entry.name).exists()
    return entry.end - 1 if from_inbox else raw.project.calendar.ceil("day", entry.end)
