"""What one call hands to the next: for each meter its state, and the points that later readings may bear on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.counters.gather import only_lengthens_run
from heat_rollups.core.counters.records import (
    ACCEPTED,
    LONG_AGO,
    OPENS_RUN,
    POINT,
    SETTLED,
    STATE,
    fresh_states,
)
from heat_rollups.core.time.spans import HOUR

CARRY_SCHEMA = pa.schema([("key", pa.string()), ("state", pa.large_binary()), ("points", pa.large_binary())])


def unpack_carry(carry: pa.Table, keys: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states, the points and each meter's offset into them, in the order of `keys`."""
    row = pc.index_in(keys, carry["key"].combine_chunks())
    states = fresh_states(len(keys))
    states[row.is_valid().to_numpy(zero_copy_only=False)] = _records(carry["state"].take(row.drop_null()), STATE)[0]
    return states, *_records(carry["points"].take(row), POINT)


def pack_carry(keys: pa.Array, states: np.ndarray, points: np.ndarray, points_of: np.ndarray) -> pa.Table:
    """The rows of the meters that have been heard from."""
    columns = [keys, _binary(states, np.arange(len(states) + 1)), _binary(points, points_of)]
    return pa.table(columns, schema=CARRY_SCHEMA).filter(np.diff(points_of) > 0)


def _records(column: pa.ChunkedArray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    binary = column.cast(pa.large_binary()).combine_chunks()
    if len(binary) == 0:
        return read_only(np.empty(0, dtype), dtype), np.zeros(1, np.int64)
    _, offsets, data = binary.buffers()
    records_of = np.frombuffer(offsets, np.int64, len(binary) + 1) // dtype.itemsize
    return read_only(np.frombuffer(data, dtype, records_of[-1]), dtype), records_of


def _binary(records: np.ndarray, records_of: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(records_of * records.itemsize), pa.py_buffer(records.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(records_of) - 1, buffers)


@compiled
def keep_needed_points(points: np.ndarray, points_of: np.ndarray, states: np.ndarray, origin: int) -> None:
    """Move the points to carry to the front of `points`, and set `points_of` to match.

    They are the unsettled points, and enough settled ones to make the row of the last settled hour again.
    The choice depends on the readings alone, not on where earlier calls were cut.
    """
    n = 0
    for m in range(len(states)):
        start, end = points_of[m], points_of[m + 1]
        points_of[m] = first = n
        hour = states[m].read_at - (states[m].read_at - origin) % HOUR if states[m].level >= 0 else LONG_AGO
        within_hour = 0
        for p in range(start, end):
            point = points[p]
            if p + 1 < end and p > start and only_lengthens_run(point.marks, points[p + 1].marks):
                continue
            if point.marks & SETTLED and p > start:
                if not point.verdict and not point.event:
                    continue
                if point.verdict and point.time < hour:
                    n = first  # the step into the hour starts here at the earliest
                elif point.verdict:
                    within_hour += 1
                    plain = point.verdict == ACCEPTED and not point.event
                    if within_hour > 2 and plain and points[n - 1].verdict == ACCEPTED and not points[n - 1].event:
                        n -= 1  # two plain steps are as good as one
            points[n] = point
            if point.marks & SETTLED:
                points[n].marks = SETTLED | OPENS_RUN
            n += 1
    points_of[len(states)] = n
