"""The meter events that the hourly tier holds."""

from collections.abc import Sequence

import orjson
import pyarrow as pa

from heat_rollups.core.arrays.tables import texts
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.pipeline.engine.stored import presented, stored_pieces
from heat_rollups.pipeline.steps.cascade import HourlyStep

_EVENT_COLUMNS = pa.schema(
    {"time": pa.int64(), "key": pa.string(), "kind": pa.string(), "counter": pa.string()}
    | dict.fromkeys(("before", "after", "counted"), pa.float64())
)


def events(hourly: HourlyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> pa.Table:
    found = []
    columns = {counter: f"{counter}_events" for counter in hourly.tier.counters}
    for piece in stored_pieces(hourly, span, keys, list(columns.values())):
        for counter, column in columns.items():
            eventful = piece.filter(texts(piece, column).is_valid())
            for key, text in zip(eventful["key"].to_pylist(), texts(eventful, column).to_pylist(), strict=True):
                found += [event | {"key": key, "counter": counter} for event in orjson.loads(text)]
    table = pa.Table.from_pylist(found, _EVENT_COLUMNS).sort_by([("time", "ascending"), ("key", "ascending")])
    return presented(hourly, table, _EVENT_COLUMNS.names[2:])
