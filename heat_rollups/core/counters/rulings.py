"""This module finds what a person's rulings say of a stretch of one meter's time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from heat_rollups.core.counters.records import CounterSpan, Form, Kind, Ruled
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import HOUR, Span


def rulings_on(rulings: Sequence[Correction], kind: str, start: int, end: int) -> list[Correction]:
    """Return the rulings of one kind that touch the time after `start` up to `end`, in order of time."""
    touching = (each for each in rulings if each.kind == kind and each.start <= end and each.end > start + 1)
    return sorted(touching, key=lambda each: each.start)


def is_accepted(rulings: Sequence[Correction], start: int, end: int) -> bool:
    """Return whether a `real` line releases a whole lasting state. A shorter range releases only its own hours."""
    lines = rulings_on(rulings, "real", start - 1, end)
    return any(not each.is_range or (each.start <= start + HOUR and each.end >= end) for each in lines)


def used_across(swaps: Sequence[Correction], before: float, after: float) -> float:
    """Return the use between two readings by the swaps' registers. One swap may be spread over several lines."""
    closes = [each.old_close for each in swaps if each.old_close is not None]
    opens = [each.new_open for each in swaps if each.new_open is not None]
    on_old, on_new = closes[0] - before if closes else 0.0, after - opens[-1] if opens else 0.0
    in_between = (close - opening for opening, close in zip(opens[:-1], closes[1:], strict=False))
    return sum(max(used, 0.0) for used in (on_old, *in_between, on_new))


def ruled_ranges(rulings: Sequence[Correction], hours: Span) -> Iterator[CounterSpan]:
    """Yield the part in these hours of each accepted or estimated range. An estimate is shared evenly."""
    for ruling in (each for each in rulings if each.is_range):
        if not (part := ruling.span.clip(hours)).empty:
            kind = Kind.ESTIMATE if ruling.kind == "estimate" else Kind.ACCEPTED
            hourly = (ruling.value or 0.0) * HOUR / (ruling.end - ruling.start)
            yield CounterSpan(*part, kind, Form.MARK, counted=hourly)


def cut_at_estimates(gap: CounterSpan, rulings: Sequence[Correction]) -> list[CounterSpan]:
    """Cut a gap at the edges of agreed estimates. The pieces without one share the rest of the rise."""
    estimates = [each for each in rulings if each.kind == "estimate" and each.start < gap.end and each.end > gap.start]
    if not estimates or gap.form != Form.GAP or gap.doubt:
        return [gap]
    inner = {edge for each in estimates for edge in each.span if gap.start < edge < gap.end}
    agreed = {piece: _agreed_for(*piece, estimates) for piece in pairwise(sorted({gap.start, *inner, gap.end}))}
    rest_took = sum(end - start for (start, end), quantity in agreed.items() if quantity is None)
    if not rest_took:
        return [gap]
    left, pieces = gap.counted, list[CounterSpan]()
    rest = max(left - sum(filter(None, agreed.values())), 0.0)
    for (start, end), quantity in agreed.items():
        is_last = end == gap.end
        used = left if is_last else min(rest * (end - start) / rest_took if quantity is None else quantity, left)
        register = pieces[-1].close if pieces else gap.open
        piece = gap._replace(start=start, end=end, open=register, counted=used)
        piece = piece if is_last or register < 0 else piece._replace(close=register + used)
        piece = piece._replace(at=start, readings=0) if pieces else piece
        pieces.append(piece if quantity is None or gap.ruled else piece._replace(ruled=Ruled.ESTIMATE))
        left -= used
    return pieces


def _agreed_for(start: int, end: int, estimates: Sequence[Correction]) -> float | None:
    covering = (each for each in estimates if each.start <= start and end <= each.end)
    return next(((each.value or 0.0) * (end - start) / (each.end - each.start) for each in covering), None)
