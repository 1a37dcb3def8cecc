"""The inbox: files dropped there are taken in once they seem whole, and are then moved out.

A file's readings are stored first, then what was read of it is noted, and only then is it moved. Taking a file in
twice does no harm, so a crash at any point loses nothing.
"""

import os
import shutil
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from heat_rollups.core.readings.deliveries import FILES_PER_COMMIT
from heat_rollups.core.time.spans import DAY
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.imports import Import
from heat_rollups.pipeline.intake.ingest import Taken, take
from heat_rollups.pipeline.intake.problems import DONE, INBOX_FOLDER, REJECTED, note_flaws, reason_file
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import IngestOptions, Received, has_header, receive
from heat_rollups.pipeline.intake.receive.advice import advise
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View

_QUIET_S = 3
_QUIET_IF_CUT_OFF_S = 30
_STILL_COPYING = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini")
_LINE_BASED = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".lp")
# Every look costs a system call for each watched file.
_ALWAYS_WATCHED = 2000
_ALL_WATCHED_FOR = DAY

_ROWS_PER_COMMIT = 20_000_000


class Version(NamedTuple):
    """A version is a file's size and modification time, which writing to it changes, and moving it does not."""

    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "Version":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns)


class MovedFile(NamedTuple):
    """A moved file is one that the inbox has put into done/ or rejected/, and watches for changes."""

    name: str  # under which it came, with its folders within the inbox
    version: Version  # that was read
    read_at: int
    taken_as: Import | None = None
    set_aside: int = 0  # rows
    follows: str | None = None  # the file that it is the rest of, if it has no header of its own


class Watched(Note):
    kind = "inbox"
    files: dict[str, MovedFile]  # by their place within the inbox, in the order in which they were last read


def _watched_files(view: View) -> dict[str, MovedFile]:
    note = view.get(Watched)
    return note.files if note else {}


def names_on_arrival(project: Project, paths: Sequence[Path]) -> dict[Path, PurePath]:
    """Return each file's path on arrival, which layouts' patterns match. Moving may have put a number in its name."""
    inbox, watched = project.root / INBOX_FOLDER, _watched_files(project.store)
    moved = {inbox / place: PurePath(INBOX_FOLDER, file.name) for place, file in watched.items()}
    return {path: moved.get(path.resolve(), path.absolute()) for path in paths}


def watch(edit: Edit, moved: Mapping[str, MovedFile], now: int) -> None:
    files = [*((place, file) for place, file in _watched_files(edit).items() if place not in moved), *moved.items()]
    older, latest = files[:-_ALWAYS_WATCHED], files[-_ALWAYS_WATCHED:]
    edit.keep(Watched(files=dict([each for each in older if now - each[1].read_at < _ALL_WATCHED_FOR] + latest)))


def whole_files(project: Project, *, wait: bool = False) -> list[Path]:
    """Return the new files, and the moved ones that have changed, that have been quiet long enough, oldest first.

    With `wait`, the files that are there now are first given the time to fall quiet.
    """
    unread, waiting = _unread_files(project), []
    if wait and (seconds := _seconds_until_quiet(unread)):
        time.sleep(seconds)
        unread = _unread_files(project)
    for path, version in unread.items():
        with suppress(FileNotFoundError):
            if _seems_whole(path):
                waiting.append((version.modified, path))
    return [path for _, path in sorted(waiting)]


def _seconds_until_quiet(paths: Iterable[Path]) -> float:
    """Return the seconds until these files count as quiet, if nothing more is written to them."""
    waits = [0.0]
    for path in paths:
        with suppress(FileNotFoundError):
            waits.append(min(_QUIET_S - _quiet_for(path), _QUIET_S))
    return max(waits)


def _unread_files(project: Project) -> dict[Path, Version]:
    inbox = project.root / INBOX_FOLDER
    seen: dict[Path, Version | None] = dict.fromkeys(filter(_may_hold_readings, _dropped_files(inbox)))
    seen |= {inbox / place: file.version for place, file in _watched_files(project.store).items()}
    unread = {}
    for path, version_read in seen.items():
        with suppress(FileNotFoundError, NotADirectoryError):
            if (version := Version.of(path)) != version_read:
                unread[path] = version
    return unread


def _dropped_files(inbox: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(inbox):
        own = (DONE, REJECTED) if parent == str(inbox) else ()
        folders[:] = [name for name in folders if name not in own and _may_be_meant(name)]
        yield from (Path(parent, name) for name in names)


def _may_be_paused(path: Path) -> bool:
    """Return whether a copy may only have paused. It then looks just like a broken file, so it gets more time."""
    return _quiet_for(path) < _QUIET_IF_CUT_OFF_S


def _may_hold_readings(path: Path) -> bool:
    return path.is_file() and _may_be_meant(path.name)


def _may_be_meant(name: str) -> bool:
    name = name.lower()
    return not (name.startswith((".", "~")) or name.endswith(_STILL_COPYING) or name in _LITTER)


def _seems_whole(path: Path) -> bool:
    return _quiet_for(path) >= _QUIET_S and not (_may_be_paused(path) and _ends_in_mid_line(path))


def _quiet_for(path: Path) -> float:
    # Copying tools set the modification time to the original's; the change time is the file system's own.
    return time.time() - path.stat().st_ctime


def _ends_in_mid_line(path: Path) -> bool:
    if path.suffix.lower() not in _LINE_BASED:
        return False
    with suppress(PermissionError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2))
        return not file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
    return False


class Emptied(NamedTuple):
    taken: list[Taken]
    rejected: dict[str, str]  # the reason, by file name


