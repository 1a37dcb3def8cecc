"""The report's tables, as the page's script takes them."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.billing.export import restated
from heat_rollups.pipeline.billing.statement import statement
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.events import events
from heat_rollups.pipeline.steps.fleet_days import FleetDays
from heat_rollups.report import labels

MOST_ROWS = 20_000  # of events and of restatements; a fleet that glitches at every reading has millions
_SILENT, _ABSENT = 101, 102  # in a strip, beside percentages; page.js knows them too
_MEANINGS = {  # the gravest first
    "suspect": "Counted as estimated; needs a ruling",
    "held": "Not counted until later readings settle it",
    "swap": "Taken for a new meter; the step is not counted",
    "reset": "The register started again from zero",
    "rollover": "The register wrapped round",
    "glitch": "A stray value, ignored",
}
UNDECIDED = ("suspect", "held")


class Column(NamedTuple):
    label: str
    cells: Sequence[Any] | np.ndarray
    kind: Literal["text", "number", "change", "strip"] = "text"
    decimals: int = 0


def as_json(columns: Sequence[Column]) -> list[dict[str, Any]]:
    """NaN becomes null when this is serialised."""
    return [
        column._asdict()
        | {"cells": np.round(column.cells, 6).tolist() if column.kind in ("number", "change") else column.cells}
        for column in columns
    ]


def coverage_grid(fleet: FleetDays) -> np.ndarray:
    """NaN where a meter is not in service. One that falls silent stays in the report, however long that lasts."""
    expected, heard = fleet.expected(days_remembered=2**31), fleet["reading_count"] > 0
    covered = np.nan_to_num(fleet["coverage"]) if fleet.daily.tier.counters else heard.astype(float)
    return np.where(expected | heard, covered, np.nan)


def coverage_table(fleet: FleetDays, coverage: np.ndarray) -> list[Column]:
    """A row for each meter, the least covered first."""
    present = ~np.isnan(coverage)
    silent = present & ~(fleet["reading_count"] > 0)
    meters = np.flatnonzero(present.any(axis=0))
    mean = np.nanmean(coverage[:, meters], axis=0)
    order = np.argsort(mean.round(9), kind="stable")
    meters, mean = meters[order], mean[order]
    strips = np.select([silent, present], [_SILENT, np.floor(coverage * 100 + 1e-6)], _ABSENT).astype(np.uint8)
    show = fleet.daily.project.show
    return [
        Column(labels.meter(fleet.daily), [fleet.keys[meter] for meter in meters]),
        Column("Coverage, %", mean * 100, "number", 1),
        Column("Silent days", silent.sum(axis=0)[meters], "number"),
        Column("Last reading", [show(day)[:10] if day >= 0 else "" for day in fleet.last_heard[-1, meters].tolist()]),
        Column("Each day", [b64encode(strips[:, meter].tobytes()).decode() for meter in meters], "strip"),
    ]


def statement_table(daily: DailyStep, span: Span) -> list[Column]:
    """The newest month first."""
    decimals = labels.decimals(daily)
    rows = statement(daily, span, decimals=decimals).sort_by([("time", "descending"), (daily.key_column, "ascending")])
    columns = [Column("Month", _times(rows["time"], "%Y-%m")), _meters(daily, rows)]
    for name in daily.tier.counters:
        parts = {"open": "Opening", "close": "Closing", "step": "Steps", "sum": labels.words(name)}
        parts["estimated"] = "Of which estimated"
        if not np.isnan(values(rows, f"{name}_invoiced")).all():
            parts |= {"invoiced": "Invoiced", "difference": "To carry forward"}
        for part, label in parts.items():
            label, cells = labels.with_unit(label, daily.config.counters[name].unit), values(rows, f"{name}_{part}")
            columns.append(Column(label, cells, "change" if part in ("step", "difference") else "number", decimals))
    for name in daily.tier.gauges:
        columns.append(Column(labels.with_unit(*labels.gauge(daily, name)), values(rows, f"{name}_mean"), "number", 1))
    if daily.tier.counters:
        columns.append(Column("Month covered, %", values(rows, "coverage") * 100, "number", 1))
        columns.append(Column("Events", values(rows, "meter_events"), "number"))
    return [*columns, Column("Status", rows["status"].to_pylist())]


def meter_events(daily: DailyStep, span: Span) -> pa.Table:
    """The gravest kind first, and the newest within each."""
    rows = events(daily.hourly, span)
    gravity = pc.index_in(rows["kind"], pa.array(list(_MEANINGS)))
    return rows.append_column("gravity", gravity).sort_by([("gravity", "ascending"), ("time", "descending")])


def events_table(daily: DailyStep, rows: pa.Table) -> list[Column]:
    rows = rows[:MOST_ROWS]
    kinds = rows["kind"].to_pylist()
    figures = {"before": "Register before", "after": "Register after", "counted": "Counted"}
    return [
        Column("Time", _times(rows["time"], "%Y-%m-%d %H:%M")),
        _meters(daily, rows),
        Column("Event", kinds),
        Column("What it means", [_MEANINGS.get(kind, "") for kind in kinds]),
        *_counter_figures(daily, rows["counter"].to_pylist(), {label: values(rows, x) for x, label in figures.items()}),
    ]


def restated_sums(daily: DailyStep, span: Span) -> pa.Table:
    """The changes to counters' sums. Those to final days come first, and the newest within each."""
    rows = restated(daily, span)
    sums = pa.array([f"{counter}_sum" for counter in daily.tier.counters], pa.string())
    if rows.num_rows:
        rows = rows.filter(pc.is_in(rows["column"], sums))
    return rows.sort_by([("was_final", "descending"), ("restated_at", "descending")])


def restatements_table(daily: DailyStep, rows: pa.Table) -> list[Column]:
    rows = rows[:MOST_ROWS]
    old, new = values(rows, "old"), values(rows, "new")
    counters = [name.removesuffix("_sum") for name in rows["column"].to_pylist()]
    *figures, change = _counter_figures(
        daily, counters, {"Was": old, "Became": new, "Change": np.nan_to_num(new) - np.nan_to_num(old)}
    )
    return [
        Column("Day", _times(rows["time"], "%Y-%m-%d")),
        _meters(daily, rows),
        Column("The day was", ["final" if final else "provisional" for final in rows["was_final"].to_pylist()]),
        Column("Restated at", _times(rows["restated_at"], "%Y-%m-%d %H:%M")),
        Column("Cause", rows["cause"].to_pylist()),
        *figures,
        change._replace(kind="change"),
    ]


def _counter_figures(daily: DailyStep, counters: list[str], figures: dict[str, np.ndarray]) -> list[Column]:
    """The unit is in the headers if there is one counter, and otherwise in a column with each row's counter."""
    units, decimals = {name: counter.unit for name, counter in daily.config.counters.items()}, labels.decimals(daily)
    unit = next(iter(units.values())) if len(units) == 1 else ""
    columns = [Column(labels.with_unit(label, unit), cells, "number", decimals) for label, cells in figures.items()]
    if len(units) > 1:
        columns.insert(0, Column("Counter", [labels.with_unit(labels.words(name), units[name]) for name in counters]))
    return columns


def _meters(daily: DailyStep, rows: pa.Table) -> Column:
    return Column(labels.meter(daily), rows.column(1).to_pylist())


def _times(times: pa.ChunkedArray, form: str) -> list[str]:
    return pc.strftime(times, form).to_pylist()
