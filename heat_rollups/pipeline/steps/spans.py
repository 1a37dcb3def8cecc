"""The scan stores its spans in a table beside its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import concat, narrowed, take_rows, values
from heat_rollups.core.counters.records import Kind
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.pipeline.engine.computed import Batch
from heat_rollups.store.manifest import Partition, partitions
from heat_rollups.store.view import View

_HAS_ROWS = partitions.c.rows > 0
_JUDGED = '{"judged":true}'  # the summary of a partition with a span that is not plain


@dataclass(frozen=True)
class SpanTable:
    """This table has a partition for each hour that has had spans, whose `reach` is the first instant they change."""

    name: str

    def write(self, batch: Batch, spans: pa.Table) -> tuple[list[Partition], dict[int, Partition]]:
        """Store a batch's spans. Return the partitions that have changed, and those that were stored before."""
        start, hours = batch.span.start, len(batch.edges) - 1
        stored = {old.start: old for old in batch.edit.partitions(self.name, batch.span)}
        hour = np.clip((values(spans, "end") - start) // HOUR, 0, hours - 1)
        order = np.argsort(narrowed(hour), kind="stable")
        spans = take_rows(spans, order)
        used = np.union1d(hour, (np.array(list(stored), np.int64) - start) // HOUR)
        edges = np.append(np.searchsorted(hour[order], used), len(order))
        time, judged, drafts = values(spans, "time"), _is_judged(spans), []
        for at, first, end in zip((start + used * HOUR).tolist(), edges, edges[1:], strict=False):
            reach = int(time[first:end].min(initial=at))
            draft = Partition(self.name, at, at + HOUR, at + HOUR, reach=reach if reach < at else None)
            drafts.append(draft._replace(summary=_JUDGED) if judged[first:end].any() else draft)
        return batch.edit.write(drafts, spans, edges, stored, afresh=batch.forced), stored

    def bearing_on(self, view: View, span: Span, columns: Sequence[str] | None = None) -> pa.Table:
        """Return all spans that can touch `span`, in the order in which they were written."""
        return view.read(view.partitions(self.name, span, _HAS_ROWS) + view.revising(self.name, span), columns)

    def judged(self, view: View, span: Span) -> pa.Table:
        """Return the spans stored in `span` that are not plain, in the order in which they were written."""
        return _read_judged(view, view.partitions(self.name, span, partitions.c.summary == _JUDGED))

    def judged_bearing_on(self, view: View, span: Span) -> pa.Table:
        later = [each for each in view.revising(self.name, span) if each.summary == _JUDGED]
        return concat([self.judged(view, span), _read_judged(view, later)])


def _read_judged(view: View, chosen: Sequence[Partition]) -> pa.Table:
    pieces = (view.read(list(of_file)) for _, of_file in groupby(chosen, attrgetter("file")))
    return concat([piece.filter(_is_judged(piece)) for piece in pieces])


def _is_judged(spans: pa.Table) -> np.ndarray:
    return values(spans, "kind") > Kind.PLAIN
