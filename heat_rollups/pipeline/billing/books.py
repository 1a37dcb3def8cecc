"""A book is the set of lines that one close invoices to customers.

A close freezes a line for each customer and meter. It also compares every earlier closed month, day by day, with what
each customer has been charged for it, and adds a correction where a day or its customer has changed. The charges behind
the lines are kept beside them, so that a line can be rounded in any unit and its credit still cancels it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import group_starts
from heat_rollups.core.arrays.lines import Columns, Lines, numbered_keys, rekeyed, spread_rows
from heat_rollups.core.arrays.tables import concat, key_codes, texts, values
from heat_rollups.core.tiers.charges import FIGURES, NO_CHARGES, amendments, lump_sums, meters_of, sum_by_meter
from heat_rollups.core.tiers.columns import TierColumns, merge_windows
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.meters import Meters
from heat_rollups.pipeline.billing.tenancies import Tenancies, own_customers
from heat_rollups.pipeline.billing.tiers import Precision
from heat_rollups.pipeline.project.project import TENANCIES_FILE
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import Ledger, estimate_time, invoiced_name, month_name
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition

Charges = dict[str, pa.Table]  # by counter

PASSED = "given:"  # the prefix of the columns that are passed on from tenancies.csv
_JOINT = "\x1f"  # between a key and a customer, to make one name of the two


class Book(NamedTuple):
    """A book holds what one close invoiced. A line runs from `time` to `until`, and `line` numbers it in its close."""

    lines: pa.Table
    charges: pa.Table  # with their `line` and their `counter`


def book_names(daily: DailyStep) -> list[str]:
    """Return the names under which the store keeps a book, on the first day of its month."""
    return [f"{daily.name}.invoice_{table}" for table in Book._fields]


class Closing:
    """This class works out the book of one close, from the ledger as it was before that close."""

    def __init__(self, ledger: Ledger, daily: DailyStep, tenancies: Tenancies | None) -> None:
        self.ledger, self.daily, self.tenancies = ledger, daily, tenancies
        self._lines: list[pa.Table] = []
        self._charges: list[pa.Table] = []

    def add_own(self, month: Span, meters: Meters, days: Charges, estimates: Charges) -> None:
        """Add the month's own lines, for the charges of its `days` and its `estimates`."""
        parts = self._parts(month, self.ledger.billed(meters.listed(month)))
        figures = meters.figures(parts.lines)
        is_expected = np.any([parts.lines.meets(each) for each in meters.expected], axis=0)
        kept = np.flatnonzero((figures["days"] > 0) | is_expected)
        parts, figures = parts.take(kept), {name: column[kept] for name, column in figures.items()}
        charges = {}
        for counter in self.daily.tier.counters:
            lumps = _shared_out(estimates.get(counter, NO_CHARGES), parts, _not_shown(figures, counter))
            figures["is_estimated"][values(lumps, "line")] = True
            charges[counter] = concat([_joined_up(_on_lines(days[counter], parts.lines)), lumps])
        served, calendar = meters.service.of(parts.lines.keys), self.daily.project.calendar
        edges = calendar.edges("day", month.clip(self.daily.project.lifetime()))
        start = edges[
            np.searchsorted(edges, np.clip(served.start, parts.lines.start, parts.lines.end - 1), "right").clip(1) - 1
        ]
        end = edges[np.searchsorted(edges, np.clip(served.end, start + 1, parts.lines.end))]
        self._add(parts._replace(lines=Lines(parts.lines.keys, start, end)), figures, charges, is_correction=False)

    def add_as_invoiced(self, month: Span) -> None:
        """Add the own lines of a month that was closed without a book."""
        invoiced = {counter: self.ledger.invoiced(month, counter) for counter in self.daily.tier.counters}
        parts = own_customers(month, meters_of(concat([NO_CHARGES, *invoiced.values()])))
        figures = self._registers(month, parts.lines, invoiced_name(self.daily))
        for counter in invoiced:
            figures["is_estimated"] |= parts.lines.meets(Lines.of_rows(self.ledger.estimated(month, counter)))
        charges = {counter: _on_lines(rows, parts.lines) for counter, rows in invoiced.items()}
        self._add(parts, figures, charges, is_correction=False)

    def add_corrections(self, month: Span, changes: Charges | None = None) -> None:
        """Add what has changed in an earlier closed month, or else these `changes` of its meters."""
        changes = changes or {counter: self.ledger.outstanding(month, counter) for counter in self.daily.tier.counters}
        by_customer = {counter: self._by_customer(month, counter, rows) for counter, rows in changes.items()}
        rows = concat(list(by_customer.values()))
        if not rows.num_rows:
            return
        calendar, names = self.daily.project.calendar, meters_of(rows)
        edges = calendar.edges("day", month)
        spans = pa.table({"name": texts(rows, "key"), "time": rows["time"]}).group_by("name")
        spans = spans.aggregate([("time", "min"), ("time", "max")]).sort_by("name")
        start, end = (
            edges[np.searchsorted(edges, values(spans, f"time_{x}"), "right") - (x == "min")] for x in ("min", "max")
        )
        keys, customers = (pc.list_element(pc.split_pattern(names, _JOINT, max_splits=1), part) for part in (0, 1))
        parts = Tenancies(Lines(keys, start, end), customers, self._passed_for(names))
        figures = self._registers(month, parts.lines, self.daily.name)
        charges = {}
        for counter, own in by_customer.items():
            line = pc.index_in(texts(own, "key"), names)
            charges[counter] = rekeyed(own, keys.take(line)).append_column("line", line.cast(pa.int64()))
            is_lump = (values(own, "time") == estimate_time(month)) & (values(own, "amount") > 0)
            figures["is_estimated"][line.to_numpy()[is_lump]] = True
        self._add(parts, figures, charges, is_correction=True)

    def book(self) -> Book:
        return Book(concat(self._lines), concat(self._charges))

    def is_level(self, month: Span) -> bool:
        """Return whether a closed month's days and customers are still as the last close that took it up found them."""
        closed = self.ledger.closed[month]
        has_same_customers = not closed.customers or closed.customers == self.customers_of(month)
        return has_same_customers and closed.level_with == self.ledger.fingerprint(month)

    def customers_of(self, month: Span) -> str:
        """Return the fingerprint of a month's tenancies. It is empty for a month that is billed by meter."""
        closed = self.ledger.closed.get(month)
        if closed and closed.customers and not self.tenancies:
            name = month_name(self.daily, month)
            raise UserError(f"{name} was invoiced to the customers of {TENANCIES_FILE}, which is gone; put it back")
        return self.tenancies.fingerprint(month) if self.tenancies and (not closed or closed.customers) else ""

    def _parts(self, month: Span, keys: pa.Array) -> Tenancies:
        return self.tenancies.within(month, keys) if self.tenancies else own_customers(month, keys)

    def _by_customer(self, month: Span, counter: str, changes: pa.Table) -> pa.Table:
        """Return the credits and charges of a closed month, with a key and a customer together as their key.

        A month that was closed without tenancies is not billed anew. What changes in it goes to today's customers.
        """
        if not self.ledger.closed[month].customers:
            return _named(changes, self._parts(month, meters_of(changes)))
        then = self._frozen_parts(month)
        first, now, standing = self.ledger.versions(month, counter)
        parts = self._parts(month, pc.unique(pa.concat_arrays([then.lines.keys, meters_of(now), meters_of(standing)])))
        lumps = _shared_out(standing, parts, self._weights(month, counter, parts, standing))
        due = concat([_named(now, parts), _named(lumps, parts, values(lumps, "line"))])
        return amendments(concat([_named(first, then), *self._charged_since(month, counter)]), due)

    def _weights(self, month: Span, counter: str, parts: Tenancies, standing: pa.Table) -> np.ndarray:
        """Return each line's probable use that its meter has not shown, where several lines share an estimate."""
        uses = pc.value_counts(parts.lines.keys.filter(pc.is_in(parts.lines.keys, meters_of(standing))))
        shared = uses.field(0).filter(pc.greater(uses.field(1), 1))
        weights = np.zeros(parts.lines.size)
        if len(shared):
            chosen = np.flatnonzero(pc.is_in(parts.lines.keys, shared))
            meters = Meters(self.daily, month, shared.to_pylist(), Precision.of(self.daily))
            weights[chosen] = _not_shown(meters.not_shown(parts.lines.take(chosen), counter), counter)
        return weights

    def _frozen_parts(self, month: Span) -> Tenancies:
        lines = self.ledger.view.read(self.ledger.view.partitions(book_names(self.daily)[0], month))
        lines = lines.filter(values(lines, "is_correction") == 0)
        days = Lines(texts(lines, "key"), values(lines, "time"), values(lines, "until"))
        return Tenancies(days, texts(lines, "customer"), {})

    def _charged_since(self, month: Span, counter: str) -> Iterator[pa.Table]:
        """Yield, close by close, the estimates and corrections that have been charged for a month."""
        for closed in sorted(each for each in self.ledger.closed if each >= month):
            lines, charges = read_book(self.ledger, self.daily, closed)
            time = values(charges, "time")
            is_chosen = time == estimate_time(month) if closed == month else (time >= month.start) & (time < month.end)
            charges = charges.filter(is_chosen)
            charges = charges.filter(pc.is_in(texts(charges, "counter"), pa.array(self.ledger.names[counter])))
            customers = texts(lines, "customer").take(pc.index_in(charges["line"], lines["line"].combine_chunks()))
            yield _with_names(charges, pc.binary_join_element_wise(texts(charges, "key"), customers, _JOINT))

    def _passed_for(self, names: pa.Array) -> dict[str, pa.Array]:
        if not self.tenancies:
            return {}
        row = pc.index_in(names, _names_of(self.tenancies))
        return {name: cells.take(row) for name, cells in self.tenancies.passed.items()}

    def _registers(self, month: Span, lines: Lines, days: str) -> Columns:
        """Return each line's registers, and whether it is final or estimated, from the rows stored as `days`."""
        tier = TierColumns(counters=self.daily.tier.counters, gauges={})
        columns = [f"{counter}_{part}" for counter in tier.counters for part in ("open", "close", "guessed")]
        view, calendar = self.ledger.view, self.daily.project.calendar
        rows = view.read(view.partitions(days, lines.extent), ["time", "key", "final", *columns])
        line, row = lines.meet(Lines.of_rows(rows))
        rows = rekeyed(rows.take(row), numbered_keys(line, lines.size))
        merged = merge_windows(rows, tier, calendar.edges("day", month), np.array(month))
        figures = spread_rows(merged, key_codes(merged)[0], lines.size)
        return figures | {"is_estimated": np.any([figures[f"{name}_guessed"] > 0 for name in tier.counters], axis=0)}

    def _add(self, parts: Tenancies, figures: Columns, charges: Charges, *, is_correction: bool) -> None:
        first = sum(table.num_rows for table in self._lines)
        registers = [f"{counter}_{part}" for counter in charges for part in ("open", "close")]
        columns = {"time": parts.lines.start, "key": parts.lines.keys, "until": parts.lines.end}
        columns |= {"line": first + np.arange(parts.lines.size), "customer": parts.customers}
        columns |= {"is_correction": np.full(parts.lines.size, is_correction)}
        columns |= {name: figures[name] for name in ("is_estimated", "final", *registers)}
        self._lines.append(pa.table(columns | {PASSED + name: cells for name, cells in parts.passed.items()}))
        for counter, rows in charges.items():
            own = {"time": rows["time"], "key": texts(rows, "key"), **{name: rows[name] for name in FIGURES}}
            more = {"line": first + values(rows, "line"), "counter": pa.repeat(counter, rows.num_rows)}
            self._charges.append(pa.table(own | more))


