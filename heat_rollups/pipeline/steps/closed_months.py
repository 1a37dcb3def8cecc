"""This module says which months are closed, what each close invoiced, and what no close has taken up yet.

A close keeps the month's days as they were. All else that it invoices goes into the ledger as charges: estimates for
silent meters, and a credit and a new charge for each day of an earlier closed month that has changed.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.tables import align, concat, spread, texts, values
from heat_rollups.core.tiers.charges import (
    NO_CHARGES,
    amendments,
    charges_of,
    columns_charged,
    lump_sums,
    meters_of,
    meters_that_differ,
    meters_with_news,
    sum_by_meter,
)
from heat_rollups.core.tiers.columns import COUNTER_PARTS
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans
from heat_rollups.pipeline.engine.gate import pending
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.steps.service import Service
from heat_rollups.pipeline.steps.survey import survey_of
from heat_rollups.store.manifest import IS_STALE
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View


class Closed(Note):
    """This note records that a month is closed. It is kept under the daily step's name and the month's."""

    kind = "closed"
    at: int
    number: int = 0  # in the order of closing; 0 for the closes of formats 1 and 2, which carried nothing
    level_with: str = ""  # the month's fingerprint when a close last left it without a difference
    customers: str = ""  # the fingerprint of its tenancies then; empty if it was closed without any


def invoiced_name(daily: Step) -> str:
    """Return the name under which the store keeps a closed month's days as they were."""
    return f"{daily.name}.invoiced"


def ledger_name(daily: Step) -> str:
    """Return the name under which the store keeps a close's other charges, on the first day of its month."""
    return f"{daily.name}.ledger"


def month_name(daily: Step, month: Span) -> str:
    return daily.project.show(month.start)[:7]


def estimate_time(month: Span) -> int:
    """Return the `time` that marks the charges for a month's estimates. No day starts at it."""
    return month.end - 1


def closed_months(view: View, daily: Step, span: Span) -> dict[Span, Closed]:
    edges = daily.project.calendar.edges("month", span).tolist()
    notes = {month: view.get(Closed, daily.name, month_name(daily, month)) for month in map(Span, edges, edges[1:])}
    return {month: closed for month, closed in notes.items() if closed}


def unsettled_days(view: View, daily: Step, span: Span) -> list[Span]:
    """Return the days in `span`, from the project's start on, that are not built or wait for a repair."""
    span = span.clip(Span(daily.project.lifetime().start, ALWAYS.end))
    stale = [found for step in daily.ancestors() for found in view.spans(step.name, span, IS_STALE)]
    return join_spans(daily.project.calendar.cover("day", days) for days in pending(view, daily, span) + stale)


