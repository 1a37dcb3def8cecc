"""This module reads hourly and daily rows in the unit and the precision that a user asks for."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.arrays.tables import concat, values
from heat_rollups.core.tiers.charges import as_billed
from heat_rollups.core.tiers.rounding import convert_counter, round_counter
from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.core.time.windows import Grain
from heat_rollups.core.units import convertible, factor
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.engine.stored import stored_pieces
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.store.view import View


class Precision(NamedTuple):
    units: dict[str, tuple[str, str]]  # by counter, the unit that it is stored in and the one to show
    decimals: int | None

    @classmethod
    def of(cls, tier: HourlyStep | DailyStep, unit: str | None = None, decimals: int | None = None) -> "Precision":
        """Return the precision for a tier's counters. `unit` applies to those that can be converted to it."""
        stored = {name: counter.unit for name, counter in tier.config.counters.items()}
        converted = {name: unit for name, own in stored.items() if unit and convertible(own, unit)}
        if unit and not converted:
            known = [own for own in stored.values() if own]
            if not known:
                raise UserError(f"--unit needs a counter with a `unit`; give it one in {CONFIG_FILE}")
            factor(known[0], unit)  # raises, and says why
        return cls({name: (own, converted.get(name, own)) for name, own in stored.items()}, decimals)

    def converted(self, rows: pa.Table) -> pa.Table:
        for counter, (source, target) in self.units.items():
            if source != target:
                rows = convert_counter(rows, counter, source, target)
        return rows

    def charges(self, charges: pa.Table, counter: str) -> pa.Table:
        return as_billed(charges, *self.units[counter], self.decimals)


def tier_pieces(
    tier: HourlyStep | DailyStep, span: Span, keys: Sequence[str], precision: Precision
) -> Iterator[pa.Table]:
    if precision.decimals is None:
        yield from map(precision.converted, stored_pieces(tier, span, keys, tier.tier.stored()))
        return
    # Hours are rounded along their day and days along their month, so each is read from its start.
    calendar, known = tier.project.calendar, built_span(tier).clip(span)
    grain: Grain = "day" if tier.grain == "hour" else "month"
    periods = [span.start] if known.empty else calendar.edges(grain, known).tolist()
    pieces = stored_pieces(tier, Span(periods[0], span.end), keys, tier.tier.stored())
    for rows in map(precision.converted, _in_whole_periods(pieces, periods)):
        period = np.searchsorted(periods, values(rows, "time"), "right")
        for counter in precision.units:
            rows = round_counter(rows, counter, precision.decimals, period)
        yield rows.filter(values(rows, "time") >= span.start)


def _in_whole_periods(pieces: Iterator[pa.Table], edges: Sequence[int]) -> Iterator[pa.Table]:
    """Yield the same rows, in pieces that end only at these edges."""
    rows = next(pieces)
    for piece in (piece for piece in pieces if piece.num_rows):
        begun = edges[np.searchsorted(edges, piece["time"][0].as_py(), "right") - 1]
        if whole := int(np.searchsorted(values(rows, "time"), begun)):
            yield rows[:whole]
        rows = concat([rows[whole:], piece])
    yield rows


def built_span(tier: Step) -> Span:
    first, last = tier.project.store.first(tier.name), tier.project.store.last(tier.name)
    return Span(first.start, last.end) if first and last else Span(0, 0)


def local_dates(tier: Step, instants: np.ndarray) -> pa.Array:
    distinct, places = np.unique(instants, return_inverse=True)
    return pa.array([tier.project.calendar.local(instant).date() for instant in distinct], pa.date32()).take(places)


def other_columns(view: View, tier: Step, span: Span) -> list[Span]:
    """Return the spans in which a tier was built with other counters or gauges, so today's columns may be empty."""
    recipes = tier.recipes
    older = view.partitions(tier.name, span, recipes.is_older)
    other = {digest for digest in {part.settings for part in older} if not recipes.same_settings(digest, recipes.today)}
    return join_spans(partition.span for partition in older if partition.settings in other)
