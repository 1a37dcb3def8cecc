"""Changes of meter within a group, between whose two keys energy has gone unmeasured."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.time.spans import ALWAYS, DAY, SECOND, Span
from heat_rollups.pipeline.billing.groups.ends import End, Ends
from heat_rollups.pipeline.billing.groups.sums import Groups
from heat_rollups.pipeline.billing.meters.lines import Lines
from heat_rollups.pipeline.billing.meters.service import Service

FOLLOWS_WITHIN = 7 * DAY  # from one meter's retirement to the start of the next, where the group has others too


class Gap(NamedTuple):
    group: str
    last: End  # of the old meter
    first: End  # of the new one


class Changeovers:
    """The `gaps` near `span`. `lines` are the groups' unmeasured stretches, and `reasons` say what to do about each."""

    def __init__(self, groups: Groups, span: Span, service: Service, ends: Ends) -> None:
        self._groups, self._span, self._service, self._ends = groups, span, service, ends
        pairs = list(self._successions()) if groups.tier.counters else []
        lasts = ends.on({old: days[0] for old, _, days in pairs}, "old_close")
        firsts = ends.on({new: days[1] for _, new, days in pairs}, "new_open")
        self.gaps = [
            Gap(groups.labels[old], lasts[old], firsts[new])
            for old, new, _ in pairs
            if old in lasts and new in firsts and _is_open(lasts[old], firsts[new])
        ]
        show = groups.daily.project.show
        self.lines = Lines.listed((group, last.time, first.time) for group, last, first in self.gaps)
        self.reasons = np.array(
            [
                f"nothing was measured between {old.key}'s last reading ({show(old.time)}) and {new.key}'s first "
                f"({show(new.time)}); add a `swap` line with `old_close` for {old.key}, and one with `new_open` for "
                f"{new.key}"
                for _, old, new in self.gaps
            ],
            object,
        )

    def _successions(self) -> Iterator[tuple[str, str, tuple[int, int]]]:
        """Near the span: a retired meter, the one that follows it, the one's last day and the other's first."""
        retired, labels = self._service.retired, self._groups.labels
        changing = {labels[key] for key in retired if key in labels}
        if not changing:
            return
        keys = pa.array([key for key, label in labels.items() if label in changing], pa.string())
        alike = defaultdict(list)  # by group and role, the meters that have been read
        first_days, last_days = self._ends.days_read(keys)
        starts = np.where((start := self._service.of(keys).start) > ALWAYS.start, start, first_days)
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
                if not Span(last_days[old], first_days[new] + 2 * DAY).clip(self._span).empty:
                    yield names[old], names[new], (int(last_days[old]), int(first_days[new]))


def _is_open(last: End, first: End) -> bool:
    return first.time - last.time > SECOND and not (last.is_ruled and first.is_ruled)
