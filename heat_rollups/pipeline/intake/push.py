"""Deliveries from files: landing them, and the hours that they complete."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa

from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.arrays.tables import extent
from heat_rollups.core.readings.deliveries import first_number
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.pipeline.intake.imports import Import, imports_note, read_imports
from heat_rollups.pipeline.intake.land import Landed, land
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.staging import Staged
from heat_rollups.pipeline.project.project import START_NOTE
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition

LONGEST_HISTORY_YEARS = 20


class Delivery(NamedTuple):
    readings: pa.Table | Staged
    name: str = ""
    digest: str = ""  # of the file's bytes
    key: str | None = None

    def extent(self) -> Span:
        return self.readings.extent if isinstance(self.readings, Staged) else extent(self.readings)

    def content(self) -> str:
        """A hash of the readings, whatever their order."""
        return self.readings.content if isinstance(self.readings, Staged) else RowHasher().whole(self.readings)


class Pushed(NamedTuple):
    landed: Landed
    span: Span  # the hours from the first reading to the last


def push(
    raw: RawStep,
    deliveries: Sequence[Delivery],
    *,
    close_day: bool = False,
    again: bool = False,
    advance: Callable[[int], None] = lambda readings: None,
) -> Pushed:
    """Land deliveries in their order, all or none. No reading may be from before `earliest_allowed`.

    Without a source, hours before the latest reading become complete; with `close_day`, the rest of its day too,
    if that has ended. With `again`, a file that has been taken in before counts as a new delivery.
    """
    project, calendar = raw.project, raw.project.calendar
    deliveries = [delivery for delivery in deliveries if delivery.readings.num_rows]
    if not deliveries:
        return Pushed(Landed(), Span(0, 0))
    extents = [delivery.extent() for delivery in deliveries]
    spans = [calendar.cover("hour", each) for each in extents]
    latest = max(each.end for each in extents) - 1
    day_end = calendar.ceil("day", latest + 1)
    known_through = day_end if close_day and day_end <= project.clock() else min(latest, project.clock())
    notes = [imports_note(raw, delivery.content()) for delivery in deliveries]
    # A staged file keeps the number that it was written with, unless that would put it before an earlier file.
    leading = takewhile(lambda readings: isinstance(readings, Staged), (each.readings for each in deliveries))
    reserved = dict(enumerate(staged.number for staged in leading))

    def work(edit: Edit) -> Pushed:
        start = move_start(edit, raw, min(spans).start)
        state = edit.note(_state_note(raw), {"start": start, "through": start})
        imports = {note: read_imports(edit.note(note, [])) for note in notes}
        numbered = []
        first_turn = first_number(edit.base)
        for turn, (delivery, span, note) in enumerate(zip(deliveries, spans, notes, strict=True), first_turn):
            # An old file keeps its old place among the deliveries, so it cannot undo a correction.
            earlier = [each.number for each in imports[note] if not each.undone and not again]
            number = max(earlier, default=reserved.get(turn - first_turn, turn))
            imports[note].append(Import(turn, number, delivery.name, delivery.digest, delivery.key, *span))
            edit.set_note(note, imports[note])
            numbered.append((number, delivery.readings))
        through = max(state["through"], known_through)
        edit.set_note(_state_note(raw), {"start": start, "through": through})
        if raw.pulled:
            landed = land(edit, raw, spans, numbered, advance=advance)
        else:
            passed = [Span(start, state["start"]), Span(max(start, state["through"]), through)]
            hours = spans + [calendar.cover("hour", span) for span in passed]
            landed = land(edit, raw, hours, numbered, stamp=partial(stamp_through, through), advance=advance)
        return Pushed(landed, Span(min(spans).start, max(span.end for span in spans)))

    return project.store.change(work)


def cover_start(raw: RawStep) -> None:
    """When the start has moved earlier, the hours that this adds lie before a reading, so they are complete."""

    def work(edit: Edit) -> None:
        state, start = edit.note(_state_note(raw)), raw.project.start(edit)
        if state and start is not None and start < state["start"]:
            edit.set_note(_state_note(raw), state | {"start": start})
            land(edit, raw, [Span(start, state["start"])], [], stamp=partial(stamp_through, state["through"]))

    raw.project.store.change(work)


def move_start(edit: Edit, raw: RawStep, earliest: int) -> int:
    """The project's start, which follows the earliest data unless it is configured."""
    start, day = raw.project.start(edit), raw.project.calendar.floor("day", earliest)
    if start is None or (day < start and not raw.project.config.start):
        edit.set_note(START_NOTE, day)
        return day
    return start


def _state_note(raw: RawStep) -> str:
    return f"pushed/{raw.name}"


def earliest_allowed(raw: RawStep) -> int:
    project = raw.project
    if project.config.start:
        return project.calendar.midnight(project.config.start)
    return project.calendar.floor("day", project.clock() - LONGEST_HISTORY_YEARS * 366 * DAY - HOUR)


def stamp_through(instant: int, hour: Partition) -> Partition:
    return hour._replace(through=min(max(hour.through, instant), hour.end))
