"""This module says when meters are in service, and when their next reading is due."""

from functools import cached_property
from math import isclose

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.readings.corrections import Correction, retirements, starts_of_service
from heat_rollups.core.time.spans import ALWAYS, DAY
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import adopted_corrections
from heat_rollups.pipeline.project.devices import Devices
from heat_rollups.pipeline.steps.survey import Roster, survey_of

_INTERVALS_MISSED = 2.05  # a meter may miss one reading,
_LONGEST_GRACE = 62 * DAY  # but a yearly one is not waited for another year
_STEPS_TO_LEARN = 3


class Service:
    """A meter serves from its `active_from` to its `active_to`, or to a swap that takes it out and fits no other."""

    def __init__(self, daily: Step) -> None:
        config = daily.project.config.measurements[daily.measurement]
        assert isinstance(config, CascadeMeasurement)
        self._daily, self._config = daily, config

    def of(self, keys: pa.Array) -> Lines:
        """Return these meters' time in service. An end that is not declared is that of ALWAYS."""
        listed, start, end = self._declared
        place = pc.index_in(keys, listed).fill_null(-1).to_numpy()
        return Lines(keys, np.append(start, ALWAYS.start)[place], np.append(end, ALWAYS.end)[place])

    def patience(self, roster: Roster, devices: Devices) -> np.ndarray:
        """Return how long after a reading each meter's next is overdue.

        `read_every` holds unless the meter has shown a longer interval, or that it is read daily by now.
        """
        declared = devices.read_every()
        place = pc.index_in(roster.keys, pa.array(declared, pa.string())).fill_null(-1).to_numpy()
        is_read_daily = (roster.interval <= DAY) & (roster.steps >= _STEPS_TO_LEARN)
        by_hand = np.where(is_read_daily, 0, np.array([*declared.values(), 0])[place])
        interval = np.maximum(np.nan_to_num(roster.interval, nan=DAY), by_hand)
        patience = np.minimum(_INTERVALS_MISSED * interval, interval + _LONGEST_GRACE)
        return np.maximum(patience, self._config.max_gap).astype(np.int64)

    @cached_property
    def _declared(self) -> Lines:
        corrections = adopted_corrections(self._daily.project.store, self._daily.measurement)
        starts, ends = starts_of_service(corrections), {key: at - 1 for key, at in retirements(corrections).items()}
        ends = self._taken_out(corrections) | ends
        return Lines.listed((key, starts.get(key, ALWAYS.start), ends.get(key, ALWAYS.end)) for key in starts | ends)

    def _taken_out(self, corrections: list[Correction]) -> dict[str, int]:
        """Return by key the time of a swap at whose `old_close` the meter's track ends."""
        counters = {counter.field: name for name, counter in self._config.counters.items()}
        swaps = sorted((each for each in corrections if each.old_close is not None), key=lambda each: each.start)
        latest = {each.key: each for each in swaps if each.field in counters}.values()
        if not (last := [each for each in latest if each.new_open is None]):
            return {}
        roster = survey_of(self._daily).roster.of(pa.array([each.key for each in last]))
        ends = {field: roster.ends(name) for field, name in counters.items()}
        return {
            swap.key: swap.start
            for place, swap in enumerate(last)
            if ends[swap.field].until[place] <= swap.start
            and isclose(ends[swap.field].close[place], swap.old_close or 0)
        }
