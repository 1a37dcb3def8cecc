"""This module turns a file's key column into a dictionary that all its chunks share."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import as_text
from heat_rollups.core.arrays.tables import KEY_TYPE, shared_codes
from heat_rollups.core.parsing.text import Column, matches, normalise, to_mask, unguard_formulas
from heat_rollups.errors import UserError


def repeat_keys(keys: Sequence[str], count: int) -> pa.ChunkedArray:
    """Return a key column that has each key `count` times in a row."""
    names = normalise(pa.array([key.strip() for key in keys]))
    positions = np.repeat(np.arange(len(keys), dtype=np.int32), count)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(positions, names, safe=False)])


def have_been_floats(pieces: Iterable[Column]) -> bool:
    """Return whether all the keys are whole numbers with a decimal mark, like 7.0."""
    return all(matches(_tidy(piece.unique()), r"(\d+[.,]0+)?").all() for piece in pieces)


def read_keys(column: pa.ChunkedArray, name: str, *, were_floats: bool) -> pa.ChunkedArray:
    """Return the keys as a dictionary of trimmed text, with "" for a missing key."""
    if not len(column):
        return pa.chunked_array([], KEY_TYPE)
    encoded = _unified(column if pa.types.is_dictionary(column.type) else column.dictionary_encode())
    written = encoded.chunk(0).dictionary
    names = _tidy(written)
    if (rounded := matches(names, r"\d[.,]\d+E\+\d\d")).any():
        raise UserError(
            f"The key {names.filter(rounded)[0]} has been rounded by a spreadsheet, so meters may be mixed up. "
            f"Export the file again, with column {name!r} as text."
        )
    if were_floats:
        names = pc.replace_substring_regex(names, r"[.,]0+$", "")
    if encoded.type == KEY_TYPE and not encoded.null_count and names.equals(written):
        return encoded
    merged = pa.concat_arrays([names, pa.array([""] if encoded.null_count else [], pa.string())]).dictionary_encode()
    return _renumber(_indices(encoded).fill_null(len(names)), merged.indices, merged.dictionary)


def find_missing_keys(keys: pa.ChunkedArray) -> np.ndarray:
    """Return the numbers of the rows that have no key."""
    blank = keys.chunk(0).dictionary.index("").as_py() if keys.num_chunks else -1
    return np.flatnonzero(to_mask(pc.equal(_indices(keys), blank))) if blank >= 0 else np.zeros(0, np.intp)


def drop_unused_names(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    if not len(keys):
        return pa.chunked_array([], KEY_TYPE)
    names = keys.chunk(0).dictionary
    used = np.zeros(len(names), bool)
    used[np.asarray(_indices(keys).unique())] = True
    if used.all():
        return keys
    return _renumber(_indices(keys), pa.array(np.cumsum(used) - 1, pa.int32()), names.filter(used))


def _tidy(written: Column) -> Column:
    return normalise(unguard_formulas(as_text(written)).fill_null(""))


def _unified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give all chunks one dictionary. Sort it where that is cheap, which spares every later step from doing so."""
    if column.type != KEY_TYPE or column.null_count:
        return column.unify_dictionaries()
    codes, names = shared_codes(column.chunks)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(each, names, safe=False) for each in codes])


def _indices(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([chunk.indices.cast(pa.int32()) for chunk in keys.chunks])


def _renumber(indices: pa.ChunkedArray, numbers: pa.Array, names: pa.Array) -> pa.ChunkedArray:
    chunks = [pa.DictionaryArray.from_arrays(numbers.take(chunk), names, safe=False) for chunk in indices.chunks]
    return pa.chunked_array(chunks)
