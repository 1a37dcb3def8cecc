"""The hourly and daily rows in the unit and the precision that a user asks for."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.tiers.rounding import convert_counter, round_counter
from heat_rollups.core.time.spans import Span
from heat_rollups.core.units import convertible, factor
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.stored import stored_pieces
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep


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
