"""Knowing a meter: learning what is usual for it, and what that makes likely. Durations named `_h` are hours."""

import numpy as np

from heat_rollups.core.arrays.compiled import lean, part
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.records import Habit, Record
from heat_rollups.core.time.spans import DAY, HOUR

_WHOLE_DAY_H = 20


@part
def is_known(habit: Habit) -> bool:
    return habit.day > 0


@part
def is_sure(habit: Habit) -> bool:
    return habit.changes >= limit.SURE_AFTER or habit.seen_h >= 24


@part
def is_on_schedule(habit: Habit, took: int) -> bool:
    """Whether the meter has missed at most one reading in a step."""
    return took <= 2.05 * habit.interval_h * HOUR


@part
def usual_most(habit: Habit, took: int) -> float:
    """The largest ordinary rise. A top pace is not kept up through a long silence, so there the busiest day rules."""
    most = max(habit.pace, habit.busiest / 24) * took / HOUR
    if not is_on_schedule(habit, took):
        most = min(most, habit.busiest * max(took / DAY, 1.0))
    return max(limit.HEADROOM * most, 1.01 * habit.tick)


@part
def slack(habit: Habit) -> float:
    """The largest stake that is no doubt. Only a register that sometimes stands still has shown its tick."""
    return max(limit.SLACK_DAYS * habit.day, limit.SLACK_TICKS * habit.tick if habit.pause_h else 0.0)


@part
def is_credible(habit: Habit, rise: float, took: int) -> bool:
    """Whether a rise is ordinary, or so nearly that no bill could turn on it."""
    return rise <= usual_most(habit, took) + slack(habit)


@part
def is_surely_credible(habit: Habit, rise: float, took: int) -> bool:
    """As `is_credible`, with only the slack that the meter has earned: a few busy minutes overstate its day."""
    return rise <= usual_most(habit, took) + slack(habit) * min(habit.seen_h / 24, 1.0)


@part
def is_within_max_rate(max_rate: float, rise: float, since_change: int) -> bool:
    """Over an hour at least, since a coarse register shows in one instant what it has counted for long."""
    return rise <= max_rate * max(since_change / HOUR, 1.0)


@part
def jitter(habit: Habit, took: int) -> float:
    """The largest fall that is only a wobble: about what could have slipped in unseen as an ordinary rise."""
    if habit.changes < 2:
        return 0.0
    wobble = min(habit.pace * took / HOUR, limit.JITTER_DAYS * habit.day)
    return 1.01 * max(wobble, habit.tick if habit.pause_h or habit.tick < limit.JITTER_DAYS * habit.day else 0.0)


@part
def is_steady(habit: Habit) -> bool:
    """Whether the meter has been in regular use, right up to its latest change."""
    moves_regularly = habit.seen_h >= limit.STEADY_SEEN_H and habit.pause_h <= limit.STEADY_PAUSE_H
    return moves_regularly and habit.latest >= limit.STEADY_SHARE * habit.day * min(habit.seen_h / 48, 1.0)


@part
def is_erratic(habit: Habit) -> bool:
    """Whether a day of next to no use is no surprise."""
    return habit.dip > limit.ERRATIC_DIP and habit.seen_h * HOUR >= limit.PACE_WATCHED


@part
def faded(habit: Habit, stood: int) -> float:
    """How near the meter had come to stopping of itself: 0 for an even load, and 1 while it may be away again."""
    may_be_away = habit.pause_h > limit.WEEKLY_PAUSE_H and stood < limit.LONGEST_HOLIDAY
    if may_be_away or habit.seen_h < limit.STEADY_SEEN_H or not is_known(habit):
        return 1.0
    latest = min(habit.latest / habit.busiest, 1.0)
    base_load = min(2 * (1 - habit.dip), 2 * latest) if habit.pause_h < 1 else 0.0
    return max(1 - max(latest * habit.day / habit.busiest, base_load), 0.0)


@part
def is_unusual_pause(habit: Habit, stood: int) -> bool:
    """No pause is, for a meter that has only ever been used now and then, as in a holiday home."""
    is_regular = habit.pause_h <= limit.STEADY_PAUSE_H or habit.regular_h >= limit.REGULAR_H
    return (
        is_regular
        and is_known(habit)
        and stood >= min(limit.UNUSUAL_PAUSES * habit.pause_h * HOUR, limit.LONGEST_FREEZE)
    )


