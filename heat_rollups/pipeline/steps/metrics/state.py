"""A metric's state as bytes. Equal states give equal bytes, which is what lets a replay stop."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heat_rollups.errors import UserError

_FRAME, _SERIES, _UNNAMED_SERIES, _JSON = b"F", b"S", b"U", b"J"
NO_STATE = _JSON + b"null"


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
