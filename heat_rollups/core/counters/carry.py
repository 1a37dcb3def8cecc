"""The carry is what one batch hands to the next: for each meter, arrays of records, kept byte for byte."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import rows_of_groups
from heat_rollups.core.counters.outline import POINT, STATE, fresh_states
from heat_rollups.core.counters.records import LONG_AGO, SPAN

_LISTS = {"outlines": POINT, "told": SPAN}
CARRY_SCHEMA = pa.schema({"key": pa.string()} | dict.fromkeys(("state", *_LISTS), pa.large_binary()))


class ByMeter(NamedTuple):
    """Meter m has `records[of[m]:of[m + 1]]`."""

    records: np.ndarray
    of: np.ndarray

    def own(self, meter: int) -> np.ndarray:
        return self.records[self.of[meter] : self.of[meter + 1]]

    def replaced(self, by_meter: Mapping[int, np.ndarray]) -> "ByMeter":
        if not by_meter:
            return self
        meters, size = np.fromiter(by_meter, np.int64), len(self.of) - 1
        starts = np.append(self.of, self.of[-1] + np.cumsum([len(each) for each in by_meter.values()], dtype=int))
        chosen = np.arange(size)
        chosen[meters] = size + np.arange(len(meters))
        rows, of = rows_of_groups(starts, chosen)
        as_bytes = np.dtype((np.void, self.records.itemsize))  # NumPy would copy field by field
        both = np.concatenate([each.view(as_bytes) for each in (self.records[: self.of[-1]], *by_meter.values())])
        return ByMeter(both.take(rows).view(self.records.dtype), of)


class Carried(NamedTuple):
    states: np.ndarray
    outlines: ByMeter
    told: ByMeter  # the judge's spans that are not settled, as they were last written

    @classmethod
    def unpack(cls, carry: pa.Table, rows: pa.Array) -> Self:
        """Return the carry of the meters in these rows, where null is a new meter. The states may be written to."""
        states = fresh_states(len(rows))
        known = _unpack(carry["state"].take(rows.drop_null()), np.dtype((np.void, STATE.itemsize))).records
        states.view(known.dtype)[rows.is_valid().to_numpy(zero_copy_only=False)] = known
        return cls(states, *(_unpack(carry[name].take(rows), kind) for name, kind in _LISTS.items()))

    def pack(self, keys: pa.Array) -> pa.Table:
        """Return a table with a row for each meter that has been heard from."""
        columns = map(_pack, (ByMeter(self.states, np.arange(len(keys) + 1)), self.outlines, self.told))
        return pa.table([keys, *columns], schema=CARRY_SCHEMA).filter(self.states["heard_at"] != LONG_AGO)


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
        pa.py_buffer(column.records[: column.of[-1]].view(np.uint8).copy()),
    ]
    return pa.Array.from_buffers(pa.large_binary(), len(column.of) - 1, buffers)
