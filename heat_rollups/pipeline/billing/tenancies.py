"""This module reads the optional tenancies.csv, which says who has each meter on which days."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.periods import overlapping, read_periods
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.project.keyed_files import STAMP_COLUMNS, is_filled, name_line
from heat_rollups.pipeline.project.project import TENANCIES_FILE, Project

VACANT = ""  # the customer of time that no tenancy covers


class Tenancies(NamedTuple):
    """Tenancies are lines of days, each with a customer. No two lines of one meter overlap."""

    lines: Lines
    customers: pa.Array
    passed: Mapping[str, pa.Array]  # the user's other columns, as text

    def within(self, span: Span, keys: pa.Array) -> "Tenancies":
        """Return lines that cover exactly `span` for each of these meters, in order of key and time."""
        meter = pc.index_in(self.lines.keys, keys).fill_null(-1).to_numpy()
        row = np.flatnonzero(self.lines.touch([span]) & (meter >= 0))
        own = meter[row], np.maximum(self.lines.start[row], span.start), np.minimum(self.lines.end[row], span.end)
        # A vacancy may begin with the span, or where a tenancy ends. It lasts until whatever begins next.
        every = np.arange(len(keys))
        meter, start = np.concatenate([own[0], every, own[0]]), np.concatenate([own[1], 0 * every + span.start, own[2]])
        row = np.append(row, np.full(len(meter) - len(row), -1))
        order = np.lexsort((-row, start, meter))
        meter, start, row = meter[order], start[order], row[order]
        is_first = np.append(True, (np.diff(meter) > 0) | (np.diff(start) > 0))[: len(meter)]
        meter, start, row = (column[is_first & (start < span.end)] for column in (meter, start, row))
        end = np.where(np.append(np.diff(meter) > 0, True)[: len(meter)], span.end, np.roll(start, -1))
        rows = pa.array(row, mask=row < 0)
        passed = {name: cells.take(rows) for name, cells in self.passed.items()}
        return Tenancies(Lines(keys.take(meter), start, end), self.customers.take(rows).fill_null(VACANT), passed)

    def take(self, chosen: np.ndarray) -> "Tenancies":
        passed = {name: cells.take(chosen) for name, cells in self.passed.items()}
        return Tenancies(self.lines.take(chosen), self.customers.take(chosen), passed)

    def fingerprint(self, span: Span) -> str:
        """Return a hash of who has which meter in `span`, whatever the order of the file's lines."""
        own = self.take(np.flatnonzero(self.lines.touch([span])))
        start, end = np.maximum(own.lines.start, span.start), np.minimum(own.lines.end, span.end)
        rows = pa.table({"key": own.lines.keys, "start": start, "end": end, "customer": own.customers})
        texts = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in rows.columns), "\t")
        return xxh3_64_hexdigest("\n".join(texts.sort().to_pylist()).encode())


def own_customers(span: Span, keys: pa.Array) -> Tenancies:
    """Return the tenancies of a project without the file, in which each meter is its own customer."""
    return Tenancies(Lines.over(span, keys), keys, {})


def read_tenancies(daily: Step) -> Tenancies | None:
    """Return the tenancies, with pseudonyms for forgotten customers, or None without the file. A bad line raises."""
    project, path = daily.project, daily.project.root / TENANCIES_FILE
    if not is_filled(path):
        return None
    lines, customers, passed = read_tenancy_lines(project, path, daily.key_column)
    shown = forgotten(project.store).pseudonyms(customers)
    return Tenancies(
        lines, shown, {name: pc.if_else(pc.equal(shown, customers), x, None) for name, x in passed.items()}
    )


def read_tenancy_lines(project: Project, path: Path, key_column: str) -> Tenancies:
    """Return the lines as they are written, also those of customers who have been forgotten."""
    lines, passed = read_periods(project, path, key_column, also=["customer"])
    customers = passed.pop("customer").fill_null(VACANT)
    for pair in overlapping(lines)[:1].tolist():
        cells = [[key, customer] for key, customer in zip(lines.keys.to_pylist(), customers.to_pylist(), strict=True)]
        first, second = (
            name_line(path, [list(filter(None, row)) for row in cells[: last + 1]]) for last in sorted(pair)
        )
        raise UserError(
            f"{first} and {second} overlap. `to` is a tenancy's last day, so end one before the other begins"
        )
    return Tenancies(lines, customers, {name: cells for name, cells in passed.items() if name not in STAMP_COLUMNS})
