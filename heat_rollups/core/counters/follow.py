"""This module follows a counter through a batch of readings, from one carry to the next."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from heat_rollups.core.arrays.loops import order_by_meter
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters.carry import CARRY_SCHEMA, ByMeter, Carried
from heat_rollups.core.counters.inputs import CounterReadings, CounterRules, meters_named
from heat_rollups.core.counters.outline import FIRST, LEAP, ORDINARY, POINT
from heat_rollups.core.counters.records import LONG_AGO, NEVER, NO_REGISTER, SPAN, CounterSpan, Doubt, Kind, Ruled
from heat_rollups.core.counters.rulings import cut_at_estimates, ruled_ranges, rulings_on
from heat_rollups.core.counters.screen import REAL_RULED, SWAP_RULED, Readings, Screened, Terms, screen
from heat_rollups.core.counters.spans import Change, as_table, changes_table, no_spans, revisions
from heat_rollups.core.counters.thin import is_usable
from heat_rollups.core.counters.thresholds import TAIL, WITNESSES
from heat_rollups.core.counters.verdicts import Case, Series
from heat_rollups.core.time.spans import DAY, HOUR, Span

_BLOCK_READINGS = 150_000


class Followed(NamedTuple):
    spans: pa.Table  # `time` is the earliest instant that a span changes; the other columns are CounterSpan's
    carry: pa.Table


def follow(readings: CounterReadings, carry: pa.Table | None, rules: CounterRules, batch: Span) -> Followed:
    """Return the spans that these readings make or change. `batch` starts at an hour's edge, and ends with them.

    Each call decides as if the readings ended here, so a span may replace an earlier one with the same meter, start
    and kind. Wherever the batches are cut, the latest spans and the carry are the same.
    """
    carry = CARRY_SCHEMA.empty_table() if carry is None else carry.combine_chunks()
    given = readings.keys.cast(pa.string())
    ruled = pa.array([key for key, own in rules.rulings.items() if any(x.kind == "estimate" for x in own)], pa.string())
    keys = pc.unique(pa.concat_arrays([*carry["key"].cast(pa.string()).chunks, given, ruled])).sort()
    carried_in = pc.index_in(keys, carry["key"])
    order, of = order_by_meter(readings.meter, pc.index_in(given, keys).to_numpy(), len(keys))
    time, value = read_only(readings.time, np.int64), read_only(readings.value, np.float64)
    serial, length = read_only(readings.serial, np.float64), read_only(readings.length, np.int64)
    rest = readings.stands_for, readings.smooth, serial, length, np.zeros(len(time), np.int8)
    extent = Span(int(time.min()), int(time.max()) + 1) if len(time) else Span(batch.start, batch.start + 1)
    terms = Terms(rules.max_gap, float(rules.negligible), batch.start % HOUR, rules.calendar.edges("month", extent))

    def follow_block(block: slice) -> tuple[pa.Table, pa.Table]:
        own = Readings(order, of[block.start : block.stop + 1], time, value, *rest)
        meters = _Meters(keys[block], Carried.unpack(carry, carried_in[block]), own, rules, terms, batch)
        return meters.follow(keys, block.start), meters.carried.pack(keys[block])

    work = np.diff(of) + 20
    edges = [0, *(np.flatnonzero(np.diff(np.cumsum(work) // _BLOCK_READINGS)) + 1).tolist(), len(keys)]
    results = map_threaded(follow_block, (slice(*pair) for pair in pairwise(edges) if len(keys)))
    if not results:
        return Followed(no_spans(), carry)
    return Followed(*map(pa.concat_tables, zip(*results, strict=True)))


class _Meters:
    """This class follows a block of meters that is small enough to stay in the processor's cache."""

    def __init__(
        self, keys: pa.Array, carried: Carried, readings: Readings, rules: CounterRules, terms: Terms, batch: Span
    ) -> None:
        self.keys, self.carried, self.readings = keys, carried, readings
        self.rules, self.terms, self.batch = rules, terms, batch
        self.ruled, self.max_rates = meters_named(keys, rules.rulings), rules.max_rates(keys)
        self.changes: list[Change] = []
        self.steps: list[tuple[np.ndarray, np.ndarray]] = []  # the screen's spans, after their meters

    def follow(self, keys: pa.Array, first: int) -> pa.Table:
        """Move `carried` on, and return the spans that change. These meters are `keys` from `first` on."""
        states, outlines, told = self.carried
        self._mark_ruled_steps()
        done = self._screen(slice(0, len(states)), self.readings.of, outlines)
        retired, outlines = self._retirements(), ByMeter(done.points, done.points_of)
        meters = self._needing_judge(done.is_troubled, retired)
        judged = {
            meter: self._judge(meter, key, outlines.own(meter), int(done.reached[meter]), retired.get(meter, NEVER))
            for meter, key in zip(meters.tolist(), self.keys.take(meters).to_pylist(), strict=True)
        }
        outlines = outlines.replaced({meter: points for meter, (points, _) in judged.items()})
        self.carried = Carried(states, outlines, told.replaced({meter: spans for meter, (_, spans) in judged.items()}))
        self._note_rulings()
        meter, steps = map(np.concatenate, zip(*self.steps, strict=True)) if self.steps[1:] else self.steps[0]
        changes = changes_table([(at, first + own, span) for at, own, span in self.changes], keys)
        return pa.concat_tables([as_table(steps["start"], first + meter, keys, steps), changes])

    def _screen(self, meters: slice, of: np.ndarray, outlines: ByMeter, *, is_resumed: bool = False) -> Screened:
        size, count = len(of) - 1, int(of[-1] - of[0])
        # An interval value may come with a hole or an overlap, and each day's move with the days before it.
        most = count * (2 if len(self.readings.length) else 1)
        daily_moves = min(count, size * 2 * int(np.ptp(self.terms.months) // DAY))
        points, spans = np.empty(most + len(outlines.records), POINT), np.empty(most + WITNESSES * daily_moves, SPAN)
        points_of, spans_of = np.empty((2, size + 1), np.int64)
        done = Screened(points, points_of, spans, spans_of, np.empty(size, np.int64), np.empty(size, bool))
        readings, states = self.readings._replace(of=of), self.carried.states[meters]
        screen(readings, states, *outlines, self.max_rates[meters], self.terms, is_resumed, done)
        written = ByMeter(spans[: spans_of[-1]], spans_of)
        for meter in (meter for meter in self.ruled if meters.start <= meter < meters.stop):
            self._rule_on_steps(meter, written.own(meter - meters.start))
        self.steps.append((np.repeat(np.arange(meters.start, meters.stop), np.diff(spans_of)), written.records))
        return done

    def _judge(self, meter: int, key: str, points: np.ndarray, reached: int, retired_at: int) -> tuple[np.ndarray, ...]:
        """Take a meter through the rest of its readings, and return its outline and its unsettled spans."""
        state, end = self.carried.states.view(np.recarray)[meter], int(self.readings.of[meter + 1])
        earlier = list(map(CounterSpan._make, self.carried.told.own(meter).tolist()))
        series = Series(points, state, self.rules.of(key), _lasting_pace(earlier, points, state), self.batch)
        settled: list[CounterSpan] = []
        while reached < end:
            case = Case(series)
            spans, points = case.spans(), case.settled()
            state.screened -= len(series.points) - len(points)
            state.is_troubled = (points["mark"][: state.screened] >= LEAP).any()
            settled += [span for span in spans if state.is_anchored and span.end <= points["since"][0]]
            rest, outline = np.array([reached, end]), ByMeter(points, np.array([0, len(points)]))
            done = self._screen(slice(meter, meter + 1), rest, outline, is_resumed=True)
            points, reached = done.points[: done.points_of[1]].copy(), int(done.reached[0])
            series = series._replace(points=points, other_pace=_lasting_pace(spans, points, state))
        spans = Case(series._replace(retired_at=retired_at)).spans()
        self.changes += [(since, meter, span) for since, span in revisions(earlier, settled + spans)]
        return points, np.array(spans, SPAN)

    def _mark_ruled_steps(self) -> None:
        """Flag the steps that rulings name, so that the screen breaks at a swap and learns from a real step."""
        readings = self.readings
        for meter, key in self.ruled.items():
            state, rows = self.carried.states[meter], readings.order[readings.of[meter] : readings.of[meter + 1]]
            since = state["heard_at"] if len(self.carried.outlines.own(meter)) else LONG_AGO
            rows = rows[is_usable(readings.value[rows])]
            for kind, mark in (("swap", SWAP_RULED), ("real", REAL_RULED)):
                lines = rulings_on(self.rules.rulings[key], kind, since, NEVER)
                after = np.searchsorted(readings.time[rows], [each.start for each in lines if not each.is_range])
                readings.ruled[rows[after[after < len(rows)]]] |= mark

    def _rule_on_steps(self, meter: int, spans: np.ndarray) -> None:
        """Apply the rulings to the screen's spans. A gap that an estimate cuts becomes its first piece."""
        rulings = self.rules.rulings[self.ruled[meter]]
        for row in np.flatnonzero(spans["kind"] > Kind.PLAIN):
            span = CounterSpan._make(spans[row].tolist())
            if rulings_on(rulings, "real", span.start, span.end):
                span = span._replace(doubt=Doubt.NONE, ruled=Ruled.REAL)
            spans[row], *later = cut_at_estimates(span, rulings)
            self.changes += [(piece.start, meter, piece) for piece in later]

    def _note_rulings(self) -> None:
        """Write the batch's part of each range, and have a repair go on until a changed ruling's step is settled."""
        states, outlines, told = self.carried
        states["rulings"] = 0
        hours = Span(self.batch.start, self.batch.end + (self.batch.start - self.batch.end) % HOUR)
        for meter, key in self.ruled.items():
            rulings = self.rules.rulings[key]
            self.changes += [(span.start, meter, span) for span in ruled_ranges(rulings, hours)]
            starts = [states["heard_at"][meter], *_open_since(outlines.own(meter)), *told.own(meter)["start"]]
            if bearing := sorted(repr(x) for x in rulings if x.end > min(starts) and x.start < self.batch.end):
                states["rulings"][meter] = xxh3_64_intdigest("".join(bearing).encode())

    def _retirements(self) -> dict[int, int]:
        """Return the end of each retired meter's last hour."""
        retired = {
            meter: self.rules.retired_at[key] for meter, key in meters_named(self.keys, self.rules.retired_at).items()
        }
        return {
            meter: at - 1 + (self.batch.start - at + 1) % HOUR
            for meter, at in retired.items()
            if at - 1 <= self.batch.end
        }

    def _needing_judge(self, is_troubled: np.ndarray, retired: dict[int, int]) -> np.ndarray:
        """Return the meters whose verdicts may have changed. A healthy fleet has next to none."""
        states, _, told = self.carried
        is_known = states["heard_at"] != LONG_AGO
        needing = (np.diff(self.readings.of) > 0) & (is_troubled | (np.diff(told.of) > 0) | (states["unusable"] > 0))
        for meter, key in self.ruled.items():
            closings = rulings_on(self.rules.rulings[key], "swap", states["heard_at"][meter], self.batch.end - 1)
            needing[meter] |= is_known[meter] and bool(closings)
        is_retired = np.isin(np.arange(len(states)), list(retired)) & is_known
        needing |= is_retired != states["is_retired"]
        states["is_retired"] = is_retired
        return np.flatnonzero(needing)


def _open_since(points: np.ndarray) -> np.ndarray:
    """Return the earliest instant of an outline that may yet be judged, in an array that is empty if it is."""
    may_be_judged = points["is_kept"] | ~np.isin(points["mark"], [ORDINARY, FIRST])
    may_be_judged[-TAIL:] = True
    return points["since"][:-1][may_be_judged[1:]][:1] if len(points) > 1 else points["since"]


def _lasting_pace(spans: list[CounterSpan], points: np.ndarray, state: np.record) -> CounterSpan | None:
    """Return the span of another pace that began before the outline does and reaches into it, if there is one."""
    began = points["since"][0] if state["is_anchored"] else LONG_AGO
    earlier = (each for each in spans if each.kind == Kind.OTHER_PACE and each.at <= began)
    return next((each for each in earlier if each.close == NO_REGISTER or each.end > began), None)
