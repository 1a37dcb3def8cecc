"""A gap of which a person has estimated a part. The rest of it counts the rest of the register's rise."""

from collections.abc import Sequence
from itertools import pairwise

from heat_rollups.core.counters.records import CounterSpan, Form, Ruled
from heat_rollups.core.readings.corrections import Correction


def cut_at_estimates(gap: CounterSpan, rulings: Sequence[Correction]) -> list[CounterSpan]:
    """The span in pieces that are each wholly agreed or not at all. A withdrawn gap takes its pieces with it."""
    estimates = [each for each in rulings if each.kind == "estimate" and each.start < gap.end and each.end > gap.start]
    if not estimates or gap.form not in (Form.GAP, Form.WITHDRAWN) or gap.doubt:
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
        piece = piece if is_last else piece._replace(close=register + used)
        piece = piece._replace(at=start, readings=0) if pieces else piece
        pieces.append(piece if quantity is None or gap.ruled else piece._replace(ruled=Ruled.ESTIMATE))
        left -= used
    return pieces


def _agreed_for(start: int, end: int, estimates: Sequence[Correction]) -> float | None:
    covering = (each for each in estimates if each.start <= start and end <= each.end)
    return next(((each.value or 0.0) * (end - start) / (each.end - each.start) for each in covering), None)
