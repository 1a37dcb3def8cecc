"""This module shows how much of each day each meter's readings cover, and which meters are silent."""

import numpy as np

from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.pipeline.steps.service import Service
from heat_rollups.report.columns import Column, Table, meter_column
from heat_rollups.report.scope import Scope

_SILENT = -1  # stands for a silent day among the percentages, here and in web/strips.js
_SILENCES = ("silent", "never_reported")


class Coverage:
    """This class keeps coverage in grids with a row for each meter and a column for each day."""

    def __init__(self, scope: Scope) -> None:
        self.scope, days = scope, scope.days
        readings, self._edges = days["reading_count"], days.edges
        heard = readings > 0
        shares = np.nan_to_num(days["coverage"]) if scope.counters else heard.astype(float)
        silent_since = self._find_silences()
        expected = self._in_service(~np.isnan(readings), silent_since) | heard
        start, end = self._edges[-2:]
        if scope.readings_end and scope.readings_end < end:
            # Only whole hours count, and a meter that has not been read that day may not be due yet.
            elapsed = scope.project.calendar.floor("hour", scope.readings_end) - start
            shares[:, -1] = np.minimum(shares[:, -1] * (end - start) / max(elapsed, 1), 1)
            expected[:, -1] &= (heard[:, -1] & (elapsed > 0)) | (silent_since < end)
        self.shares = np.where(expected, shares, np.nan)
        self.silent = expected & ~heard & (shares == 0)
        self.silent_meters = int((silent_since < end if scope.counters else self.silent[:, -1]).sum())

    def percentages(self) -> np.ndarray:
        """Return the coverage in percent, rounded down so that only a whole day is 100. A silent day is `_SILENT`."""
        return np.where(self.silent, _SILENT, np.floor(self.shares * 100 + 1e-6))

    def table(self) -> Table:
        scope = self.scope
        meters = np.flatnonzero(~np.isnan(self.shares).all(axis=1))
        mean = np.nanmean(self.shares[meters], axis=1)
        order = np.argsort(mean.round(9), kind="stable")
        meters, mean = meters[order], mean[order]
        last_heard = scope.roster.of(scope.meters).last_heard
        heard = np.flatnonzero(last_heard > ALWAYS.start)
        last = dict(zip(heard.tolist(), scope.show_times(last_heard[heard], "D"), strict=True))
        columns = [
            meter_column(scope, meters),
            Column("Covered, %", mean * 100, "number", 1),
            Column("Silent days", self.silent.sum(axis=1)[meters], "number"),
            Column("Last reading", [last.get(meter, "never") for meter in meters.tolist()], "time"),
            Column("Each day", meters, "strip"),
        ]
        about = "The share of each day that a meter's readings cover, the least covered meters first."
        return Table("coverage", "Coverage", about, columns)

    def _find_silences(self) -> np.ndarray:
        """Return when each meter fell silent, or the report's end if it has not."""
        scope = self.scope
        since = np.full(len(scope.meters), self._edges[-1])
        silences = [hold for hold in scope.holds if hold.cause in _SILENCES]
        np.minimum.at(since, scope.places([hold.key for hold in silences]), [hold.since for hold in silences])
        since[scope.places(scope.silent_gauges)] = self._edges[0]
        return since

    def _in_service(self, has_row: np.ndarray, silent_since: np.ndarray) -> np.ndarray:
        """Return a grid that marks the built days from each meter's first row or silence up to its retirement."""
        scope, starts, ends = self.scope, self._edges[:-1], self._edges[1:]
        built = np.isin(starts, [day.start for day in scope.project.store.partitions(scope.daily.name, scope.span)])
        leaves = Service(scope.daily).of(scope.meters).end
        known = np.logical_or.accumulate(has_row, axis=1) | (ends > silent_since[:, None])
        return known & (ends <= leaves[:, None]) & built
