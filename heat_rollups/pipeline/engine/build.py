"""This module builds one step, or all that is due, for schedules, sensors, backfills and commands alike."""

from collections.abc import Callable, Sequence

from heat_rollups.core.time.spans import ALWAYS, Span, intersect_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.gate import NotReady, due, frozen
from heat_rollups.pipeline.engine.step import NOTHING, Advance, Step, Wait

Watch = Callable[[Step, Sequence[Span]], Advance]


def prepare(steps: Sequence[Step]) -> None:
    """Do what `try_to_prepare` does, and raise the first error."""
    for error in try_to_prepare(steps).values():
        raise error


def try_to_prepare(steps: Sequence[Step]) -> dict[str, UserError]:
    """Do the chores that concern `steps`, send what a crash left in their outboxes, and return the errors by name."""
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


def build(step: Step, span: Span, *, force: bool = False, advance: Advance = lambda span: None) -> None:
    """Bring the partitions of `span` up to date, and any of the step's others that this changes.

    `force` re-reads and recomputes them, stale or not, under today's recipe. Partitions that the gate holds back
    raise NotReady, after the rest have been built. Sealed ones are left as they are.
    `advance` is told of each span that is done.
    """
    span = step.project.calendar.cover(step.grain, span)
    forced = span.clip(Span(step.backfills_from(step.project.store), span.end)) if force else NOTHING
    left = [part.clip(span) for part in step.fill(span, forced, advance)]
    # What a later step has to send may have waited for this one, even if no row has changed.
    for sender in (step, *step.descendants()):
        sender.outbox()
    if held := [wait for part in left if not part.empty for wait in _explain(step, part)]:
        raise NotReady(step, held)


def _explain(step: Step, span: Span) -> list[Wait]:
    store = step.project.store
    return (
        step.waits(store, span, foresee=True)
        or [Wait(step, old, "built under other settings or rules; run a backfill") for old in frozen(store, step, span)]
        or step.waits(store, span)
    )


def unwatched(step: Step, spans: Sequence[Span]) -> Advance:
    return lambda span: None


def catch_up(
    steps: Sequence[Step], *, patient: bool = False, within: Span = ALWAYS, watch: Watch = unwatched
) -> dict[str, UserError]:
    """Build what is due of each step in order, and return the errors. A failed step stops only its dependants."""
    errors = try_to_prepare(steps)  # after a bad line, building goes on under the corrections adopted before
    for step in steps:
        spans = intersect_spans(due(step, patient=patient), [within])
        advance = watch(step, spans) if spans else unwatched(step, spans)
        for span in spans:
            try:
                build(step, span, advance=advance)
            except NotReady:
                pass  # another writer has changed its inputs, and will see to it
            except UserError as error:
                errors[step.name] = error
                break
    return errors
