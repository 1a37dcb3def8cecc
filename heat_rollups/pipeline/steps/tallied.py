"""A tallied step stores no rows. Each partition has only its figures, and a hash of the rows that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import orjson

from heat_rollups.core.arrays.tables import with_keys
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep, Output
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.store.manifest import Partition
from heat_rollups.store.view import View

if TYPE_CHECKING:
    from heat_rollups.core.tiers.cut.rows import Cutting, Share

_ENDS = ("first", "first_at", "last", "last_at")


@dataclass(frozen=True)
class TalliedOutput(Output):
    """This has a summary, a hash and a number of rows for each of a batch's partitions."""

    summaries: Sequence[str] = field(default_factory=list)
    hashes: Sequence[str] = field(default_factory=list)
    counts: Sequence[int] = field(default_factory=list)


class TalliedStep(ComputedStep):
    batch_rows = 4_000_000
    scan: ScanStep

    def put(self, batch: Batch, output: Output) -> list[Partition]:
        assert isinstance(output, TalliedOutput)
        described = zip(batch.drafts, output.summaries, output.hashes, output.counts, strict=True)
        records = [
            draft._replace(summary=summary, hash=digest, rows=rows) for draft, summary, digest, rows in described
        ]
        return batch.edit.put_described(records, batch.stored)

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        return cutting_costs(self.scan, inputs)


def cutting_costs(scan: ScanStep, hours: Sequence[Partition]) -> np.ndarray:
    """Return the cost in rows of cutting each of the scan's hours. A meter costs a little between its readings too."""
    return np.array([hour.rows for hour in hours]) + scan.meters_known(hours[-1].end) // 6


def read_cutting(
    scan: ScanStep, view: View, span: Span, tier: TierColumns, share: "Share", keys: Sequence[str] = (), *, gauges: bool
) -> "Cutting":
    """Read what the hours of `span` are cut from. Without `gauges`, only what the counters need."""
    from heat_rollups.core.tiers.cut.rows import Cutting

    around = Span(span.start - HOUR, span.end + HOUR)
    columns = ["time", "key", "reading_count", *(f"{name}_{part}" for name in tier.counters for part in _ENDS)]
    rows = view.read(view.partitions(scan.name, around), None if gauges else columns)
    spans = scan.spans.bearing_on(view, around)
    if keys:
        rows, spans = with_keys(rows, keys), with_keys(spans, keys)
    return Cutting(rows, spans, tier, span, share)


def figure_of(partitions: Sequence[Partition], name: str) -> np.ndarray:
    """Return one figure from each partition's summary, or 0 where it is missing."""
    return np.array([orjson.loads(partition.summary).get(name, 0) for partition in partitions], np.int64)
