"""This module finds a meter, shows its page, and enters a change of its customer or its retirement."""

import re
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from starlette.responses import RedirectResponse, Response

from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.desk.desk import Desk
from heat_rollups.desk.forms import Done, Page, Unconfirmed, WebForm, address, version_of
from heat_rollups.desk.journal import Entry, RowChange
from heat_rollups.desk.sheets import Sheet
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive.reading import IngestOptions, layout_for
from heat_rollups.pipeline.project.devices import DEVICES_FILE
from heat_rollups.pipeline.project.project import TENANCIES_FILE
from heat_rollups.pipeline.steps.closed_months import Ledger
from heat_rollups.pipeline.steps.service import Service
from heat_rollups.report import labels

_MOST_FOUND = 50


class Tenancy(NamedTuple):
    customer: str
    span: Span


def known_meters(desk: Desk) -> list[str]:
    roster = desk.caseload.survey.roster
    return desk.remember("meters", lambda: sorted({*roster.keys.to_pylist(), *desk.devices.keys}))


def known_meter(desk: Desk, form: WebForm) -> str:
    if form["key"] not in known_meters(desk):
        raise UserError(f"There is no meter named {form['key']}.")
    return form["key"]


def search_page(desk: Desk, form: WebForm) -> Page | Response:
    """Find the meters with all the query's words. A whole phrase wins, so `Elm Street 1` is not number 12."""
    words, texts = form.text("q").casefold().split(), desk.remember("texts", lambda: _searched_texts(desk))
    found = [key for key, text in texts.items() if all(word in text for word in words)]
    phrase = re.compile(rf"(?<!\w){re.escape(' '.join(words))}(?!\w)")
    found = (words and [key for key in found if phrase.search(texts[key])]) or found
    if exact := [form["q"]] if form["q"] in texts else found if words and len(found) == 1 else []:
        return RedirectResponse(address("/meter", key=exact[0]), 303)
    rows = [(key, customer_on(desk, key, desk.project.clock())) for key in found[:_MOST_FOUND]]
    return Page("meters.html", {"query": form.text("q"), "rows": rows, "count": len(found)})


def meter_page(desk: Desk, form: WebForm) -> Page:
    key, month, journal = known_meter(desk, form), desk.month(form), desk.journal
    roster = desk.caseload.survey.roster.of(pa.array([key]))
    ends = {name: roster.ends(name) for name in desk.daily.tier.counters}
    context = {
        "key": key,
        "span": month,
        "answered": bool(form["answered"]),
        "holds": [hold for hold in desk.holds(month) if hold.key == key],
        "last": {name: (int(end.until[0]), float(end.close[0])) for name, end in ends.items() if end.exists[0]},
        "units": {name: register_unit(desk, key, name) for name in ends},
        "tenancies": tenancies_of(desk, key),
        "retired": _retired_at(desk, key),
        "version": _version(desk, key),
        "journal": journal,
        "entries": [entry for entry in journal.entries if entry.key == key],
    }
    return Page("meter.html", context)


def tenancies_of(desk: Desk, key: str) -> list[Tenancy]:
    """Return the meter's lines of tenancies.csv, in the file's order."""
    if not (found := desk.tenancies):
        return []
    own = found.take(np.flatnonzero(pc.equal(found.lines.keys, key)))
    return [Tenancy(name, Span(*x[1:])) for name, x in zip(own.customers.to_pylist(), own.lines.each(), strict=True)]


def customer_on(desk: Desk, key: str, time: int) -> str:
    return next((each.customer for each in tenancies_of(desk, key) if each.span.start <= time < each.span.end), "")


def register_unit(desk: Desk, key: str, counter: str) -> str:
    """Return the unit in which the meter is read, which devices.csv may give."""
    layout = layout_for(desk.project.graph.only(RawStep, desk.daily.measurement), IngestOptions())
    stated = layout.meter_units.get(desk.daily.config.counters[counter].field, {})
    return stated.get(key) or labels.unit(desk.daily, counter)