@part
def is_standstill(habit: Habit, stood: int) -> bool:
    return stood >= limit.STANDSTILL and is_unusual_pause(habit, stood)


@part
def makes_up_for(habit: Habit, rise: float, stood: int, took: int) -> bool:
    """Whether a rise after standing still is too much for its own step, and about right for all that time."""
    one_step = max(habit.day * took / DAY, habit.tick)
    missed = habit.day * (stood + took) / DAY
    large_enough = rise > limit.CATCH_UP_STEP * one_step and rise > limit.CATCH_UP_SHARE * missed
    return stood >= limit.SHORTEST_FREEZE and large_enough and is_credible(habit, rise, stood + took)


@part
def is_catch_up(habit: Habit, rise: float, stood: int, took: int) -> bool:
    """After a pause far longer than the meter's own, or a longer one and a leap. Any other is as likely a draw."""
    is_known_well = habit.changes >= 2 and habit.seen_h * HOUR >= min(stood, DAY) / 16
    could_have_idled = is_erratic(habit) and rise <= limit.RECORD * max(habit.pace, habit.busiest / 24) * took / HOUR
    is_unheard_of = stood >= limit.FREEZE_PAUSES * habit.pause_h * HOUR and not could_have_idled
    is_leap = habit.seen_h * HOUR >= limit.PACE_WATCHED and rise > usual_most(habit, took)
    is_unusual = is_unheard_of or (is_leap and stood > habit.pause_h * HOUR)
    return is_known_well and is_unusual and makes_up_for(habit, rise, stood, took)


@lean
def habit_of(state: Record, new: Record, old: Record) -> Habit:
    """`new` is this fortnight, and `old` the last one before it in which the meter moved."""
    third = max(max(new.pace3, old.pace3), max(min(new.pace2, old.pace1), min(new.pace1, old.pace2)))
    second = max(max(new.pace2, old.pace2), min(new.pace1, old.pace1))
    first = max(new.pace1, old.pace1)
    changes = 3.0 if third else 2.0 if second else 1.0 if first else 0.0
    pace = np.float64(third if third else second if second else first)
    seen_h = new.seen_h + old.seen_h + state.today_h
    tick, pause_h = _lower(new.tick, old.tick), np.float64(max(new.pause_h, old.pause_h))
    # Before any use is learnt, a pause says more than the one instant in which a coarse register ticks.
    day = 24 * (
        (new.used + old.used + state.today) / seen_h if seen_h else min(pace, tick / pause_h if pause_h else pace)
    )
    today = state.today / max(state.today_longest_h / 24, 1.0)
    busiest = max(max(day, today), np.float64(max(new.busiest, old.busiest)))
    quietest, has_seen_days = _lower(new.quietest, old.quietest), day > 0 and seen_h > 3 * 24
    return Habit(
        day,
        busiest,
        max(today, np.float64(state.lately)),
        1 - quietest / busiest if has_seen_days else 1.0,
        max(new.swing, old.swing) / day if has_seen_days else 1.0,
        pace,
        np.float64(second),
        tick,
        pause_h,
        interval_of(state),
        seen_h,
        changes,
        state.regular_h,
    )


def habits_of(states: np.ndarray, fortnights: np.ndarray) -> list[Habit]:
    """Of many meters at once, since each call of compiled code from Python is slow."""
    figures = np.empty((len(states), len(Habit._fields)))
    _fill_habits(states, fortnights, figures)
    return list(map(Habit._make, figures.tolist()))


@lean
def _fill_habits(states: np.ndarray, fortnights: np.ndarray, figures: np.ndarray) -> None:
    for m in range(len(states)):
        for place, figure in enumerate(habit_of(states[m], fortnights[m, 0], fortnights[m, 1])):
            figures[m, place] = figure


@part
def interval_of(state: Record) -> float:
    """The middle one of the last three steps, so that one outage or extra reading does not change it."""
    low, high = min(state.took1_h, state.took2_h), max(state.took1_h, state.took2_h)
    return np.float64(max(low, min(high, state.took3_h))) if state.took1_h else limit.FIRST_INTERVAL / HOUR


