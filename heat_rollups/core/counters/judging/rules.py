"""The rules: what a step is. Each function in RULES is one row of the table in docs/counter-rules.md.

A rule is given a `Step`, and returns a `Verdict` if its row fits. The first that fits applies. To add a rule, write
such a function, give it its place in RULES and in the table, and raise VERSION in thresholds.py.
"""

from math import sqrt

from heat_rollups.core.counters import habit as habits
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.judging.step import Anchor, Step, Verdict
from heat_rollups.core.counters.records import KEPT, NEW_SERIAL, NO_REGISTER, VOUCHED, Doubt, Kind
from heat_rollups.core.time.spans import DAY, HOUR


def new_serial(step: Step) -> Verdict | None:
    """The counter's serial has changed."""
    if step.to.marks & NEW_SERIAL and not step.returned_to():
        return Verdict(Kind.SWAP, stake=step.missed())
    return None


def frozen_feed(step: Step) -> Verdict | None:
    """The register stood still, and then made up about what it would have used."""
    # What the sorting pass has vouched for, with the habit still whole, may never come before the rules.
    is_vouched = step.on_track and step.to.marks & (VOUCHED | KEPT) == VOUCHED
    if is_vouched or (stood := step.anchor.time - step.anchor.changed_at) < limit.SHORTEST_FREEZE:
        return None
    too_much_at_once = not step.is_usual_rise and habits.is_steady(step.habit) and stood <= limit.LONGEST_FREEZE
    made_up = habits.makes_up_for(step.habit, step.rise, stood, step.took) if too_much_at_once else False
    if made_up or habits.is_catch_up(step.habit, step.rise, stood, step.took):
        frozen = step.anchor._replace(time=step.anchor.changed_at)
        may_have_idled = stood >= DAY and not step.is_usual_rise and habits.faded(step.habit, stood) > limit.BRISK
        stake = step.rise if may_have_idled else step.surplus(frozen)
        return Verdict(Kind.CATCH_UP, step.rise, frozen, stake=stake * habits.is_sure(step.habit))
    return None


def real_use(step: Step) -> Verdict | None:
    """The register rose by about what the meter can use."""
    if step.on_track and (step.is_usual_rise or (step.to.marks & VOUCHED and not step.is_cut_short())):
        return Verdict(Kind.PLAIN, step.rise)
    return None


def back_on_track(step: Step) -> Verdict | None:
    """After readings that were ignored, the register is about where its usual pace would have taken it."""
    if not step.on_track and step.is_usual_rise:
        is_unknown = step.rise > limit.SURE_LEEWAY * step.anchor.value and not step.is_anything_known
        could_differ = step.moved_off_track() or is_unknown or step.is_more_like_a_reset()
        stake = step.shortfall() + step.surplus(step.anchor) if could_differ else 0.0
        return Verdict(Kind.GLITCH, max(step.rise, 0.0), stake=stake)
    return None


def start_up(step: Step) -> Verdict | None:
    """Leaps of one size come in a row, as when a large consumer runs for a few readings."""
    to, rise = step.to, step.rise
    if not (step.on_track and rise > 0 and habits.is_known(step.habit)):
        return None
    last_counted = all(each.span.end < to.start or each.span.kind == Kind.PLAIN for each in step.joints)
    follows_at_once = to.next_at - to.end <= 2 * step.took or habits.is_on_schedule(to.habit, to.next_at - to.end)
    neighbours = [to.next - to.close] if to.next != NO_REGISTER and follows_at_once else []
    neighbours += [to.open - to.earlier] if to.earlier != NO_REGISTER and to.repeats == 1 and last_counted else []
    # A neighbour is a leap too only if it is more like this step than like a usual one.
    least = max(rise / limit.START_UP_SPREAD, sqrt(rise * step.habit.day * step.took / DAY))
    in_a_row = any(other >= least and step.stands_out(other) for other in neighbours)
    possible = (
        habits.is_within_max_rate(step.rules.max_rate, rise, step.took) and rise < limit.START_UP_REGISTERS * to.open
    )
    if in_a_row and possible and not step.is_cut_short():
        return Verdict(Kind.PLAIN, rise)
    return None


def returned(step: Step) -> Verdict | None:
    """The register leaps back to a track that it left in the last five weeks."""
    if left := step.returned_to():
        return Verdict(
            Kind.GLITCH,
            max(step.to.close - left.value, 0.0),
            left,
            stake=step.surplus(left) + step.first_use_undone(left),
        )
    return None


