"""This module runs a metric as a step, with or without a state."""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from pydantic import Field

from heat_rollups.config.measurements import Measurement, Validity
from heat_rollups.core.arrays.tables import concat, values
from heat_rollups.core.readings.validity import field_rules
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span, subtract_spans
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.computed import Batch, ComputedStep, Output, Written
from heat_rollups.pipeline.engine.stateful import StatefulStep
from heat_rollups.pipeline.engine.step import Step, Wait
from heat_rollups.pipeline.project.devices import DEVICES_FILE, Devices
from heat_rollups.pipeline.steps.metrics.declare import Definition
from heat_rollups.pipeline.steps.metrics.recipes import MetricRecipes, MetricSettings
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import partitions
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View

_KINDS = {pa.float64(): "numbers", pa.string(): "text", pa.bool_(): "True or False"}


class Returned(Note):
    """This note records the columns that a Python metric has returned. It is kept under the metric's name."""

    kind = "columns"
    kinds: dict[str, str] = Field(default_factory=dict)  # by column
    names: dict[str, list[str]] = Field(default_factory=dict)  # by the hash of a recipe


class MetricStep(ComputedStep):
    settings: MetricSettings

    def __init__(self, name: str, place: str, definition: Definition, source: Step, devices: Devices) -> None:
        self.place, self.definition = place, definition
        declared = definition.declaration
        self.grain = declared.per or source.grain
        if (source.grain, self.grain) == ("day", "hour"):
            raise UserError('daily rows cannot be read by the hour; leave out per="hour"')
        columns = source.columns if declared.columns is None else tuple(dict.fromkeys(declared.columns))
        columns = tuple(column for column in columns if column not in ("time", source.key_column))
        for column in set(columns).difference(source.columns):
            raise UserError(f"{declared.of} has no column `{column}`; it has {', '.join(source.columns)}")
        rules = {} if source.inputs else _validity(source.project.config.measurements[source.measurement])
        settings = MetricSettings(
            kind=definition.kind,
            version=declared.version,
            source=source.name,
            per=self.grain,
            columns=columns,
            options=dict(sorted(declared.options.items())),
            validity={column: rules[column] for column in columns if column in rules},
            where=dict(sorted(declared.where.items())),
            keys=_pick_keys(declared.where, devices, source.key_column) if declared.where else None,
            code=definition.code,
        )
        super().__init__(
            source.project,
            name,
            measurement=source.measurement,
            description=definition.description,
            inputs=[source],
            settings=settings,
        )
        self.chores[name] = self.recipes.keep_first_code

    @cached_property
    def recipes(self) -> MetricRecipes:
        return MetricRecipes(self.project, self.name, self.settings, self.rules_version)

    @property
    def columns(self) -> tuple[str, ...]:
        """Return the columns that the function has given under any recipe that some partition still has."""
        if self.settings.kind != "python":
            return ("value",)
        store = self.project.store
        returned = (store.get(Returned, self.name) or Returned()).names
        in_use = (digest for digest in returned if store.first(self.name, ALWAYS, partitions.c.settings == digest))
        return tuple(dict.fromkeys(name for digest in in_use for name in returned[digest])) or ("value",)

    def compute(self, batch: Batch) -> Output:
        from heat_rollups.pipeline.steps.metrics.call import Caller

        first = self.project.store.first(self.name)
        if first and (first.end - first.start == HOUR) != (self.grain == "hour"):
            raise UserError(f"{self.place} was not built per {self.grain} before; to change that, give it a new name")
        state = None if batch.carry is None else batch.carry["state"][0].as_py()
        caller = Caller(self, self.place, self.definition, batch.settings, state)
        rows = self._join(batch.edit, batch.recipe, caller.run(batch.edit, batch.edges))
        # With the recipe in it, a carry differs where the recipe does, so the next partition is looked at again.
        return Output(rows, pa.table({"settings": [batch.recipe], "state": [caller.state]}) if self.stateful else None)

    def write(self, batch: Batch, output: Output) -> Written:
        self.recipes.keep_pick(batch.edit, batch.recipe)
        return super().write(batch, output)

    def _join(self, edit: Edit, digest: str, pieces: Sequence[pa.Table]) -> pa.Table:
        """Return the calls' rows as one table, and record their columns, each of which must keep its type."""
        if self.settings.kind != "python":
            return concat(pieces)
        noted = edit.get(Returned, self.name) or Returned()
        kinds, names = dict(noted.kinds), dict.fromkeys(noted.names.get(digest, ()))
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
        updated = Returned(kinds=kinds, names=noted.names | {digest: list(names)})
        if updated != noted:
            edit.keep(updated, self.name)
        return concat(filled)


class StatefulMetricStep(MetricStep, StatefulStep):
    """This step runs a metric that takes a `state`, which counts from the project's start and never begins afresh."""

    needs_history = True

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        found, history = super().waits(view, span, foresee=foresee), Span(self.project.lifetime().start, span.end)
        for unbuilt in subtract_spans([history], view.spans(self.name, history)):
            if blocking := super().waits(view, unbuilt):
                first = min(blocking, key=lambda wait: wait.span)
                return [first._replace(onward=True), *(wait for wait in found if wait != first)]
        return found

    def can_resume(self, made_under: str, recipe: str) -> bool:
        """Return whether the recipes agree, since a state made under other settings would put a jump in the rows."""
        return self.recipes.difference(made_under, recipe) is None


def _is_empty(rows: pa.Table, name: str) -> bool:
    return rows[name].type == pa.float64() and bool(np.isnan(values(rows, name)).all())


def _validity(measurement: Measurement) -> dict[str, Validity]:
    """Return, by field, the validity rule of the last counter or gauge that reads it."""
    return {field: _as_in_recipes(rules[-1]) for field, rules in field_rules(measurement).items() if rules}


def _as_in_recipes(rule: Validity) -> Validity:
    """Return a rule with infinity as the top of an open range, so that the hashes of stored recipes still match."""
    valid = (rule.valid[0], math.inf) if rule.valid and rule.valid[1] == sys.float_info.max else rule.valid
    return Validity(valid=valid, missing=rule.missing)


def _pick_keys(where: Mapping[str, Sequence[str]], devices: Devices, key_column: str) -> tuple[str, ...]:
    """Return, sorted, the meters that have one of the wanted values in every attribute."""
    if not devices.keys:
        raise UserError(
            f"`where` needs a {DEVICES_FILE} in the project's folder, with a row for each meter "
            f"and the columns {', '.join(dict.fromkeys([key_column, *where]))}"
        )
    from heat_rollups.connectors.files.columns import match_column

    keys = set(devices.keys)
    for attribute, wanted in where.items():
        if not match_column(devices.table.column_names, attribute):
            columns = list_names(devices.table.column_names)
            raise UserError(f"`where` names `{attribute}`, but the columns of {DEVICES_FILE} are {columns}")
        cells = devices.column(attribute)
        accepted = set(map(_comparable, wanted))
        left = {key for key in keys if key in cells and _comparable(cells[key]) in accepted}
        if not left:
            found = list_names(sorted({str(cells[key]) for key in keys & cells.keys()})) or "empty"
            among = "" if len(keys) == len(devices.keys) else "among the meters that fit the rest of `where`, "
            raise UserError(f"`where` picks no meter: {among}`{attribute}` in {DEVICES_FILE} is {found}")
        keys = left
    return tuple(sorted(keys))


def _comparable(cell: object) -> str:
    """Return a cell in a form in which letter case and outer spaces do not count, and 5 equals 5.0."""
    return str(cell).strip().casefold().removesuffix(".0")
