"""Meters' first and last readings of the first counter. Each is looked up once, however many groupings ask."""

from collections import defaultdict
from functools import cached_property
from math import isclose
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat, texts, values
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import ALWAYS, HOUR, Span
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.fleet_days import days_with

Side = Literal["old_close", "new_open"]  # the last reading or the first, by the register that a swap gives for it


class End(NamedTuple):
    key: str
    side: Side
    time: int
    register: float
    is_ruled: bool  # a `swap` line gives this register, and the meter's figures do run to it


class Ends:
    def __init__(self, daily: DailyStep) -> None:
        self._daily, self._counter = daily, next(iter(daily.tier.counters), "")
        self._found: dict[Side, dict[str, End]] = {"old_close": {}, "new_open": {}}

    def days_read(self, keys: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each meter's first and last day with a register."""
        known, first, last = self._days_read
        place = pc.index_in(keys, known).fill_null(-1).to_numpy()
        return np.append(first, ALWAYS.end)[place], np.append(last, ALWAYS.start)[place]

    def on(self, days: dict[str, int], side: Side) -> dict[str, End]:
        """By key, at least those that lie in these meters' days."""
        found, by_day = self._found[side], defaultdict(list)
        for key in days.keys() - found.keys():
            by_day[self._daily.project.calendar.cover("day", Span(days[key], days[key] + 1))].append(key)
        if by_day:
            found |= self._read(by_day, side)
        return found

    def _read(self, by_day: dict[Span, list[str]], side: Side) -> dict[str, End]:
        """From the meters' hours. An outage within the hour can only make a gap look longer."""
        hourly, last = self._daily.hourly, side == "old_close"
        register, coverage = f"{self._counter}_{'close' if last else 'open'}", hourly.tier.coverage(self._counter)
        hours = concat([stored(hourly, day, keys, [register, coverage]) for day, keys in by_day.items()])
        hours = hours.filter(~np.isnan(values(hours, register)))
        hours = hours.sort_by([("time", "ascending" if last else "descending")])
        covered = np.rint(values(hours, coverage) * HOUR).astype(np.int64)
        times = values(hours, "time") + (covered if last else HOUR - covered)
        rows = zip(texts(hours, "key").to_pylist(), times.tolist(), values(hours, register).tolist(), strict=True)
        return {key: End(key, side, time, value, self._is_ruled(key, side, value)) for key, time, value in rows}

    def _is_ruled(self, key: str, side: Side, register: float) -> bool:
        ruled = (getattr(swap, side) for swap in self._swaps[key])
        return any(value is not None and isclose(value, register, abs_tol=1e-9) for value in ruled)

    @cached_property
    def _swaps(self) -> dict[str, list[Correction]]:
        swaps = defaultdict(list)
        for swap in (each for each in self._daily.hourly.scan.corrections() if each.kind == "swap"):
            swaps[swap.key].append(swap)
        return swaps

    @cached_property
    def _days_read(self) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        return days_with(self._daily, ALWAYS, f"{self._counter}_close", lambda register: ~np.isnan(register))
