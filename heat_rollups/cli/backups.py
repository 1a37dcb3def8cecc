"""The commands `backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.progress import say


def run_backup(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Take a consistent copy of the project, also while it runs."""
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.backup import back_up

    files = back_up(Pipeline.open(), folder)
    say(f"Copied the manifest, {files:,} data files and the configuration to {folder}, which is a project as it is.")


def run_restore(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `backup` wrote.")]) -> None:
    """Copy a backup's data into this project's empty store, such as one on PostgreSQL."""
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.backup import restore

    files = restore(Pipeline.open(), Pipeline.open(folder))
    say(f"Copied the manifest and {files:,} data files from {folder}. `heat-rollups verify` checks them.")
