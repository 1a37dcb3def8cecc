"""This module reads a file's rows in parts that each fit in memory. Most files are one part."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from heat_rollups.connectors.files.cells import Cells, RowPicker, RowReader, Rows, Wish, drop_empty_rows
from heat_rollups.connectors.files.joined import refuse_other_headers
from heat_rollups.core.arrays.tables import KEY_TYPE

FEWEST_PARTS = 8


class Parts:
    """This class reads the wished columns of each part, less empty rows and those --where drops. Threads share it."""

    def __init__(self, cells: Cells, wish: Wish, picker: RowPicker) -> None:
        self.cells, self._wish, self._picker = cells, wish, picker
        self.may_be_cut = True
        self._first: Rows | None = None

    def __len__(self) -> int:
        return len(self._readers)

    def peek(self) -> pa.Table:
        """Return the first part, which is kept until it is read."""
        self._first = self._first or self._read(self._readers[0], self._wish)
        return self._first.table

    def read(self, place: int) -> Rows:
        if place == 0 and (first := self._first):
            self._first = None
            return first
        return self._read(self._readers[place], self._wish)

    def read_as_text(self, names: Iterable[str]) -> None:
        """Read these columns as text from now on, because their decimal mark is not the wished one."""
        self._wish = self._wish._replace(types={**self._wish.types, **dict.fromkeys(names, pa.string())})

    def scan(self, names: Iterable[str], start: int = 0) -> Iterator[pa.Table]:
        """Yield these columns unparsed, part by part, to settle what the first part leaves open."""
        wish = Wish(dict.fromkeys([*names, *self._picker.wanted], KEY_TYPE))
        return (self._picker.pick(drop_empty_rows(read(wish).table)) for read in self._readers[start:])

    def peek_and_scan(self, names: Sequence[str]) -> Iterator[pa.Table]:
        yield self.peek()
        yield from self.scan(names, start=1)

    def read_unused(self) -> pa.Table:
        """Return the first part's columns that the wish does not name."""
        names = self.cells.head.column_names
        return next(self.scan(names)).select([name for name in names if name not in self._wish.types])

    @cached_property
    def _readers(self) -> Sequence[RowReader]:
        readers = self.cells.cut() if self.may_be_cut else ()
        return readers if len(readers) >= FEWEST_PARTS else [self.cells.read]

    def _read(self, read: RowReader, wish: Wish) -> Rows:
        rows = read(wish)
        refuse_other_headers(rows, self.cells.head.column_names)
        return rows._replace(table=self._picker.pick(drop_empty_rows(rows.table)))
