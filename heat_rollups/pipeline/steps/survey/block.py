"""This module surveys one block of days, together with the block before it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.hashing import hash_each
from heat_rollups.core.arrays.tables import keyed_table, spread, texts, values
from heat_rollups.core.expectation.fleet import Expectation, FleetDays, expect
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.time.spans import ALWAYS, Span, subtract_spans
from heat_rollups.core.time.windows import Calendar
from heat_rollups.pipeline.steps.survey.days import FIRST_ENDS, LAST_ENDS, Days, extend_ends
from heat_rollups.store.manifest import Partition
from heat_rollups.store.view import View

_DIGITS = 5
_SATURDAY = 5 * 24  # in hours of the week
_FINDINGS = pa.schema(
    {"time": pa.int64(), "key": pa.string(), "end": pa.int64(), "counter": pa.string(), "missing": pa.float64()}
)


class Finding(NamedTuple):
    """A finding is a run of one meter's days: a counter's shortfall or, without a counter, days that are not final."""

    time: int
    key: str
    end: int
    counter: str = ""
    missing: float = 0.0  # as a share of the expected use


class Given(NamedTuple):
    """These are all the inputs of a block's survey, apart from the results of earlier blocks."""

    window: Span  # the block, and the one before it
    start: int  # of the block itself
    days: Sequence[Partition]
    corrections: Sequence[Correction]
    weather: np.ndarray


class Results(NamedTuple):
    roster: pa.Table  # a row for each meter that has had a day so far
    findings: pa.Table
    expected: pa.Table  # a row for each meter's day whose use somebody may ask for, with a column for each counter


class _Model(NamedTuple):
    fleet: FleetDays
    expectation: Expectation
    lines: list[tuple[int, Span]]  # the meter and the time of each `estimate` without a value


def survey_block(
    view: View, calendar: Calendar, config: CascadeMeasurement, given: Given, roster: pa.Table, found: Sequence[Finding]
) -> Results:
    """Survey one block. `roster` is as it was before the window, and `found` is what the block before reported."""
    tier = TierColumns.of(config)
    days = Days(view, given.days, calendar.edges("day", given.window), tier, texts(roster, "key"))
    block = _Block(calendar, days, given, roster)
    findings, models = block.open_days(tier.counters), {}
    for name, counter in config.counters.items():
        shortfalls, models[name] = block.follow(name, counter.field, found)
        findings += shortfalls
    meters = np.arange(len(days.keys))
    has_been_seen = np.any([~np.isnan(column) for column in block.roster.values()], axis=0)
    day, meter = np.divmod(np.flatnonzero(block.is_asked_for), max(len(meters), 1))
    expected = {name: _rounded(block.expected(*model)[day, meter]) for name, model in models.items()}
    return Results(
        keyed_table(np.full(len(meters), given.start), meters, days.keys, block.roster).filter(has_been_seen),
        pa.Table.from_pylist([finding._asdict() for finding in findings], _FINDINGS),
        keyed_table(days.edges[day], meter, days.keys, expected),
    )


def _rounded(use: np.ndarray) -> np.ndarray:
    """Leave out the digits that are only the noise of the model's arithmetic."""
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(np.where(use > 0, use, 1), dtype=float)))
    return np.rint(use * scale) / scale


