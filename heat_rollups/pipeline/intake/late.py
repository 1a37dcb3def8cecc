"""This module records the readings that changed complete hours, so that a rebuilt partition can say why it changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import align, spread, values
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.core.words import counted
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Partition
from heat_rollups.store.notes import Note

_KEPT = 35 * DAY
# A larger change is an import of history, which comparing would slow down.
_MOST_HOURS = 7 * 24
_MOST_ROWS = 3_000_000
_KEYS_KEPT = 20
_CHANGES_A_DAY = 500


class LateChange(NamedTuple):
    """A late change counts what one landing did to one complete hour."""

    hour: int
    at: int
    late: int
    corrected: int
    removed: int
    meters: int
    keys: list[str]  # the first few


class Late(Note):
    """This note holds one day's late changes, and is kept under the raw step's name and the day's midnight."""

    kind = "late"
    changes: list[LateChange]


def note_late(edit: Edit, raw: Step, changed: Sequence[Partition], stored: Mapping[int, Partition]) -> None:
    pairs = [(old, new) for new in changed if (old := stored.get(new.start)) and old.complete and old.hash != new.hash]
    if not pairs or len(pairs) > _MOST_HOURS or sum(old.rows + new.rows for old, new in pairs) > _MOST_ROWS:
        return
    olds, news = zip(*sorted(pairs), strict=True)
    by_day = defaultdict(list)
    with suppress(CorruptFile):  # landing is how such an hour is mended
        for change in _compare(raw, edit.read(olds), edit.read(news), [new.start for new in news]):
            by_day[str(raw.project.calendar.floor("day", change.hour))].append(change)
    for day, changes in by_day.items():
        earlier = edit.get(Late, raw.name, day) or Late(changes=[])
        edit.keep(Late(changes=[*earlier.changes, *changes][-_CHANGES_A_DAY:]), raw.name, day)


def drop_old_changes(edit: Edit, now: int) -> None:
    for address, note in edit.every(Late).items():
        if note.changes[-1].at < now - _KEPT:
            edit.drop(Late, address)


def late_changes(step: Step, span: Span) -> list[LateChange]:
    """Return the late changes to the readings behind `step`, on the days that `span` or an hour beside it touches."""
    project, around = step.project, Span(span.start - HOUR, span.end + HOUR)
    raws = [each for each in (step, *step.ancestors()) if not each.inputs]
    days = project.calendar.edges("day", around)[:-1].tolist()
    notes = (project.store.get(Late, raw.name, str(day)) for raw in raws for day in days)
    return [change for note in notes if note for change in note.changes]


def say_late(step: Step, changes: Sequence[LateChange], span: Span) -> str:
    """Describe the changes in `span`, or else those beside it, since a reading also closes the hour before it."""
    own = [each for each in changes if span.start <= each.hour < span.end]
    beside = [each for each in changes if span.start - HOUR <= each.hour <= span.end] if step.inputs else []
    if not (found := own or beside):
        return ""
    totals = {kind: sum(getattr(each, kind) for each in found) for kind in ("late", "corrected", "removed")}
    readings = " and ".join(counted(count, f"{kind} reading") for kind, count in totals.items() if count)
    meters = max(len({key for each in found for key in each.keys}), *(each.meters for each in found))
    is_exact = len(found) == 1 or all(each.meters == len(each.keys) for each in found)
    return (
        f"{readings} for {'' if is_exact else 'at least '}{counted(meters, 'meter')}{'' if own else ', an hour away'}"
    )


def _compare(raw: Step, old: pa.Table, new: pa.Table, hours: list[int]) -> list[LateChange]:
    pairs, (was, now) = align(old, new)
    size, differs = pairs.num_rows, np.zeros(pairs.num_rows, bool)
    had, has = spread(np.True_, was, size, False), spread(np.True_, now, size, False)
    for name in raw.columns:
        before, after = spread(values(old, name), was, size), spread(values(new, name), now, size)
        differs |= (before != after) & ~(np.isnan(before) & np.isnan(after))
    kinds = np.array([has & ~had, has & had & differs, had & ~has])
    edges, changes = np.searchsorted(values(pairs, "time"), [*hours, hours[-1] + HOUR]), []
    for hour, first, end in zip(hours, edges, edges[1:], strict=False):
        own = kinds[:, first:end]
        if keys := pc.unique(pairs["key"][first:end].filter(own.any(axis=0)).cast(pa.string())).to_pylist():
            late, corrected, removed = own.sum(axis=1).tolist()
            changes.append(
                LateChange(hour, raw.project.clock(), late, corrected, removed, len(keys), keys[:_KEYS_KEPT])
            )
    return changes
