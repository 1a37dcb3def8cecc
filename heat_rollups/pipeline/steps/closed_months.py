"""The closed months of a daily tier: which they are, what was invoiced, and which days cannot be relied on yet."""

from typing import Any

import numpy as np

from heat_rollups.core.time.spans import ALWAYS, Span, join_spans
from heat_rollups.pipeline.engine.gate import pending
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.manifest import IS_STALE
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View


class Closed(Note):
    """Kept under the daily step's name and the month's."""

    kind = "closed"
    at: int

    @classmethod
    def from_format_2(cls, stored: int) -> dict[str, Any]:
        return {"at": stored}


def invoiced_name(daily: Step) -> str:
    """Under this name the store keeps a closed month's days as they were."""
    return f"{daily.name}.invoiced"


def month_name(daily: Step, month: Span) -> str:
    return daily.project.show(month.start)[:7]


def closed_months(view: View, daily: Step, span: Span) -> list[Span]:
    edges = daily.project.calendar.edges("month", span).tolist()
    return [month for month in map(Span, edges, edges[1:]) if view.get(Closed, daily.name, month_name(daily, month))]


def unsettled_days(view: View, daily: Step, span: Span) -> list[Span]:
    """The days in `span`, from the project's start on, that are not built or wait for a repair."""
    span = span.clip(Span(daily.project.lifetime().start, ALWAYS.end))
    stale = [found for step in daily.ancestors() for found in view.spans(step.name, span, IS_STALE)]
    return join_spans(daily.project.calendar.cover("day", days) for days in pending(view, daily, span) + stale)


def difference(current: np.ndarray, invoiced: np.ndarray) -> np.ndarray:
    """A missing sum counts as nothing, and the noise of adding the same energy up another way is no difference."""
    current, invoiced = np.nan_to_num(current), np.nan_to_num(invoiced)
    return np.where(np.isclose(current, invoiced, rtol=1e-11, atol=1e-9), 0.0, current - invoiced)
