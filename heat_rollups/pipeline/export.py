"""Stored rows as users see them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import chain

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.rounding import convert_counter, round_counter
from heat_rollups.core.spans import ALWAYS, Span
from heat_rollups.core.tables import NO_ROWS, concat, texts, values, with_keys
from heat_rollups.core.units import convertible, factor
from heat_rollups.errors import UserError
from heat_rollups.pipeline import restatements
from heat_rollups.pipeline.project import Project
from heat_rollups.pipeline.step import Step
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.windows import WindowsStep

PIECE_ROWS = 200_000  # of the store, held in memory at a time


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
    """All of `export_pieces` as one table."""
    return concat(list(export_pieces(project, what, span, keys, measurement, unit=unit, decimals=decimals)))


def export_pieces(
    project: Project,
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
        from heat_rollups.pipeline.statement import statement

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
    step = named[what]
    return _presented_alike(step, span, stored_pieces(step, span, keys, step.columns))


def stored_pieces(
    step: Step, span: Span, keys: Sequence[str], columns: Sequence[str], name: str | None = None
) -> Iterator[pa.Table]:
    """The step's current rows, or those stored under another `name` beside it, in one or more pieces."""
    piece = None
    for piece in step.project.store.scan(name or step.name, span, ["time", "key", *columns], rows=PIECE_ROWS):
        yield with_keys(piece, keys) if keys else piece
    if piece is None:
        yield NO_ROWS


def stored(step: Step, span: Span, keys: Sequence[str], columns: Sequence[str], name: str | None = None) -> pa.Table:
    return concat(list(stored_pieces(step, span, keys, columns, name)))


def tier_pieces(
    tier: HourlyStep | DailyStep,
    span: Span,
    keys: Sequence[str],
    unit: str | None,
    decimals: int | None,
    name: str | None = None,
) -> Iterator[pa.Table]:
    """As `stored_pieces`, with the counters that `unit` can measure converted to it, and all of them rounded."""
    counters = tier.config.counters
    converted = [counter for counter in counters if unit and convertible(counters[counter].unit, unit)]
    if unit and not converted:
        known = [counter.unit for counter in counters.values() if counter.unit]
        if not known:
            raise UserError(f"--unit needs a counter with a `unit`; give it one in {CONFIG_FILE}")
        factor(known[0], unit)  # raises, and says why
    for piece in stored_pieces(tier, span, keys, tier.tier.stored(), name):
        for counter in counters:
            if unit and counter in converted:
                piece = convert_counter(piece, counter, counters[counter].unit, unit)
            if decimals is not None:
                piece = round_counter(piece, counter, decimals)
        yield piece


def rows(step: Step, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    return presented(step, stored(step, span, keys, step.columns), step.columns)


def presented(step: Step, table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """With local times, the key under its own name, and exactly these columns."""
    empty = pa.nulls(table.num_rows, pa.float64())
    shown = {name: table[name] if name in table.column_names else empty for name in columns}
    return pa.table({"time": local_times(step, table["time"]), step.key_column: texts(table, "key"), **shown})


def _presented_alike(step: Step, span: Span, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """A piece may lack a column that others have, so the types are settled before the first is given."""
    columns, first = step.columns, next(pieces)
    lacking = [name for name in columns if name not in first.column_names]
    others = stored_pieces(step, span, (), lacking) if lacking else ()
    no_rows = concat([piece.schema.empty_table() for piece in chain([first], others)])
    schema = presented(step, no_rows, columns).schema
    for piece in chain([first], pieces):
        yield presented(step, piece, columns).cast(schema)


def local_times(step: Step, instants: pa.ChunkedArray) -> pa.ChunkedArray:
    return instants.cast(pa.int64()).cast(pa.timestamp("ns", step.project.config.timezone))


_EVENT_COLUMNS = pa.schema(
    {"time": pa.int64(), "key": pa.string(), "kind": pa.string(), "counter": pa.string()}
    | dict.fromkeys(("before", "after", "counted"), pa.float64())
)


def events(hourly: HourlyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    found = []
    columns = {counter: f"{counter}_events" for counter in hourly.tier.counters}
    for piece in stored_pieces(hourly, span, keys, list(columns.values())):
        for counter, column in columns.items():
            eventful = piece.filter(texts(piece, column).is_valid())
            for key, text in zip(eventful["key"].to_pylist(), texts(eventful, column).to_pylist(), strict=True):
                found += [event | {"key": key, "counter": counter} for event in orjson.loads(text)]
    table = pa.Table.from_pylist(found, _EVENT_COLUMNS).sort_by([("time", "ascending"), ("key", "ascending")])
    return presented(hourly, table, _EVENT_COLUMNS.names[2:])


def restated(daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    """In the order in which the changes were made."""
    log = stored(daily, span, keys, restatements.COLUMNS, restatements.log_name(daily))
    table = presented(daily, log.take(np.argsort(values(log, "restated_at"), kind="stable")), restatements.COLUMNS)
    return table.set_column(table.num_columns - 1, "restated_at", local_times(daily, table["restated_at"]))
