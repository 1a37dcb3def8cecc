"""This module decides which value of a reading counts, when it has been delivered more than once.

A *log* is readings with a `delivery` column: one row for each delivery of a reading. Later deliveries have numbers
of larger size, and those pulled from a source are negative.

Field by field, the value that counts is the latest valid one that was *news*:

- from a file, a value that the reading has not had before, so that an old export cannot revert a correction;
- from a file that *insists* (`ingest --again`), any value;
- from a source, any value other than the valid one that the source gave last.

An interval's quantity and length are one value. An invalid value is kept only while the reading has no valid one.
All this follows from the log alone, so taking a delivery's rows out of it gives what would have been without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.arrays.tables import NO_ROWS, concat, keyed_table, shared_codes, values
from heat_rollups.core.readings.intervals import interval_pairs
from heat_rollups.core.readings.validity import FieldRules, valid_for_any

_IDENTITY = ("time", "key", "delivery")
# A revision's numbers come in quarters. Files in the first and third insist, as all did in store formats 1 and 2.
FILES_PER_COMMIT = 249_999
_QUARTER = FILES_PER_COMMIT + 1
_PER_REVISION = 4 * _QUARTER
_SHARED_NUMBERS = 1 << 20
_EMPTY_LOG = NO_ROWS.append_column("delivery", pa.array([], pa.int64()))


def first_number(revision: int, *, insists: bool) -> int:
    """Return the number of the first file that is delivered to the store as it is at this revision."""
    return revision * _PER_REVISION + (0 if insists else _QUARTER) + 1


def reserved_number(revision: int) -> int:
    """Return the number of a file that begins to be read at a revision made for it alone. It does not insist."""
    return revision * _PER_REVISION - _QUARTER


def pulled_number(revision: int) -> int:
    """Return the number of a delivery from the source, which sorts after all so far and before any to come."""
    return -(revision + 1) * _PER_REVISION


@dataclass(frozen=True)
class Merged:
    """This is the result of a merge. `current` and `log` are ordered by hour, key and time."""

    current: pa.Table  # one row a reading, numbered with its first delivery
    log: pa.Table | None = None  # None when it would be the same as `current`
    corrected: int = 0  # readings that have another value than they were stored, or first delivered, with
    kept_out: int = 0  # incoming readings with a valid value that has been replaced before
    # Where rows of one incoming delivery disagree: `time`, `key`, the `field`, and its `lowest` and `highest` value.
    conflicts: Sequence[pa.Table] = ()


def is_log(table: pa.Table) -> bool:
    return "delivery" in table.schema.names


def is_pulled(log: pa.Table) -> np.ndarray:
    return values(log, "delivery") < 0


def numbered(readings: pa.Table, delivery: int) -> pa.Table:
    """Return the readings as the log of one delivery. The chunks of the new column share their memory."""
    numbers = pa.array(np.full(min(readings.num_rows, _SHARED_NUMBERS), delivery))
    chunks = [numbers[: len(batch)] for batch in readings.to_batches(_SHARED_NUMBERS)]
    return readings.append_column("delivery", pa.chunked_array(chunks, pa.int64()))


def is_echo(stored: pa.Table, incoming: pa.Table) -> bool:
    """Return whether a source gives exactly the readings it gave before. Hashing tells that sooner than merging."""
    if stored.num_rows != incoming.num_rows or not stored.num_rows:
        return False
    are_pulled = is_pulled(stored).all() and is_pulled(incoming).all()
    return (
        bool(are_pulled) and len({RowHasher().whole(log.drop_columns("delivery")) for log in (stored, incoming)}) == 1
    )


def merge(stored: pa.Table, incoming: pa.Table, first_hour: int, rules: FieldRules) -> Merged:
    """Merge an incoming log into a stored one, and work out which values count."""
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
    rows = _Log(columns | {"key": codes}, names, rules)
    if not may_tie or len(starts := rows.starts("time", "key")) == len(rows) + 1:
        return Merged(rows.table())
    fresh = np.ones(len(rows), bool)
    fresh[places[: stored.num_rows]] = False
    return _resolve(rows, starts, fresh)


def _resolve(rows: "_Log", starts: np.ndarray, fresh: np.ndarray) -> Merged:
    """Find the values that count for readings with several rows. Reading i has rows starts[i]:starts[i + 1]."""
    is_repeated = np.diff(starts) > 1
    repeated = np.flatnonzero(is_repeated)
    theirs, their_starts = aggregates.rows_of_groups(starts, repeated)
    reading = np.repeat(np.arange(len(repeated)), np.diff(their_starts))
    theirs = theirs[np.lexsort((np.abs(rows.columns["delivery"][theirs]), reading))]
    log, fresh = rows.where(theirs), fresh[theirs]
    if (log.columns["delivery"][fresh] < 0).any():
        log, fresh = log.without_echoes(fresh)
    conflicts, offered = log.where(fresh).conflicts(), log.latest_valid(fresh)
    before = log.where(log.first_known(fresh)).once_per_delivery().winners()
    log = log.once_per_delivery()
    after = log.winners()
    corrected, kept_out = after.count_other_than(before), offered.count_other_than(after)
    current = rows.where(starts[:-1]).overwritten(repeated, after)
    if len(log) == len(repeated):
        return Merged(current.table(), None, corrected, kept_out, conflicts)
    sizes = np.ones(len(current), np.int64)
    sizes[repeated] = np.diff(log.starts("time", "key"))
    whole_log = current.where(np.repeat(np.arange(len(current)), sizes)).overwritten(np.repeat(is_repeated, sizes), log)
    return Merged(current.table(), whole_log.table(), corrected, kept_out, conflicts)


@dataclass(frozen=True)
class _Log:
    columns: dict[str, np.ndarray]
    names: pa.Array
    rules: FieldRules

    def __len__(self) -> int:
        return len(self.columns["time"])

    @property
    def fields(self) -> list[str]:
        return [name for name in self.columns if name not in _IDENTITY]

    def table(self) -> pa.Table:
        rest = {name: self.columns[name] for name in (*self.fields, "delivery")}
        return keyed_table(self.columns["time"], self.columns["key"], self.names, rest)

    def where(self, keep: np.ndarray) -> "_Log":
        return replace(self, columns={name: column[keep] for name, column in self.columns.items()})

    def overwritten(self, places: np.ndarray, rows: "_Log") -> "_Log":
        for name, column in self.columns.items():
            column[places] = rows.columns[name]
        return self

    def starts(self, *by: str) -> np.ndarray:
        return aggregates.group_starts(*(self.columns[name] for name in by))

    def valid(self, field: str) -> np.ndarray:
        return valid_for_any(self.columns[field], self.rules.get(field, ()))

    def once_per_delivery(self) -> "_Log":
        """Return one row for each delivery of a reading, with the last valid values among its rows."""
        starts = self.starts(*_IDENTITY)
        if len(starts) == len(self) + 1:
            return self
        return self._one_row_each(starts, {name: self.valid(name) for name in self.fields})

    def winners(self) -> "_Log":
        """Return one row for each reading, with the values that count. No delivery may have a reading twice."""
        starts, delivery = self.starts("time", "key"), self.columns["delivery"]
        pairs = interval_pairs(self.fields).values()
        alone = [name for name in self.fields if not any(name in pair for pair in pairs)]
        news = {name: _news(self.valid(name), delivery, starts) for name in alone}
        for pair in pairs:
            used, seconds = map(self.valid, pair)
            numbers = np.unique(np.nan_to_num(used) + 1j * np.nan_to_num(seconds), return_inverse=True)[1]
            is_old = np.isnan(_news(np.where(np.isnan(used), np.nan, numbers), delivery, starts))
            news |= {name: np.where(is_old, np.nan, self.columns[name]) for name in pair}
        return self._one_row_each(starts, news)

    def latest_valid(self, chosen: np.ndarray) -> "_Log":
        """Return one row for each reading, with the last valid values among the chosen rows."""
        fields = {name: np.where(chosen, self.valid(name), np.nan) for name in self.fields}
        return replace(self, columns=self.columns | fields)._one_row_each(self.starts("time", "key"), fields)

    def conflicts(self) -> list[pa.Table]:
        starts, found = self.starts(*_IDENTITY), []
        for name in self.rules.keys() & self.fields if len(starts) <= len(self) else ():
            lowest, highest = aggregates.minimum(self.valid(name), starts), aggregates.maximum(self.valid(name), starts)
            if (differ := lowest < highest).any():
                rows = starts[:-1][differ]
                about = {"field": pa.repeat(name, len(rows)), "lowest": lowest[differ], "highest": highest[differ]}
                found.append(keyed_table(self.columns["time"][rows], self.columns["key"][rows], self.names, about))
        return found

    def without_echoes(self, fresh: np.ndarray) -> tuple["_Log", np.ndarray]:
        """Drop what the source only says again, so that re-reading it does not make the log grow."""
        starts = self.starts("time", "key")
        sizes = np.diff(starts)
        pulled = ~fresh & (self.columns["delivery"] < 0)
        echo = fresh & np.repeat(aggregates.count_true(pulled, starts) > 0, sizes)
        columns = dict(self.columns)
        for name in self.fields:
            said = np.repeat(aggregates.last(np.where(pulled, columns[name], np.nan), starts), sizes)
            columns[name] = np.where(fresh & (columns[name] == said), np.nan, columns[name])
            echo &= np.isnan(columns[name])
        return replace(self, columns=columns).where(~echo), fresh[~echo]

    def first_known(self, fresh: np.ndarray) -> np.ndarray:
        """Mark a reading's stored rows or, if it has none, those of its first delivery."""
        starts, delivery = self.starts("time", "key"), self.columns["delivery"]
        new = np.repeat(aggregates.every(fresh, starts), np.diff(starts))
        return np.where(new, delivery == np.repeat(delivery[starts[:-1]], np.diff(starts)), ~fresh)

    def count_other_than(self, other: "_Log") -> int:
        """Count the rows that have a value which the same row of `other` does not."""
        differs = np.zeros(len(self), bool)
        for name in self.fields:
            differs |= ~np.isnan(self.columns[name]) & (self.columns[name] != other.columns[name])
        return int(differs.sum())

    def _one_row_each(self, starts: np.ndarray, preferred: dict[str, np.ndarray]) -> "_Log":
        """Return a row for each group, with its last preferred value or, failing that, its last value."""
        columns = {name: self.columns[name][starts[:-1]] for name in _IDENTITY}
        for name, column in preferred.items():
            last = aggregates.last(column, starts)
            missing = np.isnan(last)
            columns[name] = (
                np.where(missing, aggregates.last(self.columns[name], starts), last) if missing.any() else last
            )
        return replace(self, columns=columns)


def _news(valid: np.ndarray, delivery: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the values, with NaN for those that were no news. A reading with only one value is left as it is."""
    contested = np.flatnonzero(aggregates.minimum(valid, starts) < aggregates.maximum(valid, starts))
    if not len(contested):
        return valid
    rows, their_starts = aggregates.rows_of_groups(starts, contested)
    reading, given = np.repeat(contested, np.diff(their_starts)), ~np.isnan(valid[rows])
    rows, reading = rows[given], reading[given]
    value, pulled = valid[rows], delivery[rows] < 0

    by_value = np.lexsort((value, reading))
    is_news = ~pulled & (delivery[rows] // _QUARTER % 2 == 0)
    is_news[by_value[aggregates.group_starts(reading[by_value], value[by_value])[:-1]]] = True
    is_news[np.flatnonzero(pulled)[aggregates.group_starts(reading[pulled], value[pulled])[:-1]]] = True
    news = valid.copy()
    news[rows[~is_news]] = np.nan
    return news
