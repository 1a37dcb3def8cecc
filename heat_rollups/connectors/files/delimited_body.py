"""This module reads the data rows of a CSV file with Arrow, and checks their quotes and their length."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from heat_rollups.connectors.files.cells import (
    NO_VALUE,
    RowReader,
    Rows,
    Wish,
    text_table,
)
from heat_rollups.connectors.files.content import Content
from heat_rollups.connectors.files.margins import (
    is_comment,
)
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.text import is_text
from heat_rollups.errors import UserError

_BLOCK_BYTES = 2**22
_PART_BYTES = 2**24
_LINE_BYTES = 2**14


def split_lines(lines: list[bytes], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Split lines into rows of cells. Also return how many bytes lie before the end of each row."""
    line_ends = list(accumulate(map(len, lines)))
    reader = csv.reader((line.decode() for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(line_ends[reader.line_num - 1])
    except csv.Error as error:
        raise UserError(f"This is not a table of text ({error}). Look for a quote that is never closed.") from error
    return rows, ends


def _keeps_quotes(column: pa.ChunkedArray) -> bool:
    """Return whether a cell still has its quotes, as Arrow leaves them after a delimiter and a space."""
    texts = (chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk for chunk in column.chunks)
    return is_text(column.type) and any(pc.any(pc.starts_with(text, ' "')).as_py() for text in texts)


@dataclass(frozen=True)
class Body:
    """A body is the bytes of a CSV file between a header and the next header or the footer."""

    content: Content
    start: int
    end: int
    delimiter: str
    names: Sequence[str]
    has_short_rows: bool  # among the file's first
    use_threads: bool = True
    quotes: int | None = None  # how many it has, once they are counted

    def cut(self) -> list[RowReader]:
        """Return a reader for each part of the body. A part ends at a line's end, outside quotes.

        Only the first part uses Arrow's threads, since it is read alone and the others side by side.
        """
        edges = {self.start, self.end}
        for position in range(self.start + _PART_BYTES, self.end - _PART_BYTES // 2, _PART_BYTES):
            if (line_end := self.content.read(position, min(_LINE_BYTES, self.end - position)).find(b"\n")) >= 0:
                edges.add(position + line_end + 1)
        pieces = [replace(self, start=start, end=end) for start, end in pairwise(sorted(edges))]
        parts: list[Body] = []
        for piece, quotes in zip(pieces, map_threaded(lambda each: each._count(b'"', each.end), pieces), strict=True):
            if parts and (open_quotes := parts[-1].quotes or 0) % 2:
                parts[-1] = replace(parts[-1], end=piece.end, quotes=open_quotes + quotes)
            else:
                parts.append(replace(piece, quotes=quotes, use_threads=not parts))
        return [part.read for part in parts]

    def read(self, wish: Wish | None) -> Rows:
        if self.start >= self.end:
            return Rows(text_table(self.names, []))
        quoted = bool(self._count(b'"', self.end) if self.quotes is None else self.quotes)
        if wish:
            typed = arrow_csv.ConvertOptions(
                column_types=wish.types,
                include_columns=list(wish.types),
                decimal_point=wish.decimal,
                null_values=NO_VALUE,
                check_utf8=False,
            )
            try:
                table = self._parse(typed, quoted)
                if not quoted or self._quotes_did_no_harm(table):
                    return Rows(table)
            except pa.ArrowInvalid:
                pass
        names = list(wish.types) if wish and not quoted else self.names
        text = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), include_columns=names, check_utf8=False
        )
        try:
            rows = Rows(self._parse(text, quoted))
        except pa.ArrowInvalid:
            rows = self._read_ragged(text, quoted)
        return rows._replace(table=self._check_quotes(rows.table)) if quoted else rows

    def _parse(self, convert: arrow_csv.ConvertOptions, quoted: bool, on_ragged_row: Any = None) -> pa.Table:
        # Only without threads does Arrow know a ragged row's number.
        threads = self.use_threads and not on_ragged_row
        read = arrow_csv.ReadOptions(column_names=self.names, block_size=_BLOCK_BYTES, use_threads=threads)
        parse = arrow_csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            invalid_row_handler=on_ragged_row,
        )
        # Not closed here: after a failure Arrow's threads may still be reading ahead.
        stream = self.content.open().get_stream(self.start, self.end - self.start)
        return arrow_csv.read_csv(stream, read, parse, convert)

    def _quotes_did_no_harm(self, table: pa.Table) -> bool:
        """Return whether Arrow left no quotes in the cells, and no stray quote can have swallowed lines."""
        return table.num_rows > self._count(b"\n", self.end - 1) and not any(map(_keeps_quotes, table.columns))

    def _count(self, byte: bytes, end: int) -> int:
        blocks = (block for block in self.content.blocks(self.start, end) if byte in block)
        return sum(int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(byte))) for block in blocks)

    def _where(self) -> str:
        """Return the end of a message that names the first line with an odd number of quotes, or "" if none has."""
        with io.BufferedReader(self.content.open()) as file:
            odd = next((number for number, line in enumerate(file, 1) if line.count(b'"') % 2), None)
        return f"; see line {odd:,}" if odd else ""

    def _read_ragged(self, convert: arrow_csv.ConvertOptions, quoted: bool) -> Rows:
        """Read rows of uneven length. Those that only lack their last cells, or have extra empty ones, are mended."""
        ragged: dict[int, str] = {}

        def note(row: arrow_csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.text
            return "skip"

        try:
            table = self._parse(convert, quoted, note)
        except pa.ArrowInvalid as error:
            raise UserError(
                f"A row runs on for megabytes. Look for a quote that is never closed{self._where()}."
            ) from error
        count, width = table.num_rows + len(ragged), len(self.names)
        # A lone short row at the very end, without its line break, is a file cut in mid-number.
        is_lone = len(ragged) == 1 and not self.has_short_rows
        cut = is_lone and count - 1 in ragged and self.content.read(self.end - 1, 1) not in b"\r\n"
        mended, malformed = {}, []
        for number, line in ragged.items():
            (row, *_), _ = split_lines([line.encode()], self.delimiter)
            if is_comment(row) or not line.strip(" \t\x1a\0"):
                continue
            if cut or any(cell.strip() for cell in row[width:]):
                malformed.append(line)
            else:
                mended[number] = row
        numbers = np.r_[np.delete(np.arange(count), list(ragged)), np.array(list(mended), int)]
        added = text_table(self.names, list(mended.values())).select(table.column_names)
        return Rows(pa.concat_tables([table, added]).take(np.argsort(numbers, kind="stable")), malformed)

    def _check_quotes(self, table: pa.Table) -> pa.Table:
        """Refuse a cell that holds whole rows, and remove the quotes that Arrow leaves after `, `."""
        mark = re.escape(self.delimiter).replace("\\\t", "\t")
        cell_and_mark = rf"[^\r\n{mark}]*{mark}"
        whole_row = rf"[\r\n](({cell_and_mark}){{{min(max(len(self.names) - 1, 2), 100)}}}|{cell_and_mark}.*\n$)"
        columns = []
        for column in table.columns:
            for cell in islice(column.filter(pc.match_substring_regex(column, whole_row)), 1):
                opening = cell.as_py().splitlines()[0][:60]
                raise UserError(
                    f"The quote before {opening!r} is not closed on its line, and swallows rows{self._where()}."
                )
            spaced = _keeps_quotes(column)
            columns.append(pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1") if spaced else column)
        return pa.table(columns, names=table.column_names)
