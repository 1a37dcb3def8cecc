import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heat_rollups.cli.options import parse_day
from heat_rollups.cli.progress import Bars, raise_failures, say
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    from heat_rollups.pipeline.graph import Pipeline


def run_forget(
    key: Annotated[str, typer.Argument(help="The meter or the customer, exactly as exports name it.")],
    before: Annotated[
        date | None, typer.Option(parser=parse_day, metavar="DAY", help="Keep this day and later ones.")
    ] = None,
    customer: Annotated[bool, typer.Option("--customer", help="Erase a customer's name from the invoices.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Erase a meter's readings and figures for good, from all that the project keeps or has published."""
    from heat_rollups.defs.erasure import erase_from_dagster
    from heat_rollups.pipeline.graph import Pipeline
    from heat_rollups.pipeline.operate.erasure.forget import Erasure, subject_of

    project = Pipeline.open()
    if customer:
        _forget_customer(project, key, before, yes)
        return
    what = f"{key} before {before}" if before else key
    with _without_serve(project.root):
        erasure = Erasure(project, subject_of(project, key, before))
        if not erasure.is_known:
            raise UserError(f"the project has nothing of {what}; check the key's spelling and letter case")
        _list(f"Forgetting {what} removes, for good:", erasure.describe())
        if before:
            say(f"The meter will then count from its first reading on or after {before}.")
        say("Other meters' figures stay as they are, apart from outage estimates, which follow the fleet's load.")
        _confirm(yes)
        with Bars() as bars:
            outcome = erasure.run(partial(erase_from_dagster, project), bars.watch)
    say(f"Forgot {what}. Its readings from before {before or 'now'} are kept out if they come again.")
    _list("Not reached, and yours to erase:", outcome.out_of_reach)
    if outcome.unbuilt:
        failed = (f"{name}: {why}" for name, why in outcome.unbuilt.items())
        _list("The meter's rows are gone from these too, but they could not be rebuilt:", failed)


def _forget_customer(project: "Pipeline", name: str, before: date | None, yes: bool) -> None:
    from heat_rollups.pipeline.operate.erasure.customers import count_lines, forget_customer
    from heat_rollups.pipeline.project.forgotten import forgotten

    if before:
        raise UserError("a customer's name goes whole; leave out --before")
    erased, lines = forgotten(project.store), count_lines(project, name)
    if not lines and not (erased.customers and erased.hash(name) in erased.customers):
        raise UserError(f"no invoice names {name}; check the spelling and letter case")
    say(f"Forgetting {name} takes the name and the tenancy's other cells out of {counted(lines, 'invoice line')}.")
    _confirm(yes)
    pseudonym, errors = forget_customer(project, name)
    say(f"Forgot {name}, who is {pseudonym} from now on. Write that in place of the name in tenancies.csv.")
    say("Not reached, and yours to erase: backups, exports, and folders that are no longer published to.")
    raise_failures("the name is erased from the store, but not from all that is published", errors)


def _confirm(yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise UserError("nothing was changed; add --yes to erase this")
    if not yes and not typer.confirm("Erase it?", err=True):
        raise UserError("nothing was changed")


def _list(headline: str, lines: Iterable[str]) -> None:
    say(headline + "".join(f"\n  - {line}" for line in lines))


@contextmanager
def _without_serve(root: Path) -> Iterator[None]:
    """Keep `serve` from running, since a run could write the key into Dagster's history after it was searched."""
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
