"""This module records which partitions keep failing, why, and when to try them again."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from heat_rollups.core.time.spans import HOUR, SECOND, Span, intersect_spans, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View

_FIRST_WAIT = 30 * SECOND
_LONGEST_WAIT = HOUR


class Failure(NamedTuple):
    start: int
    end: int
    tries: int
    at: int
    message: str

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def retry_at(self) -> int:
        return self.at + min(_FIRST_WAIT * 2 ** min(self.tries - 1, 20), _LONGEST_WAIT)


class Failures(Note):
    """This note lists the spans that a step has failed to build, and is kept under the step's name."""

    kind = "failures"
    failures: list[Failure]


def failing(step: Step, view: View | None = None) -> list[Failure]:
    found = (view or step.project.store).get(Failures, step.name)
    return found.failures if found else []


def failing_spans(view: View, step: Step, span: Span) -> list[Span]:
    return intersect_spans((each.span for each in failing(step, view)), [span])


@contextmanager
def recorded(step: Step, span: Span, *, clear: bool = True) -> Iterator[None]:
    """Record an error in the block as a failure of `span`. With `clear`, success forgets the span's failures."""
    try:
        yield
    except Exception as error:
        record(step, span, error)
        raise
    if clear:
        record(step, span, None)


def record(step: Step, span: Span, error: Exception | None) -> None:
    """Record that building `span` has failed, or forget its failures if `error` is None."""
    with suppress(UserError):  # a full disk must not hide the error that it caused
        step.project.store.change(lambda edit: record_in(edit, step, {span: error}))


def record_in(edit: Edit, step: Step, errors: Mapping[Span, Exception | None]) -> None:
    """Record failures and successes within an edit. It does not see its own writes, so pass them all in one call."""
    before = failing(step, edit)
    after = [old._replace(start=start, end=end) for old in before for start, end in subtract_spans([old.span], errors)]
    for span, error in errors.items():
        if error is not None:
            tries = max((old.tries for old in before if not old.span.clip(span).empty), default=0)
            after.append(Failure(span.start, span.end, tries + 1, step.project.clock(), str(error) or repr(error)))
    if after and after != before:
        edit.keep(Failures(failures=sorted(after)), step.name)
    elif before and not after:
        edit.drop(Failures, step.name)
