"""Reading a file of meter readings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.connectors.files.cells import Cells, RowPicker, Rows, Wish, as_text, stack_tables
from heat_rollups.connectors.files.columns import holds_dates, join_time_columns
from heat_rollups.connectors.files.content import check_shape, open_content
from heat_rollups.connectors.files.formats import naming_file, open_cells
from heat_rollups.connectors.files.margins import describe_left_out
from heat_rollups.connectors.files.meters.intervals import Intervals, find_edges, read_ends
from heat_rollups.connectors.files.meters.keys import (
    drop_unused_names,
    find_missing_keys,
    have_been_floats,
    read_keys,
    repeat_keys,
)
from heat_rollups.connectors.files.meters.layout import FileColumns, Layout, locate_columns
from heat_rollups.connectors.files.meters.values import FieldReader, merge_rows
from heat_rollups.connectors.files.options import DEFAULT_OPTIONS, ReadOptions
from heat_rollups.connectors.files.parts import Parts
from heat_rollups.core.arrays.tables import KEY_TYPE, extent
from heat_rollups.core.arrays.threads import in_background
from heat_rollups.core.parsing import Problem, parse_times
from heat_rollups.core.parsing.local_time import NearChange
from heat_rollups.core.parsing.spellings import DateOrder, find_date_order
from heat_rollups.core.parsing.text import Column, chunks_of, is_text
from heat_rollups.core.parsing.times import ParsedTimes
from heat_rollups.core.readings.intervals import as_interval_readings
from heat_rollups.core.time.spans import ALWAYS, MINUTE, SECOND
from heat_rollups.core.words import counted, list_names
from heat_rollups.errors import UserError

CLOCK_SKEW = 5 * MINUTE
_REASONS = [*(problem.reason for problem in Problem), "time in the future", "no key"]
_FUTURE, _NO_KEY = len(Problem), len(Problem) + 1


class FileReadings(NamedTuple):
    readings: pa.Table
    """As `Source.read` gives them, in file order, with the fields that the file has. Chunks share one dictionary."""
    set_aside: pa.Table
    """The unusable rows as text, with a `reason`. A malformed row stands whole in the first column."""


class _Timed(NamedTuple):
    """What the rows' times say."""

    columns: dict[str, Column]  # `time`, and for interval values the two edges
    problems: np.ndarray  # for each row 0, or the position of its reason in `_REASONS`
    near_changes: Sequence[NearChange] = ()


class _Conventions(NamedTuple):
    """How a file writes its times and keys. Each field's reader keeps its decimal mark."""

    date_orders: Mapping[tuple[str, ...], DateOrder | None]  # by the one or two columns of a time
    keys_were_floats: bool


