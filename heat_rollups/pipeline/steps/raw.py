"""This module holds the two kinds of raw step: one that waits for files, and one that reads a source."""

from functools import partial

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import key_codes, values
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, Span
from heat_rollups.pipeline.engine.failures import failing_spans
from heat_rollups.pipeline.engine.gate import unfinished
from heat_rollups.pipeline.engine.step import Advance, Wait
from heat_rollups.pipeline.intake.land import choose_again
from heat_rollups.pipeline.intake.pull import find_start, pull
from heat_rollups.pipeline.intake.push import cover_start
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.manifest import IS_OPEN, IS_STALE
from heat_rollups.store.view import View


class PushedRaw(RawStep):
    """This step is filled only by deliveries of files, so the gate holds back every hour that needs building."""

    pulled = False

    def __init__(self, project: Project, measurement: str) -> None:
        super().__init__(project, measurement)
        self.chores[self.name] = self.dependants_chores[self.name] = partial(cover_start, self)

    def fill(self, asked: Span, forced: Span, advance: Advance) -> list[Span]:
        choose_again(self, forced)
        return [wait.span for wait in unfinished(self.project.store, self, asked, complete=True)]

    def waits(self, view: View, span: Span, *, foresee: bool = False) -> list[Wait]:
        damaged = view.spans(self.name, span, IS_STALE) + failing_spans(view, self, span)
        return unfinished(view, self, span, complete=True) + [Wait(self, each, "needs its files") for each in damaged]

    def readings_end(self, now: int) -> int:
        latest = self.project.store.last(self.name, ALWAYS, ~IS_OPEN)
        return latest.end if latest else self.project.lifetime().start

    def completed_by_files(self, through: int) -> int:
        return through

    def retention(self) -> None:
        return None

    def newest_readings(self, now: int, meters: int) -> np.ndarray:
        hour = self.last_with_readings(ALWAYS.end)
        return _newest_by_meter(self.project.store.read([hour] if hour else [], ["time", "key"]), now)


class PulledRaw(RawStep):
    """This step builds its hours by reading them from the source, whether or not they are stored already."""

    pulled = True

    def __init__(self, project: Project, measurement: str) -> None:
        super().__init__(project, measurement)
        # This is no chore for its dependants, which must go on while the source is down.
        self.chores[self.name] = partial(find_start, self)

    def fill(self, asked: Span, forced: Span, advance: Advance) -> list[Span]:
        pull(self, asked, advance)
        return []

    def readings_end(self, now: int) -> int:
        return self.horizon(now)

    def completed_by_files(self, through: int) -> int:
        """Return the start of time, since only reading the source completes these hours."""
        return ALWAYS.start

    def retention(self) -> int | None:
        return self.source.retention()

    def newest_readings(self, now: int, meters: int) -> np.ndarray:
        """Return the meters' newest times, looking back further and further so that a dense source is asked little."""
        reach = MINUTE
        while True:
            newest = _newest_by_meter(self.source.read(Span(now - reach, now + HOUR)), now)
            if len(newest) >= meters or (len(newest) and reach > HOUR) or reach > DAY:
                return newest
            reach *= 4


def _newest_by_meter(readings: pa.Table, now: int) -> np.ndarray:
    """Return the time of each meter's last reading, newest first. A meter with one from the future is left out."""
    codes, names = key_codes(readings)
    newest = np.full(len(names), ALWAYS.start)
    np.maximum.at(newest, codes, values(readings, "time"))
    return np.sort(newest[(newest > ALWAYS.start) & (newest <= now)])[::-1]
