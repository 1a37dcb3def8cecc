"""This module closes a month, which keeps what it invoiced while repairs go on, and takes a close back."""

import re
from datetime import date
from itertools import product

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import concat, row_edges, values
from heat_rollups.core.tiers.charges import charges_of, lump_sums
from heat_rollups.core.time.spans import ALWAYS, DAY, Span, intersect_spans, join_spans, subtract_spans
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.books import Closing, book_names, write_book
from heat_rollups.pipeline.billing.current import make_current
from heat_rollups.pipeline.billing.meters import Meters
from heat_rollups.pipeline.billing.statement import Month, whole_month
from heat_rollups.pipeline.billing.tenancies import read_tenancies
from heat_rollups.pipeline.billing.tiers import Precision, other_columns
from heat_rollups.pipeline.engine.build import catch_up, prepare
from heat_rollups.pipeline.engine.gate import expected, frozen
from heat_rollups.pipeline.engine.stored import local_times
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import (
    Closed,
    Ledger,
    as_entries,
    days_under_former_names,
    estimate_time,
    invoiced_name,
    ledger_name,
    month_name,
    unsettled_days,
)
from heat_rollups.pipeline.steps.moved_months import forget_moves
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import IS_STALE, Partition
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View

_TOTALS = ("invoiced", "invoiced_unread", "carried", "to_invoice")


class Reopened(Note):
    """This note records a close that was taken back, under the daily step's name and a running number."""

    kind = "reopened"
    month: Span
    closed_at: int
    at: int
    totals: dict[str, float]  # by the statement's column


def parse_month(project: Project, text: str) -> Span:
    written = re.fullmatch(r"((?:19[1-9]|20\d)\d)-(0?[1-9]|1[0-2])", text.strip())
    if not written:
        raise UserError(f"{text!r} is not a month; write it as YYYY-MM")
    start = project.calendar.midnight(date(int(written[1]), int(written[2]), 1))
    return project.calendar.cover("month", Span(start, start + 1))


def close_month(daily: DailyStep, month: Span, *, estimate: bool = False) -> Month:
    """Close a month and return its statement. `estimate` also invoices what meters have probably used and not shown."""
    project = daily.project
    make_current(daily)
    prepare([daily])
    tenancies = read_tenancies(daily)

    def work(edit: Edit) -> None:
        ledger = Ledger(edit, daily)
        _check_closable(edit, daily, month)
        _check_settled(edit, daily, month, ledger.months_taken_up(month))
        days = edit.partitions(daily.name, month)
        rows, meters = edit.read(days), Meters(daily, month, (), Precision.of(daily))
        if not rows.num_rows and not meters.listed(month):
            raise UserError(f"{month_name(daily, month)} has no readings, so there is nothing to close")
        rows = ledger.billed_rows(rows)
        edges = project.calendar.edges("day", Span(days[0].start, month.end))
        drafts = [Partition(invoiced_name(daily), day.start, day.end, day.end) for day in days]
        edit.write(drafts, rows, row_edges(rows, edges), {})

        charges = [(counter, ledger.to_take_up(month, counter)) for counter in daily.tier.counters]
        estimates = estimates_of(meters, ledger.billed(meters.listed(month))) if estimate else {}
        entries = concat([as_entries(each, counter, month) for counter, each in [*charges, *estimates.items()]])
        draft = Partition(ledger_name(daily), days[0].start, days[0].end, days[0].end)
        edit.write([draft], entries, np.array([0, entries.num_rows]), {})

        closing = Closing(ledger, daily, tenancies)
        closing.add_own(
            month, meters, {counter: charges_of(rows, counter) for counter in daily.tier.counters}, estimates
        )
        for earlier in ledger.months_taken_up(month):
            if not closing.is_level(earlier):
                closing.add_corrections(earlier)
                _mark_level(edit, ledger, earlier, ledger.fingerprint(earlier), customers=closing.customers_of(earlier))
            forget_moves(edit, daily, earlier)
        write_book(edit, daily, days[0].span, closing.book())
        number = 1 + max((closed.number for closed in ledger.closed.values()), default=0)
        closed = Closed(
            at=project.clock(),
            number=number,
            level_with=ledger.fingerprint(month),
            customers=closing.customers_of(month),
        )
        edit.keep(closed, daily.name, month_name(daily, month))

    project.store.change(work)
    _publish(daily)
    return whole_month(daily, month)


