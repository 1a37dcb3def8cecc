"""What a computed step is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import NO_ROWS
from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.engine.step import NOTHING, Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Partition, Stale
from heat_rollups.store.pieces import ReadAhead


@dataclass(frozen=True)
class Batch:
    """Consecutive partitions that are computed and committed together."""

    edit: Edit
    edges: np.ndarray
    through: int  # readings are known up to here
    recipe: str  # its hash; a repair uses the recipe that first built the partitions
    settings: Any  # that recipe's, of the type of the step's own
    drafts: list[Partition]
    stored: dict[int, Partition]  # what the drafts replace, by start
    causes: dict[int, Stale]  # by start, where other settings or rules are why a partition is rebuilt
    forced: bool  # asked for by a backfill, stale or not
    upcoming: Span  # what is to be built straight afterwards
    ahead: ReadAhead  # which lasts from one batch to the next
    carry: pa.Table | None = None

    @classmethod
    def emptying(cls, edit: Edit, step: Step, stored: Sequence[Partition]) -> "Batch":
        """A batch over stored partitions whose inputs are gone."""
        end = stored[-1].end
        return cls(
            edit,
            edges=np.array([old.start for old in stored] + [end]),
            through=end,
            recipe=step.recipes.today,
            settings=step.settings,
            drafts=list(stored),
            stored={old.start: old for old in stored},
            causes={},
            forced=False,
            upcoming=NOTHING,
            ahead=ReadAhead(),
        )

    @property
    def span(self) -> Span:
        return Span(int(self.edges[0]), int(self.edges[-1]))

    def read(self, step: Step, columns: Sequence[str] | None = None) -> pa.Table:
        return step.read(self.edit, self.edit.partitions(step.name, self.span), columns)

    def previous(self) -> pa.Table:
        """The rows that this batch replaces; none if their file is corrupt."""
        try:
            return self.edit.read(list(self.stored.values()))
        except CorruptFile:
            return NO_ROWS

    def cause(self, partition: Partition) -> Stale:
        return self.causes.get(partition.start, Stale.INPUT)


@dataclass(frozen=True)
class Output:
    """`rows` are as core.arrays.tables describes."""

    rows: pa.Table
    carry: pa.Table | None = None


class Written(NamedTuple):
    changed: list[Partition]  # those whose rows differ from what was stored
    following: Span = NOTHING  # a later partition of the same step that has to be built next
