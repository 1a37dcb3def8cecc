"""Finding the holds of a daily tier."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from math import isnan, nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat, key_codes, shared_names, texts, values, with_keys
from heat_rollups.core.counters.thresholds import RETURN_WITHIN
from heat_rollups.core.readings.corrections import starts_of_service
from heat_rollups.core.time.spans import ALWAYS, DAY, Span, intersect_spans, subtract_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.current import unsure
from heat_rollups.pipeline.billing.review.hold import EVERY_METER, REPEATING, Hold
from heat_rollups.pipeline.billing.review.late_starts import days_before_readings
from heat_rollups.pipeline.billing.review.tally import days_touched
from heat_rollups.pipeline.billing.tiers import other_columns
from heat_rollups.pipeline.engine.gate import expected, frozen, unrepeatable
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.forgotten import forgotten
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import unsettled_days
from heat_rollups.pipeline.steps.events import LASTING, meter_events
from heat_rollups.pipeline.steps.fleet_days import Heard, heard_by_counter
from heat_rollups.pipeline.steps.retired import retired_meters
from heat_rollups.store.manifest import partitions


def holds(
    daily: DailyStep, span: Span = ALWAYS, keys: Sequence[str] = (), heard: dict[str, Heard] | None = None
) -> list[Hold]:
    """All that bear on the days of `span` that could be built by now.

    Those on every meter come first, and then the largest stake, counter by counter. A hold is not cut to `span`.
    `heard` is `heard_by_counter(daily)`, for a caller that has it already.
    """
    project = daily.project
    days = expected(daily, project.clock())
    days = days.clip(Span(days.start, max(daily.horizon(project.clock()), _built_until(daily))))
    if (span := project.calendar.cover("day", days.clip(span))).empty:
        return []
    places = {counter: place for place, counter in enumerate(daily.tier.counters)}
    found = _joined(_Review(daily, span, days.end, keys, heard or heard_by_counter(daily)).holds())
    return sorted(
        found,
        key=lambda hold: (
            hold.key != EVERY_METER,
            places.get(hold.counter, 0),
            0 if isnan(hold.stake) else -hold.stake,
            hold.key,
            hold.since,
        ),
    )


def _joined(found: Sequence[Hold]) -> list[Hold]:
    """Doubts that keep coming are one matter, with one answer. `found` has each meter's doubts in order of time."""
    joined, latest = list[Hold](), dict[tuple[str, str, str], int]()
    for hold in found:
        place = latest.get(matter := (hold.key, hold.counter, hold.cause))
        if place is not None and hold.since - joined[place].until <= RETURN_WITHIN:
            earlier = joined[place]
            stake = float(np.nansum([earlier.stake, hold.stake]))
            joined[place] = earlier._replace(until=max(earlier.until, hold.until), stake=stake)
            continue
        if hold.cause in REPEATING:
            latest[matter] = len(joined)
        joined.append(hold)
    return joined


def _built_until(daily: DailyStep) -> int:
    last = daily.project.store.last(daily.name)
    return last.end if last else ALWAYS.start