def lone_high(step: Step) -> Verdict | None:
    """The register falls back from a value that it showed only briefly, to no lower than it was before."""
    to = step.to
    was_brief = to.repeats <= limit.FEW_READINGS or to.start - to.changed_at < HOUR
    is_past_verdicts = all(each.span.end <= to.earlier_at or each.span.kind == Kind.PLAIN for each in step.joints)
    falls_back = step.on_track and to.earlier != NO_REGISTER and to.earlier <= to.close < to.open
    if not (falls_back and was_brief and is_past_verdicts) or step.is_more_like_a_dip():
        return None
    before, used = Anchor(to.earlier_at, to.earlier, to.earlier_at), to.close - to.earlier
    # If too little is left without the high, the register may have stepped back for good.
    was_ordinary = to.open - to.earlier <= habits.usual_most(step.habit, to.start - to.earlier_at)
    is_too_little = 0 < used < limit.SPIKE_SHARE * step.expected(to.end - before.time)
    could_differ = (is_too_little and not habits.is_erratic(step.habit)) or not step.is_anything_known
    stake = step.shortfall(before) + (to.open - to.close) * was_ordinary if could_differ else 0.0
    return Verdict(Kind.GLITCH, used, before, stake=stake)


def rollover(step: Step) -> Verdict | None:
    """The register passes its declared `rollover`. A zero must count on, since dropouts show it too."""
    used = step.rise + step.rules.rollover
    fits = step.is_credible(used, step.took) if step.is_anything_known else 2 * used < step.rules.rollover
    wraps = step.rise < 0 <= used and fits
    if wraps and (step.to.close > 0 or step.counts_on()) and not step.comes_back():
        return Verdict(Kind.ROLLOVER, used)
    return None


def large_draw(step: Step) -> Verdict | None:
    """The register rises by a few days' use at once. A draw is likelier than a new meter with so close a register."""
    few_days = limit.DRAW_DAYS * max(step.habit.day, step.after.day)
    is_modest = 0 < step.rise <= few_days and habits.is_on_schedule(step.to.habit, step.took) and not step.has_wild_pace
    possible = habits.is_within_max_rate(step.rules.max_rate, step.rise, step.took) and step.anchor.value > 0
    is_new_unit = step.is_in_another_unit() and step.after.day > limit.OTHER_PACE * step.habit.day
    if is_modest and possible and not is_new_unit and (step.counts_on() or step.is_last()):
        return Verdict(Kind.SUSPECT, step.rise, stake=step.rise)
    return None


def only_move(step: Step) -> Verdict | None:
    """A register that has never moved is far higher after days of silence, and there is nothing to compare with."""
    unknown = not habits.is_known(step.habit) and step.is_last()
    if unknown and step.on_track and step.anchor.value > 0 and step.rise > 0 and step.took > DAY:
        return Verdict(Kind.SUSPECT, step.rise, stake=step.rise)
    return None


def stray(step: Step) -> Verdict | None:
    """The register shows another level, and does not count on from it."""
    if step.comes_back() or not step.counts_on():
        return Verdict(Kind.HELD, doubt=Doubt.OFF_TRACK)
    return None


def false_start(step: Step) -> Verdict | None:
    """A meter's first value led nowhere: it was zero, or a brief one above the level that counts on."""
    was_brief = step.anchor.time - step.anchor.changed_at <= DAY
    has_counted = any(joint.span.counted or joint.span.open != joint.span.close for joint in step.joints)
    was_too_high = was_brief and step.rise < 0 and not step.is_in_another_unit()
    if habits.is_known(step.habit) or has_counted or not (step.anchor.value == 0 or was_too_high):
        return None
    waited = min(step.to.end - step.anchor.changed_at, limit.YOUNG_REGISTER)
    could_be_new = 0 < step.rise <= step.day_from_here() * (waited + limit.YOUNG_REGISTER) / DAY
    is_recent = step.took <= limit.LONGEST_INTERVAL or step.to.repeats > 1
    stake = max(step.missed() * step.moved_off_track(), step.rise * (could_be_new and is_recent))
    return Verdict(Kind.GLITCH, 0.0, Anchor(step.anchor.changed_at, NO_REGISTER, step.anchor.changed_at), stake=stake)


def other_unit(step: Step) -> Verdict | None:
    """The register counts on from another level, at ten times its top pace or more."""
    if step.has_wild_pace:
        return Verdict(Kind.HELD, doubt=Doubt.PACE)
    return None


def reset(step: Step) -> Verdict | None:
    """The register falls to a value that it would, at about its usual pace, have counted since its last reading."""
    value = step.to.close
    if 2 * value < step.anchor.value and value <= step.most(step.took):
        return Verdict(Kind.RESET, value, stake=max(value, step.missed() - value) + step.missed_while_idle())
    return None


def swap(step: Step) -> Verdict:
    """The register counts on from a level that it cannot have reached."""
    # So close a register is less likely another meter's than a sign that the earlier readings were too high.
    is_close = -step.rise <= min(limit.DRAW_DAYS * step.habit.day, step.to.close)
    stake = max(abs(step.rise) if is_close else step.rise, step.missed() + step.missed_while_idle())
    return Verdict(Kind.SWAP, stake=stake)


RULES = (
    new_serial,
    frozen_feed,
    real_use,
    back_on_track,
    start_up,
    returned,
    lone_high,
    rollover,
    large_draw,
    only_move,
    stray,
    false_start,
    other_unit,
    reset,
    swap,
)


def judge(step: Step) -> Verdict:
    return next(verdict for rule in RULES if (verdict := rule(step)))
