"""This module takes a consistent copy of a project while it runs, and fills an empty store from such a copy."""

import shutil
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit
import yaml

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.devices import DEVICES_FILE
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE, JOURNAL_FILE, TENANCIES_FILE
from heat_rollups.pipeline.project.scaffold import read_template
from heat_rollups.pipeline.steps.publishing.folder import Published
from heat_rollups.store.store import Store

_OWN_FILES = (
    "*.toml",
    "*.yaml",
    "*.py",
    "*.pem",
    DEVICES_FILE,
    CORRECTIONS_FILE,
    TENANCIES_FILE,
    JOURNAL_FILE,
    "metrics/**/*.py",
    "set_aside/*",
)


def back_up(project: Pipeline, folder: Path) -> int:
    """Write a copy of the project that opens as it is, with an embedded store, and return its count of data files."""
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
        files = _copy_store(project, unfinished)
        _copy_own_files(project, unfinished)
        _leave_cluster(unfinished)
        if folder.exists():
            folder.rmdir()
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return files


def restore(project: Pipeline, backup: Pipeline) -> int:
    """Fill an empty store from a backup, and count the files. The manifest comes last, so it is safe to run again."""
    if backup.config.timezone != project.config.timezone:
        raise UserError(f'the backup\'s hours and days follow another zone; set timezone = "{backup.config.timezone}"')
    if project.store.step_names():
        raise UserError("this project's store holds data already; point [store] at an empty one")
    with TemporaryDirectory() as folder:
        snapshot = backup.store.branch(Path(folder))
        with closing(snapshot.manifest):
            files = _copy_data_files(snapshot.files_in_use(), backup.store, project.store)
            for step, published in snapshot.every(Published).items():  # the folders may be ahead of the backup
                snapshot.keep(published.unsure(), step)
            snapshot.manifest.copy_to(project.store.manifest)
    return files


def _copy_store(project: Pipeline, folder: Path) -> int:
    copy = Store.create(folder / "data")
    with closing(copy.manifest):
        project.store.manifest.copy_to(copy.manifest)
        return _copy_data_files(copy.files_in_use(), project.store, copy)


def _copy_data_files(names: set[str], source: Store, target: Store) -> int:
    map_threaded(lambda name: target.files.put(name, source.files.read_bytes(name)), names)
    return len(names)


def _copy_own_files(project: Pipeline, folder: Path) -> None:
    (folder / "inbox").mkdir()
    paths = [path for pattern in _OWN_FILES for path in project.root.glob(pattern)]
    authority = project.config.influxdb.ca_file if project.config.influxdb else None
    if authority and authority.is_relative_to(project.root) and ".." not in authority.parts:
        paths.append(authority)
    for path in filter(Path.is_file, paths):
        target = folder / path.relative_to(project.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)


def _leave_cluster(folder: Path) -> None:
    """Change the copy's settings so that it runs on one machine, and keeps nothing on the original's servers."""
    config = tomlkit.parse((folder / CONFIG_FILE).read_text(encoding="utf-8-sig"))
    if tables := {"store", "workers"} & config.keys():
        for table in tables:
            del config[table]
        (folder / CONFIG_FILE).write_text(tomlkit.dumps(config), encoding="utf-8")
    instance = folder / "dagster.yaml"
    settings = (yaml.safe_load(instance.read_bytes()) if instance.is_file() else None) or {}
    if "postgres" in (settings.get("storage") or {}):
        settings["storage"] = yaml.safe_load(read_template(instance.name))["storage"]
        instance.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
