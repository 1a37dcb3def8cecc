"""This module publishes to one measurement of a bucket: it reads the points there, and makes them the wanted ones."""

import time
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

from heat_rollups.config.influxdb import InfluxTarget
from heat_rollups.connectors.influxdb import catalog
from heat_rollups.connectors.influxdb.client import InfluxClient, in_pieces
from heat_rollups.connectors.influxdb.responses import SeriesChunk
from heat_rollups.connectors.influxdb.syntax import (
    during,
    escape_measurement,
    escape_name,
    identifier,
    literal,
    timestamp,
)
from heat_rollups.core.time.spans import MINUTE, Span
from heat_rollups.errors import UserError

Value = float | int | bool | str
Fields = dict[str, Value]
Points = dict[tuple[int, str], Fields]  # by time and key

WITHDRAWN = "withdrawn"
_BLANKS: Fields = {"float": 0.0, "integer": 0, "boolean": False, "string": ""}
_KEYS_PER_DELETE = 200

_escape = lru_cache(maxsize=65_536)(escape_name)


class Point(NamedTuple):
    time: int
    tags: dict[str, str]
    fields: Fields


class Changes(NamedTuple):
    """`keys` are deleted throughout `span`, then `lines` are written, and after that the server holds `points`."""

    keys: list[str]
    span: Span
    lines: list[str]
    points: Points


