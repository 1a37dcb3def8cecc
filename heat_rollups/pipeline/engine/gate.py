"""This module decides which partitions a step may build, and which of them are due."""

from collections.abc import Sequence

from heat_rollups.core.time.spans import ALWAYS, HOUR, Span, intersect_spans, join_spans, subtract_spans
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.failures import failing, failing_spans
from heat_rollups.pipeline.engine.step import Step, Wait
from heat_rollups.store.manifest import IS_COMPLETE, IS_OPEN, IS_STALE, partitions
from heat_rollups.store.view import Condition, View

_NAMED_AT_MOST = 30


class NotReady(UserError):
    def __init__(self, step: Step, waits: Sequence[Wait]) -> None:
        is_own = all(wait.step is step for wait in waits)
        super().__init__(
            f"cannot build {describe(waits)}" if is_own else f"{step.name} is waiting for {describe(waits)}"
        )
        self.waits = waits


def describe(waits: Sequence[Wait]) -> str:
    return "; ".join(map(str, waits[:_NAMED_AT_MOST])) + and_more(waits, _NAMED_AT_MOST)


def ready(view: View, step: Step, spans: Sequence[Span], *, foresee: bool = False) -> list[Span]:
    """Return the parts of `spans` that pass the gate."""
    if not spans:
        return []
    extent = Span(spans[0].start, spans[-1].end)
    found = step.waits(view, extent, foresee=foresee)
    held = (Span(wait.span.start, extent.end) if wait.onward else wait.span for wait in found)
    return subtract_spans(spans, [step.project.calendar.cover(step.grain, span) for span in held])


def unsealed(view: View, step: Step, span: Span) -> Span:
    return span.clip(Span(step.sealed_until(view), ALWAYS.end))


def pending(view: View, step: Step, span: Span) -> list[Span]:
    """Return the partitions in `span` that are missing, stale or failing, or whose recipe the step adopts."""
    span = unsealed(view, step, span)
    missing = subtract_spans([span], view.spans(step.name, span))
    digests = step.recipes.adopted()
    adopted = view.spans(step.name, span, partitions.c.settings.in_(digests)) if digests else []
    return join_spans(missing + view.spans(step.name, span, IS_STALE) + failing_spans(view, step, span) + adopted)


def outdated(view: View, step: Step, span: Span = ALWAYS) -> list[Span]:
    """Return the complete partitions that another recipe built, and that only a backfill brings to today's."""
    span = span.clip(Span(step.backfills_from(view), ALWAYS.end))
    is_older = partitions.c.settings.not_in([*step.recipes.current(), *step.recipes.adopted()])
    found = view.spans(step.name, span, is_older, ~IS_OPEN)
    return join_spans(found + [old for source in step.internal_inputs for old in outdated(view, source, span)])


def unrepeatable(view: View, step: Step, span: Span, *conditions: Condition) -> list[Span]:
    """Return the complete partitions whose recipe the step cannot repeat, as when other rules built them."""
    older = view.partitions(step.name, span, step.recipes.is_older, IS_COMPLETE, *conditions)
    lost = {digest for digest in {part.settings for part in older} if not step.recipes.can_repeat(digest)}
    return join_spans(partition.span for partition in older if partition.settings in lost)


def frozen(view: View, step: Step, span: Span) -> list[Span]:
    """Return the stale or failing partitions whose recipe cannot be repeated, so that they wait for a backfill."""
    found = unrepeatable(view, step, span, IS_STALE)
    found += [old for each in failing_spans(view, step, span) for old in unrepeatable(view, step, each)]
    return join_spans(found + [old for source in step.internal_inputs for old in frozen(view, source, span)])


def expected(step: Step, now: int) -> Span:
    """Return the span of partitions that could be complete by `now`. Without a source, it ends with the readings."""
    start, end = step.project.lifetime().start, min(now, step.readings_end(now))
    return Span(start, max(start, step.project.calendar.floor(step.grain, end)))


def wanted(step: Step, horizon: int) -> list[Span]:
    """Return the partitions that begin before `horizon` and need building, whether or not they can be built yet."""
    project, store = step.project, step.project.store
    lifetime = project.lifetime()
    span = lifetime.clip(Span(lifetime.start, project.calendar.ceil(step.grain, horizon)))
    found = pending(store, step, span)
    if not step.inputs:  # nothing else marks its open partitions stale
        found += store.spans(step.name, span, IS_OPEN, partitions.c.through < horizon)
    for source in step.internal_inputs:
        unbuilt = ready(store, source, pending(store, source, lifetime))
        # Readings in an hour that is still open complete the hour before it.
        open_hours = subtract_spans(unbuilt, ready(store, step, intersect_spans(unbuilt, [span]), foresee=True))
        before = [Span(min(hour.start, span.end) - HOUR, min(hour.start, span.end)) for hour in open_hours]
        found += intersect_spans(unbuilt + before, [span])
    return join_spans(found)


def due(step: Step, *, patient: bool = True) -> list[Span]:
    """Return the partitions to build now. With `patient`, each waits for its offset, and for a while after failing."""
    project, store, now = step.project, step.project.store, step.project.clock()
    spans = wanted(step, step.horizon(now) if patient else now)
    held = frozen(store, step, project.lifetime())
    if patient:
        for failed in (step, *step.internal_inputs):
            held += [project.calendar.cover(step.grain, each.span) for each in failing(failed) if each.retry_at > now]
    return ready(store, step, subtract_spans(spans, held), foresee=True)


def unfinished(view: View, step: Step, span: Span, complete: bool) -> list[Wait]:
    """Return a wait for the partitions in `span` that are missing or, if they must be `complete`, still open."""
    span = step.project.calendar.cover(step.grain, span)
    found = [Wait(step, hole, "missing") for hole in subtract_spans([span], view.spans(step.name, span))]
    if complete:
        found += [Wait(step, hours, "not complete") for hours in view.spans(step.name, span, IS_OPEN)]
    return sorted(found, key=lambda wait: wait.span)
