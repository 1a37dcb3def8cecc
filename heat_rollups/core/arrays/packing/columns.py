"""A packed column is integers, and its field's metadata says what they stand for."""

from typing import Any, NamedTuple, Self

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.core.arrays.tables import read_only, values

RECIPE = b"packed"


class Times(NamedTuple):
    """These are packed times, each a number times `factor`. Held as words, all widths share one compiled loop."""

    words: np.ndarray  # int32
    wide: bool  # two words make a number
    factor: int = 1

    @classmethod
    def of(cls, piece: pa.Table | pa.RecordBatch, name: str = "time") -> Self:
        numbers = read_only(values(piece, name))
        return cls(numbers.view(np.int32), numbers.itemsize == 8, **recipe_of(piece.schema, name))

    @classmethod
    def plain(cls, time: np.ndarray) -> Self:
        return cls(read_only(time, np.int64).view(np.int32), True)


class Values(NamedTuple):
    """These packed values are each a number over `divisor`, or NaN if `missing`. With no divisor they are floats."""

    words: np.ndarray
    wide: bool
    divisor: int = 0
    missing: int = 0

    @classmethod
    def of(cls, piece: pa.Table | pa.RecordBatch, name: str) -> Self:
        numbers, recipe = read_only(values(piece, name)), recipe_of(piece.schema, name)
        return cls(numbers.view(np.int32), numbers.itemsize == 8, **recipe) if recipe else cls.plain(numbers)

    @classmethod
    def plain(cls, value: np.ndarray) -> Self:
        return cls(read_only(value, np.float64).view(np.int32), True)


def recipe_of(schema: pa.Schema, name: str) -> dict[str, Any]:
    metadata = schema.field(name).metadata if schema.get_field_index(name) >= 0 else None
    return orjson.loads(metadata[RECIPE]) if metadata and RECIPE in metadata else {}
