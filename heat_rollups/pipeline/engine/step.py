"""A step fills partitions under its name. Raw, every tier, every metric and every publisher is one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.config.fields import Model
from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.tables import key_codes, values, with_keys
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans
from heat_rollups.core.time.windows import Grain
from heat_rollups.pipeline.engine.recipes import FIRST_RULES, Recipes
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition, Stale
from heat_rollups.store.notes import Note
from heat_rollups.store.view import Seals, View

Figures = dict[str, np.ndarray]
Advance = Callable[[Span], None]
Chores = dict[str, Callable[[], None]]  # by the name under which an error is reported

NOTHING = Span(0, 0)


class Dependants(Note):
    """This note names the steps that have been built from a step, and is kept under that step's name."""

    kind = "dependants"
    names: tuple[str, ...] = ()


class Wait(NamedTuple):
    """A wait names partitions that hold a step back, and says why."""

    step: "Step"
    span: Span
    reason: str
    onward: bool = False  # they hold back all later time too

    def __str__(self) -> str:
        return f"{self.step.name} {self.step.project.show_span(self.span)} ({self.reason})"


class Step:
    """This class is what the engine asks of any step. A step that is made from others extends `ComputedStep`."""

    grain: Grain = "hour"
    rules_version = FIRST_RULES  # raised whenever the same inputs and settings would give other rows
    internal = False  # built along with its dependant, and no asset of its own
    is_tier = False  # one of a measurement's hours and days
    needs_complete = True  # it has a partition only where its inputs' partitions are complete

    # These describe a step to Dagster and the commands. The engine reads none of them.
    stateful = False  # a change can spread to later partitions
    needs_history = False  # it is built from the project's start on, or not at all
    publishes = False  # building it writes outside the store, so that is never done just to check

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
        """The `offset` is how long after its end a partition is first built. The `columns` are those that users see."""
        self.project = project
        self.name = name
        self.measurement = measurement
        self.description = description
        self.inputs = tuple(inputs)
        inner = (each for step in inputs if step.internal for each in (*step.internal_inputs, step))
        self.internal_inputs: tuple[Step, ...] = tuple(dict.fromkeys(inner))  # at any depth, inputs first
        shown = (each for step in inputs for each in (step.shown_inputs if step.internal else [step]))
        self.shown_inputs: tuple[Step, ...] = tuple(dict.fromkeys(shown))  # skips the internal ones
        self.settings = settings or Model()
        self.offset: int = max(step.offset for step in inputs) if offset is None else offset
        self._columns = tuple(columns)
        self.chores: Chores = {}  # done before anything asks what this step is due to build
        self.dependants_chores: Chores = {}  # done before anything asks that of a step made from it
        self.outbox: Callable[[], None] = lambda: None  # sends what its commits have left to be sent
        self.dependants: list[Step] = []
        for step in inputs:
            step.dependants.append(self)

    def fill(self, asked: Span, forced: Span, advance: Advance) -> list[Span]:
        """Bring `asked` up to date, build `forced` afresh, and return the spans that the gate held back."""
        raise NotImplementedError

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        """Return what keeps partitions in `span` from being built. This is the step's gate.

        With `foresee`, internal inputs count as built wherever they can be, since building the step builds them first.
        """
        return []

    def horizon(self, now: int) -> int:
        """Return the instant up to which the step's schedule has come by `now`."""
        return self.project.calendar.floor(self.grain, now - self.offset)

    def readings_end(self, now: int) -> int:
        """Return the instant up to which the readings behind this step could be complete by `now`."""
        return min(source.readings_end(now) for source in self.inputs)

    def read(self, view: View, chosen: Sequence[Partition], columns: Sequence[str] | None = None) -> pa.Table:
        """Return the rows of the chosen partitions. A step that does not store its rows as they are makes them here."""
        return view.read(chosen, columns)

    def pieces(self, span: Span, keys: Sequence[str], columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """Yield the step's current rows, of all meters or only of `keys`, about `rows` at a time."""
        for piece in self.project.store.scan(self.name, span, columns, rows=rows):
            yield with_keys(piece, keys) if keys else piece

    def summarise(self, rows: pa.Table, row_edges: np.ndarray) -> Figures:
        """Return the figures that sum up each partition for display, by name."""
        return {"rows": np.diff(row_edges), "meters": count_meters(rows, row_edges)}

    def summaries(self, rows: pa.Table, row_edges: np.ndarray) -> list[str]:
        """Return the figures of `summarise` as the manifest keeps them, in a JSON object for each partition."""
        return as_summaries(self.summarise(rows, row_edges), len(row_edges) - 1)

    def mark_dependants(
        self, edit: Edit, changed: Sequence[Partition], stored: Mapping[int, Partition], why: Stale = Stale.INPUT
    ) -> None:
        """Mark stale what was built from the changed partitions."""
        self.invalidate(edit, [partition.span for partition in changed], why)

    def invalidate(self, edit: Edit, spans: Sequence[Span], why: Stale = Stale.INPUT) -> None:
        """Mark stale what has been built from this step in these spans."""
        # A metric that is out of the graph just now, for a typing error say, must still find its rows stale later.
        on_record = edit.get(Dependants, self.name) or Dependants()
        for name in {*(step.name for step in self.dependants), *on_record.names}:
            edit.mark_stale(name, spans, why)

    def remove(self, edit: Edit, stored: Sequence[Partition]) -> None:
        """Remove these partitions, which are all that the step has in some span, since they are being withdrawn."""
        self.mark_dependants(edit, stored, {})
        edit.remove(self.name, Span(stored[0].start, stored[-1].end))

    def must_keep(self, view: View) -> list[Span]:
        """Return the spans whose partitions stay even if all their readings are taken back."""
        return join_spans([Span(self.first_instant(view), self.sealed_until(view))])

    def expired_until(self, view: View) -> int:
        """Return the instant up to which retention has dropped the step's rows."""
        return (view.get(Seals) or Seals()).expired.get(self.name, ALWAYS.start)

    def sealed_until(self, view: View) -> int:
        """Return the instant up to which the step cannot be built, since its input rows expired or never existed."""
        if (seals := view.get(Seals)) is None:
            return ALWAYS.start
        lacking = (max(each.expired_until(view), each.first_instant(view)) for each in self.inputs)
        until = max([seals.sealed.get(self.name, ALWAYS.start), *lacking])
        # A project's first month may begin before its first day does.
        return until if until == ALWAYS.start else self.project.calendar.floor(self.grain, until)

    def first_instant(self, view: View) -> int:
        """Return where the step's sealed partitions begin, or the seal itself if the step was added after it."""
        sealed = self.sealed_until(view)
        first = view.first(self.name, Span(ALWAYS.start, sealed)) if sealed > ALWAYS.start else None
        return first.start if first else sealed

    def backfills_from(self, view: View) -> int:
        """Return the first instant that a backfill may rebuild. A tier needs the readings behind it for that."""
        behind = self.ancestors() if self.is_tier else ()
        return max(each.sealed_until(view) for each in (self, *behind))

    @property
    def columns(self) -> tuple[str, ...]:
        return self._columns

    @property
    def key_column(self) -> str:
        return self.project.config.measurements[self.measurement].key

    @cached_property
    def recipes(self) -> Recipes:
        return Recipes(self.project, self.settings, self.rules_version)

    def ancestors(self) -> list["Step"]:
        return list(dict.fromkeys(found for step in self.inputs for found in (step, *step.ancestors())))

    def descendants(self) -> list["Step"]:
        return list(dict.fromkeys(found for step in self.dependants for found in (step, *step.descendants())))


def as_summaries(figures: Figures, partitions: int) -> list[str]:
    lists = {name: column.tolist() for name, column in figures.items()}
    return [orjson.dumps({name: column[i] for name, column in lists.items()}).decode() for i in range(partitions)]


def count_meters(rows: pa.Table, row_edges: np.ndarray) -> np.ndarray:
    codes, _ = key_codes(rows)
    first_of_meter = np.ones(len(codes) + 1, bool)
    np.not_equal(codes[1:], codes[:-1], out=first_of_meter[1:-1])
    first_of_meter[row_edges] = True
    return np.diff(np.searchsorted(np.flatnonzero(first_of_meter), row_edges))


def sum_partitions(rows: pa.Table, column: str, row_edges: np.ndarray) -> np.ndarray:
    """Return a column's total in each partition, which is 0 in an empty one."""
    totals, filled = np.zeros(len(row_edges) - 1), np.diff(row_edges) > 0
    numbers = values(rows, column).astype(float, copy=False)
    totals[filled] = aggregates.total(numbers, np.append(row_edges[:-1][filled], row_edges[-1]))
    return np.nan_to_num(totals)
