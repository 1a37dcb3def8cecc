"""The summary is what a manager reads first: the last month's use, its change, and what needs doing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.core.words import counted
from heat_rollups.report import labels
from heat_rollups.report.columns import Table
from heat_rollups.report.months import delivered, months_away
from heat_rollups.report.scope import Scope


class Summary(NamedTuple):
    label: str
    total: str
    remark: str
    before: str  # the name of the month before
    change: str
    total_before: str
    tasks: list[tuple[str, str]]  # the section that each leads to, and its words
    closed: str


def summarise(scope: Scope, review: Table, moved: Table | None, tables: Sequence[Table]) -> Summary | None:
    """Summarise the last month that ends within the report's days, or else the one that they lie in."""
    if not (scope.has_figures and scope.counters):
        return None
    daily, calendar, counter = scope.daily, scope.project.calendar, scope.counters[0]
    inside = max(calendar.floor("month", scope.span.end) - 1, scope.span.start)
    month = calendar.cover("month", Span(inside, inside + 1))
    now, before = (delivered(daily, months_away(daily, month, step), scope.keys) for step in (0, -1))
    totals = [labels.amount(daily, name, now.totals.get(name, 0)) for name in scope.counters]
    is_held = any(not hold.span.clip(month).empty for hold in scope.holds)
    total_before = labels.amount(daily, counter, before.totals[counter]) if before.totals else "It has no figures"
    return Summary(
        label=f"Delivered in {'' if now.is_whole else 'part of '}{now.name}",
        total=totals[0],
        remark=labels.sentence("; ".join([*totals[1:], *["without what is held"] * is_held])),
        before=before.name,
        change=now.change_from(before, counter),
        total_before=total_before + (", in part of the month" if before.totals and not before.is_whole else ""),
        tasks=list(_tasks(scope, month, review, moved, tables)),
        closed=say_closed(scope),
    )


def say_closed(scope: Scope) -> str:
    """Say which months are closed, also outside the report's days."""
    runs = [
        (scope.project.show(run.start)[:7], scope.project.show(run.end - 1)[:7])
        for run in join_spans(scope.ledger.closed)
    ]
    named = ", ".join(" to ".join(dict.fromkeys(run)) for run in runs)
    return f"Closed: {named}." if runs else "No month is closed."


def _tasks(
    scope: Scope, month: Span, review: Table, moved: Table | None, tables: Sequence[Table]
) -> Iterator[tuple[str, str]]:
    if review.size or scope.waiting:
        yield review.name, review.title
    if month.end <= scope.span.end and month not in scope.ledger.closed:
        yield "statement", f"{labels.month(scope.daily, month)} is not closed yet"
    if moved:
        yield moved.name, moved.title
    for leaks in (table for table in tables if table.name == "leaks"):
        yield leaks.name, f"{counted(leaks.size, 'meter')} may have a leak"
