import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from heat_rollups.cli.options import parse_day
from heat_rollups.cli.progress import Bars, say
from heat_rollups.errors import UserError


def run(
    key: Annotated[str, typer.Argument(help="The meter, exactly as exports name it.")],
    before: Annotated[
        date | None, typer.Option(parser=parse_day, metavar="DAY", help="Keep this day and later ones.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Erase a meter's readings and figures for good, from all that the project keeps or has published."""
    from heat_rollups.defs.erasure import erase_from_dagster
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.erasure.forget import Erasure, subject_of

    project = Pipeline.open()
    what = f"{key} before {before}" if before else key
    with _without_serve(project.root):
        erasure = Erasure(project, subject_of(project, key, before))
        if not erasure.is_known:
            raise UserError(f"the project has nothing of {what}; check the key's spelling and letter case")
        _list(f"Forgetting {what} removes, for good:", erasure.describe())
        if before:
            say(f"The meter will then count from its first reading on or after {before}.")
        say("Other meters' figures stay as they are, apart from outage estimates, which follow the fleet's shape.")
        if not yes and not sys.stdin.isatty():
            raise UserError("nothing was changed; add --yes to erase this")
        if not yes and not typer.confirm("Erase it?", err=True):
            raise UserError("nothing was changed")
        with Bars() as bars:
            outcome = erasure.run(partial(erase_from_dagster, project), bars.watch)
    say(f"Forgot {what}. Its readings from before {before or 'now'} are kept out if they come again.")
    _list("Not reached, and yours to erase:", outcome.out_of_reach)
    if outcome.unbuilt:
        failed = (f"{name}: {why}" for name, why in outcome.unbuilt.items())
        _list("The meter's rows are gone from these too, but they could not be rebuilt:", failed)


def _list(headline: str, lines: Iterable[str]) -> None:
    say(headline + "".join(f"\n  - {line}" for line in lines))


@contextmanager
def _without_serve(root: Path) -> Iterator[None]:
    """A run under way could write the key into Dagster's history after that has been searched."""
    from filelock import FileLock, Timeout

    lock = FileLock(root / ".dagster" / "serve.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError("stop `heat-rollups serve` first; it catches up when it is started again") from None
    try:
        yield
    finally:
        lock.release()
