"""This module logs changes to figures that had already been written, in the same commit as the change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import align, concat, row_edges, spread, values
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.computed import Batch
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import Partition, Stale

COLUMNS = ("column", "old", "new", "was_final", "restated_at", "cause")
CAUSE_UNKNOWN = "not recorded"  # by formats 1 and 2
_CAUSES = {
    Stale.INPUT: "late or corrected readings or corrections",
    Stale.SETTINGS: "changed settings",
    Stale.RULES: "new rules",
}


def log_name(step: Step) -> str:
    return f"{step.name}.restatements"


def log_restatements(step: Step, batch: Batch, rows: pa.Table, changed: Sequence[Partition]) -> None:
    """Log how the `changed` days differ from before. Filling a day that has never had rows restates nothing."""
    edit, name = batch.edit, log_name(step)
    logs = {log.start: log for log in edit.partitions(name, batch.span)}
    had_rows = {old.start for old in batch.stored.values() if old.rows}
    days = [day for day in changed if day.start in had_rows or day.start in logs]
    if not days:
        return
    previous = batch.previous()
    if had_rows and not previous.num_rows:  # their file is corrupt, so there is nothing to compare with
        return
    starts = [day.start for day in days]
    before, after = (table.filter(np.isin(values(table, "time"), starts)) for table in (previous, rows))
    entries = differences(before, after, [name for name in step.columns if name != "final"])
    entries = entries.append_column("restated_at", pa.array(np.full(entries.num_rows, step.project.clock())))
    causes = pa.array([_CAUSES[batch.cause(day)] for day in days])
    entries = entries.append_column("cause", causes.take(np.searchsorted(starts, values(entries, "time"))))

    stored = {start: logs[start] for start in starts if start in logs}
    try:
        log = concat([edit.read(list(stored.values())), entries])
    except CorruptFile as error:
        raise UserError(f"{error}. It holds restatements, which cannot be rebuilt; restore it from a backup") from None
    log = log.take(np.argsort(values(log, "time"), kind="stable"))
    drafts = [Partition(name, day.start, day.end, day.end) for day in days]
    edit.write(drafts, log, row_edges(log, np.array([*starts, days[-1].end])), stored)


def differences(before: pa.Table, after: pa.Table, columns: Sequence[str]) -> pa.Table:
    pairs, (old_places, new_places) = align(before, after)
    size = pairs.num_rows
    old = np.column_stack([spread(values(before, name), old_places, size) for name in columns])
    new = np.column_stack([spread(values(after, name), new_places, size) for name in columns])
    row, column = np.nonzero((old != new) & ~(np.isnan(old) & np.isnan(new)))
    was_final = spread(values(before, "final") == 1, old_places, size, False)
    entries = pairs.take(row).append_column("column", pa.array(columns, pa.string()).take(column))
    for name, entry in (("old", old[row, column]), ("new", new[row, column]), ("was_final", was_final[row])):
        entries = entries.append_column(name, pa.array(entry))
    return entries
