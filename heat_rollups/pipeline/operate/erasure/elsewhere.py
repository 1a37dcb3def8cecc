"""This module takes a meter out of what has been published, and names the places that erasure leaves to a person."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock

from heat_rollups.config.influxdb import InfluxSourceConfig
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.core.words import list_names
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.problems import INBOX_FOLDER
from heat_rollups.pipeline.intake.receive import SET_ASIDE_FOLDER
from heat_rollups.pipeline.operate.erasure.mentions import Mentions
from heat_rollups.pipeline.project.project import DESK_LOCK, JOURNAL_FILE, Project
from heat_rollups.pipeline.steps.publishing.folder import Published
from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep
from heat_rollups.pipeline.steps.publishing.month_files import MonthFiles, is_within
from heat_rollups.store.erasing import Subject
from heat_rollups.store.replacing import replacing

_BYTES_PER_LETTER = 4


def folders(project: Pipeline) -> list[MonthFiles]:
    """Return every folder that has ever been published to, and is still there."""
    notes = project.store.every(Published).values()
    return [folder for note in notes for folder in note.opened(project) if folder.path.is_dir()]


def erase_from_folders(project: Pipeline, subject: Subject) -> Iterator[str]:
    """Erase the subject from the published folders, and yield a line for each file that is out of reach."""
    erased, known = Span(ALWAYS.start, subject.before), folders(project)

    def without_subject(rows: pa.Table) -> pa.Table:
        return rows.filter(pc.invert(pc.and_(pc.equal(rows.column(1), subject.key), is_within(rows, erased))))

    for folder in known:
        folder.rename_earlier_subfolders()
        with folder.locked():
            for file in (file for file in folder.files() if file.span.start < subject.before):
                if folder.owns(file):
                    folder.change(file, without_subject)
                elif not any(map(partial(MonthFiles.owns, file=file), known)):
                    yield f"{file.path}, which is damaged or was not written by this project"


def erase_from_influxdb(project: Pipeline, subject: Subject) -> Iterator[str]:
    """Erase the subject's published points from InfluxDB, and yield a line for whatever is out of reach."""
    steps = project.graph.of_kind(PublishStep)
    for step in steps:
        ours = step.claimed().clip(project.lifetime()).clip(Span(ALWAYS.start, subject.before))
        if not step.sink.erase(subject.key, ours):
            yield f"the key in {step.sink}: points cannot be deleted there, so their values were set to zero"
        if step.claimed().start > ALWAYS.start and not step.claimed().empty:
            yield f"points from before `publish_from` in {step.sink}, which this project did not write"
    recipes = project.store.every(Recipe).values()
    once = {tuple(sorted(recipe.settings["target"].items())) for recipe in recipes if "target" in recipe.settings}
    for bucket, measurement in sorted(once - {tuple(sorted(step.target)) for step in steps}):
        yield f"measurement {measurement[1]!r} in InfluxDB's bucket {bucket[1]!r}, which is no longer published to"


def erase_from_journal(project: Project, is_theirs: Callable[[dict[str, Any]], bool]) -> None:
    """Drop these entries from the desk's journal, and any line that a crash has cut short."""
    if not (path := project.root / JOURNAL_FILE).is_file():
        return
    with FileLock(project.root / DESK_LOCK), replacing(path) as file:
        for line in path.read_bytes().splitlines():
            with suppress(orjson.JSONDecodeError):
                file.write(b"" if is_theirs(orjson.loads(line)) else b"\n" + line)


def out_of_reach(project: Pipeline, mentions: Mentions) -> Iterator[str]:
    root, config = project.root, project.config
    naming = [path.relative_to(root) for path in _users_files(project) if _names(root, path, mentions)]
    came = [path.as_posix() for path in naming if path.is_relative_to(INBOX_FOLDER)]
    if own := [path.as_posix() for path in naming if not path.is_relative_to(INBOX_FOLDER)]:
        yield f"your own files in the project's folder that name the meter: {list_names(own)}"
    if any(path.is_file() for path in (root / INBOX_FOLDER).rglob("*")):
        found = f"{list_names(came)}, and " if came else ""
        yield f"the files as they came, in {INBOX_FOLDER}/: {found}any that is not plain text"
    for measurement in config.measurements.values():
        if isinstance(measurement.source, InfluxSourceConfig):
            yield f"the source, InfluxDB's bucket {measurement.source.bucket!r}"
    if config.store.manifest_env:
        yield "PostgreSQL's write-ahead log, replicas and backups"
    if "://" in config.store.files:
        yield f"earlier versions of objects in {config.store.files}, if it keeps versions"
    yield "backups, exports, reports, the files that were given to `ingest`, and alerts that have been sent"


def _users_files(project: Pipeline) -> list[Path]:
    """Return the files at any depth of the project's folder, except those that erasure handles and those of tools."""
    root, found = project.root, list[Path]()
    erased = {root / project.config.store.files, root / SET_ASIDE_FOLDER, *(each.path for each in folders(project))}
    for parent, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not (Path(parent, name) in erased or _is_tools(Path(parent, name)))]
        found += (Path(parent, name) for name in names)
    return sorted(filter(Path.is_file, found))


def _is_tools(folder: Path) -> bool:
    return folder.name.startswith(".") or (folder / "pyvenv.cfg").exists()


def _names(root: Path, path: Path, mentions: Mentions) -> bool:
    if mentions.found_in(path.relative_to(root).as_posix()):
        return True
    key, context = mentions.key.encode(), _BYTES_PER_LETTER * (mentions.longest + 2)
    with (
        suppress(OSError, ValueError),  # an empty file cannot be mapped
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        place = content.find(key)
        while place >= 0:
            around = content[max(0, place - context) : place + len(key) + context]
            if mentions.found_in(around.decode(errors="replace").replace(",", " ")) or "," in mentions.key:
                return True
            place = content.find(key, place + 1)
    return False
