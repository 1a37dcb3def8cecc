"""This module gives any table of figures as users see it, for commands and notebooks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import concat, texts, values
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import closes
from heat_rollups.pipeline.billing.comparison import with_comparison
from heat_rollups.pipeline.billing.current import Unsure, make_current
from heat_rollups.pipeline.billing.groups import MeterGroups, group_pieces, shown_names
from heat_rollups.pipeline.billing.holds import held_lines, holds
from heat_rollups.pipeline.billing.invoices import invoices
from heat_rollups.pipeline.billing.periods import Periods, mention_overlaps, read_periods
from heat_rollups.pipeline.billing.statement import period_statement, statement
from heat_rollups.pipeline.billing.tiers import Precision, tier_pieces
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.engine.stored import local_times, presented, stored, stored_pieces
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps import restatements
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.device_columns import DeviceColumns
from heat_rollups.pipeline.steps.events import events
from heat_rollups.pipeline.steps.windows import WindowsStep

FIGURES = ("hourly", "daily", "monthly", "statement")
_OF_TIERS = (*FIGURES, "invoices", "events", "restatements", "closes")


def day_span(project: Pipeline, first: date | None, last: date | None) -> Span:
    """Return the span of the local days from `first` to `last` inclusive. None leaves an end open."""
    if first and last and last < first:
        raise UserError(f"--to {last} is before --from {first}")
    if any(day and not 1900 < day.year < 2100 for day in (first, last)):
        raise UserError("days must be in the years 1901 to 2099")
    calendar = project.calendar
    return Span(
        calendar.midnight(first) if first else ALWAYS.start, calendar.days(last, last).end if last else ALWAYS.end
    )


@dataclass(frozen=True)
class Choices:
    """Choices are what an export may be asked for, beside its days and meters."""

    unit: str | None = None
    decimals: int | None = None  # rounds only the counters, which must still add up; writing a table rounds the rest
    by: str | None = None  # a column of devices.csv, whose values the keys then name
    device_columns: Sequence[str] = ()
    periods: Path | None = None
    compare: bool = False
    like: str | None = None  # a column of devices.csv, which says what meters are compared


def export(
    project: Pipeline,
    what: str,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    measurement: str | None = None,
    **choices: Any,
) -> pa.Table:
    """Return all of `export_pieces` as one table."""
    return concat(list(export_pieces(project, what, span, keys, measurement, **choices)))


def export_pieces(
    project: Pipeline,
    what: str,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    measurement: str | None = None,
    **choices: Any,
) -> Iterable[pa.Table]:
    """Return one or more pieces of one schema, each read on demand. `choices` are the fields of `Choices`."""
    chosen, step = Choices(**choices), _step_of(project, what, measurement)
    if (chosen.compare or chosen.like) and (what not in ("monthly", "invoices") or chosen.by or not chosen.compare):
        raise UserError("--compare goes with `monthly` or `invoices`, without --by, and --like goes with --compare")
    for flag, given in (("--unit converts", chosen.unit and what != "invoices"), ("--by sums", chosen.by)):
        if given and what not in FIGURES:
            raise UserError(f"{flag} hourly, daily, monthly and statement figures; leave it out for `{what}`")
    if chosen.periods and what != "statement":
        raise UserError(f"--periods gives the lines of `export statement`; leave it out for `{what}`")
    attributes = DeviceColumns(step, chosen.device_columns, chosen.by)
    return map(attributes.added_to, _pieces(project, step, what, span, keys, chosen))


def _step_of(project: Pipeline, what: str, measurement: str | None) -> Step:
    graph = project.graph
    windows = graph.of_kind(WindowsStep)
    named = {
        step.measurement if step in windows else step.name: step
        for step in graph.assets()
        if step.grain != "month" and step.columns
    }
    if _is_of_tiers(project, what):
        return graph.only(HourlyStep if what in ("hourly", "events") else DailyStep, measurement)
    if what not in named:
        from heat_rollups.pipeline.steps.metrics.assemble import FaultyMetric

        tiers = _OF_TIERS if graph.of_kind(DailyStep) else ()
        faults = "".join(f"\n{step.description}" for step in graph.of_kind(FaultyMetric))
        raise UserError(
            f"there is nothing named `{what}` to export; choose among {', '.join([*tiers, *named])}{faults}"
        )
    return named[what]


def _is_of_tiers(project: Pipeline, what: str) -> bool:
    """Return whether `what` names a built-in table. A user's metric keeps its name if a newer table shares it."""
    return what in _OF_TIERS and not (what in ("statement", "closes", "invoices") and what in project.graph.steps)


