"""A step turns its inputs' partitions into its own. Every tier, metric and publisher is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from heat_rollups.config.fields import Model
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.tables import NO_ROWS, key_codes, values
from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Partition, Stale
from heat_rollups.store.pieces import ReadAhead
from heat_rollups.store.view import View

Figures = dict[str, np.ndarray]


class Output(NamedTuple):
    """`rows` are as core.tables describes. Rows from before the batch come first, and revise earlier partitions."""

    rows: pa.Table
    carry: pa.Table | None = None


@dataclass(frozen=True)
class Batch:
    """Consecutive partitions that are computed and committed together."""

    edit: Edit
    edges: np.ndarray
    through: int  # readings are known up to here
    settings: Any  # of the type of the step's own; a repair uses those that first built the partitions
    carry: pa.Table | None
    stored: list[Partition]
    forced: bool  # asked for by a backfill, stale or not
    upcoming: Span  # what is to be built straight afterwards
    ahead: ReadAhead  # which lasts from one batch to the next

    @property
    def span(self) -> Span:
        return Span(int(self.edges[0]), int(self.edges[-1]))

    def read(self, step: "Step", columns: Sequence[str] | None = None) -> pa.Table:
        return self.edit.read(self.edit.partitions(step.name, self.span), columns)

    def previous(self) -> pa.Table:
        """The rows that this batch replaces; none if their file is corrupt."""
        try:
            return self.edit.read(self.stored)
        except CorruptFile:
            return NO_ROWS


class Step:
    grain: Literal["hour", "day"] = "hour"
    internal = False  # built along with its dependant, and no asset of its own
    stateful = False  # passes a carry from each partition to the next
    carry_by_meter = False  # a meter's rows in the carry, and its output, change only when it has input
    needs_history = False  # a stateful step that waits for every earlier partition, instead of starting afresh
    needs_complete = True  # waits until its inputs' partitions are complete
    restates = False  # changes to its rows go into the restatement log
    publishes = False  # computing it writes to a server, so it is never done just to check
    batch_rows = 1_000_000

    def __init__(
        self,
        project: Project,
        name: str,
        *,
        measurement: str,
        description: str,
        inputs: Sequence["Step"] = (),
        settings: Model | None = None,
        offset: int | None = None,
        columns: Sequence[str] = (),
    ) -> None:
        """`offset` is how long after a partition's end it is first built. `columns` are those that users see."""
        self.project = project
        self.name = name
        self.measurement = measurement
        self.description = description
        self.inputs = tuple(inputs)
        self.internal_inputs = tuple(step for step in inputs if step.internal)
        self.settings = settings or Model()
        self.offset: int = max(step.offset for step in inputs) if offset is None else offset
        self._columns = tuple(columns)
        self.dependants: list[Step] = []
        for step in inputs:
            step.dependants.append(self)

    def compute(self, batch: Batch) -> Output:
        raise NotImplementedError

    def summarise(self, rows: pa.Table, row_edges: np.ndarray) -> Figures:
        """Figures to show, one value for each partition."""
        return {"rows": np.diff(row_edges), "meters": count_meters(rows, row_edges)}

    def summaries(self, rows: pa.Table, row_edges: np.ndarray) -> list[str]:
        """Those figures as the manifest keeps them: a JSON object for each partition."""
        figures = {name: column.tolist() for name, column in self.summarise(rows, row_edges).items()}
        places = range(len(row_edges) - 1)
        return [orjson.dumps({name: column[i] for name, column in figures.items()}).decode() for i in places]

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        """What each input partition counts toward `batch_rows`."""
        return np.array([partition.rows for partition in inputs])

    def can_repeat(self, settings: Any) -> bool:
        """Whether it can still compute under these earlier settings. If not, a repair waits for a backfill."""
        return True

    def adopted(self) -> list[str]:
        """The hashes of earlier settings whose partitions are brought to today's without waiting for a backfill."""
        return []

    def unfit_inputs(self, view: View, span: Span) -> list[tuple[Span, str]]:
        """The partitions of its first input that it refuses although they are built, and why."""
        return []

    def woken(self, edit: Edit, instant: int) -> set[str]:
        """The exceptions to `carry_by_meter`: meters whose state may change from `instant` on, even in silence."""
        return set()

    def horizon(self, now: int) -> int:
        """Up to where its schedule has come."""
        if not self.needs_complete:
            return self.inputs[0].horizon(now)
        return self.project.calendar.floor(self.grain, now - self.offset)

    def affected(self, new: Partition, old: Partition | None) -> Span:
        """The time in which dependants go stale when a partition changes."""
        reaches = [partition.reach for partition in (new, old) if partition and partition.reach is not None]
        return Span(min([new.start, *reaches]), new.end)

    def mark_dependants(self, edit: Edit, changed: Sequence[Partition], stored: dict[int, Partition]) -> None:
        self.invalidate(edit, [self.affected(partition, stored.get(partition.start)) for partition in changed])

    def invalidate(self, edit: Edit, spans: Sequence[Span]) -> None:
        """Mark stale what has been built from it in these spans."""
        # A metric that is out of the graph just now, for a typing error say, must still find its rows stale later.
        for name in {*(step.name for step in self.dependants), *edit.note(f"dependants/{self.name}", [])}:
            edit.mark_stale(name, spans, Stale.INPUT)

    def join_inputs(self, edit: Edit) -> None:
        """Have its inputs mark it stale from now on, whatever graph they are built in."""
        for note in (f"dependants/{step.name}" for step in self.inputs):
            if self.name not in (known := edit.note(note, [])):
                edit.set_note(note, [*known, self.name])

    @property
    def columns(self) -> tuple[str, ...]:
        return self._columns

    @property
    def key_column(self) -> str:
        return self.project.config.measurements[self.measurement].key

    @cached_property
    def settings_json(self) -> str:
        return self.settings.model_dump_json(exclude_defaults=True)

    @cached_property
    def settings_hash(self) -> str:
        return hash_settings(self.settings)

    def settings_for(self, digest: str) -> Any:
        if digest == self.settings_hash:
            return self.settings
        return type(self.settings).model_validate_json(self.project.store.note(f"settings/{digest}"))

    def ancestors(self) -> list["Step"]:
        return list(dict.fromkeys(found for step in self.inputs for found in (step, *step.ancestors())))


def hash_settings(settings: Model) -> str:
    return xxh3_64_hexdigest(settings.model_dump_json(exclude_defaults=True).encode())


def count_meters(rows: pa.Table, row_edges: np.ndarray) -> np.ndarray:
    codes, _ = key_codes(rows)
    first_of_meter = np.ones(len(codes) + 1, bool)
    np.not_equal(codes[1:], codes[:-1], out=first_of_meter[1:-1])
    first_of_meter[row_edges] = True
    return np.diff(np.searchsorted(np.flatnonzero(first_of_meter), row_edges))


def sum_partitions(rows: pa.Table, column: str, row_edges: np.ndarray) -> np.ndarray:
    """A column's total in each partition, empty ones too."""
    totals, filled = np.zeros(len(row_edges) - 1), np.diff(row_edges) > 0
    numbers = values(rows, column).astype(float, copy=False)
    totals[filled] = aggregates.total(numbers, np.append(row_edges[:-1][filled], row_edges[-1]))
    return np.nan_to_num(totals)
