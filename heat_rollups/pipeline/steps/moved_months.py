"""This module tells a person when a closed month's figures move away from what the closes have taken up.

The commit that changes a closed month's days also puts the month into the outbox. The month is compared with its
invoice only once its repair is whole, since energy that moves between two days may take two commits to do so.
"""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
from xxhash import xxh3_64_hexdigest

from heat_rollups.core.tiers.charges import meters_of, net_by_meter
from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.core.words import and_more, quantity
from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.steps.closed_months import Ledger, closed_months, month_name, unsettled_days
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Partition
from heat_rollups.store.notes import Note

_METERS_NAMED = 5

_log = logging.getLogger(__name__)


class ChangedMonth(Note):
    """This note puts a changed closed month in the outbox, under the daily step's name and the month's."""

    kind = "changed_month"
    month: Span


class Moved(Note):
    """This note keeps a hash of the last alert about a moved month, under the daily step's name and the month's."""

    kind = "moved"
    text_hash: str


def post_changed_months(edit: Edit, daily: Step, changed: Sequence[Partition]) -> None:
    for days in join_spans(day.span for day in changed):
        for month in closed_months(edit, daily, days):
            edit.keep(ChangedMonth(month=month), daily.name, month_name(daily, month))


def forget_moves(edit: Edit, daily: Step, month: Span) -> None:
    """Drop a month's notes, once a close has taken up its difference or its own close has been taken back."""
    for kind in (ChangedMonth, Moved):
        edit.drop(kind, daily.name, month_name(daily, month))


def alert_moved_months(daily: Step, units: dict[str, str]) -> None:
    """Send the alerts for the months in the outbox whose repair is finished. `units` are those of the counters."""
    store = daily.project.store
    for name, changed in store.every(ChangedMonth, daily.name).items():
        try:
            news = store.change(partial(_compare, daily, changed.month, units))
        except CorruptFile as error:
            _log.warning("%s cannot be compared with its invoice yet: %s", name, error)
            continue
        if news:
            _log.warning("%s", news)
            alerts.deliver(daily.project)


def _compare(daily: Step, month: Span, units: dict[str, str], edit: Edit) -> str | None:
    """Turn the month's entry in the outbox into an alert if there is news, and return that news."""
    name = month_name(daily, month)
    if edit.get(ChangedMonth, daily.name, name) is None or unsettled_days(edit, daily, month):
        return None
    ledger = Ledger(edit, daily)
    text = "".join(_describe_differences(ledger, month, counter, unit) for counter, unit in units.items())
    edit.drop(ChangedMonth, daily.name, name)
    moved = Moved(text_hash=xxh3_64_hexdigest(text.encode())) if text else None
    # A difference that has gone with its counter is not back at what was invoiced.
    if moved == edit.get(Moved, daily.name, name) or (not moved and ledger.dropped_counters(month)):
        return None
    if moved:
        edit.keep(moved, daily.name, name)
    else:
        edit.drop(Moved, daily.name, name)
    title = f"{name} has moved since it was closed" if moved else f"{name} is back at what was invoiced"
    advice = f"See `heat-rollups export monthly --from {name}-01 --to {name}-01`."
    alerts.post(edit, daily.project, f"moved/{daily.name}/{name}", title, text + advice)
    return f"{title}. {text.strip()}"


def _describe_differences(ledger: Ledger, month: Span, counter: str, unit: str) -> str:
    """Return a line on how far a counter has moved in a closed month, or an empty string if no meter's has."""
    charges = ledger.moved(month, counter)
    if not charges.num_rows:
        return ""
    keys = meters_of(charges)
    moved = net_by_meter(charges, keys)
    largest = np.argsort(-np.abs(moved), kind="stable")
    named = ", ".join(f"{keys[meter].as_py()} {quantity(moved[meter], sign='+')}" for meter in largest[:_METERS_NAMED])
    total = quantity(moved.sum(), unit, sign="+")
    return f"{counter}: {total} to carry forward ({named}{and_more(largest, _METERS_NAMED)}).\n"
