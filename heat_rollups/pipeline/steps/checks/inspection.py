"""This module checks some days of the whole fleet at once, as grids of days and meters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import key_codes, shared_names, values
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.core.words import counted
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.checks.kinds import (
    COVERAGE,
    LEAST_COVERAGE,
    MOST_SILENT,
    NOT_NEGATIVE,
    RECONCILES,
    SILENCE,
    CheckedDay,
    Concern,
    Verdict,
    checks_of,
)
from heat_rollups.pipeline.steps.events import DOUBTS
from heat_rollups.pipeline.steps.service import Service
from heat_rollups.pipeline.steps.survey import Roster, survey_of
from heat_rollups.store.manifest import Partition

_NEVER_HEARD = ALWAYS.start
_SELDOM = 2.1  # a meter whose patience is over this many times `max_gap` has a gap at every step
_DAILY_PATIENCE = 3 * DAY  # a meter whose patience is longer than this is read less often than daily

_NOISE = 1e-12  # of a register's size: what adding up 25 hours can lose in floating point, with room to spare
_CONCERNS_KEPT = 100
_METERS_NAMED = 5
GUESSES = {"swap": "taken for a meter swap", "reset": "register reset"}


Faults = dict[int, dict[int, str]]  # by the places of the day and the meter in the grids


class DayGrids:
    def __init__(self, daily: DailyStep, days: Sequence[Partition], columns: Sequence[str], others: pa.Array) -> None:
        """Read one or more `days`, given in order. Every known meter gets a column, and so do the `others`."""
        project, roster, service = daily.project, survey_of(daily).roster, Service(daily)
        self.edges = project.calendar.edges("day", Span(days[0].start, days[-1].end))
        guessed = [f"{counter}_guessed" for counter in daily.tier.counters]
        self._rows = project.store.read(days, ["time", "key", "reading_count", *guessed, *columns])
        codes, names = key_codes(self._rows)
        self.keys, (places, _, self.places_of_others) = shared_names([names, roster.keys, others])
        self._cells = np.searchsorted(self.edges, values(self._rows, "time")), places[codes]
        roster, starts, ends = roster.of(self.keys), self.edges[:-1, None], self.edges[1:, None]
        heard_before = np.where(roster.last_heard < self.edges[0], roster.last_heard, _NEVER_HEARD)
        # The start of the meter's latest day with a reading, up to each day, as far as that is known.
        self.last_heard = np.maximum.accumulate(np.where(self["reading_count"] > 0, starts, heard_before))
        has_begun = (roster.first_heard <= starts) | np.logical_or.accumulate(~np.isnan(self["reading_count"]))
        is_built = np.isin(starts, [day.start for day in days])
        self.expected = has_begun & (ends <= service.of(self.keys).end) & is_built
        self.on_schedule = self._on_schedule(daily, roster, service.patience(roster, daily.devices))

    def _on_schedule(self, daily: DailyStep, roster: Roster, patience: np.ndarray) -> np.ndarray:
        """Return where a meter that is read seldom has missed no reading, so that its gaps are no fault."""
        if not daily.tier.counters:
            return np.zeros(self.expected.shape, bool)
        counter, ends = daily.tier.counters[0], self.edges[1:, None]
        read_at = roster.ends(counter).until
        awaits_its_next = (read_at < ends) & (ends <= read_at + patience)
        is_near_a_reading = (patience > DAY) & (self[f"{counter}_guessed"] == 0)
        has_been_read_since = (ends <= read_at) & (is_near_a_reading | (patience > _DAILY_PATIENCE))
        return (patience > _SELDOM * daily.config.max_gap) & (awaits_its_next | has_been_read_since)

    def __getitem__(self, column: str) -> np.ndarray:
        """Return a column as a grid, with NaN where a meter has no row."""
        grid = np.full((len(self.edges) - 1, len(self.keys)), np.nan)
        grid[self._cells] = values(self._rows, column)
        return grid


def _sum_by_window(rows: pa.Table, figure: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the fleet's total of a figure of `rows` in each window; NaN where no row has one."""
    present = ~np.isnan(figure)
    window = np.searchsorted(edges, values(rows, "time")[present], "right") - 1
    size = len(edges) - 1
    return np.where(np.bincount(window, minlength=size) > 0, np.bincount(window, figure[present], size), np.nan)


