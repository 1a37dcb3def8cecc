"""A packed column is integers, and its field's metadata says what they stand for."""

from typing import Any, NamedTuple, Self

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.core.arrays.tables import read_only, values

_RECIPE = b"packed"
_DIVISORS = [10**decimals for decimals in range(7)]
_FACTORS = [10**9, 10**6]
_SAMPLE_VALUES = 200


class Times(NamedTuple):
    """Each is its number times `factor`. Numbers are held as words, so that a loop is compiled once for every kind."""

    words: np.ndarray  # int32
    wide: bool  # two words make a number
    factor: int = 1

    @classmethod
    def of(cls, piece: pa.Table | pa.RecordBatch, name: str = "time") -> Self:
        numbers = read_only(values(piece, name))
        return cls(numbers.view(np.int32), numbers.itemsize == 8, **_recipe(piece.schema, name))

    @classmethod
    def plain(cls, time: np.ndarray) -> Self:
        return cls(read_only(time, np.int64).view(np.int32), True)

    def unpacked(self) -> np.ndarray:
        from heat_rollups.core.arrays.packing.loops import unpack_times

        if self.factor == 1:
            return self.words.view(np.int64)
        return unpack_times(self, 0, np.empty(len(self.words) >> self.wide, np.int64))


class Values(NamedTuple):
    """Each is its number over `divisor`, or NaN where the number is `missing`. Without a divisor they are floats."""

    words: np.ndarray
    wide: bool
    divisor: int = 0
    missing: int = 0

    @classmethod
    def of(cls, piece: pa.Table | pa.RecordBatch, name: str) -> Self:
        numbers, recipe = read_only(values(piece, name)), _recipe(piece.schema, name)
        return cls(numbers.view(np.int32), numbers.itemsize == 8, **recipe) if recipe else cls.plain(numbers)

    @classmethod
    def plain(cls, value: np.ndarray) -> Self:
        return cls(read_only(value, np.float64).view(np.int32), True)

    def unpacked(self) -> np.ndarray:
        from heat_rollups.core.arrays.packing.loops import unpack_values

        if not self.divisor:
            return self.words.view(np.float64)
        return unpack_values(self, 0, np.empty(len(self.words) >> self.wide))


def pack(field: pa.Field, column: np.ndarray) -> tuple[pa.Field, np.ndarray] | None:
    """A float64 or int64 column as the smallest numbers that give all of it back; None if there are none."""
    from heat_rollups.core.arrays.packing.loops import MISSING, pack_times, pack_values

    floats, column, numbers = column.dtype == np.float64, read_only(column), np.empty(len(column), np.int64)
    fill, scales = (pack_values, _DIVISORS) if floats else (pack_times, _FACTORS)
    sample = read_only(column[:: len(column) // _SAMPLE_VALUES + 1])
    for scale in scales:
        if fill(sample, scale, numbers) >= 0 and (largest := fill(column, scale, numbers)) >= 0:
            kind = np.int32 if largest < 2**31 else np.int64
            recipe = {"divisor": scale, "missing": int(np.int64(MISSING).astype(kind))} if floats else {"factor": scale}
            packed = pa.field(field.name, pa.from_numpy_dtype(kind), False, {_RECIPE: orjson.dumps(recipe)})
            return packed, numbers.astype(kind, copy=False)
    return None


def unpack(table: pa.Table) -> pa.Table:
    """Of a table in one chunk."""
    for place, name in enumerate(table.column_names):
        if recipe := _recipe(table.schema, name):
            column = pa.array((Times if "factor" in recipe else Values).of(table, name).unpacked())
            table = table.set_column(place, pa.field(name, column.type, nullable=False), column)
    return table


def _recipe(schema: pa.Schema, name: str) -> dict[str, Any]:
    metadata = schema.field(name).metadata if schema.get_field_index(name) >= 0 else None
    return orjson.loads(metadata[_RECIPE]) if metadata and _RECIPE in metadata else {}
