"""This module keeps the problems of files that came through the inbox, where nobody was watching, until mended.

A rejected file is a problem while it lies in inbox/rejected/ beside its reason. A file that was taken in with a flaw
is one while the store has a note of it.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from heat_rollups.connectors.files.content import open_content
from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.receive import Flaw, Received
from heat_rollups.pipeline.intake.receive.advice import ADVICE_BEGINS
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note

INBOX_FOLDER = "inbox"
DONE, REJECTED = "done", "rejected"
_REASON = ".reason.txt"
_COMPARED_BYTES = 1 << 20


class FileProblem(NamedTuple):
    identity: str  # stays the same while the problem lasts
    file: str  # within the project's folder
    reason: str
    mend: str

    def __str__(self) -> str:
        return f"{self.file}: {self.reason} {self.mend}"


class FlawedFile(Note):
    """This note lists the flaws of a file that was taken in, and is kept under the digest of its bytes."""

    kind = "flawed_files"
    file: str  # where it is now, within the project's folder
    name: str  # under which it came
    flaws: list[Flaw]
    span: Span
    readings: str | None  # a hash of their times and keys
    set_aside: str  # the name of the file for its unusable rows


def file_problems(project: Project) -> list[FileProblem]:
    """Return every problem with an inbox file that has been neither mended nor dismissed."""
    found = []
    for path in _rejected_files(project):
        with suppress(FileNotFoundError):
            file, why = path.relative_to(project.root).as_posix(), reason_file(path).read_text("utf-8", "replace")
            why, _, advice = why.strip().partition(f"\n{ADVICE_BEGINS}")
            mend = (
                f"{ADVICE_BEGINS}{advice}\n"
                if advice
                else f"Correct the file where it lies, or run `heat-rollups ingest {shlex.quote(file)}` with the flags "
                "that it needs. "
            )
            identity, reason = file.removeprefix(f"{INBOX_FOLDER}/"), f"It was rejected: {why.rstrip('.')}."
            found.append(FileProblem(identity, file, reason, f"{mend}To do without it, delete it."))
    for digest, note in project.store.every(FlawedFile).items():
        mend = f"If it is right as it is, run `heat-rollups ingest --dismiss {shlex.quote(note.file)}`."
        found.append(FileProblem(f"flawed/{digest}", note.file, " ".join(flaw.text for flaw in note.flaws), mend))
    return sorted(found, key=lambda problem: problem.file)


def reason_file(rejected: Path) -> Path:
    return rejected.with_name(rejected.name + _REASON)


def note_flaws(edit: Edit, file: Received, kept_at: str) -> None:
    """Record the file's flaws as a problem, which replaces the problems of its earlier versions."""
    if file.flaws:
        for digest, note in edit.every(FlawedFile).items():
            if _is_version_of(file, digest, note):
                edit.drop(FlawedFile, digest)
        delivery = file.delivery
        flawed = FlawedFile(
            file=kept_at,
            name=delivery.name,
            flaws=file.flaws,
            span=delivery.extent(),
            readings=_hash_of_readings(file),
            set_aside=file.set_aside_name,
        )
        edit.keep(flawed, delivery.digest)


def end_mended(project: Project, files: Sequence[Received]) -> None:
    """End the problems that these files, which have been taken in, put right."""

    def work(edit: Edit) -> None:
        for digest, note in edit.every(FlawedFile).items():
            left = [flaw for flaw in note.flaws if not any(_mends(file, digest, note, flaw) for file in files)]
            if not left:
                edit.drop(FlawedFile, digest)
            elif left != note.flaws:
                edit.keep(note.model_copy(update={"flaws": left}), digest)

    project.store.change(work)
    for path in _rejected_files(project):
        with suppress(OSError, UserError):  # the readings are stored, and the problem stays in sight
            if _is_replaced(path, files):
                reason_file(path).unlink()


def dismiss(project: Project, paths: Sequence[Path]) -> list[str]:
    """End these files' problems without mending them, for all or none, and return their places in the project."""
    problems, chosen = file_problems(project), []
    for path in paths:
        exact = [each for each in problems if project.root / each.file == path.resolve()]
        if not (found := exact or [each for each in problems if Path(each.file).name == str(path)]):
            others = f"these have one: {', '.join(each.file for each in problems)}" if problems else "no file has one"
            raise UserError(f"{path} has no problem to dismiss; {others}")
        chosen += found
    files = list(dict.fromkeys(each.file for each in chosen))

    def work(edit: Edit) -> None:
        for digest, note in edit.every(FlawedFile).items():
            if note.file in files:
                edit.drop(FlawedFile, digest)

    project.store.change(work)
    for file in files:
        reason_file(project.root / file).unlink(missing_ok=True)
    return files


def _rejected_files(project: Project) -> Iterator[Path]:
    for reason in (project.root / INBOX_FOLDER / REJECTED).rglob(f"*{_REASON}"):
        if (path := reason.with_name(reason.name.removesuffix(_REASON))).is_file():
            yield path


def _mends(file: Received, digest: str, note: FlawedFile, flaw: Flaw) -> bool:
    has_the_rows_set_aside = flaw.kind == "set aside" and file.delivery.name == note.set_aside
    has_the_flaw_too = any(own.kind == flaw.kind for own in file.flaws)
    return not has_the_flaw_too and (has_the_rows_set_aside or _is_version_of(file, digest, note))


def _is_version_of(file: Received, digest: str, note: FlawedFile) -> bool:
    """Return whether `file` is a version of the flawed one. A name is not enough, as daily exports often share it."""
    delivery = file.delivery
    if delivery.digest == digest:
        return True
    if note.span.empty or note.span.clip(delivery.extent()) != note.span:
        return False
    same_name = delivery.name in (note.name, Path(note.file).name)
    return same_name or (note.readings is not None and note.readings == _hash_of_readings(file))


def _hash_of_readings(file: Received) -> str | None:
    delivery = file.delivery
    return None if delivery.staged.num_rows else RowHasher().whole(delivery.readings.select(["time", "key"]))


def _is_replaced(rejected: Path, files: Sequence[Received]) -> bool:
    """Return whether one of `files` has the rejected file's bytes, or its name and at least half of its lines."""
    names = (rejected.name, re.sub(r"^\d+-", "", rejected.name))  # a number is put before a name that is taken
    size = rejected.stat().st_size
    for file in (file for file in files if file.path.is_file()):
        if file.path.stat().st_size == size and file.delivery.digest == open_content(rejected).digest:
            return True
        if file.delivery.name in names:
            lines = _first_lines(rejected)
            if 2 * len(lines & _first_lines(file.path)) >= len(lines):
                return True
    return False


def _first_lines(path: Path) -> set[bytes]:
    """Return a file's first lines without the header, which files of different days share."""
    with path.open("rb") as file:
        return set(file.read(_COMPARED_BYTES).splitlines()[1:]) or {bytes(path)}
