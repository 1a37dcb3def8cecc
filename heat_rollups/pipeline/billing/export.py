"""Stored rows as users see them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import chain

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import concat, texts, values
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.statement import statement
from heat_rollups.pipeline.billing.tiers import tier_pieces
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.engine.stored import local_times, presented, stored, stored_pieces
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps import restatements
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.events import events
from heat_rollups.pipeline.steps.windows import WindowsStep


def day_span(project: Pipeline, first: date | None, last: date | None) -> Span:
    """`last` is inclusive, and either may be left open."""
    if first and last and last < first:
        raise UserError(f"--to {last} is before --from {first}")
    if any(day and not 1900 < day.year < 2100 for day in (first, last)):
        raise UserError("days must be in the years 1901 to 2099")
    calendar = project.calendar
    return Span(
        calendar.midnight(first) if first else ALWAYS.start, calendar.days(last, last).end if last else ALWAYS.end
    )


def export(
    project: Pipeline,
    what: str,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    measurement: str | None = None,
    *,
    unit: str | None = None,
    decimals: int | None = None,
) -> pa.Table:
    """All of `export_pieces` as one table."""
    return concat(list(export_pieces(project, what, span, keys, measurement, unit=unit, decimals=decimals)))


def export_pieces(
    project: Pipeline,
    what: str,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    measurement: str | None = None,
    *,
    unit: str | None = None,
    decimals: int | None = None,
) -> Iterable[pa.Table]:
    """One or more pieces of one schema, each read when it is asked for.

    `decimals` rounds only the tiers' counters, which must still add up; writing the table rounds the rest.
    """
    graph = project.graph
    if what == "monthly":
        return [statement(graph.only(DailyStep, measurement), span, keys, unit=unit, decimals=decimals)]
    if what in ("hourly", "daily"):
        tier = graph.only(HourlyStep, measurement) if what == "hourly" else graph.only(DailyStep, measurement)
        return _presented_alike(tier, span, tier_pieces(tier, span, keys, unit, decimals))
    if unit:
        raise UserError(f"--unit converts hourly, daily and monthly figures; leave it out for `{what}`")
    if what == "events":
        return [events(graph.only(HourlyStep, measurement), span, keys)]
    if what == "restatements":
        return [restated(graph.only(DailyStep, measurement), span, keys)]
    windows = graph.of_kind(WindowsStep)
    named = {step.measurement if step in windows else step.name: step for step in graph.assets() if step.columns}
    if what not in named:
        from heat_rollups.pipeline.steps.metrics.assemble import FaultyMetric

        tiers = ["hourly", "daily", "monthly", "events", "restatements"] if graph.of_kind(DailyStep) else []
        faults = "".join(f"\n{step.description}" for step in graph.of_kind(FaultyMetric))
        raise UserError(
            f"there is nothing named `{what}` to export; choose among {', '.join([*tiers, *named])}{faults}"
        )
    step = named[what]
    return _presented_alike(step, span, stored_pieces(step, span, keys, step.columns))


def _presented_alike(step: Step, span: Span, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """A piece may lack a column that others have, so the types are fixed before the first is given."""
    columns, first = step.columns, next(pieces)
    lacking = [name for name in columns if name not in first.column_names]
    others = stored_pieces(step, span, (), lacking) if lacking else ()
    no_rows = concat([piece.schema.empty_table() for piece in chain([first], others)])
    schema = presented(step, no_rows, columns).schema
    for piece in chain([first], pieces):
        yield presented(step, piece, columns).cast(schema)


def restated(daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    """In the order in which the changes were made."""
    log = stored(daily, span, keys, restatements.COLUMNS, restatements.log_name(daily))
    table = presented(daily, log.take(np.argsort(values(log, "restated_at"), kind="stable")), restatements.COLUMNS)
    shown = {
        "restated_at": local_times(daily, table["restated_at"]),
        "cause": texts(table, "cause").fill_null(restatements.CAUSE_UNKNOWN),
    }
    return pa.table({name: table[name] for name in table.column_names} | shown)
