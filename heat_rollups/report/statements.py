"""This module lays out the monthly statement, in a table for each counter to fit on paper, and the groups' totals."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import values
from heat_rollups.pipeline.billing.statement import statement
from heat_rollups.report import labels
from heat_rollups.report.charts import consumers
from heat_rollups.report.columns import Column, Table, counter_column, instants, meter_column
from heat_rollups.report.scope import Scope
from heat_rollups.report.summary import say_closed

_ALWAYS_SHOWN = {"open": "Opening", "close": "Closing", "step": "Steps", "sum": "", "estimated": "Of which estimated"}
_SHOWN_IF_ANY = {
    "doubted": "Of which held",
    "unread": "Unread, probably",
    "shortfall": "Not counted, probably",
    "carried": "Carried in",
    "to_invoice": "To invoice",
    "invoiced": "Invoiced",
    "difference": "To carry forward",
}
_CHANGES = ("step", "carried", "difference")


def statement_tables(scope: Scope) -> Iterator[Table]:
    """Yield the statement as a table for each counter. The last table also has the gauges."""
    counters = scope.counters or ("",)
    for counter in counters:
        rows = _newest_first(scope.statement(counter))
        places = scope.places(rows.column(1))
        columns, supplies = [meter_column(scope, places), _months(scope, rows)], ~consumers(scope)[places]
        columns += _counter_columns(scope, rows, counter) if counter else []
        if counter == counters[-1]:
            columns += _gauge_columns(scope, rows)
        if counter:
            columns.append(Column("Covered, %", values(rows, scope.daily.tier.coverage(counter)) * 100, "number", 1))
        if counter == counters[0]:
            about = "Whole months, also where the report covers a part of one."
            about += " Closing minus opening, plus the steps of resets and swaps, is what was used." * bool(counter)
            about += f" {say_closed(scope)}" * bool(counter)
            columns, remarks = [*columns, _status(rows)], rows["reason"].to_pylist()
            yield Table("statement", "Statement", about, columns, remarks=remarks, not_summed=supplies)
        else:
            about = f"The same months for the {labels.words(counter).lower()} counter."
            title = f"Statement: {labels.words(counter).lower()}"
            yield Table(f"statement-{counter}", title, about, columns, not_summed=supplies)


def groups_table(scope: Scope, by: str) -> Table:
    daily, counter = scope.daily, next(iter(scope.counters), "")
    decimals = labels.decimals(daily, counter) if counter else None
    rows = _newest_first(statement(daily, scope.span, decimals=decimals, by=by, ledger=scope.ledger))
    groups = rows.column(1).fill_null("(none)").to_pylist()
    columns = [Column(labels.words(rows.column_names[1]), groups, "name"), _months(scope, rows)]
    columns += [Column("Meters", values(rows, "meters"), "number")]
    columns += [Column("Missing", values(rows, "meters_missing"), "number")]
    about = f"The meters' months, added up by the column `{by}` of devices.csv."
    if counter:
        columns.append(counter_column(scope, labels.words(counter), counter, values(rows, f"{counter}_sum")))
    if f"{counter}_supplied" in rows.column_names:
        supplied, loss = values(rows, f"{counter}_supplied"), values(rows, f"{counter}_loss")
        columns.append(counter_column(scope, "Supplied", counter, supplied))
        columns.append(counter_column(scope, "Network loss", counter, loss))
        columns.append(Column("Loss, %", 100 * loss / np.where(supplied > 0, supplied, np.nan), "number", 1))
        about += " Network loss is what the supply meters counted, less what the others did."
    columns += [*_gauge_columns(scope, rows), _status(rows)]
    return Table("groups", "Groups", about, columns, remarks=rows["reason"].to_pylist())


def _newest_first(rows: pa.Table) -> pa.Table:
    """Return the rows with the newest month first, and within a month the provisional rows first."""
    return rows.take(np.lexsort([values(rows, "final"), -instants(rows, "time")]))


def _months(scope: Scope, rows: pa.Table) -> Column:
    return Column("Month", scope.show_times(instants(rows, "time"), "M"), "time")


def _counter_columns(scope: Scope, rows: pa.Table, counter: str) -> Iterator[Column]:
    figures = {part: values(rows, f"{counter}_{part}") for part in _ALWAYS_SHOWN | _SHOWN_IF_ANY}
    shown = {part for part, figure in figures.items() if part in _ALWAYS_SHOWN or np.nan_to_num(figure).any()}
    if np.allclose(np.nan_to_num(figures["to_invoice"]), np.nan_to_num(figures["sum"]), rtol=0, atol=1e-7):
        shown.discard("to_invoice")
    if "invoiced" in shown:
        shown.add("difference")
    for part, label in (_ALWAYS_SHOWN | _SHOWN_IF_ANY).items():
        if part in shown:
            label = label or labels.words(counter)
            column = counter_column(scope, label, counter, figures[part], "change" if part in _CHANGES else "number")
            yield replace(column, summed=part not in ("open", "close", "step"))


def _gauge_columns(scope: Scope, rows: pa.Table) -> Iterator[Column]:
    for name in scope.daily.config.gauges:
        if not np.isnan(means := values(rows, f"{name}_mean")).all():
            yield Column(labels.with_unit(*labels.gauge(scope.daily, name)), means, "number", 1)


def _status(rows: pa.Table) -> Column:
    status = rows["status"].to_pylist()
    return Column("Status", status, flagged=[each == "provisional" for each in status])
