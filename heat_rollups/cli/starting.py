"""The commands that make a project: `init` and `demo`."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.options import PortOption, parse_day
from heat_rollups.cli.progress import Bars, raise_failures, say
from heat_rollups.cli.servers import desk_beside
from heat_rollups.core.time.spans import Span

if TYPE_CHECKING:
    from heat_rollups.pipeline.graph import Pipeline


def run_init(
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


def run_demo(
    days: Annotated[int, typer.Option(min=1, max=366, metavar="N", help="How many whole days to simulate.")] = 2,
    ui: Annotated[bool, typer.Option(help="Open the desk and the Dagster UI afterwards, with live hours.")] = True,
    template: Annotated[str, typer.Option(metavar="NAME", help="heat or farm.")] = "heat",
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where its project goes. An earlier demo there is replaced.")
    ] = Path("heat-rollups-demo"),
    port: PortOption = 3000,
) -> None:
    """Simulate a fleet with faults, roll it up with Dagster, verify it, and open the desk and the UI."""
    import time
    import webbrowser

    from heat_rollups.defs.backfill import backfill
    from heat_rollups.defs.serve import serve
    from heat_rollups.pipeline.engine.build import catch_up
    from heat_rollups.pipeline.operate.demo import make_demo
    from heat_rollups.pipeline.operate.verify import verify

    project, span = make_demo(folder, template, days, time.time_ns())
    say(f"Simulating {project.show_span(span)} in {project.root} ...")
    with Bars() as bars:
        raise_failures("the demo's runs failed", backfill(project, span, bars.watch))
        raise_failures("today's hours failed", catch_up(project.graph.assets(), patient=True, watch=bars.watch))
        raise_failures("the demo does not verify", dict(enumerate(verify(project, span, watch=bars.watch), 1)))
    for step in project.graph.assets():
        stored = project.store.partitions(step.name, span)
        print(f"{step.name:<24}{sum(part.rows for part in stored):>12,} rows in {len(stored):>3} partitions, verified")
    if template == "heat":
        _print_totals(project, span)
    say(f"\nTry `heat-rollups export {'daily' if template == 'heat' else 'gps_position'}` in {project.root}")

    def show(url: str) -> None:
        say(f"The UI is at {url}/asset-groups. The fleet keeps sending; Ctrl-C stops it.")
        webbrowser.open(f"{url}/asset-groups")

    if ui:
        with desk_beside(project) as desk:
            if desk:
                webbrowser.open(desk)
            serve(project, port, show)


def _print_totals(project: "Pipeline", span: Span) -> None:
    from collections import Counter

    from heat_rollups.pipeline.export import export
    from heat_rollups.pipeline.operate.demo import energy_totals

    kinds = Counter(export(project, "events", span)["kind"].to_pylist())
    print("\nMeter events:", ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()) or "none")
    truth, ours, estimated, increase = energy_totals(project, span)
    print(f"\n{'':<24}{'kWh':>16}{'off by':>14}\n{'The truth':<24}{truth:>16,.1f}")
    for label, total in (("heat-rollups", ours), ("Per-hour increase()", increase)):
        print(f"{label:<24}{total:>16,.1f}{total / truth - 1:>+14,.3%}")
    print(f"\nOf ours, {estimated:,.1f} kWh bridge outages and are marked as estimated.")
    print("What it lacks was used before a meter's first reading, after its latest, or during a swap.", flush=True)
