from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.progress import say


def run(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Take a consistent copy of the project, also while it runs."""
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.backup import back_up

    files = back_up(Pipeline.open(), folder)
    say(f"Copied the manifest, {files:,} data files and the configuration to {folder}, which is a project as it is.")