def obstacle_to_closing(daily: DailyStep, month: Span) -> str:
    """Return why the month cannot be closed just now, or an empty string if it can."""
    store = daily.project.store
    try:
        _check_closable(store, daily, month)
        _check_settled(store, daily, month, Ledger(store, daily).months_taken_up(month))
    except UserError as error:
        return str(error)
    return ""


def skipped_months(daily: DailyStep, month: Span) -> list[str]:
    """Return the names of the months that are not closed, from the earliest closed month up to this one."""
    calendar, closed = daily.project.calendar, Ledger(daily.project.store, daily).closed
    starts = calendar.edges("month", Span(min(closed, default=month).start, month.end)).tolist()
    return [f"{calendar.local(each.start):%Y-%m}" for each in map(Span, starts, starts[1:]) if each not in closed]


def dropped_counters(daily: DailyStep, month: Span) -> list[str]:
    """Return the counters that the previous closed month invoiced, and that the configuration no longer has."""
    ledger = Ledger(daily.project.store, daily)
    earlier = [each for each in ledger.closed if each < month]
    return ledger.dropped_counters(max(earlier)) if earlier else []


def reopen_month(daily: DailyStep, month: Span) -> Reopened:
    """Take back the latest close. What it took up from earlier months is a difference again."""
    name = month_name(daily, month)

    def work(edit: Edit) -> Reopened:
        ledger = Ledger(edit, daily)
        if month not in ledger.closed:
            raise UserError(f"{name} is not closed; `heat-rollups export closes` lists the months that are")
        latest = max(ledger.closed, key=lambda each: (ledger.closed[each].number, ledger.closed[each].at, each))
        if latest != month:
            raise UserError(
                f"{month_name(daily, latest)} was closed after {name}, and only the latest close can be taken back; "
                f"reopen that first, or let the next close carry what has changed in {name}"
            )
        trace = Reopened(
            month=month,
            closed_at=ledger.closed[month].at,
            at=daily.project.clock(),
            totals=_totals(daily, ledger, month),
        )
        edit.keep(trace, daily.name, f"{len(edit.every(Reopened, daily.name)):06d}")
        for kept in (invoiced_name(daily), ledger_name(daily), *book_names(daily)):
            edit.remove(kept, month)
        for earlier in ledger.closed:
            _mark_level(edit, ledger, earlier, "")
        edit.drop(Closed, daily.name, name)
        forget_moves(edit, daily, month)
        return trace

    trace = daily.project.store.change(work)
    _publish(daily)
    return trace


def _publish(daily: DailyStep) -> None:
    """Publish the months and invoices to their targets. A failure there becomes a problem that `status` lists."""
    months = [step for step in daily.dependants if step.grain == "month" and step.dependants]
    catch_up([each for step in months for each in (step, *step.dependants)])


def closes(daily: DailyStep, span: Span = ALWAYS) -> pa.Table:
    """Return a row with the totals of each close of the months in `span`, including those that were taken back."""
    store = daily.project.store
    ledger = Ledger(store, daily)
    found: list[tuple[Span, int, int | None, dict[str, float]]] = [
        (each.month, each.closed_at, each.at, each.totals) for each in store.every(Reopened, daily.name).values()
    ]
    found += [(month, closed.at, None, _totals(daily, ledger, month)) for month, closed in ledger.closed.items()]
    found = sorted((each for each in found if not each[0].clip(span).empty), key=lambda each: each[:2])
    instants = {
        "time": [each[0].start for each in found],
        "closed_at": [each[1] for each in found],
        "reopened_at": [each[2] for each in found],
    }
    columns = {name: local_times(daily, pa.chunked_array([own], pa.int64())) for name, own in instants.items()}
    for (counter, names), part in product(ledger.names.items(), _TOTALS):
        kept = [f"{name}_{part}" for name in names]
        totals = [next((each[3][name] for name in kept if name in each[3]), None) for each in found]
        columns[f"{counter}_{part}"] = pa.array(totals, pa.float64())
    return pa.table(columns)


