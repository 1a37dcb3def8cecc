"""Building a step. A schedule, a sensor, a backfill and the command line all come through here."""

from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.engine.gate import NotReady, frozen
from heat_rollups.pipeline.engine.step import NOTHING, Advance, Step, Wait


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
