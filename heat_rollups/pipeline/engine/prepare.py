"""Taking in what has changed outside the store, before anything asks what is due."""

from collections.abc import Sequence

from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step


def prepare(steps: Sequence[Step]) -> None:
    """For callers that must not go on unprepared."""
    for error in try_to_prepare(steps).values():
        raise error


def try_to_prepare(steps: Sequence[Step]) -> dict[str, UserError]:
    """Do the chores that concern `steps`, and send what a crash has left in their outboxes. Returns what failed."""
    own = {name: chore for step in steps for name, chore in step.chores.items()}
    ancestors = (source for step in steps for source in step.ancestors())
    inherited = {name: chore for source in ancestors for name, chore in source.dependants_chores.items()}
    errors = {}
    for name, chore in [*own.items(), *inherited.items(), *((step.name, step.outbox) for step in steps)]:
        try:
            chore()
        except UserError as error:
            errors[name] = error
    return errors
