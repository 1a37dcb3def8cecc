"""This module offers one measurement of a bucket as a `Source` of readings."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import xxhash

from heat_rollups.config.influxdb import InfluxConnection
from heat_rollups.connectors.influxdb import catalog
from heat_rollups.connectors.influxdb.client import InfluxClient, in_pieces
from heat_rollups.connectors.influxdb.responses import Numbers, join_numbers
from heat_rollups.connectors.influxdb.syntax import during, identifier, timestamp
from heat_rollups.core.readings.plausibility import LONG_GAP, LONGEST_HISTORY, Stretch, first_believed
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError

_ROWS_PER_QUERY = 2_000_000

_log = logging.getLogger(__name__)

_MOST_COUNTED = 100_000


class _LastHashed(threading.local):
    """This keeps a thread's last hashed answer, since a pull reads each span right after its fingerprints."""

    span: Span | None = None
    answer: Numbers | None = None

    def take(self, span: Span) -> Numbers | None:
        answer, self.answer = self.answer, None
        return answer if span == self.span else None


class InfluxSource:
    """This source reads `fields` and `optional_fields` alike, but expects only the former. Threads may share it."""

    def __init__(
        self,
        connection: InfluxConnection,
        bucket: str,
        measurement: str,
        key_tag: str,
        fields: Sequence[str],
        optional_fields: Sequence[str] = (),
    ) -> None:
        self.client = InfluxClient(connection)
        self.bucket = bucket
        self.measurement = measurement
        self.key_tag = key_tag
        self.fields = list(fields)
        self._columns = list(dict.fromkeys([*fields, *optional_fields]))
        self._hours_per_query = 1
        self._last_hashed = _LastHashed()

    def __str__(self) -> str:
        return f"measurement {self.measurement!r} in bucket {self.bucket!r}"

    def read(self, span: Span) -> pa.Table:
        answer = self._last_hashed.take(span) or self._readings(span)
        if all(np.isnan(values).all() for values in answer.values[: len(self.fields)]):
            self.check_names()
        codes: dict[str, int] = {}
        chunk_codes = [codes.setdefault(key, len(codes)) for key in self._keys(answer)]
        keys = np.repeat(np.array(chunk_codes, np.int32), answer.lengths)
        times, values = answer.times, answer.values
        if len({tuple(tags.items()) for tags in answer.tags}) > len(codes):
            keys, times, values = self._join_series(answer, keys)
        key_column = pa.DictionaryArray.from_arrays(keys, pa.array(list(codes), pa.string()))
        return pa.table([times, key_column, *values], names=["time", "key", *self._columns])

    def fingerprints(self, span: Span) -> dict[int, str]:
        """Hash each hour's readings themselves, since no figure that the server can compute shows every change."""
        found: dict[int, str] = {}
        start = span.start
        while start < span.end:
            piece = Span(start, min(start + self._hours_per_query * HOUR, span.end))
            answer = self._readings(piece)
            found |= _hash_hours(answer, start)
            hours = (piece.end - piece.start) // HOUR
            self._hours_per_query = max(1, hours * _ROWS_PER_QUERY // max(len(answer.times), 1))
            self._last_hashed.span, self._last_hashed.answer = piece, answer
            start = piece.end
        return found

    def retention(self) -> int | None:
        return catalog.retention(self.client, self.bucket)

    def earliest(self) -> int | None:
        self.check_names()
        beginning = _find_beginning(self._times, time.time_ns() - LONGEST_HISTORY)
        if beginning.stray is not None:
            _log.warning(
                "Left out the stray readings of %s from %s, which a wrong clock seems to have dated years back. "
                "If they are right, set `start` to their day.",
                self,
                timestamp(beginning.stray),
            )
        return beginning.reading

    def check_names(self, every_field: bool = False) -> bool:
        """Raise `UserError` if a name is mistyped, which InfluxDB answers as if there were no readings.

        Return False if the bucket is empty, as a new or wholly expired one is, so that there is no telling.
        """
        catalog.require_bucket(self.client, self.bucket)
        measurements = catalog.measurements(self.client, self.bucket)
        if not measurements:
            return False
        if self.measurement not in measurements:
            raise UserError(f"InfluxDB has no {self}. It has: {list_names(measurements)}.")
        tags = catalog.tag_names(self.client, self.bucket, self.measurement)
        if tags is None:
            return False
        if self.key_tag not in tags:
            raise UserError(f"{self} has no tag {self.key_tag!r}. Set key to one of: {list_names(tags)}.")
        fields = catalog.field_types(self.client, self.bucket, self.measurement)
        missing = [name for name in self.fields if name not in fields]
        if missing and (every_field or missing == self.fields):
            raise UserError(f"{self} has no field {list_names(missing)}. It has: {list_names(fields)}.")
        return True

    def _readings(self, span: Span) -> Numbers:
        return join_numbers(list(in_pieces(span, self._selector(self._columns, "GROUP BY *"))))

    def _times(self, span: Span, limit: int, *, backwards: bool = False) -> list[int]:
        ask = self._selector(self.fields, f"ORDER BY time {'DESC' if backwards else 'ASC'} LIMIT {limit}")
        answers = in_pieces(span, ask, backwards=backwards)
        return list(islice((instant for answer in answers for instant in answer.times.tolist()), limit))

    def _selector(self, names: list[str], clauses: str) -> Callable[[Span], Numbers]:
        """Return a function that asks for these fields in a span, one column each, whatever their shards' types."""
        types = catalog.field_types(self.client, self.bucket, self.measurement)
        if types.keys().isdisjoint(self.fields):
            self.check_names()
        casts = [_casts(types.get(name, set())) for name in names]
        columns = [f"{identifier(name)}::{cast}" for name, some in zip(names, casts, strict=True) for cast in some]
        select = f"SELECT {', '.join(columns)} FROM {self.client.path(self.bucket, self.measurement)}"

        def ask(span: Span) -> Numbers:
            answer = self.client.query_numbers(self.bucket, f"{select} WHERE {during(span)} {clauses}", len(columns))
            typed = iter(answer.values)
            return answer._replace(values=[reduce(np.fmax, [next(typed) for _ in some]) for some in casts])

        return ask

    def _keys(self, answer: Numbers) -> list[str]:
        """Return the key of each chunk, and refuse a chunk that has none."""
        for chunk, tags in enumerate(answer.tags):
            if self.key_tag not in tags:
                self.check_names()
                raise UserError(
                    f"{self} has a point at {timestamp(answer.times[sum(answer.lengths[:chunk])])} without the tag "
                    f"{self.key_tag!r} ({_describe(tags)}), so its meter is unknown. Delete that point."
                )
        return [tags[self.key_tag] for tags in answer.tags]

    def _join_series(self, answer: Numbers, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Return one row per meter and time, where further tags spread a meter over several series."""
        order = np.lexsort((answer.times, keys))
        keys, times = keys[order], answer.times[order]
        opens = np.r_[True, (keys[1:] != keys[:-1]) | (times[1:] != times[:-1])]
        starts = np.flatnonzero(opens)
        joined = []
        for name, column in zip(self._columns, answer.values, strict=True):
            values = column[order]
            clashes = np.flatnonzero(np.add.reduceat(~np.isnan(values), starts, dtype=np.int64) > 1)
            if len(clashes) and name in self.fields:
                rows = order[(np.cumsum(opens) == clashes[0] + 1) & ~np.isnan(values)]
                first, second = np.searchsorted(np.cumsum(answer.lengths), rows[:2], side="right")
                raise UserError(
                    f"two series of {self} both hold {name!r} for one meter at {timestamp(answer.times[rows[0]])}: "
                    f"{_describe(answer.tags[first])} and {_describe(answer.tags[second])}. "
                    "Delete the wrong one, or set key to a tag that tells them apart."
                )
            joined.append(np.fmax.reduceat(values, starts))
        return keys[starts], times[starts], joined


def _casts(types: set[str]) -> list[str]:
    """Return the casts to select a field by. A cast is null in shards of another type, unless both are numbers."""
    if len(types) < 2:
        return ["field"]
    return sorted({kind if kind in ("string", "boolean") else "float" for kind in types})


def _hash_hours(answer: Numbers, edge: int) -> dict[int, str]:
    """Return each hour's hash, which does not depend on the answer's other hours. `edge` is the start of any hour."""
    if not answer.tags:
        return {}
    names = np.array([xxhash.xxh3_64_intdigest(repr(sorted(tags.items())).encode()) for tags in answer.tags], np.uint64)
    series = np.repeat(names, answer.lengths)
    hours = answer.times - (answer.times - edge) % HOUR
    order = np.lexsort((answer.times, series, hours))
    # JSON's -0 is decoded with its sign or without, by what else the answer holds.
    values = [(column + 0.0).view(np.uint64) for column in answer.values]
    rows = np.column_stack([series, answer.times.view(np.uint64), *values])[order]
    starts, firsts = np.unique(hours[order], return_index=True)
    return {
        start: xxhash.xxh3_64_hexdigest(part.tobytes())
        for start, part in zip(starts.tolist(), np.split(rows, firsts[1:]), strict=True)
    }


def _describe(tags: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in tags.items()) or "no tags"


class ListTimes(Protocol):
    def __call__(self, span: Span, limit: int, *, backwards: bool = False) -> list[int]:
        """Return the times of the first readings in `span`, or of the last ones."""


class Beginning(NamedTuple):
    reading: int | None  # the first that is believed
    stray: int | None  # the first of all, if that is not believed


def _find_beginning(times: ListTimes, oldest: int) -> Beginning:
    """Find the first believable reading. Stretches that end before `oldest` are strays even if nothing follows them."""
    spans = list(_without_long_gaps(times))
    recent = [span for span in spans if span.end > oldest]
    first = recent[0].start if recent else None
    if len(recent) > 1:
        first = first_believed(_counted(times, recent), oldest) or first
    return Beginning(first, spans[0].start if spans and spans[0].start != first else None)


def _without_long_gaps(times: ListTimes) -> Iterator[Span]:
    # Without a lower bound, some versions leave out everything before 1970, and so should we.
    end = 0
    while first := times(Span(end, ALWAYS.end), 1):
        end = first[0] + 1
        while last := times(Span(end, min(end - 1 + LONG_GAP, ALWAYS.end)), 1, backwards=True):
            end = last[0] + 1
        yield Span(first[0], end)


def _counted(times: ListTimes, spans: list[Span]) -> list[Stretch]:
    """Count the readings in each span. The last is counted only far enough to see whether it outnumbers the others."""
    counts = [len(times(span, _MOST_COUNTED)) for span in spans[:-1]]
    counts.append(len(times(spans[-1], sum(counts) + 1)))
    return [Stretch(span.start, span.end - 1, count) for span, count in zip(spans, counts, strict=True)]
