"""Taking imports back. All of them go in one commit."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heat_rollups.connectors.files.content import open_content
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.imports import Import, Imports, Recorded, Wanted, find_import, recorded_imports
from heat_rollups.pipeline.intake.land import land
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.problems import FlawedFile
from heat_rollups.pipeline.intake.push import Known
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import receive
from heat_rollups.store.edit import Edit


class Undone(NamedTuple):
    raw: RawStep
    imports: list[Recorded]
    removed: int  # readings that no other delivery had

    def __str__(self) -> str:
        lines = [f"{self.raw.measurement}: took back {each}." for each in self.imports]
        removed = f"Removed {counted(self.removed, 'reading')} that no other delivery had"
        return "\n".join([*lines, f"{removed}; values that had been replaced count again."])


def undo(
    raws: Sequence[RawStep], paths: Sequence[Path], options: IngestOptions, turn: int | None = None
) -> list[Undone]:
    """Take files back, all or none. They need not exist any more. `raws` are all of the project's."""

    def content(path: Path) -> str | None:
        with suppress(UserError):
            return receive(raws, path, options).delivery.content() if path.is_file() else None
        return None

    def wanted(path: Path) -> Wanted:
        digest = open_content(path).digest if path.is_file() and path.stat().st_size else None
        return Wanted(path.name, digest, options.flags(), turn, cache(partial(content, path)))

    return take_back(raws, list(map(wanted, paths)), among=options.choose(raws))


def take_back(raws: Sequence[RawStep], wanted: Sequence[Wanted], among: Sequence[RawStep] = ()) -> list[Undone]:
    """`raws` are all of the project's, since they share its start. `among` narrows where the imports are looked for."""

    def work(edit: Edit) -> list[Undone]:
        # Every import writes one of these notes, so reading them makes this edit start again if one lands meanwhile.
        known = {raw: edit.get(Known, raw.name) for raw in raws}
        recorded = recorded_imports(edit, raws)
        eligible = [each for each in recorded if each.raw in (among or raws)]
        chosen = {found.identity: found for found in (find_import(eligible, each) for each in wanted)}
        going = [each for each in recorded if each.identity in chosen]
        staying = [each for each in recorded if each.identity not in chosen and not each.entry.undone]
        _mark_undone(edit, going)

        results = []
        for raw in raws:
            if known[raw] and (own := [each.entry for each in going if each.raw is raw]):
                removed = _remove_rows(edit, raw, own, [each.entry for each in staying if each.raw is raw])
                results.append(Undone(raw, [each for each in chosen.values() if each.raw is raw], removed))
        return results

    return raws[0].project.store.change(work)


def _remove_rows(edit: Edit, raw: RawStep, going: Sequence[Import], staying: Sequence[Import]) -> int:
    numbers = list({entry.number for entry in going} - {entry.number for entry in staying})
    spans = [stored for entry in going for stored in edit.spans(raw.name, entry.span)]
    return -land(edit, raw, spans, [], keep=lambda log: log.filter(~np.isin(values(log, "delivery"), numbers))).added


def _mark_undone(edit: Edit, going: Sequence[Recorded]) -> None:
    identities = {each.identity for each in going}
    for name, content in {(each.raw.name, each.content) for each in going}:
        note = edit.get(Imports, name, content)
        assert note is not None
        entries = [entry._replace(undone=entry.undone or (name, entry.turn) in identities) for entry in note.entries]
        edit.keep(Imports(entries=entries), name, content)
    for each in going:
        edit.drop(FlawedFile, each.entry.digest)
