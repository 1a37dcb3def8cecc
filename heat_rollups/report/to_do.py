"""This module makes the report's opening tables: the held meters, and the closed months that have moved."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import concat, texts, values
from heat_rollups.core.tiers.charges import sum_by_meter
from heat_rollups.core.time.spans import join_spans
from heat_rollups.core.words import and_more, counted
from heat_rollups.pipeline.billing.answers import Answer, Answers
from heat_rollups.pipeline.billing.holds import Hold
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.report import labels
from heat_rollups.report.columns import Column, Table, counter_column, instants, meter_column, ranges
from heat_rollups.report.scope import Scope

_SPANS_NAMED = 3


def notices(scope: Scope) -> Iterator[str]:
    """Yield a sentence for each trouble that bears on every meter."""
    if not scope.has_figures:
        yield "There are no figures for these days. `heat-rollups status` shows what has been built."
    for reason in dict.fromkeys(hold.reason for hold in scope.waiting):
        spans = join_spans(hold.span for hold in scope.waiting if hold.reason == reason)
        days = ", ".join(map(scope.project.show_span, spans[:_SPANS_NAMED])) + and_more(spans, _SPANS_NAMED)
        yield f"{days}: {reason}."


def review_table(scope: Scope, answer_at: Callable[[Hold], str] | None = None) -> Table:
    """Return the rows of `heat-rollups review`. With `answer_at`, each links to the desk in place of its answers."""
    holds = scope.holds
    since, until = (np.array([getattr(hold, end) for hold in holds], np.int64) for end in ("since", "until"))
    counters = [hold.counter or scope.counters[0] for hold in holds] if scope.counters else None
    ends = [
        "goes on" if hold.ongoing else f"to {end}" for hold, end in zip(holds, scope.show_times(until), strict=True)
    ]
    if answer_at:
        offers, about = [[{"href": answer_at(hold)}] for hold in holds], "The largest stake comes first."
    else:
        answers = Answers(scope.daily, holds)
        offers = [list(map(_offer, answers.to(hold))) for hold in holds]
        about = f"Answer each at `heat-rollups desk`, or add the line that is true to {CORRECTIONS_FILE}."
        about += " {}: `{}`.".format(*preparation) if (preparation := answers.preparation()) else ""
    columns = [
        meter_column(scope, scope.places([hold.key for hold in holds])),
        Column("Why", [labels.sentence(hold.reason) for hold in holds], "prose"),
        Column("Since", scope.show_times(since), "link", notes=ends),
        Column("At stake", [hold.stake for hold in holds], "number", counters=counters),
        Column("What to do", offers, "answers"),
    ]
    if not holds:
        about = "A month is final once it has ended, its days are built and each meter has been read after it."
    return Table("review", _headline(scope), about, columns, ranges=ranges(scope, since, until))


def moved_table(scope: Scope) -> Table | None:
    rows, daily = scope.moved, scope.daily
    if not rows.num_rows:
        return None
    rows = rows.take(np.argsort(-np.abs(values(rows, f"{scope.counters[0]}_difference")), kind="stable"))
    months = scope.show_times(instants(rows, "time"), "M")
    columns, totals = [meter_column(scope, scope.places(rows.column(1))), Column("Month", months, "time")], []
    for name in scope.counters:
        difference = values(rows, f"{name}_difference")
        if np.nan_to_num(difference).any():
            totals.append(labels.amount(daily, name, np.nansum(difference), "+"))
            invoiced, now = values(rows, f"{name}_invoiced"), _due_now(scope, rows, name)
            columns.append(counter_column(scope, "Invoiced", name, invoiced))
            if not np.allclose(carried := now - invoiced - difference, 0, atol=1e-6):
                columns.append(counter_column(scope, "Carried since", name, carried, "change"))
            columns.append(counter_column(scope, "Now", name, now))
            columns.append(counter_column(scope, "To carry forward", name, difference, "change"))
    moved = sorted(set(months))
    subject = f"{counted(len(moved), 'closed month')} {'have' if moved[1:] else 'has'} moved"
    about = f"The figures of {', '.join(moved)} differ from what was invoiced. The next close takes that up."
    return Table("moved", f"{subject}: {' and '.join(totals)} to carry forward", about, columns)


def _due_now(scope: Scope, rows: pa.Table, counter: str) -> np.ndarray:
    """Return what each row's month would invoice today: nothing that is held, and any estimate that still stands."""
    due, starts = np.zeros(rows.num_rows), instants(rows, "time")
    for month in (month for month in scope.ledger.closed if month.start in starts):
        charges, own = concat(scope.ledger.versions(month, counter)[1:]), starts == month.start
        due[own] = sum_by_meter(charges, values(charges, "amount"), texts(rows, scope.daily.key_column).filter(own))
    return due


def _headline(scope: Scope) -> str:
    if not (scope.holds or scope.has_figures):
        return "Nothing to review in these days"
    if not scope.holds:
        return "Some days are not ready" if scope.waiting else "No meter is held"
    headline = f"{counted(len({hold.key for hold in scope.holds}), 'meter')} cannot be invoiced yet"
    stakes = {name: np.nansum([hold.stake for hold in scope.holds if hold.counter == name]) for name in scope.counters}
    amounts = [labels.amount(scope.daily, name, stake) for name, stake in stakes.items() if stake]
    return f"{headline}, with {' and '.join(amounts)} at stake" if amounts else headline


def _offer(answer: Answer) -> dict[str, str]:
    return {"label": answer.label, "line": answer.line}
