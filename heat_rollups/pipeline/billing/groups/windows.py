"""The hours and the days of groups of meters."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import rows_of_groups
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import (
    align,
    concat,
    key_codes,
    keyed_table,
    pick,
    source_rows,
    values,
    with_columns,
)
from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.billing.current import Unsure
from heat_rollups.pipeline.billing.groups.sums import Groups, share_in_service
from heat_rollups.pipeline.billing.meters import Meters
from heat_rollups.pipeline.billing.tiers import Precision, built_span, tier_pieces
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep


def group_pieces(
    tier: HourlyStep | DailyStep, groups: Groups, span: Span, precision: Precision, unsure: Unsure
) -> Iterator[pa.Table]:
    """One or more pieces, with the group as the key."""
    span = built_span(tier).clip(span)
    meters = Meters(groups.daily, span, groups.chosen_keys, precision)
    built = [days for part in tier.project.store.spans(tier.name, span) for days in groups.stretches(part)]
    for stretch in built or [Span(0, 0)]:
        edges = tier.project.calendar.edges(tier.grain, stretch)
        rows = unsure.mark(concat(list(tier_pieces(tier, stretch, groups.chosen_keys, precision))))
        summed = _add_up(groups, meters, rows, edges, by_hour=tier.grain == "hour")
        peaks = groups.peaks(_windows(summed, edges), precision) if tier.grain == "day" else {}
        yield with_columns(summed, peaks)


def _add_up(groups: Groups, meters: Meters, rows: pa.Table, edges: np.ndarray, *, by_hour: bool) -> pa.Table:
    """A meter that is held or awaited, and has no row, counts as missing."""
    cells, (own, *_) = align(rows, _cells(meters.held, edges), _cells(meters.awaited, edges))
    source, (codes, keys) = source_rows(own, cells.num_rows), key_codes(cells)
    columns = {name: pick(rows, name, source) for name in groups.tier.stored()} | {
        "is_supply": groups.is_supply(keys)[codes],
        "is_missing": source < 0,
        "in_service": share_in_service(_windows(cells, edges), meters.service.of(keys).take(codes)),
    }
    peaks = [f"{counter}_peak" for counter in groups.tier.counters]
    return groups.add_up(groups.cells(cells), columns, edges, peaks if by_hour else ())


def _cells(lines: Lines, edges: np.ndarray) -> pa.Table:
    """The time and the key of each window that a line touches."""
    first = np.clip(np.searchsorted(edges, lines.start, "right") - 1, 0, len(edges) - 1)
    end = np.clip(np.searchsorted(edges, lines.end), first, len(edges) - 1)
    window, starts = rows_of_groups(np.column_stack([first, end]).reshape(-1), 2 * np.arange(lines.size))
    keys = pc.dictionary_encode(lines.keys)
    return keyed_table(edges[window], np.repeat(keys.indices.to_numpy(), np.diff(starts)), keys.dictionary, {})


def _windows(cells: pa.Table, edges: np.ndarray) -> Lines:
    time = values(cells, "time")
    return Lines(cells["key"].cast(pa.string()), time, edges[np.searchsorted(edges, time, "right")])
