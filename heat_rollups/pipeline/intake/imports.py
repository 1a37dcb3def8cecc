"""This module records the files that have been taken in, and finds the one import that a person means."""

import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from heat_rollups.config.flags import Flags, as_arguments
from heat_rollups.core.time.spans import Span
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View

_LISTED_AT_MOST = 20


class Import(NamedTuple):
    """An import is one file, read with one set of flags. A file that grew has several, with one turn and number."""

    turn: int  # names the import, and rises with each
    number: int  # marks its rows in the logs; in store formats 1 and 2, files with the same readings shared one
    name: str
    digest: str  # of the file's bytes
    start: int
    end: int
    flags: Flags
    through: int | None = None  # up to where it made the readings known; not recorded before store format 3
    undone: bool = False

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def all_flags_recorded(self) -> bool:
        """Return whether `flags` is complete. Store formats 1 and 2 recorded --key alone."""
        return self.through is not None


class Imports(Note):
    """This note lists the imports that gave the same readings. It is kept under the raw step's name and their hash."""

    kind = "imports"
    entries: list[Import]


class Recorded(NamedTuple):
    raw: RawStep
    content: str  # the hash of its readings
    entry: Import

    @property
    def identity(self) -> tuple[str, int]:
        return self.raw.name, self.entry.turn

    def __str__(self) -> str:
        entry = self.entry
        flags = "" if entry.all_flags_recorded else " (its flags were not recorded)"
        typed = shlex.join([entry.name, *as_arguments(entry.flags)])
        return f"{typed}{flags}, of {self.raw.project.show_span(entry.span)}"


class ImportRequest(NamedTuple):
    """A request is what a person has said to single out an import."""

    name: str
    digest: str | None = None  # None if the file is gone
    flags: Flags = {}  # noqa: RUF012
    turn: int | None = None
    content: Callable[[], str | None] = lambda: None  # reads the file with these flags, and hashes its readings


class TakenBackAlready(UserError):
    """The import that is meant has been undone before."""


def recorded_imports(view: View, raws: Sequence[RawStep]) -> list[Recorded]:
    """Return the imports of these raw steps, oldest first, including those that have been taken back."""
    found = [
        Recorded(raw, content, entry)
        for raw in raws
        for content, note in view.every(Imports, raw.name).items()
        for entry in note.entries
    ]
    return sorted(found, key=lambda each: each.entry.turn)


def find_import(known: Sequence[Recorded], wanted: ImportRequest) -> Recorded:
    """Return the one import that fits and has not been undone. If several or none do, the error lists the choices."""
    of_file = _of_file(known, wanted)
    fitting = [each for each in of_file if _fits(each, wanted)]
    if not fitting:
        raise UserError(f"no import of {wanted.name} is known to have had these flags.{_choices(of_file)}")
    standing = [each for each in fitting if not each.entry.undone]
    # A repeated command must not go on to an earlier file of the same name, which may well be a good one.
    only_namesakes_left = fitting[-1].entry.undone and all(e.entry.digest != fitting[-1].entry.digest for e in standing)
    if not standing or only_namesakes_left:
        raise TakenBackAlready(f"{wanted.name} has been taken back already.{_choices(of_file) if standing else ''}")
    # Imports that differ by --again alone are taken back latest first.
    if len({(each.raw.name, *_what_was_read(each)) for each in _one_each(standing)}) > 1:
        raise UserError(f"several imports fit {wanted.name}.{_choices(standing)}")
    return standing[-1]


def _of_file(known: Sequence[Recorded], wanted: ImportRequest) -> list[Recorded]:
    """Return a file's imports, found by its bytes and among copies by name. If it is gone, the name alone decides."""
    named = [each for each in known if each.entry.name == wanted.name]
    same_bytes = [each for each in known if each.entry.digest == wanted.digest]
    if wanted.turn is not None:
        found = named + same_bytes
    elif wanted.digest is None:
        found = named
    else:
        found = [each for each in same_bytes if each.entry.name == wanted.name] or same_bytes
    if found:
        return found
    if named:
        raise UserError(f"{wanted.name} has changed since a file of that name was taken in.{_choices(named)}")
    raise UserError(f"no file with the content or the name of {wanted.name} has been taken in. Nothing was changed")


def _fits(recorded: Recorded, wanted: ImportRequest) -> bool:
    entry = recorded.entry
    if wanted.turn is not None:
        return entry.turn == wanted.turn
    differing = {flag for flag, given in wanted.flags.items() if entry.flags.get(flag) != given} - {"--measurement"}
    if entry.all_flags_recorded or "--key" in differing:
        return not differing
    return not differing or recorded.content == wanted.content()


def _what_was_read(recorded: Recorded) -> tuple[str, ...]:
    entry = recorded.entry
    flags = {flag: given for flag, given in entry.flags.items() if flag != "--again"}
    return recorded.content, entry.name, entry.digest, *as_arguments(flags)


def _one_each(found: Sequence[Recorded]) -> list[Recorded]:
    return list({each.identity: each for each in found}.values())


def _choices(found: Sequence[Recorded]) -> str:
    standing = _one_each([each for each in found if not each.entry.undone])[::-1]
    if not standing:
        return " Nothing was changed"
    lines = "".join(f"\n  --import {each.entry.turn}  {each}" for each in standing[:_LISTED_AT_MOST])
    return (
        " Nothing was changed. To take back one of these, latest first, add its --import to the command:"
        f"{lines}{and_more(standing, _LISTED_AT_MOST)}"
    )
