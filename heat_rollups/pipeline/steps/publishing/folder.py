"""This module publishes a step's rows as Parquet files that equal its export.

A batch replaces its own rows in the files, under the folder's lock and only while what it read is still current. Its
partitions stay stale or missing until the commit, so the next build finishes what a kill has cut short.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from heat_rollups.config.fields import Model
from heat_rollups.core.arrays.tables import NO_ROWS
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span, intersect_spans, join_spans, subtract_spans
from heat_rollups.core.time.windows import Grain
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.computed import Batch, Output, Written
from heat_rollups.pipeline.engine.step import Advance, Step
from heat_rollups.pipeline.engine.stored import presented
from heat_rollups.pipeline.intake.problems import INBOX_FOLDER
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.publishing.month_files import DATE, File, MonthFiles, conform, is_within
from heat_rollups.pipeline.steps.publishing.publisher import Publisher
from heat_rollups.store.edit import Conflict, Edit
from heat_rollups.store.manifest import IS_STALE, Partition, Stale, partitions
from heat_rollups.store.notes import Note

FILE_ROWS = 250_000  # a month's files are as long as this allows when its first is written
_OUTGROWN = 8  # a month's files are split once they would have this many times FILE_ROWS
_LENGTHS: dict[Grain, int] = {"month": 31 * DAY, "day": DAY, "hour": HOUR}
_HAS_ROWS = partitions.c.rows > 0


class Published(Note):
    """This note records what a step has published in folders. It is kept under the step's name."""

    kind = "published_files"
    owner: str  # the mark in its files
    folders: tuple[str, ...] = ()  # all that it has used, today's last
    columns: tuple[str, ...] = ()  # of the files in today's folder, from the key on
    types: dict[str, str] = Field(default_factory=dict)  # of the columns that have been seen

    def unsure(self) -> "Published":
        """Return this note without its columns, so that all is published again to a folder that may hold anything."""
        return self.model_copy(update={"columns": ()})

    def opened(self, project: Project) -> list[MonthFiles]:
        return [MonthFiles(project.root / folder, self.owner, project.calendar) for folder in self.folders]


@dataclass(frozen=True, kw_only=True)
class _Copy(Output):
    figures: pa.Table


