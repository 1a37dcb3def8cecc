"""This module gives the invoices, which are the lines of the closed months as a billing system takes them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.write import with_given_column
from heat_rollups.core.arrays.tables import concat, texts, values
from heat_rollups.core.tiers.rounding import rounded_advance
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.core.units import convert
from heat_rollups.pipeline.billing.books import NO_BOOK, PASSED, Book, book_names, read_book
from heat_rollups.pipeline.billing.tenancies import VACANT
from heat_rollups.pipeline.billing.tiers import Precision, local_dates
from heat_rollups.pipeline.engine.stored import local_times
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import Ledger


def invoices(
    daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = (), precision: Precision | None = None
) -> pa.Table:
    """Return the lines of the closed months that `span` touches, as docs/billing.md describes them."""
    ledger, precision = Ledger(daily.project.store, daily), precision or Precision.of(daily)
    months = [month for month in sorted(ledger.closed) if not month.clip(span).empty]
    books = {month: read_book(ledger, daily, month) for month in months} or {Span(0, 0): NO_BOOK}
    lines = concat([_with_amounts(book, ledger, month, precision) for month, book in books.items()])
    lines = lines.filter(pc.is_in(lines["key"], pa.array(keys, pa.string()))) if keys else lines
    lines = lines.sort_by([(name, "ascending") for name in ("month", "key", "time")])
    customers = texts(lines, "customer")
    shown = {
        "time": local_times(daily, lines["month"]),
        daily.key_column: texts(lines, "key"),
        "customer": pc.if_else(pc.equal(customers, VACANT), None, customers),
        "from": local_dates(daily, values(lines, "time")),
        "to": local_dates(daily, values(lines, "until") - 1),
        "kind": pa.array(["own", "correction"]).take((values(lines, "is_correction") == 1).astype(np.int8)),
    }
    shown |= {
        f"{name}_{x}": lines[f"{name}_{x}"] for name in daily.tier.counters for x in ("open", "close", "to_invoice")
    }
    shown["basis"] = pa.array(["measured", "estimated"]).take((values(lines, "is_estimated") == 1).astype(np.int8))
    rows = pa.table(shown | {"final": values(lines, "final") == 1})
    for name in (name for name in lines.column_names if name.startswith(PASSED)):
        rows = with_given_column(rows, rows.num_columns, _shown_name(name, rows.column_names), texts(lines, name))
    return rows


def invoice_columns(daily: DailyStep) -> list[str]:
    """Return the columns after the time and the key, with those that the tenancies of any close have passed on."""
    store, own = daily.project.store, invoices(daily, Span(0, 0)).column_names[2:]
    books = (store.read([part]).schema for part in store.partitions(book_names(daily)[0]))
    passed = dict.fromkeys(name for book in books for name in book.names if name.startswith(PASSED))
    return [*own, *(_shown_name(name, own) for name in passed)]


def _shown_name(passed: str, taken: Sequence[str]) -> str:
    name = passed.removeprefix(PASSED)
    return f"tenancy_{name}" if name in taken else name


def _with_amounts(book: Book, ledger: Ledger, month: Span, precision: Precision) -> pa.Table:
    """Return a book's lines with their month, and each counter's figures under today's name."""
    lines, figures = book.lines, {"month": np.full(book.lines.num_rows, month.start)}
    for counter, names in ledger.names.items():
        own = book.charges.filter(pc.is_in(texts(book.charges, "counter"), pa.array(names)))
        own = pa.table({"line": own["line"], "amount": values(precision.charges(own, counter), "amount")})
        totals = own.group_by("line", use_threads=False).aggregate([("amount", "sum")])
        amounts = totals["amount_sum"].take(pc.index_in(lines["line"], totals["line"].combine_chunks()))
        figures[f"{counter}_to_invoice"] = amounts.fill_null(0).to_numpy()
        for part in ("open", "close"):
            register = np.fmax.reduce([values(lines, f"{name}_{part}") for name in names])
            register = convert(register, *precision.units[counter])
            is_exact = precision.decimals is None
            figures[f"{counter}_{part}"] = (
                register if is_exact else rounded_advance(0 * register, register, precision.decimals or 0)
            )
    return pa.table({name: lines[name] for name in lines.column_names} | figures)
