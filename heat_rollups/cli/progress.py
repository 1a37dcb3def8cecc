"""This module writes messages and progress bars to standard error."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from heat_rollups.core.time.spans import Span, intersect_spans
from heat_rollups.errors import UserError

if TYPE_CHECKING:
    from heat_rollups.pipeline.engine.step import Step


def say(message: object) -> None:
    print(message, file=sys.stderr)


def raise_failures(headline: str, failures: Mapping[Any, object]) -> None:
    if failures:
        raise UserError(headline + ":" + "".join(f"\n  {name}: {why}" for name, why in failures.items()))


class Bars:
    """These progress bars are shown only on a terminal, and vanish when the work is done."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._progress = Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
        )

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def count(self, label: str, total: int) -> Callable[[int], None]:
        """Add a bar, and return what advances it."""
        from rich.markup import escape

        task = self._progress.add_task(escape(label), total=total)
        return lambda amount: self._progress.advance(task, amount)

    def watch(self, step: "Step", spans: Sequence[Span]) -> Callable[[Span], None]:
        passes = 1 + len(step.internal_inputs)
        advance = self.count(step.name, passes * _length(spans))
        return lambda done: advance(_length(intersect_spans([done], spans)))


def _length(spans: Sequence[Span]) -> int:
    return sum(span.end - span.start for span in spans)
