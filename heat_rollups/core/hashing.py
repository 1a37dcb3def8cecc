"""Hashes of what rows say, whatever their order, their chunks or their dictionaries.

A missing value counts as a column that is not there, so a partition's hash does not depend on the rest of its batch.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from heat_rollups.core.threads import map_threaded

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_NAN = np.float64(np.nan).view(np.uint64)
_NO_INTEGER = np.iinfo(np.int64).min
_PIECE_ROWS = 1 << 16  # so that the passes over a piece stay in the processor's cache


class RowHasher:
    """Remembers the hashes of the dictionaries it has met, since the pieces of a table share them."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[pa.Array, np.ndarray]] = {}

    def stretches(self, table: pa.Table, row_edges: np.ndarray) -> list[str]:
        """One hash for the rows between each two edges."""
        totals = np.zeros(table.num_rows + 1, np.uint64)
        row = 1
        for piece in table.to_batches(_PIECE_ROWS):
            totals[row : row + piece.num_rows] = self._rows(piece)
            row += piece.num_rows
        return [f"{total:016x}" for total in np.diff(np.cumsum(totals, out=totals)[row_edges]).tolist()]

    def whole(self, table: pa.Table) -> str:
        totals = map_threaded(lambda piece: int(self._rows(piece).sum()), table.to_batches(_PIECE_ROWS))
        return f"{sum(totals) % 2**64:016x}"

    def _rows(self, piece: pa.RecordBatch) -> np.ndarray:
        hashes = np.full(piece.num_rows, _ODD)
        for name in piece.schema.names:
            bits = self._bits(name, piece[name])
            bits ^= bits >> _HALF
            bits *= np.uint64(xxh3_64_intdigest(name.encode()) | 1)
            hashes += bits
        for _ in range(2):
            hashes ^= hashes >> _HALF
            hashes *= _ODD
        return hashes

    def _bits(self, name: str, column: pa.Array) -> np.ndarray:
        """A new array, with 0 for a missing value."""
        if pa.types.is_floating(column.type):
            numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
            missing = np.isnan(numbers)
            return (np.where(missing, np.nan, numbers) if missing.any() else numbers).view(np.uint64) ^ _NAN
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            whole = column.cast(pa.int64(), safe=False).fill_null(_NO_INTEGER) if column.null_count else column
            return (whole.to_numpy(zero_copy_only=False).astype(np.int64, copy=False) ^ _NO_INTEGER).view(np.uint64)
        if pa.types.is_large_binary(column.type) and not column.null_count:  # states, which are all distinct
            return _hash_each(column)
        encoded = column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)
        known = self._latest.get(name)
        if not known or not known[0].equals(encoded.dictionary):
            known = encoded.dictionary, np.append(_hash_each(encoded.dictionary), np.uint64(0))
            self._latest[name] = known
        indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        return known[1].take(indices.to_numpy())


def _hash_each(entries: pa.Array) -> np.ndarray:
    if entries.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()) and not entries.null_count:
        texts = entries.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    else:
        texts = [str(entry).encode() for entry in entries.tolist()]
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(entries))
