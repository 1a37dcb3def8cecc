"""The rules themselves: what a run of equal readings is, given the meter's state and the runs that follow.

Every function judges `runs[i]` and sees no further than `runs[end - 1]`.
"""

import numpy as np

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.counters.draws import (
    CHANGES,
    OWN_RATE_FACTOR,
    OWN_STEP_FACTOR,
    SLIVER,
    SMALL_SHARE,
    SUSPECT_FLOOR,
    Draw,
    could_reach,
    draw_after,
    draw_before,
    is_restart,
    usual_rise,
)
from heat_rollups.core.counters.records import GLITCH, NEVER, NO_EVENT, REAL, RESET, ROLLOVER, SUSPECT, SWAP, Record
from heat_rollups.core.time.spans import DAY, HOUR

FEW = 5  # the most values in a glitch
LOOKAHEAD = FEW + 1 + CHANGES  # a glitch, its return and the draw after it
SUSPECT_FACTOR = 50.0


@compiled
def counts_on(runs: np.ndarray, i: int, end: int, before: Draw, limits: Record) -> bool:
    """Whether the register goes on from this value as a working meter would."""
    _, j, rise = draw_after(runs, i, end, limits)
    if j == 0:
        return False
    run, time = runs[i], runs[j].first
    after = draw_after(runs, j, end, limits)[0]
    return could_reach(run.value, rise, time - run.first, time - run.last, before, after, limits.max_rate)


@compiled
def is_false_start(runs: np.ndarray, i: int, end: int, before: Draw, limits: Record) -> bool:
    """Whether a meter's first value leads nowhere, while a later one counts on."""
    if runs[i].value > 0 and runs[i].last - runs[i].first > DAY:
        return False  # an idle meter, whatever follows
    for j in range(i + 2, end):
        if runs[j].value == runs[i].value > 0:
            return False  # an idle meter with a glitch
    for j in range(i, end):
        if counts_on(runs, j, end, before, limits):
            return j > i
    return False


@compiled
def unwrapped(value: float, level: float, limits: Record) -> float:
    """A value that lies closer to the level through the rollover, as if the register had more digits."""
    return value + limits.rollover if value > 0 and level <= limits.rollover < 2 * (level - value) else value


@compiled
def is_dip(runs: np.ndarray, i: int, j: int, end: int, value: float, state: Record, limits: Record) -> bool:
    """Whether the lower values from runs[j] on are a dip, rather than runs[i:j] a spike: whichever are fewer."""
    dipped, returned = 0, False
    for k in range(j, end):
        later = unwrapped(runs[k].value, state.level, limits)
        dipped += state.level - SLIVER <= later < value - SLIVER
        returned |= later >= value - SLIVER
    if dipped > j - i or j + dipped == i + LOOKAHEAD:
        return False
    if returned or j + dipped < end:
        return returned
    # The readings end here. A rise like any other is not taken back while the lower values are the briefer.
    usual = usual_rise(draw_before(state), (0.0, 0.0), runs[i].first - state.changed_at)
    briefer = runs[end - 1].last - runs[j].first < runs[j].first - runs[i].first
    return briefer and value - state.level <= OWN_STEP_FACTOR * usual


@compiled
def glitch_length(
    runs: np.ndarray, i: int, end: int, value: float, state: Record, limits: Record, credible: bool, onward: bool
) -> int:
    """How many runs are off the track before the register returns to it; 0 if it does not.

    `value`: the first of them, unwrapped. `credible`: it is a rise that could be real use. `onward`: it counts on.
    """
    level, before, back = state.level, draw_before(state), value
    upward = value > level
    departure = way_back = 0.0
    for j in range(i + 1, min(i + FEW + 1, end)):
        off, back = back, unwrapped(runs[j].value, level, limits)
        departure = max(departure, abs(off - level))
        way_back = max(way_back, off - back if off > level else back - off)
        if back < level - SLIVER or (upward and back >= value - SLIVER):
            continue
        # After an outage most of a spike's height is real use, which its fall does not undo.
        if 2 * way_back < departure and (not upward or (onward and j > i + 1)):
            continue
        time, after = runs[j].first, draw_after(runs, j, end, limits)[0]
        since_change, since_reading = time - state.changed_at, time - state.read_at
        if not could_reach(level, back - level, since_change, since_reading, before, after, limits.max_rate):
            continue
        # A fall that is followed by a wrap, or by a spike on the lower track, has not returned by way of a leap.
        falls_again = j + 1 < end and off < runs[j + 1].value < level - SLIVER
        leaps = back - level > OWN_RATE_FACTOR * usual_rise(before, after, since_change) > 0
        if leaps and not upward and (falls_again or back != runs[j].value):
            continue
        return 0 if credible and is_dip(runs, i, j, end, value, state, limits) else j - i
    return 0


