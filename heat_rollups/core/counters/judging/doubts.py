"""Weighing the rules' guesses, and what a person has ruled on them."""

from collections.abc import Sequence

from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.judging.step import Step, Verdict
from heat_rollups.core.counters.records import RIPE, CounterSpan, Doubt, Joint, Kind, Ruled
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import DAY, HOUR

GUESSES = (Kind.RESET, Kind.SWAP, Kind.SUSPECT)


def slack_of(step: Step) -> float:
    """By the quieter side, since that side's month is the smaller."""
    sides = [step.habit] if habits.is_known(step.habit) else [step.after]
    sides += [step.after] if step.after.seen_h >= limit.PACE_KNOWN_H and step.habit.pause_h < 1 else []
    return max(min(map(habits.slack, sides)), step.rules.negligible)


def doubt_of(step: Step, verdict: Verdict, now: int) -> Doubt:
    """`now` is the meter's latest reading."""
    if verdict.doubt or verdict.ruled:
        return verdict.doubt
    if verdict.stake > slack_of(step):
        return Doubt.STAKE
    if verdict.kind not in GUESSES:
        return Doubt.NONE
    has_counted_on = step.to.marks & RIPE or step.to.changes_after >= limit.SURE_AFTER
    has_had_time = now - step.to.end >= max(DAY, limit.SURE_AFTER * step.to.habit.interval_h * HOUR)
    return Doubt.NONE if has_counted_on or has_had_time else Doubt.TOO_NEW


def with_recurring(joints: list[Joint]) -> list[Joint]:
    """The joints, with a doubt on those of a kind that keeps coming. The last one is new."""
    if joints[-1].span.kind in GUESSES:
        alike = [joint.span for joint in joints if joint.span.kind in GUESSES and not joint.span.ruled]
        doubt = _doubt_of_guesses(alike)
    else:
        alike = [joint.span for joint in joints[-limit.RECURRING_GLITCHES :]]
        doubt = Doubt.RECURRING if _take_turns(alike) else Doubt.NONE
    if not doubt:
        return joints
    return [joint._replace(span=joint.span._replace(doubt=doubt)) if joint.span in alike else joint for joint in joints]


def _doubt_of_guesses(spans: Sequence[CounterSpan]) -> Doubt:
    """Resets from one height are an undeclared rollover, unless they come at one time of day."""
    small = [span for span in spans if span.stake <= span.slack]
    add_up = len(small) > 1 and sum(span.stake for span in small) > small[-1].slack
    if len(spans) < limit.RECURRING_GUESSES and not add_up:
        return Doubt.NONE
    heights = [span.open for span in spans]
    from_one_height = max(heights) - min(heights) <= 2 * max(span.stake for span in spans)
    at_one_time_of_day = (
        len({span.end % DAY // HOUR for span in spans}) == 1 and spans[-1].end - spans[-1].start < DAY / 2
    )
    wraps = all(span.kind == Kind.RESET for span in spans) and from_one_height and not at_one_time_of_day
    return Doubt.ROLLOVER if wraps else Doubt.RECURRING


def _take_turns(spans: Sequence[CounterSpan]) -> bool:
    """Whether a second register keeps showing through, so that either could be the meter's own."""
    shows_a_register = all(span.kind == Kind.GLITCH and span.shown > 0 and not span.ruled for span in spans)
    if len(spans) < limit.RECURRING_GLITCHES or not shows_a_register:
        return False
    advances = spans[-1].shown > spans[0].shown and all(abs(span.shown - span.open) > span.slack for span in spans)
    off_track = sum(span.end - span.start for span in spans)
    return advances and off_track >= limit.GLITCHING_SHARE * (spans[-1].end - spans[0].start)


def ruling_on(rulings: Sequence[Correction], start: int, end: int) -> Correction | None:
    """The latest `swap` or `real` that touches the time after `start` up to `end`."""
    touching = (each for each in reversed(rulings) if each.start <= end and each.end > start + 1)
    return next((each for each in touching if each.kind != "estimate"), None)


def as_ruled(step: Step, verdict: Verdict) -> Verdict:
    """A ruling passes over a dropout or a spike, to the step that leads to the next accepted reading."""
    ruling = ruling_on(step.rules.rulings, step.anchor.time, step.to.end)
    is_stray = step.comes_back() or not (step.counts_on() or (step.is_last() and step.to.close > 0))
    if not ruling or (verdict.kind == Kind.HELD and is_stray):
        return verdict
    if ruling.kind == "swap":
        return _ruled_swap(step, ruling)
    if verdict.kind not in (*GUESSES, Kind.HELD):
        return verdict._replace(ruled=Ruled.REAL) if verdict.kind != Kind.PLAIN else verdict
    kind = Kind.SWAP if verdict.kind == Kind.HELD else verdict.kind
    return Verdict(kind, step.rise if step.rise > 0 else verdict.counted, stake=verdict.stake, ruled=Ruled.REAL)


def _ruled_swap(step: Step, ruling: Correction) -> Verdict:
    """Mistyped, or put on the wrong step, registers would count wildly."""
    on_old = 0.0 if ruling.old_close is None else max(ruling.old_close - step.anchor.value, 0.0)
    on_new = 0.0 if ruling.new_open is None else max(step.to.close - ruling.new_open, 0.0)
    used, took = on_old + on_new, step.to.end - step.anchor.changed_at
    if not step.is_anything_known or step.is_credible(used / limit.MISTYPED_REGISTERS, took):
        return Verdict(Kind.SWAP, used, ruled=Ruled.SWAP)
    counted = max(step.rise, 0.0) if step.is_usual_rise else 0.0
    return Verdict(Kind.SUSPECT, counted, stake=used, doubt=Doubt.REGISTERS)