class Inspection:
    def __init__(self, daily: DailyStep, days: list[Partition], hours: list[Partition], unsettled: list[Span]) -> None:
        self.daily, self.partitions, self.counters = daily, days, daily.tier.counters
        own = [f"{counter}_{part}" for counter in self.counters for part in ("sum", "estimated", "open", "close")]
        steps = [f"{counter}_step" for counter in self.counters]
        read = [name for name in own if not name.endswith("_open")]
        rows = daily.hourly.read(daily.project.store, hours, ["time", "key", "reading_count", *read])
        self.hours, self.time = rows, values(rows, "time")
        codes, names = key_codes(rows)  # a meter that has hours but no day is a fault too
        self.fleet = fleet = DayGrids(daily, days, [*own, *steps, "coverage", "final"], names)
        self.keys, self.meter = fleet.keys.to_pylist(), fleet.places_of_others[codes]
        self.day = np.searchsorted(fleet.edges, self.time, "right") - 1
        self.shape = (len(fleet.edges) - 1, len(self.keys))
        # While a repair passes midnight, the hours on either side of it are of different ages.
        self.settled = np.ones(self.shape[0], bool)
        for span in unsettled:
            self.settled &= (span.end <= fleet.edges[:-1] - HOUR) | (span.start >= fleet.edges[1:])

    def days(self, events: pa.Table) -> Iterator[CheckedDay]:
        fleet, calendar = self.fleet, self.daily.project.calendar
        unreconciled, negative = self._unreconciled(), self._negative()
        expected, on_schedule = fleet.expected, fleet.on_schedule
        silent = expected & ~(self.fleet["reading_count"] > 0) & ~on_schedule
        coverage = np.nan_to_num(self.fleet["coverage"]) if self.counters else np.where(silent, 0.0, 1.0)
        coverage[on_schedule] = 1
        doubts, last_heard = self._doubts(events), fleet.last_heard
        hour_edges = calendar.edges("hour", Span(int(fleet.edges[0]) - HOUR, int(fleet.edges[-1])))
        load, estimated = (
            _sum_by_window(self.hours, values(self.hours, f"{(*self.counters, '')[0]}_{part}"), hour_edges)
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
            total, opening, closing, step = (self.fleet[f"{counter}_{x}"] for x in ("sum", "open", "close", "step"))
            noise = _NOISE * sum(np.abs(np.nan_to_num(size)) for size in (total, opening, closing, step)) + 1e-9
            summed = self._summed(f"{counter}_sum")
            compare(f"{counter}_sum", np.nan_to_num(total), summed, noise, "its hours add up to")
            # The hours between a slow meter's readings are estimated, even where its day is not.
            estimated, most = np.nan_to_num(self.fleet[f"{counter}_estimated"]), self._summed(f"{counter}_estimated")
            compare(f"{counter}_estimated", estimated, np.minimum(estimated, most), noise, "its hours add up to")
            advance = np.nan_to_num(closing - opening) + np.nan_to_num(step)
            compare(f"{counter}_sum", np.nan_to_num(total), advance, noise, "the register advanced by")
            compare(f"{counter}_open", opening, self._last_close(counter), noise, "the day before closed at")
        readings = np.nan_to_num(self.fleet["reading_count"])
        compare("reading_count", readings, self._summed("reading_count"), 0, "its hours add up to")
        return faults

    def _negative(self) -> Faults:
        faults: Faults = defaultdict(dict)
        for name in (f"{counter}_sum" for counter in self.counters):
            total, hourly = self.fleet[name], values(self.hours, name)
            for day, meter in np.argwhere(total < 0).tolist():
                faults[day].setdefault(meter, f"{name} is {total[day, meter]:.12g}")
            for row in np.flatnonzero(hourly < 0):
                text = f"{name} is {hourly[row]:.12g} at {self.daily.project.show(int(self.time[row]))}"
                faults[int(self.day[row])].setdefault(int(self.meter[row]), text)
        return faults

    def _doubts(self, events: pa.Table) -> dict[int, list[tuple[int, str]]]:
        """Return, by day, the meters that are in doubt or were taken for a new one, and why, the gravest first."""
        span = Span(self.partitions[0].start, self.partitions[-1].end)
        places, doubts = {key: place for place, key in enumerate(self.keys)}, defaultdict(list)
        is_final = self.fleet["final"] == 1  # a day in doubt is final if a person has released its hours
        nearby = (values(events, "since") < span.end) & (values(events, "until") >= span.start)
        for event in events.filter(nearby).to_pylist():
            why, meter = DOUBTS.get(event["doubt"]) or GUESSES[event["kind"]], places.get(event["key"])
            during = (event["since"], event["until"] - 1) if event["doubt"] else (event["time"],) * 2
            first, last = np.searchsorted(self.fleet.edges, during, "right") - 1
            for day in range(max(first, 0), min(last + 1, self.shape[0])):
                if meter is not None and not (event["doubt"] and is_final[day, meter]):
                    doubts[day].append((meter, why))
        return {day: list(dict.fromkeys(doubts[day])) for day in range(self.shape[0])}

    def _summed(self, column: str) -> np.ndarray:
        """Add up an hourly column by day and meter, independently of the merge that made the days."""
        days, meters = self.shape
        cells = (self.day + 1) * meters + self.meter  # the hour before the first day goes into a row that is dropped
        sums = np.bincount(cells, np.nan_to_num(values(self.hours, column)), (days + 1) * meters)
        return sums[meters:].reshape(self.shape)

    def _last_close(self, counter: str) -> np.ndarray:
        """Return the close of the hour before each day, so that a wrong daily row is not blamed on the next day."""
        closes, starts = np.full(self.shape, np.nan), self.fleet.edges[:-1]
        last = np.flatnonzero(np.isin(self.time + HOUR, starts[self.settled]))
        closes[self.day[last] + 1, self.meter[last]] = values(self.hours, f"{counter}_close")[last]
        return closes

    def _since(self, last_heard: int) -> str:
        if last_heard == _NEVER_HEARD:
            return "silent"
        return f"silent; last reading on {self.daily.project.show_day(int(last_heard))}"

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
