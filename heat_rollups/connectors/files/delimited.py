"""This module opens CSV and its relatives, and finds their delimiter, headers and footer with Python's csv module."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from heat_rollups.connectors.files.cells import (
    HEAD_ROWS,
    Cells,
    Margins,
    Rows,
    Wish,
    stack_tables,
    text_table,
)
from heat_rollups.connectors.files.content import BOM, Content
from heat_rollups.connectors.files.delimited_body import Body, split_lines
from heat_rollups.connectors.files.joined import refuse_other_unit_title, share_names
from heat_rollups.connectors.files.margins import (
    MARGIN_ROWS,
    count_footer_rows,
    find_header,
    is_header_like,
    name_columns,
    name_date_columns,
    split_top,
)
from heat_rollups.errors import UserError

_DELIMITERS = "\t;|,"  # in a tie the first wins: commas are also decimal marks
_SAMPLE_BYTES = 2**19
_WIDE_SAMPLE_BYTES = 2**22  # for rows so long that the usual sample holds hardly any
_FEWEST_LINES = 10
_TITLE_BYTES = 300
_SEARCHED_AT_ONCE = 2**20
_SEARCHED_BYTES = 2**24  # a file with no other header in so many is taken for one table


class _Header(NamedTuple):
    row: tuple[str, ...]
    start: int  # the byte at which its line begins
    end: int  # the byte at which its rows begin


def open_delimited(content: Content, dated: bool = True) -> Cells:
    """Open a table of delimited text, which must be in UTF-8."""
    start = len(BOM) if content.read(0, 3) == BOM else 0
    lines = _first_lines(content, start)
    if lines and (declared := re.fullmatch(rb'"?sep=([\t -~])"?[,;]*\s*', lines[0])):
        delimiter = declared[1].decode()
        start += len(lines.pop(0))
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _fitness(lines, candidate))
    rows, ends = split_lines(lines, delimiter)
    top = split_top(rows, dated)
    if top is None:
        raise UserError("The file is empty.")
    header, first = top
    headers = [_Header(tuple(rows[header]), start, start + ends[first - 1])]
    if dated:
        headers += _find_later_headers(content, delimiter, headers[0], name_date_columns(rows[header], rows[first:]))
    footer, end = _find_footer(content, delimiter, headers[-1].end, dated)
    spans = list(zip(headers, [*(each.start for each in headers[1:]), end], strict=True))

    samples: dict[tuple[str, ...], tuple[Body, pa.Table]] = {}  # of the first block under each header
    for each, stop in spans:
        if each.row not in samples:
            samples[each.row] = _open_block(content, delimiter, each, stop)
    names = dict(zip(samples, share_names(body.names for body, _ in samples.values()), strict=True))
    head = stack_tables([table.rename_columns(names[row]) for row, (_, table) in samples.items()])
    bodies = [replace(samples[each.row][0], names=names[each.row], start=each.end, end=stop) for each, stop in spans]
    margins = Margins(rows[:header], rows[header + 1 : first], footer)
    cells = Cells(head, bodies[0].read, "," if delimiter == ";" else ".", bodies[0].cut, margins)
    if len(bodies) == 1:
        return cells
    different = list(dict.fromkeys(names.values()))
    return replace(cells, read=partial(_read_blocks, bodies), cut=tuple, headers=different)


def _find_later_headers(content: Content, delimiter: str, first: _Header, date_names: list[str]) -> list[_Header]:
    """Return the headers further down, which name the date column again. Return [] if all just repeat the first."""
    # A pattern that begins with the name is searched for many times faster than one that begins with its boundary.
    names = (re.escape(name.encode().lower()) for name in date_names)
    patterns = [re.compile(rb"%b(?<![\w-]%b)(?![\w-])" % (name, name)) for name in names]
    found: dict[int, _Header] = {}
    known: dict[bytes, tuple[str, ...]] = {}  # by line, its names if it is a header
    title, start = content.read(0, first.end).decode(), first.end
    while start < content.size:
        text = content.read(start, _SEARCHED_AT_ONCE)
        line_end = b"\n" if b"\n" in text else b"\r"
        size = len(text) if start + len(text) == content.size else text.rfind(line_end) + 1 or len(text)
        lowered = text.lower()
        for match in (match for pattern in patterns for match in pattern.finditer(lowered, 0, size)):
            begins, ends = text.rfind(line_end, 0, match.start()) + 1, text.find(line_end, match.end()) + 1 or size
            if (line := text[begins:ends]) not in known:
                row = split_lines(line.removeprefix(BOM).splitlines()[:1], delimiter)[0][0]
                known[line] = tuple(row) if is_header_like(row, first.row) else ()
            if known[line]:
                refuse_other_unit_title(text[max(begins - _TITLE_BYTES, 0) : begins].decode(errors="ignore"), title)
                found[begins + start] = _Header(known[line], begins + start, ends + start)
        start += size
        if start >= min(_SEARCHED_BYTES, content.size) and set(known.values()) <= {(), first.row}:
            return []
    return [found[position] for position in sorted(found)]


def _find_footer(content: Content, delimiter: str, start: int, dated: bool) -> tuple[list[list[str]], int]:
    """Return the footer's rows, and the byte at which they begin. The last block's rows begin at `start`."""
    head = split_lines(_first_lines(content, start)[:HEAD_ROWS], delimiter)[0]
    tail_start = max(start, content.size - _SAMPLE_BYTES)
    tail_lines = content.read(tail_start).splitlines(keepends=True)[tail_start > start :][-MARGIN_ROWS:]
    tail, ends = split_lines(tail_lines, delimiter)
    kept = len(tail) - count_footer_rows(head, tail, dated)
    return tail[kept:], content.size - [0, *ends][-1] + [0, *ends][kept]


def _open_block(content: Content, delimiter: str, header: _Header, end: int) -> tuple[Body, pa.Table]:
    """Return the body that lies between a header and `end`, and its first rows as text."""
    rows, ends = split_lines(_first_lines(content, header.end), delimiter)
    head = [row for row, row_end in zip(rows, ends, strict=True) if header.end + row_end <= end]
    width = len(header.row)
    if head and not any(cell for row in head for cell in row[width:]):  # rows that end in a delimiter
        width = max(width, Counter(map(len, head)).most_common(1)[0][0])
    names, has_short_rows = name_columns(header.row, width), any(0 < len(row) < width for row in head[:-1])
    body = Body(content, header.end, end, delimiter, names, has_short_rows)
    return body, text_table(names, [row for row in head if any(row)])


def _read_blocks(bodies: list[Body], wish: Wish | None) -> Rows:
    """Read all blocks into one table. They are read as text, so that only a column which a block lacks is null."""
    blocks = []
    for body in bodies:
        as_text = wish and Wish({name: pa.string() for name in body.names if name in wish.types})
        blocks.append(replace(body, use_threads=False).read(as_text))
    table = stack_tables([block.table for block in blocks]).combine_chunks()
    return Rows(table, [line for block in blocks for line in block.malformed])


def _first_lines(content: Content, start: int) -> list[bytes]:
    for size in (_SAMPLE_BYTES, _WIDE_SAMPLE_BYTES):
        lines = content.read(start, size).splitlines(keepends=True)
        if start + size < content.size:
            lines.pop()
            if not lines:
                raise UserError(f"Its first line is longer than {_SAMPLE_BYTES // 1024} KiB, so it is not a table.")
        if len(lines) >= _FEWEST_LINES:
            break
    return lines[: MARGIN_ROWS + HEAD_ROWS]


def _fitness(lines: list[bytes], delimiter: str) -> tuple[bool, float]:
    """Score a delimiter by whether it gives a clean header of several columns, and then by how many rows fit that."""
    if not any(delimiter.encode() in line for line in lines):
        return False, 0.5 if delimiter == "," else 0
    rows = split_lines(lines[: 2 * MARGIN_ROWS], delimiter)[0]
    header = find_header(rows)
    if header is None or len(rows[header]) < 2:
        return False, 0
    width = len(rows[header])
    # A header that still holds another delimiter all through was split in the wrong places.
    clean = not any(sum(cell.count(other) for cell in rows[header]) >= width for other in _DELIMITERS[:3])
    return clean, sum(1 if len(row) == width else 0.5 for row in rows[header:] if len(row) > 1)
