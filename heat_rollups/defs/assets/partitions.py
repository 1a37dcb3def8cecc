"""Dagster's partition keys and the pipeline's spans, each in terms of the other."""

from collections.abc import Iterator, Mapping
from datetime import datetime, time

import dagster as dg

from heat_rollups.core.time.spans import SECOND, Span
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline

_FIRST = "dagster/asset_partition_range_start"
_LAST = "dagster/asset_partition_range_end"
_SINGLE = "dagster/partition"

# A run is a month of hours or a year of days: few enough to record quickly, and to spread over several workers.
PARTITIONS_PER_RUN = {"hour": 31 * 24, "day": 366}


class Partitions:
    def __init__(self, project: Pipeline) -> None:
        self.project = project
        self._start = project.start()
        first = project.calendar.local(project.clock() if self._start is None else self._start)
        start, zone = datetime.combine(first.date(), time()), project.config.timezone
        self.by_grain: dict[str, dg.TimeWindowPartitionsDefinition] = {
            "hour": dg.HourlyPartitionsDefinition(start, timezone=zone),
            "day": dg.DailyPartitionsDefinition(start, timezone=zone),
        }

    def outgrown(self) -> dg.SkipReason | None:
        """Without a configured start, earlier data can move it after these definitions were loaded."""
        if self.project.start() == self._start:
            return None
        return dg.SkipReason("The project's first day has changed: waiting for the definitions to be reloaded.")

    def key(self, step: Step, instant: int) -> str:
        """Of the partition that holds `instant`."""
        return self.by_grain[step.grain].get_partition_key_for_timestamp(instant // SECOND)

    def span(self, step: Step, first_key: str, last_key: str) -> Span:
        window, instant = self.by_grain[step.grain].time_window_for_partition_key, self.project.calendar.instant
        return Span(instant(window(first_key).start), instant(window(last_key).end))

    def tags(self, step: Step, span: Span) -> dict[str, str]:
        return {_FIRST: self.key(step, span.start), _LAST: self.key(step, span.end - 1)}

    def span_of_run(self, step: Step, tags: Mapping[str, str]) -> Span | None:
        first, last = tags.get(_FIRST, tags.get(_SINGLE)), tags.get(_LAST, tags.get(_SINGLE))
        return self.span(step, first, last) if first and last else None

    def runs(self, step: Step, span: Span) -> Iterator[Span]:
        edges = self.project.calendar.edges(step.grain, span)[:-1][:: PARTITIONS_PER_RUN[step.grain]].tolist()
        return map(Span, edges, [*edges[1:], span.end])
