"""CSV text, built a column at a time. Arrow's own writer quotes all text and writes offsets without a colon."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import as_text
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.formulas import guard_formulas
from heat_rollups.core.parsing.text import is_text, matches, split_distinct
from heat_rollups.core.parsing.zoned import format_times

_BATCH_ROWS = 2**15  # small enough for each batch to reuse the memory of the one before


def write_csv(pieces: Iterable[pa.Table], file: BinaryIO) -> None:
    for number, piece in enumerate(pieces):
        if number == 0:
            header = _format_text(pa.array(piece.column_names, pa.string())).to_pylist()
            file.write(f"{','.join(header)}\n".encode())
        _write_rows(piece, file)


def _write_rows(table: pa.Table, file: BinaryIO) -> None:
    for start in range(0, table.num_rows, _BATCH_ROWS):
        cells = map_threaded(_format, table.slice(start, _BATCH_ROWS).columns)
        cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "", null_handling="replace")
        lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
        file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer())


def _format(chunked: pa.ChunkedArray) -> pa.Array:
    if is_text(chunked.type):
        distinct, positions = split_distinct(chunked)
        return _format_text(distinct).take(positions)
    column = chunked.combine_chunks()
    kind = column.type
    if pa.types.is_timestamp(kind):
        encoded = column.dictionary_encode()
        return format_times(encoded.dictionary).take(encoded.indices)
    if pa.types.is_floating(kind):
        return _format_floats(column)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    return _format_text(as_text(column))


def _format_text(text: pa.Array) -> pa.Array:
    text = guard_formulas(text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Semicolons and tabs too: where a spreadsheet splits at them, what follows could start a formula.
    return pc.if_else(pc.match_substring_regex(text, r'[",\r\n]|[;\t][-=+@]'), quoted, text)


def _format_floats(column: pa.Array) -> pa.Array:
    numbers = np.asarray(column)
    text = pa.array(numbers, mask=np.isnan(numbers)).cast(pa.string())
    size = np.abs(numbers)
    ordinary = ((size >= 1e9) & (size < 1e21)) | ((size >= 1e-12) & (size < 1e-5))  # where Arrow may use exponents
    if not ordinary.any():
        return text
    ordinary[ordinary] = matches(text.filter(ordinary), ".*e.*")
    spelled = [np.format_float_positional(number, trim="-") for number in numbers[ordinary]]
    return pc.replace_with_mask(text, pa.array(ordinary), pa.array(spelled, pa.string()))