def move(desk: Desk, form: WebForm) -> Done:
    """End the tenancy that covers the day, and begin the new customer's, which lasts until the next known one."""
    key, day, customer, journal = known_meter(desk, form), form.day("day"), form.text("customer"), desk.journal
    form.expect(_version(desk, key), "the meter's customers have changed")
    start, last_day = desk.project.calendar.midnight(day), day - timedelta(days=1)
    own = tenancies_of(desk, key) if desk.tenancies else [Tenancy(key, ALWAYS)]
    leaving = next((each for each in own if each.span.start <= start < each.span.end), None)
    _check_move(leaving, customer, start, day)
    following = min((each.span.start for each in own if each.span.start > start), default=None)
    until = desk.project.show_day(following - 1) if following else ""
    said = [f"{leaving.customer or 'The vacancy'} has the meter up to and including {last_day}."] if leaving else []
    said.append(f"{customer or 'Nobody'} has it from {day}{until and f' to {until}'}.")
    asked = list(said)
    if _is_invoiced(desk, start):
        asked.append("Some of those days have been invoiced. The next close credits and charges them anew.")
    if not desk.tenancies:
        asked.append(f"This makes {TENANCIES_FILE}, in which every other meter stays its own customer.")
    form.confirm(Unconfirmed(asked, "Save the move"))

    def plan(sheet: Sheet) -> list[Entry]:
        if sheet.is_new:
            sheet.add(*({"key": each, "customer": each} for each in known_meters(desk)))
        rows, changes = sheet.find({"key": key}), []
        if len(rows) != len(own):
            raise UserError(f"{TENANCIES_FILE} has just been saved by someone else. Load the page again.")
        if leaving:
            where = {"key": key} | {name: sheet.get(rows[own.index(leaving)], name) for name in ("customer", "from")}
            changes.append(RowChange(where=where, after={"to": str(last_day)}))
        if customer:
            changes.append(RowChange(after={"key": key, "customer": customer, "from": str(day), "to": until}))
        return [journal.new(form, f"A move. {' '.join(said)}".removesuffix("."), key=key, changes=changes)]

    return Done(address("/meter", key=key), f"Saved the move. {' '.join(said)}", journal.enter(TENANCIES_FILE, plan))


def retire(desk: Desk, form: WebForm) -> Done:
    key, day, journal = known_meter(desk, form), form.day("day"), desk.journal
    form.expect(_version(desk, key), "the meter has been retired since, or its customers have changed")
    said = [f"Nothing is billed for {key} after {day}, whatever it sends."]
    if _is_invoiced(desk, desk.project.calendar.midnight(day + timedelta(days=1))):
        said.append("Some of those days have been invoiced. The next close credits them.")
    form.confirm(Unconfirmed(said, "Retire the meter", is_warning=len(said) > 1))

    def plan(sheet: Sheet) -> list[Entry]:
        what = f"The meter is out of service after {day}"
        return [journal.new(form, what, key=key, changes=[retirement(sheet, key, str(day))])]

    entries = journal.enter(DEVICES_FILE, plan)
    desk.put_in_force()
    return Done(address("/meter", key=key), f"{key} is out of service after {day}.", entries)


def retirement(devices: Sheet, key: str, last: str) -> RowChange:
    if devices.find({"key": key}):
        return RowChange(where={"key": key}, after={"active_to": last})
    return RowChange(after={"key": key, "active_to": last})


def _check_move(leaving: Tenancy | None, customer: str, start: int, day: date) -> None:
    if not (leaving or customer):
        raise UserError(f"Nobody has the meter on {day}. Name the customer who moves in.")
    if leaving and leaving.customer == customer:
        raise UserError(f"{customer or 'Nobody'} has the meter on {day} already.")
    if leaving and leaving.span.start == start:
        raise UserError(f"{leaving.customer} moves in on {day}. If that is a mistake, take that move back first.")


def _is_invoiced(desk: Desk, since: int) -> bool:
    return any(month.end > since for month in Ledger(desk.project.store, desk.daily).closed)


def _retired_at(desk: Desk, key: str) -> int | None:
    end = int(Service(desk.daily).of(pa.array([key])).end[0])
    return end if end < ALWAYS.end else None


def _version(desk: Desk, key: str) -> str:
    return version_of(tenancies_of(desk, key), _retired_at(desk, key))


def _searched_texts(desk: Desk) -> dict[str, str]:
    """Return for each meter its key, its cells of devices.csv and its customers, in lower case."""
    texts = {key: key for key in known_meters(desk)}
    columns = [(desk.devices.keys, desk.devices.table[name]) for name in desk.described_by]
    if found := desk.tenancies:
        columns.append((found.lines.keys.to_pylist(), found.customers))
    for keys, cells in columns:
        for key, cell in zip(keys, cells.to_pylist(), strict=True):
            if cell and key in texts:
                texts[key] += f"\n{cell}"
    return {key: text.casefold() for key, text in texts.items()}
