"""When meters are in service."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.readings.corrections import starts_of_service
from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.pipeline.billing.meters.lines import Lines
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.retired import retired_meters


class Service:
    def __init__(self, daily: DailyStep) -> None:
        self.daily = daily

    def of(self, keys: pa.Array) -> Lines:
        """The meters' active periods."""
        listed, (start, end) = self._active.keys, self._active[1:]
        place = pc.index_in(keys, listed).fill_null(-1).to_numpy()
        return Lines(keys, np.append(start, ALWAYS.start)[place], np.append(end, ALWAYS.end)[place])

    @cached_property
    def retired(self) -> dict[str, int]:
        return retired_meters(self.daily.project.store, self.daily)

    @cached_property
    def _active(self) -> Lines:
        starts = starts_of_service(self.daily.hourly.scan.corrections())
        ends = {key: instant - 1 for key, instant in self.retired.items()}
        return Lines.listed((key, starts.get(key, ALWAYS.start), ends.get(key, ALWAYS.end)) for key in starts | ends)
