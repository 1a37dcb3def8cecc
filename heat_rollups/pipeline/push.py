"""Deliveries from files: landing them, and taking one back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.hashing import RowHasher
from heat_rollups.core.spans import DAY, HOUR, Span
from heat_rollups.core.tables import values
from heat_rollups.errors import UserError
from heat_rollups.pipeline.land import Landed, land
from heat_rollups.pipeline.project import START_NOTE
from heat_rollups.pipeline.raw import RawStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition

LONGEST_HISTORY_YEARS = 20


class Delivery(NamedTuple):
    readings: pa.Table
    name: str = ""
    digest: str = ""  # of the file's bytes


class Pushed(NamedTuple):
    landed: Landed
    span: Span  # the hours from the first reading to the last
    seen_before: list[str]  # names of the deliveries that had been taken in already


def push(
    raw: RawStep,
    deliveries: Sequence[Delivery],
    *,
    close_day: bool = False,
    advance: Callable[[int], None] = lambda readings: None,
) -> Pushed:
    """Land deliveries that have passed `check_start`, in their order, all or none.

    Without a source, hours before the latest reading become complete; with `close_day`, the rest of its day too,
    if that has ended.
    """
    project, calendar = raw.project, raw.project.calendar
    deliveries = [delivery for delivery in deliveries if delivery.readings.num_rows]
    if not deliveries:
        return Pushed(Landed(), Span(0, 0), [])
    extents = [_extent(delivery.readings) for delivery in deliveries]
    spans = [calendar.cover("hour", extent) for extent in extents]
    latest = max(extent.end for extent in extents) - 1
    day_end = calendar.ceil("day", latest + 1)
    known_through = day_end if close_day and day_end <= project.clock() else min(latest, project.clock())
    # A delivery is known by its readings, so that an old file cannot undo a correction however it was saved again.
    notes = [f"{_prefix(raw)}{RowHasher().whole(delivery.readings)}" for delivery in deliveries]

    def work(edit: Edit) -> Pushed:
        start = move_start(edit, raw, min(spans).start)
        state = edit.note(f"pushed/{raw.name}", {"start": start, "through": start, "number": 0})
        number = max(state["number"], edit.base * _PER_REVISION)
        numbered, seen_before = [], []
        for delivery, span, note in zip(deliveries, spans, notes, strict=True):
            number += 1
            record = edit.note(note)
            if record:
                seen_before.append(delivery.name)
            record = record or {"number": number, "span": span, "files": {}}
            record["files"][delivery.digest] = delivery.name
            edit.set_note(note, record)
            numbered.append((record["number"], delivery.readings))
        through = max(state["through"], known_through)
        edit.set_note(f"pushed/{raw.name}", {"start": start, "through": through, "number": number})

        def stamp(hour: Partition) -> Partition:
            return hour if raw.pulled else hour._replace(through=min(max(hour.through, through), hour.end))

        passed = [Span(start, state["start"]), Span(max(start, state["through"]), through)]
        hours = spans if raw.pulled else spans + [calendar.cover("hour", span) for span in passed]
        landed = land(edit, raw, hours, numbered, stamp=stamp, advance=advance)
        return Pushed(landed, Span(min(spans).start, max(span.end for span in spans)), seen_before)

    return project.store.change(work)


def take_back(raw: RawStep, name: str, digest: str | None) -> Landed | None:
    """Remove what a file delivered. It is found by its bytes, or else as the latest of its name. None if it is not."""

    def work(edit: Edit) -> Landed | None:
        records = edit.notes(_prefix(raw))
        chosen = [note for note, record in records.items() if digest in record["files"]]
        named = [note for note, record in records.items() if name in record["files"].values()]
        chosen = chosen or sorted(named, key=lambda note: records[note]["number"])[-1:]
        if not chosen:
            return None
        for note in chosen:
            edit.note(note)
            edit.set_note(note, None)
        numbers = [records[note]["number"] for note in chosen]
        spans = [held for note in chosen for held in edit.spans(raw.name, Span(*records[note]["span"]))]
        return land(edit, raw, spans, [], sift=lambda log: log.filter(~np.isin(values(log, "delivery"), numbers)))

    return raw.project.store.change(work)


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


_PER_REVISION = 1_000_000  # room for the files of one commit


def _prefix(raw: RawStep) -> str:
    return f"delivery/{raw.name}/"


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
            f"{delivery.name} has {early:,} readings from before {what}, the first at {project.show(extent.start)}. "
            f"To keep them, set start = {project.calendar.local(extent.start).date()} in {CONFIG_FILE}; to set them "
            "aside, run `heat-rollups ingest --skip-early`. Nothing was changed"
        )
