"""Taking in the files that wait in the inbox.

A file's readings are stored first, then what was read of it is noted, and only then is it moved. Taking a file in
twice does no harm, so a crash at any point loses nothing.
"""

import shutil
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from heat_rollups.core.readings.deliveries import FILES_PER_COMMIT
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.inbox.watch import (
    LINE_BASED,
    Moved,
    Version,
    may_be_paused,
    watch,
    watched_files,
    whole_files,
)
from heat_rollups.pipeline.intake.ingest import Taken, take
from heat_rollups.pipeline.intake.problems import DONE, INBOX_FOLDER, REJECTED, note_flaws, reason_file
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import IngestOptions, Received, has_header, receive
from heat_rollups.pipeline.intake.receive.advice import advise
from heat_rollups.store.edit import Edit

_ROWS_PER_COMMIT = 20_000_000


class Emptied(NamedTuple):
    taken: list[Taken]
    rejected: dict[str, str]  # the reason, by file name


def empty_inbox(raws: Sequence[RawStep], only: Sequence[Path] | None = None, *, handed_in: bool = False) -> Emptied:
    """`raws` are all of the project's raw steps. Files that are `handed_in` are whole, and wait in a hidden folder."""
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
        self._watched = watched_files(self.project.store)
        self._waiting: list[tuple[Received, Moved]] = []
        self._waiting_rows = 0

    def read(self, path: Path, *, handed_in: bool) -> None:
        known = self._watched.get(self._place(path))
        version, now = Version.of(path), self.project.clock()
        name = path.name if handed_in else self._place(path)
        moved = known._replace(version=version, read_at=now) if known else Moved(name, version, now)
        try:
            file, moved = self._receive(path, moved, is_new=known is None)
        except UserError as error:
            if handed_in or not may_be_paused(path):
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
        places: dict[str, Moved] = {}
        for file, moved in waiting:
            taken = moved._replace(taken_as=imports.get(file.path, moved.taken_as), set_aside=file.set_aside.num_rows)
            places[self._free_place(file.path, moved.name, DONE, places)] = taken
        self._move(places, [file.path for file, _ in waiting], [file for file, _ in waiting])

    def _receive(self, path: Path, moved: Moved, *, is_new: bool) -> tuple[Received, Moved]:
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
        is_usable = places and places[-1].startswith(DONE) and path.suffix.lower() in LINE_BASED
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

    def _reject(self, path: Path, moved: Moved, reason: str) -> None:
        place = self._free_place(path, moved.name, REJECTED, ())
        if advice := advise(self._raws, path, PurePath(INBOX_FOLDER, moved.name), f"{INBOX_FOLDER}/{place}"):
            reason = f"{reason.rstrip('.')}.\n{advice}"
        reason_file(self._folder / place).write_text(f"{reason}\n", encoding="utf-8")
        self._move({place: moved}, [path])
        self.emptied.rejected[place.removeprefix(f"{REJECTED}/")] = reason

    def _move(self, places: dict[str, Moved], paths: Sequence[Path], taken: Sequence[Received] = ()) -> None:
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
