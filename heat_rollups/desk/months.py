"""This module shows a month's page and its report, closes and reopens it, and hands out its invoices."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from starlette.responses import HTMLResponse, Response

from heat_rollups.connectors.files.write import ENDINGS, write_pieces
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import Span
from heat_rollups.core.words import counted
from heat_rollups.desk.desk import Desk
from heat_rollups.desk.forms import Done, Page, Unconfirmed, WebForm, version_of
from heat_rollups.desk.guards import NO_FRAMES
from heat_rollups.desk.holds import hold_address, hold_id
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import (
    close_month,
    estimates_of,
    obstacle_to_closing,
    reopen_month,
    skipped_months,
)
from heat_rollups.pipeline.billing.current import unsure
from heat_rollups.pipeline.billing.holds import EVERY_METER
from heat_rollups.pipeline.billing.invoices import invoices
from heat_rollups.pipeline.billing.meters import Meters
from heat_rollups.pipeline.billing.tiers import Precision, built_span
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.export import export_pieces
from heat_rollups.pipeline.intake.problems import file_problems
from heat_rollups.pipeline.steps.closed_months import Ledger, month_name
from heat_rollups.report import labels
from heat_rollups.report.months import delivered, months_away
from heat_rollups.report.page import render_report
from heat_rollups.report.scope import Scope

_HOLDS_LISTED = 25


class Run:
    """A run says how far one month has come on its way to being invoiced."""

    def __init__(self, desk: Desk, month: Span) -> None:
        self._desk, self._daily, self.month = desk, desk.daily, month
        daily, self._ledger = desk.daily, Ledger(desk.project.store, desk.daily)
        self.name, self.closed = labels.month(daily, month), self._ledger.closed.get(month)
        self._meters = Meters(daily, month, (), Precision.of(daily))
        self.holds = desk.holds(month)
        self.held_meters = len({hold.key for hold in self.holds})
        self.waiting = [hold for hold in self._meters.holds if hold.key == EVERY_METER]
        self.listed = self._ledger.billed(self._meters.listed(month))
        self.now, self.before, self.last_year = (delivered(daily, months_away(daily, month, n)) for n in (0, -1, -12))
        self.built_until = built_span(daily).end
        self.is_over = desk.project.clock() >= month.end

    @cached_property
    def unread(self) -> list[str]:
        """Return the meters whose last reading lies before both the month's end and that of the built days."""
        awaited = self._meters.awaited
        keys = awaited.keys.filter(awaited.start < min(self.month.end, self.built_until))
        return keys.filter(pc.is_in(keys, self.listed)).to_pylist()

    @cached_property
    def obstacle(self) -> str:
        return obstacle_to_closing(self._daily, self.month)

    @cached_property
    def carried(self) -> dict[str, float]:
        return {name: _total(self._ledger.to_take_up(self.month, name)) for name in self._daily.tier.counters}

    @cached_property
    def estimates(self) -> dict[str, float]:
        return {name: _total(charges) for name, charges in estimates_of(self._meters, self.listed).items()}

    @cached_property
    def moved(self) -> dict[str, float]:
        return {name: _total(self._ledger.outstanding(self.month, name)) for name in self._daily.tier.counters}

    @cached_property
    def invoiced(self) -> tuple[int, dict[str, float]]:
        """Return how many lines a closed month's invoices have, and their totals."""
        lines = invoices(self._daily, self.month)
        return lines.num_rows, {x: float(values(lines, f"{x}_to_invoice").sum()) for x in self._daily.tier.counters}

    def to_invoice(self, *, estimate: bool) -> dict[str, float]:
        parts = [self.now.totals, self.carried, self.estimates if estimate else {}]
        return {name: sum(part.get(name, 0) for part in parts) for name in self._daily.tier.counters}

    @property
    def can_reopen(self) -> bool:
        return bool(self.closed and self.closed.number == max(each.number for each in self._ledger.closed.values()))

    @cached_property
    def skipped(self) -> list[str]:
        return skipped_months(self._daily, self.month)[:-1]

    @property
    def version(self) -> str:
        if self.closed:
            return version_of(self.closed.at, self.closed.number)
        return version_of(self.now.totals, self.carried, self.estimates, [hold[:3] for hold in self.holds])


def _total(charges: pa.Table) -> float:
    return float(np.sum(values(charges, "amount")))


