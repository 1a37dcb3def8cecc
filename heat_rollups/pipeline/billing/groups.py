"""This module adds up meters' hours, days and months into those of their groups."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.aggregates import rows_of_groups
from heat_rollups.core.arrays.lines import Columns, Lines
from heat_rollups.core.arrays.tables import (
    align,
    concat,
    key_codes,
    keyed_table,
    pick,
    source_rows,
    spread,
    values,
    with_columns,
)
from heat_rollups.core.tiers.columns import merge_windows
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.current import Unsure
from heat_rollups.pipeline.billing.meters import Meters
from heat_rollups.pipeline.billing.tiers import Precision, built_span, tier_pieces
from heat_rollups.pipeline.project.devices import DEVICES_FILE, load_devices
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep

_NO_GROUP = ""  # of the meters that devices.csv does not list, or gives no value
_REGISTERS = ("open", "close", "step")
_HOURS_IN_MEMORY = 1_000_000  # rows


class MeterGroups:
    def __init__(self, daily: DailyStep, column: str, chosen: Sequence[str] = ()) -> None:
        """Group meters by a `column` of devices.csv. Keep the `chosen` groups, or all if none is chosen."""
        self.daily, self.tier = daily, daily.tier
        # Read as text, or the delivery points 1.1 and 1.10 would be one.
        devices = load_devices(daily.project.root, {daily.measurement: daily.key_column}, [column])[daily.measurement]
        self.column = devices.named(column)
        labels = {key: str(label) for key, label in devices.column(self.column).items()}
        self.labels = {key: label for key, label in labels.items() if label in chosen} if chosen else labels
        # No meter has an empty name, so the empty name picks none.
        self.chosen_keys = (list(self.labels) or [""]) if chosen else []
        self._supply = pa.array(devices.supply_meters(), pa.string())
        self._keys = pa.array(self.labels, pa.string())
        self._labels = pa.array([*self.labels.values(), _NO_GROUP], pa.string())
        if self.column in self.shown():
            raise UserError(f"`{self.column}` is also the name of a figure; rename that column of {DEVICES_FILE}")

    def of(self, keys: pa.Array) -> pa.Array:
        return self._labels.take(pc.index_in(keys, self._keys).fill_null(len(self._keys)))

    def members(self, lines: Lines) -> tuple[np.ndarray, Lines]:
        """Return the place of each member's group among the groups' `lines`, and a line for each member."""
        line, meter = lines.meet(Lines.over(lines.extent, self._labels[:-1]))
        return line, lines.take(line)._replace(keys=self._keys.take(meter))

    def shown(self) -> list[str]:
        """Return the columns of a group's hours and days. A group has no registers."""
        registers = {f"{counter}_{part}" for counter in self.tier.counters for part in _REGISTERS}
        return [*(name for name in self.tier.shown() if name not in registers), *self.own_columns()]

    def own_columns(self) -> list[str]:
        balances = [f"{counter}_{part}" for counter in self.tier.counters for part in ("supplied", "loss")]
        return ["meters", "meters_missing", *(balances if len(self._supply) else ())]

    def is_supply(self, keys: pa.Array) -> np.ndarray:
        return pc.is_in(keys, self._supply).to_numpy(zero_copy_only=False)

    def add_up(self, cells: pa.Table, meters: Columns, edges: np.ndarray, also: Sequence[str] = ()) -> pa.Table:
        """Return one row for each time and key of `cells`, added up from `meters`, which has a row for each cell.

        Beside the tier's columns and those to add up `also`, `meters` says which `is_supply`, which `is_missing`, and
        the share of the window for which each is `in_service`.
        """
        supply, missing = meters["is_supply"], meters["is_missing"]
        used = {name: np.where(supply, np.nan, meters[name]) for name in (*self.tier.stored(), *also)}
        for name in (f"{gauge}_weight" for gauge, named in self.tier.gauges.items() if named.weight != "count"):
            used[name] = np.where(supply | missing, 0.0, used[name])
        rows = pa.table({"time": cells["time"], "key": cells["key"], **used, "final": meters["final"] == 1})
        merged = merge_windows(rows, self.tier, edges, edges)
        place = align(cells)[1][0]
        order = np.argsort(place, kind="stable")
        starts = aggregates.group_starts(place[order])

        def total(figure: np.ndarray) -> np.ndarray:
            return aggregates.total(figure[order].astype(float), starts)

        columns = {name: values(merged, name) for name in merged.column_names[2:]}
        columns |= {name: total(used[name]) for name in also}
        columns |= {"meters": np.diff(starts), "meters_missing": total(missing).astype(np.int64)}
        in_service = total(np.where(supply, 0, meters["in_service"]))
        for counter in self.tier.counters:
            covered = np.nan_to_num(columns[self.tier.coverage(counter)])
            columns[self.tier.coverage(counter)] = np.fmin(covered / np.where(in_service > 0, in_service, 1), 1)
            supplied = columns[f"{counter}_supplied"] = total(np.where(supply, meters[f"{counter}_sum"], np.nan))
            columns[f"{counter}_loss"] = supplied - columns[f"{counter}_sum"]
        return pa.table({"time": merged["time"], "key": merged["key"], **columns})

    def stretches(self, span: Span) -> Iterator[Span]:
        """Split `span` at midnights into stretches whose hourly rows fit in memory."""
        store, calendar = self.daily.project.store, self.daily.project.calendar
        meters = max((day.rows for day in store.partitions(self.daily.name, span)), default=1)
        edges = calendar.edges("day", span).tolist()
        edges = [*edges[: -1 : max(_HOURS_IN_MEMORY // (24 * max(meters, 1)), 1)], edges[-1]]
        return (span.clip(days) for days in map(Span, edges, edges[1:]))

    def peaks(self, lines: Lines, precision: Precision) -> Columns:
        """Return for each line of a group the most that its meters measured together in one hour."""
        names = [f"{counter}_peak" for counter in self.tier.counters]
        exact = precision._replace(decimals=None)
        peaks = {name: np.full(lines.size, np.nan) for name in names}
        for span in self.stretches(built_span(self.daily).clip(lines.extent)) if names else ():
            hours = concat(list(tier_pieces(self.daily.hourly, span, self.chosen_keys, exact)))
            cells, (place,) = align(self.cells(hours))
            codes, keys = key_codes(hours)
            line, cell = lines.meet(Lines.of_rows(cells))
            for name in names:
                measured = ~np.isnan(values(hours, name)) & ~self.is_supply(keys)[codes]
                together = np.bincount(place[measured], values(hours, name)[measured], cells.num_rows)
                is_known = spread(np.True_, place[measured], cells.num_rows, False)
                np.fmax.at(peaks[name], line, np.where(is_known, together, np.nan)[cell])
        return peaks

    def cells(self, rows: pa.Table) -> pa.Table:
        """Return each row's time, with its meter's group as the key."""
        codes, keys = key_codes(rows)
        groups = self.of(keys).dictionary_encode()
        return keyed_table(values(rows, "time"), groups.indices.to_numpy()[codes], groups.dictionary, {})


def share_in_service(lines: Lines, service: Lines) -> np.ndarray:
    overlap = np.minimum(lines.end, service.end) - np.maximum(lines.start, service.start)
    return np.maximum(overlap, 0) / (lines.end - lines.start)


def shown_names(keys: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(keys, _NO_GROUP), None, keys)


def group_pieces(
    tier: HourlyStep | DailyStep, groups: MeterGroups, span: Span, precision: Precision, unsure: Unsure
) -> Iterator[pa.Table]:
    """Yield the groups' hours or days in one or more pieces, with the group as the key."""
    span = built_span(tier).clip(span)
    meters = Meters(groups.daily, span, groups.chosen_keys, precision)
    built = [days for part in tier.project.store.spans(tier.name, span) for days in groups.stretches(part)]
    for stretch in built or [Span(0, 0)]:
        edges = tier.project.calendar.edges(tier.grain, stretch)
        rows = unsure.mark(concat(list(tier_pieces(tier, stretch, groups.chosen_keys, precision))))
        summed = _add_up(groups, meters, rows, edges, by_hour=tier.grain == "hour")
        peaks = groups.peaks(_windows(summed, edges), precision) if tier.grain == "day" else {}
        yield with_columns(summed, peaks)


def _add_up(groups: MeterGroups, meters: Meters, rows: pa.Table, edges: np.ndarray, *, by_hour: bool) -> pa.Table:
    """Add up meters' rows by group. A meter that is held or awaited, and has no row, counts as missing."""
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
    """Return the time and the key of each window that a line touches."""
    first = np.clip(np.searchsorted(edges, lines.start, "right") - 1, 0, len(edges) - 1)
    end = np.clip(np.searchsorted(edges, lines.end), first, len(edges) - 1)
    window, starts = rows_of_groups(np.column_stack([first, end]).reshape(-1), 2 * np.arange(lines.size))
    keys = pc.dictionary_encode(lines.keys)
    return keyed_table(edges[window], np.repeat(keys.indices.to_numpy(), np.diff(starts)), keys.dictionary, {})


def _windows(cells: pa.Table, edges: np.ndarray) -> Lines:
    time = values(cells, "time")
    return Lines(cells["key"].cast(pa.string()), time, edges[np.searchsorted(edges, time, "right")])
