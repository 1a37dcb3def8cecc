"""Meters that were in service for a whole month before their readings begin."""

from collections.abc import Mapping

from heat_rollups.core.tiers.charges import meters_of
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.manifest import IS_STALE


def months_before_readings(daily: DailyStep, span: Span, in_service: Mapping[str, Span]) -> dict[str, Span]:
    """By key, from its `active_from` to the month of its first day, where that reaches into `span`.

    `in_service` runs from each meter's `active_from` to its last reading. A meter has every day between its first
    reading and its last, so only a month's last day is read.
    """
    store, calendar = daily.project.store, daily.project.calendar
    unseen = {key: service for key, service in in_service.items() if service.start < span.end}
    found, month = {}, calendar.cover("month", Span(span.start, span.start + 1))
    while unseen and (last_day := store.partitions(daily.name, Span(month.end - 1, month.end), ~IS_STALE)):
        due = [key for key, service in unseen.items() if service.start < month.end]
        has_begun = set(meters_of(store.read(last_day, ["time", "key"])).to_pylist()) if due else set()
        for key in due:
            if key in has_begun or unseen[key].end < month.end:
                del unseen[key]
            else:
                found[key] = Span(unseen[key].start, month.end).clip(Span(daily.project.lifetime().start, ALWAYS.end))
        month = calendar.cover("month", Span(month.end, month.end + 1))
    return found
