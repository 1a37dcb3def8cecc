"""This module translates between Dagster's names and partition keys, and the pipeline's steps and spans."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, time

import dagster as dg

from heat_rollups.core.time.spans import ALWAYS, SECOND, Span, join_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.manifest import IS_COMPLETE

Tags = dict[str, str]

RELOADED = "HEAT_ROLLUPS_RELOADED"  # the variable by which `serve` tells the definitions that it reloads them

_FIRST = "dagster/asset_partition_range_start"
_LAST = "dagster/asset_partition_range_end"
_SINGLE = "dagster/partition"

# A run is a month of hours or a year of days: few enough to record quickly, and to spread over several workers.
PARTITIONS_PER_RUN = {"hour": 31 * 24, "day": 366, "month": 120}


def end_of_files(project: Project) -> int | None:
    """Return where the complete hours end in a project that takes files only, or None if it has a source."""
    measurements = project.config.measurements
    if any(each.source for each in measurements.values()):
        return None
    latest = (project.store.last(f"{name}_raw", ALWAYS, IS_COMPLETE) for name in measurements)
    return max((hour.end for hour in latest if hour), default=ALWAYS.start)


class Partitions:
    def __init__(self, project: Pipeline, prefix: str = "", *, reloaded: bool = False) -> None:
        """Define the partitions. If the definitions are `reloaded` whenever `end_of_files` moves, they end there."""
        if not re.fullmatch(r"([A-Za-z][A-Za-z0-9_]*)?", prefix):
            raise UserError(f"the prefix {prefix!r} must be a letter, and then only letters, digits and underscores")
        self.project = project
        self._prefix = prefix and f"{prefix.removesuffix('_')}_"
        self._start = project.start()
        first = project.calendar.local(project.clock() if self._start is None else self._start)
        start, zone = datetime.combine(first.date(), time()), project.config.timezone
        end = end_of_files(project) if reloaded else None
        self.end = None if end is None else max(end, project.calendar.midnight(first.date()))
        hours_end, days_end, months_end = (
            None if self.end is None else project.calendar.local(project.calendar.floor(grain, self.end))
            for grain in ("hour", "day", "month")
        )
        self.by_grain: dict[str, dg.TimeWindowPartitionsDefinition] = {
            "hour": dg.HourlyPartitionsDefinition(start, end_date=hours_end, timezone=zone),
            "day": dg.DailyPartitionsDefinition(start, end_date=days_end, timezone=zone),
            "month": dg.MonthlyPartitionsDefinition(start.replace(day=1), end_date=months_end, timezone=zone),
        }

    def name(self, own_name: str) -> str:
        """Return what Dagster calls one of the project's assets, groups, ops, jobs, schedules or sensors."""
        return self._prefix + own_name

    def own_name(self, name: str) -> str:
        """Return a Dagster name without the project's prefix, or "" if it does not have that prefix."""
        return name.removeprefix(self._prefix) if name.startswith(self._prefix) else ""

    def asset(self, step: Step) -> dg.AssetKey:
        return dg.AssetKey(self.name(step.name))

    def lateness_asset(self, measurement: str) -> dg.AssetKey:
        return dg.AssetKey(self.name(f"{measurement}_lateness"))

    def holds_asset(self, measurement: str) -> dg.AssetKey:
        return dg.AssetKey(self.name(f"{measurement}_holds"))

    def problems_asset(self) -> dg.AssetKey:
        return dg.AssetKey(self.name("project_problems"))

    def step(self, asset: dg.AssetKey) -> Step | None:
        step = self.project.graph.steps.get(self.own_name(asset.to_user_string()))
        return None if step is None or step.internal else step

    def unpartitioned(self) -> list[dg.AssetKey]:
        names = self.project.config.measurements
        return [self.problems_asset(), *map(self.lateness_asset, names), *map(self.holds_asset, names)]

    def owns(self, asset: dg.AssetKey) -> bool:
        return bool(self.step(asset)) or asset in self.unpartitioned()

    def outgrown(self) -> dg.SkipReason | None:
        """Return a reason to skip a tick if data has moved the project's start since these definitions were loaded."""
        if self.project.start() == self._start:
            return None
        return dg.SkipReason("The project's first day has changed: waiting for its code location to be reloaded.")

    def extent(self, step: Step) -> Span:
        """Return the span in which the step can have partitions."""
        start = ALWAYS.start if self._start is None else self.project.calendar.floor(step.grain, self._start)
        return Span(start, ALWAYS.end if self.end is None else self.project.calendar.floor(step.grain, self.end))

    def key(self, step: Step, instant: int) -> str:
        """Return the key of the step's partition that holds `instant`."""
        return self.by_grain[step.grain].get_partition_key_for_timestamp(instant // SECOND)

    def span(self, step: Step, first_key: str, last_key: str) -> Span:
        window, instant = self.by_grain[step.grain].time_window_for_partition_key, self.project.calendar.instant
        return Span(instant(window(first_key).start), instant(window(last_key).end))

    def tags(self, step: Step, span: Span) -> Tags:
        return {_FIRST: self.key(step, span.start), _LAST: self.key(step, span.end - 1)}

    def span_of_run(self, step: Step, tags: Mapping[str, str]) -> Span | None:
        first, last = tags.get(_FIRST, tags.get(_SINGLE)), tags.get(_LAST, tags.get(_SINGLE))
        return self.span(step, first, last) if first and last else None

    def reported_by(self, instance: dg.DagsterInstance, run_id: str) -> dict[Step, list[Span]]:
        """Return the partitions that a run has materialized, for each step."""
        found = defaultdict(list)
        for record in instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION).records:
            if record.asset_key and record.partition_key and (step := self.step(record.asset_key)):
                found[step].append(self.span(step, record.partition_key, record.partition_key))
        return defaultdict(list, {step: join_spans(spans) for step, spans in found.items()})

    def runs(self, step: Step, span: Span) -> Iterator[Span]:
        edges = self.project.calendar.edges(step.grain, span)[:-1][:: PARTITIONS_PER_RUN[step.grain]].tolist()
        return map(Span, edges, [*edges[1:], span.end])
