"""This module keeps a folder of plain Parquet files for other tools, with a subfolder for each month.

A file holds a month, a day or an hour, as its name says. A month's files are all of one length, so no row is ever in
two of them. Each carries its owner's mark, and a file without that mark is never changed.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from heat_rollups.core.arrays.tables import without_nan
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.core.time.windows import Calendar, Grain
from heat_rollups.errors import UserError
from heat_rollups.store.replacing import replacing, sync_folder

DATE = "date"  # the local day of `time`, since DuckDB and Spark lose its zone
_SUBFOLDER = "month="  # before a month's name, as Hive has it
_MARK = b"heat_rollups"
_LOCK, _DRAFT = ".heat-rollups.lock", ".heat-rollups.draft"
_STEMS = {"month": "%Y-%m", "day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H%z"}
_NAME = re.compile(r"(?P<month>\d{4}-\d\d)/(?P<stem>(?P=month)(?P<day>-\d\d(?P<hour>T\d\d[+-]\d{4})?)?)\.parquet")


class File(NamedTuple):
    span: Span
    length: Grain
    path: Path


class MonthFiles:
    """This class reads and writes one published folder. Whatever changes a file must be called within `locked`."""

    def __init__(self, path: Path, owner: str, calendar: Calendar) -> None:
        self.path, self._owner, self._calendar = path, owner.encode(), calendar

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock. The system frees that of a killed writer, and the next writer removes its draft."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / _LOCK):
                (self.path / _DRAFT).unlink(missing_ok=True)
                yield
        except OSError as error:
            raise UserError(f"cannot publish to {error.filename or self.path}: {error.strerror or error}") from error

    def files(self, within: int | None = None) -> list[File]:
        """Return, in order, the files whose names have our form: all, or those of the month that `within` lies in."""
        month = "*" if within is None else self._stem("month", within)
        return sorted(filter(None, map(self._parse, self.path.glob(f"{_SUBFOLDER}{month}/*.parquet"))))

    def rename_earlier_subfolders(self) -> None:
        """Move our files out of subfolders that are named by the bare month, as earlier releases named them."""
        for file in filter(None, map(self._parse, list(self.path.glob("????-??/*.parquet")))):
            with self.locked():
                if self.owns(file):
                    self._subfolder(file.span.start).mkdir(exist_ok=True)
                    file.path.replace(self._subfolder(file.span.start) / file.path.name)
                    with suppress(OSError):  # the month has other files
                        file.path.parent.rmdir()

    def covering(self, span: Span, length: Grain) -> list[File]:
        """Return the files of this length that hold `span`, whether or not they exist yet."""
        edges = self._calendar.edges(length, span).tolist()
        return [
            File(each, length, self._subfolder(each.start) / f"{self._stem(length, each.start)}.parquet")
            for each in map(Span, edges, edges[1:])
        ]

    def owns(self, file: File) -> bool:
        try:
            return (pq.read_metadata(file.path).metadata or {}).get(_MARK) == self._owner
        except (pa.ArrowInvalid, FileNotFoundError):
            return False

    def require_own(self, file: File) -> None:
        if not self.owns(file):
            raise UserError(
                f"{file.path} is damaged, or was not written for these figures of this project, so it is left as it "
                "is and nothing is published beside it. Move it away, or give `publish` another folder"
            )

    def read(self, file: File, columns: list[str] | None = None) -> pa.Table:
        self.require_own(file)
        with pq.ParquetFile(file.path) as content:
            return content.read(columns).replace_schema_metadata()

    def put(self, file: File, span: Span, rows: pa.Table) -> None:
        """Replace the file's rows in `span` with those of `rows`, whose columns it takes on."""
        span = span.clip(file.span)
        new = rows.filter(is_within(rows, span))

        def splice(old: pa.Table) -> pa.Table:
            before, after = Span(file.span.start, span.start), Span(span.end, file.span.end)
            kept = (conform(old.filter(is_within(old, side)), rows.schema) for side in (before, after))
            return pa.concat_tables([next(kept), new, next(kept)])

        if file.path.exists():
            self.change(file, splice)
        elif new.num_rows:
            self._write(file, new)

    def change(self, file: File, work: Callable[[pa.Table], pa.Table]) -> None:
        """Apply `work` to a file's rows. An unchanged file is not written, and one left without rows is removed."""
        old = self.read(file)
        if not (new := work(old)).num_rows:
            self.remove(file)
        elif not new.equals(old):
            self._write(file, new)

    def remove(self, file: File) -> None:
        self.require_own(file)
        file.path.unlink()
        sync_folder(file.path.parent)
        with suppress(OSError):  # the month has other files
            file.path.parent.rmdir()

    def _write(self, file: File, rows: pa.Table) -> None:
        if not file.path.parent.is_dir():
            file.path.parent.mkdir()
            sync_folder(self.path)
        with replacing(file.path, self.path / _DRAFT) as draft:
            pq.write_table(rows.replace_schema_metadata({_MARK: self._owner}), draft, compression="zstd")

    def _subfolder(self, instant: int) -> Path:
        return self.path / f"{_SUBFOLDER}{self._stem('month', instant)}"

    def _stem(self, length: Grain, instant: int) -> str:
        return self._calendar.local(instant).strftime(_STEMS[length])

    def _parse(self, path: Path) -> File | None:
        if not (name := _NAME.fullmatch(f"{path.parent.name.removeprefix(_SUBFOLDER)}/{path.name}")):
            return None
        with suppress(ValueError, OverflowError):  # no such day
            if name["hour"]:
                start = self._calendar.instant(datetime.fromisoformat(name["stem"]))
                return File(Span(start, start + HOUR), "hour", path)
            start = self._calendar.midnight(date.fromisoformat(name["month"] + (name["day"] or "-01")))
            length: Grain = "day" if name["day"] else "month"
            return File(self._calendar.cover(length, Span(start, start + 1)), length, path)
        return None


def is_within(rows: pa.Table, span: Span) -> pa.ChunkedArray:
    microseconds = rows["time"].cast(pa.int64())
    return pc.and_(pc.greater_equal(microseconds, span.start // 1000), pc.less(microseconds, span.end // 1000))


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the rows in exactly this schema. The first two columns are the time and the key, whatever their names."""
    if DATE in schema.names and DATE not in rows.column_names:
        rows = rows.append_column(DATE, pc.local_timestamp(rows["time"]).cast(pa.date32()))
    columns = rows.columns[:2] + [
        rows[field.name] if field.name in rows.column_names[2:] else pa.nulls(rows.num_rows, field.type)
        for field in list(schema)[2:]
    ]
    return pa.table(list(map(without_nan, columns)), names=schema.names).cast(schema, safe=False)
