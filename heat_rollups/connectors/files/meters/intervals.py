"""This module finds the interval that each row stands for, in a file whose values are the use in each interval."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, tzinfo

import numpy as np
import pyarrow as pa

from heat_rollups.config.flags import NeedsFlag
from heat_rollups.connectors.files.columns import holds_dates
from heat_rollups.core.parsing.text import Column, matches, split_distinct
from heat_rollups.core.parsing.times import ParsedTimes, TimeFault
from heat_rollups.core.readings.intervals import Edges, Unclear, edges_by_ends, edges_by_length
from heat_rollups.core.time.spans import SECOND
from heat_rollups.errors import UserError

_MOST_KINDS = 8  # of rows, in a column that tells them apart


@dataclass(frozen=True)
class IntervalColumns:
    fields: tuple[str, ...]
    """These counters' values are the use in each interval (--interval)."""
    stamped: str
    """This says which edge of its interval a row's time is: "start" or "end"."""
    length: str | None = None
    end_column: str | None = None
    registers: tuple[str, ...] = ()
    """These fields are read at an instant, even in a file of intervals."""


def read_ends(parse: Callable[[bool], ParsedTimes], keys: Column) -> ParsedTimes:
    """Parse the ends of intervals, on whichever clock gives fewer repeated or skipped times.

    When the clocks go forward, the hour from 01:00 ends at 02:00 in some files and at 03:00 in others. `parse(True)`
    reads each time on the clock of the interval that it ends.
    """

    def flaws(times: ParsedTimes) -> int:
        pairs = pa.table({"time": times.ns, "meter": split_distinct(keys)[1]}).filter(times.valid)
        repeats = pairs.num_rows - pairs.group_by(["time", "meter"]).aggregate([]).num_rows
        return repeats + int(np.count_nonzero(times.problems == TimeFault.NONEXISTENT))

    plain, closing = parse(False), parse(True)
    return plain if np.array_equal(plain.ns, closing.ns) else min(plain, closing, key=flaws)


def find_edges(
    intervals: IntervalColumns,
    times: np.ndarray,
    ends: np.ndarray | None,
    keys: Column,
    usable: np.ndarray,
    zone: tzinfo,
    read_unused: Callable[[], pa.Table],
) -> Edges:
    """Return each row's start and end, or 0 if it is not `usable`. `read_unused` gives other columns, for advice."""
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
        problem = f"At {moment:%Y-%m-%d %H:%M} of {names[meters[unclear.row]]}, {unclear.why}."
        if unclear.other is not None and len(unused := read_unused()) == len(usable):
            _refuse_kinds_of_rows(problem, unused.filter(usable), unclear.row, unclear.other)
        raise _advise(problem, intervals, overlap=unclear.other is not None) from None
    edges.start[usable], edges.end[usable] = found
    return edges


def _refuse_kinds_of_rows(problem: str, unused: pa.Table, row: int, other: int) -> None:
    """Advise --where if a column labels two overlapping rows differently, as it may for totals among the hours."""
    for name in unused.column_names:
        labels, positions = split_distinct(unused[name])
        are_labels = len(labels) <= _MOST_KINDS and not (holds_dates(labels) or matches(labels, r"[-\d]+[.,]\d+").any())
        if are_labels and positions[row] != positions[other]:
            counts = np.bincount(positions)
            picks = [f"{name}={labels[place]}" for place in np.argsort(-counts, kind="stable") if counts[place]]
            raise NeedsFlag(
                f"{problem} Column {name!r} tells their rows apart, so pick one kind. Most rows are "
                f"picked by --where {shlex.quote(picks[0])}.",
                "where",
                picks,
            )


def _advise(problem: str, intervals: IntervalColumns, *, overlap: bool) -> UserError:
    """Return the error for unclear intervals, with advice that asks for no flag that was already given."""
    if not (intervals.end_column or intervals.length):
        ask = "Give the intervals' length with --interval-length, or the column of their ends with --interval-end."
        return NeedsFlag(f"{problem} {ask}", "interval_length", ("15m", "1h", "1d", "1mo"))
    given = (
        f"column {intervals.end_column!r} holds their ends"
        if intervals.end_column
        else f"each is {intervals.length} long"
    )
    totals = ", and that no totals stand among them. Pick one kind of row with --where COLUMN=VALUE" if overlap else ""
    return UserError(f"{problem} Check that {given}{totals}.")
