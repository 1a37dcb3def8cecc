"""Finding a large table's readings by hour, without sorting or copying the whole of it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from heat_rollups.core.aggregates import group_starts
from heat_rollups.core.spans import HOUR
from heat_rollups.core.tables import narrowed, values
from heat_rollups.core.threads import map_threaded


@dataclass(frozen=True)
class _Piece:
    batch: pa.RecordBatch
    order: np.ndarray | None  # its rows by hour, unless they come that way
    hours: np.ndarray  # the hours that it has, as places in the list of all
    ends: np.ndarray  # how many of its rows lie before each of them, and then how many it has


class HourIndex:
    """`hours` are the rising starts of hours that hold all the readings. They are named by their place in that list."""

    def __init__(self, readings: pa.Table, hours: np.ndarray) -> None:
        self._schema = readings.schema
        batches = [batch for batch in readings.to_batches(1 << 18) if batch.num_rows]
        self._pieces = map_threaded(lambda batch: self._index(batch, hours), batches)
        self._first, self._last = (np.array([piece.hours[end] for piece in self._pieces]) for end in (0, -1))
        self.counts = np.zeros(len(hours), np.int64)
        for piece in self._pieces:
            self.counts[piece.hours] += np.diff(piece.ends)

    def take(self, first_hour: int, end_hour: int) -> pa.Table:
        batches = []
        for index in np.flatnonzero((self._first < end_hour) & (self._last >= first_hour)):
            piece = self._pieces[index]
            low, high = piece.ends[np.searchsorted(piece.hours, [first_hour, end_hour])]
            if high > low:
                batches.append(
                    piece.batch[low:high] if piece.order is None else piece.batch.take(piece.order[low:high])
                )
        return pa.Table.from_batches(batches, self._schema)

    @staticmethod
    def _index(batch: pa.RecordBatch, hours: np.ndarray) -> _Piece:
        time = values(batch, "time")
        origin = hours[np.searchsorted(hours, time.min(), "right") - 1]
        hour = narrowed((time - origin) // HOUR)
        order = None
        if (hour[1:] < hour[:-1]).any():
            order = np.argsort(hour, kind="stable").astype(np.int32)
            hour = hour.take(order)
        ends = group_starts(hour)
        return _Piece(batch, order, np.searchsorted(hours, origin + hour[ends[:-1]].astype(np.int64) * HOUR), ends)
