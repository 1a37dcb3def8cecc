"""The commands that keep running: `desk`, `serve` and `worker`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.options import MeasurementOption, PortOption
from heat_rollups.cli.progress import say
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    from heat_rollups.pipeline.graph import Pipeline


def run_desk(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Another port than that of the configuration.")
    ] = None,
    measurement: MeasurementOption = None,
) -> None:
    """Serve the pages on which a clerk runs the month, on loopback."""
    import threading

    from heat_rollups.desk.app import running_desk
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    with running_desk(project, port or project.config.desk.port, measurement) as url, suppress(KeyboardInterrupt):
        say(f"The desk is at {url}. Ctrl-C stops it.")
        threading.Event().wait()


@contextmanager
def desk_beside(project: "Pipeline") -> Iterator[str]:
    """Run the desk of the first measurement with counters and give its address, or "", so that Dagster can go on."""
    from heat_rollups.desk.app import running_desk
    from heat_rollups.pipeline.steps.cascade import DailyStep

    billed = [daily.measurement for daily in project.graph.of_kind(DailyStep) if daily.tier.counters]
    with ExitStack() as stack:
        url = ""
        try:
            if billed:
                url = stack.enter_context(running_desk(project, project.config.desk.port, billed[0]))
                say(f"The desk is at {url}.")
        except UserError as error:
            say(f"No desk is started: {error}.")
        yield url


def run_serve(port: PortOption = 3000) -> None:
    """Run the web UI, the daemon and the desk on loopback, with schedules and sensors on."""
    from heat_rollups.defs.serve import serve
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    say(f"Starting Dagster for {project.root} ...")
    with desk_beside(project):
        serve(project, port, lambda url: say(f"The UI is at {url}. Ctrl-C stops it."))


def run_worker(
    slots: Annotated[int, typer.Option(min=1, metavar="N", help="How many steps to run at once.")] = 2,
) -> None:
    """Run steps for `serve` and `backfill`, in a project with [workers]."""
    from heat_rollups.pipeline.graph import Pipeline

    project = Pipeline.open()
    project.workers()  # names what is missing, before the import below fails on it
    from heat_rollups.defs.worker import work

    raise typer.Exit(work(project, slots, lambda name: say(f"The worker {name} is ready. Ctrl-C stops it.")))