def _run(desk: Desk, form: WebForm) -> Run:
    month = desk.month(form)
    return desk.remember(("run", month), lambda: Run(desk, month))


def month_page(desk: Desk, form: WebForm) -> Page:
    run, journal = _run(desk, form), desk.journal
    try:
        desk.tenancies  # noqa: B018
        bad_line, is_behind = "", bool(unsure(desk.daily).keys or (run.waiting and run.is_over))
    except UserError as error:
        bad_line, is_behind = str(error), False
    name, own = month_name(desk.daily, run.month), set(map(hold_id, run.holds))
    elsewhere = (hold for hold in desk.caseload.holds if hold_id(hold) not in own)
    context = {
        "run": run,
        "month": name,
        "neighbours": [months_away(desk.daily, run.month, step) for step in (-1, 1)],
        "listed": run.holds[:_HOLDS_LISTED],
        "kinds": Counter(hold.cause for hold in run.holds).most_common(),
        "elsewhere": sorted(Counter(desk.project.show(hold.until - 1)[:7] for hold in elsewhere).items()),
        "bad_line": bad_line,
        "is_behind": is_behind,
        "lost": len(journal.lost),
        "bad_files": len(file_problems(desk.project)),
        "closed_by": next(
            (x.by for x in journal.entries if run.closed and x.month == name and x.at == run.closed.at), ""
        ),
    }
    return Page("month.html", context)


def close(desk: Desk, form: WebForm) -> Done:
    desk.put_in_force()
    run, estimate = _run(desk, form), bool(form["estimate"])
    form.expect(run.version, f"the figures of {run.name} have changed, or someone has closed it")
    if run.held_meters:
        left = f"{counted(run.held_meters, 'meter')} still held. What is in doubt is left out of these invoices"
        form.confirm(Unconfirmed([f"{left}, and a later month carries it in once it is answered."], "Close anyway"))
    close_month(desk.daily, run.month, estimate=estimate)
    closed = Ledger(desk.project.store, desk.daily).closed[run.month]
    what = f"Closed {run.name}{' with estimates' * estimate}"
    desk.journal.record(desk.journal.new(form, what, month=month_name(desk.daily, run.month), at=closed.at))
    return Done(desk.month_address(run.month), f"{what}. Its invoices are ready.")


def reopen(desk: Desk, form: WebForm) -> Done:
    run = _run(desk, form)
    form.expect(run.version, f"{run.name} has been reopened since")
    warning = f"The invoices of {run.name} will be withdrawn here. If any have gone out, withdraw those too."
    form.confirm(Unconfirmed([warning], f"Reopen {run.name}", is_warning=True))
    reopen_month(desk.daily, run.month)
    desk.journal.record(desk.journal.new(form, f"Reopened {run.name}"))
    return Done(desk.month_address(run.month), f"Reopened {run.name}.")


def repair(desk: Desk, form: WebForm) -> Done:
    for error in catch_up(desk.project.graph.assets()).values():
        raise error
    desk.put_in_force()
    return Done(desk.month_address(desk.month(form)), "The figures are up to date.")


def download(desk: Desk, form: WebForm) -> Response:
    month, ending = desk.month(form), f".{form['format'] or 'csv'}"
    if month not in Ledger(desk.project.store, desk.daily).closed:
        raise UserError(f"{labels.month(desk.daily, month)} is not closed, so it has no invoices.")
    if ending not in ENDINGS or form["decimals"] not in ("", *"0123"):
        raise UserError("The desk has no such form of the invoices.")
    decimals = int(form["decimals"]) if form["decimals"] else None
    choices = {"decimals": decimals, "compare": bool(form["compare"])}
    name = f"invoices-{month_name(desk.daily, month)}{ending}"
    with TemporaryDirectory() as folder:
        pieces = export_pieces(desk.project, "invoices", month, (), desk.daily.measurement, **choices)
        write_pieces(pieces, Path(folder, name), decimals=decimals)
        content = Path(folder, name).read_bytes()
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


def report(desk: Desk, form: WebForm) -> Response:
    """Show the month's report. The header only forbids frames, since the page has its own policy for scripts."""
    month = desk.month(form)
    scope = Scope(desk.daily, month)
    page = render_report(scope, desk=desk.month_address(month), answer_at=lambda x: hold_address(desk, month, x))
    return HTMLResponse(page, headers={"content-security-policy": NO_FRAMES})
