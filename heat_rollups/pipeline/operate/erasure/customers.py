"""This module takes a customer's name and other cells of tenancies.csv out of the invoices. The figures stay."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import texts
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.books import PASSED, book_names
from heat_rollups.pipeline.billing.months import InvoicesStep
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.erasure.elsewhere import erase_from_journal
from heat_rollups.pipeline.operate.erasure.mentions import Mentions
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.erasing import delete_unused


def count_lines(project: Pipeline, customer: str) -> int:
    """Return how many lines of the invoices name this customer."""
    store = project.store
    pieces = (piece for name in _names(project) for piece in store.scan(name, columns=["customer"]))
    return sum(pc.sum(pc.equal(texts(piece, "customer"), customer)).as_py() or 0 for piece in pieces)


def forget_customer(project: Pipeline, customer: str) -> tuple[str, dict[str, UserError]]:
    """Return the pseudonym that stands for the customer from now on, and what could not be published again."""
    pseudonym = project.store.change(partial(_rename, project, customer))
    delete_unused(project.store, lambda edit: None)
    erase_from_journal(project, partial(_is_about, Mentions(customer)))
    steps = [step for invoices in project.graph.of_kind(InvoicesStep) for step in (invoices, *invoices.dependants)]
    return pseudonym, catch_up(steps)


def _is_about(customer: Mentions, entry: dict[str, Any]) -> bool:
    """Whether an entry of the desk's journal names the customer, as a move does."""
    cells = (cell for change in entry.get("changes", ()) for row in change.values() for cell in row.values())
    return any(map(customer.found_in, [entry["what"], entry.get("why", ""), *cells]))


def _names(project: Pipeline) -> list[str]:
    return [book_names(daily)[0] for daily in project.graph.of_kind(DailyStep)]


def _rename(project: Pipeline, customer: str, edit: Edit) -> str:
    erased = forgotten(edit).salted()
    edit.keep(erased.model_copy(update={"customers": tuple({*erased.customers, erased.hash(customer)})}))
    for stored in (part for name in _names(project) for part in edit.partitions(name)):
        lines = edit.read([stored])
        if pc.any(is_theirs := pc.equal(texts(lines, "customer"), customer)).as_py():
            passed = dict.fromkeys(name for name in lines.column_names if name.startswith(PASSED))
            cells = {**passed, "customer": erased.pseudonym(customer)}
            changed = {
                name: pc.if_else(is_theirs, pa.scalar(cell, pa.string()), texts(lines, name))
                for name, cell in cells.items()
            }
            lines = pa.table({name: lines[name] for name in lines.column_names} | changed)
            edit.write([stored], lines, np.array([0, lines.num_rows]), {stored.start: stored}, afresh=True)
    return erased.pseudonym(customer)
