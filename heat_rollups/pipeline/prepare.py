"""Taking in what has changed outside the store, before anything asks what is due."""

from collections.abc import Callable, Sequence
from functools import partial

from heat_rollups.errors import UserError
from heat_rollups.pipeline.corrections import adopt_corrections
from heat_rollups.pipeline.pull import find_start
from heat_rollups.pipeline.push import cover_start
from heat_rollups.pipeline.raw import RawStep
from heat_rollups.pipeline.step import Step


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
        if step.inputs:
            chores["corrections"] = partial(adopt_corrections, step.project)
    errors = {}
    for name, chore in chores.items():
        try:
            chore()
        except UserError as error:
            errors[name] = error
    return errors
