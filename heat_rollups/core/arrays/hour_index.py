"""This module finds a large table's readings by hour, without sorting or copying the whole of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import group_starts, offsets_of
from heat_rollups.core.arrays.tables import NO_ROWS, joined, narrowed, values
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span

_PIECE_ROWS = 1 << 20
_BLOCK_ROWS = 1 << 13
_FEWEST_BLOCKS = 4


@dataclass(frozen=True)
class _Piece:
    batch: pa.RecordBatch
    order: np.ndarray | None  # its rows by hour, unless they come that way
    hours: np.ndarray  # the starts of the hours that it has
    ends: np.ndarray  # how many of its rows lie before each of them, and then how many it has

    @classmethod
    def of(cls, batch: pa.RecordBatch, time: np.ndarray, first: int) -> Self:
        hour = narrowed((time - first) // HOUR)
        order = None
        if (hour[1:] < hour[:-1]).any():
            order = np.argsort(hour, kind="stable").astype(np.int32)
            hour = hour.take(order)
        ends = group_starts(hour)
        return cls(batch, order, first + hour[ends[:-1]].astype(np.int64) * HOUR, ends)

    def rows(self, low: int, high: int) -> pa.RecordBatch:
        """Return the rows from `low` up to `high`, counted in the order of hours."""
        return self.batch[low:high] if self.order is None else self.batch.take(self.order[low:high])

    def only(self, kept: np.ndarray) -> list["_Piece"]:
        """Return a list of one piece that has only the `kept` hours, or an empty list if none is kept."""
        if kept.all() or not kept.any():
            return [self] if kept.all() else []
        sizes = np.diff(self.ends)
        marked = np.repeat(kept, sizes)
        order = np.flatnonzero(marked) if self.order is None else self.order[marked]
        hours, ends = self.hours[kept], offsets_of(sizes[kept])
        # A few rows are copied, so that they do not keep the whole batch in memory.
        few = 2 * len(order) < self.batch.num_rows
        return [_Piece(self.batch.take(order), None, hours, ends) if few else _Piece(self.batch, order, hours, ends)]


def _pieces(batch: pa.RecordBatch, hour_of: Callable[[int], int]) -> list[_Piece]:
    """Cut a batch into pieces. Readings arrive nearly in order, so long runs within one hour need no sorting."""
    time = values(batch, "time")
    blocks = np.append(np.arange(0, len(time), _BLOCK_ROWS), len(time))
    earliest, latest = (extreme.reduceat(time, blocks[:-1]) for extreme in (np.minimum, np.maximum))
    first = hour_of(int(earliest.min()))
    hour = np.where((earliest - first) // HOUR == (latest - first) // HOUR, (earliest - first) // HOUR, -1)
    lengths = np.diff(group_starts(hour))
    hour[np.repeat(lengths < _FEWEST_BLOCKS, lengths)] = -1  # not worth a piece of their own
    pieces = []
    for start, end in pairwise(group_starts(hour)):
        rows = slice(blocks[start], blocks[end])
        if hour[start] < 0:
            pieces.append(_Piece.of(batch[rows], time[rows], first))
        else:
            pieces.append(_Piece(batch[rows], None, first + hour[[start]] * HOUR, blocks[[start, end]] - rows.start))
    return pieces


class HourIndex:
    """An hour index gives a table's readings by hour. Within an hour, they keep the order they were given in."""

    def __init__(self, pieces: Sequence[_Piece] = ()) -> None:
        self._pieces = list(pieces)
        self._first, self._last = (np.array([piece.hours[end] for piece in pieces], np.int64) for end in (0, -1))
        self.num_rows = sum(int(piece.ends[-1]) for piece in pieces)

    @classmethod
    def of(cls, readings: pa.Table, hour_of: Callable[[int], int]) -> Self:
        """Index the readings. `hour_of` gives the start of an instant's hour."""
        batches = [batch for batch in readings.to_batches(_PIECE_ROWS) if batch.num_rows]
        return cls(list(chain(*map_threaded(lambda batch: _pieces(batch, hour_of), batches))))

    @classmethod
    def join(cls, indexes: Sequence["HourIndex"]) -> Self:
        return cls([piece for index in indexes for piece in index._pieces])

    def hours(self) -> np.ndarray:
        return np.unique(joined((piece.hours for piece in self._pieces), np.int64))

    def counts(self, hours: np.ndarray) -> np.ndarray:
        """Count the readings in each of `hours`, which must rise and include every hour that has any."""
        counts = np.zeros(len(hours), np.int64)
        for piece in self._pieces:
            counts[np.searchsorted(hours, piece.hours)] += np.diff(piece.ends)
        return counts

    def take(self, hours: np.ndarray) -> pa.Table:
        """Return the readings from the first of these hours to the last."""
        span, batches = Span(hours[0], hours[-1] + HOUR), []
        for index in np.flatnonzero((self._first < span.end) & (self._last >= span.start)):
            piece = self._pieces[index]
            low, high = piece.ends[np.searchsorted(piece.hours, span)]
            if high > low:
                batches.append(piece.rows(low, high))
        return pa.Table.from_batches(batches) if batches else NO_ROWS

    def split(self, hours: np.ndarray) -> tuple["HourIndex", "HourIndex"]:
        """Return one index of the readings in these hours, and one of the others."""
        hours = np.append(np.unique(hours), ALWAYS.end)
        marks = [(piece, hours[np.searchsorted(hours, piece.hours)] == piece.hours) for piece in self._pieces]
        inside = [part for piece, marked in marks for part in piece.only(marked)]
        return HourIndex(inside), HourIndex([part for piece, marked in marks for part in piece.only(~marked)])