def write_book(edit: Edit, daily: DailyStep, day: Span, book: Book) -> None:
    for name, table in zip(book_names(daily), book, strict=True):
        edit.write([Partition(name, *day, day.end)], table, np.array([0, table.num_rows]), {})


def read_book(ledger: Ledger, daily: DailyStep, month: Span) -> Book:
    """Return a closed month's book. If an earlier release stored none, work it out from the ledger."""
    stored = [ledger.view.partitions(name, month) for name in book_names(daily)]
    if stored[0]:
        return Book(*(concat([empty, ledger.view.read(own)]) for empty, own in zip(NO_BOOK, stored, strict=True)))
    closing, counters = Closing(ledger, daily, None), daily.tier.counters
    closing.add_as_invoiced(month)
    carried = {counter: ledger.carried(month, counter) for counter in counters}
    for earlier in (each for each in ledger.closed if each < month):
        own = {name: rows.filter(Lines.of_rows(rows).touch([earlier])) for name, rows in carried.items()}
        closing.add_corrections(earlier, own)
    return closing.book()


NO_BOOK = Book(
    pa.schema({"time": pa.int64(), "key": pa.string(), "until": pa.int64(), "line": pa.int64()}).empty_table(),
    pa.schema({"time": pa.int64(), "key": pa.string(), "line": pa.int64()}).empty_table(),
)


