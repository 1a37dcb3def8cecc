"""This module withdraws partitions that should never have existed, together with all that was built from them."""

from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.step import Dependants, Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View


class Withdrawal(Note):
    """This note dates the latest withdrawal, for whatever keeps a picture of the partitions outside the store."""

    kind = "withdrawal"
    after_revision: int


def kept_spans(view: View, step: Step) -> list[Span]:
    """Return the spans that must not be withdrawn from a step, for its own sake or that of a step built from it."""
    return join_spans(span for each in (step, *step.descendants()) for span in each.must_keep(view))


def withdraw(edit: Edit, step: Step, span: Span, incomplete: Span | None = None) -> None:
    """Remove a step's partitions that overlap `span`, and those that its dependants can then no longer have.

    `incomplete` includes `span`, and the partitions that stay but are no longer complete.
    """
    incomplete = incomplete or span
    edit.keep(Withdrawal(after_revision=edit.base))
    failures.record_in(edit, step, {span: None})
    if stored := edit.partitions(step.name, span):
        step.remove(edit, stored)
    for dependant in step.dependants:
        withdraw(edit, dependant, incomplete if dependant.needs_complete else span, incomplete)
    on_record = edit.get(Dependants, step.name) or Dependants()
    for name in set(on_record.names) - {dependant.name for dependant in step.dependants}:
        edit.remove(name, incomplete)  # out of the graph just now, for a typing error say
