"""This module handles tables that were joined end to end, as where each meter's rows have their own header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import Rows
from heat_rollups.connectors.files.columns import simplify
from heat_rollups.connectors.files.margins import is_unnamed
from heat_rollups.core.parsing.text import is_text
from heat_rollups.core.parsing.unit_names import UNIT_WORD, unit_in_name
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError


def share_names(headers: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    """Return the headers, with each column's name spelled as in the first header that has that column."""
    spellings: dict[tuple[str, str], str] = {}
    shared = []
    for header in headers:
        meanings = [(simplify(name), unit_in_name(name, "").lower()) for name in header]
        counts = Counter(meanings)
        named = zip(header, meanings, strict=True)
        shared.append(tuple(spellings.setdefault(each, name) if counts[each] == 1 else name for name, each in named))
    # Columns that are all called `Unit` are told apart by their places, which would not hold.
    for header in shared if len(set(shared)) > 1 else ():
        if any(" (column " in name and UNIT_WORD.fullmatch(_plain(name)) for name in header):
            raise _refuse_header(",".join(next(other for other in shared if other != shared[0])))
    return shared


def refuse_renamed(table: pa.Table, headers: Sequence[Sequence[str]], name: str, field: str) -> None:
    """Refuse rows whose header has other columns in place of a counter's, since those may hold the counter's values."""
    beside = {other for header in headers if name in header for other in header}
    instead = sorted({other for header in headers for other in header if not is_unnamed(other)} - beside)
    if instead and table[name].null_count:
        raise UserError(
            f"Some rows stand under another header, which has {list_names(instead)} but no {name!r}, so their {field} "
            "would be lost. Pick the rows of one header at a time with --where COLUMN=VALUE, or save each of the "
            "tables as a file of its own."
        )


def refuse_other_unit_title(above: str, first_title: str) -> None:
    """Refuse a line like `Unit: MWh` in the text `above` a later header, unless the file's first title has it too."""
    for line in above.splitlines():
        label, *unit = re.split(r"[:=]", line, maxsplit=1)
        if unit and UNIT_WORD.fullmatch(simplify(label)) and simplify(line) not in simplify(first_title):
            raise UserError(
                f"Further down, a title ({line[:200]!r}) states another unit. "
                "Save each of the tables as a file of its own."
            )


def describe_blocks(headers: Sequence[Sequence[str]], used: Iterable[str] = ()) -> list[str]:
    if len(headers) < 2:
        return []
    lacked = [name for name in used if not all(name in header for header in headers)]
    lack = f" Not all of them have {list_names(lacked)}." if lacked else ""
    return [f"It has {len(headers)} different headers, and each block of rows was read by its own.{lack}"]


def refuse_other_headers(rows: Rows, header: Sequence[str]) -> None:
    """Refuse a different header among the rows, since the rows below it would be read into the wrong columns."""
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
            raise _refuse_header(line)


def _refuse_header(line: str) -> UserError:
    return UserError(
        f"Further down, another header ({line[:200]!r}) differs from the first. "
        "Save each of the tables as a file of its own."
    )


def _plain(name: str) -> str:
    return simplify(name.partition(" (column ")[0])
