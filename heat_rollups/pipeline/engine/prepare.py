"""Taking in what has changed outside the store, before anything asks what is due."""

from collections.abc import Callable, Sequence
from functools import partial

from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import adopt_corrections
from heat_rollups.pipeline.intake.pull import find_start
from heat_rollups.pipeline.intake.push import cover_start
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps.scan import ScanStep


def prepare(steps: Sequence[Step]) -> None:
    """For callers that must not go on unprepared."""
    for error in try_to_prepare(steps).values():
        raise error


def try_to_prepare(steps: Sequence[Step]) -> dict[str, UserError]:
    """Follow the project's start and its corrections, as far as they concern `steps`. Returns what failed.

    A source is asked only if its own raw step is among them.
    """
    chores: dict[str, Callable[[], None]] = {
        step.name: partial(find_start, step) for step in steps if isinstance(step, RawStep) and step.pulled
    }
    for step in steps:
        for raw in (step, *step.ancestors()):
            if isinstance(raw, RawStep) and not raw.pulled:
                chores[raw.name] = partial(cover_start, raw)
        for raw in step.ancestors():
            for scan in (scan for scan in raw.dependants if isinstance(scan, ScanStep)):
                chores[f"corrections of {scan.measurement}"] = partial(adopt_corrections, scan)
    errors = {}
    for name, chore in chores.items():
        try:
            chore()
        except UserError as error:
            errors[name] = error
    return errors
