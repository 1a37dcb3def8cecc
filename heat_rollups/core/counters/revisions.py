"""Finding how far back new readings have changed a meter's rows."""

import numpy as np

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.counters.records import NEVER
from heat_rollups.core.time.spans import HOUR


@compiled
def find_first_changes(
    points: np.ndarray,
    points_of: np.ndarray,
    states: np.ndarray,
    carried: np.ndarray,
    carried_of: np.ndarray,
    carried_states: np.ndarray,
    origin: int,
    changed_from: np.ndarray,
) -> None:
    """Fill `changed_from` with an instant in each meter's first changed hour, or NEVER.

    A meter's points begin with its carried ones, which still hold the verdicts that the earlier rows were made from.
    """
    for m in range(len(states)):
        start, known = points_of[m], carried_of[m + 1] - carried_of[m]
        earliest = step_start = NEVER
        for i in range(points_of[m + 1] - start):
            now = points[start + i]
            if i < known:
                was = carried[carried_of[m] + i]
                restated = now.event != was.event or now.verdict != was.verdict or now.counted != was.counted
                restated |= now.verdict != 0 and now.level != was.level
                moves_energy = restated and (now.verdict != 0 or was.verdict != 0)
            else:
                restated, moves_energy = True, now.verdict != 0
            if restated:
                earliest = min(earliest, now.time)
            if moves_energy:
                earliest = min(earliest, step_start)
                break
            if now.verdict:
                step_start = now.time
        final_until, was_final_until = states[m].final_until, carried_states[m].final_until
        if points_of[m + 1] > start and (final_until - origin) // HOUR != (was_final_until - origin) // HOUR:
            earliest = min(earliest, max(min(final_until, was_final_until), points[start].time))
        changed_from[m] = earliest
