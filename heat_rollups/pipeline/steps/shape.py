"""The fleet's shape: for each hour and counter, the load of the meters that are reporting. Outages follow it."""

from collections.abc import Mapping, Sequence

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.tables import NO_ROWS
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import Kind
from heat_rollups.core.counters.spans import Verdicts
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.tiers.cut.shape import NO_SHAPE, Shape
from heat_rollups.core.tiers.cut.weigh import shape_needed
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span
from heat_rollups.pipeline.engine.batch import Batch
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.pipeline.steps.tallied import TalliedStep, Tally
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition, Stale
from heat_rollups.store.view import View

_UNKNOWN = {"load": None, "link": 1.0, "meters": 0}


class ShapeStep(TalliedStep):
    """An hour's summary is its shape."""

    internal = True
    needs_complete = False

    def __init__(self, scan: ScanStep, config: CascadeMeasurement) -> None:
        super().__init__(
            scan.project,
            f"{scan.measurement}_shape",
            measurement=scan.measurement,
            description="The load of the meters that are reporting, by which outages are shared out.",
            inputs=[scan],
            settings=TierColumns(counters=tuple(config.counters), gauges={}),
        )
        self.scan = scan

    def compute(self, batch: Batch) -> Tally:
        from heat_rollups.core.tiers.cut.rows import unweighed

        with_hour_before = Span(batch.span.start - HOUR, batch.span.end)
        shapes = self.cutting(batch.edit, with_hour_before, batch.settings, unweighed, gauges=False).shapes()
        hours: list[dict] = [{} for _ in batch.drafts]
        for counter, shape in shapes.items():
            # Beyond the least that gives a shape, their number would only make the hour change more often.
            figures = zip(
                shape.load.tolist(), shape.link.tolist(), shape.meters.clip(0, limit.SHAPE_METERS).tolist(), strict=True
            )
            for hour, own in zip(hours, figures, strict=True):
                hour[counter] = dict(zip(_UNKNOWN, own, strict=True))
        summaries = [orjson.dumps(hour) for hour in hours]
        hashes = list(map(xxh3_64_hexdigest, summaries))
        return Tally(NO_ROWS, summaries=[each.decode() for each in summaries], hashes=hashes, counts=[0] * len(hours))

    def mark_dependants(
        self, edit: Edit, changed: Sequence[Partition], stored: Mapping[int, Partition], why: Stale = Stale.INPUT
    ) -> None:
        """Only the outages and standstills that look at these hours go stale."""
        hours = np.array(
            [new.start for new in changed if new.start not in stored or stored[new.start].hash != new.hash]
        )
        if not len(hours):
            return
        nearby = self.scan.spans.bearing_on(edit, Span(int(hours[0]), int(hours[-1]) + limit.STANDSTILL + HOUR))
        spans = Verdicts.of(nearby).spans
        needs, start, end = shape_needed(spans)
        spans = spans[needs & (np.searchsorted(hours, start - HOUR, "right") < np.searchsorted(hours, end))]
        ends = np.where(spans["kind"] == Kind.STANDSTILL, ALWAYS.end, spans["end"])
        self.invalidate(edit, list(map(Span, spans["start"].tolist(), ends.tolist())), why)

    def read_shape(self, view: View, counter: str, spans: Sequence[Span]) -> Shape:
        """From the first of `spans` to the last. It is known only within them."""
        if not spans:
            return NO_SHAPE
        start, end = self.project.calendar.cover("hour", Span(spans[0].start, spans[-1].end))
        figures = np.full(((end - start) // HOUR, len(_UNKNOWN)), list(_UNKNOWN.values()), float)
        for hour in (hour for span in spans for hour in view.partitions(self.name, span)):
            own = orjson.loads(hour.summary).get(counter, _UNKNOWN)
            figures[(hour.start - start) // HOUR] = [own[name] for name in _UNKNOWN]
        return Shape(start, *figures.T)
