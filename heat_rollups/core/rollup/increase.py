"""The `increase` method gives what a counter advanced in each interval, by the rules of the cascade.

Accepted readings are joined by straight lines and read at each interval's end. An empty interval has no row, so its
share goes to the next row of its key: the rows always add up to what the counter advanced.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays import aggregates
from heat_rollups.core.arrays.aggregates import Floats, Integers
from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.counters.rises import counted_rises
from heat_rollups.core.readings.plausibility import doubt_counter
from heat_rollups.core.rollup.grouping import DatedRows, Groups
from heat_rollups.core.rollup.numbers import Numbers, note
from heat_rollups.core.words import counted, quantity
from heat_rollups.errors import UserError

# As in `ingest`, a column is judged by some stretches of its rows.
_SAMPLES = 4
_SAMPLE_ROWS = 100_000


class Limits(NamedTuple):
    max_rate: float | None
    rollover: float | None
    trust_counters: bool


class _Readings(NamedTuple):
    """These are the usable rows. Group `i` is `starts[i]:starts[i + 1]`, maybe empty. `series` does so for keys."""

    time: Integers
    value: Floats
    starts: Integers
    series: Integers


def increase(name: Hashable, numbers: Numbers, groups: Groups, tick: int, limits: Limits) -> Floats:
    """Return each group's increase. It is NaN before a key's first accepted reading, and after its last."""
    for flag, limit in (("--max-rate", limits.max_rate), ("--rollover", limits.rollover)):
        if limit is not None and not 0 < limit < np.inf:
            raise UserError(f"{flag} must be a number above 0, not {limit}.")
    keys = np.zeros(len(groups.opens)) if groups.rows.keys is None else groups.rows.keys[groups.starts[:-1]]
    groups_of_series = aggregates.group_starts(keys)
    values = numbers.astype(np.float64, copy=False)
    readings = _usable_readings(values, groups, tick, groups_of_series)
    if not limits.trust_counters:
        _check_counter(name, values, groups.rows, groups.starts[groups_of_series])
    if negative := int(np.count_nonzero(values < 0)):
        note(f"increase left out {counted(negative, 'negative value')} in {name!r}.")
    if not len(readings.time):
        return np.full(len(keys), np.nan)
    rules = CounterRules(max_rate=limits.max_rate, rollover=limits.rollover)
    readings, rises = _accepted(name, readings, rules)
    _note_uncounted_steps(name, readings, rises, limits.rollover)

    series = np.repeat(np.arange(len(groups_of_series) - 1), np.diff(groups_of_series))
    firsts, ends = readings.series[series], readings.series[series + 1]
    by_close = _risen_by(groups.closes, readings.starts[1:], firsts, ends, readings.time, rises)
    credited = np.where(np.append(False, keys[1:] == keys[:-1]), np.roll(by_close, 1), 0.0)
    by_open = _risen_by(groups.opens, readings.starts[:-1], firsts, ends, readings.time, rises)
    if after_gaps := int(np.count_nonzero(by_open > credited)):
        note(f"In {counted(after_gaps, 'row')}, the increase includes that of the empty intervals just before.")

    filled = np.diff(readings.starts) > 0
    totals = np.zeros(len(keys))
    totals[filled] = aggregates.total(rises, np.append(readings.starts[:-1][filled], len(rises)))
    outside = (readings.starts[1:] == firsts) | (readings.starts[:-1] == ends)
    return np.where(outside, np.nan, totals + by_close - credited)


def _check_counter(name: Hashable, values: Floats, rows: DatedRows, series_starts: Integers) -> None:
    firsts = np.linspace(0, max(len(rows) - _SAMPLE_ROWS, 0), _SAMPLES).astype(int)
    ends = np.minimum(firsts + _SAMPLE_ROWS, np.append(firsts[1:], len(rows)))
    sample = np.concatenate([np.arange(first, end) for first, end in zip(firsts, ends, strict=True)])
    series = pa.array(np.searchsorted(series_starts, sample, "right")).cast(pa.string()).dictionary_encode()
    readings = pa.table({"time": rows.ticks[sample], "key": series, "value": values[sample]})
    if doubt := doubt_counter(readings, "value") if len(sample) else None:
        apart = "keep counters apart with --by or --where"
        mend = {
            "interval values": f"keeps falling, as interval values do. Add those up with the method sum, or {apart}",
            "stacked registers": f"looks like several counters in turns. First {apart}",
        }[doubt.kind]
        raise UserError(
            f"increase needs a running total, but {name!r} goes {', '.join(f'{v:.12g}' for v in doubt.examples)}: "
            f"it {mend}. If it really is one counter, pass --trust-counters."
        )


def _note_uncounted_steps(name: Hashable, readings: _Readings, rises: Floats, rollover: float | None) -> None:
    """Warn of the steps that keep the rows from adding up to the last reading less the first."""
    differences = np.diff(readings.value, prepend=readings.value[:1])
    differences[readings.series[readings.series < len(rises)]] = 0
    steps = np.flatnonzero(differences != rises)
    shown = differences[steps] % rollover if rollover else differences[steps]
    steps = steps[np.abs(shown - rises[steps]) > 1e-12 * readings.value[steps]]
    # The way back up from a fall is part of that fall.
    fell = differences[steps] < 0
    before_fall = readings.value[np.maximum.accumulate(np.where(fell, steps, 1)) - 1]
    steps = steps[fell | ~np.logical_or.accumulate(fell) | (readings.value[steps - 1] >= before_fall)]
    if len(steps):
        before, after = readings.value[steps[0] - 1 : steps[0] + 1]
        note(
            f"increase did not count {counted(len(steps), 'step')} of {name!r} as written: a fall, a reset or a leap. "
            f"The first, from {before:.12g} to {after:.12g}, counts as {quantity(rises[steps[0]]).replace(',', '')}."
        )


def _usable_readings(values: Floats, groups: Groups, tick: int, groups_of_series: Integers) -> _Readings:
    """Return the readings that are not missing or negative. Of those with one time, the last in the table counts."""
    rows = np.flatnonzero((values >= 0) & (values < np.inf))
    steps = np.append(np.diff(groups.rows.ticks[rows]), 1)
    steps[np.searchsorted(rows, groups.starts[groups_of_series]) - 1] = 1
    if (steps < 0).any():
        raise UserError("increase needs one clock, but the dates' offsets go back and forth. Leave out --persist-ts.")
    rows = rows[steps[: len(rows)] > 0]
    starts = np.searchsorted(rows, groups.starts)
    return _Readings(groups.rows.ticks[rows] * tick, values[rows], starts, starts[groups_of_series])


def _accepted(name: Hashable, readings: _Readings, rules: CounterRules) -> tuple[_Readings, Floats]:
    """Return the readings that the rules accept, and the rise to each from the one before."""
    rises = counted_rises(readings.time, readings.value, np.unique(readings.series), rules)
    rows = np.flatnonzero(~np.isnan(rises))
    if len(rows) < len(rises):
        example = readings.value[np.argmax(np.isnan(rises))]
        note(
            f"increase left out {counted(len(rises) - len(rows), 'stray reading')} in {name!r}, such as {example:.12g}."
        )
    starts, series = np.searchsorted(rows, readings.starts), np.searchsorted(rows, readings.series)
    return _Readings(readings.time[rows], readings.value[rows], starts, series), rises[rows]


def _risen_by(
    edges: Integers, next_rows: Integers, firsts: Integers, ends: Integers, time: Integers, rises: Floats
) -> Floats:
    """Return how much of the rise to each of `next_rows` came before its edge, within the rows `firsts` to `ends`."""
    inside = (firsts < next_rows) & (next_rows < ends)
    rows = next_rows[inside]
    risen = np.zeros(len(edges))
    risen[inside] = rises[rows] * np.clip((edges[inside] - time[rows - 1]) / (time[rows] - time[rows - 1]), 0, 1)
    return risen
