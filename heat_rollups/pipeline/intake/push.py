"""This module lands the deliveries from files, and completes the hours that they cover."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from heat_rollups.core.readings.deliveries import first_number
from heat_rollups.core.readings.intervals import intervals_extent
from heat_rollups.core.readings.plausibility import LONGEST_HISTORY
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.imports import Import, Imports
from heat_rollups.pipeline.intake.land import Landed, land
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition
from heat_rollups.store.notes import Note


class Known(Note):
    """This note holds the time for which files have made a raw step's readings known, under the step's name."""

    kind = "pushed"
    start: int
    through: int


class Pushed(NamedTuple):
    landed: Landed
    span: Span  # the hours from the first reading to the last
    imports: list[Import]  # one for each delivery that has readings


def push(
    raw: RawStep,
    deliveries: Sequence[Delivery],
    *,
    close_day: bool = False,
    again: bool = False,
    advance: Callable[[int], None] = lambda readings: None,
) -> Pushed:
    """Land deliveries in their order, all or none. No reading may be from before `earliest_allowed`.

    Without a source, hours before the latest reading, or its interval's end, become complete; with `close_day`, the
    rest of its day too, if that has ended. With `again`, their values count even where they have been replaced before.
    """
    project, calendar = raw.project, raw.project.calendar
    deliveries = [delivery for delivery in deliveries if not delivery.extent().empty]
    if not deliveries:
        return Pushed(Landed(), Span(0, 0), [])
    unnumbered = [_describe(raw, delivery, close_day) for delivery in deliveries]
    spans = [entry.span for entry in unnumbered]
    contents = [delivery.content() for delivery in deliveries]

    def work(edit: Edit) -> Pushed:
        start = move_start(edit, raw, min(spans).start)
        before = edit.get(Known, raw.name) or Known(start=start, through=start)
        imports = _record(edit, raw, deliveries, unnumbered, contents, again)
        numbered = [(entry.number, delivery) for entry, delivery in zip(imports, deliveries, strict=True)]
        through = max(before.through, *(entry.through for entry in imports if entry.through is not None))
        edit.keep(Known(start=start, through=through), raw.name)
        complete = raw.completed_by_files(through)
        passed = [Span(start, min(before.start, complete)), Span(max(start, before.through), complete)]
        hours = spans + [calendar.cover("hour", span) for span in passed if not span.empty]
        landed = land(edit, raw, hours, numbered, stamp=partial(stamp_through, complete), advance=advance)
        return Pushed(landed, Span(min(spans).start, max(span.end for span in spans)), imports)

    return project.store.change(work)


def _describe(raw: RawStep, delivery: Delivery, close_day: bool) -> Import:
    """Return the import that records a delivery, with its turn and number still 0."""
    calendar, now, span = raw.project.calendar, raw.project.clock(), delivery.extent()
    day_end, latest = calendar.ceil("day", span.end), span.end - 1
    if covered := intervals_extent(delivery.readings):
        span, latest = Span(min(span.start, covered.start), span.end), max(latest, covered.end)
    through = day_end if close_day and day_end <= now else min(latest, now)
    return Import(0, 0, delivery.name, delivery.digest, *calendar.cover("hour", span), delivery.flags, through)


def _record(
    edit: Edit,
    raw: RawStep,
    deliveries: Sequence[Delivery],
    unnumbered: Sequence[Import],
    contents: Sequence[str],
    again: bool,
) -> list[Import]:
    """Number the imports, and note them. The same file taken in the same way once more is no new import."""
    noted = {content: note.entries if (note := edit.get(Imports, raw.name, content)) else [] for content in contents}
    # A staged file keeps the number that it was written with, unless that would put it before an earlier file.
    reserved = {} if again else dict(enumerate(takewhile(bool, (each.staged.number for each in deliveries))))
    imports = []
    for place, (delivery, entry, content) in enumerate(zip(deliveries, unnumbered, contents, strict=True)):
        repeated = [] if again else [old for old in noted[content] if _is_repeated(old, entry)]
        if earlier := delivery.continues or next(iter(repeated), None):
            entry = entry._replace(turn=earlier.turn, number=earlier.number)
        else:
            turn = first_number(edit.base, insists=again) + place
            entry = entry._replace(turn=turn, number=reserved.get(place, turn))
        if entry not in noted[content]:
            noted[content].append(entry)
        imports.append(entry)
    for content, entries in noted.items():
        edit.keep(Imports(entries=entries), raw.name, content)
    return imports


def _is_repeated(old: Import, new: Import) -> bool:
    same_flags = old.flags == new.flags or not old.all_flags_recorded
    return not old.undone and (old.name, old.digest) == (new.name, new.digest) and same_flags


def cover_start(raw: RawStep) -> None:
    """Add the hours that an earlier start has brought in. They lie before a reading, so they are complete."""

    def work(edit: Edit) -> None:
        known, start = edit.get(Known, raw.name), raw.project.start(edit)
        if known and start is not None and start < known.start:
            edit.keep(Known(start=start, through=known.through), raw.name)
            land(edit, raw, [Span(start, known.start)], [], stamp=partial(stamp_through, known.through))

    raw.project.store.change(work)


def move_start(edit: Edit, raw: RawStep, earliest: int) -> int:
    """Move the project's start back to the day of `earliest` if that is earlier and none is configured. Return it."""
    start, day = raw.project.start(edit), raw.project.calendar.floor("day", earliest)
    if start is None or (day < start and not raw.project.config.start):
        raw.project.set_start(edit, day)
        return day
    return start


def earliest_allowed(raw: RawStep) -> int:
    project = raw.project
    if project.config.start:
        return project.calendar.midnight(project.config.start)
    return oldest_believed(raw)


def oldest_believed(raw: RawStep) -> int:
    """Return the earliest instant at which a reading is believed, unless a `start` says otherwise."""
    return raw.project.calendar.floor("day", raw.project.clock() - LONGEST_HISTORY - HOUR)


def stamp_through(instant: int, hour: Partition) -> Partition:
    return hour._replace(through=min(max(hour.through, instant), hour.end))
