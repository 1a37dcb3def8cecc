"""What a step may build, and what it is due to."""

from collections.abc import Sequence
from typing import NamedTuple

from heat_rollups.core.time.spans import ALWAYS, HOUR, Span, intersect_spans, join_spans, subtract_spans
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.failures import failing, failing_spans
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.manifest import IS_OPEN, IS_STALE, partitions
from heat_rollups.store.view import View

_NAMED_AT_MOST = 30


class Wait(NamedTuple):
    """Partitions that hold a step back."""

    step: Step
    span: Span
    reason: str

    def __str__(self) -> str:
        return f"{self.step.name} {self.step.project.show_span(self.span)} ({self.reason})"


class NotReady(UserError):
    def __init__(self, step: Step, waits: Sequence[Wait]) -> None:
        super().__init__(f"{step.name} is waiting for {describe(waits)}")
        self.waits = waits


def describe(waits: Sequence[Wait]) -> str:
    return "; ".join(map(str, waits[:_NAMED_AT_MOST])) + and_more(waits, _NAMED_AT_MOST)


def waits(view: View, step: Step, span: Span, *, foresee: bool = False) -> list[Wait]:
    """The gate: what keeps partitions in `span` from being built.

    With `foresee`, internal inputs count as built wherever they can be, since building the step sees to them first.
    """
    if isinstance(step, RawStep):
        return [] if step.pulled else _unfinished(view, step, span, complete=True)
    found = [Wait(step.inputs[0], unfit, why) for unfit, why in step.unfit_inputs(view, span)]
    for source in step.inputs:
        if foresee and source.internal:
            found += [wait for raw in source.inputs for wait in _unfinished(view, raw, span, step.needs_complete)]
        else:
            found += _unfinished(view, source, span, step.needs_complete)
    # A tier made straight from raw may use what has landed, even if the source has more by now.
    if all(isinstance(source, RawStep) or source.internal for source in step.inputs):
        must_be_current = [] if foresee else list(step.internal_inputs)
    else:
        must_be_current = step.ancestors()
    for source in must_be_current:
        found += [Wait(source, stale, "stale") for stale in view.spans(source.name, span, IS_STALE)]
    return found


def ready(view: View, step: Step, spans: Sequence[Span], *, foresee: bool = False) -> list[Span]:
    """The parts of `spans` that pass the gate."""
    if not spans:
        return []
    calendar = step.project.calendar
    extent = Span(spans[0].start, spans[-1].end)
    held = [calendar.cover(step.grain, wait.span) for wait in waits(view, step, extent, foresee=foresee)]
    if step.needs_history:
        held += [Span(hole.start, extent.end) for hole in _holes_in_history(view, step, extent.end)[:1]]
    return subtract_spans(spans, held)


def pending(view: View, step: Step, span: Span) -> list[Span]:
    """The partitions in `span` that are missing, stale or failing, or whose settings the step adopts."""
    missing = subtract_spans([span], view.spans(step.name, span))
    adopted = view.spans(step.name, span, partitions.c.settings.in_(hashes)) if (hashes := step.adopted()) else []
    return join_spans(missing + view.spans(step.name, span, IS_STALE) + failing_spans(view, step, span) + adopted)


def outdated(view: View, step: Step, span: Span = ALWAYS) -> list[Span]:
    """The complete partitions that other settings built. Only a backfill brings them to today's."""
    if isinstance(step, RawStep):
        return []
    found = view.spans(step.name, span, partitions.c.settings.not_in([step.settings_hash, *step.adopted()]), ~IS_OPEN)
    return join_spans(found + [old for source in step.internal_inputs for old in outdated(view, source, span)])


def frozen(view: View, step: Step, span: Span) -> list[Span]:
    """The stale or failing partitions whose settings the step cannot repeat, so that they wait for a backfill."""
    if isinstance(step, RawStep):
        return []
    is_older = partitions.c.settings != step.settings_hash
    older = view.partitions(step.name, span, IS_STALE, is_older)
    older += [part for each in failing_spans(view, step, span) for part in view.partitions(step.name, each, is_older)]
    lost = {digest for digest in {part.settings for part in older} if not step.can_repeat(step.settings_for(digest))}
    return join_spans(partition.span for partition in older if partition.settings in lost)


def expected(step: Step, now: int) -> Span:
    """The whole partitions that could be complete by `now`. Without a source, they end where the readings do."""
    project = step.project
    start, end = project.lifetime().start, now
    for raw in (step, *step.ancestors()):
        if isinstance(raw, RawStep) and not raw.pulled:
            latest = project.store.last(raw.name, ALWAYS, ~IS_OPEN)
            end = min(end, latest.end if latest else start)
        elif isinstance(raw, RawStep):
            end = min(end, raw.horizon(now))
    return Span(start, max(start, project.calendar.floor(step.grain, end)))


def wanted(step: Step, horizon: int) -> list[Span]:
    """The partitions that begin before `horizon` and need building, whether or not they can be built yet."""
    project, store = step.project, step.project.store
    lifetime = project.lifetime()
    span = lifetime.clip(Span(lifetime.start, project.calendar.ceil(step.grain, horizon)))
    found = pending(store, step, span)
    if isinstance(step, RawStep):
        found += store.spans(step.name, span, IS_OPEN, partitions.c.through < horizon)
    for source in step.internal_inputs:
        unbuilt = ready(store, source, pending(store, source, lifetime))
        # Readings in an hour that is still open settle the hour before it.
        open_hours = subtract_spans(unbuilt, ready(store, step, intersect_spans(unbuilt, [span]), foresee=True))
        before = [Span(min(hour.start, span.end) - HOUR, min(hour.start, span.end)) for hour in open_hours]
        found += intersect_spans(unbuilt + before, [span])
    return join_spans(found)


def due(step: Step, *, patient: bool = True) -> list[Span]:
    """What to build now. If `patient`, nothing before its offset has passed, nor too soon after it failed."""
    project, store, now = step.project, step.project.store, step.project.clock()
    if isinstance(step, RawStep) and not step.pulled:
        return []
    spans = wanted(step, step.horizon(now) if patient else now)
    held = frozen(store, step, project.lifetime())
    if patient:
        for failed in (step, *step.internal_inputs):
            held += [project.calendar.cover(step.grain, each.span) for each in failing(failed) if each.retry_at > now]
    return ready(store, step, subtract_spans(spans, held), foresee=True)


def _holes_in_history(view: View, step: Step, end: int) -> list[Span]:
    """Partitions before `end` that are neither built nor possible to build."""
    history = Span(step.project.lifetime().start, end)
    unbuilt = subtract_spans([history], view.spans(step.name, history))
    blocked = (wait.span for span in unbuilt for wait in waits(view, step, span))
    return join_spans(step.project.calendar.cover(step.grain, span) for span in blocked)


def _unfinished(view: View, step: Step, span: Span, complete: bool) -> list[Wait]:
    span = step.project.calendar.cover(step.grain, span)
    found = [Wait(step, hole, "missing") for hole in subtract_spans([span], view.spans(step.name, span))]
    if complete:
        found += [Wait(step, hours, "not complete") for hours in view.spans(step.name, span, IS_OPEN)]
    return sorted(found, key=lambda wait: wait.span)
