"""Lines are stretches of time that each belong to a key. A statement has a row for each of its lines."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import offsets_of, rows_of_groups
from heat_rollups.core.arrays.tables import spread, values
from heat_rollups.core.time.spans import Span

Columns = dict[str, np.ndarray]


class Lines(NamedTuple):
    keys: pa.Array | pa.ChunkedArray  # text, or a dictionary of it
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def over(cls, span: Span, keys: pa.Array) -> "Lines":
        return cls(keys, np.full(len(keys), span.start), np.full(len(keys), span.end))

    @classmethod
    def listed(cls, lines: Iterable[tuple[str, int, int]]) -> "Lines":
        keys, start, end = list(zip(*lines, strict=True)) or ((), (), ())
        return cls(pa.array(keys, pa.string()), np.array(start, np.int64), np.array(end, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Lines"]) -> "Lines":
        """Join the parts end to end. Their keys must be plain text."""
        keys, start, end = zip(*parts, strict=True)
        return cls(pa.concat_arrays(keys), np.concatenate(start), np.concatenate(end))

    @classmethod
    def of_rows(cls, rows: pa.Table) -> "Lines":
        """Return a line for each row, which covers only the instant of its `time`."""
        return cls(rows["key"], values(rows, "time"), values(rows, "time") + 1)

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def extent(self) -> Span:
        return Span(int(self.start.min()), int(self.end.max())) if self.size else Span(0, 0)

    def each(self) -> Iterator[tuple[str, int, int]]:
        return zip(self.keys.to_pylist(), self.start.tolist(), self.end.tolist(), strict=True)

    def take(self, chosen: np.ndarray) -> "Lines":
        return Lines(self.keys.take(chosen), self.start[chosen], self.end[chosen])

    def touch(self, spans: Iterable[Span]) -> np.ndarray:
        touched = np.zeros(self.size, bool)
        for span in (span for span in spans if not span.empty):
            touched |= (self.start < span.end) & (self.end > span.start)
        return touched

    def meets(self, others: "Lines") -> np.ndarray:
        """Return for each line whether it overlaps one of `others` with the same key."""
        return spread(np.True_, self.meet(others)[0], self.size, False)

    def meet(self, others: "Lines") -> tuple[np.ndarray, np.ndarray]:
        """Return the places of each line and each of `others` that overlap with one key, in the order of `others`."""
        near = np.flatnonzero(self.touch([others.extent]))
        own = self.keys.take(near)
        names = pc.unique(own)
        codes = pc.index_in(own, names).to_numpy()
        theirs = pc.index_in(others.keys, names).fill_null(len(names)).to_numpy().astype(np.int64)
        found, starts = rows_of_groups(offsets_of(np.bincount(codes, minlength=len(names) + 1)), theirs)
        line, other = near[np.argsort(codes, kind="stable")][found], np.repeat(np.arange(others.size), np.diff(starts))
        overlap = (self.start[line] < others.end[other]) & (self.end[line] > others.start[other])
        return line[overlap], other[overlap]


def numbered_keys(numbers: np.ndarray, count: int) -> pa.Array:
    """Return keys that sort as these numbers below `count` do, so that rows can be merged by line."""
    names = pc.utf8_lpad(pa.array(np.arange(count)).cast(pa.string()), len(str(count)), "0")
    return pa.DictionaryArray.from_arrays(numbers.astype(np.int32), names)


def rekeyed(rows: pa.Table, keys: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index("key"), "key", keys)


def spread_rows(rows: pa.Table, places: np.ndarray, size: int) -> Columns:
    """Return columns of `size` rows, with the figures of `rows` at `places`. Elsewhere floats are NaN and counts 0."""
    columns = {name: values(rows, name) for name in rows.column_names[2:]}
    return {
        name: spread(column, places, size, np.nan if column.dtype == float else column.dtype.type(0))
        for name, column in columns.items()
    }
