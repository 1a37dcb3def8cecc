"""Calling the counter rules the way the pipeline does, on series given as {key: (time, value)}."""

import json
import math

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.counters import CounterReadings, CounterRules, roll_counter, thin
from heat_rollups.core.time.spans import HOUR, MINUTE

START = 1_767_571_200 * 10**9 + 30 * MINUTE  # a half-hour zone's midnight
DEFAULT_RULES = CounterRules()


def series(values, every=HOUR, at=0):
    """Evenly spaced readings: "" is no reading, and other text a missing value."""
    kept = [(i, np.nan if isinstance(value, str) else value) for i, value in enumerate(values) if value != ""]
    return np.array([START + at + i * every for i, _ in kept], np.int64), np.array([value for _, value in kept], float)


def readings_between(fleet, start, end, group_by=HOUR):
    """Ordered by hour, key and time, and read-only, as the store gives them."""
    parts = []
    for meter, (time, value) in enumerate(fleet.values()):
        rows = slice(*np.searchsorted(time, [start, end]))
        parts.append((time[rows], value[rows], np.full(len(time[rows]), meter, np.int32)))
    time, value, meter = (np.concatenate(column) for column in zip(*parts, strict=True))
    group = (time - START) // group_by
    order = np.lexsort((time, meter, group))
    time, value, meter, group = time[order], value[order], meter[order], group[order]
    starts = np.flatnonzero(np.diff(meter, prepend=-1) | np.diff(group, prepend=-1))
    time.flags.writeable = value.flags.writeable = False
    return CounterReadings(pa.array(list(fleet)), meter[starts], np.append(starts, len(time)), time, value)


def thinned(readings, rules):
    times, values = Times.plain(readings.time), Values.plain(readings.value)
    return thin(readings.keys, readings.meter, readings.starts, times, values, rules, START)


def hours_spanned(fleet):
    return max(int(time[-1] - START) // HOUR + 1 for time, _ in fleet.values())


def calls(fleet, cuts, rules=DEFAULT_RULES, group_by=HOUR):
    """The rows and the carry of each call, for batches that end at `cuts` hours from START."""
    carry, start = None, START
    for cut in cuts:
        end = START + int(cut) * HOUR
        readings = thinned(readings_between(fleet, start, end, group_by), rules)
        rows, carry = roll_counter(readings, carry, rules, hour_origin=START, through=end)
        yield by_key_and_hour(rows), carry
        start = end


def by_key_and_hour(table):
    """Rows as dicts, with None for NaN so that they can be compared."""
    rows = {}
    for row in table.to_pylist():
        place = row.pop("key"), (row.pop("time") - START) // HOUR
        assert place not in rows
        row["events"] = json.loads(row["events"] or "[]")
        rows[place] = {name: None if isinstance(x, float) and math.isnan(x) else x for name, x in row.items()}
    return rows


def roll(fleet, cuts=None, rules=DEFAULT_RULES, group_by=HOUR):
    """The latest rows after all calls, less those that say nothing, and the last carry."""
    latest = {}
    for rows, carry in calls(fleet, [hours_spanned(fleet)] if cuts is None else cuts, rules, group_by):  # noqa: B007
        latest |= rows
    kept = {place: row for place, row in latest.items() if row["sum"] is not None or row["events"] or row["final"]}
    return dict(sorted(kept.items())), carry


def roll_one(readings, cuts=None, rules=DEFAULT_RULES):
    """The rows of a meter named "m", by hour."""
    return {hour: row for (_, hour), row in roll({"m": readings}, cuts, rules)[0].items()}


def total(rows, column="sum"):
    return math.fsum(row[column] or 0 for row in rows.values())


def kinds(rows):
    return [event["kind"] for row in rows.values() for event in row["events"]]
