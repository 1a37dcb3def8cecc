"""This module renews the blocks of a daily tier's survey, and reads what they have found."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import NO_ROWS, concat, texts, values
from heat_rollups.core.expectation.like_days import LOOK_BACK
from heat_rollups.core.expectation.load import weather_load
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import adopted_corrections
from heat_rollups.pipeline.steps.load import read_degree_days
from heat_rollups.pipeline.steps.survey.block import Finding, Given, Results, survey_block
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_STALE, Partition

_VERSION = 1  # raised whenever the same days would give other results


class TrackEnds(NamedTuple):
    """These arrays say where meters' accepted readings of a counter begin and end. With none, `until < since`."""

    since: np.ndarray
    until: np.ndarray
    open: np.ndarray
    close: np.ndarray

    @property
    def exists(self) -> np.ndarray:
        return self.since <= self.until


class Roster:
    """A roster says for each of its meters when it was heard, how often it is read, and where its readings end."""

    def __init__(self, rows: pa.Table) -> None:
        self._rows, self.keys = rows, texts(rows, "key")
        self.first_heard = self._instants("first_heard", ALWAYS.end)  # the start of its first day with a reading
        self.last_heard = self._instants("last_heard", ALWAYS.start)
        self.interval, self.steps = values(rows, "interval"), values(rows, "steps")  # as `Days.rhythm` has them

    def of(self, keys: pa.Array) -> "Roster":
        """Return the roster of these meters, which need not be known."""
        rows = self._rows.take(pc.index_in(keys, self.keys))
        return Roster(rows.drop_columns("key").append_column("key", keys))

    def ends(self, counter: str) -> TrackEnds:
        since, until = self._instants(f"{counter}_since", ALWAYS.end), self._instants(f"{counter}_until", ALWAYS.start)
        return TrackEnds(since, until, values(self._rows, f"{counter}_open"), values(self._rows, f"{counter}_close"))

    def _instants(self, name: str, otherwise: int) -> np.ndarray:
        """Return a column as instants, rounded to the microsecond, which is as exact as the stored floats are."""
        instants = values(self._rows, name)
        return np.where(np.isnan(instants), otherwise, (np.nan_to_num(instants).astype(np.int64) + 500) // 1000 * 1000)


class _StoredBlock(NamedTuple):
    span: Span
    roster: pa.Table
    findings: list[Finding]
    expected: Callable[[], pa.Table]


class Survey:
    def __init__(self, daily: Step) -> None:
        self._daily, self._store, self._calendar = daily, daily.project.store, daily.project.calendar
        self._blocks: list[_StoredBlock] = []
        for given in self._given():
            self._blocks.append(self._current(given))
        self.findings = [finding for block in self._blocks for finding in block.findings]

    @cached_property
    def roster(self) -> Roster:
        """Return the roster of every meter that has had a day, sorted by key."""
        return Roster(self._blocks[-1].roster if self._blocks else NO_ROWS)

    def shortfalls(self, counter: str) -> tuple[Lines, np.ndarray]:
        """Return a counter's shortfalls, and for each the share of the expected use that is missing."""
        own = [each for each in self.findings if each.counter == counter]
        return Lines.listed((each.key, each.time, each.end) for each in own), np.array([each.missing for each in own])

    def expected(self, lines: Lines, counter: str) -> np.ndarray:
        """Return what each line's meter would have used in its time; NaN where that cannot be said.

        It can be said of time that is unread, in doubt, in a shortfall, or under an `estimate` line without a value.
        """
        extent = self._calendar.cover("day", lines.extent)
        rows = concat([block.expected() for block in self._blocks if block.span.end > extent.start and lines.size])
        rows = rows.filter((values(rows, "time") >= extent.start) & (values(rows, "time") < extent.end))
        edges, start = self._calendar.edges("day", extent), values(rows, "time")
        days = Lines(rows["key"], start, edges[np.searchsorted(edges, start, "right")])
        line, day = lines.meet(days)
        inside = np.minimum(lines.end[line], days.end[day]) - np.maximum(lines.start[line], days.start[day])
        used = values(rows, counter)[day] * inside / (days.end - days.start)[day]
        is_known = (np.bincount(line, minlength=lines.size) > 0) | (lines.start >= lines.end)
        return np.where(is_known, np.bincount(line, used, lines.size), np.nan)

    def _given(self) -> Iterator[Given]:
        daily, weather = self._daily, self._daily.project.config.weather
        days = self._store.partitions(daily.name)
        if not days:
            return
        edges = self._calendar.edges("day", Span(days[0].start, days[-1].end))
        corrections = adopted_corrections(self._store, daily.measurement)
        for first in range(0, len(edges) - 1, LOOK_BACK):
            own = edges[max(first - LOOK_BACK, 0) : first + LOOK_BACK + 1]
            window = Span(int(own[0]), int(own[-1]))
            with_its_end = Span(window.start, window.end + 1)  # a `real` at that instant is about the step before
            yield Given(
                window,
                int(edges[first]),
                [day for day in days if window.start <= day.start < window.end],
                [each for each in corrections if each.kind == "inactive" or not each.span.clip(with_its_end).empty],
                weather_load(read_degree_days(self._store, weather, own)),
            )

    def _current(self, given: Given) -> _StoredBlock:
        """Return the stored block if its inputs are unchanged, or else work it out and store it."""
        config = self._daily.project.config.measurements[self._daily.measurement]
        assert isinstance(config, CascadeMeasurement)
        roster = self._blocks[-2].roster if len(self._blocks) > 1 else NO_ROWS
        found = self._blocks[-1].findings if self._blocks else []
        days = [(day.start, day.hash) for day in given.days]
        basis = _VERSION, config.counters, given[:2], days, given.corrections, given.weather.tolist(), found
        digest = xxh3_64_hexdigest(repr(basis).encode() + _as_bytes(roster))
        span = Span(given.start, given.window.end)
        stored = [self._store.first(name, Span(span.start, span.start + 1), ~IS_STALE) for name in self._names]
        if all(each and each.fingerprint == digest for each in stored):
            with suppress(CorruptFile):
                tables = [partial(self._store.read, [each]) for each in stored if each]
                return _StoredBlock(span, tables[0](), _as_findings(tables[1]()), cache(tables[2]))
        results = survey_block(self._store, self._calendar, config, given, roster, found)
        with suppress(UserError):  # a store that cannot be written to is surveyed afresh each time
            self._store.change(partial(self._keep, span, results, digest))
        return _StoredBlock(span, results.roster, _as_findings(results.findings), lambda: results.expected)

    def _keep(self, span: Span, results: Sequence[pa.Table], digest: str, edit: Edit) -> None:
        kept = {span.start, *(block.span.start for block in self._blocks)}
        for name, table in zip(self._names, results, strict=True):
            stored = {each.start: each for each in self._store.partitions(name, Span(ALWAYS.start, span.end))}
            for start in stored.keys() - kept:  # of blocks that began elsewhere, before the first day moved
                edit.remove(name, stored[start].span)
            draft = Partition(name, span.start, span.start + 1, span.start + 1, fingerprint=digest)
            edit.write([draft], table, np.array([0, table.num_rows]), stored)

    @property
    def _names(self) -> list[str]:
        return [f"{self._daily.name}.{table}" for table in Results._fields]


def survey_of(daily: Step) -> Survey:
    """Return the survey of the days as they are now."""
    return _survey_at(daily, daily.project.store.revision())


@lru_cache(maxsize=2)
def _survey_at(daily: Step, revision: int) -> Survey:
    return Survey(daily)


def _as_findings(rows: pa.Table) -> list[Finding]:
    return [Finding(**row) for row in rows.to_pylist()]


def _as_bytes(roster: pa.Table) -> bytes:
    figures = (np.nan_to_num(values(roster, name), nan=-1).tobytes() for name in roster.column_names[2:])
    return repr(texts(roster, "key").to_pylist()).encode() + b"".join(figures)
