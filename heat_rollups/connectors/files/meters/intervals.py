"""The intervals that a file's rows stand for, where its values are what was used in each."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from heat_rollups.core.parsing.text import Column, split_distinct
from heat_rollups.core.parsing.times import ParsedTimes, Problem
from heat_rollups.core.readings.intervals import Edges, Unclear, edges_by_ends, edges_by_length
from heat_rollups.core.time.spans import SECOND


@dataclass(frozen=True)
class Intervals:
    fields: tuple[str, ...]
    """The counters whose values are interval values (--interval)."""
    stamped: str
    """Which edge a row's time is, "start" or "end"."""
    length: str | None = None
    end_column: str | None = None
    registers: tuple[str, ...] = ()
    """The fields that are read at an instant even in such a file."""


def read_ends(parse: Callable[[bool], ParsedTimes], keys: Column) -> ParsedTimes:
    """Times that are intervals' ends. `parse` is told whether they are on the clock of the interval that they end.

    Where the clocks change, the hour from 01:00 in spring ends at 02:00 in some files and at 03:00 in others.
    """

    def flaws(times: ParsedTimes) -> int:
        pairs = pa.table({"time": times.ns, "meter": split_distinct(keys)[1]}).filter(times.valid)
        repeats = pairs.num_rows - pairs.group_by(["time", "meter"]).aggregate([]).num_rows
        return repeats + int(np.count_nonzero(times.problems == Problem.NONEXISTENT))

    plain, closing = parse(False), parse(True)
    return plain if np.array_equal(plain.ns, closing.ns) else min(plain, closing, key=flaws)


def find_edges(
    intervals: Intervals, times: np.ndarray, ends: np.ndarray | None, keys: Column, usable: np.ndarray, zone: ZoneInfo
) -> Edges:
    """For every row; 0 for those that are not `usable`."""
    edges = Edges(np.zeros(len(times), np.int64), np.zeros(len(times), np.int64))
    if not usable.any():
        return edges
    names, meters = split_distinct(keys)
    times, meters = times[usable], meters[usable]
    try:
        if ends is None:
            found = edges_by_length(times, meters, zone, intervals.stamped, intervals.length)
        else:
            found = edges_by_ends(times, ends[usable], meters, zone)
    except Unclear as unclear:
        moment = datetime.fromtimestamp(times[unclear.row] // SECOND, zone)
        raise unclear.explain(f"{moment:%Y-%m-%d %H:%M} of {names[meters[unclear.row]]}") from None
    edges.start[usable], edges.end[usable] = found
    return edges
