"""A large delivery on its way in: written as raw files while it is still being read, so that memory stays flat.

The manifest does not list those files until the delivery lands. An hour that has nothing else then takes its staged
file as it is, and any other merges it.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.deliveries import merge, numbered, reserved_number
from heat_rollups.core.hashing import add_hashes
from heat_rollups.core.hour_index import HourIndex
from heat_rollups.core.spans import ALWAYS, HOUR, Span
from heat_rollups.core.tables import NO_ROWS, extent, row_edges
from heat_rollups.core.threads import WORKERS, map_threaded
from heat_rollups.pipeline.raw import RawStep
from heat_rollups.store.edit import Edit, file_groups
from heat_rollups.store.manifest import Partition

# In a file that is roughly in order of time, an hour that so many rows have not mentioned is over.
_ROWS_UNTIL_OVER = 1_500_000
_MOST_VALUES_HELD = 160_000_000  # about 1.2 GB


class _Part(NamedTuple):
    readings: HourIndex
    extent: Span
    content: str


_Job = Callable[[], _Part | None]


class Staged:
    """Its files go when it does, apart from those that an hour has taken."""

    def __init__(self, raw: RawStep, parts: Sequence[Callable[[], pa.Table]]) -> None:
        """Reads the parts, which are the delivery's readings in their order."""
        store = raw.project.store
        self.number = reserved_number(store.new_revision())
        self.num_rows = 0
        self.extent = Span(ALWAYS.end, ALWAYS.start)
        self.content = add_hashes([])
        self._raw = raw
        self._edit = Edit(store.manifest, store.files)
        self._runs: dict[int, list[Partition]] = defaultdict(list)  # by hour, each time that it was written
        weakref.finalize(self, self._edit.discard)

        held = over = HourIndex()
        read: list[tuple[int, np.ndarray]] = []  # for each part, the rows up to its end, and its hours
        for first in range(0, len(parts), WORKERS):
            reading: list[_Job] = [partial(self._read, part) for part in parts[first : first + WORKERS]]
            for part in filter(None, map_threaded(call, reading + self._writers(over))):
                self._count(part)
                held = HourIndex.join([held, part.readings])
                read.append((self.num_rows, part.readings.hours()))
            read = [(end, hours) for end, hours in read if end >= self.num_rows - _ROWS_UNTIL_OVER]
            held, over = held.split(np.concatenate([hours for _, hours in read]))
            if held.num_rows * (len(raw.columns) + 2) > _MOST_VALUES_HELD:
                map_threaded(call, self._writers(HourIndex.join([over, held])))
                held = over = HourIndex()
        map_threaded(call, self._writers(HourIndex.join([over, held])))

    def counts(self, hours: np.ndarray) -> np.ndarray:
        return np.array([sum(run.rows for run in self._runs.get(hour, ())) for hour in hours.tolist()], np.int64)

    def take(self, hours: np.ndarray, number: int) -> pa.Table:
        """These hours' readings, as the log of a delivery with this number."""
        runs = [(turn, run) for hour in hours.tolist() for turn, run in enumerate(self._runs.get(hour, ()))]
        in_order = [run for _, run in sorted(runs, key=lambda each: each[0])]
        return numbered(self._edit.read(in_order).drop_columns("delivery"), number) if runs else NO_ROWS

    def hand_over(self, hour: Partition) -> Partition | None:
        """An empty hour with the staged rows in it, if they were written in one go."""
        run, *others = self._runs[hour.start]
        if others:
            return None
        self._edit.keep_file(str(run.file))
        return run._replace(through=hour.through, fingerprint=hour.fingerprint, stale=hour.stale)

    def _read(self, part: Callable[[], pa.Table]) -> _Part:
        readings = part()
        index = HourIndex.of(self._raw.with_every_field(readings), partial(self._raw.project.calendar.floor, "hour"))
        return _Part(index, extent(readings), self._edit.hasher.whole(readings))

    def _count(self, part: _Part) -> None:
        if not part.extent.empty:
            self.extent = Span(min(self.extent.start, part.extent.start), max(self.extent.end, part.extent.end))
        self.content = add_hashes([self.content, part.content])
        self.num_rows += part.readings.num_rows

    def _writers(self, readings: HourIndex) -> list[_Job]:
        hours = readings.hours()
        return [partial(self._write, readings, hours[group]) for group in file_groups(readings.counts(hours))]

    def _write(self, readings: HourIndex, hours: np.ndarray) -> None:
        edges = np.append(hours, hours[-1] + HOUR)
        rows = merge(NO_ROWS, numbered(readings.take(hours), self.number), edges[0]).current
        ends = row_edges(rows, edges)
        summaries = self._raw.summaries(rows, ends)
        drafts = [
            Partition(self._raw.name, hour, hour + HOUR, hour, summary=summary)
            for hour, summary in zip(hours.tolist(), summaries, strict=True)
        ]
        for record in self._edit.write_rows(drafts, rows, ends, {}):
            self._runs[record.start].append(record)
