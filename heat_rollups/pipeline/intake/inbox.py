"""The inbox: files dropped there are taken in once they are whole, and then moved out of the way."""

import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.ingest import Taken, take
from heat_rollups.pipeline.intake.receive import IngestOptions, Received, receive

INBOX_FOLDER = "inbox"
_QUIET_S = 3
_QUIET_IF_CUT_OFF_S = 30
_STILL_COPYING = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_LINE_BASED = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".lp")
_ROWS_PER_COMMIT = 20_000_000


class Emptied(NamedTuple):
    taken: list[Taken]
    rejected: dict[str, str]  # the reason, by file name


def whole_files(project: Pipeline) -> list[Path]:
    """The files that nothing is writing to any more, oldest first."""
    quiet = {}
    for path in (project.root / INBOX_FOLDER).glob("*"):
        if path.is_file() and not path.name.startswith((".", "~")) and path.suffix.lower() not in _STILL_COPYING:
            with suppress(FileNotFoundError):
                if _quiet_for(path) >= (_QUIET_IF_CUT_OFF_S if _ends_in_mid_line(path) else _QUIET_S):
                    quiet[path] = path.stat().st_mtime_ns
    being_written = _open_for_writing() if quiet else set()
    return sorted((path for path in quiet if path.resolve() not in being_written), key=lambda path: (quiet[path], path))


def empty_inbox(project: Pipeline) -> Emptied:
    """A file is moved only after its readings are stored, and taking it in twice does no harm."""
    emptied = Emptied([], {})
    received: dict[Path, tuple[Received, tuple[int, int]]] = {}

    def land_received() -> None:
        emptied.taken.extend(take([file for file, _ in received.values()], close_day=False))
        for path, (_, version) in received.items():
            with suppress(FileNotFoundError):
                if _version(path) == version:
                    _move(path, "done")
        received.clear()

    for path in whole_files(project):
        with suppress(FileNotFoundError):
            version = _version(path)
            try:
                received[path] = receive(project, path, IngestOptions()), version
            except UserError as error:
                # A copy that has paused looks just like a broken file, so that gets longer to be completed.
                if _quiet_for(path) >= _QUIET_IF_CUT_OFF_S:
                    moved = _move(path, "rejected")
                    moved.with_name(f"{moved.name}.reason.txt").write_text(f"{error}\n", encoding="utf-8")
                    emptied.rejected[path.name] = str(error)
        if sum(file.delivery.readings.num_rows for file, _ in received.values()) >= _ROWS_PER_COMMIT:
            land_received()
    land_received()
    return emptied


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_ctime_ns


def _quiet_for(path: Path) -> float:
    # Copying tools set the modification time to the original's; the change time is the file system's own.
    return time.time() - path.stat().st_ctime


def _ends_in_mid_line(path: Path) -> bool:
    if path.suffix.lower() not in _LINE_BASED:
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2))
        return not file.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def _open_for_writing() -> set[Path]:
    files = (file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ())
    return {Path(file.path) for file in files if getattr(file, "mode", "w") != "r"}


def _move(path: Path, folder: str) -> Path:
    (path.parent / folder).mkdir(exist_ok=True)
    names = (f"{number}-{path.name}" if number > 1 else path.name for number in count(1))
    return path.rename(next(target for name in names if not (target := path.parent / folder / name).exists()))
