"""This module publishes a step's rows to InfluxDB, without ever touching points that something else wrote.

A point counts as ours if it is, field for field, one that we published or were about to. The step's stored rows hold a
digest of each point last published. Before any write, the new digests go into a note, which the commit removes, so
they are also known after a crash between the two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NoReturn

import numpy as np
import orjson
import pyarrow as pa
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from heat_rollups.config.fields import Model
from heat_rollups.config.influxdb import InfluxTarget
from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.connectors.influxdb.sink import Changes, Fields, InfluxSink, Point, Points
from heat_rollups.core.arrays.tables import KEY_TYPE, concat, values
from heat_rollups.core.time.spans import ALWAYS, Span, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.computed import Batch, Output, Written
from heat_rollups.pipeline.engine.step import NOTHING, Step
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.steps.checks import unfit_days
from heat_rollups.pipeline.steps.publishing.publisher import Publisher
from heat_rollups.store.notes import Note

Digests = dict[tuple[int, str], int]


class PublishSettings(Model):
    target: InfluxTarget
    publish_from: date | None = None


class Claim(Note):
    """This note says from when a target had no foreign points, under the step's name and a hash of the target."""

    kind = "claimed"
    start: int


class Intent(Note):
    """This note lists the points that are about to be written, under the step's name and a hash of them."""

    kind = "publishing"
    times: list[int]
    digests: list[int]

    def outside(self, span: Span) -> "Intent":
        kept = [place for place, time in enumerate(self.times) if not span.start <= time < span.end]
        return Intent(times=[self.times[place] for place in kept], digests=[self.digests[place] for place in kept])


@dataclass(frozen=True, kw_only=True)
class _Publication(Output):
    changes: Changes
    digests: Digests
    earlier_intents: dict[str, Intent]


