"""Telling a table from the title above it and the footer below it."""

import re
from collections import Counter
from collections.abc import Sequence

from heat_rollups.connectors.files.cells import Margins
from heat_rollups.connectors.files.columns import DATE, is_time_name, simplify
from heat_rollups.connectors.files.content import check_shape
from heat_rollups.core.parsing.unit_names import looks_like_unit
from heat_rollups.core.words import counted
from heat_rollups.errors import UserError

Row = Sequence[str]

MARGIN_ROWS = 100
_MOST_CAPTIONS = 10
_FEWEST_READINGS = 3  # a title may well have a row or two with a date and a number
_EPOCH = r"^[1-9]\d{9}(\d{3})*$"
_DATE = re.compile(rf"{DATE}|{_EPOCH}")
_TIME = re.compile(rf"\d:\d\d|{_EPOCH}")
_NUMBER = re.compile(r"[-+(]?\d[\d.,:' ]*\)?")
_YEAR = re.compile(r"(19|20)\d\d")
TOTAL = re.compile(r"(grand )?(totals?|totaal|totalt|sum|summe|summa|gesamt|i alt)", re.IGNORECASE)
_SUMMARY = re.compile(rf"({TOTAL.pattern}|average|mean|mittelwert|min|max|count) ?:?", re.IGNORECASE)
_MARK = "#+|//|```"


def split_top(rows: Sequence[Row], dated: bool) -> tuple[int, int] | None:
    """Return the positions of the header and the first data row among a file's first rows, or None if all are empty."""
    header = find_header(rows)
    if header is None:
        return None
    first = header + 1 + (_count_captions(rows[header + 1 :]) if dated else 0)
    below = next((row for row in rows[first:] if _cells(row)), [])
    _check_header(rows[header], below, dated)
    readings = [row for row in rows[:header] if _could_be_reading(row)]
    for row in readings:
        if _kinds(row) == _kinds(below) or (dated and len(readings) >= _FEWEST_READINGS):
            raise UserError(
                f"A row of data ({_show(row)}) stands above the column names ({_show(rows[header])}). "
                "Put the names in the first row, or save each table as a file of its own."
            )
    return header, first


def describe_left_out(margins: Margins) -> list[str]:
    """Return a sentence for each margin, above and below the table, in which a row of several cells has a number."""
    sentences = []
    for place, rows in (("above", [*margins.title, *margins.captions]), ("below", margins.footer)):
        if left_out := [row for row in rows if len(_cells(row)) > 1 and _has_number(row) and not is_comment(row)]:
            sentences.append(
                f"Left out {counted(len(left_out), 'row')} {place} the table, such as {_show(left_out[0])}."
            )
    return sentences


def is_comment(row: Row) -> bool:
    """Return whether a row is a comment: a mark, then a space, a rule or one cell of words. `#12` may be a key."""
    if not row or not row[0].startswith(("#", "//", "```")):
        return False
    return bool(re.match(rf"({_MARK})(\s+[^\d\s]|[-=*]|\s*$)|```", row[0])) or (len(_cells(row)) == 1 and " " in row[0])


def find_header(rows: Sequence[Row]) -> int | None:
    """Return the position of the row that looks most like column names, or None if all rows are empty."""
    filled = [(position, row) for position, row in enumerate(rows) if not _is_blank(row)]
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
    best = max(candidates, key=lambda position: likeness(rows[position]))
    # Where each block of rows has a header of its own, the first may be the narrower one.
    last_dated = max((position for position in range(best) if _has_date(rows[position])), default=0)
    return next((position for position in range(last_dated) if is_header_like(rows[position], rows[best])), best)


def is_header_like(row: Row, header: Row) -> bool:
    """Return whether `row` is a header too: it has no date, and the two share half the names of the shorter."""
    if _has_date(row):
        return False
    own, theirs = (set(map(simplify, _cells(each))) for each in (row, header))
    shared = sum(not _NUMBER.fullmatch(name) for name in own & theirs)
    return len(own) > 1 and shared > 0 and 2 * len(own & theirs) >= min(len(own), len(theirs))


def name_date_columns(header: Row, rows: Sequence[Row]) -> list[str]:
    """Return the names of the columns that hold dates, going by the first row that has any."""
    first = next(filter(_has_date, rows), ())
    return _cells([name for name, cell in zip(header, first, strict=False) if _has_date([cell])])


