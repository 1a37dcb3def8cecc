"""The monthly statement: a row for each meter and month, merged from the days when it is asked for."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from heat_rollups.core.spans import ALWAYS, Span, join_spans
from heat_rollups.core.tables import values
from heat_rollups.core.tiers import merge_windows
from heat_rollups.pipeline.export import presented, stored
from heat_rollups.pipeline.gate import pending
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.manifest import IS_STALE
from heat_rollups.store.view import View


def statement(daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    """The whole months that `span` touches, with the daily tier's columns.

    After those come each counter's `_step`, `meter_events` and `status`. Close minus open plus step is the sum.
    """
    calendar, store = daily.project.calendar, daily.project.store
    first, last = store.first(daily.name), store.last(daily.name)
    built = calendar.cover("month", Span(first.start, last.end)) if first and last else Span(0, 0)
    span = calendar.cover("month", built.clip(span))
    steps = [f"{counter}_step" for counter in daily.tier.counters]
    unsettled = [calendar.edges("month", days)[:-1] for days in unsettled_days(store, daily, span)]
    days = stored(daily, span, keys, [*daily.columns, *steps, "event_count"])
    months = merge_windows(days, daily.tier, calendar.edges("day", span), calendar.edges("month", span))
    final = values(months, "final") & ~np.isin(values(months, "time"), np.concatenate([[0], *unsettled]))
    months = months.drop_columns("final").append_column("final", pa.array(final))
    months = months.append_column("meter_events", months["event_count"])
    months = months.append_column("status", pa.array(np.where(final, "final", "provisional"), pa.string()))
    return presented(daily, months, [*daily.columns, *steps, "meter_events", "status"])


def unsettled_days(view: View, daily: DailyStep, span: Span) -> list[Span]:
    """The days in `span`, from the project's start on, that are not built or wait for a repair."""
    span = span.clip(Span(daily.project.lifetime().start, ALWAYS.end))
    stale = [found for step in daily.ancestors() for found in view.spans(step.name, span, IS_STALE)]
    return join_spans(daily.project.calendar.cover("day", days) for days in pending(view, daily, span) + stale)
