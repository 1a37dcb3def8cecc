"""How many meters are held: in all, and day by day."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.words import counted
from heat_rollups.pipeline.billing.review.hold import EVERY_METER, Hold


def held_sentence(found: Sequence[Hold]) -> str:
    """How many meters are held, and where to look. Empty if none is."""
    return say_held(len({hold.key for hold in found} - {EVERY_METER}))


def say_held(meters: int) -> str:
    if not meters:
        return ""
    are, them = ("is", "it") if meters == 1 else ("are", "them")
    return (
        f"{counted(meters, 'meter')} {are} held, and cannot be invoiced yet; "
        f"`heat-rollups review` says why, and how to release {them}."
    )


def held_by_day(found: Sequence[Hold], edges: np.ndarray) -> np.ndarray:
    """How many meters have a hold of their own between each two of these edges."""
    own = [hold for hold in found if hold.key != EVERY_METER]
    return days_touched(own, pa.array(list({hold.key for hold in own}), pa.string()), edges).sum(axis=0)


def days_touched(found: Sequence[Hold], keys: pa.Array, edges: np.ndarray) -> np.ndarray:
    """A grid of these meters and the days between these edges."""
    touched = np.zeros((len(keys), len(edges) - 1), bool)
    meters = pc.index_in(pa.array([hold.key for hold in found], pa.string()), keys).to_pylist()
    firsts = np.maximum(np.searchsorted(edges, [hold.since for hold in found], "right") - 1, 0)
    ends = np.searchsorted(edges, [hold.until for hold in found])
    for hold, meter, first, end in zip(found, meters, firsts, ends, strict=True):
        if hold.key == EVERY_METER:
            touched[:, first:end] = True
        elif meter is not None:
            touched[meter, first:end] = True
    return touched
