"""Checking stored days: against their hours and the registers, and for meters that do not report as they should."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import key_codes, shared_names, values
from heat_rollups.core.time.spans import HOUR, Span, join_spans
from heat_rollups.core.words import counted
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.events import DOUBTS, NO_EVENTS, meter_events
from heat_rollups.pipeline.steps.fleet_days import NEVER_HEARD, FleetDays, sum_by_window
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_COMPLETE, IS_STALE, Partition, Stale, partitions

LEAST_COVERAGE = 0.95
MOST_SILENT = 0.02  # of the fleet: in a large one, some meter is always silent
_NOISE = 1e-12  # of a register's size: what adding up 25 hours can lose in floating point, with room to spare
_DAYS_AT_A_TIME = 48
_HOURS_AT_A_TIME = 1_500_000  # of meters
_CONCERNS_KEPT = 100
_METERS_NAMED = 5
_TRIES = 20
_IS_CORRUPT = partitions.c.stale == Stale.CORRUPT.value
_GUESSES = {"swap": "taken for a meter swap", "reset": "register reset"}


class Check(NamedTuple):
    name: str
    description: str
    withholds: bool  # a day that fails it is not published


RECONCILES = Check(
    "reconciles",
    "Each meter's day equals its hours, equals close minus open plus recorded steps, and opens at the last close.",
    withholds=True,
)
NOT_NEGATIVE = Check("not_negative", "No meter's day or hour has a counter's sum below zero.", withholds=True)
COVERAGE = Check(
    "fleet_coverage", f"Readings cover at least {LEAST_COVERAGE:.0%} of the fleet's time.", withholds=False
)
SILENCE = Check(
    "silent_meters",
    f"At most {MOST_SILENT:.0%} of the meters in service sent nothing all day, though a reading was due.",
    withholds=False,
)


class Verdict(NamedTuple):
    passed: bool
    text: str
    figures: dict[str, float]


class Concern(NamedTuple):
    key: str
    coverage: float
    why: str


class CheckedDay(NamedTuple):
    day: Partition
    verdicts: dict[Check, Verdict]
    concerns: list[Concern]  # the gravest ones, in that order
    meters_of_concern: int
    load: np.ndarray  # by hour, the fleet's sum of the first counter
    estimated_load: np.ndarray


Faults = dict[int, dict[int, str]]  # by the places of the day and the meter in the grids


def checks_of(step: Step) -> tuple[Check, ...]:
    if not isinstance(step, DailyStep):
        return ()
    return (RECONCILES, NOT_NEGATIVE, COVERAGE, SILENCE) if step.tier.counters else (RECONCILES, SILENCE)


def unfit_days(step: Step, span: Span) -> list[tuple[Span, str]]:
    """The days in `span` that must not be published, and why. Stale days are left to the gate."""
    return [
        (checked.day.span, "; ".join(reasons))
        for checked in check_days(step, [span])
        if (reasons := [each.text for check, each in checked.verdicts.items() if check.withholds and not each.passed])
    ]


def check_days(step: Step, spans: Sequence[Span]) -> Iterator[CheckedDay]:
    """The current days in `spans`, in order. A step that is no daily tier has none."""
    if not isinstance(step, DailyStep):
        return
    for span in join_spans(spans):
        days = step.project.store.partitions(step.name, span)
        if not days:
            continue
        events = _events_of_concern(step, span)
        size = int(np.clip(_HOURS_AT_A_TIME // (24 * max(day.rows for day in days) + 1), 1, _DAYS_AT_A_TIME))
        edges = step.project.calendar.edges("day", Span(days[0].start, days[-1].end)).tolist()
        for first in range(0, len(edges) - 1, size):
            yield from _check_piece(step, Span(edges[first], edges[min(first + size, len(edges) - 1)]), events)


def _events_of_concern(daily: DailyStep, span: Span) -> pa.Table:
    """Those with a doubt first. None while their files are corrupt; the days are checked again once repaired."""
    try:
        events = meter_events(daily.hourly, span, overlapping=True)
    except CorruptFile:
        return NO_EVENTS
    guesses = pc.and_(events["doubt"].is_null(), pc.is_in(events["kind"], pa.array(list(_GUESSES))))
    return pa.concat_tables([events.filter(events["doubt"].is_valid()), events.filter(guesses)])


def _check_piece(daily: DailyStep, span: Span, events: pa.Table, tries: int = _TRIES) -> list[CheckedDay]:
    store, calendar, hourly = daily.project.store, daily.project.calendar, daily.hourly
    reach = Span(span.start - HOUR, span.end)
    before = store.partitions(daily.name, span, IS_COMPLETE, ~IS_STALE)
    hours = store.partitions(hourly.name, reach)
    unsettled = [hour.span for hour in hours if hour.stale] + store.spans(hourly.scan.name, reach, IS_STALE)
    # A day that is the same before and after the look at its hours was made from exactly those.
    after = {(day.start, day.hash) for day in store.partitions(daily.name, span, ~IS_STALE)}
    around = Span(reach.start - HOUR, span.end + HOUR)
    corrupt = [found for name in (hourly.name, hourly.scan.name) for found in store.spans(name, around, _IS_CORRUPT)]
    # Hours are cut from the scan's files of the hours beside them too.
    lost = {day for each in corrupt for day in calendar.edges("day", Span(each.start - HOUR, each.end + 2 * HOUR))[:-1]}
    days = [day for day in before if (day.start, day.hash) in after and day.start not in lost]
    if not days:
        return []
    firsts = {day.start for day in days}
    hours = [hour for hour in hours if hour.end in firsts or calendar.floor("day", hour.start) in firsts]
    try:
        return list(_Inspection(daily, days, hours, unsettled).days(events))
    except CorruptFile:
        # Reading the file has marked its partitions for repair, so the next try leaves them out.
        if not tries:
            raise
        return _check_piece(daily, span, events, tries - 1)


class _Inspection:
    def __init__(self, daily: DailyStep, days: list[Partition], hours: list[Partition], unsettled: list[Span]) -> None:
        self.daily, self.partitions, self.counters = daily, days, daily.tier.counters
        own = [f"{counter}_{part}" for counter in self.counters for part in ("sum", "estimated", "open", "close")]
        steps = [f"{counter}_step" for counter in self.counters]
        self.fleet = fleet = FleetDays(daily, days, [*own, *steps, "coverage", "final"])
        read = [name for name in own if not name.endswith("_open")]
        rows = daily.hourly.read(daily.project.store, hours, ["time", "key", "reading_count", *read])
        self.hours, self.time = rows, values(rows, "time")
        # A meter that has hours but no day is a fault too, so the grids are widened to hold it.
        codes, names = key_codes(rows)
        names, (self._columns, places) = shared_names([fleet.names, names])
        self.keys, self.meter = names.to_pylist(), places[codes]
        self.day = np.searchsorted(fleet.edges, self.time, "right") - 1
        self.shape = (len(fleet.edges) - 1, len(names))
        # While a repair passes midnight, the hours on either side of it are of different ages.
        self.settled = np.ones(self.shape[0], bool)
        for span in unsettled:
            self.settled &= (span.end <= fleet.edges[:-1] - HOUR) | (span.start >= fleet.edges[1:])

    def days(self, events: pa.Table) -> Iterator[CheckedDay]:
        fleet, calendar = self.fleet, self.daily.project.calendar
        unreconciled, negative = self._unreconciled(), self._negative()
        expected = self._widened(fleet.expected(), False)
        on_schedule = self._widened(fleet.on_schedule(), False)
        silent = expected & ~(self._grid("reading_count") > 0) & ~on_schedule
        coverage = np.nan_to_num(self._grid("coverage")) if self.counters else np.where(silent, 0.0, 1.0)
        coverage[on_schedule] = 1
        doubts, last_heard = self._doubts(events), self._widened(fleet.last_heard, NEVER_HEARD)
        hour_edges = calendar.edges("hour", Span(int(fleet.edges[0]) - HOUR, int(fleet.edges[-1])))
        load, estimated = (
            sum_by_window(self.hours, values(self.hours, f"{(*self.counters, '')[0]}_{part}"), hour_edges)
            for part in ("sum", "estimated")
        )
        for partition in self.partitions:
            day = int(np.searchsorted(fleet.edges, partition.start))
            verdicts = {
                RECONCILES: self._judge_faults(unreconciled[day], "does not reconcile", "Every meter reconciles."),
                NOT_NEGATIVE: self._judge_faults(negative[day], "is negative", "No sum is negative."),
                COVERAGE: _judge_coverage(coverage[day, expected[day]]),
                SILENCE: self._judge_silence(np.flatnonzero(silent[day]), int(expected[day].sum())),
            }
            faults, quiet = [*unreconciled[day].items(), *negative[day].items()], np.flatnonzero(silent[day])
            patchy = np.flatnonzero(expected[day] & ~silent[day] & (coverage[day] < LEAST_COVERAGE))
            patchy = patchy[np.argsort(coverage[day, patchy], kind="stable")]
            notes = faults + [(m, self._since(last_heard[day, m])) for m in quiet[:_CONCERNS_KEPT].tolist()]
            notes += doubts[day] + [(m, "gaps between readings") for m in patchy[:_CONCERNS_KEPT].tolist()]
            count = len(np.unique(np.concatenate([[m for m, _ in notes], quiet, patchy])))
            hours = slice(*np.searchsorted(hour_edges, partition.span))
            verdicts = {check: verdicts[check] for check in checks_of(self.daily)}
            concerns = self._concerns(notes, coverage[day])
            yield CheckedDay(partition, verdicts, concerns, count, load[hours], estimated[hours])

    def _concerns(self, notes: Sequence[tuple[int, str]], coverage: np.ndarray) -> list[Concern]:
        reasons = defaultdict(list)
        for meter, why in notes:
            reasons[meter].append(why)
        gravest = islice(reasons.items(), _CONCERNS_KEPT)
        return [Concern(self.keys[meter], float(coverage[meter]), "; ".join(why)) for meter, why in gravest]

    def _unreconciled(self) -> Faults:
        faults: Faults = defaultdict(dict)

        def compare(column: str, found: np.ndarray, due: np.ndarray, noise: np.ndarray | float, origin: str) -> None:
            for day, meter in np.argwhere(np.abs(found - due) > noise).tolist():
                text = f"{column} is {found[day, meter]:.12g}, but {origin} {due[day, meter]:.12g}"
                faults[day].setdefault(meter, text)

        for counter in self.counters:
            total, opening, closing, step = (self._grid(f"{counter}_{x}") for x in ("sum", "open", "close", "step"))
            noise = _NOISE * sum(np.abs(np.nan_to_num(size)) for size in (total, opening, closing, step)) + 1e-9
            summed = self._summed(f"{counter}_sum")
            compare(f"{counter}_sum", np.nan_to_num(total), summed, noise, "its hours add up to")
            # The hours between a slow meter's readings are estimates, while its day is none.
            estimated, most = np.nan_to_num(self._grid(f"{counter}_estimated")), self._summed(f"{counter}_estimated")
            compare(f"{counter}_estimated", estimated, np.minimum(estimated, most), noise, "its hours add up to")
            advance = np.nan_to_num(closing - opening) + np.nan_to_num(step)
            compare(f"{counter}_sum", np.nan_to_num(total), advance, noise, "the register advanced by")
            compare(f"{counter}_open", opening, self._last_close(counter), noise, "the day before closed at")
        readings = np.nan_to_num(self._grid("reading_count"))
        compare("reading_count", readings, self._summed("reading_count"), 0, "its hours add up to")
        return faults

    def _negative(self) -> Faults:
        faults: Faults = defaultdict(dict)
        for name in (f"{counter}_sum" for counter in self.counters):
            total, hourly = self._grid(name), values(self.hours, name)
            for day, meter in np.argwhere(total < 0).tolist():
                faults[day].setdefault(meter, f"{name} is {total[day, meter]:.12g}")
            for row in np.flatnonzero(hourly < 0):
                text = f"{name} is {hourly[row]:.12g} at {self.daily.project.show(int(self.time[row]))}"
                faults[int(self.day[row])].setdefault(int(self.meter[row]), text)
        return faults

    def _doubts(self, events: pa.Table) -> dict[int, list[tuple[int, str]]]:
        """By day, the meters that are in doubt or were taken for a new one, and why, the gravest first."""
        span = Span(self.partitions[0].start, self.partitions[-1].end)
        places, doubts = {key: place for place, key in enumerate(self.keys)}, defaultdict(list)
        is_final = self._grid("final") == 1  # in spite of a doubt, where a person has released its hours
        nearby = (values(events, "since") < span.end) & (values(events, "until") >= span.start)
        for event in events.filter(nearby).to_pylist():
            why, meter = DOUBTS.get(event["doubt"]) or _GUESSES[event["kind"]], places.get(event["key"])
            during = (event["since"], event["until"] - 1) if event["doubt"] else (event["time"],) * 2
            first, last = np.searchsorted(self.fleet.edges, during, "right") - 1
            for day in range(max(first, 0), min(last + 1, self.shape[0])):
                if meter is not None and not (event["doubt"] and is_final[day, meter]):
                    doubts[day].append((meter, why))
        return {day: list(dict.fromkeys(doubts[day])) for day in range(self.shape[0])}

    def _grid(self, column: str) -> np.ndarray:
        return self._widened(self.fleet[column], np.nan)

    def _widened(self, grid: np.ndarray, empty: float) -> np.ndarray:
        wide = np.full(self.shape, empty, grid.dtype)
        wide[:, self._columns] = grid
        return wide

    def _summed(self, column: str) -> np.ndarray:
        """By another route than the merge that made the days."""
        days, meters = self.shape
        cells = (self.day + 1) * meters + self.meter  # the hour before the first day goes into a row that is dropped
        sums = np.bincount(cells, np.nan_to_num(values(self.hours, column)), (days + 1) * meters)
        return sums[meters:].reshape(self.shape)

    def _last_close(self, counter: str) -> np.ndarray:
        """From the hour before each day, so that a day is not blamed for a wrong row of the day before."""
        closes, starts = np.full(self.shape, np.nan), self.fleet.edges[:-1]
        last = np.flatnonzero(np.isin(self.time + HOUR, starts[self.settled]))
        closes[self.day[last] + 1, self.meter[last]] = values(self.hours, f"{counter}_close")[last]
        return closes

    def _since(self, last_heard: int) -> str:
        day = self.daily.project.show_day(int(last_heard))
        return "silent" if last_heard == NEVER_HEARD else f"silent; last reading on {day}"

    def _judge_silence(self, silent: np.ndarray, expected: int) -> Verdict:
        if not len(silent):
            return Verdict(True, "No meter was silent.", {"silent_meters": 0})
        named = ", ".join(self.keys[m] for m in silent[:_METERS_NAMED]) + ", ..." * (len(silent) > _METERS_NAMED)
        text = f"{len(silent):,} of {counted(expected, 'meter')} sent nothing: {named}"
        return Verdict(len(silent) <= MOST_SILENT * expected, text, {"silent_meters": len(silent)})

    def _judge_faults(self, faults: dict[int, str], fault: str, in_order: str) -> Verdict:
        if not faults:
            return Verdict(True, in_order, {"meters_failing": 0})
        meter, text = next(iter(faults.items()))
        more = f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""
        return Verdict(False, f"meter {self.keys[meter]} {fault}: {text}{more}", {"meters_failing": len(faults)})


def _judge_coverage(coverage: np.ndarray) -> Verdict:
    if not len(coverage):
        return Verdict(True, "No meter is expected.", {})
    mean, patchy = float(coverage.mean()), int((coverage < LEAST_COVERAGE).sum())
    text = f"Readings cover {mean:.1%} of the fleet's time; {counted(patchy, 'meter')} under {LEAST_COVERAGE:.0%}."
    return Verdict(mean >= LEAST_COVERAGE, text, {"coverage": mean})