@compiled
def judge_step(
    runs: np.ndarray, i: int, end: int, state: Record, limits: Record, ruled: int
) -> tuple[int, float, int, bool]:
    """The verdict on the step to a run: its kind, its energy, how many runs to ignore, and whether it is in doubt.

    `ruled` is the kind of the operator's ruling on this step, if there is one.
    """
    run, level, max_rate = runs[i], state.level, limits.max_rate
    before = draw_before(state)
    if np.isnan(level):
        return NO_EVENT, 0.0, int(is_false_start(runs, i, end, before, limits)), False
    rise = run.value - level
    if -SLIVER <= rise <= 0:
        return SWAP if ruled == SWAP else NO_EVENT, 0.0, 0, False

    after = draw_after(runs, i, end, limits)[0]
    onward = counts_on(runs, i, end, before, limits)
    since_change, since_reading = run.first - state.changed_at, run.first - state.read_at
    wraps = rise < 0 and level <= limits.rollover < np.inf and (run.value > 0 or onward)
    used = rise + limits.rollover if wraps else rise
    reached = used >= 0 and could_reach(level, used, since_change, since_reading, before, after, max_rate)
    usual = usual_rise(before, after, since_change)
    large = used > max(SUSPECT_FLOOR, SMALL_SHARE * max_rate)
    # A standstill may be a frozen feed, which excuses a step only as far as the meter's own rate goes.
    excused = max(SUSPECT_FACTOR * usual_rise(before, after, since_reading), OWN_RATE_FACTOR * usual)
    dwarfs = large and used > excused > 0
    if rise > 0 and is_restart(rise, run.first, state, max_rate):
        reached, dwarfs = True, False
    resets = rise < 0 and could_reach(0.0, run.value, since_reading, since_reading, before, after, max_rate)
    if dwarfs and resets:
        reached = False  # the wrap was too far off

    value = level + used if reached else unwrapped(run.value, level, limits)
    ignored = glitch_length(runs, i, end, value, state, limits, reached and not dwarfs, onward)
    obeyed = ruled == SWAP or (ruled == REAL and used >= 0)
    if obeyed and (onward or (not ignored and (run.value > 0 or i + 1 == end))):
        kind = ROLLOVER if ruled == REAL and wraps else ruled
        return kind, 0.0 if ruled == SWAP else used, 0, run.value == 0 and not onward
    if ignored:
        return GLITCH, 0.0, ignored, False
    if reached:
        # Until the other side of a dwarfing step is seen, it may be a large consumer starting up.
        seen_after = i + 1 < end or run.last - run.first >= HOUR or limits.retired_at != NEVER
        kind = SUSPECT if dwarfs and seen_after else ROLLOVER if wraps else NO_EVENT
        return kind, used, 0, dwarfs or (large and level == 0 and usual == 0)
    if not onward:
        return GLITCH, 0.0, 1, False
    if resets:
        return RESET, run.value, 0, True
    return SWAP, 0.0, 0, True


@compiled
def may_be_glitch(runs: np.ndarray, i: int, end: int) -> bool:
    """Whether a step in doubt still is: few values have followed, and the meter has not gone idle on any of them."""
    if i + FEW < end:
        return False
    idle = False
    for j in range(i, end):
        idle |= runs[j].value > 0 and runs[j].last - runs[j].first >= DAY
    return not idle


@compiled
def judge_registers(
    runs: np.ndarray, i: int, end: int, state: Record, limits: Record, ruling: Record
) -> tuple[int, float]:
    """The kind and energy of a step ruled a swap. Mistyped, or put on the wrong step, registers would count wildly."""
    run = runs[i]
    on_old, on_new = ruling.old_close - state.level, run.value - ruling.new_open
    used = (on_old if on_old > 0 else 0.0) + (on_new if on_new > 0 else 0.0)
    before, after = draw_before(state), draw_after(runs, i, end, limits)[0]
    usual = usual_rise(before, after, run.first - state.changed_at)
    most, rise = SUSPECT_FACTOR * max(usual, SLIVER), run.value - state.level
    if used <= most or usual == 0:
        return SWAP, used
    return SUSPECT, rise if 0 <= rise <= most else 0.0
