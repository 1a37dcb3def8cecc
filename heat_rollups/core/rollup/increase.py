"""The `increase` method: what a counter advanced in each interval, by the rules of the cascade.

Accepted readings are joined by straight lines and read at each interval's end. An empty interval has no row, so its
share goes to the next row of its key: the rows always add up to what the counter advanced.
"""

from typing import NamedTuple

import numpy as np

from heat_rollups.core import aggregates
from heat_rollups.core.aggregates import Floats, Integers
from heat_rollups.core.counters import CounterRules, counted_rises
from heat_rollups.core.counters.verdicts import SLIVER
from heat_rollups.core.rollup.grouping import Groups
from heat_rollups.core.rollup.notes import counted, note
from heat_rollups.core.rollup.numbers import Numbers
from heat_rollups.core.rollup.pieces import rows_between
from heat_rollups.errors import UserError


class _Readings(NamedTuple):
    """The usable rows. Group `i` is `starts[i]:starts[i + 1]`, which may be empty; `series` does the same for keys."""

    time: Integers
    value: Floats
    starts: Integers
    series: Integers


def increase(numbers: Numbers, groups: Groups, tick: int, max_rate: float | None, rollover: float | None) -> Floats:
    """Null for intervals before a key's first number or after its last."""
    for flag, limit in (("--max-rate", max_rate), ("--rollover", rollover)):
        if limit is not None and not 0 < limit < np.inf:
            raise UserError(f"{flag} must be a number above 0, not {limit}.")
    keys = np.zeros(len(groups.opens)) if groups.rows.keys is None else groups.rows.keys[groups.starts[:-1]]
    groups_of_series = aggregates.group_starts(keys)
    readings = _usable_readings(numbers.astype(np.float64, copy=False), groups, tick, groups_of_series)
    if not len(readings.time):
        return np.full(len(keys), np.nan)
    rules = CounterRules(max_rate or CounterRules.max_rate, rollover)
    rises = counted_rises(readings.time, readings.value, np.unique(readings.series), rules)

    series = np.repeat(np.arange(len(groups_of_series) - 1), np.diff(groups_of_series))
    firsts, ends = readings.series[series], readings.series[series + 1]
    by_close = _risen_by(groups.closes, readings.starts[1:], firsts, ends, readings, rises)
    credited = np.where(np.append(False, keys[1:] == keys[:-1]), np.roll(by_close, 1), 0.0)
    by_open = _risen_by(groups.opens, readings.starts[:-1], firsts, ends, readings, rises)
    if after_gaps := int(np.count_nonzero(by_open > credited)):
        note(f"In {counted(after_gaps, 'row')}, the increase includes that of the empty intervals just before.")

    filled = np.diff(readings.starts) > 0
    totals = np.zeros(len(keys))
    totals[filled] = aggregates.total(rises, np.append(readings.starts[:-1][filled], len(rises)))
    outside = (readings.starts[1:] == firsts) | (readings.starts[:-1] == ends)
    return np.where(outside, np.nan, totals + by_close - credited)


def _usable_readings(values: Floats, groups: Groups, tick: int, groups_of_series: Integers) -> _Readings:
    """Without missing and negative values. Of readings with the same time, the last in the table counts."""
    rows = np.flatnonzero((values >= 0) & (values < np.inf))
    steps = np.append(np.diff(groups.rows.ticks[rows]), 1)
    steps[np.searchsorted(rows, groups.starts[groups_of_series]) - 1] = 1
    if (steps < 0).any():
        raise UserError("increase needs one clock, but the dates' offsets go back and forth. Leave out --persist-ts.")
    rows = rows[steps[: len(rows)] > 0]
    starts = np.searchsorted(rows, groups.starts)
    return _Readings(groups.rows.ticks[rows] * tick, values[rows], starts, starts[groups_of_series])


def _risen_by(
    edges: Integers, next_rows: Integers, firsts: Integers, ends: Integers, readings: _Readings, rises: Floats
) -> Floats:
    """How much of the first rise at or after each of `next_rows` had happened by its edge.

    Each edge's series is the rows from `firsts` to `ends`.
    """
    rising = np.flatnonzero(rises)
    following = np.searchsorted(rising, next_rows)
    inside = np.append(rising, len(rises))[following] < ends
    risen = np.zeros(len(edges))
    step_ends = rising[following[inside]]
    run_starts = np.maximum(np.append(0, rising)[following[inside]], firsts[inside])
    begun = readings.time[_step_starts(readings.value, rises, run_starts, step_ends)]
    risen[inside] = rises[step_ends] * np.clip((edges[inside] - begun) / (readings.time[step_ends] - begun), 0, 1)
    return risen


def _step_starts(value: Floats, rises: Floats, run_starts: Integers, step_ends: Integers) -> Integers:
    """Where each rise began: at the last row since `run_starts` that shows the level it rose from, before any glitch.

    After a reset or a rollover no row shows that level, and the rise began at the row before.
    """
    step_ends, once, again = np.unique(step_ends, return_index=True, return_inverse=True)
    rows, bounds = rows_between(run_starts[once], step_ends)
    on_level = np.abs(value[rows] - np.repeat(value[step_ends] - rises[step_ends], np.diff(bounds))) <= SLIVER
    last = aggregates.last_index(on_level, bounds)
    return np.where(last < 0, step_ends - 1, rows[last])[again]
