"""This module lays out holds and their answers for a terminal, or as a table to save."""

from collections.abc import Iterator, Sequence
from math import isnan, nan

import pyarrow as pa

from heat_rollups.pipeline.billing.answers import RULINGS, Answers
from heat_rollups.pipeline.billing.holds import Hold
from heat_rollups.pipeline.billing.wording import amount
from heat_rollups.pipeline.engine.stored import local_times
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep

_ANSWERED_AT_MOST = 20


def review_table(daily: DailyStep, found: Sequence[Hold], answers: Answers) -> pa.Table:
    """Return a table with a row for each hold, and a column for each kind of answer."""
    given = [{each.kind: each for each in answers.to(hold)} for hold in found]
    offered = [{kind: each.line or each.meaning for kind, each in own.items()} for own in given]

    def text(cells: Iterator[str | None]) -> pa.Array:
        return pa.array(list(cells), pa.string())

    def times(name: str) -> pa.ChunkedArray:
        return local_times(daily, pa.chunked_array([[getattr(hold, name) for hold in found]], pa.int64()))

    columns = {
        daily.key_column: text(hold.key or None for hold in found),
        "counter": text(hold.counter or None for hold in found),
        "stake": pa.array([float(f"{hold.stake:.6g}") for hold in found], pa.float64()),
        "unit": text(_unit(daily, hold) or None for hold in found),
        "since": times("since"),
        "until": times("until"),
        "ongoing": pa.array([hold.ongoing for hold in found], pa.bool_()),
        "cause": text(hold.cause for hold in found),
        "reason": text(hold.reason for hold in found),
    }
    names = {kind: f"{kind}_line" for kind in RULINGS} | {"other": "other_answer"}
    columns |= {name: text(own.get(kind) for own in offered) for kind, name in names.items()}
    estimates = [float(f"{own['estimate'].quantity:.4g}") if "estimate" in own else nan for own in given]
    others = text(" ".join(hold.other_counters) or None for hold in found)
    return pa.table(columns | {"estimate": pa.array(estimates, pa.float64()), "other_counters": others})


def review_cells(daily: DailyStep, hold: Hold) -> list[str]:
    """Return a hold's meter, stake, start, end and reason, as a person reads them."""
    show = daily.project.show
    stake = "" if isnan(hold.stake) else amount(hold.stake, _unit(daily, hold), 4)
    until = "it goes on" if hold.ongoing else show(hold.until)
    return [hold.key or "(every meter)", stake, show(hold.since), until, hold.reason]


def review_lines(daily: DailyStep, found: Sequence[Hold], answers: Answers) -> Iterator[str]:
    """Yield a table of all holds, then the answers to the first few. Each ruling to paste has a line to itself."""
    show = daily.project.show
    rows = [[daily.key_column, "at stake", "since", "until", "reason"]]
    rows += [review_cells(daily, hold) for hold in found]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for key, stake, since, until, reason in rows:
        yield f"{key:<{widths[0]}}  {stake:>{widths[1]}}  {since:<{widths[2]}}  {until:<{widths[3]}}  {reason}"

    answered = [(hold, own) for hold in found[:_ANSWERED_AT_MOST] if (own := answers.to(hold))]
    if not answered:
        return
    yield ""
    if preparation := answers.preparation():
        yield from (f"{preparation[0]}:", preparation[1], "")
    yield f"Add to {CORRECTIONS_FILE} the line that is true:"
    for hold, own in answered:
        yield from ("", f"{hold.key}, since {show(hold.since)}")
        for answer in own:
            yield from filter(None, (f"  {answer.label}", answer.line))
    if len(found) > _ANSWERED_AT_MOST:
        yield from ("", "For the answers to the others, add --key ID, or save them all with --output FILE.")


def _unit(daily: DailyStep, hold: Hold) -> str:
    return daily.config.counters[hold.counter].unit if hold.counter in daily.config.counters else ""
