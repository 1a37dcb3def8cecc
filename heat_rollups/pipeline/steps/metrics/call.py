"""This module calls a metric's function on consecutive partitions, and packs its state."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heat_rollups.core.arrays.tables import NO_ROWS, concat, key_codes, row_edges, values, with_keys
from heat_rollups.core.readings.corrections import correct_readings
from heat_rollups.core.readings.validity import valid_only
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import adopted_corrections
from heat_rollups.pipeline.steps.metrics.declare import Definition
from heat_rollups.pipeline.steps.metrics.discover import describe_error
from heat_rollups.pipeline.steps.metrics.recipes import MetricSettings
from heat_rollups.pipeline.steps.metrics.results import as_rows
from heat_rollups.store.view import View

_FRAME, _SERIES, _UNNAMED_SERIES, _JSON = b"F", b"S", b"U", b"J"
_NO_STATE = _JSON + b"null"


class Caller:
    """A caller keeps a metric's state between calls, packed each time, so a backfill sees what a schedule sees."""

    def __init__(
        self, step: Step, place: str, definition: Definition, settings: MetricSettings, state: bytes | None
    ) -> None:
        """Load the metric's function. `place` names the metric in error messages."""
        self.place = place
        self.step, self.settings, self.state = step, settings, state or _NO_STATE
        self.many = definition.declaration.many
        self.time_type = pd.DatetimeTZDtype("ns", step.project.calendar.zone)
        with self._users_code("could not be loaded"):
            self.function = definition.load()
            self.wants_edges = "edges" in inspect.signature(self.function).parameters

    def run(self, view: View, edges: np.ndarray) -> list[pa.Table]:
        """Call the function on the partitions between these edges, and return the rows of each call."""
        settings, span = self.settings, Span(int(edges[0]), int(edges[-1]))
        table = self.step.inputs[0].read(
            view, view.partitions(settings.source, span), ["time", "key", *settings.columns]
        )
        table = table if settings.keys is None else with_keys(table, settings.keys)
        table = self._corrected(view, table)
        frame, rows = self._as_frame(table), row_edges(table, edges)
        calls = [(0, len(edges) - 1)] if self.many else pairwise(range(len(edges)))
        return [
            self._call(frame.iloc[rows[first] : rows[end]].reset_index(drop=True), edges[first : end + 1])
            for first, end in calls
            if rows[end] > rows[first] or self.state != _NO_STATE
        ] or [NO_ROWS]

    def _call(self, rows: pd.DataFrame, edges: np.ndarray) -> pa.Table:
        step = self.step
        arguments: dict[str, Any] = dict(self.settings.model_dump(include={"options"})["options"])
        if step.stateful:
            arguments["state"] = unpack(self.state)
        if self.wants_edges:
            arguments["edges"] = pd.DatetimeIndex(edges, dtype=self.time_type, copy=True)
        failed = f"failed on {step.project.show_span(Span(int(edges[0]), int(edges[-1])))}"
        with self._users_code(failed):
            result = self.function(rows, **arguments)
        try:
            if step.stateful:
                if not (isinstance(result, tuple) and len(result) == 2):
                    raise UserError("it takes a `state`, so it must return two things: `return frame, state`")
                result, self.state = result[0], pack(result[1])
            return as_rows(result, step.key_column, edges, step.project.show, many=self.many)
        except UserError as error:
            raise UserError(f"{self.place} {failed}: {error}") from None

    def _corrected(self, view: View, table: pa.Table) -> pa.Table:
        """Return the input with the corrections applied if it is raw, since readings are stored as they came."""
        corrections = adopted_corrections(view, self.step.measurement) if not self.step.inputs[0].inputs else []
        if not corrections:
            return table
        return concat([pa.table(correct_readings(piece, corrections)) for piece in table.to_batches() if len(piece)])

    def _as_frame(self, table: pa.Table) -> pd.DataFrame:
        codes, names = key_codes(table)
        keys = pd.Categorical.from_codes(codes, pd.Index(names.to_pylist(), dtype=str), validate=False)
        columns = {
            "time": pd.DatetimeIndex(values(table, "time"), dtype=self.time_type, copy=False),
            self.step.key_column: keys if self.many else keys.categories.take(codes),
        }
        tier = self.step.inputs[0].settings
        whole: dict[str, type] = {}
        if isinstance(tier, TierColumns):
            whole = {"final": bool, "reading_count": int} | {gauge.count: int for gauge in tier.gauges.values()}
        for name in self.settings.columns:
            numbers = values(table, name)
            if name in self.settings.validity:
                numbers = valid_only(numbers, self.settings.validity[name])
            columns[name] = np.nan_to_num(numbers).astype(whole[name]) if name in whole else numbers
        return pd.DataFrame(columns, copy=False)

    @contextmanager
    def _users_code(self, failed: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = describe_error(error, self.step.project.root)
            # Where no line of the project is to blame, as with a wrong parameter, the declaration's line stands in.
            subject = f"metric `{self.step.name}`" if ", line " in cause.partition(":")[0] else self.place
            raise UserError(f"{subject} {failed}: {cause}") from error


def pack(state: Any) -> bytes:
    try:
        if isinstance(state, pd.Series):
            if state.name is None:
                return _UNNAMED_SERIES + _pack_frame(state.to_frame("value"))
            return _SERIES + _pack_frame(state.to_frame())
        if isinstance(state, pd.DataFrame):
            return _FRAME + _pack_frame(state)
        return _JSON + json.dumps(state, sort_keys=True, default=_plain).encode()
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(
            f"its state cannot be stored ({error}); keep a DataFrame, a Series, or dicts and lists of numbers and text"
        ) from None


def unpack(packed: bytes) -> Any:
    kind, content = packed[:1], packed[1:]
    if kind == _JSON:
        return json.loads(content)
    frame = pa.ipc.open_stream(content).read_pandas(use_threads=False)
    if kind == _FRAME:
        return frame
    return frame.iloc[:, 0].rename(None) if kind == _UNNAMED_SERIES else frame.iloc[:, 0]


def _pack_frame(frame: pd.DataFrame) -> bytes:
    table = pa.Table.from_pandas(frame, nthreads=1)
    # Unused categories, chunks and the bytes around a slice all depend on where a batch was cut.
    fields = [
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in table.schema
    ]
    if fields != list(table.schema):
        return _pack_frame(table.cast(pa.schema(fields, table.schema.metadata)).to_pandas())
    table = table.take(np.arange(table.num_rows)).combine_chunks()
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _plain(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise TypeError(f"it holds a {type(value).__name__}")
