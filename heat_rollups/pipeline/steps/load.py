"""This step keeps the fleet's load and each meter's measured hours, by which gaps are shared out."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.config.fields import Duration, Model, duration
from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.config.project import WeatherConfig
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import align, concat, row_edges, spread, values, with_keys
from heat_rollups.core.counters.records import Form
from heat_rollups.core.counters.spans import Verdicts, spans_of
from heat_rollups.core.expectation.gaps import (
    CONSTANT,
    FLEET,
    LONGEST_WITH_OWN_WEEK,
    WEATHER,
    Sharing,
    choose_loads,
    straight_lines,
)
from heat_rollups.core.expectation.load import degree_days, weather_load
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.tiers.daily_use import DAYS_BEFORE, DailyUse, Hours, use_columns
from heat_rollups.core.time.spans import DAY, HOUR, Span, join_spans, subtract_spans
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep, Output
from heat_rollups.pipeline.engine.step import Wait
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.pipeline.steps.tallied import cutting_costs, read_cutting
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition, Stale
from heat_rollups.store.view import View

_WEEKS_BEFORE = (DAYS_BEFORE + 1) * DAY  # with room for a change of the clocks
_SIZES_REACH = _WEEKS_BEFORE + 7 * DAY  # for which a day bears on the sizes of the meters


class GapSettings(Model):
    gaps: Literal["fleet", "line"] = "fleet"
    weather: WeatherConfig | None = None
    longest_shared: Duration = duration("800d")  # a yearly meter may miss one visit; a longer gap is a straight line


class LoadSettings(Model):
    counters: tuple[str, ...]
    outdoor: str = ""  # the gauge that [weather] names, if it is this measurement's


class LoadStep(ComputedStep):
    """A day's rows are those of `DailyUse`. Its summary has each counter's `loads` by hour, and the mean `outdoor`.

    A day is built from whichever of its hours have been scanned, and again when there are more.
    """

    settings: LoadSettings
    grain = "day"
    internal = True
    rules_version = 3
    batch_rows = 4_000_000

    def __init__(self, scan: ScanStep, config: CascadeMeasurement) -> None:
        weather = scan.project.config.weather
        outdoor = weather.name if weather and weather.measurement == scan.measurement else ""
        super().__init__(
            scan.project,
            load_name(scan.measurement),
            measurement=scan.measurement,
            description="The fleet's load and each meter's measured hours, by which gaps are shared out.",
            inputs=[scan],
            settings=LoadSettings(counters=tuple(config.counters), outdoor=outdoor),
        )
        self.scan = scan
        self.under_its_weather: Sequence[LoadStep] = ()

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        calendar = self.project.calendar
        days = calendar.cover("day", span)
        scanned = [calendar.cover("day", hours) for hours in view.spans(self.scan.name, days)]
        return [Wait(self.scan, hole, "missing") for hole in subtract_spans([days], scanned)]

    def costs(self, inputs: Sequence[Partition]) -> np.ndarray:
        return cutting_costs(self.scan, inputs)

    def compute(self, batch: Batch) -> Output:
        tier = TierColumns(counters=batch.settings.counters, gauges={})
        cutting = read_cutting(self.scan, batch.edit, batch.span, tier, _evenly, gauges=False)
        return Output(cutting.use(batch.edges, Hours(self.project.calendar, batch.edges).of_clock))

    def put(self, batch: Batch, output: Output) -> list[Partition]:
        """Store a batch, and renew the loads of later days, since its rows give the meters' sizes for some weeks."""
        edit, span = batch.edit, batch.span
        earlier = edit.partitions(self.name, self._days(Span(span.start - _SIZES_REACH, span.start)))
        later = edit.partitions(self.name, self._days(Span(span.end, span.end + _SIZES_REACH)))
        rows = concat(
            [self._rows_of(edit, earlier, batch.recipe), output.rows, self._rows_of(edit, later, batch.recipe)]
        )
        later = [day for day in later if day.settings == batch.recipe]
        loads = self._loads_of([*batch.drafts, *later], rows, batch.settings.counters)
        drafts = [
            draft._replace(summary=_as_summary(loads=loads[draft.start], outdoor=outdoor))
            for draft, outdoor in zip(batch.drafts, self._outdoor_means(batch), strict=True)
        ]
        renewed = [day._replace(summary=_as_summary(**_summary(day) | {"loads": loads[day.start]})) for day in later]
        edit.put(new for new, old in zip(renewed, later, strict=True) if new != old)
        changed = edit.write(
            drafts, output.rows, row_edges(output.rows, batch.edges), batch.stored, afresh=batch.forced
        )
        used_otherwise = _differing_rows(batch.previous(), output.rows) if changed else output.rows[:0]
        stored = batch.stored | {day.start: day for day in later}
        self._share_anew(edit, [*drafts, *renewed], stored, used_otherwise, batch.cause(drafts[0]))
        return changed

    def mark_dependants(
        self, edit: Edit, changed: Sequence[Partition], stored: Mapping[int, Partition], why: Stale = Stale.INPUT
    ) -> None:
        """Mark nothing. Only gaps depend on this step, and `put` has found those that must be shared out anew."""

    def remove(self, edit: Edit, stored: Sequence[Partition]) -> None:
        gone = [day._replace(summary="{}") for day in stored]
        self._share_anew(edit, gone, {day.start: day for day in stored}, edit.read(stored), Stale.INPUT)
        edit.mark_stale(self.name, [Span(stored[-1].end, stored[-1].end + _SIZES_REACH)], Stale.INPUT)
        super().remove(edit, stored)

    def sharing(self, view: View, settings: GapSettings, counter: str, verdicts: Verdicts) -> Sharing:
        """Return how each of a counter's spans is shared out."""
        lines = straight_lines(len(verdicts.spans))
        chosen = np.flatnonzero(_is_gap(verdicts.spans) & (settings.gaps == "fleet"))
        chosen = chosen[verdicts.spans["end"][chosen] - verdicts.spans["start"][chosen] <= settings.longest_shared]
        if not len(chosen):
            return lines
        start, end = (verdicts.spans[edge][chosen] for edge in ("start", "end"))
        hours, loads, load_of = self._loads_for(view, counter, settings.weather, start, end)
        short = np.flatnonzero(end - start <= LONGEST_WITH_OWN_WEEK)
        keys, day = (
            verdicts.keys.take(verdicts.meter[chosen[short]]),
            np.searchsorted(hours.days, start[short], "right") - 1,
        )
        before = join_spans(Span(*hours.days[[first - DAYS_BEFORE, first]].tolist()) for first in np.unique(day))
        days = [each for span in before for each in view.partitions(self.name, span)]
        rows = with_keys(view.read(days, ["time", "key", *use_columns(counter)]), keys.unique().to_pylist())
        weeks = DailyUse(rows, counter, hours).weeks(keys, day, loads, load_of[short])
        is_own = (weeks != 1).any(axis=1)
        lines.week_of[chosen[short[is_own]]] = 1 + np.arange(is_own.sum())
        lines.load_of[chosen] = np.where((load_of == CONSTANT) & (lines.week_of[chosen] == 0), -1, load_of)
        all_weeks = np.concatenate([lines.weeks, weeks[is_own]])
        return lines._replace(start=int(hours.days[0]), loads=loads, hour_of_week=hours.of_week, weeks=all_weeks)

    def fleet_loads(self, view: View, counter: str, span: Span) -> np.ndarray:
        """Return the fleet's load in each hour of these whole days; NaN where too few meters report."""
        loads = np.full((span.end - span.start) // HOUR, np.nan)
        for day in view.partitions(self.name, span):
            loads[(day.start - span.start) // HOUR : (day.end - span.start) // HOUR] = _loads_in(day, counter)
        return loads

    def _loads_for(
        self, view: View, counter: str, weather: WeatherConfig | None, start: np.ndarray, end: np.ndarray
    ) -> tuple[Hours, np.ndarray, np.ndarray]:
        """Return the hours of some gaps and of the weeks before, the loads in those, and which each gap follows."""
        span = self._days(Span(int(start.min()) - _WEEKS_BEFORE, int(end.max())))
        hours = Hours(self.project.calendar, self.project.calendar.edges("day", span))
        loads = np.ones((3, len(hours.day)))
        loads[FLEET] = self.fleet_loads(view, counter, span)
        loads[WEATHER] = weather_load(read_degree_days(view, weather, hours.days))[hours.day]
        return hours, loads, choose_loads(loads, (start - span.start) // HOUR, (end - 1 - span.start) // HOUR)

    def _days(self, span: Span) -> Span:
        return self.project.calendar.cover("day", span)

    def _rows_of(self, view: View, days: Sequence[Partition], recipe: str) -> pa.Table:
        """Return the rows of the days with this recipe, since those of another may have other counters."""
        return view.read([day for day in days if day.settings == recipe])

    def _loads_of(self, days: Sequence[Partition], rows: pa.Table, counters: Sequence[str]) -> dict[int, dict]:
        """Return by each day's start its loads by counter."""
        calendar = self.project.calendar
        span = Span(days[0].start - _SIZES_REACH, days[-1].end + _SIZES_REACH)
        hours = Hours(calendar, calendar.edges("day", span))
        places = np.searchsorted(hours.days, [day.start for day in days]).tolist()
        loads = {counter: DailyUse(rows, counter, hours).loads(places) for counter in counters}
        return {
            day.start: {counter: loads[counter][place].tolist() for counter in counters}
            for day, place in zip(days, places, strict=True)
        }

    def _outdoor_means(self, batch: Batch) -> list[float | None]:
        if not batch.settings.outdoor:
            return [None] * len(batch.drafts)
        rows = batch.read(self.scan, ["time", f"{batch.settings.outdoor}_mean"])
        days = np.split(values(rows, f"{batch.settings.outdoor}_mean"), row_edges(rows, batch.edges)[1:-1])
        return [None if np.isnan(day).all() else round(float(np.nanmean(day)), 2) for day in days]

    def _share_anew(
        self, edit: Edit, days: Sequence[Partition], stored: Mapping[int, Partition], rows: pa.Table, why: Stale
    ) -> None:
        """Mark stale the gaps that depend on these days being no longer as stored, or on these rows having changed."""
        pairs = [(day, stored.get(day.start, day._replace(summary="{}"))) for day in days]
        for counter in self.settings.counters:
            moved = [_hours_with_other_load(day, old, counter) for day, old in pairs]
            self.invalidate(edit, self._gaps_following(edit, counter, np.concatenate(moved), rows), why)
        other_weather = [day for day, old in pairs if _summary(day).get("outdoor") != _summary(old).get("outdoor")]
        for step in self.under_its_weather if other_weather else ():
            hours = np.concatenate([np.arange(day.start, day.end, HOUR) for day in other_weather])
            for counter in step.settings.counters:
                step.invalidate(
                    edit, step._gaps_following(edit, counter, hours, rows[:0], only_without_fleet=True), why
                )

    def _gaps_following(
        self, view: View, counter: str, hours: np.ndarray, rows: pa.Table, *, only_without_fleet: bool = False
    ) -> list[Span]:
        """Return the gaps that have one of these hours in them or in their weeks before, or one of these rows there."""
        times = np.concatenate([hours, values(rows, "time")])
        nearby = Span(int(times.min()), int(times.max()) + _WEEKS_BEFORE + DAY) if len(times) else Span(0, 0)
        verdicts = Verdicts.of(spans_of(self.scan.spans.judged_bearing_on(view, nearby), counter))
        chosen = np.flatnonzero(_is_gap(verdicts.spans))
        if not len(chosen):
            return []
        start, end = (verdicts.spans[edge][chosen] for edge in ("start", "end"))
        days = self.project.calendar.edges("day", Span(int(start.min()), int(start.max()) + 1))
        first_day = days[np.searchsorted(days, start, "right") - 1]
        since = np.where(end - start <= LONGEST_WITH_OWN_WEEK, first_day - _WEEKS_BEFORE, start - HOUR + 1)
        follows = np.searchsorted(hours, since) < np.searchsorted(hours, end)
        before = Lines(verdicts.keys.take(verdicts.meter[chosen]), since, first_day)
        follows[before.meet(Lines.of_rows(rows))[0]] = True
        if only_without_fleet:
            follows &= self._loads_for(view, counter, None, start, end)[2] != FLEET
        return list(map(Span, start[follows].tolist(), end[follows].tolist()))


def load_name(measurement: str) -> str:
    return f"{measurement}_load"


def read_degree_days(view: View, weather: WeatherConfig | None, days: np.ndarray) -> np.ndarray:
    """Return the degree days of each day between these edges; NaN for one without an outdoor temperature."""
    outdoor = np.full(len(days) - 1, np.nan)
    if not weather:
        return outdoor
    for day in view.partitions(load_name(weather.measurement), Span(int(days[0]), int(days[-1]))):
        outdoor[np.searchsorted(days, day.start)] = np.array(_summary(day).get("outdoor"), float)
    return degree_days(outdoor, weather.base)


def _evenly(counter: str, verdicts: Verdicts) -> Sharing:
    return straight_lines(len(verdicts.spans))


def _is_gap(spans: np.ndarray) -> np.ndarray:
    return (spans["form"] == Form.GAP) & (spans["counted"] > 0)


def _summary(day: Partition) -> dict[str, Any]:
    return orjson.loads(day.summary)


def _as_summary(**figures: Any) -> str:
    return orjson.dumps(figures).decode()


def _loads_in(day: Partition, counter: str) -> np.ndarray:
    unknown = [None] * ((day.end - day.start) // HOUR)
    return np.array(_summary(day).get("loads", {}).get(counter, unknown), float)


def _hours_with_other_load(new: Partition, old: Partition, counter: str) -> np.ndarray:
    is_same = np.isclose(_loads_in(new, counter), _loads_in(old, counter), atol=0, equal_nan=True)
    return new.start + HOUR * np.flatnonzero(~is_same)


def _differing_rows(before: pa.Table, after: pa.Table) -> pa.Table:
    """Return the time and key of each row that is new, changed or gone."""
    if not before.num_rows or before.column_names != after.column_names:
        return concat([table.select(["time", "key"]) for table in (before, after)])
    pairs, places = align(before, after)
    differs = np.zeros(pairs.num_rows, bool)
    for name in after.column_names[2:]:
        columns = [np.nan_to_num(values(table, name), nan=-1) for table in (before, after)]
        old, new = (
            spread(*each, pairs.num_rows, columns[0].dtype.type(-1)) for each in zip(columns, places, strict=True)
        )
        differs |= old != new
    return pairs.filter(differs)
