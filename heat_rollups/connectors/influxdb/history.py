"""Where a source's history begins, found with a few small queries however long that history is."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from heat_rollups.core.readings.strays import LONG_GAP, Stretch, first_believed
from heat_rollups.core.time.spans import ALWAYS, Span

_MOST_COUNTED = 100_000


class Times(Protocol):
    def __call__(self, span: Span, limit: int, *, backwards: bool = False) -> list[int]:
        """The times of the first readings in `span`, or of the last ones."""


class Beginning(NamedTuple):
    reading: int | None  # the first that is believed
    stray: int | None  # the first of all, if that is not believed


def find_beginning(times: Times, oldest: int) -> Beginning:
    """Readings that end before `oldest` are strays even if nothing has come after them yet."""
    spans = list(_without_long_gaps(times))
    recent = [span for span in spans if span.end > oldest]
    first = recent[0].start if recent else None
    if len(recent) > 1:
        first = first_believed(_counted(times, recent), oldest) or first
    return Beginning(first, spans[0].start if spans and spans[0].start != first else None)


def _without_long_gaps(times: Times) -> Iterator[Span]:
    # Without a lower bound, some versions leave out everything before 1970, and so should we.
    end = 0
    while first := times(Span(end, ALWAYS.end), 1):
        end = first[0] + 1
        while last := times(Span(end, min(end - 1 + LONG_GAP, ALWAYS.end)), 1, backwards=True):
            end = last[0] + 1
        yield Span(first[0], end)


def _counted(times: Times, spans: list[Span]) -> list[Stretch]:
    """Of the last span, it only matters whether its readings outnumber the others."""
    counts = [len(times(span, _MOST_COUNTED)) for span in spans[:-1]]
    counts.append(len(times(spans[-1], sum(counts) + 1)))
    return [Stretch(span.start, span.end - 1, count) for span, count in zip(spans, counts, strict=True)]
