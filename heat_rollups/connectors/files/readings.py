"""Reading a file of meter readings."""

from collections.abc import Callable, Mapping, Sequence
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
from heat_rollups.connectors.files.joined import describe_blocks, refuse_renamed
from heat_rollups.connectors.files.margins import describe_left_out
from heat_rollups.connectors.files.meters.keys import drop_unused_names, have_been_floats, read_keys, repeat_keys
from heat_rollups.connectors.files.meters.layout import FileColumns, Layout, locate_columns
from heat_rollups.connectors.files.meters.times import REASONS, TimeReader
from heat_rollups.connectors.files.meters.values import FieldReader, merge_rows
from heat_rollups.connectors.files.options import DEFAULT_OPTIONS, ReadOptions
from heat_rollups.connectors.files.parts import Parts
from heat_rollups.core.arrays.tables import KEY_TYPE
from heat_rollups.core.arrays.threads import in_background
from heat_rollups.core.parsing import TimeFault
from heat_rollups.core.parsing.local_time import NearChange
from heat_rollups.core.parsing.text import Column, chunks_of, is_text
from heat_rollups.core.readings.intervals import as_interval_readings
from heat_rollups.core.time.spans import HOUR
from heat_rollups.core.words import counted, list_names
from heat_rollups.errors import UserError

_WAITING_AROUND = 12 * HOUR  # the repeated hour; enough hourly rows to show their order


class FileReadings(NamedTuple):
    readings: pa.Table
    """These are as `Source.read` gives them, in file order, with the file's fields. Chunks share one dictionary."""
    set_aside: pa.Table
    """These are the unusable rows as text, with a `reason`. A malformed row stands whole in the first column."""