class Ledger:
    """A ledger reads a daily tier's closes. It gives one counter's charges, under whatever name they were made."""

    def __init__(self, view: View, daily: Step) -> None:
        self.view, self.daily = view, daily
        kept = view.spans(invoiced_name(daily))
        self.closed = closed_months(view, daily, Span(kept[0].start, kept[-1].end)) if kept else {}
        self._supply = pa.array(daily.project.devices[daily.measurement].supply_meters(), pa.string())
        self._outstanding: dict[tuple[Span, str], pa.Table] = {}

    @cached_property
    def names(self) -> dict[str, list[str]]:
        return counter_names(self.daily)

    def billed(self, keys: pa.Array) -> pa.Array:
        """Return these meters without the supply meters, whose energy the others count again."""
        return keys.filter(pc.invert(pc.is_in(keys, self._supply)))

    def billed_rows(self, rows: pa.Table) -> pa.Table:
        return rows.filter(pc.invert(pc.is_in(rows["key"], self._supply))) if len(self._supply) else rows

    def dropped_counters(self, month: Span) -> list[str]:
        """Return the counters that a closed month invoiced, and that the configuration no longer has under any name."""
        columns = self.view.read(self.view.partitions(invoiced_name(self.daily), month)[-1:]).column_names
        known = {name for names in self.names.values() for name in names}
        invoiced = (column.removesuffix("_close") for column in columns if column.endswith("_close"))
        return [name for name in invoiced if name not in known]

    def invoiced(self, month: Span, counter: str) -> pa.Table:
        """Return what the month's close invoiced for the month itself."""
        days = self._days(invoiced_name(self.daily), month, counter)
        return concat([charges_of(days, counter), self.estimated(month, counter)])

    def estimated(self, month: Span, counter: str) -> pa.Table:
        """Return the part of `invoiced` that was estimated for use that the meters had not shown."""
        return self._entries(counter, month, closed_in=month)

    def carried(self, month: Span, counter: str) -> pa.Table:
        """Return what a month's close took up from earlier months, or would, if it is the month to close next."""
        if month in self.closed:
            return self._entries(counter, Span(ALWAYS.start, month.start), closed_in=month)
        is_next = bool(self.closed) and max(self.closed).end == month.start
        return self.to_take_up(month, counter) if is_next else NO_CHARGES

    def months_taken_up(self, month: Span) -> list[Span]:
        """Return the closed months whose differences a close of `month` takes up: all, or none if one is later."""
        return list(self.closed) if all(closed < month for closed in self.closed) else []

    def to_take_up(self, month: Span, counter: str) -> pa.Table:
        return concat([NO_CHARGES, *(self.outstanding(earlier, counter) for earlier in self.months_taken_up(month))])

    def outstanding(self, month: Span, counter: str) -> pa.Table:
        """Return the credits and charges for what has changed in a closed month, and no close has taken up."""
        if (month, counter) not in self._outstanding:
            closed = self.closed.get(month)
            has_changed = closed and closed.level_with != self.fingerprint(month)
            self._outstanding[month, counter] = self._compare(month, counter) if has_changed else NO_CHARGES
        return self._outstanding[month, counter]

    def moved(self, month: Span, counter: str) -> pa.Table:
        """Return what is outstanding, except for the meters whose gaps have only been shared out anew."""
        charges = self.outstanding(month, counter)
        if not charges.num_rows:
            return charges
        parts = [f"{counter}_{part}" for part in ("estimated", "shared")]
        versions = (self._days(name, month, counter, *parts) for name in (invoiced_name(self.daily), self.daily.name))
        keys = meters_of(charges)
        then, now = (days.filter(pc.is_in(days["key"], keys)) for days in versions)
        has_news = pc.is_in(charges["key"], meters_with_news(then, now, counter)).to_numpy()
        trued_up = meters_of(charges.filter(values(charges, "time") == estimate_time(month)))
        return charges.filter(has_news | pc.is_in(charges["key"], trued_up).to_numpy())

    def fingerprint(self, month: Span) -> str:
        """Return a hash of all that decides what is due for a month, so that an unchanged one need not be read."""
        days = [day.hash for day in self.view.partitions(self.daily.name, month)]
        estimates = self._rows.filter(values(self._rows, "time") == estimate_time(month))
        estimated = meters_of(estimates)
        retired = estimated.filter(self._is_retired(estimated)).to_pylist()
        short = [key for counter in self.names for key in estimated.filter(self._is_short(estimated, month, counter))]
        special = retired + [key.as_py() for key in short] + sorted(self._supply.to_pylist())
        return xxh3_64_hexdigest(repr((days, special, sorted(self.names))).encode())

    def versions(self, month: Span, counter: str, *, all_meters: bool = True) -> tuple[pa.Table, pa.Table, pa.Table]:
        """Return the charges of a closed month's days at its close and now, and the estimates that still stand."""
        estimates = self.estimated(month, counter)
        then = self._days(invoiced_name(self.daily), month, counter, *(["final"] if estimates.num_rows else []))
        now = self.billed_rows(self._days(self.daily.name, month, counter, *(["final"] if estimates.num_rows else [])))
        # A counter that only one version has is not compared, or its whole use would count as a change.
        if not all(_has_counter(days, counter) for days in (then, now)):
            return NO_CHARGES, NO_CHARGES, estimates
        if not all_meters:
            keys = pa.concat_arrays([meters_that_differ(then, now, counter), meters_of(self._entries(counter, month))])
            then, now = (days.filter(pc.is_in(days["key"], keys)) for days in (then, now))
        standing = self._standing(self.billed_rows(estimates), then, now, month, counter)
        return charges_of(then, counter), charges_of(now, counter), standing

    def _compare(self, month: Span, counter: str) -> pa.Table:
        then, now, standing = self.versions(month, counter, all_meters=False)
        if then is NO_CHARGES:
            return NO_CHARGES
        return amendments(concat([then, self._entries(counter, month)]), concat([now, standing]))

    def _standing(self, estimates: pa.Table, then: pa.Table, now: pa.Table, month: Span, counter: str) -> pa.Table:
        """Return each estimate less what was counted since, while a day of it is unread, short or all in doubt."""
        keys = meters_of(estimates)
        then, now = (days.filter(pc.is_in(days["key"], keys)) for days in (then, now))
        cells, places = align(then, now)
        old, new = (
            spread(values(charges_of(days, counter), "amount"), place, cells.num_rows, 0.0)
            for days, place in zip((then, now), places, strict=True)
        )
        is_answered = (values(now, "final") == 1) | (new > old)[places[1]]
        is_last_day = values(now, "time") == self.daily.project.calendar.floor("day", month.end - 1)
        is_unread = (sum_by_meter(now, 1.0 * (is_last_day & is_answered), keys) == 0) & ~self._is_retired(keys)
        was_doubted = spread(values(then, f"{counter}_doubted") >= 0, places[0], cells.num_rows, False)[places[1]]
        is_in_doubt = (values(now, f"{counter}_doubted") >= 0) & ~is_answered & ~was_doubted
        stands = is_unread | (sum_by_meter(now, 1.0 * is_in_doubt, keys) > 0) | self._is_short(keys, month, counter)
        left = sum_by_meter(estimates, values(estimates, "amount"), keys) - sum_by_meter(cells, new - old, keys).clip(0)
        return lump_sums(estimate_time(month), keys, np.where(stands, np.fmax(left, 0), 0))

    def _is_retired(self, keys: pa.Array) -> np.ndarray:
        last = self.view.last(self.daily.name)
        return self._service.of(keys).end <= last.end if last and len(keys) else np.zeros(len(keys), bool)

    def _is_short(self, keys: pa.Array, month: Span, counter: str) -> np.ndarray:
        if not len(keys):
            return np.zeros(0, bool)
        short = survey_of(self.daily).shortfalls(counter)[0]
        return pc.is_in(keys, short.keys.filter(short.touch([month]))).to_numpy(zero_copy_only=False)

    @cached_property
    def _service(self) -> Service:
        return Service(self.daily)

    def _days(self, name: str, month: Span, counter: str, *more: str) -> pa.Table:
        columns = dict.fromkeys(column for each in self.names[counter] for column in columns_charged(each))
        days = self.view.read(self.view.partitions(name, month), [*columns, *more])
        return _under_first_name(days, self.names[counter])

    @cached_property
    def _rows(self) -> pa.Table:
        """Return all entries. They are in closing order, since only a month after all closed ones takes anything up."""
        return concat([NO_CHARGES, self.view.read(self.view.partitions(ledger_name(self.daily)))])

    def _entries(self, counter: str, about: Span, closed_in: Span | None = None) -> pa.Table:
        time = values(self._rows, "time")
        chosen = (time >= about.start) & (time < about.end)
        if closed_in:
            chosen &= values(self._rows, "closed_in") == closed_in.start
        rows = self._rows.filter(chosen)
        is_its_own = pc.is_in(texts(rows, "counter"), pa.array(self.names[counter]))
        return rows.filter(is_its_own).select(NO_CHARGES.column_names)


