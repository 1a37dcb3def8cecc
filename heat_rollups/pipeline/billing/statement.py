"""A statement has a row for each meter or group and each month or period. It is merged from the days on demand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.write import with_given_column
from heat_rollups.core.arrays.lines import Columns, Lines, numbered_keys, spread_rows
from heat_rollups.core.arrays.tables import concat, key_codes, values
from heat_rollups.core.tiers.charges import NO_CHARGES, meters_of, net_by_meter, sum_by_meter
from heat_rollups.core.time.spans import ALWAYS, SECOND, Span
from heat_rollups.pipeline.billing.groups import MeterGroups, share_in_service, shown_names
from heat_rollups.pipeline.billing.holds import Hold
from heat_rollups.pipeline.billing.meters import NO_READINGS, Meters
from heat_rollups.pipeline.billing.periods import Periods
from heat_rollups.pipeline.billing.tiers import Precision, built_span, local_dates
from heat_rollups.pipeline.engine.stored import local_times
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import Ledger

_SUPPLY_LACKS_DAYS = "the supply meter lacks days on which the others have counted, so the loss is not known"


def statement(
    daily: DailyStep,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    *,
    unit: str | None = None,
    decimals: int | None = None,
    by: str | None = None,
    ledger: Ledger | None = None,
) -> pa.Table:
    """Return the whole months that `span` touches, as docs/billing.md describes. With `by`, `keys` name groups."""
    calendar = daily.project.calendar
    span = calendar.cover("month", calendar.cover("month", built_span(daily)).clip(span))
    sheet = _Sheet(daily, span, keys, Precision.of(daily, unit, decimals), by)
    ledger, edges = ledger or Ledger(daily.project.store, daily), calendar.edges("month", span).tolist()
    return concat([sheet.month(ledger, month) for month in list(map(Span, edges, edges[1:])) or [span]])


class Month(NamedTuple):
    statement: pa.Table
    holds: list[Hold]


def whole_month(daily: DailyStep, month: Span) -> Month:
    """Return every meter's row for one month, and the holds that those rows were judged by."""
    sheet = _Sheet(daily, month, (), Precision.of(daily), None)
    return Month(sheet.month(Ledger(daily.project.store, daily), month), sheet.meters.holds)


def period_statement(
    daily: DailyStep,
    span: Span = ALWAYS,
    keys: Sequence[str] = (),
    *,
    unit: str | None = None,
    decimals: int | None = None,
    by: str | None = None,
    periods: Periods | None = None,
) -> pa.Table:
    """Return a row for each meter in exactly the days of `span`, or for the part of each of `periods` in them.

    An end that is left open is that of the built days.
    """
    built, precision = built_span(daily), Precision.of(daily, unit, decimals)
    if periods:
        lines, passed = periods.within(span, built, keys)
        sheet = _Sheet(daily, lines.extent, keys, precision, by)
        columns = sheet.of_periods(lines)
    else:
        span = Span(*(own if abs(own) < ALWAYS.end else other for own, other in zip(span, built, strict=True)))
        sheet, passed = _Sheet(daily, span.clip(span), keys, precision, by), {}
        lines, columns = sheet.of_all(span, sheet.meters.listed(span), {})
    days = {"from": local_dates(daily, lines.start), "to": local_dates(daily, lines.end - 1)}
    rows = pa.table({sheet.key_column: shown_names(lines.keys), **days, **sheet.shown(columns, monthly=False)})
    for position, (name, cells) in enumerate(passed.items(), 1 + len(days)):
        rows = with_given_column(rows, position, f"period_{name}" if name in rows.column_names else name, cells)
    return rows


def statement_columns(
    own: Sequence[str], counters: Sequence[str], *, monthly: bool, of_groups: bool = False
) -> list[str]:
    """Return the columns `own`, then the statement's. New ones go last, since programs may read them by position."""

    def parts(*names: str, shown: bool = True) -> list[str]:
        return [f"{counter}_{part}" for counter in counters for part in names if shown]

    columns = [*own, *parts("step", shown=not of_groups), "meter_events", "status"]
    columns += [*parts("invoiced", "difference", shown=monthly), "reason"]
    columns += parts("doubted", "unread", *(("invoiced_unread", "carried", "to_invoice") if monthly else ()))
    return columns + parts("shortfall")


