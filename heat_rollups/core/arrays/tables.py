"""Helpers for the tables that steps pass on.

Such a table has `time` (int64 nanoseconds) and `key` (a dictionary of int32 to string). In its float columns NaN
is the missing value. Its rows are ordered by partition, then key, then time.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.time.spans import Span

KEY_TYPE = pa.dictionary(pa.int32(), pa.string())
NO_ROWS = pa.schema({"time": pa.int64(), "key": KEY_TYPE}).empty_table()
_CELLS_PER_ROW = 4
_PLAIN_TYPES = {pa.from_numpy_dtype(kind): np.dtype(kind) for kind in (np.int32, np.int64, np.float64)}


def values(table: pa.Table | pa.RecordBatch, name: str) -> np.ndarray:
    """Return a column as a NumPy array, which must not be written to. A column that the table lacks is all NaN."""
    if name not in table.schema.names:
        return np.full(table.num_rows, np.nan)
    return as_numpy(table[name])


def as_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return a column as NumPy, if possible without `to_numpy`, which gives up the GIL even when it copies nothing."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if isinstance(column, pa.ChunkedArray) or column.null_count or not len(column) or column.type not in _PLAIN_TYPES:
        return column.to_numpy(zero_copy_only=False)
    kind = _PLAIN_TYPES[column.type]
    return read_only(np.frombuffer(column.buffers()[1], kind, len(column), column.offset * kind.itemsize))


def without_nan(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace NaN with null. SQL leaves a null out of a sum, while one NaN spoils it."""
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def read_only(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """Return a contiguous, read-only view, since numba would compile a loop again for each other type of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def joined(parts: Iterable[np.ndarray], dtype: type) -> np.ndarray:
    """Join any number of arrays end to end, even none."""
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)


def texts(table: pa.Table, name: str) -> pa.Array:
    """Return a text column in one chunk. A column that the table lacks is all null."""
    if name not in table.schema.names:
        return pa.nulls(table.num_rows, pa.string())
    return table[name].cast(pa.string()).combine_chunks()


def shared_names(dictionaries: Iterable[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """Return every name in the dictionaries, sorted, and for each dictionary where its names are in that list."""
    distinct: list[pa.Array] = []
    which = []
    for dictionary in dictionaries:
        # Neighbours nearly always share a dictionary, and comparing is far cheaper than hashing.
        if len(dictionary) and not (distinct and dictionary.equals(distinct[-1])):
            distinct.append(dictionary)
        which.append(len(distinct) if len(dictionary) else 0)
    if len(distinct) == 1 and pc.all(pc.less(distinct[0][:-1], distinct[0][1:])).as_py():
        names, places = distinct[0], [np.arange(len(distinct[0]), dtype=np.int32)]
    else:
        names = pc.unique(pa.chunked_array(distinct, pa.string())).sort()
        places = [pc.index_in(dictionary, names).to_numpy() for dictionary in distinct]
    places.insert(0, np.empty(0, np.int32))  # of an empty dictionary
    return names, [places[index] for index in which]


def shared_codes(chunks: Sequence[pa.DictionaryArray]) -> tuple[list[np.ndarray], pa.Array]:
    """Return each chunk's rows as places in a sorted list of all the names, and that list."""
    names, places = shared_names(chunk.dictionary for chunk in chunks)
    codes = [
        chunk.indices.to_numpy() if chunk.dictionary.equals(names) else pc.take(place, chunk.indices).to_numpy()
        for chunk, place in zip(chunks, places, strict=True)
    ]
    return codes, names


def key_codes(table: pa.Table) -> tuple[np.ndarray, pa.Array]:
    """Return each row's place in a sorted list of key names, and that list."""
    codes, names = shared_codes(table["key"].chunks)
    return joined(codes, np.int32), names


def keyed_table(time: np.ndarray, codes: np.ndarray, names: pa.Array, columns: Mapping[str, Any]) -> pa.Table:
    key = pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), names, safe=False)
    return pa.table({"time": time.astype(np.int64, copy=False), "key": key, **columns})


