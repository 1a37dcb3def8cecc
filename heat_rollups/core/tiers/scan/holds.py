"""Under `weight = "time"` a gauge's value holds until the next, also across hours without a reading."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.tables import key_codes, shared_names, values
from heat_rollups.core.counters.records import SPAN, Form
from heat_rollups.core.counters.spans import as_table
from heat_rollups.core.time.spans import HOUR

_LAST = np.dtype([("hour", "<i8"), ("value", "<f8")])


class Held(NamedTuple):
    mean: np.ndarray  # for each row, with the value before it holding until its first reading
    spans: pa.Table  # the whole hours between rows, with the value as `shown`
    carry: pa.Table


def gauge_ends(time: np.ndarray, numbers: np.ndarray, starts: np.ndarray, hours: np.ndarray) -> dict[str, np.ndarray]:
    """Return each hour's first and last value, and the share of the hour that passes before the first."""
    first_at = time[aggregates.first_index(~np.isnan(numbers), starts)]
    first, last = aggregates.first(numbers, starts), aggregates.last(numbers, starts)
    return {"first": first, "last": last, "before": np.where(np.isnan(first), 0, (first_at - hours) / HOUR)}


def hold(rows: pa.Table, gauge: str, carry: pa.Table) -> Held:
    """Let each of a gauge's values hold until the next.

    `rows` are the scan's, with the columns of `gauge_ends`. The carry has each meter's last hour and value.
    """
    codes, names = key_codes(rows)
    keys, (places, carried_places) = shared_names([names, carry["key"].combine_chunks()])
    carried = np.frombuffer(b"".join(carry["state"].to_pylist()), _LAST)
    own = np.flatnonzero(~np.isnan(values(rows, f"{gauge}_first")))
    meter = np.append(carried_places, places[codes[own]])
    order = np.argsort(meter, kind="stable")
    meter, row = meter[order], np.append(np.full(len(carried), -1), own)[order]
    hour = np.append(carried["hour"], values(rows, "time")[own])[order]
    last = np.append(carried["value"], values(rows, f"{gauge}_last")[own])[order]

    follows = np.flatnonzero(meter[1:] == meter[:-1]) + 1
    mean, (first, before) = (
        values(rows, f"{gauge}_mean").copy(),
        (values(rows, f"{gauge}_{x}") for x in ("first", "before")),
    )
    mean[row[follows]] += (last[follows - 1] - first[row[follows]]) * before[row[follows]]

    skips = follows[hour[follows] - hour[follows - 1] > HOUR]
    spans = np.zeros(len(skips), SPAN)
    spans["start"], spans["end"], spans["shown"] = hour[skips - 1] + HOUR, hour[skips], last[skips - 1]
    spans["form"] = Form.LINE
    table = as_table(spans["start"], meter[skips], keys, spans)

    latest = aggregates.group_starts(meter)[1:] - 1
    states = [np.array(each, _LAST).tobytes() for each in zip(hour[latest], last[latest], strict=True)]
    return Held(
        mean, table, pa.table({"key": pc.take(keys, meter[latest]), "state": pa.array(states, pa.large_binary())})
    )
