"""Noticing where tables with different columns have been joined end to end."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import Rows
from heat_rollups.connectors.files.columns import simplify
from heat_rollups.core.parsing.text import is_text
from heat_rollups.errors import UserError


def refuse_other_headers(rows: Rows, header: Sequence[str]) -> None:
    """The rows under such a header would be read into the wrong columns. `rows` may have only some of the columns."""
    table = rows.table
    if not all(map(is_text, table.schema.types)):
        table = table[:0]  # a column of numbers or times has no name in it
    for name in table.column_names:
        if not table.num_rows:
            break
        table = table.filter(pc.invert(pc.match_substring_regex(table[name].cast("string"), r"^\W*\d")))
    known = set(map(_plain, header))
    worded = [{name: cell for name, cell in row.items() if (cell or "").strip()} for row in table.to_pylist()]
    differing = [row.values() for row in worded if any(_plain(cell) != _plain(name) for name, cell in row.items())]
    for line in [*map(",".join, differing), *rows.malformed]:
        cells = [_plain(cell) for cell in re.split(r"[,;\t|]", line) if cell.strip()]
        if len(cells) > 1 and len(known.intersection(cells)) >= max(min(2, len(header) - 1), 1):
            raise UserError(
                f"Further down, another header ({line[:200]!r}) differs from the first. "
                "Save each of the tables as a file of its own."
            )


def _plain(name: str) -> str:
    return simplify(name.partition(" (column ")[0])
