"""A meter's own draw around a step, and which rises it could explain."""

import numpy as np

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.counters.records import Record
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE

SLIVER = 1.000001  # one unit, and the float noise of a converted unit
CHANGES = 3  # how many changes on each side show a meter's own draw

OWN_RATE_FACTOR = 10.0
OWN_STEP_FACTOR = 3.0
EASY_SHARE = 0.1  # of max_rate: needs no support from the meter's own draw
SMALL_SHARE = 0.025  # of an hour at max_rate: could be one tick of a coarse register
TAP_RATE = 100.0  # units an hour that need no support either, where max_rate allows them
COARSEST_TICK = 100.0001
SUSPECT_FLOOR = 500.0  # no tap draws this much at once
SHORTEST_FREEZE = 10 * MINUTE
START_UP_RATE = 500.0  # units an hour
START_UP_MEMORY = 8 * DAY  # covers a weekly run, and bounds how far a repair replays

# A meter's draw over some changes: their mean rate in units an hour, and the largest. Zeros if there are none.
# A change across a silence stands for an hour of it at most.
Draw = tuple[float, float]


@compiled
def is_ordinary(rise: float, took: int, max_rate: float) -> bool:
    """Whether a step from a level above zero is real use on any meter, unless the register falls back soon after."""
    return (rise >= 0) & (rise <= SUSPECT_FLOOR) & (rise <= took * (max_rate * (EASY_SHARE / HOUR)))


@compiled
def share_seen(silence: int) -> float:
    """How much of a change to take as one step, so that an outage's sum does not pass for the meter's habit."""
    return min(HOUR / silence, 1.0)


@compiled
def usual_rise(before: Draw, after: Draw, since_change: int) -> float:
    return max(before[1], after[1], max(before[0], after[0]) * since_change / HOUR)


@compiled
def draw_before(state: Record) -> Draw:
    took = state.took1 + state.took2 + state.took3
    rate = (state.rise1 + state.rise2 + state.rise3) * HOUR / took if took else 0.0
    return rate, max(state.rise1, state.rise2, state.rise3)


@compiled
def draw_after(runs: np.ndarray, i: int, end: int, limits: Record) -> tuple[Draw, int, float]:
    """The draw over the next plausible changes, and the run and the rise of the first (0 if there is none)."""
    level, changed_at = runs[i].value, runs[i].first
    total = largest = first_rise = 0.0
    first = changes = 0
    for j in range(i + 1, end):
        value = runs[j].value
        rise = value - level
        if value > 0 and level <= limits.rollover < -2 * rise:
            rise += limits.rollover
        if not 0 < rise <= limits.max_rate * max((runs[j].first - changed_at) / HOUR, SMALL_SHARE):
            continue
        if j + 1 < end and level - SLIVER <= runs[j + 1].value < value - max(SLIVER, rise / 2):
            continue  # a spike says nothing about the draw
        if changes == 0:
            first, first_rise = j, rise
        level, changed_at = value, runs[j].first
        total += rise
        largest = max(largest, rise * share_seen(changed_at - runs[j - 1].last))
        changes += 1
        if changes == CHANGES:
            break
    rate = total * HOUR / (changed_at - runs[i].first) if changes else 0.0
    return (rate, largest), first, first_rise


@compiled
def could_reach(
    level: float, rise: float, since_change: int, since_reading: int, before: Draw, after: Draw, max_rate: float
) -> bool:
    """Whether real use can explain a rise. Zero is what a failing feed shows, so a rise from it gets less credit."""
    standing, silent = since_change / HOUR, since_reading / HOUR
    easy = rise <= EASY_SHARE * max_rate * silent
    if level > 0 and (easy or rise <= min(TAP_RATE, max_rate) * silent):
        return True
    largest = max(before[1], after[1])
    if largest == 0:  # the only change that the meter has shown
        at_full_rate = level > 0 and rise <= max_rate * min(standing, max(silent, 1.0))
        return easy or at_full_rate or rise <= SMALL_SHARE * max_rate
    if before[1] == 0 and rise <= after[1] + SLIVER:  # the value may have stood long before the first reading
        return True
    if level > 0 and rise <= min(largest, COARSEST_TICK):  # a tick may follow at once on one that was seen late
        return True
    steps = OWN_RATE_FACTOR if level > 0 else OWN_STEP_FACTOR
    own = max(OWN_RATE_FACTOR * max(before[0], after[0]) * standing, steps * largest)
    return rise <= min(own, max_rate * standing)


@compiled
def is_restart(rise: float, time: int, state: Record, max_rate: float) -> bool:
    """Whether a large consumer is starting up from standby as it lately did."""
    most = min(OWN_RATE_FACTOR * state.start_rate, max_rate) * min((time - state.read_at) / HOUR, 2.0)
    return time - state.started_at <= START_UP_MEMORY and rise <= most


@compiled
def note_start_up(used: float, time: int, state: Record, max_rate: float) -> None:
    """Ordinary steps may be passed over, so they must leave no lasting mark."""
    if is_ordinary(used, time - state.read_at, max_rate):
        return
    rate, standby = used * HOUR / (time - state.changed_at), draw_before(state)[0]
    if standby > 0 and rate > max(START_UP_RATE, OWN_RATE_FACTOR * standby):
        state.start_rate, state.started_at = rate, time


@compiled
def note_change(used: float, time: int, state: Record) -> None:
    share = share_seen(time - state.read_at)
    state.rise3, state.rise2, state.rise1 = state.rise2, state.rise1, used * share
    state.took3, state.took2, state.took1 = state.took2, state.took1, round((time - state.changed_at) * share)


@compiled
def is_catch_up(rise: float, time: int, state: Record) -> bool:
    """Whether a meter that was counting steadily stood still, then made up about what it would have used.

    Only the past is asked, so that the answer for a healthy meter never changes.
    """
    rate, largest = draw_before(state)
    standing = time - state.changed_at
    return (
        state.rise2 > 0
        and rise > 1.5 * max(largest, rate * (time - state.read_at) / HOUR)
        and standing > 1.5 * max(state.took1, state.took2, state.took3)
        and rise > rate * standing / HOUR / 3
    )
