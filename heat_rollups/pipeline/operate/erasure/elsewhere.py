"""Naming the places that erasure cannot reach, or leaves to a person because the project did not write them."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heat_rollups.config.influxdb import InfluxSourceConfig
from heat_rollups.core.words import list_names
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.problems import DONE, INBOX_FOLDER, REJECTED, reason_file
from heat_rollups.pipeline.operate.erasure.mentions import Mentions

_CONTEXT_BYTES = 8


def out_of_reach(project: Pipeline, mentions: Mentions) -> Iterator[str]:
    root, config = project.root, project.config
    if naming := [path.name for path in _files(root) if _names(path, mentions)]:
        yield f"your own files in the project's folder that name the meter: {list_names(naming)}"
    for folder in (Path(INBOX_FOLDER), Path(INBOX_FOLDER, DONE), Path(INBOX_FOLDER, REJECTED)):
        files = _files(root / folder)
        if files := sorted(set(files).difference(map(reason_file, files))):
            naming = [path.name for path in files if _names(path, mentions)]
            found = f"{list_names(naming, 10)}, and " if naming else ""
            yield f"the files as they came, in {folder.as_posix()}/: {found}any that is not plain text"
    for measurement in config.measurements.values():
        if isinstance(measurement.source, InfluxSourceConfig):
            yield f"the source, InfluxDB's bucket {measurement.source.bucket!r}"
    if config.store.manifest_env:
        yield "PostgreSQL's write-ahead log, replicas and backups"
    if "://" in config.store.files:
        yield f"earlier versions of objects in {config.store.files}, if it keeps versions"
    yield "backups, exports, reports, the files that were given to `ingest`, and alerts that have been sent"


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.is_file())


def _names(path: Path, mentions: Mentions) -> bool:
    if mentions.found_in(path.name):
        return True
    key = mentions.key.encode()
    with (
        suppress(OSError, ValueError),  # an empty file cannot be mapped
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        place = content.find(key)
        while place >= 0:
            around = content[max(0, place - _CONTEXT_BYTES) : place + len(key) + _CONTEXT_BYTES]
            if mentions.found_in(around.decode(errors="replace").replace(",", " ")) or "," in mentions.key:
                return True
            place = content.find(key, place + 1)
    return False