@part
def learn_interval(state: Record, took: int) -> None:
    took_h = min(took, limit.LONGEST_INTERVAL) / HOUR
    if not state.took1_h:
        state.took1_h = state.took2_h = took_h
    state.took3_h, state.took2_h, state.took1_h = state.took2_h, state.took1_h, took_h


@part
def learn_step(
    state: Record, seen: np.ndarray, rise: float, stood: int, took: int, day: int, usual: bool, paceless: bool
) -> None:
    """A leap teaches only its pace, which counts once it has been seen a few times."""
    if day != state.learnt_on:
        _turn_day(state, seen, day)
    if state.regular_h < limit.REGULAR_H:
        run_h = 0.0 if stood > limit.WEEKLY_PAUSE_H * HOUR else state.regular_h + (stood + took) / HOUR
        state.regular_h = min(run_h, limit.REGULAR_H)
    if not paceless:
        _learn_pace(seen[0], rise, took)
    if stood >= HOUR or not paceless:  # a smooth hour's shorter pauses are not seen
        seen[0].pause_h = max(seen[0].pause_h, stood / HOUR)
    if usual:
        _learn_use(state, rise, stood, took)


@part
def _learn_pace(new: Record, rise: float, took: int) -> None:
    pace = rise * HOUR / took
    new.pace3 = max(new.pace3, min(pace, new.pace2))
    new.pace2 = max(new.pace2, min(pace, new.pace1))
    new.pace1 = max(new.pace1, pace)
    new.tick = _common_part(new.tick, rise)


@part
def _learn_use(state: Record, rise: float, stood: int, took: int) -> None:
    """A standstill is learnt only when it ends, so a meter that has stopped keeps the habit that it had."""
    state.today += rise
    state.today_h += (min(stood, limit.FORTNIGHT) + took) / HOUR
    state.today_longest_h = max(state.today_longest_h, max(took / HOUR, 24.0))


@part
def _turn_day(state: Record, fortnights: Record, day: int) -> None:
    """Close the day that was being learnt, and its fortnight if that is over too."""
    new = fortnights[0]
    if state.today_h:
        used = state.today / max(state.today_longest_h / 24, 1.0)
        new.busiest, state.lately = max(new.busiest, used), max(used, limit.FADING * state.lately)
        if state.today_h >= _WHOLE_DAY_H:
            whole = 24 * state.today / state.today_h
            new.swing = max(new.swing, abs(whole - state.yesterday) if state.yesterday else 0.0)
            new.quietest, state.yesterday = _lower(new.quietest, whole), np.float32(whole)
        new.used += state.today
        new.seen_h += state.today_h
    if day * DAY // limit.FORTNIGHT != state.learnt_on * DAY // limit.FORTNIGHT and (new.pace1 or new.used):
        fortnights[1] = new
        clear(new)
    state.today, state.today_h, state.today_longest_h, state.learnt_on = 0.0, 0.0, 0.0, day


@part
def forget(state: Record, fortnights: Record) -> None:
    """After a fall, either side of it may be the false one, so the habit is learnt anew. The rules keep the old."""
    clear(fortnights[0])
    clear(fortnights[1])
    state.today, state.today_h, state.today_longest_h, state.lately, state.yesterday = 0.0, 0.0, 0.0, 0.0, 0.0


@part
def clear(seen: Record) -> None:
    seen.pace1 = seen.pace2 = seen.pace3 = seen.tick = seen.busiest = seen.quietest = 0.0
    seen.swing = seen.pause_h = seen.used = seen.seen_h = 0.0


@part
def _lower(one: float, other: float) -> float:
    """Of two numbers, of which zero is none."""
    return np.float64(min(one, other) if one and other else max(one, other))


@part
def _common_part(tick: float, rise: float) -> float:
    """One step of Euclid's way to the amount that divides both. A factory's smallest rise is no tick."""
    small, large = _lower(tick, rise), max(tick, rise)
    rest = abs(large - small * np.rint(large / small))
    return rest if rest > limit.TICK_ROUNDING * small else small
