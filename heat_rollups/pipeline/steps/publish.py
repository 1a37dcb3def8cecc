"""Publishing a step's rows to InfluxDB, without ever touching points that something else wrote.

A point counts as ours if it is, field for field, one that we published or were about to. The step's stored rows hold a
digest of each point last published. Before any write, the new digests go into a note, which the commit removes, so
they are also known after a crash between the two.
"""

import math
from datetime import date, timedelta
from typing import NoReturn

import numpy as np
import orjson
import pyarrow as pa
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from heat_rollups.config.fields import Model
from heat_rollups.config.influxdb import InfluxTarget
from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.connectors.influxdb.sink import Fields, InfluxSink, Point, Points
from heat_rollups.core.arrays.tables import KEY_TYPE, concat, values
from heat_rollups.core.time.spans import ALWAYS, Span, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.step import Batch, Output, Step
from heat_rollups.pipeline.steps.checks import unfit_days
from heat_rollups.store.edit import Conflict
from heat_rollups.store.view import View

Digests = dict[tuple[int, str], int]


class PublishSettings(Model):
    target: InfluxTarget
    publish_from: date | None = None


class PublishStep(Step):
    """Always publishes under today's settings, so that no repair writes to a place that the user has left."""

    publishes = True
    batch_rows = 100_000

    def __init__(self, source: Step, target: InfluxTarget) -> None:
        project, connection = source.project, source.project.config.influxdb
        assert connection is not None
        self.sink = InfluxSink(InfluxClient(connection), target, source.key_column)
        super().__init__(
            project,
            f"{source.name}_published",
            measurement=source.measurement,
            description=f"The rows of {source.name} as points of {self.sink} in InfluxDB.",
            inputs=[source],
            settings=PublishSettings(target=target, publish_from=connection.publish_from),
        )
        self.grain = source.grain
        self.target = target
        self.scope = project.published_span()
        self._claim_note = f"claimed/{self.name}/{xxh3_64_hexdigest(target.model_dump_json().encode())}"
        self._intent_notes = f"publishing/{self.name}/"
        # Outlasts the note, which a rival's commit may remove while this batch goes round again.
        self._last_attempt: set[int] = set()

    def compute(self, batch: Batch) -> Output:
        previous = batch.previous()
        span = batch.span.clip(self.scope)
        untouched = previous.filter(values(previous, "time") < span.start)
        if span.empty:
            return Output(untouched)
        self._withhold_unfit(span)
        wanted = self._points(batch.read(self.inputs[0]), span)
        found = self.sink.read(span)
        intents = self.project.store.notes(self._intent_notes)
        ours = self._last_attempt.union(
            values(previous, "digest").tolist(), (digest for intent in intents.values() for _, digest in intent)
        )
        changes = self.sink.plan(self._require_ours(found, wanted, ours), wanted)
        self._claim(span)

        digests = {place: self._digest(*place, fields) for place, fields in changes.points.items()}
        if changes.keys or changes.lines:
            intents |= self._note_intent(digests)
            self.sink.apply(changes)
        for name, intent in intents.items():
            elsewhere = [entry for entry in intent if not span.start <= entry[0] < span.end]
            if len(elsewhere) < len(intent):
                batch.edit.set_note(name, elsewhere or None)
        rows = _as_rows(digests, batch.edges)
        return Output(concat([untouched, rows]) if untouched.num_rows else rows)

    def unfit_inputs(self, view: View, span: Span) -> list[tuple[Span, str]]:
        """`compute` checks each batch and records the days that fail, so only those are checked again here."""
        failed = failures.failing_spans(view, self, span)
        return [unfit for days in failed for unfit in unfit_days(self.inputs[0], days)]

    def claimed(self) -> Span:
        """The time in which the target has been found free, and so may hold our points."""
        return Span(self.project.store.note(self._claim_note, ALWAYS.end), ALWAYS.end)

    def require_free(self, checked: Span = Span(0, 0)) -> None:  # noqa: B008
        """Raises if the target has points in time that is to be published and is not yet claimed.

        Points far from the first batch count too: other tasks stamp the same energy with another time.
        """
        for unknown in subtract_spans([self.scope], [self.claimed(), checked]):
            instant = self.sink.latest(unknown)
            if instant is not None and instant < self.claimed().start:
                self._refuse(instant)

    def _withhold_unfit(self, span: Span) -> None:
        if unfit := unfit_days(self.inputs[0], span):
            for day, why in unfit:
                failures.record(self, day, UserError(f"not published, since {why}"))
            raise Conflict  # the batch is planned again, and now the gate holds those days back

    def _claim(self, checked: Span) -> None:
        if self.scope.start < self.claimed().start:
            self.require_free(checked)
            self.project.store.set_note(self._claim_note, self.scope.start)

    def _note_intent(self, digests: Digests) -> dict[str, list[tuple[int, int]]]:
        intent = [(instant, digest) for (instant, _), digest in digests.items()]
        name = self._intent_notes + xxh3_64_hexdigest(orjson.dumps(sorted(intent)))
        self._last_attempt = set(digests.values())
        if not intent:
            return {}
        self.project.store.set_note(name, intent)
        return {name: intent}

    def _points(self, rows: pa.Table, span: Span) -> Points:
        """A missing value is a field left out, and a row without values is no point."""
        names = [name for name in self.inputs[0].columns if name in rows.schema.names]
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
