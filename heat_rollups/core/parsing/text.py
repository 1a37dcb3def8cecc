"""Small vectorised steps on columns of text, among them those that keep a spreadsheet from running it as a formula."""

import unicodedata
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | pa.ChunkedArray

# Text that already looks guarded is guarded again, so that removing one apostrophe always restores it.
_RISKY = r"'*[-=+@\t\r]"
_HARMLESS = r"^(-|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$"


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def chunks_of(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def split_distinct(column: Column) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values as text, with "" for null, and each row's position among them."""
    if not len(column):
        return pa.array([], pa.string()), np.zeros(0, np.int32)
    encoded = pa.chunked_array(chunks_of(column if pa.types.is_dictionary(column.type) else column.dictionary_encode()))
    chunks = encoded.unify_dictionaries().chunks
    distinct = chunks[0].dictionary.cast(pa.string()).fill_null("")
    positions = pa.chunked_array([chunk.indices for chunk in chunks]).cast(pa.int32())
    if positions.null_count:
        positions = positions.fill_null(len(distinct))
        distinct = pa.concat_arrays([distinct, pa.array([""])])
    return distinct, positions.to_numpy()


def unwrap(text: Column) -> Column:
    """Strip surrounding space, and the ="..." that keeps a spreadsheet from changing a value."""
    text = pc.utf8_trim(text, " \t\r\n\u00a0\u202f\u200b\ufeff\0")
    if pc.any(pc.starts_with(text, '="')).as_py():
        return pc.replace_substring_regex(text, r'^="(.*)"$', r"\1")
    return text


def normalise(text: Column) -> Column:
    """Make names that look the same equal, however their accents and spaces were typed."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    distinct, positions = split_distinct(text)
    names = [unicodedata.normalize("NFC", name).replace("\u00a0", " ") for name in distinct.to_pylist()]
    return pa.array(names, pa.string()).take(positions)


def matches(text: Column, pattern: str) -> np.ndarray:
    """Mark the values that match the pattern whole. Null never matches."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def to_mask(flags: Column) -> np.ndarray:
    return np.asarray(flags.fill_null(False))


def guard_formulas(text: Column) -> Column:
    risky = pc.and_not(pc.match_substring_regex(text, f"^{_RISKY}"), pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unguard_formulas(text: Column) -> Column:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({_RISKY})", r"\1")
