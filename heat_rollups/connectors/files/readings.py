"""Reading a file of meter readings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.connectors.files.cells import Cells, NeedsWholeFile, Rows, Wish, as_text, drop_empty_rows, pick_rows
from heat_rollups.connectors.files.columns import find_column, holds_dates, join_time_columns
from heat_rollups.connectors.files.content import check_shape, open_content
from heat_rollups.connectors.files.formats import naming_file, open_cells
from heat_rollups.connectors.files.joined import refuse_other_headers
from heat_rollups.connectors.files.margins import describe_left_out
from heat_rollups.connectors.files.meters.intervals import Intervals, find_edges, read_ends
from heat_rollups.connectors.files.meters.keys import drop_unused_names, find_missing_keys, read_keys, repeat_keys
from heat_rollups.connectors.files.meters.layout import FileColumns, Layout, locate_columns
from heat_rollups.connectors.files.meters.units import Conversion
from heat_rollups.connectors.files.meters.values import FieldReader, merge_rows
from heat_rollups.connectors.files.options import DEFAULT_OPTIONS, ReadOptions
from heat_rollups.core.arrays.tables import KEY_TYPE, extent
from heat_rollups.core.arrays.threads import in_background
from heat_rollups.core.parsing import Problem, parse_times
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


class ReadingsFile:
    """The readings in a file ("-" is standard input), neither sorted nor de-duplicated.

    An optional field whose column holds times is given as Unix seconds.
    """

    def __init__(self, path: Path, layout: Layout, options: ReadOptions = DEFAULT_OPTIONS, *, now: int) -> None:
        self._path, self._layout, self._options, self._latest = path, layout, options, now + CLOCK_SKEW
        with naming_file(path):
            content = open_content(path)
            self._cells = open_cells(content, options, layout.measurement)
            self.header: list[str] = self._cells.head.column_names
            picked = [find_column(self.header, name) for name, _ in options.where]
            self._columns = locate_columns(self._cells.head, layout, picked)
            self._wish = _wish(self._cells, self._columns, layout, picked, options.decimal)
        self._digest = in_background(lambda: content.digest)  # not for a file that does not fit
        self.fields = list(self._columns.fields)
        self.unused = [name for name in self.header if name not in self._wish.types]
        self._readers = {
            field: FieldReader(field, self._cells, self._columns, layout, options.decimal) for field in self.fields
        }

    def conversions(self) -> list[Conversion]:
        """The units that the rows read so far were converted from."""
        return sorted(conversion for reader in self._readers.values() for conversion in reader.conversions)

    def notes(self) -> list[str]:
        """Sentences on what the reading has done that the user did not spell out. Complete once all rows are read."""
        notes = [conversion.describe() for conversion in self.conversions()]
        if meters := self._columns.meters:
            left_out = f" Left out: {list_names(self.unused, 10)}." if self.unused else ""
            notes.append(f"Its columns are {counted(len(meters), 'meter')}: {list_names(meters, 10)}.{left_out}")
        return notes + describe_left_out(self._cells.margins)

    def digest(self) -> str:
        """A hash of the file's bytes."""
        with naming_file(self._path):
            return self._digest.result()

    def read(self) -> FileReadings:
        with naming_file(self._path):
            rows = self._cells.read(self._wish)
            refuse_other_headers(rows, self.header)
            return self._convert(rows, is_part=False)

    def parts(self) -> list[Callable[[], FileReadings]]:
        """What gives the same as `read` a part at a time, or raises NeedsWholeFile. None for most files."""

        def read_part(read_rows: Callable[[], Rows]) -> FileReadings:
            with naming_file(self._path):
                with _doubts_need_the_whole():
                    rows = read_rows()
                refuse_other_headers(rows, self.header)
                with _doubts_need_the_whole():
                    return self._convert(rows, is_part=True)

        if self._has_a_row_per_unit or self._layout.intervals:
            return []
        with naming_file(self._path):
            return [partial(read_part, read_rows) for read_rows in self._cells.cut(self._wish)]

    @property
    def _has_a_row_per_unit(self) -> bool:
        return any(reader.shares_its_column for reader in self._readers.values())

    def _convert(self, rows: Rows, *, is_part: bool) -> FileReadings:
        (table, malformed), columns, layout = rows, self._columns, self._layout
        check_shape(table.num_rows * max(len(columns.meters), 1), table.num_columns)
        table = pick_rows(drop_empty_rows(table), self._options.where)
        if columns.key:
            keys = read_keys(table[columns.key], columns.key, is_part=is_part)
        else:
            keys = repeat_keys(columns.meters or [layout.key or ""], len(table))
        fields = {field: self._read_field(table, field, keys, is_part) for field in columns.fields}
        # In a wide file, the first meter's rows stand for all.
        row_keys = keys[: len(table)]
        time_column = join_time_columns(table, columns.time)
        if layout.intervals:
            by_row, problems = self._read_intervals(layout.intervals, table, time_column, row_keys)
        else:
            counter = next((fields[field][: len(table)] for field in layout.counters if field in fields), None)
            times, problems = self._read_times(time_column, row_keys, counter, is_part)
            by_row = {"time": times}
        problems[find_missing_keys(row_keys)] = _NO_KEY
        unusable = np.flatnonzero(problems > 0)
        if columns.meters:
            readings = _list_by_meter(pa.table(by_row), problems == 0, keys, fields)
        else:
            readings = pa.table({"time": by_row["time"], "key": keys, **fields, **by_row})
            readings = readings.filter(problems == 0) if len(unusable) else readings
        if layout.intervals:
            registers = [field for field in layout.intervals.registers if field not in columns.interval_fields]
            readings = as_interval_readings(readings, columns.interval_fields, registers)
        if self._has_a_row_per_unit:
            readings = merge_rows(readings)
        if columns.meters or readings.num_rows < rows.table.num_rows:
            readings = readings.set_column(1, "key", drop_unused_names(readings["key"]))
        if not readings.num_rows:
            _explain_no_readings(table, problems, malformed, columns)
        return FileReadings(readings, _set_aside(table, unusable, problems[unusable], malformed))

    def _read_field(self, table: pa.Table, field: str, keys: Column, is_part: bool) -> pa.ChunkedArray:
        name = self._columns.fields[field][0]
        if field in self._layout.optional_fields and holds_dates(self._cells.head[name]):
            times = self._parse_times(table[name], None, None, is_part)
            return pa.chunked_array([np.where(times.valid, times.ns / SECOND, np.nan)])
        return self._readers[field].read(table, keys, is_part=is_part)

    def _read_times(
        self, column: Column, keys: Column, counter: Column | None, is_part: bool
    ) -> tuple[Column, np.ndarray]:
        """Instants, and per row 0 or the position of its reason in `_REASONS`."""
        if getattr(column.type, "tz", None) and column.type.unit == "ns" and not column.null_count:
            counts = column.cast(pa.int64())  # the usual large file needs no copy
            span = extent(pa.table({"time": counts}))
            if ALWAYS.start <= span.start and span.end <= self._latest + 1:
                return counts, np.zeros(len(column), np.uint8)
        times = self._parse_times(column, keys, counter, is_part)
        times.problems[times.ns > self._latest] = _FUTURE
        return pa.array(times.ns), times.problems

    def _read_intervals(
        self, intervals: Intervals, table: pa.Table, time_column: Column, keys: Column
    ) -> tuple[dict[str, Column], np.ndarray]:
        """As `_read_times`, and after the times each row's two edges. An interval that is not over is no value yet."""

        def parse(column: Column, closing: bool) -> ParsedTimes:
            return parse_times(column, self._layout.zone, self._options.date_order, keys, closing=closing)

        times = (
            read_ends(partial(parse, time_column), keys) if intervals.stamped == "end" else parse(time_column, False)
        )
        problems, ends = times.problems, None
        if self._columns.end:
            parsed = read_ends(partial(parse, join_time_columns(table, self._columns.end)), keys)
            problems, ends = np.where(problems > 0, problems, parsed.problems), parsed.ns
        problems[find_missing_keys(keys)] = _NO_KEY
        edges = find_edges(intervals, times.ns, ends, keys, problems == 0, self._layout.zone)
        problems[edges.end > self._latest] = _FUTURE
        return {"time": pa.array(times.ns), ".start": pa.array(edges.start), ".end": pa.array(edges.end)}, problems

    def _parse_times(self, column: Column, keys: Column | None, counter: Column | None, is_part: bool) -> ParsedTimes:
        return parse_times(column, self._layout.zone, self._options.date_order, keys, counter, is_part=is_part)


@contextmanager
def _doubts_need_the_whole() -> Iterator[None]:
    """The other rows may settle what a part cannot."""
    try:
        yield
    except UserError as error:
        raise NeedsWholeFile from error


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
    return Wish(in_file_order, decimal or cells.clues.seen or cells.clues.usual)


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


def _explain_no_readings(table: pa.Table, problems: np.ndarray, malformed: Sequence[str], columns: FileColumns) -> None:
    """When no row at all can be read, the fault is the file's, not its rows'."""
    if malformed and not table.num_rows:
        raise UserError(
            f"No row fits the header, for example {malformed[0][:200]!r}. "
            "A value that holds the delimiter, such as a decimal comma, needs quotes around it."
        )
    if len(problems) and (problems == Problem.UNREADABLE).all():
        example = as_text(join_time_columns(table.slice(0, 1), columns.time))[0]
        raise UserError(
            f"No time in column {list_names(columns.time)} can be read, for example '{example}'. "
            "Write times like 2026-01-31 14:00, or name the right column with --column time=NAME."
        )
