"""Filling an empty store from a backup, wherever its files and its manifest are."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from heat_rollups.core.threads import map_threaded
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project import Project


def restore(project: Project, backup: Project) -> int:
    """The manifest comes last and in one transaction, so a restore that is cut short can be run again."""
    if backup.config.timezone != project.config.timezone:
        raise UserError(f'the backup\'s hours and days follow another zone; set timezone = "{backup.config.timezone}"')
    if project.store.step_names():
        raise UserError("this project's store holds data already; point [store] at an empty one")
    with TemporaryDirectory() as folder:
        snapshot = backup.store.branch(Path(folder))
        with closing(snapshot.manifest):
            names = snapshot.files_in_use()
            map_threaded(lambda name: project.store.files.put(name, backup.store.files.read_bytes(name)), names)
            snapshot.manifest.copy_to(project.store.manifest)
    return len(names)
