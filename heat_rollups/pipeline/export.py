"""Stored rows as users see them."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.rounding import convert_counter, round_counter
from heat_rollups.core.spans import ALWAYS, Span
from heat_rollups.core.tables import concat, texts, values, with_keys
from heat_rollups.core.units import convertible, factor
from heat_rollups.errors import UserError
from heat_rollups.pipeline import restatements
from heat_rollups.pipeline.project import Project
from heat_rollups.pipeline.step import Step
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.windows import WindowsStep


def day_span(project: Project, first: date | None, last: date | None) -> Span:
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
    project: Project,
    what: str,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    measurement: str | None = None,
    *,
    unit: str | None = None,
    decimals: int | None = None,
) -> pa.Table:
    """`decimals` rounds only the tiers' counters, which must still add up; writing the table rounds the rest."""
    graph = project.graph
    if what == "monthly":
        from heat_rollups.pipeline.statement import statement

        return statement(graph.only(DailyStep, measurement), span, keys, unit=unit, decimals=decimals)
    if what in ("hourly", "daily"):
        tier = graph.only(HourlyStep, measurement) if what == "hourly" else graph.only(DailyStep, measurement)
        return presented(tier, tier_rows(tier, span, keys, unit, decimals), tier.columns)
    if unit:
        raise UserError(f"--unit converts hourly, daily and monthly figures; leave it out for `{what}`")
    if what == "events":
        return events(graph.only(HourlyStep, measurement), span, keys)
    if what == "restatements":
        return restated(graph.only(DailyStep, measurement), span, keys)
    named = {
        step.measurement if isinstance(step, WindowsStep) else step.name: step
        for step in graph.assets()
        if step.columns
    }
    if what not in named:
        from heat_rollups.pipeline.metrics.assemble import FaultyMetric

        tiers = ["hourly", "daily", "monthly", "events", "restatements"] if graph.of_kind(DailyStep) else []
        faults = "".join(f"\n{step.description}" for step in graph.of_kind(FaultyMetric))
        raise UserError(
            f"there is nothing named `{what}` to export; choose among {', '.join([*tiers, *named])}{faults}"
        )
    return rows(named[what], span, keys)


def stored(step: Step, span: Span, keys: Sequence[str], columns: Sequence[str], name: str | None = None) -> pa.Table:
    """The step's current rows, or those stored under another `name` beside it."""
    pieces = step.project.store.scan(name or step.name, span, ["time", "key", *columns])
    return concat([with_keys(piece, keys) if keys else piece for piece in pieces])


def tier_rows(
    tier: HourlyStep | DailyStep,
    span: Span,
    keys: Sequence[str],
    unit: str | None,
    decimals: int | None,
    name: str | None = None,
) -> pa.Table:
    """As `stored`, with the counters that `unit` can measure converted to it, and all of them rounded."""
    counters = tier.config.counters
    converted = [name for name, counter in counters.items() if unit and convertible(counter.unit, unit)]
    if unit and not converted:
        known = [counter.unit for counter in counters.values() if counter.unit]
        if not known:
            raise UserError(f"--unit needs a counter with a `unit`; give it one in {CONFIG_FILE}")
        factor(known[0], unit)  # raises, and says why
    table = stored(tier, span, keys, tier.tier.stored(), name)
    for counter in counters:
        if unit and counter in converted:
            table = convert_counter(table, counter, counters[counter].unit, unit)
        if decimals is not None:
            table = round_counter(table, counter, decimals)
    return table


def rows(step: Step, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    return presented(step, stored(step, span, keys, step.columns), step.columns)


def presented(step: Step, table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """With local times, the key under its own name, and exactly these columns."""
    shown = {name: table[name] if name in table.column_names else values(table, name) for name in columns}
    return pa.table({"time": local_times(step, table["time"]), step.key_column: texts(table, "key"), **shown})


def local_times(step: Step, instants: pa.ChunkedArray) -> pa.ChunkedArray:
    return instants.cast(pa.int64()).cast(pa.timestamp("ns", step.project.config.timezone))


_EVENT_COLUMNS = pa.schema(
    {"time": pa.int64(), "key": pa.string(), "kind": pa.string(), "counter": pa.string()}
    | dict.fromkeys(("before", "after", "counted"), pa.float64())
)


def events(hourly: HourlyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    found = []
    columns = {counter: f"{counter}_events" for counter in hourly.tier.counters}
    for piece in hourly.project.store.scan(hourly.name, span, ["time", "key", *columns.values()]):
        for counter, column in columns.items():
            eventful = piece.filter(texts(piece, column).is_valid())
            eventful = with_keys(eventful, keys) if keys else eventful
            for key, text in zip(eventful["key"].to_pylist(), texts(eventful, column).to_pylist(), strict=True):
                found += [event | {"key": key, "counter": counter} for event in orjson.loads(text)]
    table = pa.Table.from_pylist(found, _EVENT_COLUMNS).sort_by([("time", "ascending"), ("key", "ascending")])
    return presented(hourly, table, _EVENT_COLUMNS.names[2:])


def restated(daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    """In the order in which the changes were made."""
    log = stored(daily, span, keys, restatements.COLUMNS, restatements.log_name(daily))
    table = presented(daily, log.take(np.argsort(values(log, "restated_at"), kind="stable")), restatements.COLUMNS)
    return table.set_column(table.num_columns - 1, "restated_at", local_times(daily, table["restated_at"]))
