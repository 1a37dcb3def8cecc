"""What one batch hands to the next: for each meter, arrays of records, kept byte for byte."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import offsets_of, rows_of_groups
from heat_rollups.core.counters.records import BREAK, FORTNIGHT_SEEN, JOINT, LONG_AGO, SPAN, fresh_states

_LISTS = {"breaks": BREAK, "joints": JOINT, "told": SPAN}
CARRY_SCHEMA = pa.schema({"key": pa.string()} | dict.fromkeys(("state", "fortnights", *_LISTS), pa.large_binary()))


class ByMeter(NamedTuple):
    """Meter m has `records[of[m]:of[m + 1]]`."""

    records: np.ndarray
    of: np.ndarray

    def own(self, meter: int) -> np.ndarray:
        return self.records[self.of[meter] : self.of[meter + 1]]

    def any(self, marked: np.ndarray) -> np.ndarray:
        """For each meter, whether one of its records is marked."""
        return np.diff(offsets_of(marked)[self.of]) > 0

    def replaced(self, by_meter: Mapping[int, Sequence[tuple]]) -> "ByMeter":
        meters, size = np.fromiter(by_meter, np.int64), len(self.of) - 1
        new = np.array([record for records in by_meter.values() for record in records], self.records.dtype)
        starts = np.append(self.of, len(self.records) + np.cumsum([len(each) for each in by_meter.values()], dtype=int))
        chosen = np.arange(size)
        chosen[meters] = size + np.arange(len(meters))
        rows, of = rows_of_groups(starts, chosen)
        as_bytes = np.dtype((np.void, new.itemsize))  # NumPy would copy field by field
        both = np.concatenate([self.records.view(as_bytes), new.view(as_bytes)])
        return ByMeter(both.take(rows).view(new.dtype), of)


class Carried(NamedTuple):
    states: np.ndarray
    fortnights: np.ndarray  # two for each meter, the newer first
    breaks: ByMeter  # that are not ripe
    joints: ByMeter
    told: ByMeter  # the open spans, as they were last written

    @classmethod
    def unpack(cls, carry: pa.Table, keys: pa.Array) -> Self:
        """In the order of `keys`. The states and fortnights may be written to."""
        rows = pc.index_in(keys, carry["key"].combine_chunks())
        known = rows.is_valid().to_numpy(zero_copy_only=False)
        states, fortnights = fresh_states(len(keys)), np.zeros((len(keys), 2), FORTNIGHT_SEEN)
        for name, into in (("state", states), ("fortnights", fortnights)):
            stored = _unpack(carry[name].take(rows.drop_null()), np.dtype(np.uint8)).records
            into.view(np.uint8).reshape(len(keys), -1)[known] = stored.reshape(-1, into.nbytes // len(keys))
        return cls(states, fortnights, *(_unpack(carry[name].take(rows), kind) for name, kind in _LISTS.items()))

    def pack(self, keys: pa.Array) -> pa.Table:
        """The rows of the meters that have been heard from."""
        each = np.arange(len(keys) + 1)
        fixed = ByMeter(self.states, each), ByMeter(self.fortnights.reshape(-1), 2 * each)
        columns = [_pack(column) for column in (*fixed, self.breaks, self.joints, self.told)]
        return pa.table([keys, *columns], schema=CARRY_SCHEMA).filter(self.states["read_at"] != LONG_AGO)


def _unpack(column: pa.ChunkedArray, dtype: np.dtype) -> ByMeter:
    binary = column.cast(pa.large_binary()).combine_chunks()
    if len(binary) == 0:
        return ByMeter(np.empty(0, dtype), np.zeros(1, np.int64))
    _, offsets, data = binary.buffers()
    ends = np.frombuffer(offsets, np.int64, len(binary) + 1)
    return ByMeter(np.frombuffer(data, np.uint8, ends[-1]).copy().view(dtype), ends // dtype.itemsize)


def _pack(column: ByMeter) -> pa.Array:
    buffers = [
        None,
        pa.py_buffer(column.of * column.records.itemsize),
        pa.py_buffer(column.records.view(np.uint8).copy()),
    ]
    return pa.Array.from_buffers(pa.large_binary(), len(column.of) - 1, buffers)
