"""The desk's journal records who did what, when and why, and which rows of the project's files that changed.

The files alone decide the figures. The journal lets an entry be taken back, and be put back if an older copy of its
file is saved over it. Each row that the desk writes carries its entry's id.
"""

import os
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

from pydantic import BaseModel, ValidationError

from heat_rollups.connectors.files.content import decode
from heat_rollups.desk.forms import OutOfDate, WebForm
from heat_rollups.desk.sheets import Sheet, edit_sheet
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.answers import Cells
from heat_rollups.pipeline.project.keyed_files import STAMP_COLUMNS
from heat_rollups.pipeline.project.project import JOURNAL_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep

_ID_COLUMN = STAMP_COLUMNS[-1]
_ROW_ID = re.compile(r"desk-[0-9a-f]{10}-\d+")


class RowChange(BaseModel):
    """A row change adds a row or, if it has a `where`, sets cells in the row that matches it."""

    after: dict[str, str]
    where: dict[str, str] = {}
    before: dict[str, str] = {}


class Entry(BaseModel):
    id: str
    at: int
    by: str
    why: str = ""
    what: str
    measurement: str
    key: str = ""
    month: str = ""  # that was closed or reopened
    file: str = ""
    changes: list[RowChange] = []
    turn: int | None = None  # of the import that it made
    takes_back: str = ""  # the id of an earlier entry


class Journal:
    def __init__(self, daily: DailyStep) -> None:
        self._daily, self._project = daily, daily.project
        self._path = self._project.root / JOURNAL_FILE

    @cached_property
    def entries(self) -> list[Entry]:
        """Return this measurement's entries, newest first. A line that a crash has cut short is passed over."""
        found = []
        for line in self._path.read_bytes().splitlines() if self._path.is_file() else ():
            with suppress(ValidationError):
                found.append(Entry.model_validate_json(line))
        return [entry for entry in reversed(found) if entry.measurement == self._daily.measurement]

    @cached_property
    def standing(self) -> dict[str, Entry]:
        """Return, by id, the entries that have changed a file or brought readings, and have not been taken back."""
        gone = {entry.takes_back for entry in self.entries}
        return {x.id: x for x in self.entries if (x.changes or x.turn is not None) and x.id not in gone}

    @cached_property
    def lost(self) -> dict[str, Entry]:
        """Return the standing entries that are no longer in their file, though no later entry has replaced them."""
        rows = set(self._replaced)
        for path in {self._project.root / entry.file for entry in self.standing.values() if entry.changes}:
            rows.update(_ROW_ID.findall(decode(path.read_bytes())) if path.is_file() else ())
        return {id_: entry for id_, entry in self.standing.items() if entry.changes and not rows & _row_ids(entry)}

    def new(self, form: WebForm, what: str, **more: object) -> Entry:
        known = {"at": self._project.clock(), "by": form.clerk, "why": form.text("why"), "what": what}
        own = {"id": f"desk-{secrets.token_hex(5)}", "measurement": self._daily.measurement}
        return Entry.model_validate(own | known | more)

    def record(self, *entries: Entry) -> None:
        with self._path.open("ab") as file:
            # The line break comes first, so that a line that was cut short spoils no other.
            file.write(b"".join(b"\n" + entry.model_dump_json(exclude_defaults=True).encode() for entry in entries))
            file.flush()
            os.fsync(file.fileno())

    def enter(self, name: str, plan: Callable[[Sheet], Sequence[Entry]]) -> list[str]:
        """Apply to a file, all or none, the entries that `plan` gives for it, record them, and return their ids."""

        def change(sheet: Sheet) -> Sequence[Entry]:
            entries = plan(sheet)
            for entry in entries:
                entry.file = name
                for number, each in enumerate(entry.changes):
                    each.after |= self._stamp(entry, number)
                _make(entry, sheet)
            return entries

        entries = edit_sheet(self._daily, name, change)
        self.record(*entries)
        return [entry.id for entry in entries]

    def take_back(self, form: WebForm, entry: Entry) -> None:
        if _row_ids(entry) & self._replaced:
            raise UserError("A later entry has changed the same line. Take that one back first.")
        if entry.changes and entry.id not in self.lost:
            edit_sheet(self._daily, entry.file, partial(_unmake, entry))
        self.record(self.new(form, f"Took back: {entry.what}", key=entry.key, takes_back=entry.id))

    def put_back(self, form: WebForm, entry: Entry) -> None:
        edit_sheet(self._daily, entry.file, partial(_make, entry))
        self.record(self.new(form, f"Put back into {entry.file}: {entry.what}", key=entry.key))

    @cached_property
    def _replaced(self) -> set[str]:
        return {each.before.get(_ID_COLUMN, "") for entry in self.standing.values() for each in entry.changes}

    def _stamp(self, entry: Entry, row: int) -> Cells:
        when = self._project.calendar.local(entry.at).isoformat(timespec="seconds")
        return dict(zip(STAMP_COLUMNS, (entry.by, when, entry.why, f"{entry.id}-{row}"), strict=True))


def added(rows: Sequence[Cells]) -> list[RowChange]:
    return [RowChange(after=dict(cells)) for cells in rows]


def _row_ids(entry: Entry) -> set[str]:
    return {each.after[_ID_COLUMN] for each in entry.changes}


def _make(entry: Entry, sheet: Sheet) -> None:
    for change in entry.changes:
        if not change.where:
            sheet.add(change.after)
        elif len(rows := sheet.find(change.where)) == 1:
            change.before = {name: sheet.get(rows[0], name) for name in change.after}
            sheet.set(rows[0], change.after)
        else:
            raise OutOfDate(f"the meter's line in {sheet.name} has changed")


def _unmake(entry: Entry, sheet: Sheet) -> None:
    for change in entry.changes:
        for row in sheet.find({_ID_COLUMN: change.after[_ID_COLUMN]}):
            if change.where:
                sheet.set(row, change.before)
            else:
                sheet.remove(row)