class ReadingsFile:
    """The readings in a file ("-" is standard input), neither sorted nor de-duplicated.

    Read each of its `parts`, in any order, and then `finish`. How the file writes numbers, dates and keys is settled
    before the first, so a row means the same in any part.

    An optional field whose column holds times is given as Unix seconds.
    """

    def __init__(self, path: Path, layout: Layout, options: ReadOptions = DEFAULT_OPTIONS, *, now: int) -> None:
        self._path, self._layout, self._options, self._latest = path, layout, options, now + CLOCK_SKEW
        with naming_file(path):
            content = open_content(path)
            self._cells = open_cells(content, options, layout.measurement)
            self.header: list[str] = self._cells.head.column_names
            self._picker = RowPicker(self.header, options.where)
            self._columns = locate_columns(self._cells.head, layout, self._picker.wanted)
            wish = _wish(self._cells, self._columns, layout, list(self._picker.wanted), options.decimal)
        self._digest = in_background(lambda: content.digest)  # not for a file that does not fit
        self.fields = list(self._columns.fields)
        self.unused = [name for name in self.header if name not in wish.types]
        self._parts = Parts(self._cells, wish, self._picker)
        self._readers = {
            field: FieldReader(field, self._parts, self._columns, layout, options.decimal)
            for field, (name, *_) in self._columns.fields.items()
            if not (field in layout.optional_fields and holds_dates(self._cells.head[name]))
        }
        self._has_a_row_per_unit = any(reader.shares_its_column for reader in self._readers.values())
        self._parts.may_be_cut = not (self._has_a_row_per_unit or layout.intervals)
        self._waiting: dict[int, Rows] = {}  # by part
        self._has_rows = self._has_readings = False
        self._why_no_readings: str | None = None

    def notes(self) -> list[str]:
        """Sentences on what the reading has done that the user did not spell out. Complete once all rows are read."""
        conversions = sorted(each for reader in self._readers.values() for each in reader.converter.conversions())
        notes = [conversion.describe() for conversion in conversions]
        if meters := self._columns.meters:
            left_out = f" Left out: {list_names(self.unused, 10)}." if self.unused else ""
            notes.append(f"Its columns are {counted(len(meters), 'meter')}: {list_names(meters, 10)}.{left_out}")
        return notes + describe_left_out(self._cells.margins)

    def digest(self) -> str:
        """A hash of the file's bytes."""
        with naming_file(self._path):
            return self._digest.result()

    def parts(self) -> list[Callable[[], FileReadings]]:
        """What reads the rows that need not wait for `finish`. In a file of one part, all of them wait."""
        with naming_file(self._path):
            self._conventions = self._settle()
            if len(self._parts) > 1:
                return [partial(self._read_part, place) for place in range(len(self._parts))]
            self._waiting[0] = self._parts.read(0)
            return []

    def finish(self) -> FileReadings:
        """The rows that have waited. Raises `UserError` for what only the whole file shows."""
        with naming_file(self._path):
            self._picker.check()
            tables, malformed = zip(*(self._waiting.pop(place) for place in sorted(self._waiting)), strict=True)
            read = self._convert(Rows(stack_tables(tables), list(chain(*malformed))))[0]
            self._check_fields()
            if self._why_no_readings and not self._has_readings:
                raise UserError(self._why_no_readings)
            return read

    def _settle(self) -> _Conventions:
        """The first part settles nearly every file. The others are scanned only for what it leaves open."""
        first, columns = self._parts.peek(), self._columns

        def pieces(names: Sequence[str]) -> Iterator[Column]:
            return (join_time_columns(table, names) for table in chain([first], self._parts.scan(names, start=1)))

        def date_order(names: Sequence[str]) -> DateOrder | None:
            if self._options.date_order:
                return DateOrder(self._options.date_order)
            return find_date_order(pieces(names)) if len(names) > 1 or is_text(first[names[0]].type) else None

        for reader in self._readers.values():
            reader.settle_mark(first)
        of_times = [(str(name),) for field, (name, *_) in columns.fields.items() if field not in self._readers]
        orders = {names: date_order(names) for names in (columns.time, columns.end, *of_times) if names}
        return _Conventions(orders, bool(columns.key and have_been_floats(pieces([columns.key]))))

    def _read_part(self, place: int) -> FileReadings:
        with naming_file(self._path):
            read, waiting = self._convert(self._parts.read(place), may_wait=True)
            self._waiting[place] = Rows(waiting)
            return read

    def _check_fields(self) -> None:
        """A column without one number is the wrong column, unless it is plainly blank beside a field that is not."""
        readers = [self._readers[field] for field in self._layout.fields if field in self._readers]
        all_blank = not any(reader.has_numbers or reader.words for reader in readers)
        for reader in readers if self._has_rows else ():
            if not reader.has_numbers and (reader.words or all_blank):
                raise reader.refuse_as_empty()
            reader.converter.conversions()

    def _convert(self, rows: Rows, *, may_wait: bool = False) -> tuple[FileReadings, pa.Table]:
        """Also returns the rows that wait: around a repeated hour, a time is told by the meter's other rows."""
        (table, malformed), columns, layout = rows, self._columns, self._layout
        check_shape(table.num_rows * max(len(columns.meters), 1), table.num_columns)
        if columns.key:
            keys = read_keys(table[columns.key], columns.key, were_floats=self._conventions.keys_were_floats)
        else:
            keys = repeat_keys(columns.meters or [layout.key or ""], len(table))
        fields = {field: self._read_field(table, field, keys) for field in columns.fields}
        # In a wide file, the first meter's rows stand for all.
        row_keys = keys[: len(table)]
        if layout.intervals:
            by_row, problems, near_changes = self._read_intervals(layout.intervals, table, row_keys)
        else:
            counter = next((fields[field][: len(table)] for field in layout.counters if field in fields), None)
            by_row, problems, near_changes = self._read_times(table, row_keys, counter)
        problems[find_missing_keys(row_keys)] = _NO_KEY
        waits = np.zeros(len(table), bool)
        for near in near_changes:
            waits[near.rows] = may_wait and near.change.repeats
        usable, unusable = (problems == 0) & ~waits, np.flatnonzero((problems > 0) & ~waits)
        if columns.meters:
            readings = _list_by_meter(pa.table(by_row), usable, keys, fields)
        else:
            readings = pa.table({"time": by_row["time"], "key": keys, **fields, **by_row})
            readings = readings if usable.all() else readings.filter(usable)
        if layout.intervals:
            registers = [field for field in layout.intervals.registers if field not in columns.interval_fields]
            readings = as_interval_readings(readings, columns.interval_fields, registers)
        if self._has_a_row_per_unit:
            readings = merge_rows(readings)
        if columns.meters or self._options.where or readings.num_rows < table.num_rows:
            readings = readings.set_column(1, "key", drop_unused_names(readings["key"]))
        if table.num_rows:
            self._has_rows = True
        if readings.num_rows:
            self._has_readings = True
        elif why := _explain_no_readings(table, problems, malformed, columns):
            self._why_no_readings = why
        set_aside = _set_aside(table, unusable, problems[unusable], malformed)
        return FileReadings(readings, set_aside), table.filter(waits) if waits.any() else table.schema.empty_table()

    def _read_field(self, table: pa.Table, field: str, keys: Column) -> pa.ChunkedArray:
        if field in self._readers:
            return self._readers[field].read(table, keys)
        times = self._parse_times(table, (str(self._columns.fields[field][0]),))
        return pa.chunked_array([np.where(times.valid, times.ns / SECOND, np.nan)])

    def _read_times(self, table: pa.Table, keys: Column, counter: Column | None) -> _Timed:
        column = table[self._columns.time[0]]
        if getattr(column.type, "tz", None) and column.type.unit == "ns" and not column.null_count:
            counts = column.cast(pa.int64())  # the usual large file needs no copy
            span = extent(pa.table({"time": counts}))
            if ALWAYS.start <= span.start and span.end <= self._latest + 1:
                return _Timed({"time": counts}, np.zeros(len(column), np.uint8))
        times = self._parse_times(table, self._columns.time, keys, counter)
        times.problems[times.ns > self._latest] = _FUTURE
        return _Timed({"time": pa.array(times.ns)}, times.problems, times.near_changes)

    def _read_intervals(self, intervals: Intervals, table: pa.Table, keys: Column) -> _Timed:
        """An interval that is not over is no value yet."""
        parse = partial(self._parse_times, table, self._columns.time, keys, None)
        times = read_ends(parse, keys) if intervals.stamped == "end" else parse(False)
        problems, ends = times.problems, None
        if self._columns.end:
            parsed = read_ends(partial(self._parse_times, table, self._columns.end, keys, None), keys)
            problems, ends = np.where(problems > 0, problems, parsed.problems), parsed.ns
        problems[find_missing_keys(keys)] = _NO_KEY
        edges = find_edges(intervals, times.ns, ends, keys, problems == 0, self._layout.zone)
        problems[edges.end > self._latest] = _FUTURE
        by_row = {"time": pa.array(times.ns), ".start": pa.array(edges.start), ".end": pa.array(edges.end)}
        return _Timed(by_row, problems, times.near_changes)

    def _parse_times(
        self,
        table: pa.Table,
        names: tuple[str, ...],
        keys: Column | None = None,
        counter: Column | None = None,
        closing: bool = False,
    ) -> ParsedTimes:
        order = self._conventions.date_orders[names]
        return parse_times(join_time_columns(table, names), self._layout.zone, order, keys, counter, closing=closing)


