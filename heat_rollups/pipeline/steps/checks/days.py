"""This module chooses the days that can be checked while repairs go on, and checks them a piece at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.time.spans import HOUR, Span, join_spans
from heat_rollups.pipeline.engine.gate import unsealed
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.checks.inspection import GUESSES, Inspection
from heat_rollups.pipeline.steps.checks.kinds import CheckedDay
from heat_rollups.pipeline.steps.events import NO_EVENTS, meter_events
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_COMPLETE, IS_STALE, Stale, partitions

_DAYS_AT_A_TIME = 48
_HOURS_AT_A_TIME = 1_500_000  # hourly rows, of all meters together
_TRIES = 20
_IS_CORRUPT = partitions.c.stale == Stale.CORRUPT.value


def unfit_days(step: Step, span: Span) -> list[tuple[Span, str]]:
    """Return the days in `span` that must not be published, and why. Stale days are left to the gate."""
    return [
        (checked.day.span, "; ".join(reasons))
        for checked in check_days(step, [span])
        if (reasons := [each.text for check, each in checked.verdicts.items() if check.withholds and not each.passed])
    ]


def check_days(step: Step, spans: Sequence[Span]) -> Iterator[CheckedDay]:
    """Yield the checks' results for the current days in `spans`, in order. Only a daily tier has any."""
    if not isinstance(step, DailyStep):
        return
    for span in (unsealed(step.project.store, step, span) for span in join_spans(spans)):  # sealed days have no hours
        days = step.project.store.partitions(step.name, span)
        if not days:
            continue
        events = _events_of_concern(step, span)
        size = int(np.clip(_HOURS_AT_A_TIME // (24 * max(day.rows for day in days) + 1), 1, _DAYS_AT_A_TIME))
        edges = step.project.calendar.edges("day", Span(days[0].start, days[-1].end)).tolist()
        for first in range(0, len(edges) - 1, size):
            yield from _check_piece(step, Span(edges[first], edges[min(first + size, len(edges) - 1)]), events)


def _events_of_concern(daily: DailyStep, span: Span) -> pa.Table:
    """Return the events in doubt, then those taken for a swap or a reset without a ruling."""
    try:
        events = meter_events(daily.hourly, span, overlapping=True)
    except CorruptFile:  # the days are checked again once the file is repaired
        return NO_EVENTS
    is_unquestioned = pc.and_(events["doubt"].is_null(), events["ruled"].is_null())
    guesses = pc.and_(is_unquestioned, pc.is_in(events["kind"], pa.array(list(GUESSES))))
    return pa.concat_tables([events.filter(events["doubt"].is_valid()), events.filter(guesses)])


def _check_piece(daily: DailyStep, span: Span, events: pa.Table, tries: int = _TRIES) -> list[CheckedDay]:
    store, calendar, hourly = daily.project.store, daily.project.calendar, daily.hourly
    reach = Span(span.start - HOUR, span.end)
    before = store.partitions(daily.name, span, IS_COMPLETE, ~IS_STALE)
    hours = store.partitions(hourly.name, reach)
    unsettled = [hour.span for hour in hours if hour.stale] + store.spans(hourly.scan.name, reach, IS_STALE)
    # A day that is the same before and after the look at its hours was made from exactly those.
    after = {(day.start, day.hash) for day in store.partitions(daily.name, span, ~IS_STALE)}
    around = Span(reach.start - HOUR, span.end + HOUR)
    corrupt = [found for name in (hourly.name, hourly.scan.name) for found in store.spans(name, around, _IS_CORRUPT)]
    # Hours are cut from the scan's files of the hours beside them too.
    lost = {day for each in corrupt for day in calendar.edges("day", Span(each.start - HOUR, each.end + 2 * HOUR))[:-1]}
    days = [day for day in before if (day.start, day.hash) in after and day.start not in lost]
    if not days:
        return []
    firsts = {day.start for day in days}
    hours = [hour for hour in hours if hour.end in firsts or calendar.floor("day", hour.start) in firsts]
    try:
        return list(Inspection(daily, days, hours, unsettled).days(events))
    except CorruptFile:
        # Reading the file has marked its partitions for repair, so the next try leaves them out.
        if not tries:
            raise
        return _check_piece(daily, span, events, tries - 1)
