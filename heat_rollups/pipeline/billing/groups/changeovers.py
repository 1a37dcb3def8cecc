"""Changes of meter within a group, between whose two keys energy has gone unmeasured."""

from collections import defaultdict
from collections.abc import Iterator
from math import isclose
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import concat, texts, values
from heat_rollups.core.tiers.charges import places_in
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, SECOND, Span
from heat_rollups.pipeline.billing.groups.sums import Groups
from heat_rollups.pipeline.billing.meters.figures import Meters
from heat_rollups.pipeline.billing.meters.lines import Lines
from heat_rollups.pipeline.engine.stored import stored

FOLLOWS_WITHIN = 7 * DAY  # from one meter's retirement to the start of the next, where the group has others too


class _End(NamedTuple):
    """A meter's first or last reading."""

    time: int
    register: float


class Changeovers:
    """`lines` are the groups' unmeasured stretches, and `reasons` say what to do about each."""

    def __init__(self, groups: Groups, meters: Meters) -> None:
        self._groups, self._meters, self._daily = groups, meters, groups.daily
        self._corrections = self._daily.hourly.scan.corrections()
        self._counter = next(iter(groups.tier.counters), "")
        pairs = list(self._successions()) if self._counter else []
        lasts = self._ends({old: days[0] for old, _, days in pairs}, last=True)
        firsts = self._ends({new: days[1] for _, new, days in pairs}, last=False)
        gaps = [
            (old, new, lasts[old].time, firsts[new].time)
            for old, new, _ in pairs
            if old in lasts and new in firsts and self._is_open(old, lasts[old], new, firsts[new])
        ]
        show = self._daily.project.show
        self.lines = Lines.listed((groups.labels[old], since, until) for old, _, since, until in gaps)
        self.reasons = np.array(
            [
                f"nothing was measured between {old}'s last reading ({show(since)}) and {new}'s first ({show(until)}); "
                f"add a `swap` line with `old_close` for {old}, and one with `new_open` for {new}"
                for old, new, since, until in gaps
            ],
            object,
        )

    def _successions(self) -> Iterator[tuple[str, str, tuple[int, int]]]:
        """Near the span: a retired meter, the one that follows it, the one's last day and the other's first."""
        retired, labels = self._meters.retired, self._groups.labels
        changing = {labels[key] for key in retired if key in labels}
        keys = pa.array([key for key, label in labels.items() if label in changing], pa.string())
        alike = defaultdict(list)  # by group and role, the meters that have been read
        first_days, last_days = self._days_read(keys)
        starts = np.where((start := self._meters.service(keys).start) > ALWAYS.start, start, first_days)
        names, supply = keys.to_pylist(), self._groups.is_supply(keys)
        for meter in np.flatnonzero(first_days <= last_days):
            alike[labels[names[meter]], supply[meter]].append(meter)
        for members in map(np.array, alike.values()):
            free = np.ones(len(members), bool)
            for old in sorted((each for each in members if names[each] in retired), key=last_days.__getitem__):
                later = free & (first_days[members] >= last_days[old]) & (members != old)
                later &= last_days[members] > first_days[old]
                distance = np.where(later, np.abs(starts[members] - retired[names[old]]), ALWAYS.end)
                goes_on = (first_days[members] < last_days[old]) & (last_days[members] > last_days[old])
                if not later.any() or (goes_on.any() and distance.min() > FOLLOWS_WITHIN):
                    continue
                new = members[distance.argmin()]
                free[distance.argmin()] = False
                if not Span(last_days[old], first_days[new] + 2 * DAY).clip(self._meters.span).empty:
                    yield names[old], names[new], (int(last_days[old]), int(first_days[new]))

    def _days_read(self, keys: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each meter's first and last day with a register."""
        first, last = np.full(len(keys) + 1, ALWAYS.end), np.full(len(keys) + 1, ALWAYS.start)
        column = f"{self._counter}_close"
        for days in self._daily.project.store.scan(self._daily.name, ALWAYS, ["time", "key", column]) if keys else ():
            meter = np.where(np.isnan(values(days, column)), len(keys), places_in(days, keys))
            np.minimum.at(first, meter, values(days, "time"))
            np.maximum.at(last, meter, values(days, "time"))
        return first[:-1], last[:-1]

    def _ends(self, days: dict[str, int], *, last: bool) -> dict[str, _End]:
        """From the meters' hours in these days. An outage within the hour can only make the gap look longer."""
        if not days:
            return {}
        hourly, calendar = self._daily.hourly, self._daily.project.calendar
        register, coverage = f"{self._counter}_{'close' if last else 'open'}", hourly.tier.coverage(self._counter)
        by_day = defaultdict(list)
        for key, day in days.items():
            by_day[calendar.cover("day", Span(day, day + 1))].append(key)
        hours = concat([stored(hourly, day, keys, [register, coverage]) for day, keys in by_day.items()])
        hours = hours.filter(~np.isnan(values(hours, register)))
        hours = hours.sort_by([("time", "ascending" if last else "descending")])
        covered = np.rint(values(hours, coverage) * HOUR).astype(np.int64)
        time = values(hours, "time") + (covered if last else HOUR - covered)
        ends = map(_End, time.tolist(), values(hours, register).tolist())
        return dict(zip(texts(hours, "key").to_pylist(), ends, strict=True))

    def _is_open(self, old: str, last: _End, new: str, first: _End) -> bool:
        is_ruled = self._is_ruled(old, "old_close", last) and self._is_ruled(new, "new_open", first)
        return first.time - last.time > SECOND and not is_ruled

    def _is_ruled(self, key: str, register: str, end: _End) -> bool:
        """Whether a `swap` line gives this register, and the meter's figures do run to it."""
        ruled = (getattr(each, register) for each in self._corrections if each.key == key and each.kind == "swap")
        return any(value is not None and isclose(value, end.register, abs_tol=1e-9) for value in ruled)
