"""Telling a table from the title above it and the footer below it."""

import re
from collections import Counter
from collections.abc import Sequence

from heat_rollups.connectors.files.columns import DATE, is_time_name
from heat_rollups.connectors.files.content import check_shape
from heat_rollups.errors import UserError

Row = Sequence[str]

MARGIN_ROWS = 100
_DATE = re.compile(rf"{DATE}|^\d{{10}}(\d{{3}})*$")
_TIME = re.compile(r"\d:\d\d|^\d{10}(\d{3})*$")
_NUMBER = re.compile(r"[-+(]?\d[\d.,:' ]*\)?")
_SUMMARY = re.compile(
    r"(grand )?(totals?|totaal|totalt|sum|summe|summa|gesamt|i alt|average|mean|mittelwert|min|max|count)\b[ :\w]*",
    re.IGNORECASE,
)


def find_header(rows: Sequence[Row]) -> int | None:
    """The position of the row that looks most like column names; None if all are empty."""
    filled = [(position, row) for position, row in enumerate(rows) if _cells(row) and not _is_comment(row)]
    if not filled:
        return None
    body = [row for _, row in filled if _has_value(row)] or [row for _, row in filled]
    extents = Counter(_extent(row) for row in body)
    extent = max(extents, key=lambda width: (extents[width], width))

    def likeness(row: Row) -> tuple[bool, bool, bool, int, bool]:
        wide = len(_cells(row)) >= max(min(2, extent), (extent + 1) // 2)
        # Group names above a header leave gaps or repeat. Only an index column, the first, goes without a name.
        each_named = len(set(_cells(row))) >= _extent(row) - (not row[0].strip())
        return wide, not _has_value(row), any(map(is_time_name, row)), min(_extent(row), extent), each_named

    # A header stands above the data, so the search ends with the first long stretch of it.
    candidates = []
    stretch = 0
    for position, row in filled[:MARGIN_ROWS]:
        candidates.append(position)
        stretch = stretch + 1 if _has_value(row) and _extent(row) >= max(extent, 3) else 0
        if stretch >= 10 or row is body[-1]:
            break
    return max(candidates, key=lambda position: likeness(rows[position]))


def name_columns(header: Row, width: int) -> list[str]:
    """Trimmed names, each different from the others."""
    check_shape(0, width)
    dates = [cell for cell in header[:2] if _DATE.match(cell.strip())]
    if dates and not any(map(is_time_name, header)):
        raise UserError(f"The first row holds data ({dates[0]}). Add a row of column names above it.")
    names: dict[str, None] = {}
    for position in range(width):
        name = " ".join(header[position].strip("\ufeff").split()) if position < len(header) else ""
        name = name or unnamed(position)
        if name in names:
            name += f" (column {position + 1})"
        names[name] = None
    return list(names)


def unnamed(position: int) -> str:
    return f"column {position + 1}"


def count_unit_rows(rows: Sequence[Row]) -> int:
    """How many of the rows below the header hold units or a rule, where the others have dates."""
    if _find_date_column(rows) is None:
        return 0
    return next((position for position, row in enumerate(rows[:4]) if _has_value(row)), 0)


def count_footer_rows(head: Sequence[Row], tail: Sequence[Row], dated: bool = True) -> int:
    """How many of the last rows are totals and notes. `head` and `tail` are the table's first and last rows."""
    extent = max(map(_extent, head), default=0)
    date_column = _find_date_column(head) if dated else None
    dated = date_column is not None

    def is_note(row: Row, set_off: bool) -> bool:
        cells = _cells(row)
        if not cells or _is_comment(row):
            return True
        if date_column is not None and date_column < len(row) and _is_date(row[date_column]):
            return False
        if _SUMMARY.fullmatch(cells[0]) and (dated or re.match("(grand )?total", cells[0], re.I)):
            return True
        if dated and set_off and not (_has_value(row) and _extent(row) == extent > 2):
            return True
        return len(cells) == 1 < extent and " " in cells[0] and (dated or set_off)

    first_empty = len(tail)
    for position in reversed(range(len(tail))):
        if not is_note(tail[position], set_off=True):
            break
        if not _cells(tail[position]):
            first_empty = position
    while first_empty and is_note(tail[first_empty - 1], set_off=False):
        first_empty -= 1
    return len(tail) - first_empty


def _find_date_column(rows: Sequence[Row]) -> int | None:
    """Where a series of readings has its times. None for other tables, such as a list with installation dates."""
    rows = rows[:MARGIN_ROWS]
    timed = (row for row in rows if row and (_is_date(row[0]) or any(map(_TIME.search, row))))
    columns = Counter(position for row in timed for position, cell in enumerate(row) if _is_date(cell))
    return next((column for column, count in columns.most_common(1) if 2 * count >= sum(map(_has_value, rows))), None)


def _is_date(cell: str) -> bool:
    return bool(_DATE.match(cell.strip()) or _DATE.match(cell.partition(" ")[2]))  # perhaps after a weekday


def _cells(row: Row) -> list[str]:
    return list(filter(None, map(str.strip, row)))


def _extent(row: Row) -> int:
    extent = len(row)
    while extent and not row[extent - 1].strip():
        extent -= 1
    return extent


def _is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("#", "//", "```")) and len(_cells(row)) == 1


def _has_date(row: Row) -> bool:
    return any(map(_DATE.search, row))


def _has_value(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, map(str.strip, row))) or _has_date(row)