class _Review:
    def __init__(
        self, daily: DailyStep, span: Span, days_end: int, keys: Sequence[str], heard: dict[str, Heard]
    ) -> None:
        self.daily, self.project, self.span, self.days_end, self.keys = daily, daily.project, span, days_end, keys
        corrections = daily.hourly.scan.corrections()
        self.corrections, self.active_from = defaultdict(list), starts_of_service(corrections)
        for correction in corrections:
            self.corrections[correction.key].append(correction)
        self.heard = heard
        self.retired = retired_meters(self.project.store, daily)

    def holds(self) -> list[Hold]:
        waiting = list(self._waiting_days())
        own = []
        with suppress(UserError):  # a bad line is a problem of its own, and the last good corrections stand
            own += [Hold(key, "not_in_force", *self.span) for key in unsure(self.daily).keys]
        if self.daily.tier.counters:
            own += self._doubts()
            own += [*self._silences(own), *self._never_reported(), *self._not_begun()]
            own += self._other_open_days(waiting + own)
        chosen = set(self.keys)
        return waiting + [hold for hold in own if not chosen or hold.key in chosen]

    def _waiting_days(self) -> Iterator[Hold]:
        store, daily = self.project.store, self.daily
        days = unsettled_days(store, daily, self.span)
        stuck = [
            self.project.calendar.cover("day", span)
            for step in (daily.hourly, daily)
            for span in (frozen(store, step, self.span) if days else ())
        ]
        yield from (Hold(EVERY_METER, "backfill", *span) for span in intersect_spans(days, stuck))
        yield from (Hold(EVERY_METER, "repair", *span) for span in subtract_spans(days, stuck))
        outdated = subtract_spans(other_columns(store, daily, self.span), days)
        yield from (Hold(EVERY_METER, "other_columns", *span) for span in outdated)

    def _doubts(self) -> Iterator[Hold]:
        """Earlier rules recorded no stake, nor how long a doubt lasts, so their days are found as open days."""
        events = meter_events(self.daily.hourly, self.span, self.keys, overlapping=True)
        events = events.filter(pc.and_(events["doubt"].is_valid(), events["stake"].is_valid()))
        read_at = {counter: _last_value_at(heard, texts(events, "key")) for counter, heard in self.heard.items()}
        for row, event in enumerate(events.to_pylist()):
            counter, since, until = event["counter"], event["since"], event["until"]
            ongoing = bool(event["kind"] in LASTING and counter in read_at and until >= read_at[counter][row])
            hold = Hold(event["key"], event["doubt"], since, until, counter, event["stake"] or nan, ongoing, event)
            yield from self._unreleased(hold, ("estimate",) if hold.cause == "unusable" else ("real", "estimate"))

    def _silences(self, doubts: Sequence[Hold]) -> Iterator[Hold]:
        """A meter that is silent in all its counters is listed once, under the first."""
        listed: dict[str, int] = {}
        counting = pa.concat_arrays([heard.keys.filter(heard.has_value) for heard in self.heard.values()])
        unusable = {(hold.key, hold.counter): hold.until for hold in doubts if hold.cause == "unusable"}
        for counter, heard in self.heard.items():
            # A meter may lack one of the counters altogether, but not all.
            should_count = heard.has_value | ~pc.is_in(heard.keys, counting).to_numpy(zero_copy_only=False)
            overdue = np.flatnonzero(should_count & (heard.due < self._readings_end) & (heard.at < self.span.end))
            keys = heard.keys.take(overdue)
            figures = heard.at, heard.due - heard.at, heard.usual_day
            columns = *(each[overdue].tolist() for each in figures), self._last_open_day_with_readings(keys).tolist()
            for key, read_at, patience, usual_day, sent_on in zip(keys.to_pylist(), *columns, strict=True):
                since = unusable.get((key, counter), read_at)
                is_retired = self._in_service(key).end <= self.days_end + 1
                if is_retired or since + patience >= self._readings_end or listed.get(key, ALWAYS.end) <= since:
                    continue
                listed[key] = since
                cause, stake = "no_value" if sent_on > since else "silent", usual_day * (self.days_end - since) / DAY
                yield from self._unreleased(Hold(key, cause, since, self.days_end, counter, stake, True), ("estimate",))

    def _never_reported(self) -> Iterator[Hold]:
        assert isinstance(self.project, Pipeline)
        listed = pa.array(self.project.graph.devices[self.daily.measurement].keys, pa.string())
        for known in (*(heard.keys for heard in self.heard.values()), texts(self._open_days, "key").unique()):
            listed = listed.filter(pc.invert(pc.is_in(listed, known)))
        days = Span(self.project.lifetime().start, self.days_end)
        for key in listed.to_pylist():
            service = self._in_service(key)
            if service.end > days.end + 1:
                hold = Hold(key, "never_reported", *days.clip(service), ongoing=True)
                yield from self._unreleased(hold, ("estimate",))

    def _not_begun(self) -> Iterator[Hold]:
        heard = next(iter(self.heard.values()))
        last_read = zip(heard.keys.filter(heard.has_value).to_pylist(), heard.at[heard.has_value].tolist(), strict=True)
        spans = {key: Span(self._in_service(key).start, at) for key, at in last_read if key in self.corrections}
        erased = forgotten(self.project.store)
        declared = {
            key: span for key, span in spans.items() if span.start > ALWAYS.start and not erased.covers(key, span.start)
        }
        for key, days in days_before_readings(self.daily, self.span, declared).items():
            yield from self._unreleased(Hold(key, "not_begun", *days), ("estimate",))

    def _other_open_days(self, found: Sequence[Hold]) -> list[Hold]:
        """The days that are not final for no reason in `found`, nor for want of the meter's next reading."""
        days, calendar = self._open_days, self.project.calendar
        edges = calendar.edges("day", self.span)
        codes, names = key_codes(days)
        day = np.searchsorted(edges, values(days, "time"))
        explained = days_touched(found, names, edges)
        for heard in self.heard.values():
            explained |= edges[1:] > _last_value_at(heard, names)[:, None]
        left = ~explained[codes, day]
        older = unrepeatable(self.project.store, self.daily, self.span)
        causes = np.full(len(edges) - 1, "no_value", object)
        for span in older:
            causes[slice(*np.searchsorted(edges, span))] = "earlier_rules"
        runs = np.zeros((len(names), len(edges) + 1), np.int8)
        runs[codes[left], day[left] + 1] = 1
        (meter, firsts), (_, ends) = np.nonzero(np.diff(runs) == 1), np.nonzero(np.diff(runs) == -1)
        return [
            Hold(key, causes[first], int(edges[first]), int(edges[end]), ongoing=bool(edges[end] == self.days_end))
            for key, first, end in zip(names.take(meter).to_pylist(), firsts, ends, strict=True)
        ]

    def _unreleased(self, hold: Hold, kinds: Sequence[str]) -> list[Hold]:
        """The parts of a hold that no range of these kinds covers, each with its share of the stake."""
        counter = self.daily.config.counters.get(hold.counter or self.daily.tier.counters[0])
        released = [
            self.project.calendar.cover("hour", each.span)
            for each in self.corrections.get(hold.key, ())
            if each.kind in kinds and each.is_range and counter and each.field in ("", counter.field)
        ]
        return [
            hold._replace(
                since=start,
                until=end,
                stake=hold.stake * ((end - start) / (hold.until - hold.since)),
                ongoing=hold.ongoing and end == hold.until,
            )
            for start, end in subtract_spans([hold.span], released)
            if start < self.span.end and end > self.span.start
        ]

    def _in_service(self, key: str) -> Span:
        return Span(self.active_from.get(key, ALWAYS.start), self.retired.get(key, ALWAYS.end))

    def _last_open_day_with_readings(self, keys: pa.Array) -> np.ndarray:
        days = self._open_days.filter(values(self._open_days, "reading_count") > 0)
        codes, names = key_codes(days)
        everyone, (places, asked) = shared_names([names, keys])
        latest = np.full(len(everyone), ALWAYS.start)
        np.maximum.at(latest, places[codes], values(days, "time"))
        return latest[asked]

    @cached_property
    def _open_days(self) -> pa.Table:
        """The daily rows that are not final."""
        pieces = self.project.store.scan(self.daily.name, self.span, ["time", "key", "final", "reading_count"])
        days = concat([piece.filter(pc.invert(piece["final"])) for piece in pieces])
        return with_keys(days, self.keys) if self.keys else days

    @cached_property
    def _readings_end(self) -> int:
        """Files end with their last reading, while a source has been asked up to the scan's end."""
        store, scan = self.project.store, self.daily.hourly.scan.name
        if self.daily.config.source and (scanned := store.last(scan)):
            return scanned.through
        with_readings = store.last(scan, ALWAYS, partitions.c.rows > 0)
        last_hour = with_readings.start if with_readings else ALWAYS.start
        return max(int(heard.at.max(initial=last_hour)) for heard in self.heard.values())


def _last_value_at(heard: Heard, keys: pa.Array) -> np.ndarray:
    """For each of these meters; the end of time for one that has given none."""
    at = np.append(np.where(heard.has_value, heard.at, ALWAYS.end), ALWAYS.end)
    return at[pc.index_in(keys, heard.keys).fill_null(-1).to_numpy()]
