"""The counter rules on whole series, step by step instead of hour by hour."""

from dataclasses import replace

import numpy as np

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.arrays.packing.columns import Times, Values
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters.gather import Groups, batches, gather_points
from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.counters.judge import judge_points
from heat_rollups.core.counters.limits import common_limits
from heat_rollups.core.counters.records import NEVER, POINT, RULING, fresh_states
from heat_rollups.core.counters.thin import choose_rows

_DEFAULT_RULES = CounterRules()
_GROUP_READINGS = 1024  # a fault keeps only its own group from being thinned


def counted_rises(
    time: np.ndarray, value: np.ndarray, starts: np.ndarray, rules: CounterRules = _DEFAULT_RULES
) -> np.ndarray:
    """The energy counted for the step that ends at each reading: 0 for the first accepted, NaN if not accepted.

    Series i is rows starts[i]:starts[i + 1], in time order. Series have no names, so only the rules' `max_rate` and
    `rollover` apply.
    """
    time, value, starts = read_only(time, np.int64), read_only(value, np.float64), np.asarray(starts, np.int64)
    edges = np.union1d(starts, np.arange(starts[0], starts[-1], _GROUP_READINGS))
    groups_of = np.searchsorted(edges, starts)
    carried, rulings = read_only(np.empty(0, POINT), POINT), np.empty(0, RULING)
    rises = np.full(len(time), np.nan)

    def count(series: slice) -> None:
        size, of = series.stop - series.start, groups_of[series.start : series.stop + 1]
        states, limits = fresh_states(size), common_limits(replace(rules, max_gap=NEVER), size)
        meter = np.repeat(np.arange(size), np.diff(of))
        starts = edges[of[0] : of[-1] + 1]
        kept = choose_rows(Times.plain(time), Values.plain(value), meter, starts, limits, rulings, 0, NEVER)
        thinned = read_only(kept.time), read_only(kept.value)
        groups = Groups(of - of[0], kept.starts[:-1], kept.starts[1:], kept.resumes)
        carried_of = np.zeros(size + 1, np.int64)
        points, points_of, source = gather_points(*thinned, groups, carried, carried_of, states, limits, rulings)
        judge_points(points, points_of, states, limits, rulings, 0)
        _spread(points, points_of, kept.rows[source], value, rises)

    map_threaded(count, batches(np.diff(starts) + 1))
    return rises


@compiled
def _spread(
    points: np.ndarray, points_of: np.ndarray, source_row: np.ndarray, value: np.ndarray, rises: np.ndarray
) -> None:
    for m in range(len(points_of) - 1):
        for p in range(points_of[m] + 1, points_of[m + 1]):
            point, level = points[p], points[p - 1].level
            if not point.verdict:
                continue
            if np.isnan(level):
                rises[source_row[p]] = 0.0
                continue
            for row in range(source_row[p - 1] + 1, source_row[p]):  # passed over as repeats or as ordinary steps
                if 0 <= value[row] < np.inf:
                    rises[row] = max(value[row] - level, 0.0)
                    level = max(level, value[row])
            rises[source_row[p]] = point.counted if point.event else point.level - level
