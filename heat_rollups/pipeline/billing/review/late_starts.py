"""Meters that were in service for days before their readings begin."""

from collections.abc import Mapping, Sequence

import numpy as np

from heat_rollups.core.arrays.tables import NO_ROWS, key_codes, values
from heat_rollups.core.tiers.charges import meters_of
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.manifest import IS_STALE

_PATIENCE = 25 * HOUR  # a meter that is read daily may first be read on the day after it was fitted


def days_before_readings(daily: DailyStep, span: Span, in_service: Mapping[str, Span]) -> dict[str, Span]:
    """By key, from its `active_from` to its first day, where that reaches into `span`.

    `in_service` runs from each meter's `active_from` to its last reading. A meter has every day between its first
    reading and its last, so a month is read only for those that have its last day.
    """
    store, calendar = daily.project.store, daily.project.calendar
    unseen = {key: service for key, service in in_service.items() if service.start < span.end}
    found, month = {}, calendar.cover("month", Span(span.start, span.start + 1))
    while unseen and (last_day := store.partitions(daily.name, Span(month.end - 1, month.end), ~IS_STALE)):
        due = [key for key, service in unseen.items() if service.start < month.end]
        has_begun = set(meters_of(store.read(last_day, ["time", "key"])).to_pylist()) if due else set()
        first_days = _first_days(daily, month, [key for key in due if key in has_begun or unseen[key].end < month.end])
        for key in due:
            since = max(unseen[key].start, daily.project.lifetime().start)
            until = first_days.get(key, month.start if unseen[key].end < month.end else month.end)
            if until > max(month.start, since + _PATIENCE):
                found[key] = Span(since, until)
            if until < month.end:
                del unseen[key]
        month = calendar.cover("month", Span(month.end, month.end + 1))
    return found


def _first_days(daily: DailyStep, month: Span, keys: Sequence[str]) -> dict[str, int]:
    days = stored(daily, month, keys, []) if keys else NO_ROWS
    codes, names = key_codes(days)
    meters, first_rows = np.unique(codes, return_index=True)
    return dict(zip(names.take(meters).to_pylist(), values(days, "time")[first_rows].tolist(), strict=True))
