from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.progress import say


def run(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `backup` wrote.")]) -> None:
    """Copy a backup's data into this project's empty store, such as one on PostgreSQL."""
    from heat_rollups.pipeline.backup import restore
    from heat_rollups.pipeline.project import Project

    files = restore(Project.open(), Project.open(folder))
    say(f"Copied the manifest and {files:,} data files from {folder}. `heat-rollups verify` checks them.")
