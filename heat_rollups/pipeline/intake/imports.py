"""The record of the files that have been taken in: knowing an old one again, and taking one back."""

from typing import Any, NamedTuple

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.land import land
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.view import View


class Import(NamedTuple):
    turn: int  # rises with each import
    number: int  # of its rows in the logs: its turn, or that of the earlier import with the same readings
    name: str
    digest: str  # of the file's bytes
    key: str | None  # the meter, where --key named it
    start: int
    end: int
    undone: bool = False


class Undone(NamedTuple):
    raw: RawStep
    span: Span
    removed: int  # readings that no other delivery had


def imports_note(raw: RawStep, content: str = "") -> str:
    """It lists the imports of the readings with this hash, so a file is known however it has been saved again."""
    return f"imports/{raw.name}/{content}"


def read_imports(entries: list[list[Any]]) -> list[Import]:
    return [Import(*entry) for entry in entries]


def take_back(raws: list[RawStep], name: str, digest: str | None, key: str | None = None) -> Undone:
    """Take back the latest import of the file with these bytes. Only a file that is gone is looked for by name."""

    def work(edit: Edit) -> Undone:
        raw, note, chosen = _choose(edit, raws, name, digest, key)
        imports = read_imports(edit.note(note))
        edit.set_note(note, [each._replace(undone=each.undone or each.number == chosen.number) for each in imports])
        span = Span(chosen.start, chosen.end)
        landed = land(
            edit,
            raw,
            edit.spans(raw.name, span),
            [],
            sift=lambda log: log.filter(values(log, "delivery") != chosen.number),
        )
        return Undone(raw, span, -landed.added)

    return raws[0].project.store.change(work)


def _choose(
    view: View, raws: list[RawStep], name: str, digest: str | None, key: str | None
) -> tuple[RawStep, str, Import]:
    known = [
        (raw, note, each)
        for raw in raws
        for note, entries in view.notes(imports_note(raw)).items()
        for each in read_imports(entries)
        if key in (None, each.key)
    ]
    known.sort(key=lambda found: found[2].turn)
    named = [found for found in known if found[2].name == name]
    # Of a name only the latest counts: an earlier file of that name may well be a good one.
    matching = [found for found in known if found[2].digest == digest] if digest else named[-1:]
    if standing := [found for found in matching if not found[2].undone]:
        return standing[-1]
    if matching:
        raise UserError(f"{name} has been taken back already")
    if named:
        raise UserError(
            f"{name} has changed since a file of that name was taken in. To take that one back, move this one away "
            "and run the same command again"
        )
    raise UserError(
        f"no file with the content or the name of {name} has been taken in" + (f" for {key}" if key else "")
    )