class _Sheet:
    def __init__(self, daily: DailyStep, span: Span, keys: Sequence[str], precision: Precision, by: str | None) -> None:
        self.daily, self.precision, self.counters = daily, precision, daily.tier.counters
        self.groups = MeterGroups(daily, by, keys) if by else None
        self.key_column = self.groups.column if self.groups else daily.key_column
        self.meters = Meters(daily, span, self.groups.chosen_keys if self.groups else keys, precision)

    def month(self, ledger: Ledger, month: Span) -> pa.Table:
        is_closed = month in ledger.closed
        charges: dict[tuple[str, str], pa.Table] = {}
        for counter in self.counters:
            parts = {
                "invoiced": ledger.invoiced(month, counter) if is_closed else NO_CHARGES,
                "invoiced_unread": ledger.estimated(month, counter) if is_closed else NO_CHARGES,
                "difference": ledger.outstanding(month, counter),
                "carried": ledger.carried(month, counter),
            }
            charges |= {(counter, part): self.precision.charges(rows, counter) for part, rows in parts.items()}
        # A meter that is retired, or whose readings have all been taken back, keeps a row for what it is charged.
        keys = self.meters.listed(month, *map(meters_of, charges.values()))
        billed = {}
        for (counter, part), rows in charges.items():
            is_net = part in ("difference", "carried")
            figure = net_by_meter(rows, keys) if is_net else sum_by_meter(rows, values(rows, "amount"), keys)
            billed[f"{counter}_{part}"] = figure if is_closed or part == "carried" else np.full(len(keys), np.nan)
        lines, columns = self.of_all(month, keys, billed)
        is_billed = True if self.groups else pc.is_in(keys, ledger.billed(keys)).to_numpy(zero_copy_only=False)
        for counter in self.counters:
            sure = np.nan_to_num(columns[f"{counter}_sum"]) - np.nan_to_num(columns[f"{counter}_doubted"])
            sure *= is_billed
            own = columns[f"{counter}_invoiced"] if is_closed else np.fmax(sure, 0)
            columns[f"{counter}_to_invoice"] = own + columns[f"{counter}_carried"]
        time = local_times(self.daily, pa.chunked_array([lines.start], pa.int64()))
        shown = self.shown(columns, monthly=True)
        return pa.table({"time": time, self.key_column: shown_names(lines.keys), **shown})

    def of_all(self, span: Span, keys: pa.Array, billed: Columns) -> tuple[Lines, Columns]:
        """Return the lines and figures for `span` of these meters, or of their groups if the sheet is by group."""
        lines = Lines.over(span, keys)
        columns = self.meters.figures(lines) | billed
        if not self.groups:
            return lines, columns
        labels = self.groups.of(lines.keys)
        names = pc.unique(labels).sort()
        own = Lines.over(span, names)
        return own, self._grouped(own, pc.index_in(labels, names).to_numpy(), lines, columns, list(billed))

    def of_periods(self, lines: Lines) -> Columns:
        if self.groups:
            parent, members = self.groups.members(lines)
            columns = self.meters.figures(members)
            counts = (columns["days"] > 0) | np.any([members.meets(each) for each in self.meters.expected], 0)
            chosen = np.flatnonzero(counts)
            columns = {name: column[chosen] for name, column in columns.items()}
            columns = self._grouped(lines, parent[chosen], members.take(chosen), columns, [])
            is_empty = columns["meters"] == 0
        else:
            columns = self.meters.figures(lines)
            is_empty = columns["days"] == 0
        columns["reason"][is_empty & (columns["reason"] == "")] = NO_READINGS
        return columns | {"final": columns["reason"] == ""}

    def shown(self, columns: Columns, *, monthly: bool) -> dict[str, pa.Array | np.ndarray]:
        own = self.groups.shown() if self.groups else self.daily.columns
        status = np.where(columns["final"], 1 + columns["is_estimated"], 0)
        worded = {
            "meter_events": columns["event_count"],
            "status": pa.array(["provisional", "final", "estimated"]).take(status),
            "reason": pa.array(columns["reason"], pa.string(), mask=columns["final"]),
        }
        names = statement_columns(own, self.counters, monthly=monthly, of_groups=bool(self.groups))
        return {name: (columns | worded)[name] for name in names}

    def _grouped(
        self, lines: Lines, parent: np.ndarray, members: Lines, figures: Columns, billed: list[str]
    ) -> Columns:
        """Return the figures of groups' `lines`. `parent` gives the place in `lines` of each of the `members`."""
        assert self.groups
        roles = {
            "is_supply": self.groups.is_supply(members.keys),
            "is_missing": (figures["days"] == 0) & ~figures["final"],
            "in_service": share_in_service(members, self.meters.service.of(members.keys)),
        }
        cells = pa.table({"time": np.zeros(members.size, np.int64), "key": numbered_keys(parent, lines.size)})
        also = [*billed, *(f"{counter}_{part}" for counter in self.counters for part in ("unread", "shortfall"))]
        summed = self.groups.add_up(cells, figures | roles, np.array([0, SECOND]), also)
        columns = spread_rows(summed, key_codes(summed)[0], lines.size)
        reason = _reasons_of_groups(lines.size, parent, members, figures)
        supply_days, most_days = (
            np.bincount(parent, figures["days"] * roles["is_supply"], lines.size),
            np.zeros(lines.size),
        )
        np.maximum.at(most_days, parent, figures["days"])
        reason[(reason == "") & (supply_days > 0) & (supply_days < most_days)] = _SUPPLY_LACKS_DAYS
        is_estimated = np.bincount(parent, figures["is_estimated"], lines.size) > 0
        state = {"reason": reason, "final": reason == "", "is_estimated": is_estimated}
        return columns | self.groups.peaks(lines, self.precision) | state


def _reasons_of_groups(size: int, parent: np.ndarray, members: Lines, figures: Columns) -> np.ndarray:
    """Return for each group the reason of its first meter that is not final, with a count of the other such meters."""
    held = np.flatnonzero(~figures["final"])
    lines, firsts, counts = np.unique(parent[held], return_index=True, return_counts=True)
    named = zip(members.keys.take(held[firsts]).to_pylist(), figures["reason"][held[firsts]], counts, strict=True)
    reason = np.full(size, "", object)
    reason[lines] = [f"{key}{f' and {count - 1:,} more' if count > 1 else ''}: {why}" for key, why, count in named]
    return reason
