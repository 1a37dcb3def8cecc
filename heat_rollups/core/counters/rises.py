"""This module applies the counter rules to whole series, step by step instead of hour by hour."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.loops import meter_hours
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.tables import key_codes, values
from heat_rollups.core.counters.follow import follow
from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.counters.records import NEVER, Form, Kind
from heat_rollups.core.counters.spans import Verdicts
from heat_rollups.core.counters.thin import MeterHours, is_usable, thin
from heat_rollups.core.time.spans import Span

_DEFAULT_RULES = CounterRules()
_AS_READ = (Kind.PLAIN, Kind.OUTAGE, Kind.SCHEDULED)


def counted_rises(
    time: np.ndarray, value: np.ndarray, starts: np.ndarray, rules: CounterRules = _DEFAULT_RULES
) -> np.ndarray:
    """Return the energy of the step to each reading: 0 for the first that is accepted, NaN for one that is not.

    Series i is rows starts[i]:starts[i + 1], in time order. Series have no names, so only the rules' `max_rate` and
    `rollover` apply.
    """
    usable = np.flatnonzero(is_usable(value))
    rises = np.full(len(time), np.nan)
    if len(usable):
        rises[usable] = _rises(time[usable], value[usable], offsets_of(is_usable(value))[starts], rules)
    return rises


def _rises(time: np.ndarray, value: np.ndarray, starts: np.ndarray, rules: CounterRules) -> np.ndarray:
    count, times = len(starts) - 1, Times.plain(time)
    keys = pa.array(np.char.zfill(np.arange(count).astype(str), len(str(count))))
    groups, _, series = meter_hours(times, np.repeat(np.arange(count, dtype=np.int32), np.diff(starts)), 0)
    hours = MeterHours(keys, series, groups, times, Values.plain(value), np.zeros(len(series), bool))
    spans = follow(thin(hours, NEVER)[0], None, replace(rules, max_gap=NEVER), Span(0, NEVER)).spans

    def rows_of(meters: np.ndarray, *instants: np.ndarray) -> list[list[int]]:
        """Return, for each span, the rows of its meter's readings at these instants."""
        return [
            (starts[meter] + np.searchsorted(time[starts[meter] : starts[meter + 1]], own)).tolist()
            for meter, *own in zip(meters, *instants, strict=True)
        ]

    level = value.astype(float)
    jitter = spans.filter(np.isin(values(spans, "kind"), _AS_READ) & (values(spans, "stake") > 0))
    for (first, last), high in zip(
        rows_of(key_codes(jitter)[0], values(jitter, "start"), values(jitter, "end")),
        values(jitter, "close"),
        strict=True,
    ):
        level[first + 1 : last + 1] = np.maximum(level[first + 1 : last + 1], high)
    rises = np.maximum(np.diff(level, prepend=level[0]), 0)
    rises[starts[:-1][np.diff(starts) > 0]] = 0
    verdicts = Verdicts.of(spans)
    filling = (verdicts.spans["form"] != Form.MARK) & ~np.isin(verdicts.spans["kind"], _AS_READ)
    meters, filled = verdicts.numbered_by(keys)[filling], verdicts.spans[filling]
    for (first, last), span in zip(rows_of(meters, filled["start"], filled["end"]), filled, strict=True):
        rises[first + (span["open"] >= 0) : last] = np.nan
        rises[last] = span["counted"] if span["close"] >= 0 else np.nan
    return rises