def empty_inbox(raws: Sequence[RawStep], only: Sequence[Path] | None = None, *, handed_in: bool = False) -> Emptied:
    """Take in the inbox's files, given all the raw steps. `handed_in` files are whole, and wait in a hidden folder."""
    inbox = _Inbox(raws)
    for path in whole_files(inbox.project) if only is None else only:
        with suppress(FileNotFoundError):
            inbox.read(path, handed_in=handed_in)
    inbox.land()
    return inbox.emptied


class _Inbox:
    def __init__(self, raws: Sequence[RawStep]) -> None:
        self.project = raws[0].project
        self.emptied = Emptied([], {})
        self._raws = raws
        self._folder = self.project.root / INBOX_FOLDER
        self._watched = _watched_files(self.project.store)
        self._waiting: list[tuple[Received, MovedFile]] = []
        self._waiting_rows = 0

    def read(self, path: Path, *, handed_in: bool) -> None:
        known = self._watched.get(self._place(path))
        version, now = Version.of(path), self.project.clock()
        name = path.name if handed_in else self._place(path)
        moved = known._replace(version=version, read_at=now) if known else MovedFile(name, version, now)
        try:
            file, moved = self._receive(path, moved, is_new=known is None)
        except UserError as error:
            if handed_in or not _may_be_paused(path):
                self._reject(path, moved, str(error))
            return
        self._waiting.append((file._replace(delivery=file.delivery._replace(continues=moved.taken_as)), moved))
        self._waiting_rows += file.delivery.num_rows
        if self._waiting_rows >= _ROWS_PER_COMMIT or len(self._waiting) >= FILES_PER_COMMIT:
            self.land()

    def land(self) -> None:
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        results = take([file for file, _ in waiting], close_day=False)
        self.emptied.taken.extend(results)
        imports = {path: entry for taken in results for path, entry in taken.imports.items()}
        places: dict[str, MovedFile] = {}
        for file, moved in waiting:
            taken = moved._replace(taken_as=imports.get(file.path, moved.taken_as), set_aside=file.set_aside.num_rows)
            places[self._free_place(file.path, moved.name, DONE, places)] = taken
        self._move(places, [file.path for file, _ in waiting], [file for file, _ in waiting])

    def _receive(self, path: Path, moved: MovedFile, *, is_new: bool) -> tuple[Received, MovedFile]:
        try:
            return self._read_after(moved.follows, path, moved.name), moved
        except UserError:
            # A writer that opens the file again by its name, after it was moved, leaves rows without a header.
            if is_new and (place := self._latest_namesake(path)) and not has_header(self._raws, path):
                earlier = self._watched[place]
                with suppress(UserError, FileNotFoundError):
                    file = self._read_after(place, path, moved.name)
                    if file.set_aside.num_rows <= earlier.set_aside:  # a header of its own would be set aside
                        return file, moved._replace(follows=place, taken_as=earlier.taken_as)
            raise

    def _latest_namesake(self, path: Path) -> str | None:
        places = [place for place, file in self._watched.items() if file.name == self._place(path)]
        is_usable = places and places[-1].startswith(DONE) and path.suffix.lower() in _LINE_BASED
        return places[-1] if is_usable else None

    def _read_after(self, place: str | None, path: Path, name: str) -> Received:
        """Read a file as the rest of the moved one at `place`, if one is given."""
        if place is None:
            return receive(self._raws, path, IngestOptions(), PurePath(INBOX_FOLDER, name))
        parts = [path]
        while place:
            if not (place in self._watched and (self._folder / place).is_file()):
                raise UserError(f"{name} has no header, and {INBOX_FOLDER}/{place}, which it is the rest of, is gone")
            parts.insert(0, self._folder / place)
            place = self._watched[place].follows
        with TemporaryDirectory() as folder:
            with (whole := Path(folder, Path(name).name)).open("wb") as out:
                for part in parts:
                    with part.open("rb") as source:
                        shutil.copyfileobj(source, out)
            return receive(self._raws, whole, IngestOptions(), PurePath(INBOX_FOLDER, name))._replace(path=path)

    def _reject(self, path: Path, moved: MovedFile, reason: str) -> None:
        place = self._free_place(path, moved.name, REJECTED, ())
        if advice := advise(self._raws, path, PurePath(INBOX_FOLDER, moved.name), f"{INBOX_FOLDER}/{place}"):
            reason = f"{reason.rstrip('.')}.\n{advice}"
        reason_file(self._folder / place).write_text(f"{reason}\n", encoding="utf-8")
        self._move({place: moved}, [path])
        self.emptied.rejected[place.removeprefix(f"{REJECTED}/")] = reason

    def _move(self, places: dict[str, MovedFile], paths: Sequence[Path], taken: Sequence[Received] = ()) -> None:
        def work(edit: Edit) -> None:
            watch(edit, places, self.project.clock())
            for place, file in zip(places, taken, strict=False):
                note_flaws(edit, file, f"{INBOX_FOLDER}/{place}")

        if places:
            self.project.store.change(work)
        self._watched |= places
        for place, path in zip(places, paths, strict=True):
            with suppress(FileNotFoundError):
                if path.rename(self._folder / place) != path and path.is_relative_to(self._folder / REJECTED):
                    reason_file(path).unlink()

    def _place(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def _free_place(self, path: Path, name: str, folder: str, promised: Container[str]) -> str:
        if path.is_relative_to(self._folder / folder):
            return self._place(path)
        first = PurePosixPath(folder, name)
        (self._folder / first.parent).mkdir(parents=True, exist_ok=True)
        places = (str(first.with_name(f"{number}-{first.name}") if number > 1 else first) for number in count(1))
        return next(place for place in places if place not in promised and not (self._folder / place).exists())
