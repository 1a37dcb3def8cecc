"""Building everything that is due, without Dagster."""

from collections.abc import Callable, Sequence

from heat_rollups.core.time.spans import ALWAYS, Span, intersect_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.engine.gate import NotReady, due
from heat_rollups.pipeline.engine.prepare import try_to_prepare
from heat_rollups.pipeline.engine.step import Advance, Step

Watch = Callable[[Step, Sequence[Span]], Advance]


def unwatched(step: Step, spans: Sequence[Span]) -> Advance:
    return lambda span: None


def catch_up(
    steps: Sequence[Step], *, patient: bool = False, within: Span = ALWAYS, watch: Watch = unwatched
) -> dict[str, UserError]:
    """Build what each step is due to, in order. One that fails stops only its dependants; returns the errors."""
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
