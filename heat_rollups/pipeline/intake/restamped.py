"""Readings whose time has been mended at the source, which would otherwise stay stored under both times."""

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import align, extent, texts, values
from heat_rollups.core.time.spans import HOUR


def without_restamped(log: pa.Table, at_source: pa.Table, fields: list[str], edge: int) -> pa.Table:
    """Drops a pulled reading that the source has lost, if one with its meter, hour and values has newly appeared.

    `edge` is the start of any hour. Where several readings look alike, none is dropped.
    """
    held, time = extent(log), values(at_source, "time")
    start, end = held.start - (held.start - edge) % HOUR, held.end + (edge - held.end) % HOUR
    at_source = at_source.filter((time >= start) & (time < end))  # a match lies in one of the log's hours
    _, (stored, present) = align(log, at_source)
    pulled = values(log, "delivery") < 0
    gone, new = pulled & ~np.isin(stored, present), ~np.isin(present, stored)
    if not (gone.any() and new.any()):
        return log

    def looks(readings: pa.Table) -> pa.Table:
        numbers = {f"field {name}": np.nan_to_num(values(readings, name), nan=np.inf) for name in fields}
        return pa.table({"key": texts(readings, "key"), "hour": (values(readings, "time") - edge) // HOUR, **numbers})

    old, mended = looks(log.filter(gone)).append_column("reading", [stored[gone]]), looks(at_source.filter(new))
    alike = mended.column_names
    matches = (
        old.join(mended, alike, join_type="inner").group_by(alike).aggregate([("reading", "min"), ([], "count_all")])
    )
    moved = values(matches, "reading_min")[values(matches, "count_all") == 1]
    return log.filter(~(pulled & np.isin(stored, moved)))
