"""Which value of a reading counts, when it has been delivered more than once.

A *log* is readings with a `delivery` column: one row for each delivery of a reading. Later deliveries have numbers
of larger size, and those pulled from a source are negative.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.tables import NO_ROWS, concat, keyed_table, shared_codes, values

_IDENTITY = ("time", "key", "delivery")
_PER_REVISION = 1_000_000  # numbers, so that the files of one commit each get one
_SHARED_NUMBERS = 1 << 20
_EMPTY_LOG = NO_ROWS.append_column("delivery", pa.array([], pa.int64()))


def first_number(revision: int) -> int:
    """The number of the first file that is delivered to the store as it is at this revision."""
    return revision * _PER_REVISION + 1


def reserved_number(revision: int) -> int:
    """The number of a file that begins to be read at a revision made for it alone, whenever it lands."""
    return revision * _PER_REVISION - _PER_REVISION // 2


def pulled_number(revision: int) -> int:
    """The number of a delivery from the source: after every delivery so far, and before any to come."""
    return -(revision + 1) * _PER_REVISION


@dataclass(frozen=True)
class Merged:
    """Both tables are ordered by hour, key and time."""

    current: pa.Table  # one row a reading, numbered with its first delivery
    log: pa.Table | None  # None when it would be the same as `current`
    corrected: int  # readings that have another value than they were stored, or first delivered, with
    overruled: int = 0  # incoming readings with a value that a later delivery has replaced


def is_log(table: pa.Table) -> bool:
    return "delivery" in table.schema.names


def numbered(readings: pa.Table, delivery: int) -> pa.Table:
    """The log of one delivery. The chunks of its new column share their memory."""
    numbers = pa.array(np.full(min(readings.num_rows, _SHARED_NUMBERS), delivery))
    chunks = [numbers[: len(batch)] for batch in readings.to_batches(_SHARED_NUMBERS)]
    return readings.append_column("delivery", pa.chunked_array(chunks, pa.int64()))


def merge(stored: pa.Table, incoming: pa.Table, first_hour: int) -> Merged:
    """Add a log to a log. The later delivery wins, field by field; a missing value replaces nothing."""
    from heat_rollups.core.arrays.loops import order_by_hour_and_key, scatter

    both = concat([_EMPTY_LOG, stored, incoming])
    pieces = both.to_batches()
    codes_by_piece, names = shared_codes([piece["key"] for piece in pieces])
    times = [values(piece, "time") for piece in pieces]
    places, codes, may_tie = order_by_hour_and_key(times, codes_by_piece, first_hour, len(names))
    columns = {
        field.name: scatter([values(piece, field.name) for piece in pieces], places, field.type.to_pandas_dtype())
        for field in both.schema
        if field.name != "key"
    }
    rows = _Log(columns | {"key": codes}, names)
    if not may_tie or len(starts := rows.starts("time", "key")) == len(rows) + 1:
        return Merged(rows.table(), None, 0)
    fresh = np.ones(len(rows), bool)
    fresh[places[: stored.num_rows]] = False
    return _resolve(rows, starts, fresh)


def _resolve(rows: "_Log", starts: np.ndarray, fresh: np.ndarray) -> Merged:
    """Only the readings that have several rows need a closer look. Reading i has rows starts[i]:starts[i + 1]."""
    is_repeated = np.diff(starts) > 1
    repeated = np.flatnonzero(is_repeated)
    theirs, their_starts = aggregates.rows_of_groups(starts, repeated)
    reading = np.repeat(np.arange(len(repeated)), np.diff(their_starts))
    theirs = theirs[np.lexsort((np.abs(rows.columns["delivery"][theirs]), reading))]
    log, fresh = rows.where(theirs), fresh[theirs]
    if (log.columns["delivery"][fresh] < 0).any():
        log, fresh = log.without_echoes(fresh)
    corrected, overruled = log.count_differing(log.first_known(fresh)), log.count_differing(fresh, where_given=True)
    log = log.folded("time", "key", "delivery")
    current = rows.where(starts[:-1]).overwritten(repeated, log.folded("time", "key"))
    if len(log) == len(repeated):
        return Merged(current.table(), None, corrected, overruled)
    sizes = np.ones(len(current), np.int64)
    sizes[repeated] = np.diff(log.starts("time", "key"))
    whole_log = current.where(np.repeat(np.arange(len(current)), sizes)).overwritten(np.repeat(is_repeated, sizes), log)
    return Merged(current.table(), whole_log.table(), corrected, overruled)


@dataclass(frozen=True)
class _Log:
    columns: dict[str, np.ndarray]
    names: pa.Array

    def __len__(self) -> int:
        return len(self.columns["time"])

    @property
    def fields(self) -> list[str]:
        return [name for name in self.columns if name not in _IDENTITY]

    def table(self) -> pa.Table:
        rest = {name: self.columns[name] for name in (*self.fields, "delivery")}
        return keyed_table(self.columns["time"], self.columns["key"], self.names, rest)

    def where(self, keep: np.ndarray) -> "_Log":
        return _Log({name: column[keep] for name, column in self.columns.items()}, self.names)

    def overwritten(self, places: np.ndarray, rows: "_Log") -> "_Log":
        for name, column in self.columns.items():
            column[places] = rows.columns[name]
        return self

    def starts(self, *by: str) -> np.ndarray:
        return aggregates.group_starts(*(self.columns[name] for name in by))

    def folded(self, *by: str) -> "_Log":
        starts = self.starts(*by)
        if len(starts) == len(self) + 1:
            return self
        identity = {name: self.columns[name][starts[:-1]] for name in _IDENTITY}
        return _Log(identity | {name: aggregates.last(self.columns[name], starts) for name in self.fields}, self.names)

    def without_echoes(self, fresh: np.ndarray) -> tuple["_Log", np.ndarray]:
        """Drop what the source only says again, so that re-reading it cannot undo a correction from a file."""
        starts = self.starts("time", "key")
        sizes = np.diff(starts)
        pulled = ~fresh & (self.columns["delivery"] < 0)
        echo = fresh & np.repeat(aggregates.count_true(pulled, starts) > 0, sizes)
        columns = dict(self.columns)
        for name in self.fields:
            said = np.repeat(aggregates.last(np.where(pulled, columns[name], np.nan), starts), sizes)
            columns[name] = np.where(fresh & (columns[name] == said), np.nan, columns[name])
            echo &= np.isnan(columns[name])
        return _Log(columns, self.names).where(~echo), fresh[~echo]

    def first_known(self, fresh: np.ndarray) -> np.ndarray:
        """Marks a reading's stored rows or, if it has none, those of its first delivery."""
        starts, delivery = self.starts("time", "key"), self.columns["delivery"]
        new = np.repeat(aggregates.every(fresh, starts), np.diff(starts))
        return np.where(new, delivery == np.repeat(delivery[starts[:-1]], np.diff(starts)), ~fresh)

    def count_differing(self, chosen: np.ndarray, *, where_given: bool = False) -> int:
        """The readings of which the chosen rows alone say something else than all rows do."""
        starts = self.starts("time", "key")
        differs = np.zeros(len(starts) - 1, bool)
        for name in self.fields:
            overall = aggregates.last(self.columns[name], starts)
            theirs = aggregates.last(np.where(chosen, self.columns[name], np.nan), starts)
            differs |= ~np.isnan(theirs if where_given else overall) & (overall != theirs)
        return int((differs & ~aggregates.every(~chosen, starts)).sum())