class _Block:
    def __init__(self, calendar: Calendar, days: Days, given: Given, before: pa.Table) -> None:
        self.calendar, self.days, self.given, self.edges = calendar, days, given, days.edges
        self._before, self._lots = before, hash_each(days.keys)
        self._own = Span(given.start, given.window.end)
        self._is_own = (self.edges[:-1] >= given.start)[:, None]
        self.roster = days.rhythm()
        for name, figure in self.roster.items():
            earlier = self._earlier(name)
            self.roster[name] = np.where(np.isnan(figure), earlier, figure)
        self.roster["first_heard"] = np.fmin(self.roster["first_heard"], self._earlier("first_heard"))
        self.is_asked_for = days.grids["open"] & self._is_own
        keys = pa.array([each.key for each in given.corrections], pa.string())
        meters = pc.index_in(keys, days.keys).to_pylist()
        self._corrections = [(m, each) for m, each in zip(meters, given.corrections, strict=True) if m is not None]

    def open_days(self, counters: Sequence[str]) -> list[Finding]:
        """Return the runs of days that are not final, though the meter has been read since."""
        if not counters:
            return []
        read_until = np.fmin.reduce([self.days.ends[f"{counter}_until"] for counter in counters])
        is_open = self.is_asked_for & (self.edges[1:, None] <= read_until)
        meters = np.flatnonzero(is_open.any(axis=0))
        changes = np.diff(np.pad(is_open[:, meters].T.astype(np.int8), ((0, 0), (1, 1))))
        (meter, first), (_, end) = np.nonzero(changes == 1), np.nonzero(changes == -1)
        keys = self.days.keys.take(meters[meter]).to_pylist()
        return list(map(Finding, self.edges[first].tolist(), keys, self.edges[end].tolist()))

    def follow(self, counter: str, field: str, found: Sequence[Finding]) -> tuple[list[Finding], _Model]:
        """Return a counter's new shortfalls and its model, and enter it in the roster."""
        names = [f"{counter}_{part}" for part in (*FIRST_ENDS, *LAST_ENDS)]
        self.roster |= {name: self._earlier(name) for name in names}
        extend_ends(self.roster, self.days.ends, np.arange(len(self.days.keys)), counter)
        corrections = [(meter, each) for meter, each in self._corrections if each.field in ("", field)]
        fleet = self._as_ruled(counter, corrections)
        expectation = expect(fleet)
        self.roster[f"{counter}_usual_day"] = expectation.usual_day().astype(float)
        self._ask_for_unread(counter, corrections)
        lines = [(meter, each.span) for meter, each in corrections if each.is_for_the_model]
        for meter, span in lines:
            self.is_asked_for[self._days_of(span.clip(self._own)), meter] = True
        shortfalls = []
        for meter, first, end, counted, due in expectation.shortfalls.tolist():
            key = self.days.keys[meter].as_py()
            told = [Span(each.time, each.end) for each in found if (each.key, each.counter) == (key, counter)]
            span = Span(int(self.edges[first]), int(self.edges[end]))
            for part in subtract_spans([span], told) if span.end > self.given.start else ():
                shortfalls.append(Finding(part.start, key, part.end, counter, 1 - counted / due))
                self.is_asked_for[self._days_of(part), meter] = True
        return shortfalls, _Model(fleet, expectation, lines)

    def expected(self, fleet: FleetDays, expectation: Expectation, lines: Sequence[tuple[int, Span]]) -> np.ndarray:
        """Return the expected use. `lines` get it as of each month's end, so that later days change no estimate."""
        expected = expectation.where(self.is_asked_for)
        months = self.calendar.edges("month", self._own).tolist() if lines else []
        for month in (self._own.clip(each) for each in map(Span, months, months[1:])):
            parts = [(meter, self._days_of(span.clip(month))) for meter, span in lines if not span.clip(month).empty]
            if not parts:
                continue
            then = fleet.until(self._days_of(month).stop)
            meters = np.union1d(then.panel(), [meter for meter, _ in parts])
            settled = expect(then.of(meters)).where(self.is_asked_for[: len(then.use), meters])
            for meter, days in parts:
                own = settled[days, np.searchsorted(meters, meter)]
                expected[days, meter] = np.where(np.isnan(own), expected[days, meter], own)  # it began later
        return expected

    def _as_ruled(self, counter: str, corrections: Sequence[tuple[int, Correction]]) -> FleetDays:
        """Return the fleet's days under the rulings. An `estimate` hides the use, and a `real` accepts its days."""
        use, is_measured = self.days.grids[f"{counter}_use"], self.days.grids[f"{counter}_measured"]
        is_accepted = np.zeros(use.shape, bool)
        for meter, each in corrections:
            days = self._days_of(each.span)
            if each.kind == "estimate":
                use[days, meter], is_measured[days, meter] = np.nan, False
            elif each.kind == "real" and each.is_range:
                is_accepted[days, meter] = True
            elif each.kind == "real":  # one without a range accepts the standstill that it lies in
                end = self._days_of(Span(ALWAYS.start, each.start)).stop
                moved = np.flatnonzero(use[:end, meter] > 0)
                is_accepted[moved[-1] + 1 if len(moved) else 0 : end, meter] = True
        is_weekend = self.calendar.hours_of_week(self.edges[:-1]) >= _SATURDAY
        usual_day = self._earlier(f"{counter}_usual_day")
        return FleetDays(use, is_measured, is_accepted, self._lots, usual_day, self.given.weather, is_weekend)

    def _ask_for_unread(self, counter: str, corrections: Sequence[tuple[int, Correction]]) -> None:
        """Mark the days of service that lie before a meter's first reading, or after its last."""
        since, until = self.roster[f"{counter}_since"], self.roster[f"{counter}_until"]
        begins, ends = since.copy(), np.full(len(since), np.inf)
        for meter, each in (each for each in corrections if each[1].kind == "inactive"):
            begins[meter] = each.end if each.start == ALWAYS.start else begins[meter]
            ends[meter] = each.start if each.end == ALWAYS.end else ends[meter]
        for start, end in ((begins, since), (until, ends)):
            meters = np.flatnonzero(start < np.minimum(end, self.edges[-1]))
            touches = (self.edges[1:, None] > start[meters]) & (self.edges[:-1, None] < end[meters])
            self.is_asked_for[:, meters] |= touches & self._is_own

    def _days_of(self, span: Span) -> slice:
        first = max(int(np.searchsorted(self.edges, span.start, "right")) - 1, 0)
        return slice(
            first, first if span.empty else min(int(np.searchsorted(self.edges, span.end)), len(self.edges) - 1)
        )

    def _earlier(self, name: str) -> np.ndarray:
        return spread(values(self._before, name), self.days.known_places, len(self.days.keys))
