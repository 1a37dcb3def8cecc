"""Following a counter through a batch of readings, from one carry to the next."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from heat_rollups.core.arrays.loops import order_by_meter
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters import thresholds as limit
from heat_rollups.core.counters.carry import CARRY_SCHEMA, ByMeter, Carried
from heat_rollups.core.counters.habit import habits_of
from heat_rollups.core.counters.inputs import CounterReadings, CounterRules, meters_named
from heat_rollups.core.counters.judging.agreed import cut_at_estimates
from heat_rollups.core.counters.judging.doubts import ruling_on
from heat_rollups.core.counters.judging.lasting import may_stand_still
from heat_rollups.core.counters.judging.story import Latest, tell
from heat_rollups.core.counters.records import (
    BREAK,
    LONG_AGO,
    NEVER,
    NO_REGISTER,
    RIPE,
    SPAN,
    VOUCHED,
    Break,
    CounterSpan,
    Doubt,
    Form,
    Habit,
    Joint,
    Kind,
    Ruled,
)
from heat_rollups.core.counters.sorting import Readings, Sorted, sort_steps
from heat_rollups.core.counters.spans import Change, as_table, changes_table, no_spans, revisions
from heat_rollups.core.counters.thin import is_usable
from heat_rollups.core.time.spans import HOUR, Span

_BLOCK_READINGS = 150_000


class Followed(NamedTuple):
    spans: pa.Table  # `time` is the earliest instant that a span changes; the other columns are CounterSpan's
    carry: pa.Table


def follow(readings: CounterReadings, carry: pa.Table | None, rules: CounterRules, batch: Span) -> Followed:
    """The spans that these readings make or change. `batch` starts at an hour's edge, and ends where they do.

    Each call decides as if the readings ended here, so a span may replace an earlier one with the same meter, start
    and kind. Wherever the batches are cut, the latest spans and the carry are the same.
    """
    carry = CARRY_SCHEMA.empty_table() if carry is None else carry
    given = readings.keys.cast(pa.string())
    ruled = pa.array(
        [key for key, own in rules.rulings.items() if any((each.value, each.new_open) != (None, None) for each in own)],
        pa.string(),
    )
    keys = pc.unique(pa.concat_arrays([*carry["key"].cast(pa.string()).chunks, given, ruled])).sort()
    order, of = order_by_meter(readings.meter, pc.index_in(given, keys).to_numpy(), len(keys))
    time, value = read_only(readings.time, np.int64), read_only(readings.value, np.float64)
    ruled_swap = np.zeros(len(time), bool)
    rest = readings.stands_for, readings.smooth, ruled_swap, read_only(readings.serial, np.float64)

    def follow_block(block: slice) -> tuple[pa.Table, pa.Table]:
        own = Readings(order, of[block.start : block.stop + 1], time, value, *rest)
        meters = _Meters(keys[block], Carried.unpack(carry, keys[block]), own, rules, batch)
        return meters.follow(keys, block.start), meters.carried.pack(keys[block])

    work = np.diff(of) + 20
    edges = [0, *(np.flatnonzero(np.diff(np.cumsum(work) // _BLOCK_READINGS)) + 1).tolist(), len(keys)]
    results = map_threaded(follow_block, (slice(*pair) for pair in pairwise(edges) if len(keys)))
    if not results:
        return Followed(no_spans(), carry)
    return Followed(*map(pa.concat_tables, zip(*results, strict=True)))


class _Meters:
    """Some meters, few enough for their records to stay in the cache."""

    def __init__(self, keys: pa.Array, carried: Carried, readings: Readings, rules: CounterRules, batch: Span) -> None:
        self.keys, self.carried, self.readings, self.rules, self.batch = keys, carried, readings, rules, batch
        self.before = carried.states[["read_at", "unusable_until"]].copy()
        self.ruled = meters_named(keys, rules.rulings)

    def follow(self, keys: pa.Array, first: int) -> pa.Table:
        """The spans that their readings make or change; they are `keys` from `first` on. Moves `carried` on."""
        fitted = self._fit_new_meters()
        self._mark_ruled_swaps()
        done = self._sort()
        spans = ByMeter(done.spans[: done.spans_of[-1]], done.spans_of)
        pieces = self._rule_on_outages(spans)
        meter = np.repeat(first + np.arange(len(self.keys)), np.diff(spans.of))
        steps = as_table(spans.records["start"], meter, keys, spans.records)
        changes = self._tell(done.stirred)
        self._note_rulings()
        changes += fitted + pieces + self._ruled_ranges()
        return pa.concat_tables([steps, changes_table([(at, first + own, span) for at, own, span in changes], keys)])

    def _sort(self) -> Sorted:
        carried, size, count = self.carried, len(self.keys), int(self.readings.of[-1] - self.readings.of[0])
        max_rates = self.rules.max_rates(self.keys)
        done = Sorted(
            np.empty(count + len(carried.breaks.records), BREAK),
            np.empty(size + 1, np.int64),
            np.zeros(count + 2 * size + 1, SPAN),
            np.empty(size + 1, np.int64),
            np.zeros(size, bool),
        )
        (queued, queued_of), max_gap, origin = carried.breaks, self.rules.max_gap, self.batch.start % HOUR
        sort_steps(
            self.readings, carried.states, carried.fortnights, queued, queued_of, max_rates, max_gap, origin, done
        )
        self.carried = carried._replace(breaks=ByMeter(done.breaks[: done.breaks_of[-1]], done.breaks_of))
        return done

    def _usable_rows(self, meter: int) -> np.ndarray:
        rows = self.readings.order[self.readings.of[meter] : self.readings.of[meter + 1]]
        return rows[is_usable(self.readings.value[rows])]

    def _fit_new_meters(self) -> list[Change]:
        """A swap before a key's first reading begins its track, at the register that the new meter opened with."""
        events = []
        for meter, key in self.ruled.items():
            state, openings = (
                self.carried.states[meter],
                (each for each in self.rules.rulings[key] if each.new_open is not None),
            )
            swap = min(
                (each for each in openings if not each.span.clip(self.batch).empty),
                key=lambda each: each.start,
                default=None,
            )
            if swap and state["level"] < 0 and (self.readings.time[self._usable_rows(meter)[:1]] > swap.start).all():
                state["level"], state["shown"], state["earlier"] = swap.new_open, NO_REGISTER, NO_REGISTER
                state["read_at"] = state["changed_at"] = swap.start
                event = CounterSpan(swap.start - 1, swap.start, Kind.SWAP, Form.MARK, at=swap.start, ruled=Ruled.SWAP)
                events.append((swap.start, meter, event._replace(shown=state["level"], close=state["level"])))
        return events

    def _mark_ruled_swaps(self) -> None:
        """A step that is ruled a swap is a break, however ordinary it looks."""
        for meter, key in self.ruled.items():
            since = self.carried.states["read_at"][meter]
            if times := [each.start for each in self.rules.rulings[key] if each.kind == "swap" and each.start > since]:
                rows = self._usable_rows(meter)
                after = np.searchsorted(self.readings.time[rows], times)
                self.readings.ruled_swap[rows[after[after < len(rows)]]] = True

    def _rule_on_outages(self, spans: ByMeter) -> list[Change]:
        """An outage that an estimate cuts becomes its first piece. Returns the other pieces."""
        others = []
        for meter, key in self.ruled.items():
            own, rulings = spans.own(meter), self.rules.rulings[key]
            for row in np.flatnonzero(own["kind"] == Kind.OUTAGE):
                outage = CounterSpan._make(own[row].tolist())
                outage = outage._replace(ruled=Ruled.REAL) if ruling_on(rulings, outage.start, outage.end) else outage
                own[row], *later = cut_at_estimates(outage, rulings)
                others += [(piece.start, meter, piece) for piece in later]
        return others

    def _ruled_ranges(self) -> list[Change]:
        """The batch's part of each range that is accepted or has an estimate, which is shared evenly by the hour."""
        found = []
        whole_hours = Span(self.batch.start, self.batch.end + (self.batch.start - self.batch.end) % HOUR)
        for meter, key in self.ruled.items():
            for ruling in (each for each in self.rules.rulings[key] if each.is_range):
                if not (part := ruling.span.clip(whole_hours)).empty:
                    kind = Kind.ESTIMATE if ruling.kind == "estimate" else Kind.ACCEPTED
                    hourly = (ruling.value or 0.0) * HOUR / (ruling.end - ruling.start)
                    found.append((part.start, meter, CounterSpan(*part, kind, Form.MARK, counted=hourly)))
        return found

    def _note_rulings(self) -> None:
        """So that a repair goes on until a changed ruling's step is settled, however long the standstill."""
        states, (_, _, breaks, joints, told) = self.carried.states, self.carried
        states["rulings"] = 0
        for meter, key in self.ruled.items():
            starts = [*breaks.own(meter)["start"], *joints.own(meter)["span"]["start"], *told.own(meter)["start"]]
            since = min([states["read_at"][meter], states["changed_at"][meter] or NEVER, *starts])
            if bearing := [
                each for each in self.rules.rulings[key] if each.end > since and each.start < self.batch.end
            ]:
                states["rulings"][meter] = xxh3_64_intdigest(repr(bearing).encode())

    def _retirements(self) -> dict[int, int]:
        """For each retired meter, the end of its last hour."""
        retired = {
            meter: self.rules.retired_at[key] for meter, key in meters_named(self.keys, self.rules.retired_at).items()
        }
        return {
            meter: at - 1 + (self.batch.start - at + 1) % HOUR
            for meter, at in retired.items()
            if at - 1 <= self.batch.end
        }

    def _needing_rules(self, stirred: np.ndarray, retired: dict[int, int]) -> np.ndarray:
        """The meters whose story may have changed. On a healthy fleet there are none."""
        states, _, breaks, joints, told = self.carried
        marks, remembers = breaks.records["marks"], np.diff(joints.of) > 0
        is_troubled = remembers | breaks.any(marks & (VOUCHED | RIPE) != VOUCHED) | (np.diff(told.of) > 0)
        has_news = (states["read_at"] != self.before["read_at"]) | (
            states["unusable_until"] != self.before["unusable_until"]
        )
        lasting = np.isin(told.records["kind"], [Kind.HELD, Kind.STANDSTILL, Kind.OTHER_PACE, Kind.UNUSABLE])
        goes_on = told.any(lasting | (told.records["doubt"] == Doubt.TOO_NEW)) | (states["unusable"] > 0)
        oldest_kept = np.repeat(states["changed_at"] - limit.RETURN_WITHIN, np.diff(joints.of))
        forgets = joints.any(joints.records["span"]["end"] < oldest_kept)
        stands = (states["level"] >= 0) & may_stand_still(states["changed_at"], states["read_at"], self.rules.calendar)
        # A register that has just come back from a glitch may have stood still long before it.
        stands |= breaks.any(breaks.records["end"] == np.repeat(states["changed_at"], np.diff(breaks.of))) & is_troubled
        needing = (stirred & is_troubled) | (has_news & (goes_on | stands | forgets))
        for meter, key in self.ruled.items():
            has_ruling = any(not each.span.clip(self.batch).empty for each in self.rules.rulings[key])
            needing[meter] |= (has_news[meter] and is_troubled[meter]) or (has_ruling and states["level"][meter] >= 0)
        is_retired = np.isin(np.arange(len(states)), list(retired)) & (states["read_at"] != LONG_AGO)
        needing |= is_retired != states["retired"]
        states["retired"] = is_retired
        return np.flatnonzero(needing)

    def _tell(self, stirred: np.ndarray) -> list[Change]:
        carried, retired, changes = self.carried, self._retirements(), []
        queues, remembered, told = dict[int, list[Break]](), dict[int, list[Joint]](), dict[int, list[CounterSpan]]()
        meters = self._needing_rules(stirred, retired)
        if not len(meters):
            return []
        keys = self.keys.take(meters).to_pylist()
        for meter, key, latest in zip(meters.tolist(), keys, self._latest(meters, retired), strict=True):
            breaks = [Break._make((*each[:-1], Habit._make(each[-1]))) for each in carried.breaks.own(meter).tolist()]
            joints = list(map(_as_joint, carried.joints.own(meter).tolist()))
            story = tell(joints, breaks, latest, self.rules.of(key))
            earlier = list(map(CounterSpan._make, carried.told.own(meter).tolist()))
            changes += [(since, meter, span) for since, span in revisions(earlier, story.closed + story.open)]
            queues[meter] = [each for each in breaks if not each.marks & RIPE]
            remembered[meter], told[meter] = story.joints, story.open
        self.carried = carried._replace(
            breaks=carried.breaks.replaced(queues),
            joints=carried.joints.replaced(remembered),
            told=carried.told.replaced(told),
        )
        return changes

    def _latest(self, meters: np.ndarray, retired: dict[int, int]) -> list[Latest]:
        states = self.carried.states[meters]
        figures, habits = states[list(Latest._fields[:-3])].tolist(), habits_of(states, self.carried.fortnights[meters])
        return [
            Latest._make((*own, habit, retired.get(meter, NEVER), self.batch))
            for meter, own, habit in zip(meters.tolist(), figures, habits, strict=True)
        ]


def _as_joint(record: tuple) -> Joint:
    span, *numbers, habit, ignored, stood, drifts = record
    spans = CounterSpan._make(ignored), CounterSpan._make(stood)
    return Joint._make((CounterSpan._make(span), *numbers, Habit._make(habit), *spans, drifts))
