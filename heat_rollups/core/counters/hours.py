"""From judged points to hourly rows: accepted readings joined by straight lines, read at the hours' edges."""

import numpy as np

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.counters.records import BRIDGED, CATCH_UP, SUSPECT
from heat_rollups.core.time.spans import HOUR

FIGURES = ("sum", "estimated", "open", "close", "coverage", "step", "peak")
_SUM, _ESTIMATED, _OPEN, _CLOSE, _COVERAGE, _STEP, _PEAK = range(len(FIGURES))


@compiled
def fill_hours(
    points: np.ndarray,
    points_of: np.ndarray,
    states: np.ndarray,
    all_limits: np.ndarray,
    first_hour: np.ndarray,
    rows_of: np.ndarray,
    figures: np.ndarray,
    final: np.ndarray,
) -> None:
    """Fill meter m's rows rows_of[m]:rows_of[m + 1], which are consecutive hours from first_hour[m].

    `figures` has a line for each of FIGURES, all NaN to begin with. Between events, energy is one difference of
    registers, so it does not depend on which of the points in between the carry has kept.
    """
    for m in range(len(states)):
        p, end = points_of[m], points_of[m + 1]
        last = -1  # the latest accepted point before p
        for row in range(rows_of[m], rows_of[m + 1]):
            start = first_hour[m] + (row - rows_of[m]) * HOUR
            stop = start + HOUR
            opening = register = counting_from = np.nan
            total = estimated = caught_up = 0.0
            covered = 0
            suspect = stepped = False
            while p < end:
                point = points[p]
                if not point.verdict:
                    p += 1
                    continue
                if point.time <= start or last < 0:
                    if point.time >= stop:
                        break
                    if point.time >= start:
                        opening = register = counting_from = point.level
                else:
                    t0, level = points[last].time, points[last].level
                    since, until, took = max(t0, start), min(point.time, stop), point.time - t0
                    rise = point.counted if point.event else point.level - level
                    used_before = rise * (since - t0) / took
                    used_by = rise if until == point.time else min(rise * (until - t0) / took, rise)
                    entry, leave = level + used_before, level + used_by
                    if point.event and level <= all_limits[m].rollover:
                        entry -= all_limits[m].rollover if since > t0 and entry >= all_limits[m].rollover else 0.0
                        leave -= all_limits[m].rollover if leave >= all_limits[m].rollover else 0.0
                    if until == point.time:
                        leave = point.level
                    if np.isnan(opening):
                        opening = counting_from = entry
                    register, used = leave, leave - entry
                    if point.event:
                        used = used_by - used_before
                        total += (entry - counting_from) + used
                        counting_from = leave
                        suspect |= point.event == SUSPECT
                        stepped |= point.level - level != rise
                    if point.verdict & BRIDGED or point.event == SUSPECT:
                        estimated += used
                    elif point.verdict & CATCH_UP:
                        caught_up += used
                    if not point.verdict & BRIDGED:
                        covered += until - since
                    if point.time >= stop:
                        break  # the next hour needs this point too
                last = p
                p += 1

            final[row] = stop <= states[m].final_until and not suspect
            figures[_COVERAGE, row] = covered / HOUR
            if not np.isnan(opening):
                total = max(total + (register - counting_from), 0.0)
                estimated = min(max(estimated, 0.0), total)
                figures[_SUM, row], figures[_ESTIMATED, row] = total, estimated
                figures[_OPEN, row], figures[_CLOSE, row] = opening, register
                figures[_STEP, row] = total - (register - opening) if stepped else 0.0
                figures[_PEAK, row] = max(total - estimated - caught_up, 0.0)
