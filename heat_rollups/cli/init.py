from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.options import parse_day
from heat_rollups.cli.progress import say


def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The new project's folder.")],
    timezone: Annotated[
        str, typer.Option(metavar="TZ", help="The zone that days follow, such as Europe/Copenhagen.")
    ] = "UTC",
    start: Annotated[
        date | None, typer.Option(parser=parse_day, metavar="DAY", help="The first day; else the earliest data's.")
    ] = None,
    template: Annotated[str, typer.Option(metavar="NAME", help="heat or farm.")] = "heat",
    influxdb: Annotated[
        str | None, typer.Option(metavar="URL", help="Read from and publish to this InfluxDB server.")
    ] = None,
) -> None:
    """Write a new project."""
    from heat_rollups.pipeline.project.scaffold import write_project

    write_project(folder, timezone=timezone, template=template, start=start, influxdb=influxdb)
    following = "heat-rollups check" if influxdb else "heat-rollups ingest FILE"
    say(f"Wrote a project in {folder}, with days in {timezone}. Next: change to that folder and run `{following}`.")