class InfluxSink:
    def __init__(self, client: InfluxClient, target: InfluxTarget, key_tag: str) -> None:
        self.client = client
        self.bucket = target.bucket
        self.measurement = target.measurement
        self.key_tag = key_tag

    def __str__(self) -> str:
        return f"measurement {self.measurement!r} in bucket {self.bucket!r}"

    def read(self, span: Span) -> list[Point]:
        """Return every point in `span`, whoever wrote it."""
        return self._read(span, "GROUP BY *")

    def _read(self, span: Span, clauses: str) -> list[Point]:
        answers = in_pieces(span, lambda piece: self._select(self.bucket, piece, clauses))
        return [
            Point(
                row[0], tags, {name: cell for name, cell in zip(columns[1:], row[1:], strict=True) if cell is not None}
            )
            for tags, columns, rows in chain.from_iterable(answers)
            for row in rows
        ]

    def latest(self, span: Span, bucket: str | None = None) -> int | None:
        """Return the time of the last point in `span`, here or in the same measurement of another bucket."""
        last_point = partial(self._select, bucket or self.bucket, clauses="ORDER BY time DESC LIMIT 1")
        answers = in_pieces(span, last_point, backwards=True)
        return next((row[0] for series in chain.from_iterable(answers) for row in series.rows), None)

    def _select(self, bucket: str, span: Span, clauses: str) -> list[SeriesChunk]:
        path = self.client.path(bucket, self.measurement)
        return self.client.query(bucket, f"SELECT * FROM {path} WHERE {during(span)} {clauses}")

    def plan(self, held: Points, wanted: Points) -> Changes:
        """Return the changes that turn `held`, which is all that the server has in some span, into `wanted`."""
        retention = catalog.retention(self.client, self.bucket)
        oldest_kept = time.time_ns() - retention + MINUTE if retention else None

        def writable(instant: int) -> bool:
            return oldest_kept is None or instant >= oldest_kept

        # Writing a point only adds and replaces fields, so one that loses a field has to be deleted first.
        doomed = [
            place
            for place, fields in held.items()
            if fields.keys() - wanted.get(place, {}).keys() or (not writable(place[0]) and fields != wanted[place])
        ]
        times = [instant for instant, _ in doomed]
        span = Span(min(times), max(times) + 1) if doomed else Span(0, 0)
        keys = {key for _, key in doomed}
        if doomed and not self._can_delete(span):
            wanted, keys = wanted | self._withdraw(doomed, held, wanted), set()
        left = {
            place: fields
            for place, fields in held.items()
            if place[1] not in keys or not span.start <= place[0] < span.end
        }
        written = {
            place: fields for place, fields in wanted.items() if writable(place[0]) and left.get(place) != fields
        }
        return Changes(sorted(keys), span, self._lines(written), left | written)

    def apply(self, changes: Changes) -> None:
        for start in range(0, len(changes.keys), _KEYS_PER_DELETE):
            self._delete(changes.keys[start : start + _KEYS_PER_DELETE], changes.span)
        self.client.write(self.bucket, changes.lines)

    def erase(self, key: str, span: Span) -> bool:
        """Delete one key's points. Where nothing can be deleted they are zeroed instead, and this returns False."""
        chosen = f"AND {identifier(self.key_tag)} = {literal(key)} GROUP BY *"
        held = {(point.time, key): point.fields for point in self._read(span, chosen)} if not span.empty else {}
        changes = self.plan(held, {})
        self.apply(changes)
        return not changes.points

    def _delete(self, keys: list[str], span: Span) -> None:
        chosen = " OR ".join(f"{identifier(self.key_tag)} = {literal(key)}" for key in keys)
        policy = self.client.locate(self.bucket).get("rp")
        # DELETE takes a retention policy only from 2.9 on. Without one, 1.x deletes in all and 2.x in the default.
        takes_policy = self.client.product.release >= (2, 9)
        if policy and self.client.major == 2 and not takes_policy:
            self._delete_by_predicate(policy, keys, span)
        else:
            path = self.client.path(self.bucket, self.measurement) if takes_policy else identifier(self.measurement)
            self.client.execute(self.bucket, f"DELETE FROM {path} WHERE {during(span)} AND ({chosen})")
        if self._select(self.bucket, span, f"AND ({chosen}) LIMIT 1"):
            raise UserError(f"InfluxDB was told to delete outdated points of {self}, but still has them; see its log")

    def _delete_by_predicate(self, policy: str, keys: list[str], span: Span) -> None:
        """Delete through the API of 2.x. Its predicates have no OR, so each key takes a request."""
        mapping = catalog.mapping(self.client, self.bucket, policy)
        place = {name: mapping[name] for name in ("orgID", "bucketID")}
        times = {"start": timestamp(span.start), "stop": timestamp(span.end - 1)}
        for key in keys:
            predicate = f"_measurement={identifier(self.measurement)} AND {identifier(self.key_tag)}={identifier(key)}"
            self.client.call("POST", "/api/v2/delete", place, times | {"predicate": predicate})

    def _can_delete(self, span: Span) -> bool:
        if self.client.major != 1:
            # InfluxDB Cloud deletes some time later, and could then take the rewritten points too.
            return self.client.major == 2 and not self.client.product.hosted
        # On 1.x a DELETE reaches into every retention policy of the database.
        database = self.client.locate(self.bucket)["db"]
        own = catalog.require_bucket(self.client, self.bucket)["name"]
        others = [row["name"] for row in catalog.policies(self.client, database) if row["name"] != own]
        return all(self.latest(span, f"{database}/{policy}") is None for policy in others)

    def _withdraw(self, places: Iterable[tuple[int, str]], held: Points, wanted: Points) -> Points:
        """Return points that stand in for a delete: fields that should go are zeroed, and listed in `withdrawn`."""
        types = catalog.field_types(self.client, self.bucket, self.measurement)
        points = {}
        for place in places:
            kept = wanted.get(place, {})
            gone = sorted(held[place].keys() - kept.keys() - {WITHDRAWN})
            points[place] = kept | {name: _BLANKS[min(types[name])] for name in gone} | {WITHDRAWN: ",".join(gone)}
        return points

    def _lines(self, points: Points) -> list[str]:
        series = f"{escape_measurement(self.measurement)},{_escape(self.key_tag)}="
        return [f"{series}{_escape(key)} {_field_set(fields)} {instant}" for (instant, key), fields in points.items()]


def _field_set(fields: Fields) -> str:
    return ",".join([f"{_escape(name)}={_format(value)}" for name, value in fields.items()])


def _format(value: Value) -> str:
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"{value}i" if type(value) is int else repr(value)
