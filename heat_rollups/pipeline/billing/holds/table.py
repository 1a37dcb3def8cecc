"""This module gathers the holds of a daily tier, from the judge's doubts, the survey and the state of the days."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from math import isnan, nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span, intersect_spans, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.current import unsure
from heat_rollups.pipeline.billing.holds.changes_of_key import unmeasured_changes
from heat_rollups.pipeline.billing.holds.hold import EVERY_METER, Hold, as_troubles
from heat_rollups.pipeline.billing.tiers import built_span, other_columns
from heat_rollups.pipeline.billing.wording import exact_time
from heat_rollups.pipeline.engine.gate import expected, frozen, unrepeatable
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import unsettled_days
from heat_rollups.pipeline.steps.events import LASTING, meter_events
from heat_rollups.pipeline.steps.service import Service
from heat_rollups.pipeline.steps.survey import survey_of
from heat_rollups.store.manifest import partitions

_FIRST_READING_WITHIN = 48 * HOUR  # a meter that is read daily may first be read on the day after it was fitted
_STILL_SHORT_WITHIN = 25 * HOUR  # of the last reading, since only whole days are judged
_MISSED_BY = 48 * HOUR  # a `real` this near a doubt was probably meant for it


def holds(daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> list[Hold]:
    """Return the holds that bear on `span`, of all meters or of `keys`, in the order of `Holds.rows`."""
    return Holds(daily, span, keys).rows


class Holds:
    """This class finds the holds on the days of `span` that could be built by now, of all meters or of `keys`."""

    def __init__(self, daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = ()) -> None:
        self.daily, self._keys = daily, keys
        self._project = project = daily.project
        self._built, due = built_span(daily), expected(daily, project.clock())
        self._days = due.clip(Span(due.start, max(daily.horizon(project.clock()), self._built.end)))
        self._span = project.calendar.cover("day", self._days.clip(span))
        # Asked before any day is read, so that a repair that lands in between cannot make old figures look final.
        self._waiting = list(self._waiting_days())
        self.survey, self.service = survey_of(daily), Service(daily)
        self.roster = self.survey.roster.of(pa.array(sorted(set(keys)), pa.string())) if keys else self.survey.roster
        self._corrections: dict[str, list[Correction]] = defaultdict(list)
        for correction in daily.hourly.scan.corrections():
            self._corrections[correction.key].append(correction)

    @cached_property
    def rows(self) -> list[Hold]:
        """Return the holds, uncut to the span: first those on every meter, then by counter and largest stake."""
        if self._span.empty:
            return []
        own = self._of_meters() if self.daily.tier.counters else []
        with suppress(UserError):  # a bad line is a problem of its own, and the last good corrections stand
            own += [Hold(key, "not_in_force", *self._span) for key in unsure(self.daily).keys]
        bearing = [hold for hold in own if self._is_chosen(hold.key) and any(map(self._bears, hold.spans))]
        places = {counter: place for place, counter in enumerate(self.daily.tier.counters)}

        def rank(hold: Hold) -> tuple[int, float, str, int]:
            return places.get(hold.counter, 0), 0 if isnan(hold.stake) else -hold.stake, hold.key, hold.since

        return self._waiting + sorted(bearing, key=rank)

    def unread(self, counter: str) -> Lines:
        """Return the time after each meter's last reading, unless it is retired or has an estimate."""
        ends, service = self.roster.ends(counter), self.service.of(self.roster.keys)
        tails = Lines(self.roster.keys, ends.until, np.full(len(ends.until), min(self._readings_end, self._built.end)))
        tails = tails.take(np.flatnonzero(ends.exists & (tails.start < tails.end) & (service.end > self._built.end)))
        is_ruled = pc.is_in(tails.keys, pa.array(self._corrections, pa.string())).to_numpy(zero_copy_only=False)
        others = [
            (key, *span)
            for key, start, end in tails.take(np.flatnonzero(is_ruled)).each()
            for span in subtract_spans([Span(start, end)], self._ranges(key, counter, ("estimate",)))
        ]
        others += [(hold.key, *hold.span) for hold in self.rows if hold.cause == "never_reported"]
        return Lines.joined([tails.take(np.flatnonzero(~is_ruled)), Lines.listed(others)])

    def _of_meters(self) -> list[Hold]:
        doubts = list(self._doubts())
        found = [*self._shortfalls(), *self._not_begun(), *self._never_reported()]
        found += [hold for counter in self.daily.tier.counters for hold in self._silences(counter, doubts)]
        found = [*doubts, *self._with_stakes(found), *unmeasured_changes(self.daily, self.survey.roster, self.service)]
        return as_troubles([*found, *self._other_open_days(found)], self.daily.tier.counters)

    def _waiting_days(self) -> Iterator[Hold]:
        store, daily = self._project.store, self.daily
        days = unsettled_days(store, daily, self._span)
        stuck = [
            self._project.calendar.cover("day", span)
            for step in (daily.hourly, daily)
            for span in (frozen(store, step, self._span) if days else ())
        ]
        yield from (Hold(EVERY_METER, "backfill", *span) for span in intersect_spans(days, stuck))
        yield from (Hold(EVERY_METER, "repair", *span) for span in subtract_spans(days, stuck))
        outdated = subtract_spans(other_columns(store, daily, self._span), days)
        yield from (Hold(EVERY_METER, "other_columns", *span) for span in outdated)

    def _doubts(self) -> Iterator[Hold]:
        """Yield a hold for each doubt. Formats 1 and 2 recorded no stake or end, so theirs are found as open days."""
        events = meter_events(self.daily.hourly, self._span, self._keys, overlapping=True)
        events = events.filter(pc.and_(events["doubt"].is_valid(), events["stake"].is_valid()))
        roster = self.roster.of(events["key"].combine_chunks())
        read_until = {counter: roster.ends(counter).until for counter in self.daily.tier.counters}
        for row, event in enumerate(events.to_pylist()):
            key, counter, since, until = (event[name] for name in ("key", "counter", "since", "until"))
            ongoing = bool(event["kind"] in LASTING and counter in read_until and until >= read_until[counter][row])
            hold = Hold(key, event["doubt"], since, until, counter, event["stake"] or nan, ongoing, event)
            hold = hold._replace(detail=self._near_miss(hold))
            yield from self._unreleased(hold, ("estimate",) if hold.cause == "unusable" else ("real", "estimate"))

    def _near_miss(self, hold: Hold) -> str:
        for each in self._corrections.get(hold.key, ()):
            is_beside = hold.since - _MISSED_BY < each.start <= hold.since or 0 < each.start - hold.until < _MISSED_BY
            if each.kind == "real" and not each.is_range and is_beside:
                return f"the `real` at {exact_time(self._project, each.start)} is not on this step"
        return ""

    def _shortfalls(self) -> Iterator[Hold]:
        """Yield a hold for each shortfall. Until `_with_stakes`, its stake is the missing share of the expected use."""
        found = [each for each in self.survey.findings if each.counter]
        roster = self.roster.of(pa.array([each.key for each in found], pa.string()))
        read_until = {counter: roster.ends(counter).until for counter in self.daily.tier.counters}
        for place, (since, key, until, counter, missing) in enumerate(found):
            ongoing = bool(read_until[counter][place] - until <= _STILL_SHORT_WITHIN)
            detail = "it counts nothing" if missing > 0.995 else f"it counts {1 - missing:.0%} of that"
            yield Hold(key, "shortfall", since, until, counter, missing, ongoing, detail=detail)

    def _silences(self, counter: str, doubts: Sequence[Hold]) -> Iterator[Hold]:
        """Yield a hold for each meter whose counter is overdue. A meter may lack a counter altogether, but not all."""
        roster, ends = self.roster, self.roster.ends(counter)
        has_none = ~np.any([roster.ends(each).exists for each in self.daily.tier.counters], axis=0)
        since = np.where(ends.exists, ends.until, np.where(has_none, roster.first_heard, ALWAYS.end))
        own = [hold for hold in doubts if hold.counter == counter]
        doubted = pc.index_in(pa.array([hold.key for hold in own], pa.string()), roster.keys).to_pylist()
        for hold, meter in zip(own, doubted, strict=True):
            if meter is not None:
                since[meter] = max(since[meter], hold.until)
        is_overdue = since + self.service.patience(roster, self.daily.devices) < self._readings_end
        is_awaited = (self.service.of(roster.keys).end > self._days.end) & (since < self._built.end)
        named_otherwise = [hold.span for hold in self._waiting if hold.cause == "other_columns"]
        for meter in np.flatnonzero(is_overdue & is_awaited).tolist():
            cause = "no_value" if has_none[meter] or roster.last_heard[meter] > since[meter] else "silent"
            hold = Hold(roster.keys[meter].as_py(), cause, int(since[meter]), self._days.end, counter, 1.0, True)
            if ends.exists[meter] or subtract_spans([hold.span], named_otherwise):
                yield from self._unreleased(hold, ("estimate",), keep_stake=True)

    def _never_reported(self) -> Iterator[Hold]:
        listed = pa.array(self.daily.devices.keys, pa.string())
        listed = listed.filter(self.survey.roster.of(listed).first_heard == ALWAYS.end)
        erased = forgotten(self._project.store)
        for key, start, end in self.service.of(listed).each():
            if end > self._days.end and not erased.covers(key, self._days.end - 1):
                hold = Hold(key, "never_reported", *self._days.clip(Span(start, end)), ongoing=True)
                yield from self._unreleased(hold, ("estimate",))

    def _not_begun(self) -> Iterator[Hold]:
        counter, erased = self.daily.tier.counters[0], forgotten(self._project.store)
        declared, first_read = self.service.of(self.roster.keys).start, self.roster.ends(counter).since
        late = Lines(self.roster.keys, np.maximum(declared, self._days.start), first_read)
        is_late = (declared > ALWAYS.start) & (late.end < ALWAYS.end) & (late.end - late.start > _FIRST_READING_WITHIN)
        for key, since, until in late.take(np.flatnonzero(is_late)).each():
            if not erased.covers(key, since):
                hold = Hold(key, "not_begun", since, self._project.calendar.floor("hour", until), counter, 1.0)
                yield from self._unreleased(hold, ("estimate",), keep_stake=True)

    def _with_stakes(self, found: Sequence[Hold]) -> Iterator[Hold]:
        """Turn stakes that are shares of the expected use into quantities."""
        for counter in ("", *self.daily.tier.counters):
            own = [hold for hold in found if hold.counter == counter]
            used = self.survey.expected(Lines.listed((hold.key, *hold.span) for hold in own), counter)
            yield from (hold._replace(stake=hold.stake * each) for hold, each in zip(own, used.tolist(), strict=True))

    def _other_open_days(self, found: Sequence[Hold]) -> Iterator[Hold]:
        """Yield holds for the days that are not final, where neither `found` nor an awaited reading explains it."""
        explained, calendar = defaultdict(list), self._project.calendar
        for hold in [*self._waiting, *found]:
            explained[hold.key].append(calendar.cover("day", hold.span))
        older = unrepeatable(self._project.store, self.daily, self._span)
        for each in (each for each in self.survey.findings if not each.counter):
            days = [Span(each.time, each.end).clip(self._span)]
            left = subtract_spans(days, explained[each.key] + explained[EVERY_METER])
            yield from (Hold(each.key, "earlier_rules", *span) for span in intersect_spans(left, older))
            yield from (Hold(each.key, "no_value", *span) for span in subtract_spans(left, older))

    def _unreleased(self, hold: Hold, kinds: Sequence[str], *, keep_stake: bool = False) -> list[Hold]:
        """Return the parts of a hold that no range of these kinds covers, each with its share of the stake."""
        return [
            hold._replace(
                since=start,
                until=end,
                stake=hold.stake * (1 if keep_stake else (end - start) / (hold.until - hold.since)),
                ongoing=hold.ongoing and end == hold.until,
            )
            for start, end in subtract_spans([hold.span], self._ranges(hold.key, hold.counter, kinds))
        ]

    def _ranges(self, key: str, counter: str, kinds: Sequence[str]) -> list[Span]:
        own = self.daily.config.counters.get(counter or self.daily.tier.counters[0])
        return [
            self._project.calendar.cover("hour", each.span)
            for each in self._corrections.get(key, ())
            if each.kind in kinds and each.is_range and own and each.field in ("", own.field)
        ]

    def _is_chosen(self, key: str) -> bool:
        return not self._keys or key in self._keys

    def _bears(self, span: Span) -> bool:
        return span.start < self._span.end and span.end > self._span.start

    @cached_property
    def _readings_end(self) -> int:
        """Return how far readings are known: to the scan's end for a source, and to the last reading for files."""
        store, scan = self._project.store, self.daily.hourly.scan.name
        if self.daily.config.source and (scanned := store.last(scan)):
            return scanned.through
        with_readings = store.last(scan, ALWAYS, partitions.c.rows > 0)
        last_hour = with_readings.start if with_readings else ALWAYS.start
        ends = (self.survey.roster.ends(counter).until for counter in self.daily.tier.counters)
        return max(int(until.max(initial=last_hour)) for until in ends)
