"""This module shows what has been done at the desk, takes entries back, and puts lost ones back."""

from heat_rollups.core.words import counted
from heat_rollups.desk.desk import Desk
from heat_rollups.desk.forms import Done, OutOfDate, Page, WebForm, address
from heat_rollups.desk.journal import Entry
from heat_rollups.desk.readings import ARRIVALS, rebuild
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.undo import undo

_ENTRIES_LISTED = 200


def history_page(desk: Desk, form: WebForm) -> Page:
    """Show the entries that are lost from their file, then the latest others. A meter's page has all its own."""
    journal = desk.journal
    others = [entry for entry in journal.entries if entry.id not in journal.lost]
    entries = [*journal.lost.values(), *others[:_ENTRIES_LISTED]]
    return Page("history.html", {"journal": journal, "entries": entries, "more": len(others[_ENTRIES_LISTED:])})


def take_back(desk: Desk, form: WebForm) -> Done:
    entries = _chosen(form, desk.journal.standing, "it has been taken back already")
    for entry in entries:
        if entry.turn is not None:
            undo(
                desk.project.graph.of_kind(RawStep),
                [desk.project.root / ARRIVALS / entry.file],
                IngestOptions(),
                entry.turn,
            )
        desk.journal.take_back(form, entry)
    if any(entry.turn is not None for entry in entries):
        rebuild(desk)
    desk.put_in_force()
    if entries[1:]:
        return Done("/history", f"Took back {counted(len(entries), 'answer')}.")
    return Done(
        address("/meter", key=entries[0].key) if entries[0].key else "/history", f"Took back: {entries[0].what}."
    )


def put_back(desk: Desk, form: WebForm) -> Done:
    for entry in _chosen(form, desk.journal.lost, "it is back in its file, or has been left out for good"):
        desk.journal.put_back(form, entry)
    desk.put_in_force()
    return Done("/history", "It is back in its file, and in force.")


def _chosen(form: WebForm, among: dict[str, Entry], otherwise: str) -> list[Entry]:
    ids = dict.fromkeys(form.every("entry"))
    if not ids or ids.keys() - among.keys():
        raise OutOfDate(otherwise)
    return [among[each] for each in ids]
