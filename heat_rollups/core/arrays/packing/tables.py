"""Packing and unpacking the columns of a table."""

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.core.arrays.packing.columns import RECIPE, Times, Values, recipe_of
from heat_rollups.core.arrays.tables import read_only

_DIVISORS = [10**decimals for decimals in range(7)]
_FACTORS = [10**9, 10**6]
_SAMPLE_VALUES = 200


def pack(field: pa.Field, column: np.ndarray) -> tuple[pa.Field, np.ndarray] | None:
    """Pack a float64 or int64 column into the smallest integers that give all of it back, or return None."""
    from heat_rollups.core.arrays.packing.loops import MISSING, pack_times, pack_values

    floats, column, numbers = column.dtype == np.float64, read_only(column), np.empty(len(column), np.int64)
    fill, scales = (pack_values, _DIVISORS) if floats else (pack_times, _FACTORS)
    sample = read_only(column[:: len(column) // _SAMPLE_VALUES + 1])
    for scale in scales:
        if fill(sample, scale, numbers) >= 0 and (largest := fill(column, scale, numbers)) >= 0:
            kind = np.int32 if largest < 2**31 else np.int64
            recipe = {"divisor": scale, "missing": int(np.int64(MISSING).astype(kind))} if floats else {"factor": scale}
            packed = pa.field(field.name, pa.from_numpy_dtype(kind), False, {RECIPE: orjson.dumps(recipe)})
            return packed, numbers.astype(kind, copy=False)
    return None


def unpack(table: pa.Table) -> pa.Table:
    """Unpack the packed columns of a table that is in one chunk."""
    for place, name in enumerate(table.column_names):
        if recipe := recipe_of(table.schema, name):
            from heat_rollups.core.arrays.packing.loops import unpacked

            column = pa.array(unpacked((Times if "factor" in recipe else Values).of(table, name)))
            table = table.set_column(place, pa.field(name, column.type, nullable=False), column)
    return table
