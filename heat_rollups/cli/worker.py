from typing import Annotated

import typer

from heat_rollups.cli.progress import say


def run(slots: Annotated[int, typer.Option(min=1, metavar="N", help="How many steps to run at once.")] = 2) -> None:
    """Run steps for `serve` and `backfill`, in a project with [workers]."""
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    project.workers()  # says what is missing before the import can fail
    from heat_rollups.defs.worker import work

    raise typer.Exit(work(project, slots, lambda name: say(f"The worker {name} is ready. Ctrl-C stops it.")))
