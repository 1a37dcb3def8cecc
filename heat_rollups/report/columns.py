"""This module describes the report's tables in the form that web/tables.js takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import as_numpy
from heat_rollups.report import labels
from heat_rollups.report.scope import Scope

Cells = Sequence[Any] | np.ndarray
Kind = Literal["text", "prose", "name", "time", "link", "meter", "number", "change", "strip", "answers"]


@dataclass
class Column:
    """A column's `kind` says how to draw it. `meter` and `strip` cells are places in `Scope.meters`."""

    label: str
    cells: Cells
    kind: Kind = "text"  # a `link` leads to its row's time on the meter's page
    decimals: int = 0
    notes: Cells | None = None  # a second, smaller line
    flagged: Cells | None = None
    order: Cells | None = None  # numbers to sort by, in place of the cells
    counters: Cells | None = None  # each row's counter, whose unit and decimals it is shown with
    summed: bool = False  # whether the table's total row adds it up

    def __post_init__(self) -> None:
        if self.kind in ("number", "change"):
            self.cells = np.round(np.asarray(self.cells, float), 6)


@dataclass
class Table:
    """A table is one section of the report, under its `name`. Rows with `meters` are on those meters' pages too."""

    name: str
    title: str
    about: str
    columns: list[Column]
    ranges: np.ndarray | None = None  # the clock times that each row is about
    remarks: Cells | None = None  # a line under a row
    not_summed: Cells | None = None  # the rows of supply meters, which count the same energy again
    meters: np.ndarray | None = field(init=False)
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = len(self.columns[0].cells)
        self.meters = next((np.asarray(column.cells) for column in self.columns if column.kind == "meter"), None)


def meter_column(scope: Scope, places: np.ndarray) -> Column:
    return Column(labels.meter(scope.daily), places, "meter")


def counter_column(
    scope: Scope, label: str, counter: str, cells: np.ndarray, kind: Literal["number", "change"] = "number"
) -> Column:
    label = labels.with_unit(label, labels.unit(scope.daily, counter))
    return Column(label, cells, kind, labels.decimals(scope.daily, counter))


def ranges(scope: Scope, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    return np.column_stack([scope.clock_times(since), scope.clock_times(until)])


def instants(rows: pa.Table, name: str) -> np.ndarray:
    return as_numpy(rows[name].cast(pa.int64()))
