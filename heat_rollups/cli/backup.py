from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.progress import say


def run(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Take a consistent copy of the project, also while it runs."""
    from heat_rollups.pipeline.backup import back_up
    from heat_rollups.pipeline.project import Project

    files = back_up(Project.open(), folder)
    say(f"Copied the manifest, {files:,} data files and the configuration to {folder}, which is a project as it is.")
