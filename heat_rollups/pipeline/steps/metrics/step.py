"""A metric as a step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field, JsonValue

from heat_rollups.config.fields import Model
from heat_rollups.config.measurements import CascadeMeasurement, Measurement, Validity
from heat_rollups.config.metrics import Where
from heat_rollups.core.arrays.tables import concat, values
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.plan import affordable_end
from heat_rollups.pipeline.engine.step import Batch, Output, Step, hash_settings
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.devices import Devices
from heat_rollups.pipeline.steps.metrics.declare import Definition
from heat_rollups.pipeline.steps.metrics.where import pick_keys
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import partitions

_KINDS = {pa.float64(): "numbers", pa.string(): "text", pa.bool_(): "True or False"}


class MetricSettings(Model):
    kind: str
    version: int
    source: str
    per: str
    columns: tuple[str, ...]
    options: dict[str, JsonValue] = Field(default_factory=dict)
    validity: dict[str, Validity] = Field(default_factory=dict)
    where: Where = Field(default_factory=dict)
    keys: tuple[str, ...] | None = None


class MetricStep(Step):
    settings: MetricSettings

    def __init__(self, name: str, place: str, definition: Definition, source: Step, devices: Devices) -> None:
        self.place, self.definition = place, definition
        declared = definition.declaration
        self.grain = declared.per or source.grain
        self.stateful = self.needs_history = definition.stateful
        if (source.grain, self.grain) == ("day", "hour"):
            raise UserError('daily rows cannot be read by the hour; leave out per="hour"')
        columns = source.columns if declared.columns is None else tuple(dict.fromkeys(declared.columns))
        columns = tuple(column for column in columns if column not in ("time", source.key_column))
        for column in set(columns).difference(source.columns):
            raise UserError(f"{declared.of} has no column `{column}`; it has {', '.join(source.columns)}")
        rules = _validity(source.config) if isinstance(source, RawStep) else {}
        settings = MetricSettings(
            kind=definition.kind,
            version=declared.version,
            source=source.name,
            per=self.grain,
            columns=columns,
            options=dict(sorted(declared.options.items())),
            validity={column: rules[column] for column in columns if column in rules},
            where=dict(sorted(declared.where.items())),
            keys=pick_keys(declared.where, devices, source.key_column) if declared.where else None,
        )
        super().__init__(
            source.project,
            name,
            measurement=source.measurement,
            description=definition.description,
            inputs=[source],
            settings=settings,
        )
        self._columns_note = f"columns/{name}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that the function has returned, under settings that some partition still has."""
        if self.settings.kind != "python":
            return ("value",)
        store = self.project.store
        returned = store.note(self._columns_note, {}).get("names", {})
        in_use = (digest for digest in returned if store.first(self.name, ALWAYS, partitions.c.settings == digest))
        return tuple(dict.fromkeys(name for digest in in_use for name in returned[digest])) or ("value",)

    def can_repeat(self, settings: MetricSettings) -> bool:
        code = {"kind", "version", "source", "per"}
        same_options = settings.kind != "python" or settings.options.keys() == self.settings.options.keys()
        return same_options and settings.model_dump(include=code) == self.settings.model_dump(include=code)

    def adopted(self) -> list[str]:
        # A change to devices.csv is new data, as a late reading is, and no change to the metric.
        picks = self.project.store.note(self._picks_note(self.settings), []) if self.settings.where else []
        return [digest for digest in picks if digest != self.settings_hash]

    def compute(self, batch: Batch) -> Output:
        from heat_rollups.pipeline.steps.metrics.call import Caller

        first = self.project.store.first(self.name)
        if first and (first.end - first.start == HOUR) != (self.grain == "hour"):
            raise UserError(f"{self.place} was not built per {self.grain} before; to change that, give it a new name")
        digest = hash_settings(batch.settings)
        if batch.settings.where and digest not in (picks := batch.edit.note(self._picks_note(batch.settings), [])):
            batch.edit.set_note(self._picks_note(batch.settings), [*picks, digest])
        carry = batch.carry
        foreign = carry is not None and carry["settings"][0].as_py() != digest
        caller = Caller(self, batch.settings, None if carry is None or foreign else carry["state"][0].as_py())
        if foreign:
            for edges in self._history(batch.span.start):
                caller.run(batch.edit, edges)
        rows = self._join(batch.edit, digest, caller.run(batch.edit, batch.edges))
        return Output(rows, pa.table({"settings": [digest], "state": [caller.state]}) if self.stateful else None)

    def _picks_note(self, settings: MetricSettings) -> str:
        """The note that lists the hashes of all settings which differ from these in their keys alone."""
        return f"picks/{self.name}/{hash_settings(settings.model_copy(update={'keys': None}))}"

    def _history(self, end: int) -> list[np.ndarray]:
        """The edges of the batches before `end`. A state made under other settings would put a step in the rows."""
        batches, start = [], self.project.lifetime().start
        while start < end:
            reached = affordable_end(self, Span(start, end))
            batches.append(self.project.calendar.edges(self.grain, Span(start, reached)))
            start = reached
        return batches

    def _join(self, edit: Edit, digest: str, pieces: Sequence[pa.Table]) -> pa.Table:
        """The calls' rows as one table. Notes their columns, each of which must keep its type."""
        if self.settings.kind != "python":
            return concat(pieces)
        noted: dict[str, Any] = edit.note(self._columns_note, {"kinds": {}, "names": {}})
        kinds, names = dict(noted["kinds"]), dict.fromkeys(noted["names"].get(digest, ()))
        filled = []
        for piece in pieces:
            names |= dict.fromkeys(piece.column_names[2:])
            # A column without any value says nothing about its type.
            empty = [name for name in piece.column_names[2:] if _is_empty(piece, name)]
            filled.append(piece.drop_columns(empty))
            for field in list(filled[-1].schema)[2:]:
                if kinds.setdefault(field.name, _KINDS[field.type]) != _KINDS[field.type]:
                    raise UserError(
                        f"{self.place} returned {_KINDS[field.type]} in `{field.name}`, which has held "
                        f"{kinds[field.name]}; keep to one type, or give the column a new name"
                    )
        updated = {"kinds": kinds, "names": noted["names"] | {digest: list(names)}}
        if updated != noted:
            edit.set_note(self._columns_note, updated)
        return concat(filled)


def _is_empty(rows: pa.Table, name: str) -> bool:
    return rows[name].type == pa.float64() and bool(np.isnan(values(rows, name)).all())


def _validity(measurement: Measurement) -> dict[str, Validity]:
    """By field, which of its values count as missing."""
    if not isinstance(measurement, CascadeMeasurement):
        return {name: Validity(valid=field.valid, missing=field.missing) for name, field in measurement.fields.items()}
    rules = {}
    for counter in measurement.counters.values():
        low, high = counter.valid or (0, math.inf)
        rules[counter.field] = Validity(valid=(max(low, 0), max(high, 0)), missing=counter.missing)
    return rules | {
        gauge.field: Validity(valid=gauge.valid, missing=gauge.missing) for gauge in measurement.gauges.values()
    }
