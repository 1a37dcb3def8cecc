"""This module defines a hold and its causes, joins the holds of one trouble, and says which meters are held."""

from collections.abc import Callable, Sequence
from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.time.spans import ALWAYS, DAY, Span, join_spans
from heat_rollups.core.words import counted
from heat_rollups.pipeline.steps.events import DOUBTS

EVERY_METER = ""
REPEATING = ("recurring", "rollover", "overlap", "excess")  # doubts that tend to come many times over
# A hold that follows another of the same cause within this time belongs to the same trouble.
_COMES_AGAIN_WITHIN = dict.fromkeys((*REPEATING, "shortfall"), 35 * DAY) | {"missing": ALWAYS.end}
GAP_CAUSES = {"old_close": "taken_out", "new_open": "fitted"}  # at a change of key, by the register that a swap lacks
REASONS = DOUBTS | {
    "shortfall": "the meter counts far less than it is expected to",
    "silent": "the meter has stopped sending readings",
    "no_value": "readings come, but without a value for the register",
    "never_reported": "the meter is in devices.csv, and has never sent a reading",
    "not_begun": "the meter's readings begin later; take in the earlier ones, or mend its `active_from`",
    "taken_out": "nothing is measured from this key's last reading to the next key's first",
    "fitted": "nothing is measured from the earlier key's last reading to this key's first",
    "earlier_rules": "earlier rules left these days open; run `heat-rollups backfill` over them",
    "not_in_force": "its corrections are saved, but not in force yet",
    "other_columns": "these days were built with other columns; run `heat-rollups backfill` over them",
    "repair": "these days are not built or wait for a repair; run `heat-rollups repair`",
    "backfill": "these days have changed since earlier rules built them; run `heat-rollups backfill` over them",
}

_METERS_NAMED = 5


class Hold(NamedTuple):
    """A hold is one trouble on one meter, which keeps its time from `since` to `until` from being final."""

    key: str  # or EVERY_METER
    cause: str  # a key of REASONS
    since: int
    until: int  # for an ongoing hold, the end of the readings or of the days
    counter: str = ""  # empty for all of them
    stake: float = nan  # in the counter's unit
    ongoing: bool = False
    event: dict[str, Any] | None = None  # a doubt's row of `meter_events`
    detail: str = ""  # what the reason adds to that of the cause
    register: float = nan  # at a change of key, this key's register beside the gap
    other_counters: tuple[str, ...] = ()  # the meter's other counters with the same trouble
    parts: tuple[Span, ...] = ()  # the times that are held, where that is not all of it

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, [REASONS[self.cause], self.detail]))

    @property
    def span(self) -> Span:
        return Span(self.since, self.until)

    @property
    def spans(self) -> Sequence[Span]:
        return self.parts or [self.span]


def held_lines(found: Sequence[Hold], widened: Callable[[Span], Span] = lambda span: span) -> Lines:
    """Return a line for each time that one meter is held."""
    own = (hold for hold in found if hold.key != EVERY_METER)
    return Lines.listed((hold.key, *widened(span)) for hold in own for span in hold.spans)


def as_troubles(found: Sequence[Hold], counters: Sequence[str]) -> list[Hold]:
    """Join the holds that one answer settles: those that keep coming, and those of several counters at once."""
    places = {counter: place for place, counter in enumerate(counters)}
    by_meter: dict[str, list[Hold]] = {}
    for hold in _with_repeats_joined(sorted(found, key=lambda hold: (places.get(hold.counter, 0), hold.since))):
        own = by_meter.setdefault(hold.key, [])
        place = next((place for place, first in enumerate(own) if _is_the_same_trouble(first, hold)), None)
        if place is None:
            own.append(hold)
        else:
            own[place] = _covering(own[place], hold)._replace(other_counters=(*own[place].other_counters, hold.counter))
    return [hold for own in by_meter.values() for hold in own]


def _with_repeats_joined(found: Sequence[Hold]) -> list[Hold]:
    runs, latest = list[list[Hold]](), dict[tuple[str, str, str], list[Hold]]()
    for hold in found:
        run = latest.get(matter := (hold.key, hold.counter, hold.cause))
        if run and hold.since - run[-1].until <= _COMES_AGAIN_WITHIN.get(hold.cause, -ALWAYS.end):
            run.append(hold)
        else:
            latest[matter] = [hold]
            runs.append(latest[matter])
    return [_covering(*run)._replace(stake=_total_stake(run)) if run[1:] else run[0] for run in runs]


def _total_stake(run: Sequence[Hold]) -> float:
    known = [hold.stake for hold in run if not isnan(hold.stake)]
    return sum(known) if known else nan


def _is_the_same_trouble(first: Hold, other: Hold) -> bool:
    if not (first.counter and other.counter) or other.counter in (first.counter, *first.other_counters):
        return False
    if first.event and other.event and not (first.parts or other.parts):  # one line rules on the same step of both
        return first.span == other.span or (first.cause == other.cause and first.until == other.until)
    shared = first.span.clip(other.span)
    longer = max(first.until - first.since, other.until - other.since)
    return first.cause == other.cause and 2 * (shared.end - shared.start) >= longer


def _covering(first: Hold, *others: Hold) -> Hold:
    parts = join_spans(span for hold in (first, *others) for span in hold.spans)
    ongoing = any(hold.ongoing for hold in (first, *others))
    return first._replace(since=parts[0].start, until=parts[-1].end, ongoing=ongoing, parts=tuple(parts[1:] and parts))


def held_keys(found: Sequence[Hold]) -> dict[str, Hold]:
    """Return the first hold of each meter that has one of its own, in the order of `found`."""
    first: dict[str, Hold] = {}
    for hold in (hold for hold in found if hold.key != EVERY_METER):
        first.setdefault(hold.key, hold)
    return first


def held_sentence(found: Sequence[Hold]) -> str:
    """Say how many meters are held, and where to look. The sentence is empty if none is."""
    if not (meters := len(held_keys(found))):
        return ""
    are, them = ("is", "it") if meters == 1 else ("are", "them")
    return (
        f"{counted(meters, 'meter')} {are} held, and cannot be invoiced yet; "
        f"`heat-rollups review` says why, and how to release {them}."
    )


def held_message(found: Sequence[Hold], desk: str) -> str:
    """Add the first meters to `held_sentence`, each on a line that `forget` can erase, and the desk's address."""
    if not (first := list(held_keys(found).values())):
        return ""
    named = [f"  {hold.key}: {hold.reason}." for hold in first[:_METERS_NAMED]]
    return "\n".join([held_sentence(found), *named, f"  Answer at the desk: {desk}"])


def held_by_day(found: Sequence[Hold], edges: np.ndarray) -> list[list[Hold]]:
    """Return, for each day between these edges, the holds of single meters that reach into it."""
    days: list[list[Hold]] = [[] for _ in edges[1:]]
    for hold in (hold for hold in found if hold.key != EVERY_METER):
        starts, ends = np.array(hold.spans).T
        firsts = np.maximum(np.searchsorted(edges, starts, "right") - 1, 0)
        afters = np.minimum(np.searchsorted(edges, ends), len(days))
        for day in set().union(*map(range, firsts, afters)):
            days[day].append(hold)
    return days
