"""This module finds the meters of a wide file, which has a column for each meter."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import pyarrow as pa

from heat_rollups.config.layouts import KEY
from heat_rollups.connectors.files.cells import filled_values
from heat_rollups.connectors.files.margins import TOTAL, is_unnamed
from heat_rollups.core.parsing.text import is_text
from heat_rollups.core.parsing.unit_names import without_unit
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

_SAMPLE_ROWS = 50
_AMOUNT = re.compile(r"[-+−(]?[\d.,'’\s]*\d([eE][+-]?\d+)?[-)]?\s*([^\W\d]{1,4}3?|°.|%)?")
_ROW_NUMBERS = re.compile(r"column 1|unnamed: 0|index|row|#|n[or]\.?", re.IGNORECASE)


def find_meter_columns(head: pa.Table, free: Sequence[str], patterns: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return, by field and then by key, which of the `free` columns holds that meter's values."""
    if sum(not pattern for pattern in patterns.values()) > 1:
        raise UserError(f"Several fields cannot all take every column. Give each a pattern, like 'FIELD={KEY} heat'.")
    found: dict[str, dict[str, str]] = {}
    for field, pattern in sorted(patterns.items(), key=lambda item: not item[1]):
        keys = _cut_keys(free, pattern) if pattern else {name: _own_key(name) for name in list_numeric(head, free)}
        keys = {name: key for name, key in keys.items() if not TOTAL.fullmatch(key)}
        if not keys:
            wanted = f"is named like {pattern!r}" if pattern else "holds numbers"
            raise UserError(f"--wide {field}: no column {wanted}. The columns are {list_names(head.column_names)}.")
        found[field] = _by_key(keys)
        free = [name for name in free if name not in keys]
    return found


def _cut_keys(names: Sequence[str], pattern: str) -> dict[str, str]:
    """Return each matching column's key: what {key} in `pattern` matches, or else its name. * matches any text."""
    if pattern.count(KEY) > 1:
        raise UserError(f"The pattern {pattern!r} has {KEY} twice. Write * for the part that is not the key.")
    wildcards = {KEY: "(.+?)", "*": ".*?"}
    pieces = re.split(r"(\{key\}|\*)", _normalise(pattern))
    form = re.compile("".join(wildcards.get(piece) or re.escape(piece) for piece in pieces), re.IGNORECASE)
    matched = {name: found for name in names if (found := form.fullmatch(_normalise(_as_written(name))))}
    return {name: found[1].strip() if form.groups else _own_key(name) for name, found in matched.items()}


def list_numeric(head: pa.Table, names: Sequence[str]) -> list[str]:
    """Return the `names` whose columns hold numbers. A column that starts blank counts, as its meter may be new."""

    def holds_numbers(name: str) -> bool:
        column = head[name]
        if not is_text(column.type):
            return any(test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
        cells = filled_values(column)[:_SAMPLE_ROWS]
        if is_unnamed(name) and cells:
            raise UserError(f"In {name} there are values, but no name. Name its meter, or choose columns by a pattern.")
        return bool(cells or not name.startswith("column ")) and 2 * sum(map(_is_amount, cells)) >= len(cells)

    return [name for name in names if not _ROW_NUMBERS.fullmatch(name) and holds_numbers(name)]


def _is_amount(cell: str) -> bool:
    return bool(_AMOUNT.fullmatch(cell)) and not re.fullmatch(r"\d\d?\.\d\d?\.\d{2}(\d\d)?", cell)


def _by_key(keys: Mapping[str, str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name, key in keys.items():
        if columns.setdefault(key, name) != name:
            raise UserError(
                f"The columns {columns[key]!r} and {name!r} would both be meter {key!r}. Rename one, or choose "
                f"columns by a pattern, like 'FIELD={KEY} heat'."
            )
    return columns


def _own_key(name: str) -> str:
    return _normalise(without_unit(_as_written(name)))


def _as_written(name: str) -> str:
    """Return a column's name without what `name_columns` adds to a name that stands twice."""
    return re.sub(r" \(column \d+\)$", "", name)


def _normalise(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())
