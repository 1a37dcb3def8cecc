"""This module joins the small files that building an hour at a time leaves, so that reading a year opens few."""

from contextlib import suppress
from functools import partial
from itertools import groupby

import numpy as np

from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.store.edit import Edit, file_runs
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_STALE, Partition
from heat_rollups.store.store import Store

_WORTH_JOINING = 20  # files


def compact(store: Store, before: int) -> None:
    """Join the small files of the partitions that begin before `before`. No row changes, so nothing goes stale."""
    for step in store.step_names():
        stored = [part for part in store.partitions(step, Span(ALWAYS.start, before), ~IS_STALE) if part.rows]
        # Partitions built under the same settings have the same columns.
        for _, alike in groupby(stored, lambda part: part.settings):
            for run in file_runs(list(alike)):
                if len({part.file for part in run}) >= _WORTH_JOINING:
                    with suppress(CorruptFile):  # reading it has marked it for repair
                        store.change(partial(_join, run))


def _join(run: list[Partition], edit: Edit) -> None:
    now = edit.partitions(run[0].step, Span(run[0].start, run[-1].end), ~IS_STALE)
    joined = [part for part in now if part.rows and part.settings == run[0].settings]
    rows, edges = edit.read(joined), np.cumsum([0] + [part.rows for part in joined])
    # A new file gets a new checksum, so only rows that are still as they were written may go into it.
    if edit.hasher.stretches(rows, edges) == [part.hash for part in joined]:
        edit.write(joined, rows, edges, {part.start: part for part in joined}, afresh=True)
