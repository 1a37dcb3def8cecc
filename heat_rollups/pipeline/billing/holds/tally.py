"""How many meters are held: in all, and day by day."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from heat_rollups.core.words import counted
from heat_rollups.pipeline.billing.holds.hold import EVERY_METER, Hold, held_lines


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
    held = held_lines(found)
    meters = pc.dictionary_encode(held.keys)
    firsts, ends = np.maximum(np.searchsorted(edges, held.start, "right") - 1, 0), np.searchsorted(edges, held.end)
    touched = np.zeros((len(meters.dictionary), len(edges) - 1), bool)
    for meter, first, end in zip(meters.indices.to_pylist(), firsts, ends, strict=True):
        touched[meter, first:end] = True
    return touched.sum(axis=0)