def _not_shown(figures: Columns, counter: str) -> np.ndarray:
    return np.nansum([figures[f"{counter}_unread"], figures[f"{counter}_shortfall"]], axis=0)


def _on_lines(charges: pa.Table, lines: Lines) -> pa.Table:
    """Return the charges that lie in one of these lines, each with its `line`."""
    line, row = lines.meet(Lines.of_rows(charges))
    return (charges if len(row) == charges.num_rows else charges.take(row)).append_column("line", pa.array(line))


def _joined_up(charges: pa.Table) -> pa.Table:
    """Return one charge for each run of a line's days that follow one another along the register."""
    rows = np.flatnonzero(values(charges, "amount"))
    rows = rows[np.argsort(values(charges, "line")[rows], kind="stable")]
    line, amount, start, end = (values(charges, name)[rows] for name in ("line", *FIGURES))
    runs = group_starts(line, np.cumsum(start != np.roll(end, 1)))
    first = charges.select(["time", "key", "line", "start"]).take(rows[runs[:-1]])
    return first.append_column("amount", pa.array(np.add.reduceat(amount, runs[:-1]))).append_column(
        "end", pa.array(end[runs[1:] - 1])
    )


def _shared_out(estimates: pa.Table, parts: Tenancies, weights: np.ndarray) -> pa.Table:
    """Return the meters' estimates as charges on their lines, by these weights, or else by the lines' lengths."""
    keys = meters_of(estimates)
    meter = pc.index_in(parts.lines.keys, keys).fill_null(-1).to_numpy()
    line = np.flatnonzero(meter >= 0)
    meter, weights = meter[line], weights[line]
    has_weights = np.bincount(meter, weights, len(keys))[meter] > 0
    weights = np.where(has_weights, weights, (parts.lines.end - parts.lines.start)[line])
    shares = weights / np.bincount(meter, weights, len(keys))[meter]
    amounts = sum_by_meter(estimates, values(estimates, "amount"), keys)[meter] * shares
    line, amounts = line[amounts > 0], amounts[amounts > 0]
    time = int(values(estimates, "time").max(initial=0))
    return lump_sums(time, parts.lines.keys.take(line), amounts).append_column("line", pa.array(line))


def _names_of(parts: Tenancies) -> pa.Array:
    return pc.binary_join_element_wise(parts.lines.keys, parts.customers, _JOINT)


def _named(charges: pa.Table, parts: Tenancies, line: np.ndarray | None = None) -> pa.Table:
    """Return charges with the name of their line as their key. Without `line`, each is on the line of its time."""
    if line is None:
        charges = _on_lines(charges, parts.lines)
        line = values(charges, "line")
    return _with_names(charges, _names_of(parts).dictionary_encode().take(line))


def _with_names(charges: pa.Table, names: pa.Array) -> pa.Table:
    figures = {name: values(charges, name) for name in FIGURES}
    return pa.table({"time": charges["time"], "key": names.cast(NO_CHARGES["key"].type), **figures})
