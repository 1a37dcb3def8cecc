"""The fleet's shape: for each hour and counter, the load of the meters that are reporting. Outages follow it."""

from collections.abc import Mapping, Sequence

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.tables import NO_ROWS
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import Doubt
from heat_rollups.core.counters.spans import Verdicts, spans_of
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.tiers.cut.shape import NO_SHAPE, Shape
from heat_rollups.core.tiers.cut.standstills import stuck_from, time_watched, weeks_watched
from heat_rollups.core.tiers.cut.weigh import may_be_shaped
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span, join_spans
from heat_rollups.pipeline.engine.batch import Batch
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.pipeline.steps.tallied import TalliedStep, Tally
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition, Stale
from heat_rollups.store.view import View

_UNKNOWN = {"load": None, "link": 1.0, "meters": 0, "activity": None}


class ShapeStep(TalliedStep):
    """An hour's summary is its shape."""

    settings: TierColumns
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
            figures = zip(*(getattr(shape, name).tolist() for name in _UNKNOWN), strict=True)
            for hour, own in zip(hours, figures, strict=True):
                hour[counter] = dict(zip(_UNKNOWN, own, strict=True))
        summaries = [orjson.dumps(hour) for hour in hours]
        hashes = list(map(xxh3_64_hexdigest, summaries))
        return Tally(NO_ROWS, summaries=[each.decode() for each in summaries], hashes=hashes, counts=[0] * len(hours))

    def mark_dependants(
        self, edit: Edit, changed: Sequence[Partition], stored: Mapping[int, Partition], why: Stale = Stale.INPUT
    ) -> None:
        """Only the gaps that follow another load now go stale, and the standstills on which the verdict changes."""
        now = {new.start: new for new in changed if new.start not in stored or stored[new.start].hash != new.hash}
        if not now:
            return
        nearby = Span(min(now) - limit.STANDSTILL, max(now) + limit.STANDSTILL + HOUR)
        judged = self.scan.spans.judged_bearing_on(edit, nearby)
        for counter in self.settings.counters if judged.num_rows else ():
            spans = Verdicts.of(spans_of(judged, counter)).spans
            self.invalidate(edit, self._changed_by(edit, counter, spans, stored, now), why)

    def _changed_by(
        self, view: View, counter: str, spans: np.ndarray, then: Mapping[int, Partition], now: Mapping[int, Partition]
    ) -> list[Span]:
        """The time of these spans that depends on the hours of `now` being no longer as they were `then`."""
        hours, changed = np.array(list(now)), Span(min(now), max(now) + HOUR)
        gaps, standstills = spans[may_be_shaped(spans)], spans[spans["doubt"] == Doubt.STANDSTILL]
        # Only the weeks that touch the change can differ, unless it is in the week that all are compared with.
        near = weeks_watched(standstills, Span(changed.start - limit.STANDSTILL, changed.end))
        weeks = np.where(standstills["start"] > changed.start, weeks_watched(standstills), near)
        shape = self.read_shape(view, counter, join_spans([changed, *time_watched(standstills, *weeks)]))
        old, new = (_with_hours(shape, counter, hours, own) for own in (then, now))
        moved = hours[_gives_other_shares(old, new)[shape.hour_of(hours)]]
        gaps = gaps[np.searchsorted(moved, gaps["start"] - HOUR, "right") < np.searchsorted(moved, gaps["end"])]
        stuck = np.array([stuck_from(standstills, each, *weeks) for each in (old, new)])
        earliest = stuck.min(axis=0)[stuck[0] != stuck[1]].tolist()
        return [*map(Span, gaps["start"].tolist(), gaps["end"].tolist()), *(Span(at, ALWAYS.end) for at in earliest)]

    def read_shape(self, view: View, counter: str, spans: Sequence[Span]) -> Shape:
        """From the first of `spans` to the last. It is known only within them."""
        if not spans:
            return NO_SHAPE
        start, end = self.project.calendar.cover("hour", Span(spans[0].start, spans[-1].end))
        unknown = Shape(start, *np.full(((end - start) // HOUR, len(_UNKNOWN)), list(_UNKNOWN.values()), float).T)
        stored = {hour.start: hour for span in spans for hour in view.partitions(self.name, span)}
        return _with_hours(unknown, counter, np.array(list(stored), np.int64), stored)


def _with_hours(shape: Shape, counter: str, hours: np.ndarray, stored: Mapping[int, Partition]) -> Shape:
    """The shape with these hours as their partitions have them, and unknown without one."""
    figures = np.array(shape[1:]).T
    for place, start in zip(shape.hour_of(hours).tolist(), hours.tolist(), strict=True):
        own = orjson.loads(stored[start].summary).get(counter, {}) if start in stored else {}
        figures[place] = list((_UNKNOWN | own).values())
    return Shape(shape.start, *figures.T)


def _gives_other_shares(old: Shape, new: Shape) -> np.ndarray:
    """For each hour. Beyond the least that gives a shape, the number of meters does not matter."""
    then, now = (
        np.nan_to_num([each.load, each.link, each.activity, each.meters >= limit.SHAPE_METERS], nan=-1)
        for each in (old, new)
    )
    return np.any(then != now, axis=0)
