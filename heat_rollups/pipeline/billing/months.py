"""These steps make assets of the months and the invoices. Neither stores rows: a reader gets those of the export."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import orjson
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from heat_rollups.core.arrays.tables import NO_ROWS, concat
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep, Output
from heat_rollups.pipeline.engine.step import Wait
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import Ledger
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import IS_STALE, Partition, Stale
from heat_rollups.store.view import View

if TYPE_CHECKING:
    from heat_rollups.pipeline.billing.holds import Holds


class _Months(ComputedStep):
    """This step builds a month once all its days are current. The month's hash covers all that its rows depend on."""

    grain = "month"

    def __init__(self, daily: DailyStep, what: str, description: str) -> None:
        name = f"{daily.measurement}_{what}"
        super().__init__(daily.project, name, measurement=daily.measurement, description=description, inputs=[daily])
        self.daily, self._looked_at = daily, -1
        self.chores[name] = self._notice_closes_and_holds

    def export(self, month: Span) -> pa.Table:
        raise NotImplementedError

    def describe(self, view: View, months: Sequence[Span]) -> Iterator[Partition]:
        """Yield the partitions of these months as they should be now."""
        raise NotImplementedError

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        days = self.project.calendar.cover("month", span).clip(Span(self.project.lifetime().start, ALWAYS.end))
        return super().waits(view, days, foresee=foresee)

    def compute(self, batch: Batch) -> Output:
        return Output(NO_ROWS)

    def put(self, batch: Batch, output: Output) -> list[Partition]:
        described = self.describe(batch.edit, [draft.span for draft in batch.drafts])
        return batch.edit.put_described([new._replace(settings=batch.recipe) for new in described], batch.stored)

    def read(self, view: View, chosen: Sequence[Partition], columns: Sequence[str] | None = None) -> pa.Table:
        rows = concat([self.export(month) for month in [each.span for each in chosen] or [Span(0, 0)]])
        return rows.rename_columns({self.key_column: "key"}).set_column(0, "time", rows["time"].cast(pa.int64()))

    def _notice_closes_and_holds(self) -> None:
        """Mark published months stale when a close or a hold has changed their rows without changing their days."""
        store = self.project.store
        if not self.dependants or store.read_only or self._looked_at == (revision := store.revision()):
            return
        stored = store.partitions(self.name, ALWAYS, ~IS_STALE)
        now = self.describe(store, [month.span for month in stored])
        if changed := [old.span for old, new in zip(stored, now, strict=True) if old.hash != new.hash]:
            store.change(partial(Edit.mark_stale, step=self.name, spans=changed, reason=Stale.INPUT))
        self._looked_at = revision


class MonthlyStep(_Months):
    def __init__(self, daily: DailyStep) -> None:
        super().__init__(daily, "monthly", "One row is one meter's local month, as on the statement.")

    @property
    def columns(self) -> tuple[str, ...]:
        from heat_rollups.pipeline.billing.statement import statement_columns

        return tuple(statement_columns(self.daily.columns, self.daily.tier.counters, monthly=True))

    def export(self, month: Span) -> pa.Table:
        from heat_rollups.pipeline.billing.statement import statement

        return statement(self.daily, month)

    def describe(self, view: View, months: Sequence[Span]) -> Iterator[Partition]:
        billing = self._billing(view, months) if self.dependants and months else {}
        for month in months:
            days = view.partitions(self.daily.name, month)
            basis, meters = ([day.hash for day in days], billing.get(month)), max((x.rows for x in days), default=0)
            summary = orjson.dumps(self._totals(days) | {"meters": meters}).decode()
            digest = xxh3_64_hexdigest(repr(basis).encode())
            yield Partition(self.name, *month, month.end, digest, rows=meters, summary=summary)

    def _totals(self, days: Sequence[Partition]) -> dict[str, float]:
        summaries = [orjson.loads(day.summary) for day in days]
        names = dict.fromkeys(name for summary in summaries for name in summary)
        added = (name for name in names if name not in ("coverage", "meters", "meters_not_final", "rows"))
        return {name: sum(summary.get(name) or 0 for summary in summaries) for name in added}

    def _billing(self, view: View, months: Sequence[Span]) -> dict[Span, object]:
        """Return for each month what its statement depends on beside its days."""
        from heat_rollups.pipeline.billing.holds import Holds

        ledger, table = Ledger(view, self.daily), Holds(self.daily)
        prints = {
            month: (closed.number, closed.level_with, ledger.fingerprint(month))
            for month, closed in ledger.closed.items()
        }
        latest = max(ledger.closed, default=ALWAYS)
        return {
            month: (
                prints if month.start == latest.end else prints.get(month),
                len(prints) * (month in prints),
                _troubles(table, month),
            )
            for month in months
        }


def _troubles(table: "Holds", month: Span) -> object:
    held = [(hold.key, hold.reason, hold.since) for hold in table.rows if not hold.span.clip(month).empty]
    lacking = []
    for counter in table.daily.tier.counters:
        for lines, share in ((table.unread(counter), 1), table.survey.shortfalls(counter)):
            inside = lines._replace(start=lines.start.clip(*month), end=lines.end.clip(*month))
            lacking.append(float(np.nansum(share * table.survey.expected(inside, counter))))
    return held, lacking


class InvoicesStep(_Months):
    def __init__(self, daily: DailyStep) -> None:
        super().__init__(daily, "invoices", "One row is a line of an invoice. A month has none until it is closed.")

    @property
    def columns(self) -> tuple[str, ...]:
        from heat_rollups.pipeline.billing.invoices import invoice_columns

        return tuple(invoice_columns(self.daily))

    def export(self, month: Span) -> pa.Table:
        from heat_rollups.pipeline.billing.invoices import invoices

        return invoices(self.daily, month)

    def describe(self, view: View, months: Sequence[Span]) -> Iterator[Partition]:
        from heat_rollups.pipeline.billing.books import book_names

        closed = Ledger(view, self.daily).closed
        for month in months:
            book = [part for name in book_names(self.daily) for part in view.partitions(name, month)]
            rows = book[0].rows if book else int(month in closed)
            digest = xxh3_64_hexdigest(repr((month in closed, [part.hash for part in book])).encode())
            yield Partition(
                self.name, *month, month.end, digest, rows=rows, summary=orjson.dumps({"rows": rows}).decode()
            )
