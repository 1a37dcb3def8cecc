"""One measurement of a bucket as a place to publish to: reading its points, and making them equal to others."""

import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from heat_rollups.config.influxdb import InfluxTarget
from heat_rollups.connectors.influxdb import catalog
from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.connectors.influxdb.syntax import during, escape_measurement, escape_name, identifier, literal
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
        """Every point, whoever wrote it."""
        statement = f"SELECT * FROM {self.client.path(self.bucket, self.measurement)} WHERE {during(span)} GROUP BY *"
        return [
            Point(
                row[0], tags, {name: cell for name, cell in zip(columns[1:], row[1:], strict=True) if cell is not None}
            )
            for tags, columns, rows in self.client.query(self.bucket, statement)
            for row in rows
        ]

    def latest(self, span: Span, bucket: str | None = None) -> int | None:
        """The time of the last point in `span`, here or in the same measurement of another bucket."""
        bucket = bucket or self.bucket
        path = self.client.path(bucket, self.measurement)
        answer = self.client.query(bucket, f"SELECT * FROM {path} WHERE {during(span)} ORDER BY time DESC LIMIT 1")
        return next((row[0] for series in answer for row in series.rows), None)

    def plan(self, held: Points, wanted: Points) -> Changes:
        """How to get from `held`, which is all that the server has in some span, to `wanted`. Changes nothing."""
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

    def _delete(self, keys: list[str], span: Span) -> None:
        chosen = " OR ".join(f"{identifier(self.key_tag)} = {literal(key)}" for key in keys)
        where = f"WHERE {during(span)} AND ({chosen})"
        path = self.client.path(self.bucket, self.measurement)
        # 1.x refuses a retention policy here.
        self.client.execute(
            self.bucket, f"DELETE FROM {identifier(self.measurement) if self.client.major == 1 else path} {where}"
        )
        if self.client.query(self.bucket, f"SELECT * FROM {path} {where} LIMIT 1"):
            raise UserError(f"InfluxDB was told to delete outdated points of {self}, but still has them; see its log")

    def _can_delete(self, span: Span) -> bool:
        if self.client.major != 1:
            return self.client.major == 2
        # On 1.x a DELETE reaches into every retention policy of the database.
        database = self.client.locate(self.bucket)["db"]
        own = catalog.require_bucket(self.client, self.bucket)["name"]
        others = [row["name"] for row in catalog.policies(self.client, database) if row["name"] != own]
        return all(self.latest(span, f"{database}/{policy}") is None for policy in others)

    def _withdraw(self, places: Iterable[tuple[int, str]], held: Points, wanted: Points) -> Points:
        """Where nothing can be deleted, the fields that should go are zeroed, and named in a field of their own."""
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
