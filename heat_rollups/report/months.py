"""This module adds up what the meters delivered in a month, for the top of the report and of the desk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.billing.tiers import built_span
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.report import labels


class Delivered(NamedTuple):
    month: Span
    name: str
    totals: dict[str, float]  # by counter, without what is held and without supply meters; empty if it has no day
    is_whole: bool

    def change_from(self, other: "Delivered", counter: str) -> str:
        """Return the change in percent, or nothing where the two months cannot be compared."""
        if not (self.totals and self.is_whole and other.is_whole and other.totals.get(counter)):
            return ""
        return f"{self.totals[counter] / other.totals[counter] - 1:+.1%}".replace("-", "−")


def delivered(daily: DailyStep, month: Span, keys: Sequence[str] = ()) -> Delivered:
    counters = daily.tier.counters
    rows = stored(daily, month, keys, [f"{counter}_{part}" for counter in counters for part in ("sum", "doubted")])
    if supply := set(daily.devices.supply_meters()) - set(keys):
        rows = rows.filter(pc.invert(pc.is_in(rows["key"], pa.array(supply, pa.string()))))
    totals = {
        counter: float(np.nansum(values(rows, f"{counter}_sum")) - np.nansum(values(rows, f"{counter}_doubted")))
        for counter in (counters if rows.num_rows else ())
    }
    return Delivered(month, labels.month(daily, month), totals, built_span(daily).clip(month) == month)


def months_away(daily: DailyStep, month: Span, months: int) -> Span:
    calendar = daily.project.calendar
    first = calendar.local(month.start).date()
    years, number = divmod(first.month - 1 + months, 12)
    start = calendar.midnight(first.replace(year=first.year + years, month=number + 1))
    return calendar.cover("month", Span(start, start + 1))
