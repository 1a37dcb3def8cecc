"""This module finds the changes of meter that change the key too, and leave the time between the keys unmeasured."""

from collections import defaultdict
from collections.abc import Iterator
from math import isclose

import numpy as np

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.time.spans import ALWAYS, DAY, SECOND
from heat_rollups.pipeline.billing.holds.hold import GAP_CAUSES, Hold
from heat_rollups.pipeline.project.devices import load_devices_as_text
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.service import Service
from heat_rollups.pipeline.steps.survey import Roster

_FOLLOWS_WITHIN = 7 * DAY  # from one meter's retirement to the start of the next, where the group has others too
_LARGEST_GROUP = 10  # other meters; in a larger group some meter is retired and another fitted in any week


def unmeasured_changes(daily: DailyStep, roster: Roster, service: Service) -> list[Hold]:
    """Return a hold for each key that lacks the `swap` line with its register."""
    ends, serving = roster.ends(daily.tier.counters[0]), service.of(roster.keys)
    if not (serving.end < ALWAYS.end).any():
        return []
    keys, found = roster.keys.to_pylist(), dict[tuple[int, str], Hold]()
    swaps = defaultdict(list)
    for swap in (each for each in daily.hourly.scan.corrections() if each.kind == "swap"):
        swaps[swap.key].append(swap)
    for group, members in _groups(daily, keys, ends.exists, serving.end < ALWAYS.end):
        for old, new in _successions(members, Lines(roster.keys, ends.since, ends.until), serving):
            sides = ("old_close", old, new, ends.close[old]), ("new_open", new, old, ends.open[new])
            for side, meter, other, register in sides if ends.since[new] - ends.until[old] > SECOND else ():
                ruled = (getattr(swap, side) for swap in swaps[keys[meter]])
                if not any(value is not None and isclose(value, register, abs_tol=1e-9) for value in ruled):
                    hold = Hold(keys[meter], GAP_CAUSES[side], int(ends.until[old]), int(ends.since[new]))
                    detail = f"the other key is {keys[other]}, in {group}"
                    found.setdefault((meter, side), hold._replace(detail=detail, register=float(register)))
    return [hold for hold in found.values() if not np.isnan(hold.register)]


def _groups(
    daily: DailyStep, keys: list[str], is_read: np.ndarray, is_retired: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the groups that have a retired meter, by any column of devices.csv, and by role.

    The finest column comes first, since a delivery point tells best which meter follows which.
    """
    devices = load_devices_as_text(daily.project.root, daily.measurement, daily.key_column)
    columns, supply = {name: devices.column(name) for name in devices.attributes()}, set(devices.supply_meters())
    for name, labels in sorted(columns.items(), key=lambda column: -len(set(column[1].values()))):
        changing, members = (
            {labels.get(keys[meter]) for meter in np.flatnonzero(is_retired)} - {None},
            defaultdict(list),
        )
        for meter, key in enumerate(keys):
            if labels.get(key) in changing and is_read[meter]:
                members[labels[key], key in supply].append(meter)
        yield from ((f"{name} {label}", np.array(own)) for (label, _), own in members.items())


def _successions(members: np.ndarray, read: Lines, serving: Lines) -> Iterator[tuple[int, int]]:
    """Yield each retired meter of a group with the one that follows it."""
    since, until = read.start[members], read.end[members]
    begins, retired = (
        np.where(serving.start[members] > ALWAYS.start, serving.start[members], since),
        serving.end[members],
    )
    is_free = np.ones(len(members), bool)
    for old in sorted(np.flatnonzero(retired < ALWAYS.end), key=until.__getitem__):
        is_later = is_free & (since > until[old] - DAY) & (until > until[old])
        going_on = np.count_nonzero(~is_later & (since < until[old]) & (until > until[old]))
        distance = np.where(is_later, np.abs(begins - retired[old]), ALWAYS.end)
        if is_later.any() and going_on <= _LARGEST_GROUP and (not going_on or distance.min() <= _FOLLOWS_WITHIN):
            is_free[distance.argmin()] = False
            yield int(members[old]), int(members[distance.argmin()])