def _pieces(
    project: Pipeline, step: Step, what: str, span: Span, keys: Sequence[str], chosen: Choices
) -> Iterable[pa.Table]:
    # What has been invoiced depends on no correction, so a bad line cannot keep it from going out.
    unsure = Unsure([], []) if what == "invoices" and _is_of_tiers(project, what) else make_current(step)
    if not _is_of_tiers(project, what):
        return _presented_alike(step, span, map(unsure.mark, stored_pieces(step, span, keys, step.columns)))
    daily = project.graph.only(DailyStep, step.measurement)
    if what in ("hourly", "daily"):
        return _tier(daily.hourly if what == "hourly" else daily, daily, span, keys, chosen, unsure)
    options: dict[str, Any] = {"unit": chosen.unit, "decimals": chosen.decimals, "by": chosen.by}
    if what == "statement":
        return [period_statement(daily, span, keys, periods=_periods(daily, chosen), **options)]
    if what in ("monthly", "invoices"):
        precision = Precision.of(daily, chosen.unit, chosen.decimals)
        rows = statement(daily, span, keys, **options) if what == "monthly" else invoices(daily, span, keys, precision)
        return [with_comparison(rows, daily, precision, chosen.like) if chosen.compare else rows]
    if what == "closes":
        return [closes(daily, span)]
    return [events(daily.hourly, span, keys) if what == "events" else restated(daily, span, keys)]


def _periods(daily: DailyStep, chosen: Choices) -> Periods | None:
    if not chosen.periods:
        return None
    periods = read_periods(daily.project, chosen.periods, chosen.by or daily.key_column)
    mention_overlaps(chosen.periods, periods.lines)
    return periods


def _tier(
    tier: HourlyStep | DailyStep, daily: DailyStep, span: Span, keys: Sequence[str], chosen: Choices, unsure: Unsure
) -> Iterable[pa.Table]:
    precision = Precision.of(tier, chosen.unit, chosen.decimals)
    found = holds(daily, span, () if chosen.by else keys)
    unsure = unsure._replace(held=held_lines(found, partial(tier.project.calendar.cover, tier.grain)))
    if not chosen.by:
        return _presented_alike(tier, span, map(unsure.mark, tier_pieces(tier, span, keys, precision)))
    groups = MeterGroups(daily, chosen.by, keys)

    def shown(piece: pa.Table) -> pa.Table:
        own = {"time": local_times(tier, piece["time"]), groups.column: shown_names(texts(piece, "key"))}
        return pa.table(own | {name: piece[name] for name in groups.shown()})

    return map(shown, group_pieces(tier, groups, span, precision, unsure))


def _presented_alike(step: Step, span: Span, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Yield the pieces as users see them, in one schema, although a piece may lack a column that others have."""
    columns, first = step.columns, next(pieces)
    lacking = [name for name in columns if name not in first.column_names]
    others = stored_pieces(step, span, (), lacking) if lacking else ()
    no_rows = concat([piece.schema.empty_table() for piece in chain([first], others)])
    schema = presented(step, no_rows, columns).schema
    for piece in chain([first], pieces):
        yield presented(step, piece, columns).cast(schema)


def restated(daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    """Return the log of restatements, in the order in which they were made."""
    log = stored(daily, span, keys, restatements.COLUMNS, restatements.log_name(daily))
    table = presented(daily, log.take(np.argsort(values(log, "restated_at"), kind="stable")), restatements.COLUMNS)
    shown = {
        "restated_at": local_times(daily, table["restated_at"]),
        "cause": texts(table, "cause").fill_null(restatements.CAUSE_UNKNOWN),
    }
    return pa.table({name: table[name] for name in table.column_names} | shown)
