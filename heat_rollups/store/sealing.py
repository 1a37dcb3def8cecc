"""This module drops old rows for good. What was built from them is *sealed*: it cannot be rebuilt, so it stays."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import NO_ROWS, row_edges
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import partitions
from heat_rollups.store.view import Seals


def seal(edit: Edit, *, sealed: Mapping[str, int], expired: Mapping[str, int]) -> None:
    """Move forward the times before which these steps are sealed or expired. No limit ever moves back."""

    def later(old: Mapping[str, int], new: Mapping[str, int]) -> dict[str, int]:
        return {name: max(each.get(name, ALWAYS.start) for each in (old, new)) for name in {*old, *new}}

    old = edit.get(Seals) or Seals()
    edit.keep(Seals(sealed=later(old.sealed, sealed), expired=later(old.expired, expired)))


def drop_rows(edit: Edit, step: str, before: int, kept: pa.Table = NO_ROWS) -> None:
    """Empty the step's partitions that end by `before`, apart from the rows `kept`. Their figures for the UI stay."""
    filled = edit.partitions(step, Span(ALWAYS.start, before), partitions.c.file.is_not(None))
    if not filled:
        return
    edges = row_edges(kept, np.array([part.start for part in filled] + [filled[-1].end]))
    emptied = edit.write_rows(filled, kept, edges, {})
    edit.put(new._replace(told=old.told) for new, old in zip(emptied, filled, strict=True))

    # A file is deleted only once no partition uses it, so later ones that share a file with these get their own.
    files = {part.file for part in filled}
    later = [part for part in edit.partitions(step, Span(before, ALWAYS.end)) if part.file in files]
    for _, of_file in groupby(later, lambda part: part.file):
        users = list(of_file)
        edges = np.cumsum([0] + [part.rows for part in users])
        edit.write(users, edit.read(users), edges, {part.start: part for part in users}, afresh=True)
