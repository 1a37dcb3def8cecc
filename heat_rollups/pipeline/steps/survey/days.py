"""This module reads a stretch of the daily tier into grids, with a row for each day and a column for each meter."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import key_codes, shared_names, spread, values
from heat_rollups.core.tiers.columns import AGREED, TierColumns
from heat_rollups.core.time.spans import DAY
from heat_rollups.store.manifest import Partition
from heat_rollups.store.pieces import Cut
from heat_rollups.store.view import View

FIRST_ENDS, LAST_ENDS = ("since", "open"), ("until", "close")  # of a meter's track: the instant, and the register
_MOST_READINGS_OF_A_VISIT = 3  # a meter with more in a day sends by itself, and its silent days are gaps
_STEPS_REMEMBERED = 3


class _DaysPiece(NamedTuple):
    keys: pa.Array
    day: np.ndarray
    meter: np.ndarray
    cells: dict[str, np.ndarray]
    ends: dict[str, np.ndarray]  # for each of `keys`


class Days:
    """This class holds the grids `readings` and `open`, and for each counter `<counter>_use` and `<counter>_measured`.

    `ends` has for each meter the FIRST_ENDS and LAST_ENDS of each counter in these days, or NaN.
    """

    def __init__(
        self, view: View, days: Sequence[Partition], edges: np.ndarray, tier: TierColumns, known: pa.Array
    ) -> None:
        """Read these days. Meters that are `known` get a column even if they have no row."""
        parts = ("sum", "guessed", *FIRST_ENDS, *LAST_ENDS)
        columns = ["time", "key", "final", "reading_count", *map(tier.coverage, tier.counters)]
        columns += [f"{counter}_{part}" for counter in tier.counters for part in parts]

        def read_file(cut: Cut) -> list[_DaysPiece]:
            return list(map(partial(_reduced, edges, tier), cut.pieces(view.read_file(cut.file, columns))))

        pieces = view.reduce(days, read_file)
        self.edges = edges
        self.keys, (self.known_places, *places) = shared_names([known, *(piece.keys for piece in pieces)])
        shape = len(edges) - 1, len(self.keys)
        self.grids = {"readings": np.zeros(shape, np.uint16), "open": np.zeros(shape, bool)}
        self.ends: dict[str, np.ndarray] = {}
        for counter in tier.counters:
            self.grids[f"{counter}_use"] = np.full(shape, np.nan, np.float32)
            self.grids[f"{counter}_measured"] = np.zeros(shape, bool)
            self.ends |= {f"{counter}_{part}": np.full(shape[1], np.nan) for part in (*FIRST_ENDS, *LAST_ENDS)}
        for piece, place in zip(pieces, places, strict=True):
            cells = piece.day * np.int64(shape[1]) + place[piece.meter]
            for name, grid in self.grids.items():
                grid.reshape(-1)[cells] = piece.cells[name]
            for counter in tier.counters:
                extend_ends(self.ends, piece.ends, place, counter)

    def rhythm(self) -> dict[str, np.ndarray]:
        """Return each meter's first and last day with a reading, and its `interval` between readings; NaN for none.

        The interval is the median of the last `steps` between days with readings, or a day's share of one reading.
        """
        readings, meters = self.grids["readings"], np.arange(len(self.keys))
        newest_first = np.cumsum(readings[::-1] > 0, axis=0, dtype=np.int16)
        turns = np.arange(1, _STEPS_REMEMBERED + 2)
        day = np.array([len(readings) - 1 - (newest_first >= turn).argmax(axis=0) for turn in turns])
        exists = newest_first[-1] >= turns[:, None]
        steps = exists[1:].sum(axis=0)
        days_apart = np.sort(np.where(exists[1:], day[:-1] - day[1:], np.inf), axis=0)[steps // 2, meters]
        most_in_a_day = np.where(exists, readings[day, meters], 1).max(axis=0)
        usual_in_a_day = np.sort(np.where(exists, readings[day, meters], np.inf), axis=0)[steps // 2, meters]
        is_read_seldom = (steps > 0) & (days_apart > 1) & (usual_in_a_day <= _MOST_READINGS_OF_A_VISIT)
        found = {
            "first_heard": self.edges[(readings > 0).argmax(axis=0)],
            "last_heard": self.edges[day[0]],
            "interval": np.where(is_read_seldom, days_apart * DAY, DAY / most_in_a_day),
            "steps": steps,
        }
        return {name: np.where(exists[0], figure, np.nan) for name, figure in found.items()}


def extend_ends(ends: dict[str, np.ndarray], more: dict[str, np.ndarray], place: np.ndarray, counter: str) -> None:
    """Widen the tracks of the meters at these places by what `more` has for them, which may be earlier or later."""
    for parts, sign in ((FIRST_ENDS, -1), (LAST_ENDS, 1)):
        instant, register = (f"{counter}_{part}" for part in parts)
        is_beyond = ~np.isnan(more[instant]) & ~(sign * ends[instant][place] >= sign * more[instant])
        for name in (instant, register):
            ends[name][place[is_beyond]] = more[name][is_beyond]


def _reduced(edges: np.ndarray, tier: TierColumns, rows: pa.Table) -> _DaysPiece:
    meter, keys = key_codes(rows)
    first_rows = np.searchsorted(values(rows, "time"), edges)
    day = np.repeat(np.arange(len(edges) - 1, dtype=np.int16), np.diff(first_rows))
    start, end, is_final = values(rows, "time"), edges[1:][day], values(rows, "final") == 1
    cells = {"readings": np.minimum(values(rows, "reading_count"), 2**16 - 1).astype(np.uint16), "open": ~is_final}
    ends = {}
    for counter in tier.counters:
        total, guessed, since, until = (
            values(rows, f"{counter}_{part}") for part in ("sum", "guessed", "since", "until")
        )
        coverage = values(rows, tier.coverage(counter))
        if (is_older := np.isnan(guessed) & ~np.isnan(total)).any():  # earlier rules kept only how much was covered
            since = np.where(is_older, start, since)
            until = np.where(is_older, np.where(is_final, end, start + np.rint(coverage * (end - start))), until)
        is_whole = is_final & (since <= start) & (until >= end) & ~(guessed >= AGREED)
        cells[f"{counter}_use"] = np.where(is_whole, total, np.nan).astype(np.float32)
        cells[f"{counter}_measured"] = is_whole & (coverage > 1 - 1e-9)
        on_track = np.flatnonzero(~np.isnan(since))
        for (instant, register), instants, order in ((FIRST_ENDS, since, -1), (LAST_ENDS, until, 1)):
            row = spread(on_track[::order], meter[on_track[::order]], len(keys), -1)
            for part, figure in ((instant, instants), (register, values(rows, f"{counter}_{register}"))):
                ends[f"{counter}_{part}"] = np.where(row < 0, np.nan, figure[row])
    return _DaysPiece(keys, day, meter, cells, ends)
