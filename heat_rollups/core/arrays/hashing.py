"""This module hashes the values of rows, whatever their order, their chunks or their dictionaries.

A missing value counts as a column that is not there, so a partition's hash does not depend on the rest of its batch.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.arrays.threads import map_threaded

_ODD = np.uint64(0x9E3779B97F4A7C15)
_NO_TEXT = np.uint64(0)
_NO_INTEGER = np.iinfo(np.int64).min
_PIECE_ROWS = 1 << 18


def add_hashes(hashes: Iterable[str]) -> str:
    """Combine the hashes of several tables into the hash of all their rows."""
    return f"{sum(int(each, 16) for each in hashes) % 2**64:016x}"


class RowHasher:
    """A row hasher remembers the hashes of each column's last dictionary, since a table's pieces share it."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[pa.Array, np.ndarray]] = {}

    def stretches(self, table: pa.Table, row_edges: np.ndarray) -> list[str]:
        """Return one hash for the rows between each two edges."""

        def totals_of(first: int) -> np.ndarray:
            totals = np.zeros(len(row_edges), np.uint64)
            for piece in table.slice(first, _PIECE_ROWS).to_batches():
                totals += self._totals(piece, np.clip(row_edges - first, 0, piece.num_rows))
                first += piece.num_rows
            return totals

        parts = map_threaded(totals_of, range(0, table.num_rows, _PIECE_ROWS))
        return [f"{total:016x}" for total in np.diff(sum(parts, np.zeros(len(row_edges), np.uint64))).tolist()]

    def whole(self, table: pa.Table) -> str:
        return self.stretches(table, np.array([0, table.num_rows]))[0]

    def _totals(self, piece: pa.RecordBatch, ends: np.ndarray) -> np.ndarray:
        """Return, for each of the rising `ends`, the sum of the hashes of the rows before it."""
        from heat_rollups.core.arrays.loops import add_up

        hashes, totals = np.full(piece.num_rows, _ODD), np.empty(len(ends), np.uint64)
        for name in piece.schema.names:
            self._add_column(hashes, name, piece[name])
        add_up(hashes, _ODD, ends.astype(np.int64), totals)
        return totals

    def _add_column(self, hashes: np.ndarray, name: str, column: pa.Array) -> None:
        from heat_rollups.core.arrays.loops import NAN_BITS, mix_in, mix_in_entries

        factor = np.uint64(xxh3_64_intdigest(name.encode()) | 1)
        if pa.types.is_floating(column.type):
            bits, blank = column.to_numpy(zero_copy_only=False).astype(float, copy=False), NAN_BITS
        elif pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            whole = column.cast(pa.int64(), safe=False)
            bits = (whole.fill_null(_NO_INTEGER) if column.null_count else whole).to_numpy()
            blank = np.int64(_NO_INTEGER).view(np.uint64)
        elif pa.types.is_large_binary(column.type) and not column.null_count:  # states, which are all distinct
            bits, blank = hash_each(column), _NO_TEXT
        else:
            encoded = column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)
            indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
            mix_in_entries(hashes, read_only(indices.to_numpy(), np.int32), self._entries(name, encoded), factor)
            return
        mix_in(hashes, read_only(bits.view(np.uint64), np.uint64), blank, factor)

    def _entries(self, name: str, encoded: pa.DictionaryArray) -> np.ndarray:
        """Return the hash of each entry in the column's dictionary, followed by the hash of null."""
        known = self._latest.get(name)
        if not known or not known[0].equals(encoded.dictionary):
            known = encoded.dictionary, np.append(hash_each(encoded.dictionary), _NO_TEXT)
            self._latest[name] = known
        return known[1]


def hash_each(entries: pa.Array) -> np.ndarray:
    if entries.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()) and not entries.null_count:
        texts = entries.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    else:
        texts = [str(entry).encode() for entry in entries.tolist()]
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(entries))
