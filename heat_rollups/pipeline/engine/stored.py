"""This module reads a step's stored rows, and gives them the times and names that users see."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from heat_rollups.core.arrays.tables import NO_ROWS, concat, texts, with_keys
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.pipeline.engine.step import Step

PIECE_ROWS = 200_000  # how many stored rows are held in memory at a time


def stored_pieces(
    step: Step, span: Span, keys: Sequence[str], columns: Sequence[str], name: str | None = None
) -> Iterator[pa.Table]:
    """Yield the step's current rows, or those stored under another `name` beside it, in one or more pieces."""
    piece, wanted = None, ["time", "key", *columns]
    if name:
        for piece in step.project.store.scan(name, span, wanted, rows=PIECE_ROWS):
            yield with_keys(piece, keys) if keys else piece
    else:
        for piece in step.pieces(span, keys, wanted, PIECE_ROWS):
            yield piece
    if piece is None:
        yield NO_ROWS


def stored(step: Step, span: Span, keys: Sequence[str], columns: Sequence[str], name: str | None = None) -> pa.Table:
    return concat(list(stored_pieces(step, span, keys, columns, name)))


def rows(step: Step, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    return presented(step, stored(step, span, keys, step.columns), step.columns)


def presented(step: Step, table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Return the table with local times, the key under its configured name, and exactly these other columns."""
    empty = pa.nulls(table.num_rows, pa.float64())
    shown = {name: table[name] if name in table.column_names else empty for name in columns}
    return pa.table({"time": local_times(step, table["time"]), step.key_column: texts(table, "key"), **shown})


def local_times(step: Step, instants: pa.ChunkedArray) -> pa.ChunkedArray:
    return instants.cast(pa.int64()).cast(pa.timestamp("ns", step.project.config.timezone))
