"""This module shows one hold, or several of one cause, and takes the answers to them."""

from collections.abc import Sequence
from math import isnan

from starlette.responses import RedirectResponse, Response

from heat_rollups.core.time.spans import Span
from heat_rollups.core.words import counted
from heat_rollups.desk.choices import Choice, HoldChoices
from heat_rollups.desk.desk import PATIENCE_S, Desk
from heat_rollups.desk.forms import Done, OutOfDate, Page, WebForm, version_of
from heat_rollups.desk.journal import Entry, added
from heat_rollups.desk.meters import customer_on, retirement
from heat_rollups.desk.sheets import Sheet
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.holds import REASONS, Hold
from heat_rollups.pipeline.billing.wording import amount
from heat_rollups.pipeline.project.devices import DEVICES_FILE
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE
from heat_rollups.pipeline.steps.closed_months import month_name
from heat_rollups.report import labels
from heat_rollups.report.months import delivered

MOST_TOGETHER = 200
_TOGETHER = {
    "estimate": "Use what each is expected to have used",
    "accept": "The readings are right as they are",
    "real": "What each register shows is right",
    "swap": "The meters were changed",
    "scale": "The registers count in another unit",
    "retire": "The meters are out of service",
}


def hold_id(hold: Hold) -> str:
    return version_of(hold.key, hold.cause, int(hold.since), hold.counter)


def hold_address(desk: Desk, month: Span, hold: Hold) -> str:
    return desk.month_address(month, "/hold", key=hold.key, hold=hold_id(hold))


def hold_page(desk: Desk, form: WebForm) -> Page | Response:
    month = desk.month(form)
    found = desk.holds(month)
    place = next((place for place, hold in enumerate(found) if hold_id(hold) == form["hold"]), None)
    if place is None:  # it has been answered, which the meter's page shows
        return RedirectResponse(desk.month_address(month, "/meter", key=form["key"], answered=1), 303)
    hold, journal = found[place], desk.journal
    choices = HoldChoices(desk, [hold])
    context = {
        "hold": hold,
        "span": month,
        "month": month_name(desk.daily, month),
        "place": place,
        "found": found,
        "alike": sum(each.cause == hold.cause for each in found),
        "customer": customer_on(desk, hold.key, hold.since),
        "step": _step(desk, hold),
        "choices": choices.to(hold),
        "advice": choices.advice(hold),
        "ticket": _ticket(choices, hold),
        "journal": journal,
        "entries": [entry for entry in journal.entries if entry.key == hold.key],
    }
    return Page("hold.html", context)


def together_page(desk: Desk, form: WebForm) -> Page:
    month = desk.month(form)
    alike = [hold for hold in desk.holds(month) if hold.cause == form["cause"]]
    found = alike[:MOST_TOGETHER]
    choices = HoldChoices(desk, found)
    rows = [(hold, _ticket(choices, hold), [x for x in choices.to(hold) if not x.fields]) for hold in found]
    offered = {choice.name for *_, own in rows for choice in own}
    context = {
        "span": month,
        "month": month_name(desk.daily, month),
        "reason": labels.sentence(REASONS.get(form["cause"], "")),
        "rows": rows,
        "more": len(alike) - len(found),
        "buttons": {name: label for name, label in _TOGETHER.items() if name in offered},
    }
    return Page("together.html", context)


def answer(desk: Desk, form: WebForm) -> Done:
    """Give one answer to each of the holds that the form has a ticket for, and then open the next hold."""
    if was_settled := desk.settle(0):
        desk.put_in_force()
    month, tickets = desk.month(form), set(form.every("ticket"))
    if not tickets:
        raise UserError("Tick at least one meter.")
    before, ids = desk.holds(month), {ticket.partition(".")[0] for ticket in tickets}
    found = [hold for hold in before if hold_id(hold) in ids]
    choices = HoldChoices(desk, found)
    if {_ticket(choices, hold) for hold in found} != tickets:
        raise OutOfDate("someone has answered since, or new readings have come")
    entries = _enter(desk, form, choices, [(hold, _chosen(choices, hold, form["choice"])) for hold in found])
    desk.begin_putting_in_force()
    is_in_force, left = desk.settle(PATIENCE_S * was_settled), desk.holds(month)
    if len(found) > 1:
        return Done(desk.month_address(month), f"Answered {counted(len(found), 'hold')}.", entries)
    [hold] = found
    again = [each for each in left if each.key == hold.key]
    following = again or left[before.index(hold) :] or left
    message = f"Answered {hold.key}. The answer is saved, and is being put in force."
    if is_in_force:
        totals = delivered(desk.daily, month, [hold.key]).totals
        billed = " and ".join(desk.amount(name, total) for name, total in totals.items()) or "nothing"
        message = f"Answered {hold.key}. Its {labels.month(desk.daily, month)} now comes to {billed}"
        message += ", but it is still held." if again else "."
    next_page = hold_address(desk, month, following[0]) if following else desk.month_address(month)
    return Done(next_page, message, entries, is_warning=bool(again))


def _enter(desk: Desk, form: WebForm, choices: HoldChoices, chosen: Sequence[tuple[Hold, Choice]]) -> list[str]:
    journal, retires = desk.journal, form["choice"] == "retire"

    def entry(sheet: Sheet, hold: Hold, choice: Choice) -> Entry:
        rows, what = choices.filled(hold, choice, form)
        changes = [retirement(sheet, hold.key, rows[0]["active_to"])] if retires else added(rows)
        return journal.new(form, what, key=hold.key, changes=changes)

    name = DEVICES_FILE if retires else CORRECTIONS_FILE
    return journal.enter(name, lambda sheet: [entry(sheet, *each) for each in chosen])


def _ticket(choices: HoldChoices, hold: Hold) -> str:
    """Name a hold together with the answers that a page shows for it."""
    return f"{hold_id(hold)}.{choices.version(hold)}"


def _chosen(choices: HoldChoices, hold: Hold, name: str) -> Choice:
    for choice in (choice for choice in choices.to(hold) if choice.name == name):
        return choice
    raise UserError(f"That answer does not fit {hold.key}. Untick it, and answer it by itself.")


def _step(desk: Desk, hold: Hold) -> str:
    """Say what the register did where a doubt begins."""
    event = hold.event or {}
    before, after = (event.get(name) for name in ("before", "after"))
    if before is None or after is None or isnan(before + after):
        return ""
    unit, time = labels.unit(desk.daily, hold.counter), desk.project.show(event["time"])
    return f"The register went from {amount(before, unit)} to {amount(after, unit)} with the reading of {time}."