def _totals(daily: DailyStep, ledger: Ledger, month: Span) -> dict[str, float]:
    totals: dict[str, float] = {}
    for counter in daily.tier.counters:
        parts = (ledger.invoiced, ledger.estimated, ledger.carried)
        own, unread, carried = (float(values(part(month, counter), "amount").sum()) for part in parts)
        totals |= dict(
            zip((f"{counter}_{part}" for part in _TOTALS), (own, unread, carried, own + carried), strict=True)
        )
    return totals


def estimates_of(meters: Meters, keys: pa.Array) -> dict[str, pa.Table]:
    """Return, by counter, charges for what these meters have probably used in the month and not shown."""
    lines, time, estimates = Lines.over(meters.span, keys), estimate_time(meters.span), {}
    for counter in meters.daily.tier.counters:
        used = np.nansum(list(meters.not_shown(lines, counter).values()), axis=0)
        estimates[counter] = lump_sums(time, keys.filter(used > 0), used[used > 0])
    return estimates


def _mark_level(edit: Edit, ledger: Ledger, month: Span, fingerprint: str, **more: str) -> None:
    closed = ledger.closed[month].model_copy(update={"level_with": fingerprint, **more})
    edit.keep(closed, ledger.daily.name, month_name(ledger.daily, month))


def _check_closable(edit: View, daily: DailyStep, month: Span) -> None:
    project, name = daily.project, month_name(daily, month)
    if closed := edit.get(Closed, daily.name, name):
        raise UserError(
            f"{name} was closed on {project.show(closed.at)}, and what was invoiced stays as it is; "
            "`heat-rollups export monthly` shows what has moved since, and `heat-rollups reopen` takes back a close"
        )
    if project.clock() < month.end:
        raise UserError(f"{name} is still open; close it after {project.show(month.end)}")
    if (known := expected(daily, project.clock())).end < month.end:
        raise UserError(f"the readings end on {project.show_day(known.end - 1)}; take in the rest of {name} first")
    if not edit.first(daily.name, month) and not unsettled_days(edit, daily, month):
        raise UserError(f"{name} has no readings, so there is nothing to close")
    if renamed := days_under_former_names(edit, daily, ALWAYS):
        first, last = project.show_day(renamed[0].start), project.show_day(renamed[-1].end - 1)
        raise UserError(
            f"a counter has been renamed, and some days still have its old name, so that energy may be missing; "
            f"put the old name back, or run `heat-rollups backfill --from {first} --to {last}` first"
        )
    if older := other_columns(edit, daily, month):
        raise UserError(
            f"{project.show_span(older[0])} has other columns than the configuration has now; put the old names back, "
            f"or run `heat-rollups backfill` over {name} first"
        )


def _check_settled(edit: View, daily: DailyStep, month: Span, taken_up: list[Span]) -> None:
    calendar = daily.project.calendar
    # A repair just outside the month can move energy across its edge.
    nearby = Span(ALWAYS.start, month.end + DAY)
    waiting = [span for step in daily.hourly.inputs for span in edit.spans(step.name, nearby, IS_STALE)]
    stuck = [calendar.cover("day", span) for step in (daily.hourly, daily) for span in frozen(edit, step, nearby)]
    # Half a repair must not be carried. Days that wait for a backfill are whole, and a later close takes that up.
    earlier = [days for each in taken_up for days in unsettled_days(edit, daily, each)]
    days = subtract_spans(earlier, stuck) + unsettled_days(edit, daily, month)
    if days := days or join_spans(calendar.cover("day", span) for span in waiting):
        mend = "`heat-rollups backfill` over them" if intersect_spans(days, stuck) else "`heat-rollups repair`"
        raise UserError(
            f"{month_name(daily, month)} cannot be closed while days are not built or wait for a repair: "
            f"{', '.join(map(daily.project.show_span, days[:3]))}{and_more(days, 3)}. Run {mend}; "
            "`heat-rollups status` shows what holds a day back"
        )