class FolderStep(Publisher):
    batch_rows = 1_000_000

    def __init__(self, source: Step, folder: Path, device_columns: Sequence[str] = ()) -> None:
        description = f"The rows of {source.name} as Parquet files in {folder.as_posix()}."
        # The folder is no setting: a new one is filled by itself, without a backfill.
        super().__init__(source, f"{source.name}_files", description, Model(), device_columns)
        self.needs_complete = source.needs_complete
        self.folder = folder.as_posix()
        self.path = Path(os.path.realpath(self.project.root / folder))

    def require_own_place(self, others: Sequence["FolderStep"]) -> None:
        """Refuse a folder that overlaps another in use, since a query over it must find only these figures."""
        project = self.project
        taken = {other.path: f"the folder of {other.inputs[0].name}" for other in others}
        taken[Path(os.path.realpath(project.root / project.config.store.files))] = "the store"
        taken[project.root / INBOX_FOLDER] = "the inbox"
        for path, what in taken.items():
            if path.is_relative_to(self.path) or self.path.is_relative_to(path):
                raise UserError(
                    f'{self.inputs[0].name} cannot be published to "{self.folder}", which overlaps {what}; '
                    f'give it a folder of its own, such as "out/{self.inputs[0].name}"'
                )

    def fill(self, asked: Span, forced: Span, advance: Advance) -> list[Span]:
        """Publish what is asked and all that is stale, since new columns or a lost file reach beyond what was asked."""
        store = self.project.store
        self._split_outgrown([asked, *store.spans(self.name, ALWAYS, IS_STALE)])
        self._look_over()
        spans = join_spans([asked, *store.spans(self.name, ALWAYS, IS_STALE)])
        fill = super().fill
        return [held for span in spans for held in fill(span, forced.clip(span), advance)]

    def compute(self, batch: Batch) -> Output:
        return _Copy(NO_ROWS, figures=self.read_source(batch))

    def write(self, batch: Batch, output: Output) -> Written:
        assert isinstance(output, _Copy)
        folder, source = self._files(), self.inputs[0]
        with folder.locked():
            if batch.edit.overtaken():  # a rival may have written newer rows
                raise Conflict
            schema = self._adopt_columns(folder, output.figures)
            rows = conform(presented(source, output.figures, self.published_columns()), schema)
            for month in self._months([batch.span]):
                for file in folder.covering(month.clip(batch.span), self._length(folder, month)):
                    folder.put(file, batch.span, rows)
        return super().write(batch, output)

    def put(self, batch: Batch, output: Output) -> list[Partition]:
        """Record partitions that keep no rows, only the hash and the number of the rows that were copied."""
        copied = {part.start: part for part in batch.edit.partitions(self.inputs[0].name, batch.span)}
        records = [
            draft._replace(hash=part.hash, summary=orjson.dumps({"rows": part.rows}).decode())
            for draft in batch.drafts
            if (part := copied.get(draft.start))
        ]
        batch.edit.put(records)
        return records

    def tidy(self) -> None:
        super().tidy()
        self._look_over()

    def _look_over(self) -> None:
        """Notice what no commit announces: another folder, other columns, lost files, and rows without a partition."""
        store, source = self.project.store, self.inputs[0].name
        if store.read_only or not (store.first(source) or store.get(Published, self.name)):
            return
        folder = self._files()
        folder.rename_earlier_subfolders()
        built = store.spans(source)
        files = folder.files()
        lost = subtract_spans(store.spans(source, ALWAYS, _HAS_ROWS), [file.span for file in files])
        if lost := intersect_spans(lost, store.spans(self.name, ALWAYS, ~IS_STALE)):
            store.change(partial(Edit.mark_stale, step=self.name, spans=lost, reason=Stale.INPUT))
        unbuilt = subtract_spans([file.span for file in files], built)
        at_edges = [file for file in files if any(not gap.clip(file.span).empty for gap in unbuilt)]
        with folder.locked():
            self._adopt_columns(folder, NO_ROWS)
            for file in filter(folder.owns, at_edges):
                self._clear_unbuilt(folder, file)

    def _clear_unbuilt(self, folder: MonthFiles, file: File) -> None:
        """Remove a file's rows that have no partition. A killed build leaves them, if its readings are taken back."""
        times = folder.read(file, ["time"])
        for gap in subtract_spans([file.span], self.project.store.spans(self.inputs[0].name, file.span)):
            if pc.any(is_within(times, gap)).as_py():
                folder.put(file, gap, folder.read(file)[:0])

    def _files(self) -> MonthFiles:
        """Return today's folder. It is put on record before it is written to, so that erasure finds every folder."""

        def record(edit: Edit) -> Published:
            note = edit.get(Published, self.name) or Published(owner=f"{self.inputs[0].name}/{uuid4().hex}")
            if note.folders[-1:] != (self.folder,):
                folders = (*(each for each in note.folders if each != self.folder), self.folder)
                note = note.unsure().model_copy(update={"folders": folders})
                edit.keep(note, self.name)
            return note

        return self.project.store.change(record).opened(self.project)[-1]

    def _adopt_columns(self, folder: MonthFiles, figures: pa.Table) -> pa.Schema:
        """Give every file today's columns, since a query over files that differ fails or drops some."""
        store = self.project.store
        old = store.get(Published, self.name)
        assert old is not None
        columns = self.published_columns()
        seen = {name: str(figures[name].type) for name in columns if name in figures.column_names}
        new = old.model_copy(
            update={"columns": (self.key_column, *dict.fromkeys([*columns, DATE])), "types": seen | old.types}
        )
        schema = self._schema(new)
        if new == old:
            return schema
        store.keep(old.unsure(), self.name)  # a kill from here on leaves files of both kinds
        for file in filter(folder.owns, folder.files()):
            folder.change(file, partial(conform, schema=schema))

        def record(edit: Edit) -> None:
            edit.keep(new, self.name)
            if new.columns != old.columns:  # earlier rows may have values for them
                edit.mark_stale(self.name, [ALWAYS], Stale.INPUT)

        store.change(record)
        return schema

    def _schema(self, note: Published) -> pa.Schema:
        (key, *names), types = note.columns, {DATE: "date32"} | note.types
        time = pa.timestamp("us", self.project.config.timezone)  # Spark reads no nanoseconds
        return pa.schema({"time": time, key: pa.string()} | {name: types.get(name, "double") for name in names})

    def _months(self, spans: Sequence[Span]) -> list[Span]:
        edges = (self.project.calendar.edges("month", span).tolist() for span in spans if not span.empty)
        return sorted({month for each in edges for month in map(Span, each, each[1:])})

    def _length(self, folder: MonthFiles, month: Span) -> Grain:
        """Return the length of time that the month's files hold, or else the longest that is quick to rewrite."""
        if files := folder.files(month.start):
            folder.require_own(files[0])
            return files[0].length
        return next((length for length in _LENGTHS if self._expected_rows(month, length) <= FILE_ROWS), self.grain)

    def _expected_rows(self, month: Span, length: Grain) -> int:
        """Return how many rows a file of this length would have, or 0 if no shorter file is possible."""
        # The day before counts too, since a month that has just begun has few rows.
        known = self.project.store.partitions(self.inputs[0].name, Span(month.start - DAY, month.end))
        most = max((part.rows for part in known), default=0)
        return 0 if length == self.grain else most * _LENGTHS[length] // _LENGTHS[self.grain]

    def _split_outgrown(self, spans: Sequence[Span]) -> None:
        """Remove the files of a month whose fleet has grown manifold, so that shorter ones take their place."""
        store = self.project.store
        if store.get(Published, self.name) is None:
            return
        folder = self._files()
        for month in self._months(intersect_spans(spans, store.spans(self.inputs[0].name))):
            with folder.locked():
                files = folder.files(month.start)
                if files and self._expected_rows(month, files[0].length) > _OUTGROWN * FILE_ROWS:
                    store.change(partial(Edit.mark_stale, step=self.name, spans=[month], reason=Stale.INPUT))
                    for file in files:
                        folder.remove(file)
