"""This module stages a large delivery: it writes raw files while still reading, so that memory stays flat.

The manifest does not list those files until the delivery lands. An hour that has nothing else then takes its staged
file as it is, and any other merges it.
"""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.hashing import add_hashes
from heat_rollups.core.arrays.hour_index import HourIndex
from heat_rollups.core.arrays.tables import NO_ROWS, extent, row_edges
from heat_rollups.core.arrays.threads import map_threaded, taken_from
from heat_rollups.core.readings.deliveries import merge, numbered, reserved_number
from heat_rollups.core.readings.validity import field_rules
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.forgotten import Forgotten, forgotten
from heat_rollups.store.edit import Edit, file_groups
from heat_rollups.store.manifest import Partition

# In a file that is roughly in order of time, an hour that so many rows have not mentioned is over.
_ROWS_UNTIL_OVER = 750_000
_MOST_VALUES_HELD = 160_000_000  # about 1.2 GB


class _Part(NamedTuple):
    readings: HourIndex
    extent: Span


class _Backlog:
    """A backlog takes a delivery's parts in any order, and queues finished hours for writing. Threads share it."""

    def __init__(self, most_rows: int) -> None:
        # An entry has the number of the part that ended some hours, their readings, and the hours for one file.
        self.due: deque[tuple[int, HourIndex, np.ndarray]] = deque()
        self.num_rows = 0
        self.extent = Span(ALWAYS.end, ALWAYS.start)
        self._most_rows = most_rows
        self._lock = Lock()
        self._early: dict[int, _Part] = {}
        self._next = 0
        self._held = HourIndex()
        self._recent: list[tuple[int, np.ndarray]] = []  # for each part, the rows up to its end, and its hours

    def add(self, place: int, part: _Part) -> None:
        with self._lock:
            self._early[place] = part
            while self._next in self._early:
                self._follow(self._early.pop(self._next))
                self._next += 1

    def flush(self) -> None:
        self._queue(self._held)
        self._held = HourIndex()

    def _follow(self, part: _Part) -> None:
        if not part.extent.empty:
            self.extent = Span(min(self.extent.start, part.extent.start), max(self.extent.end, part.extent.end))
        self.num_rows += part.readings.num_rows
        self._recent.append((self.num_rows, part.readings.hours()))
        self._recent = [(end, hours) for end, hours in self._recent if end >= self.num_rows - _ROWS_UNTIL_OVER]
        held = HourIndex.join([self._held, part.readings])
        self._held, over = held.split(np.concatenate([hours for _, hours in self._recent]))
        self._queue(over)
        if self._held.num_rows > self._most_rows:
            self.flush()

    def _queue(self, readings: HourIndex) -> None:
        hours = readings.hours()
        self.due.extend((self._next, readings, hours[group]) for group in file_groups(readings.counts(hours)))


class Staged:
    """This object holds a delivery's staged raw files, if any. They are deleted with it, unless an hour took them."""

    def __init__(self) -> None:
        self.number = 0  # of the delivery, as the files have it; 0 if there are none
        self.forgotten = Forgotten()  # whose readings were left out
        self.left_out: list[int] = []  # for each part, how many those were
        self.num_rows, self.extent, self.content = 0, Span(0, 0), add_hashes([])
        self._runs: dict[int, dict[int, Partition]] = {}  # by hour, and by the part after which it was written
        self._hashes: list[str] = []
        self._conflicts: list[pa.Table] = []

    @classmethod
    def of(cls, raw: RawStep, parts: Sequence[Callable[[], pa.Table]]) -> "Staged":
        """Read and stage the parts, each of which returns its readings. They are given in the file's order."""
        staged = cls()
        if parts:
            staged._take_in(raw, parts)
        return staged

    def _take_in(self, raw: RawStep, parts: Sequence[Callable[[], pa.Table]]) -> None:
        store = raw.project.store
        self.number, self.forgotten = reserved_number(store.new_revision()), forgotten(store)
        self._raw, self._edit = raw, Edit(store.manifest, store.files)
        weakref.finalize(self, self._edit.discard)
        backlog = _Backlog(_MOST_VALUES_HELD // (len(raw.columns) + 2))

        def take_part(place: int) -> None:
            backlog.add(place, self._read(parts[place]))
            for due in taken_from(backlog.due):
                self._write(*due)

        map_threaded(take_part, range(len(parts)))
        backlog.flush()
        map_threaded(lambda due: self._write(*due), backlog.due)
        self.num_rows, self.extent, self.content = backlog.num_rows, backlog.extent, add_hashes(self._hashes)

    def counts(self, hours: np.ndarray) -> np.ndarray:
        return np.array([sum(run.rows for run in self._runs.get(hour, {}).values()) for hour in hours.tolist()], int)

    def take(self, hours: np.ndarray, number: int) -> pa.Table:
        """Return these hours' readings, as the log of a delivery with this number."""
        runs = sorted((turn, hour, run) for hour in hours.tolist() for turn, run in self._runs.get(hour, {}).items())
        return (
            numbered(self._edit.read([run for *_, run in runs]).drop_columns("delivery"), number) if runs else NO_ROWS
        )

    def conflicts(self) -> list[pa.Table]:
        """Return the conflicts, as in `Merged.conflicts`. An hour written in several runs is reread to compare them."""
        hours = np.array(sorted(hour for hour, runs in self._runs.items() if len(runs) > 1), np.int64)
        across_runs = map_threaded(
            lambda some: merge(NO_ROWS, self.take(some, self.number), some[0], field_rules(self._raw.config)).conflicts,
            [hours[group] for group in file_groups(self.counts(hours))],
        )
        return self._conflicts + [table for tables in across_runs for table in tables]

    def hand_over(self, hour: Partition) -> Partition | None:
        """Return the empty `hour` with its staged file as its rows, or None if they were written in several runs."""
        run, *others = self._runs[hour.start].values()
        if others:
            return None
        self._edit.keep_file(str(run.file))
        return run._replace(through=hour.through, fingerprint=hour.fingerprint, stale=hour.stale)

    def _read(self, part: Callable[[], pa.Table]) -> _Part:
        readings = self._raw.with_every_field(self.forgotten.keep_out(given := part()))
        self.left_out.append(given.num_rows - readings.num_rows)
        return _Part(HourIndex.of(readings, partial(self._raw.project.calendar.floor, "hour")), extent(readings))

    def _write(self, turn: int, readings: HourIndex, hours: np.ndarray) -> None:
        edges, given = np.append(hours, hours[-1] + HOUR), readings.take(hours)
        self._hashes.append(self._edit.hasher.whole(given))
        merged = merge(NO_ROWS, numbered(given, self.number), edges[0], field_rules(self._raw.config))
        self._conflicts += merged.conflicts
        rows = merged.current
        ends = row_edges(rows, edges)
        summaries = self._raw.summaries(rows, ends)
        drafts = [
            Partition(self._raw.name, hour, hour + HOUR, hour, summary=summary)
            for hour, summary in zip(hours.tolist(), summaries, strict=True)
        ]
        for record in self._edit.write_rows(drafts, rows, ends, {}):
            self._runs.setdefault(record.start, {})[turn] = record
