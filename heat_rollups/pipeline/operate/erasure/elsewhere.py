"""Naming the places that erasure cannot reach, or leaves to a person because the project did not write them."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heat_rollups.config.influxdb import InfluxSourceConfig
from heat_rollups.core.words import list_names
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.problems import INBOX_FOLDER
from heat_rollups.pipeline.intake.receive import SET_ASIDE_FOLDER
from heat_rollups.pipeline.operate.erasure.mentions import Mentions
from heat_rollups.pipeline.operate.erasure.published import folders

_BYTES_PER_LETTER = 4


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
    """The files at any depth, apart from those that erasure has seen to, and those of tools."""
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
