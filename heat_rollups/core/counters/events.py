"""Meter events as JSON, on the row of the hour in which their reading was taken."""

from collections import defaultdict

import numpy as np
import orjson
import pyarrow as pa

from heat_rollups.core.counters.records import EVENT_NAMES
from heat_rollups.core.time.spans import HOUR


def describe_events(points: np.ndarray, points_of: np.ndarray, first_hour: np.ndarray, rows_of: np.ndarray) -> pa.Array:
    """For each row a JSON list of its events, or null. Meter m's rows are consecutive hours from first_hour[m]."""
    at = np.flatnonzero(points["event"])
    meter = np.searchsorted(points_of, at, side="right") - 1
    wanted = points["time"][at] >= first_hour[meter]
    at, meter = at[wanted], meter[wanted]
    found = points[at]
    rows = rows_of[meter] + (found["time"] - first_hour[meter]) // HOUR
    columns = (rows, found["time"], found["event"], points["level"][at - 1], found["value"], found["counted"])

    by_row = defaultdict(list)
    for row, time, kind, before, after, counted in zip(*(column.tolist() for column in columns), strict=True):
        event = {"time": time, "kind": EVENT_NAMES[kind], "before": before, "after": after, "counted": counted}
        by_row[row].append(event)
    texts = pa.array([orjson.dumps(events) for events in by_row.values()], pa.string())
    text_of_row = np.full(rows_of[-1], -1)
    text_of_row[list(by_row)] = np.arange(len(by_row))
    return texts.take(pa.array(text_of_row, mask=text_of_row < 0))
