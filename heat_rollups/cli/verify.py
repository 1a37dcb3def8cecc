from typing import Annotated

import typer

from heat_rollups.cli.options import FromOption, ToOption
from heat_rollups.cli.progress import Bars
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError


def run(
    first: FromOption = None,
    last: ToOption = None,
    source: Annotated[bool, typer.Option("--source", help="Also compare raw with the source.")] = False,
) -> None:
    """Check every file, recompute from raw, and compare with every tier."""
    from heat_rollups.core.time.spans import Span
    from heat_rollups.pipeline.engine.gate import unrepeatable
    from heat_rollups.pipeline.export import day_span
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.verify import verify

    project = Pipeline.open()
    span = day_span(project, first, last)
    with Bars() as bars:
        problems = verify(project, span, source=source, watch=bars.watch)
    if problems:
        print(*problems, sep="\n")
        raise UserError(
            "the store does not verify. `heat-rollups repair` rebuilds what is corrupt or stale where its inputs "
            "exist, and `heat-rollups backfill` whatever else differs"
        )
    for step in project.graph.assets():
        if not step.publishes:
            stored = project.store.partitions(step.name, span)
            rows, partitions = counted(sum(part.rows for part in stored), "row"), counted(len(stored), "partition")
            print(f"{step.name}: {rows} in {partitions} verified")
            if older := [
                old for part in (step, *step.internal_inputs) for old in unrepeatable(project.store, part, span)
            ]:
                extent = project.show_span(Span(min(older).start, max(old.end for old in older)))
                print(f"    what other rules or code built in {extent} cannot be recomputed; its files were checked")
