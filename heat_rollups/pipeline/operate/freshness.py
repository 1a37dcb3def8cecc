"""This module measures how far a measurement's newest readings and its latest result trail the clock."""

from typing import NamedTuple

import numpy as np

from heat_rollups.config.fields import format_duration
from heat_rollups.config.measurements import ARRIVAL_FIELD
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.readings.lateness import lateness_of, without_stalls
from heat_rollups.core.time.spans import ALWAYS, DAY, MINUTE, SECOND, Span
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import partitions
from heat_rollups.store.notes import Note

RUN_ALLOWANCE = 3 * MINUTE
"""A result is `every` plus `offset` old at the moment that the next run is due, so that run gets time to finish."""

_SAMPLES_KEPT = 35 * DAY
_WITNESSES = 3  # a sample takes the third freshest meter, so that one or two fast clocks do not decide it
_HOURS_OF_HABIT = 4


class Sample(NamedTuple):
    taken_s: int
    newest_reading_s: int


class Samples(Note):
    """This note holds one day's samples of lag, and is kept under the measurement's name and the day's number."""

    kind = "freshness"
    samples: list[Sample]


class Freshness(NamedTuple):
    trailing: int | None  # None before there is any result
    allowed: int
    problem: str | None
    in_order: str = "keeps up"  # what to say of the tier if there is no problem
    behind: bool = False  # the problem is the tier's, and not that the readings have stopped


def trailing_incident(raw: RawStep) -> str:
    return f"check/{raw.measurement}_lateness/keeps_up"


def freshness(raw: RawStep, tier: Step) -> Freshness:
    """Judge whether `tier`, the first one made from `raw`, keeps within `every` plus `offset` of the clock."""
    project, now = raw.project, raw.project.clock()
    allowed = raw.config.every + raw.offset
    limit = f"`every` plus `offset` is {format_duration(allowed)}"
    latest = project.store.last(tier.name, ALWAYS, partitions.c.through > partitions.c.start)
    if not raw.pulled:  # files come when they come, so only a source can be trailed
        return Freshness(max(0, now - latest.through) if latest else None, allowed, None, "follows its files")
    if latest is None:
        overdue = now - project.lifetime().start > allowed + RUN_ALLOWANCE
        never_built = f"{tier.name} has never been built; {limit}"
        return Freshness(None, allowed, never_built if overdue else None, "has no result due yet", behind=True)
    if now - latest.through > allowed + RUN_ALLOWANCE:
        problem = f"{tier.name} is built only up to {project.show(latest.through)}; {limit}"
        return Freshness(now - latest.through, allowed, problem, behind=True)
    if (newest := _fell_silent(raw, latest.through)) is not None:
        problem = f"{tier.name} is on schedule, but has had no reading since {project.show(newest)}"
        return Freshness(now - newest, allowed, problem)
    return Freshness(max(0, now - latest.through), allowed, None)


def _fell_silent(raw: RawStep, through: int) -> int | None:
    """Return the newest reading's time if the silence up to `through` exceeds `every` and twice any recent pause."""
    times, before = np.empty(0, np.int64), ALWAYS.end
    for _ in range(_HOURS_OF_HABIT):
        hour = raw.last_with_readings(before)
        if hour is None:
            break
        times, before = np.append(times, values(raw.project.store.read([hour], ["time"]), "time")), hour.start
        if through - times.max() <= raw.config.every:
            return None
    pauses = np.diff(np.unique(times))
    return int(times.max()) if len(pauses) and through - times.max() > 2 * pauses.max() else None


def sample_lag(raw: RawStep) -> int | None:
    """Record and return the age of the newest readings, or None if they have `ingest_ts` or are over a day old."""
    store, now = raw.project.store, raw.project.clock()
    hour = raw.last_with_readings(ALWAYS.end)
    stored = store.read([hour] if hour else [], ["time", ARRIVAL_FIELD])
    if not np.isnan(lateness_of(values(stored, "time"), values(stored, ARRIVAL_FIELD))).all():
        return None
    newest = raw.newest_readings(now, _WITNESSES)
    witness = int(newest[_WITNESSES - 1 if len(newest) >= _WITNESSES else 0]) if len(newest) else ALWAYS.start
    if now - witness > DAY:
        return None
    today = raw.measurement, str(now // DAY)
    days = store.every(Samples, raw.measurement) if store.get(Samples, *today) is None else {}

    def work(edit: Edit) -> None:
        earlier = edit.get(Samples, *today) or Samples(samples=[])
        edit.keep(Samples(samples=[*earlier.samples, Sample(now // SECOND, witness // SECOND)]), *today)
        for address, day in days.items():
            if day.samples[-1].taken_s * SECOND // DAY < (now - _SAMPLES_KEPT) // DAY:
                edit.drop(Samples, raw.measurement, address)

    store.change(work)
    return now - witness


def sampled_lags(raw: RawStep, span: Span) -> np.ndarray:
    """Return the lags that were sampled in `span`, in seconds."""
    samples = [sample for day in raw.project.store.every(Samples, raw.measurement).values() for sample in day.samples]
    chosen = [sample for sample in samples if span.start <= sample.taken_s * SECOND < span.end]
    sampled_s, newest_s = np.array(chosen, float).reshape(-1, 2).T
    return without_stalls(newest_s, sampled_s - newest_s)
