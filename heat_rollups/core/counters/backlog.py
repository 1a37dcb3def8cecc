"""A *backlog* is readings that were buffered during an outage, and stamped only when they arrived.

Their values are right and their times are not. So the screen lets the outage run on to the last of them.
"""

import numpy as np

from heat_rollups.core.arrays.compiled import part
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.outline import tick_of, top_of
from heat_rollups.core.counters.records import Record
from heat_rollups.core.time.spans import DAY


@part
def note_step(state: Record, since: int, time: int, is_bridged: bool) -> None:
    """Note how much of the meter's schedule a step has missed, which a backlog may make up for."""
    days, usual = (time - since) / DAY, _interval_before(state)
    has_missed = is_bridged and days > limit.LEEWAY * usual > 0
    state.missed, state.missed_from = (limit.LEEWAY * (days - usual), since) if has_missed else (0.0, 0)


@part
def continues(state: Record, time: int, rise: float, readings: int) -> bool:
    """Return whether a step over so many readings is part of a backlog, and if so count them off.

    They must crowd in after an outage that missed as many. A rise must be too fast for its time, yet usual for them.
    """
    if not state.missed:
        return False
    days, on_schedule = (time - state.register_at) / DAY, readings * _interval_before(state)
    is_crowded = limit.LEEWAY * days < on_schedule <= state.missed + days and days * DAY <= limit.RESOLVES_HOURS
    top = top_of(state)
    # A coarse register moves a whole tick in one step, however many steps it stood for.
    is_too_fast = max(rise, readings * tick_of(state)) > limit.LEEWAY * top * days
    is_usual = 0 <= rise <= limit.HEADROOM * top * on_schedule
    is_backlog = is_crowded and is_usual and (is_too_fast or rise == 0)
    state.missed = state.missed + days - on_schedule if is_backlog else 0.0
    return is_backlog


@part
def reopen_outage(state: Record, points: np.ndarray, size: int) -> int:
    """Take the outline back to the last reading before the outage, and return its new number of points."""
    if points[size - 1].since > state.missed_from:
        size -= 1
    points[size - 1].until = state.missed_from
    return size


@part
def _interval_before(state: Record) -> float:
    """Return the meter's interval in days before its latest long step, or 0 if that is not known."""
    return min(state.intervals[1], state.intervals[2])
