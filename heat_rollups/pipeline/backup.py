"""A consistent copy of a project, taken while it runs."""

import shutil
from pathlib import Path

import tomlkit

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.threads import map_threaded
from heat_rollups.errors import UserError
from heat_rollups.pipeline.corrections import CORRECTIONS_FILE
from heat_rollups.pipeline.devices import DEVICES_FILE
from heat_rollups.pipeline.project import Project
from heat_rollups.store.store import Store

_OWN_FILES = ("*.toml", "*.yaml", "*.py", "*.pem", DEVICES_FILE, CORRECTIONS_FILE, "metrics/**/*.py", "set_aside/*")


def back_up(project: Project, folder: Path) -> int:
    """Write a project that opens as it is, with an embedded store. Returns how many data files it has."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty; name a new folder")
    # Only a finished copy gets the name, so one that was cut short is never mistaken for a backup.
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    try:
        unfinished.mkdir(parents=True)
    except FileExistsError:
        raise UserError(f"{unfinished} is another backup, running or cut short; remove it first") from None
    try:
        files = _copy(project, unfinished)
        if folder.exists():
            folder.rmdir()
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return files


def _copy(project: Project, folder: Path) -> int:
    copy = Store.open(folder / "data")
    project.store.manifest.copy_to(copy.manifest)
    names = copy.files_in_use()
    map_threaded(lambda name: copy.files.put(name, project.store.files.read_bytes(name)), names)
    copy.manifest.close()
    (folder / "inbox").mkdir()
    for path in (path for pattern in _OWN_FILES for path in project.root.glob(pattern) if path.is_file()):
        target = folder / path.relative_to(project.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
    config = tomlkit.parse((folder / CONFIG_FILE).read_text(encoding="utf-8-sig"))
    if config.pop("store", None) is not None:
        (folder / CONFIG_FILE).write_text(tomlkit.dumps(config), encoding="utf-8")
    return len(names)