def as_entries(charges: pa.Table, counter: str, month: Span) -> pa.Table:
    """Return charges as the ledger stores them, with their counter and the month whose close made them."""
    entries = charges.append_column("counter", pa.repeat(counter, charges.num_rows))
    return entries.append_column("closed_in", pa.repeat(month.start, charges.num_rows))


def _has_counter(days: pa.Table, counter: str) -> bool:
    name = f"{counter}_sum"
    return not days.num_rows or (name in days.column_names and not days[name].null_count)


def counter_names(daily: Step) -> dict[str, list[str]]:
    """Return for each of today's counters its name, then those that its field had in earlier recipes of the scan."""
    config = daily.project.config.measurements[daily.measurement]
    assert isinstance(config, CascadeMeasurement)
    recipes = daily.project.store.every(Recipe).values()
    # Only a scan's recipe has more of a counter than its name.
    scans = [counters for recipe in recipes if isinstance(counters := recipe.settings.get("counters"), dict)]
    names = {}
    for name, counter in config.counters.items():
        of_field = {old for scan in scans for old, settings in scan.items() if settings["field"] == counter.field}
        alongside = {other for scan in scans if name in scan for other in scan}
        names[name] = [name, *sorted(of_field - alongside - set(config.counters))]
    return names


def days_under_former_names(view: View, daily: Step, span: Span) -> list[Span]:
    """Return the days built under a counter's former name. It starts afresh after them, so one step is missing."""
    former = {old for names in counter_names(daily).values() for old in names[1:]}
    older = view.partitions(daily.name, span, daily.recipes.is_older) if former else []
    counters = {digest: daily.recipes.settings_of(digest).counters for digest in {day.settings for day in older}}
    return join_spans(day.span for day in older if former.intersection(counters[day.settings]))


def _under_first_name(days: pa.Table, names: Sequence[str]) -> pa.Table:
    """Return the days with a counter's columns under the first of its `names`, whichever each day had."""
    columns = {name: days[name] for name in days.column_names}
    for part in COUNTER_PARTS:
        if found := [columns.pop(f"{name}_{part}") for name in names if f"{name}_{part}" in columns]:
            columns[f"{names[0]}_{part}"] = pc.coalesce(*found)
    return pa.table(columns)