def name_columns(header: Row, width: int) -> list[str]:
    """Return `width` column names from the header, trimmed and each different from the others."""
    check_shape(0, width)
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


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column \d+", name))


def _check_header(header: Row, below: Row, dated: bool) -> None:
    """Refuse a header that is a row of data. Names may be years, or numbers in other columns than the next row's."""
    if any(map(is_time_name, header)):
        return
    values = [cell.strip() for cell in header[:2] if _DATE.match(cell.strip())]
    if dated and _kinds(header) == _kinds(below):
        values += [cell for cell in _cells(header) if _has_value([cell]) and not _YEAR.fullmatch(cell)]
    if values:
        raise UserError(f"The first row holds data ({values[0]}). Add a row of column names above it.")


def _count_captions(rows: Sequence[Row]) -> int:
    """Count the rows below the header that hold units or a rule. Without dates, only a unit tells them from data."""
    top = rows[: _MOST_CAPTIONS + 1]
    count = next((position for position, row in enumerate(top) if _has_value(row)), 0)
    # Above a row of units, a row with numbers and no time has serial numbers or the like.
    column = _find_date_column(rows)
    timed = (position for position, row in enumerate(top) if column is None or _has_date(row[column : column + 1]))
    for position in range(count, next(timed, 0)):
        if not _has_value(top[position]) and any(map(looks_like_unit, top[position])):
            count = position + 1
    starts_blank_or_with_unit = all(not row or not row[0].strip() or looks_like_unit(row[0]) for row in rows[:count])
    has_unit = any(looks_like_unit(cell) for row in rows[:count] for cell in row)
    return count if (has_unit and starts_blank_or_with_unit) or column is not None else 0


def count_footer_rows(head: Sequence[Row], tail: Sequence[Row], dated: bool = True) -> int:
    """Count the last rows that are totals and notes. `head` and `tail` are the table's first and last rows.

    Only the lack of a date tells a total or a note from data. In a table without dates, `Total` may be a key.
    """
    extent = max(map(_extent, head), default=0)
    date_column = _find_date_column(head) if dated else None

    def is_note(row: Row, set_off: bool) -> bool:
        cells = _cells(row)
        if _is_blank(row):
            return True
        if date_column is None or (date_column < len(row) and _is_date(row[date_column])):
            return False
        if _SUMMARY.fullmatch(cells[0]):
            return True
        fills_the_columns = _has_value(row) and _extent(row) == extent
        is_sentence = len(cells) == 1 < extent and " " in cells[0]
        return (set_off and not fills_the_columns) or is_sentence

    first_empty = len(tail)
    for position in reversed(range(len(tail))):
        if not is_note(tail[position], set_off=True):
            break
        if not _cells(tail[position]):
            first_empty = position
    while first_empty and is_note(tail[first_empty - 1], set_off=False):
        first_empty -= 1
    if len(readings := list(filter(_could_be_reading, tail[first_empty:]))) >= _FEWEST_READINGS:
        raise UserError(
            f"Rows of data in other columns ({_show(readings[0])}) stand below the table. "
            "Save each table as a file of its own."
        )
    return len(tail) - first_empty


def _find_date_column(rows: Sequence[Row]) -> int | None:
    """Return the position of the column of readings' times, or None for a table such as a list of installations."""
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


def _is_blank(row: Row) -> bool:
    return not _cells(row) or (len(_cells(row)) == 1 and is_comment(row))


def _show(row: Row) -> str:
    return repr(", ".join(_cells(row))[:100])


def _kinds(row: Row) -> list[str]:
    return [
        "date" if _has_date([cell]) else "number" if _has_number([cell]) else "text" for cell in row[: _extent(row)]
    ]


def _could_be_reading(row: Row) -> bool:
    if not _has_date(row) or is_comment(row) or _SUMMARY.fullmatch(_cells(row)[0]):
        return False
    return any(_has_number([cell]) and not (_has_date([cell]) or _TIME.search(cell)) for cell in row)


def _has_number(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, map(str.strip, row)))


def _has_date(row: Row) -> bool:
    return any(map(_DATE.search, row))


def _has_value(row: Row) -> bool:
    return _has_number(row) or _has_date(row)
