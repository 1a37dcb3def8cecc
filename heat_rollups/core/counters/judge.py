"""The walk over each meter's unsettled points, which records the verdicts and moves the meter's state on."""

import numpy as np

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.counters.draws import (
    SHORTEST_FREEZE,
    SLIVER,
    START_UP_MEMORY,
    is_catch_up,
    is_ordinary,
    note_change,
    note_start_up,
)
from heat_rollups.core.counters.limits import find_ruling
from heat_rollups.core.counters.records import (
    ACCEPTED,
    AFTER_ORDINARY,
    AFTER_SILENCE,
    BRIDGED,
    CATCH_UP,
    GLITCH,
    HELD,
    LONG_AGO,
    NEVER,
    NO_EVENT,
    OPENS_RUN,
    REAL,
    ROLLOVER,
    RUN,
    SETTLED,
    STATE,
    SWAP,
    Record,
)
from heat_rollups.core.counters.verdicts import FEW, LOOKAHEAD, judge_registers, judge_step, may_be_glitch
from heat_rollups.core.time.spans import HOUR


def judge_points(
    points: np.ndarray, points_of: np.ndarray, states: np.ndarray, limits: np.ndarray, rulings: np.ndarray, origin: int
) -> None:
    """Decide as if the readings ended here. Each state moves past the points whose verdicts can no longer change."""
    runs = np.empty(np.diff(points_of).max(initial=0) + 1, RUN)
    _judge(points, points_of, states, limits, rulings, origin, runs, np.empty(1, STATE))


@compiled
def _accept(run: Record, point: Record, state: Record, kind: int, used: float, max_rate: float, origin: int) -> None:
    """Record an accepted step on the run's first point, and move the state to the run's end."""
    first = np.isnan(state.level)
    if (
        state.read_at - state.changed_at >= SHORTEST_FREEZE
        and (state.changed_at - origin) // HOUR != (run.first - origin) // HOUR  # within an hour it moves nothing
        and is_catch_up(used, run.first, state)
    ):
        point.verdict |= CATCH_UP
    if kind != NO_EVENT and kind != REAL:
        point.event, point.counted = kind, used
    if used > 0 and (kind == NO_EVENT or kind == ROLLOVER):  # noqa: SIM109 (a tuple compiles slowly)
        if not point.marks & AFTER_ORDINARY:
            note_start_up(used, run.first, state, max_rate)
        note_change(used, run.first, state)
    if run.last - state.started_at > START_UP_MEMORY:
        state.start_rate, state.started_at = 0.0, 0
    if first or kind != NO_EVENT or run.value != state.shown:
        state.changed_at = run.first
    if first or kind != NO_EVENT or used > 0:
        state.level = run.value
    state.shown, state.read_at = run.value, run.last


@compiled
def _judge(
    points: np.ndarray,
    points_of: np.ndarray,
    states: np.ndarray,
    all_limits: np.ndarray,
    rulings: np.ndarray,
    origin: int,
    runs: np.ndarray,
    working: np.ndarray,
) -> None:
    for m in range(len(states)):
        count = 0
        for p in range(points_of[m], points_of[m + 1]):
            point = points[p]
            if not point.marks & SETTLED:
                if point.marks & OPENS_RUN:
                    runs[count].value, runs[count].first, runs[count].point = point.value, point.time, p
                    count += 1
                runs[count - 1].last = point.time
        runs[count].point = points_of[m + 1]

        working[0] = states[m]
        state, limits = working[0], all_limits[m]
        retired = limits.retired_at != NEVER
        doubt_from = NEVER
        settled = True
        unjudged = 0
        for i in range(count):
            if i < unjudged:
                continue
            if settled and i + LOOKAHEAD > count:
                settled = False
                states[m] = state
            run, end = runs[i], min(i + LOOKAHEAD, count)
            opening = points[run.point]
            kind, used, ignored = NO_EVENT, run.value - state.level, 0

            ruling = find_ruling(rulings, limits, state.read_at, run.first) if limits.end_ruling else -1
            plain = ruling < 0 and state.level > 0 and is_ordinary(used, run.first - state.read_at, limits.max_rate)
            for j in range(i + 1, min(i + FEW + 1, end)):
                plain &= runs[j].value >= run.value - SLIVER
            if opening.marks & AFTER_ORDINARY:
                used = max(used, 0.0)
            elif not plain:
                ruled = rulings[ruling].kind if ruling >= 0 else NO_EVENT
                kind, used, ignored, in_doubt = judge_step(runs, i, end, state, limits, ruled)
                if in_doubt and may_be_glitch(runs, i, end):
                    doubt_from = min(doubt_from, state.read_at)
                if kind == SWAP and ruled == SWAP:
                    kind, used = judge_registers(runs, i, end, state, limits, rulings[ruling])

            previous = points[run.point - 1]
            opening.verdict, opening.event, opening.counted = 0, NO_EVENT, 0.0
            if not ignored:
                if previous.verdict:
                    bridged = opening.marks & AFTER_SILENCE != 0
                else:
                    bridged = state.level >= 0 and run.first - state.read_at > limits.max_gap
                opening.verdict = ACCEPTED | BRIDGED if bridged else ACCEPTED
                _accept(run, opening, state, kind, used, limits.max_rate, origin)
            elif i + 1 == count and not retired:
                opening.event = HELD
            elif previous.verdict or np.isnan(previous.value):  # ignored readings in a row are one event
                opening.event = GLITCH

            unjudged = i + max(ignored, 1)
            for p in range(run.point, runs[unjudged].point):
                point = points[p]
                point.level = state.level
                if settled:
                    point.marks |= SETTLED
                if p > run.point:
                    verdict = ACCEPTED | BRIDGED if point.marks & AFTER_SILENCE else ACCEPTED
                    point.verdict, point.event, point.counted = 0 if ignored else verdict, NO_EVENT, 0.0

        last_accepted = state.read_at if state.level >= 0 else LONG_AGO
        states[m].final_until = NEVER if retired else min(doubt_from, last_accepted)
