"""The rules themselves: what a run of equal readings is, given the meter's state and the runs that follow.

Every function judges `runs[i]` and sees no further than `runs[end - 1]`.
"""

import numpy as np

from heat_rollups.core.compiled import compiled
from heat_rollups.core.counters.records import GLITCH, NEVER, NO_EVENT, REAL, RESET, ROLLOVER, SUSPECT, SWAP, Record
from heat_rollups.core.spans import DAY, HOUR, MINUTE

SLIVER = 1.000001  # one unit, and the float noise of a converted unit
FEW = 5  # the most values in a glitch
CHANGES = 3  # how many changes on each side show a meter's own draw
LOOKAHEAD = FEW + 1 + CHANGES  # a glitch, its return and the draw after it

OWN_RATE_FACTOR = 10.0
OWN_STEP_FACTOR = 3.0
EASY_SHARE = 0.1  # of max_rate: needs no support from the meter's own draw
SMALL_SHARE = 0.025  # of an hour at max_rate: could be one tick of a coarse register
SUSPECT_FACTOR = 50.0
SUSPECT_FLOOR = 500.0  # no tap draws this much at once
SHORTEST_FREEZE = 10 * MINUTE

# A meter's draw over some changes: their mean rate in units an hour, and the largest. Zeros if there are none.
Draw = tuple[float, float]


@compiled
def is_ordinary(rise: float, took: int, max_rate: float) -> bool:
    """Whether a step from a level above zero is real use on any meter, unless the register falls back soon after."""
    return (rise >= 0) & (rise <= SUSPECT_FLOOR) & (rise <= took * (max_rate * (EASY_SHARE / HOUR)))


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
        largest = max(largest, rise)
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
    if easy and level > 0:
        return True
    largest = max(before[1], after[1])
    if largest == 0:  # the only change that the meter has shown
        at_full_rate = level > 0 and rise <= max_rate * min(standing, max(silent, 1.0))
        return easy or at_full_rate or rise <= SMALL_SHARE * max_rate
    if before[1] == 0 and rise <= after[1] + SLIVER:  # the value may have stood long before the first reading
        return True
    own = max(OWN_RATE_FACTOR * max(before[0], after[0]) * standing, OWN_STEP_FACTOR * largest)
    return rise <= min(own, max_rate * standing)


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
    for j in range(i, end):
        if counts_on(runs, j, end, before, limits):
            return j > i
    return False


@compiled
def glitch_length(
    runs: np.ndarray, i: int, end: int, state: Record, limits: Record, credible: bool, onward: bool
) -> int:
    """How many runs are off the track before the register returns to it; 0 if it does not.

    `credible`: the first of them is a rise that could be real use. `onward`: it counts on.
    """
    level, value = state.level, runs[i].value
    upward, before = value > level, draw_before(state)
    departure = way_back = 0.0
    for j in range(i + 1, min(i + FEW + 1, end)):
        off, back = runs[j - 1].value, runs[j].value
        departure = max(departure, abs(off - level))
        way_back = max(way_back, off - back if off > level else back - off)
        if back < level - SLIVER or (upward and back >= value - SLIVER):
            continue
        if 2 * way_back < departure and (credible or onward or not upward):
            continue
        time, after = runs[j].first, draw_after(runs, j, end, limits)[0]
        since_change, since_reading = time - state.changed_at, time - state.read_at
        if not could_reach(level, back - level, since_change, since_reading, before, after, limits.max_rate):
            continue
        if credible:  # the lower values may be a dip instead: drop whichever are fewer
            dipped = 0
            for k in range(j, end):
                dipped += level - SLIVER <= runs[k].value < value - SLIVER
            if dipped <= j - i and dipped < i + LOOKAHEAD - j:
                return 0
        return j - i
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
    usual = max(before[1], after[1], max(before[0], after[0]) * since_change / HOUR)
    large = used > max(SUSPECT_FLOOR, SMALL_SHARE * max_rate)
    dwarfs = large and used > SUSPECT_FACTOR * usual > 0

    ignored = glitch_length(runs, i, end, state, limits, rise > 0 and reached and not dwarfs, onward)
    obeyed = ruled == SWAP or (ruled == REAL and used >= 0)
    if obeyed and (onward or (not ignored and (run.value > 0 or i + 1 == end))):
        kind = ROLLOVER if ruled == REAL and wraps else ruled
        return kind, 0.0 if ruled == SWAP else used, 0, run.value == 0 and not onward
    if ignored:
        return GLITCH, 0.0, ignored, False
    if reached:
        # Until the other side of a dwarfing step is seen, it may be a large consumer starting up.
        seen_after = after[1] > 0 or run.last - run.first >= HOUR or limits.retired_at != NEVER
        kind = SUSPECT if dwarfs and seen_after else ROLLOVER if wraps else NO_EVENT
        return kind, used, 0, dwarfs or (large and level == 0 and usual == 0)
    if not onward:
        return GLITCH, 0.0, 1, False
    if rise < 0 and could_reach(0.0, run.value, since_reading, since_reading, before, after, max_rate):
        return RESET, run.value, 0, True
    return SWAP, 0.0, 0, True


@compiled
def judge_registers(
    runs: np.ndarray, i: int, end: int, state: Record, limits: Record, ruling: Record
) -> tuple[int, float]:
    """The kind and energy of a step ruled a swap. Mistyped, or put on the wrong step, registers would count wildly."""
    run = runs[i]
    on_old, on_new = ruling.old_close - state.level, run.value - ruling.new_open
    used = (on_old if on_old > 0 else 0.0) + (on_new if on_new > 0 else 0.0)
    before, after = draw_before(state), draw_after(runs, i, end, limits)[0]
    usual = max(before[1], after[1], max(before[0], after[0]) * (run.first - state.changed_at) / HOUR)
    most, rise = SUSPECT_FACTOR * max(usual, SLIVER), run.value - state.level
    if used <= most or usual == 0:
        return SWAP, used
    return SUSPECT, rise if 0 <= rise <= most else 0.0


@compiled
def is_catch_up(rise: float, time: int, state: Record) -> bool:
    """Whether a meter that was counting steadily stood still, then made up about what it would have used.

    Only the past is asked, so that the answer for a healthy meter never changes.
    """
    rate, largest = draw_before(state)
    standing = time - state.changed_at
    return (
        state.rise2 > 0
        and rise > 1.5 * largest
        and standing > 1.5 * max(state.took1, state.took2, state.took3)
        and rise > rate * standing / HOUR / 3
    )
