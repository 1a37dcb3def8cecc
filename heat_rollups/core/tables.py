"""Helpers for the tables that steps pass on.

Such a table has `time` (int64 nanoseconds) and `key` (a dictionary of int32 to string). In its float columns NaN
is the missing value. Its rows are ordered by partition, then key, then time.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.aggregates import group_starts

KEY_TYPE = pa.dictionary(pa.int32(), pa.string())
NO_ROWS = pa.schema({"time": pa.int64(), "key": KEY_TYPE}).empty_table()


def values(table: pa.Table | pa.RecordBatch, name: str) -> np.ndarray:
    """A column as NumPy, not to be written to. One that the table lacks is all NaN."""
    if name not in table.schema.names:
        return np.full(table.num_rows, np.nan)
    return table[name].to_numpy(zero_copy_only=False)


def texts(table: pa.Table, name: str) -> pa.Array:
    """A text column in one piece. One that the table lacks is all null."""
    if name not in table.schema.names:
        return pa.nulls(table.num_rows, pa.string())
    return table[name].cast(pa.string()).combine_chunks()


def shared_names(dictionaries: Iterable[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """Every name in the dictionaries, sorted, and for each dictionary where its names are in that list."""
    distinct: list[pa.Array] = []
    which = []
    for dictionary in dictionaries:
        # Neighbours nearly always share a dictionary, and comparing is far cheaper than hashing.
        if not distinct or not dictionary.equals(distinct[-1]):
            distinct.append(dictionary)
        which.append(len(distinct) - 1)
    if len(distinct) == 1 and pc.all(pc.less(distinct[0][:-1], distinct[0][1:])).as_py():
        return distinct[0], [np.arange(len(distinct[0]), dtype=np.int32)] * len(which)
    names = pc.unique(pa.chunked_array(distinct, pa.string())).sort()
    places = [pc.index_in(dictionary, names).to_numpy() for dictionary in distinct]
    return names, [places[index] for index in which]


def key_codes(table: pa.Table) -> tuple[np.ndarray, pa.Array]:
    """Each row's place in a sorted list of key names, and that list."""
    chunks = table["key"].chunks
    names, places = shared_names(chunk.dictionary for chunk in chunks)
    codes = [place.take(chunk.indices.to_numpy()) for chunk, place in zip(chunks, places, strict=True)]
    return np.concatenate([np.empty(0, np.int32), *codes]), names


def keyed_table(time: np.ndarray, codes: np.ndarray, names: pa.Array, columns: Mapping[str, Any]) -> pa.Table:
    key = pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), names, safe=False)
    return pa.table({"time": time.astype(np.int64, copy=False), "key": key, **columns})


def with_columns(table: pa.Table | pa.RecordBatch, columns: Mapping[str, np.ndarray]) -> Any:
    """The same kind of table, with those of these columns that it has replaced."""
    for name in columns.keys() & set(table.schema.names):
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(columns[name]))
    return table


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """The tables end to end, without copying. A column that some lack is null there, which `values` reads as NaN."""
    return pa.concat_tables(tables, promote_options="permissive") if tables else NO_ROWS


def row_edges(table: pa.Table | pa.RecordBatch, edges: np.ndarray) -> np.ndarray:
    """For each partition edge, how many rows lie before it."""
    # Times are not sorted within a partition, but a binary search only needs them to be on the right side of an edge.
    batches = table.to_batches() if isinstance(table, pa.Table) else [table]
    return sum((np.searchsorted(values(batch, "time"), edges) for batch in batches), np.zeros(len(edges), np.int64))


def with_keys(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Only the rows of these meters."""
    return table.filter(pc.is_in(table["key"], pa.array(keys, pa.string())))


def align(*tables: pa.Table) -> tuple[pa.Table, list[np.ndarray]]:
    """Every (time, key) that occurs, ordered by both, and for each table where its rows are in that order."""
    pairs = concat([table.select(["time", "key"]) for table in tables])
    codes, names = key_codes(pairs)
    time = values(pairs, "time")
    # One number for both, since a stable sort then only merges the runs that are in order already.
    runs = group_starts(time)
    rank = np.repeat(np.unique(time[runs[:-1]], return_inverse=True)[1], np.diff(runs))
    order = np.argsort(rank * len(names) + codes, kind="stable")
    time, codes = time[order], codes[order]
    new = np.ones(len(order), bool)
    new[1:] = (time[1:] != time[:-1]) | (codes[1:] != codes[:-1])
    places = np.empty(len(order), np.int64)
    places[order] = np.cumsum(new) - 1
    ends = np.cumsum([table.num_rows for table in tables])
    return keyed_table(time[new], codes[new], names, {}), np.split(places, ends[:-1])


def spread(column: np.ndarray, places: np.ndarray, size: int, empty: Any = np.nan) -> np.ndarray:
    """A column of `size` rows with these values at these places. Of values for one place, the last stays."""
    result = np.full(size, empty)
    result[places] = column
    return result


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """Numbers from 0 up, ready to sort: NumPy sorts 16-bit numbers by radix, far faster."""
    return numbers.astype(np.uint16) if numbers.max(initial=0) < 2**16 else numbers