def with_columns(table: pa.Table | pa.RecordBatch, columns: Mapping[str, np.ndarray]) -> Any:
    """Return the table or batch with these columns replaced. Those that it lacks are not added."""
    for name in columns.keys() & set(table.schema.names):
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(columns[name]))
    return table


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables end to end, without copying. A column that some lack is null there, which `values` reads as NaN."""
    return pa.concat_tables(tables, promote_options="permissive") if tables else NO_ROWS


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Take rows as `Table.take` does, but on every core."""
    # An empty chunk has a dictionary of its own, for which Arrow would hash those of all the others.
    filled = pa.Table.from_batches([batch for batch in table.to_batches() if batch.num_rows], table.schema)
    return pa.table(map_threaded(lambda column: column.take(rows), filled.columns), schema=table.schema)


def row_edges(table: pa.Table | pa.RecordBatch, edges: np.ndarray) -> np.ndarray:
    """Return for each partition edge how many rows lie before it."""
    # Times are not sorted within a partition, but a binary search only needs them to be on the right side of an edge.
    batches = table.to_batches() if isinstance(table, pa.Table) else [table]
    return sum((np.searchsorted(values(batch, "time"), edges) for batch in batches), np.zeros(len(edges), np.int64))


def extent(table: pa.Table) -> Span:
    """Return the shortest span that holds all the table's times."""
    parts = [chunk.to_numpy() for chunk in table["time"].chunks if len(chunk)]
    return Span(int(min(map(np.min, parts))), int(max(map(np.max, parts))) + 1) if parts else Span(0, 0)


def with_keys(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Return only the rows of these meters."""
    return table.filter(pc.is_in(table["key"], pa.array(keys, pa.string())))


def align(*tables: pa.Table) -> tuple[pa.Table, list[np.ndarray]]:
    """Return every (time, key) that occurs, ordered by both, and for each table where its rows are in that order."""
    pairs = concat([table.select(["time", "key"]) for table in tables])
    codes, names = key_codes(pairs)
    instants = pc.dictionary_encode(pairs["time"].combine_chunks())
    times, rank = np.unique(instants.dictionary.to_numpy(), return_inverse=True)
    cells = (rank * len(names)).take(instants.indices.to_numpy())
    cells += codes
    used, places = _number_cells(cells, len(times) * len(names))
    per_time = np.diff(np.searchsorted(used, np.arange(len(times) + 1) * len(names)))
    codes = spread(codes, places, len(used), np.int32(0))
    ends = np.cumsum([table.num_rows for table in tables])
    return keyed_table(np.repeat(times, per_time), codes, names, {}), np.split(places, ends[:-1])


def _number_cells(cells: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct cells and each cell's place among them. A grid that is mostly full needs no sort."""
    if size > _CELLS_PER_ROW * len(cells):
        return np.unique(cells, return_inverse=True)
    used = np.flatnonzero(spread(np.True_, cells, size, False))
    place = np.empty(size, np.int64)
    place[used] = np.arange(len(used))
    return used, place.take(cells)


def spread(column: np.ndarray | np.generic, places: np.ndarray, size: int, empty: Any = np.nan) -> np.ndarray:
    """Return a column of `size` rows with these values at these places. Of values for one place, the last stays."""
    result = np.full(size, empty)
    result[places] = column
    return result


def pick(table: pa.Table, name: str, rows: np.ndarray) -> np.ndarray:
    """Return a column's values in these rows as floats, with NaN for the row -1."""
    padded = np.empty(table.num_rows + 1)
    chunks = table[name].chunks if name in table.schema.names else [pa.nulls(table.num_rows, pa.float64())]
    np.concatenate(
        [*(chunk.to_numpy(zero_copy_only=False) for chunk in chunks), [np.nan]], out=padded, casting="unsafe"
    )
    return padded.take(rows)


def source_rows(places: np.ndarray, size: int) -> np.ndarray:
    """Return for each of `size` places the last row that has it, or -1."""
    return spread(np.arange(len(places)), places, size, -1)


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """Cast numbers from 0 up to 16 bits if they fit, since NumPy sorts those far faster, by radix."""
    return numbers.astype(np.uint16) if numbers.max(initial=0) < 2**16 else numbers
