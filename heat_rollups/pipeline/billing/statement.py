"""The monthly statement: a row for each meter and month, merged from the days when it is asked for."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import NO_ROWS, align, concat, row_edges, spread, values
from heat_rollups.core.tiers.columns import merge_windows
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans
from heat_rollups.pipeline.billing.tiers import tier_pieces
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.engine.stored import presented
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import closed_months, difference, invoiced_name, unsettled_days
from heat_rollups.store.view import View


def statement(
    daily: DailyStep,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    *,
    unit: str | None = None,
    decimals: int | None = None,
) -> pa.Table:
    """The whole months that `span` touches, with the daily tier's columns.

    After those come each counter's `_step` (close minus open plus step is the sum), `meter_events`, `status`, and
    each counter's `_invoiced` and `_difference`, which are NaN until the month is closed.
    """
    calendar, store, counters = daily.project.calendar, daily.project.store, daily.tier.counters
    first, last = store.first(daily.name), store.last(daily.name)
    built = calendar.cover("month", Span(first.start, last.end)) if first and last else Span(0, 0)
    span = calendar.cover("month", built.clip(span))
    day_edges, month_edges = calendar.edges("day", span), calendar.edges("month", span)

    def months(name: str) -> pa.Table:
        pieces = _whole_windows(tier_pieces(daily, span, keys, unit, decimals, name), month_edges)
        return concat([merge_windows(days, daily.tier, day_edges, month_edges) for days in pieces])

    # In this order, a repair or a close that lands in between cannot make old figures look final or invoiced.
    doubtful = unsettled_days(store, daily, span) + other_columns(store, daily, span)
    unsettled = [start for days in doubtful for start in calendar.edges("month", days)[:-1]]
    closed = [month.start for month in closed_months(store, daily, span)]
    current, invoiced = months(daily.name), months(invoiced_name(daily))

    # A meter whose readings have all been taken back since keeps its row, to be credited.
    pairs, (places, invoiced_places) = align(current, invoiced)
    size, time = pairs.num_rows, values(pairs, "time")
    columns = {}
    for name in current.column_names[2:]:
        column = values(current, name)
        columns[name] = spread(column, places, size, np.nan if column.dtype == float else column.dtype.type(0))
    columns["final"] = spread(values(current, "final"), places, size, True) & ~np.isin(time, unsettled)
    shown = {name: columns[name] for name in (*daily.columns, *(f"{counter}_step" for counter in counters))}
    shown["meter_events"] = columns["event_count"]
    shown["status"] = np.where(columns["final"], "final", "provisional")
    for counter in counters:
        billed = np.nan_to_num(spread(values(invoiced, f"{counter}_sum"), invoiced_places, size))
        for part, figure in (("invoiced", billed), ("difference", difference(columns[f"{counter}_sum"], billed))):
            shown[f"{counter}_{part}"] = np.where(np.isin(time, closed), figure, np.nan)
    return presented(daily, pa.table({"time": time, "key": pairs["key"], **shown}), list(shown))


def _whole_windows(pieces: Iterable[pa.Table], edges: np.ndarray) -> Iterator[pa.Table]:
    """The same rows, cut only at these edges."""
    held = NO_ROWS
    for piece in pieces:
        held = concat([held, piece])
        cuts = row_edges(held, edges)
        if last_window := cuts[cuts < held.num_rows].max(initial=0):
            yield held[:last_window]
            held = held[last_window:]
    yield held


def other_columns(view: View, tier: Step, span: Span) -> list[Span]:
    """Where a tier was built with other counters or gauges, so that today's columns may be empty."""
    recipes = tier.recipes
    older = view.partitions(tier.name, span, recipes.is_older)
    other = {digest for digest in {part.settings for part in older} if not recipes.same_settings(digest, recipes.today)}
    return join_spans(partition.span for partition in older if partition.settings in other)
