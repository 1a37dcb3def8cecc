"""Deliveries from files: landing them, and the hours that they complete."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.hashing import RowHasher
from heat_rollups.core.spans import DAY, HOUR, Span
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError
from heat_rollups.pipeline.imports import Import, imports_note, read_imports
from heat_rollups.pipeline.land import Landed, land
from heat_rollups.pipeline.project import START_NOTE
from heat_rollups.pipeline.raw import RawStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition

LONGEST_HISTORY_YEARS = 20
_PER_REVISION = 1_000_000  # delivery numbers, so that the files of one commit each get one


class Delivery(NamedTuple):
    readings: pa.Table
    name: str = ""
    digest: str = ""  # of the file's bytes
    key: str | None = None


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
    """Land deliveries that have passed `check_start`, in their order, all or none.

    Without a source, hours before the latest reading become complete; with `close_day`, the rest of its day too,
    if that has ended. With `again`, a file that has been taken in before counts as a new delivery.
    """
    project, calendar = raw.project, raw.project.calendar
    deliveries = [delivery for delivery in deliveries if delivery.readings.num_rows]
    if not deliveries:
        return Pushed(Landed(), Span(0, 0))
    extents = [_extent(delivery.readings) for delivery in deliveries]
    spans = [calendar.cover("hour", extent) for extent in extents]
    latest = max(extent.end for extent in extents) - 1
    day_end = calendar.ceil("day", latest + 1)
    known_through = day_end if close_day and day_end <= project.clock() else min(latest, project.clock())
    notes = [imports_note(raw, RowHasher().whole(delivery.readings)) for delivery in deliveries]

    def work(edit: Edit) -> Pushed:
        start = move_start(edit, raw, min(spans).start)
        state = edit.note(_state_note(raw), {"start": start, "through": start})
        imports = {note: read_imports(edit.note(note, [])) for note in notes}
        numbered = []
        first_turn = edit.base * _PER_REVISION + 1
        for turn, (delivery, span, note) in enumerate(zip(deliveries, spans, notes, strict=True), first_turn):
            # An old file keeps its old place among the deliveries, so it cannot undo a correction.
            earlier = [each.number for each in imports[note] if not each.undone and not again]
            number = max(earlier, default=turn)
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


def pull_number(edit: Edit) -> int:
    """The number of a delivery from the source: after every delivery so far, and before any to come."""
    return -(edit.base + 1) * _PER_REVISION


def move_start(edit: Edit, raw: RawStep, earliest: int) -> int:
    """The project's start, which follows the earliest data unless it is configured."""
    start, day = raw.project.start(edit), raw.project.calendar.floor("day", earliest)
    if start is None or (day < start and not raw.project.config.start):
        edit.set_note(START_NOTE, day)
        return day
    return start


def _state_note(raw: RawStep) -> str:
    return f"pushed/{raw.name}"


def stamp_through(instant: int, hour: Partition) -> Partition:
    return hour._replace(through=min(max(hour.through, instant), hour.end))


def _extent(readings: pa.Table) -> Span:
    extremes = pc.min_max(readings["time"]).as_py()
    return Span(extremes["min"], extremes["max"] + 1)


def earliest_allowed(raw: RawStep) -> int:
    project = raw.project
    if project.config.start:
        return project.calendar.midnight(project.config.start)
    return project.calendar.floor("day", project.clock() - LONGEST_HISTORY_YEARS * 366 * DAY - HOUR)


def check_start(raw: RawStep, delivery: Delivery) -> None:
    project, limit = raw.project, earliest_allowed(raw)
    if delivery.readings.num_rows and (extent := _extent(delivery.readings)).start < limit:
        early = pc.sum(pc.less(delivery.readings["time"], limit)).as_py()
        what = f"start = {project.config.start}" if project.config.start else f"the last {LONGEST_HISTORY_YEARS} years"
        raise UserError(
            f"{delivery.name} has {counted(early, 'reading')} from before {what}, "
            f"the first at {project.show(extent.start)}. "
            f"To keep them, set start = {project.calendar.local(extent.start).date()} in {CONFIG_FILE}; to set them "
            "aside, run `heat-rollups ingest --skip-early`. Nothing was changed"
        )
