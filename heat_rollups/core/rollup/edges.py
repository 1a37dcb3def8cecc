"""The edges of windows around dates that may lie centuries apart."""

import numpy as np

from heat_rollups.core.arrays.aggregates import distinct
from heat_rollups.core.time.spans import Span
from heat_rollups.core.time.windows import Instants, Windows, wall_times


def edges_around(windows: Windows, instants: Instants) -> Instants:
    """Edges that include both ends of each instant's window, at a cost that ignores the gaps between them.

    `instants` are sorted, and there is at least one.
    """
    span, interval = Span(int(instants[0]), int(instants[-1]) + 1), windows.interval
    if interval.months or (span.end - span.start) // interval.length < len(instants):
        return windows.edges(span)
    numbers = windows.number(wall_times(instants, windows.zone))
    # Where the clock goes back, the window ends at an edge that it has shown before.
    later = windows.number(wall_times(instants + interval.length, windows.zone))
    return windows.place(distinct(np.concatenate([numbers, numbers + 1, later])))