class PublishStep(Publisher):
    batch_rows = 100_000

    def __init__(self, source: Step, target: InfluxTarget, device_columns: Sequence[str] = ()) -> None:
        connection = source.project.config.influxdb
        assert connection is not None
        self.sink = InfluxSink(InfluxClient(connection), target, source.key_column)
        description = f"The rows of {source.name} as points of {self.sink} in InfluxDB."
        settings = PublishSettings(target=target, publish_from=connection.publish_from)
        super().__init__(source, f"{source.name}_published", description, settings, device_columns)
        self.scope = source.project.published_span()
        self.target = target
        self._claim_address = self.name, xxh3_64_hexdigest(target.model_dump_json().encode())
        # These digests outlast the Intent, which a rival's commit may remove while this batch goes round again.
        self._last_attempt: set[int] = set()

    def unfit(self, span: Span) -> list[tuple[Span, str]]:
        return unfit_days(self.inputs[0], span)

    def compute(self, batch: Batch) -> Output:
        previous = batch.previous()
        span = batch.span.clip(self.scope)
        untouched = previous.filter(values(previous, "time") < span.start)
        if span.empty:
            return Output(untouched)
        wanted = self._points(self.read_source(batch), span)
        erased = forgotten(batch.edit)  # a server that cannot delete keeps their points, zeroed
        found = [
            point
            for point in self.sink.read(span)
            if not erased.covers(point.tags.get(self.sink.key_tag, ""), point.time)
        ]
        intents = self.project.store.every(Intent, self.name)
        ours = self._last_attempt.union(values(previous, "digest").tolist(), *(old.digests for old in intents.values()))
        changes = self.sink.plan(self._require_ours(found, wanted, ours), wanted)
        digests = {place: self._digest(*place, fields) for place, fields in changes.points.items()}
        rows = _as_rows(digests, batch.edges)
        rows = concat([untouched, rows]) if untouched.num_rows else rows
        return _Publication(rows, changes=changes, digests=digests, earlier_intents=intents)

    def write(self, batch: Batch, output: Output) -> Written:
        if isinstance(output, _Publication):
            self._send(batch, output)
        return super().write(batch, output)

    def claimed(self) -> Span:
        """Return the time in which the target was found free of foreign points, and so may hold ours."""
        claim = self.project.store.get(Claim, *self._claim_address)
        return Span(claim.start if claim else ALWAYS.end, ALWAYS.end)

    def require_free(self, checked: Span = NOTHING) -> None:
        """Raise a UserError if the target has points in time that is to be published and is not yet claimed.

        Points far from the first batch count too: other tasks stamp the same energy with another time.
        """
        for unknown in subtract_spans([self.scope], [self.claimed(), checked]):
            instant = self.sink.latest(unknown)
            if instant is not None and instant < self.claimed().start:
                self._refuse(instant)

    def _send(self, batch: Batch, publication: _Publication) -> None:
        span, intents = batch.span.clip(self.scope), publication.earlier_intents
        self._claim(span)
        if publication.changes.keys or publication.changes.lines:
            intents = intents | self._keep_intent(publication.digests)
            self.sink.apply(publication.changes)
        for address, intent in intents.items():
            left = intent.outside(span)
            if not left.times:
                batch.edit.drop(Intent, self.name, address)
            elif left != intent:
                batch.edit.keep(left, self.name, address)

    def _claim(self, checked: Span) -> None:
        if self.scope.start < self.claimed().start:
            self.require_free(checked)
            self.project.store.keep(Claim(start=self.scope.start), *self._claim_address)

    def _keep_intent(self, digests: Digests) -> dict[str, Intent]:
        self._last_attempt = set(digests.values())
        if not digests:
            return {}
        intent = Intent(times=[instant for instant, _ in digests], digests=list(digests.values()))
        address = xxh3_64_hexdigest(orjson.dumps(sorted(intent.digests)))
        self.project.store.keep(intent, self.name, address)
        return {address: intent}

    def _points(self, rows: pa.Table, span: Span) -> Points:
        """Return the rows as points. A missing value is a field left out, and a row without values is no point."""
        names = [name for name in self.published_columns() if name in rows.schema.names]
        points: Points = {}
        for instant, key, *cells in zip(*(rows[name].to_pylist() for name in ("time", "key", *names)), strict=True):
            fields = {name: cell for name, cell in zip(names, cells, strict=True) if _is_value(cell)}
            if fields and instant >= span.start:
                points[instant, key] = fields
        return points

    def _require_ours(self, found: list[Point], wanted: Points, ours: set[int]) -> Points:
        held: Points = {}
        for instant, tags, fields in found:
            place = (instant, tags.get(self.sink.key_tag, ""))
            if len(tags) != 1 or not (wanted.get(place) == fields or self._digest(*place, fields) in ours):
                self._refuse(instant)
            held[place] = fields
        return held

    def _digest(self, instant: int, key: str, fields: Fields) -> int:
        # The server's JSON does not tell 5 from 5.0, nor 0.0 from -0.0.
        plain = {name: value if isinstance(value, str) else value + 0.0 for name, value in fields.items()}
        point = [self.sink.bucket, self.sink.measurement, instant, key, plain]
        return xxh3_64_intdigest(orjson.dumps(point, option=orjson.OPT_SORT_KEYS)) >> 1

    def _refuse(self, instant: int) -> NoReturn:
        latest = self.sink.latest(ALWAYS) or instant
        free_day = self.project.calendar.local(latest).date() + timedelta(days=1)
        raise UserError(
            f"{self.sink} has points that this project did not write, such as one at {self.project.show(instant)}, "
            "so nothing is published over or beside them. For a trial, give `publish` other names. To cut over, stop "
            f"what writes them and set publish_from = {free_day} under [influxdb]; nothing before that day is touched."
        )


def _is_value(cell: object) -> bool:
    return math.isfinite(cell) if isinstance(cell, float) else cell is not None


def _as_rows(digests: Digests, edges: np.ndarray) -> pa.Table:
    partitions = np.searchsorted(edges, [instant for instant, _ in digests], side="right").tolist()
    ordered = sorted((partition, key, instant) for partition, (instant, key) in zip(partitions, digests, strict=True))
    return pa.table(
        {
            "time": pa.array([instant for _, _, instant in ordered], pa.int64()),
            "key": pa.array([key for _, key, _ in ordered], KEY_TYPE),
            "digest": pa.array([digests[instant, key] for _, key, instant in ordered], pa.int64()),
        }
    )


def find_cut_over(publishers: Sequence[PublishStep], bucket: str, measurement: str) -> int:
    """Return the instant from which the points under these names are this project's own, or ALWAYS.end."""
    own = (each for each in publishers if (each.target.bucket, each.target.measurement) == (bucket, measurement))
    return min((each.claimed().start for each in own), default=ALWAYS.end)
