"""Which files are waiting. Nothing shows that a writer has finished, so a file is still watched after it is moved."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from heat_rollups.core.time.spans import DAY
from heat_rollups.pipeline.intake.imports import Import
from heat_rollups.pipeline.intake.problems import DONE, INBOX_FOLDER, REJECTED
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View

_QUIET_S = 3
_QUIET_IF_CUT_OFF_S = 30
_STILL_COPYING = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini")
LINE_BASED = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".lp")
# Every look costs a system call for each watched file.
_ALWAYS_WATCHED = 2000
_ALL_WATCHED_FOR = DAY


class Version(NamedTuple):
    """What writing to a file changes, and moving it does not."""

    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "Version":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns)


class Moved(NamedTuple):
    """A file in done/ or rejected/."""

    name: str  # under which it came, with its folders within the inbox
    version: Version  # that was read
    read_at: int
    taken_as: Import | None = None
    set_aside: int = 0  # rows
    follows: str | None = None  # the file that it is the rest of, if it has no header of its own


class Watched(Note):
    kind = "inbox"
    files: dict[str, Moved]  # by their place within the inbox, in the order in which they were last read


def watched_files(view: View) -> dict[str, Moved]:
    note = view.get(Watched)
    return note.files if note else {}


def names_on_arrival(project: Project, paths: Sequence[Path]) -> dict[Path, PurePath]:
    """What a layout's pattern is matched with. A moved file may have had a number put before its name."""
    inbox, watched = project.root / INBOX_FOLDER, watched_files(project.store)
    moved = {inbox / place: PurePath(INBOX_FOLDER, file.name) for place, file in watched.items()}
    return {path: moved.get(path.resolve(), path.absolute()) for path in paths}


def watch(edit: Edit, moved: Mapping[str, Moved], now: int) -> None:
    files = [*((place, file) for place, file in watched_files(edit).items() if place not in moved), *moved.items()]
    older, latest = files[:-_ALWAYS_WATCHED], files[-_ALWAYS_WATCHED:]
    edit.keep(Watched(files=dict([each for each in older if now - each[1].read_at < _ALL_WATCHED_FOR] + latest)))


def whole_files(project: Project, *, wait: bool = False) -> list[Path]:
    """The new files, and the moved ones that have changed since, that have been quiet long enough. Oldest first.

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
    """How long until these files seem whole, if nothing more is written to them."""
    waits = [0.0]
    for path in paths:
        with suppress(FileNotFoundError):
            waits.append(min(_QUIET_S - _quiet_for(path), _QUIET_S))
    return max(waits)


def _unread_files(project: Project) -> dict[Path, Version]:
    inbox = project.root / INBOX_FOLDER
    seen: dict[Path, Version | None] = dict.fromkeys(filter(_may_hold_readings, _dropped_files(inbox)))
    seen |= {inbox / place: file.version for place, file in watched_files(project.store).items()}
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


def may_be_paused(path: Path) -> bool:
    """A copy that has paused looks just like a broken file, so that gets longer to be completed."""
    return _quiet_for(path) < _QUIET_IF_CUT_OFF_S


def _may_hold_readings(path: Path) -> bool:
    return path.is_file() and _may_be_meant(path.name)


def _may_be_meant(name: str) -> bool:
    name = name.lower()
    return not (name.startswith((".", "~")) or name.endswith(_STILL_COPYING) or name in _LITTER)


def _seems_whole(path: Path) -> bool:
    return _quiet_for(path) >= _QUIET_S and not (may_be_paused(path) and _ends_in_mid_line(path))


def _quiet_for(path: Path) -> float:
    # Copying tools set the modification time to the original's; the change time is the file system's own.
    return time.time() - path.stat().st_ctime


def _ends_in_mid_line(path: Path) -> bool:
    if path.suffix.lower() not in LINE_BASED:
        return False
    with suppress(PermissionError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2))
        return not file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
    return False
