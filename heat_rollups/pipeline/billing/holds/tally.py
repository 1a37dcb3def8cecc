"""Which meters are held: in all, and day by day."""

from collections.abc import Sequence

import numpy as np

from heat_rollups.core.words import counted
from heat_rollups.pipeline.billing.holds.hold import EVERY_METER, Hold

_METERS_NAMED = 5


def held_keys(found: Sequence[Hold]) -> dict[str, Hold]:
    """Return the first hold of each meter that has one of its own, in the order of `found`."""
    first: dict[str, Hold] = {}
    for hold in (hold for hold in found if hold.key != EVERY_METER):
        first.setdefault(hold.key, hold)
    return first


def held_sentence(found: Sequence[Hold]) -> str:
    """Say how many meters are held, and where to look. The sentence is empty if none is."""
    if not (meters := len(held_keys(found))):
        return ""
    are, them = ("is", "it") if meters == 1 else ("are", "them")
    return (
        f"{counted(meters, 'meter')} {are} held, and cannot be invoiced yet; "
        f"`heat-rollups review` says why, and how to release {them}."
    )


def held_message(found: Sequence[Hold], desk: str) -> str:
    """Add the first meters to `held_sentence`, each on a line that `forget` can erase, and the desk's address."""
    if not (first := list(held_keys(found).values())):
        return ""
    named = [f"  {hold.key}: {hold.reason}." for hold in first[:_METERS_NAMED]]
    return "\n".join([held_sentence(found), *named, f"  Answer at the desk: {desk}"])


def held_by_day(found: Sequence[Hold], edges: np.ndarray) -> list[list[Hold]]:
    """Return the holds of single meters that reach between each two of these edges."""
    days: list[list[Hold]] = [[] for _ in edges[1:]]
    for hold in (hold for hold in found if hold.key != EVERY_METER):
        starts, ends = np.array(hold.spans).T
        firsts = np.maximum(np.searchsorted(edges, starts, "right") - 1, 0)
        afters = np.minimum(np.searchsorted(edges, ends), len(days))
        for day in set().union(*map(range, firsts, afters)):
            days[day].append(hold)
    return days