def _list_by_meter(by_row: pa.Table, usable: np.ndarray, keys: Column, fields: Mapping[str, Column]) -> pa.Table:
    """A wide file's readings, row by row. A blank cell is no reading."""
    filled = np.logical_or.reduce([~np.isnan(np.asarray(values)) for values in fields.values()])
    by_meter = filled.reshape(len(keys) // max(len(by_row), 1), len(by_row))
    rows, meters = np.nonzero(by_meter.T & usable[:, None])
    readings = pa.table({"key": keys, **fields}).take(meters * len(by_row) + rows)
    for name in by_row.column_names:
        readings = readings.add_column(0 if name == "time" else readings.num_columns, name, by_row[name].take(rows))
    return readings


def _wish(cells: Cells, columns: FileColumns, layout: Layout, picked: Sequence[str], decimal: str | None) -> Wish:
    head = cells.head
    types = dict.fromkeys((*columns.time, *columns.end), pa.string())
    if len(columns.time) == 1:
        types[columns.time[0]] = _time_type(head[columns.time[0]])
    for field, names in columns.fields.items():
        for name in filter(None, names):
            types[name] = pa.string() if field in layout.optional_fields and holds_dates(head[name]) else pa.float64()
    of_units = [name for names in columns.unit_columns.values() for name in names]
    types |= dict.fromkeys(filter(None, [columns.key, *picked, *of_units]), KEY_TYPE)
    in_file_order = {name: types[name] for name in head.column_names if name in types}
    return Wish(in_file_order, decimal or cells.clues.expected)


def _time_type(sample: Column) -> pa.DataType:
    """The type into which Arrow can parse times like these itself."""
    if is_text(sample.type):
        for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns"), pa.int64()):
            try:
                sample.cast(pa.string()).cast(kind)
            except pa.ArrowInvalid:
                continue
            return kind
    return KEY_TYPE


def _set_aside(table: pa.Table, rows: np.ndarray, problems: np.ndarray, malformed: Sequence[str]) -> pa.Table:
    picked = table.slice(0, 0)
    if len(rows):
        mask = np.zeros(table.num_rows, bool)
        mask[rows] = True
        picked = table.filter(mask)
    columns: Mapping[str, Column] = {
        ("reason (in file)" if name == "reason" else name): pa.chunked_array(
            [*chunks_of(as_text(picked[name])), pa.array([None if position else line for line in malformed], "string")]
        )
        for position, name in enumerate(picked.column_names)
    }
    reasons = [pa.array(_REASONS).take(problems), pa.array(["malformed row"] * len(malformed), pa.string())]
    return pa.table({**columns, "reason": pa.chunked_array(reasons)})


def _explain_no_readings(
    table: pa.Table, problems: np.ndarray, malformed: Sequence[str], columns: FileColumns
) -> str | None:
    """When no row at all can be read, the fault is the file's, not its rows'."""
    if malformed and not table.num_rows:
        return (
            f"No row fits the header, for example {malformed[0][:200]!r}. "
            "A value that holds the delimiter, such as a decimal comma, needs quotes around it."
        )
    if len(problems) and (problems == Problem.UNREADABLE).all():
        example = as_text(join_time_columns(table.slice(0, 1), columns.time))[0]
        return (
            f"No time in column {list_names(columns.time)} can be read, for example '{example}'. "
            "Write times like 2026-01-31 14:00, or name the right column with --column time=NAME."
        )
    return None