class ReadingsFile:
    """This class reads the readings in a file ("-" is standard input), neither sorted nor de-duplicated.

    Read each of its `parts`, in any order, and then `finish`. How the file writes numbers, dates and keys is settled
    before the first, so a row means the same in any part.

    An optional field whose column holds times is given as Unix seconds.
    """

    def __init__(self, path: Path, layout: Layout, options: ReadOptions = DEFAULT_OPTIONS, *, now: int) -> None:
        self._path, self._layout, self._options = path, layout, options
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
        optional = {
            field: str(self._columns.fields[field][0]) for field in layout.optional_fields if field in self.fields
        }
        self._fields_of_times = {field: name for field, name in optional.items() if holds_dates(self._cells.head[name])}
        self._readers = {
            field: FieldReader(field, self._parts, self._columns, layout, options.decimal)
            for field in self.fields
            if field not in self._fields_of_times
        }
        self._times = TimeReader(self._parts, self._columns, layout, options.date_order, now)
        self._has_a_row_per_unit = any(reader.shares_its_column for reader in self._readers.values())
        self._parts.may_be_cut = not (self._has_a_row_per_unit or layout.intervals)
        self._waiting: dict[int, Rows] = {}  # by part
        self._keys_were_floats = self._has_rows = self._has_readings = False
        self._why_no_readings: str | None = None

    def notes(self) -> list[str]:
        """Return sentences on what the reader did unasked. They are complete once all rows are read."""
        conversions = sorted(each for reader in self._readers.values() for each in reader.converter.conversions)
        notes = [conversion.describe() for conversion in conversions]
        if meters := self._columns.meters:
            left_out = f" Left out: {list_names(self.unused, 10)}." if self.unused else ""
            notes.append(f"Its columns are {counted(len(meters), 'meter')}: {list_names(meters, 10)}.{left_out}")
        used = [name for name in self.header if name not in self.unused] if self._cells.headers and not meters else []
        return notes + describe_left_out(self._cells.margins) + describe_blocks(self._cells.headers, used)

    def digest(self) -> str:
        """Return a hash of the file's bytes."""
        with naming_file(self._path):
            return self._digest.result()

    def parts(self) -> list[Callable[[], FileReadings]]:
        """Return a function that reads each part. A file of one part has none, and leaves all its rows to `finish`."""
        with naming_file(self._path):
            self._settle()
            if len(self._parts) > 1:
                return [partial(self._read_part, place) for place in range(len(self._parts))]
            self._waiting[0] = self._parts.read(0)
            return []

    def finish(self) -> FileReadings:
        """Return the rows that the parts held back. Raise `UserError` for faults that only the whole file shows."""
        with naming_file(self._path):
            self._picker.check()
            tables, malformed = zip(*(self._waiting.pop(place) for place in sorted(self._waiting)), strict=True)
            table = stack_tables([table for table in tables if table.num_rows] or tables[:1])
            read = self._convert(Rows(table, list(chain(*malformed))))[0]
            self._check_fields()
            if self._why_no_readings and not self._has_readings:
                raise UserError(self._why_no_readings)
            self._times.check_clock()
            return read

    def _settle(self) -> None:
        """Settle the decimal marks, date orders and form of keys. Later parts are scanned only if the first cannot."""
        for reader in self._readers.values():
            reader.settle_mark(self._parts.peek())
        self._times.settle_orders(list(self._fields_of_times.values()))
        if key := self._columns.key:
            self._keys_were_floats = have_been_floats(table[key] for table in self._parts.peek_and_scan([key]))

    def _read_part(self, place: int) -> FileReadings:
        with naming_file(self._path):
            read, waiting = self._convert(self._parts.read(place), may_wait=True)
            self._waiting[place] = Rows(waiting)
            return read

    def _check_fields(self) -> None:
        """Refuse a column without any number as the wrong one, unless it is blank and another field's is not."""
        readers = [self._readers[field] for field in self._layout.fields if field in self._readers]
        all_blank = not any(reader.has_numbers or reader.words for reader in readers)
        for reader in readers if self._has_rows else ():
            if not reader.has_numbers and (reader.words or all_blank):
                raise reader.refuse_as_empty()
            reader.converter.check()

    def _convert(self, rows: Rows, *, may_wait: bool = False) -> tuple[FileReadings, pa.Table]:
        """Turn rows into readings. Also return the rows held back near a repeated hour, to be read together later."""
        (table, malformed), columns, layout = rows, self._columns, self._layout
        check_shape(table.num_rows * max(len(columns.meters), 1), table.num_columns)
        if columns.key:
            keys = read_keys(table[columns.key], columns.key, were_floats=self._keys_were_floats)
        else:
            keys = repeat_keys(columns.meters or [layout.key or ""], len(table))
        fields = {field: self._read_field(table, field, keys) for field in columns.fields}
        # In a wide file, the first meter's rows stand for all.
        row_keys = keys[: len(table)]
        by_row, problems, near_changes, changed_fields = self._times.read(table, row_keys, fields)
        fields |= changed_fields
        waits = np.zeros(len(table), bool)
        for near in near_changes:
            if may_wait and near.change.repeats:
                waits[near.rows] = np.abs(near.shown - near.change.start) <= _WAITING_AROUND
            passing = ~waits[near.rows]
            self._times.watch(NearChange(near.change, near.rows[passing], near.shown[passing]), row_keys, fields)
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
        if field in self._fields_of_times:
            return self._times.read_seconds(table, self._fields_of_times[field])
        if field in self._layout.counters and not self._columns.meters:
            refuse_renamed(table, self._cells.headers, str(self._columns.fields[field][0]), field)
        return self._readers[field].read(table, keys)


def _list_by_meter(by_row: pa.Table, usable: np.ndarray, keys: Column, fields: Mapping[str, Column]) -> pa.Table:
    """Return a wide file's readings, row by row. A blank cell is no reading."""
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
    """Return the type into which Arrow can parse times like these itself."""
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
    reasons = [pa.array(REASONS).take(problems), pa.array(["malformed row"] * len(malformed), pa.string())]
    return pa.table({**columns, "reason": pa.chunked_array(reasons)})


def _explain_no_readings(
    table: pa.Table, problems: np.ndarray, malformed: Sequence[str], columns: FileColumns
) -> str | None:
    """Return a message if no row at all can be read, since the fault is then the file's and not its rows'."""
    if malformed and not table.num_rows:
        return (
            f"No row fits the header, for example {malformed[0][:200]!r}. "
            "A value that holds the delimiter, such as a decimal comma, needs quotes around it."
        )
    if len(problems) and (problems == TimeFault.UNREADABLE).all():
        example = as_text(join_time_columns(table.slice(0, 1), columns.time))[0]
        return (
            f"No time in column {list_names(columns.time)} can be read, for example '{example}'. "
            "Write times like 2026-01-31 14:00, or name the right column with --column time=NAME."
        )
    return None
