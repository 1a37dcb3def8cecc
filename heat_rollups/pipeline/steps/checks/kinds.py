"""This module defines the checks that a day gets, and the form of their results."""

from typing import NamedTuple

import numpy as np

from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.store.manifest import Partition

LEAST_COVERAGE = 0.95
MOST_SILENT = 0.02  # of the fleet: in a large one, some meter is always silent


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


def checks_of(step: Step) -> tuple[Check, ...]:
    if not isinstance(step, DailyStep):
        return ()
    return (RECONCILES, NOT_NEGATIVE, COVERAGE, SILENCE) if step.tier.counters else (RECONCILES, SILENCE)
