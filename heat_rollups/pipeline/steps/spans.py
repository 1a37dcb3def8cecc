"""The spans that the scan stores beside its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import narrowed, values
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.pipeline.engine.batch import Batch
from heat_rollups.store.manifest import Partition, partitions
from heat_rollups.store.view import View

_HAS_ROWS = partitions.c.rows > 0


@dataclass(frozen=True)
class SpanTable:
    """An hour has a partition only if it has had spans. Its `reach` is the earliest instant that they change."""

    name: str

    def write(self, batch: Batch, spans: pa.Table) -> tuple[list[Partition], dict[int, Partition]]:
        """Returns the partitions that have changed, and those that were stored."""
        start, hours = batch.span.start, len(batch.edges) - 1
        stored = {old.start: old for old in batch.edit.partitions(self.name, batch.span)}
        hour = np.clip((values(spans, "end") - start) // HOUR, 0, hours - 1)
        order = np.argsort(narrowed(hour), kind="stable")
        spans = spans.take(order)
        used = np.union1d(hour, (np.array(list(stored), np.int64) - start) // HOUR)
        edges = np.append(np.searchsorted(hour[order], used), len(order))
        time, drafts = values(spans, "time"), []
        for at, first, end in zip((start + used * HOUR).tolist(), edges, edges[1:], strict=False):
            reach = int(time[first:end].min(initial=at))
            drafts.append(Partition(self.name, at, at + HOUR, at + HOUR, reach=reach if reach < at else None))
        return batch.edit.write(drafts, spans, edges, stored, afresh=batch.forced), stored

    def bearing_on(self, view: View, span: Span, columns: Sequence[str] | None = None) -> pa.Table:
        """All that can touch `span`, in the order in which they were written."""
        return view.read(view.partitions(self.name, span, _HAS_ROWS) + view.revising(self.name, span), columns)
