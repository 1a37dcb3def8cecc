"""Stretches of time. Instants are nanoseconds since 1970-01-01 UTC."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

SECOND = 1_000_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


class Span(NamedTuple):
    """A span is the time from `start`, which is inclusive, to `end`, which is exclusive."""

    start: int
    end: int

    def clip(self, other: "Span") -> "Span":
        """Return the part that is also in `other`, which may be empty."""
        start = max(self.start, other.start)
        return Span(start, max(start, min(self.end, other.end)))

    @property
    def empty(self) -> bool:
        return self.end <= self.start


ALWAYS = Span(-(2**62), 2**62)


def join_spans(spans: Iterable[Span]) -> list[Span]:
    """Return the fewest spans that cover the same time, in order."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start <= joined[-1].end:
            joined[-1] = Span(joined[-1].start, max(joined[-1].end, span.end))
        elif not span.empty:
            joined.append(span)
    return joined


def subtract_spans(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    """Return what is left of `spans` outside `holes`, joined and in order."""
    left: list[Span] = []
    cuts = join_spans(holes)
    for start, end in join_spans(spans):
        for index in range(bisect_right(cuts, start, key=lambda hole: hole.end), len(cuts)):
            if cuts[index].start >= end:
                break
            left.append(Span(start, cuts[index].start))
            start = cuts[index].end
        left.append(Span(start, end))
    return [span for span in left if not span.empty]


def intersect_spans(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    return subtract_spans(spans, subtract_spans([ALWAYS], others))
