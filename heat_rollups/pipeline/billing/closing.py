"""Closing a month: keeping its days as they were invoiced, while repairs go on."""

import re
from datetime import date

import pyarrow as pa

from heat_rollups.core.arrays.tables import row_edges
from heat_rollups.core.time.spans import ALWAYS, DAY, Span
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.statement import other_columns, statement
from heat_rollups.pipeline.engine.gate import expected
from heat_rollups.pipeline.engine.prepare import prepare
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import Closed, invoiced_name, month_name, unsettled_days
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import IS_STALE, Partition


def parse_month(project: Pipeline, text: str) -> Span:
    written = re.fullmatch(r"((?:19[1-9]|20\d)\d)-(0?[1-9]|1[0-2])", text.strip())
    if not written:
        raise UserError(f"{text!r} is not a month; write it as YYYY-MM")
    start = project.calendar.midnight(date(int(written[1]), int(written[2]), 1))
    return project.calendar.cover("month", Span(start, start + 1))


def close_month(daily: DailyStep, month: Span) -> pa.Table:
    """Returns the month's statement."""
    project, name = daily.project, invoiced_name(daily)
    prepare([daily])

    def work(edit: Edit) -> None:
        _check_closable(edit, daily, month)
        days = edit.partitions(daily.name, month)
        rows = edit.read(days)
        if not rows.num_rows:
            raise UserError(f"{month_name(daily, month)} has no readings, so there is nothing to close")
        edges = project.calendar.edges("day", Span(days[0].start, month.end))
        edit.write([Partition(name, day.start, day.end, day.end) for day in days], rows, row_edges(rows, edges), {})
        edit.keep(Closed(at=project.clock()), daily.name, month_name(daily, month))

    project.store.change(work)
    return statement(daily, month)


def _check_closable(edit: Edit, daily: DailyStep, month: Span) -> None:
    project, name = daily.project, month_name(daily, month)
    if closed := edit.get(Closed, daily.name, name):
        raise UserError(
            f"{name} was closed on {project.show(closed.at)}, and what was invoiced stays as it is; "
            "`heat-rollups export monthly` shows what has moved since"
        )
    if project.clock() < month.end:
        raise UserError(f"{name} is still open; close it after {project.show(month.end)}")
    if (known := expected(daily, project.clock())).end < month.end:
        raise UserError(f"the readings end on {project.show_day(known.end - 1)}; take in the rest of {name} first")
    if older := other_columns(edit, daily, month):
        raise UserError(
            f"{project.show_span(older[0])} has other columns than the configuration has now; put the old names back, "
            f"or run `heat-rollups backfill` over {name} first"
        )
    # A repair just outside the month can move energy across its edge.
    nearby = Span(ALWAYS.start, month.end + DAY)
    waiting = [span for step in daily.inputs[0].inputs for span in edit.spans(step.name, nearby, IS_STALE)]
    if days := unsettled_days(edit, daily, month) or [project.calendar.cover("day", span) for span in waiting]:
        more = and_more(days, 3)
        raise UserError(
            f"{name} cannot be closed while days are not built or wait for a repair: "
            f"{', '.join(map(project.show_span, days[:3]))}{more}. Run `heat-rollups repair`; "
            "`heat-rollups status` shows what holds a day back"
        )
