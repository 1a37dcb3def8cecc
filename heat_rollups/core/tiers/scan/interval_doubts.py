"""The doubts on what interval values say: one that is far too high, and zeros on a meter that should be moving."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.compiled import lean, part
from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.inputs import CounterRules, meters_named
from heat_rollups.core.counters.judging.lasting import may_stand_still, standstill
from heat_rollups.core.counters.judging.step import Anchor
from heat_rollups.core.counters.records import FORTNIGHT_SEEN, NEVER, NO_REGISTER, SPAN, STATE, CounterSpan, Habit
from heat_rollups.core.counters.spans import Change, revisions
from heat_rollups.core.time.spans import DAY, HOUR

# What a meter's believed intervals have shown. All zeros is nothing.
LEARNT = np.dtype(
    [
        ("top_pace", "<f8"),  # ever
        ("seen", "<i8"),  # for how long it has had intervals with any use
        ("state", STATE),
        ("fortnights", FORTNIGHT_SEEN, 2),
        ("told", SPAN),  # its standstill, as it was last written
    ]
)


class Intervals(NamedTuple):
    """In order of meter and time."""

    meter: np.ndarray
    start: np.ndarray
    end: np.ndarray
    used: np.ndarray


def find_excess(intervals: Intervals, keys: pa.Array, learnt: np.ndarray, rules: CounterRules) -> np.ndarray:
    """For each interval that is too high, from when the energy is in doubt; else NEVER. Moves `learnt` on."""
    since, ruled = np.full(len(intervals.used), NEVER), _ruled_real(intervals, keys, rules)
    _learn(intervals, ruled, learnt, learnt["fortnights"], rules.max_rates(keys), rules.negligible, since)
    return since


def tell_standstills(keys: pa.Array, learnt: np.ndarray, rules: CounterRules) -> list[Change]:
    """The runs of zeros that are new, changed or over."""
    states, told, changes = learnt["state"], learnt["told"], []
    stands = may_stand_still(states["changed_at"], states["read_at"], rules.calendar)
    meters = np.flatnonzero(stands | (told["end"] != 0))
    own_habits = habits.habits_of(states[meters], learnt["fortnights"][meters]) if len(meters) else []
    for meter, key, habit in zip(meters.tolist(), keys.take(meters).to_pylist(), own_habits, strict=True):
        anchor = Anchor(int(states["read_at"][meter]), NO_REGISTER, int(states["changed_at"][meter]))
        now = standstill(anchor, habit, 0, rules.of(key))
        earlier = [CounterSpan._make(told[meter].tolist())] if told["end"][meter] else []
        changes += [(since, meter, span) for since, span in revisions(earlier, [now] if now else [])]
        told[meter] = now or 0
    return changes


@lean
def _learn(
    intervals: Intervals,
    ruled: np.ndarray,
    learnt: np.ndarray,
    fortnights: np.ndarray,
    max_rates: np.ndarray,
    negligible: float,
    since: np.ndarray,
) -> None:
    """A value that is too high teaches the meter nothing until it is ruled real."""
    for i, m in enumerate(intervals.meter):
        own, seen, start, end, used = learnt[m], fortnights[m], intervals.start[i], intervals.end[i], intervals.used[i]
        state, took = own.state, end - start
        state.changed_at += max(start - state.read_at, 0)  # time that no interval covers is no standstill
        stood_since, stood = state.changed_at, max(start - state.changed_at, 0)
        pace, state.read_at = used * HOUR / took, end
        if used > 0 or not own.seen:
            state.changed_at = end
        if used == 0:
            continue
        is_wild = pace > limit.WILD_PACE * own.top_pace and used > max(24 * own.top_pace, negligible)
        is_too_high = is_wild and own.seen >= limit.PACE_KNOWN_H * HOUR
        if (
            stood >= DAY
            and used > negligible
            and _makes_up(habits.habit_of(state, seen[0], seen[1]), used, stood, took)
        ):
            since[i] = stood_since
        elif is_too_high or not habits.is_within_max_rate(max_rates[m], used, took):
            since[i] = start
        if ruled[i] or since[i] == NEVER:
            own.top_pace, own.seen = max(own.top_pace, pace), min(own.seen + took, limit.PACE_KNOWN_H * HOUR)
            habits.learn_interval(state, took)
            habits.learn_step(state, seen, used, stood, took, end // DAY, True, False)


@part
def _makes_up(habit: Habit, used: float, stood: int, took: int) -> bool:
    """Whether a value is a leap that is about right for the zeros before it."""
    return not habits.is_credible(habit, used, took) and habits.is_catch_up(habit, used, stood, took)


def _ruled_real(intervals: Intervals, keys: pa.Array, rules: CounterRules) -> np.ndarray:
    meter, start, end, _ = intervals
    ruled = np.zeros(len(meter), bool)
    for place, key in meters_named(keys, rules.rulings).items():
        own = slice(*np.searchsorted(meter, [place, place + 1]))
        for ruling in (each for each in rules.rulings[key] if each.kind == "real"):
            ruled[own] |= (ruling.start <= end[own]) & (ruling.end > start[own])
    return ruled
