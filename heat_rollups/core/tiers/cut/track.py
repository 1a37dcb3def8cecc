"""A track is one counter of many meters over a stretch of hours, lined up for cutting."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.hashing import hash_each
from heat_rollups.core.arrays.loops import order_by_meter
from heat_rollups.core.arrays.tables import key_codes, read_only, values
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters.records import Kind
from heat_rollups.core.counters.spans import Verdicts
from heat_rollups.core.expectation.gaps import Sharing
from heat_rollups.core.tiers.cut.loops import FIGURES, HOUR_CUT, READING, TOTALS, Ends, OtherSpans, Steps, Wanted, cut
from heat_rollups.core.tiers.daily_use import NO_LEVEL
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.core.time.windows import windows_of_hours

_BLOCK_HOURS = 200_000  # of meters, for one thread at a time


class Lined(NamedTuple):
    """These are the scan's rows, with their order by meter."""

    rows: pa.Table
    keys: pa.Array
    meter: np.ndarray
    order: np.ndarray
    of: np.ndarray

    @classmethod
    def up(cls, rows: pa.Table, keys: pa.Array) -> "Lined":
        """Line up the rows by meter. `keys` are sorted, and include those of the rows."""
        codes, names = key_codes(rows)
        places = pc.index_in(names, keys).fill_null(0).to_numpy()
        return cls(
            rows, keys, codes if names.equals(keys) else places[codes], *order_by_meter(codes, places, len(keys))
        )


class Track:
    def __init__(
        self, lined: Lined, counter: str, stored: pa.Table, verdicts: Verdicts, sharing: Sharing, span: Span
    ) -> None:
        """`stored` are the counter's spans. They and the rows reach an hour beyond `span` on each side."""
        self._keys, self._span, rows = lined.keys, span, lined.rows
        self._hours = (span.end - span.start) // HOUR

        def column(table: pa.Table, name: str, kind: type) -> np.ndarray:
            numbers = values(table, name)
            return read_only(np.nan_to_num(numbers) if kind is np.int64 and numbers.dtype == float else numbers, kind)

        ends = (column(rows, f"{counter}_{part}", kind) for part, kind in _ENDS.items())
        is_row = values(rows, "reading_count") > 0
        self._ends = Ends(lined.order, lined.of, column(rows, "time", np.int64), is_row, *ends)

        names = [name for name in ("key", *_STEPS) if name in stored.column_names]

        def steps(kind: Kind) -> Steps:
            chosen, own_columns = values(stored, "kind") == kind, stored.select(names)
            own = Lined.up(own_columns if chosen.all() else own_columns.filter(chosen), lined.keys)
            return Steps(own.order, own.of, *(column(own.rows, name, dtype) for name, dtype in _STEPS.items()))

        self._steps, self._intervals = steps(Kind.PLAIN), steps(Kind.INTERVAL)
        of = offsets_of(np.bincount(verdicts.numbered_by(lined.keys), minlength=len(lined.keys)))
        self._ruled = OtherSpans(verdicts.spans, of, sharing)

    def windows(self, edges: np.ndarray, *, by_hour: bool) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return each of FIGURES as a grid of meters and windows, and the hour's sum for each of the scan's rows."""
        figures = np.full((len(FIGURES), len(self._keys), len(edges) - 1), np.nan)
        window_of_hour = windows_of_hours(edges)
        row_sums = np.zeros(len(self._ends.hour))
        self._cut(
            lambda: {"figures": figures, "window_of_hour": window_of_hour, "by_hour": by_hour, "row_sums": row_sums}
        )
        grids = dict(zip(FIGURES, figures, strict=True))
        grids["coverage"] /= np.diff(edges) // HOUR
        return grids, row_sums

    def totals(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the fleet's TOTALS for each hour, and a hash of that hour's rows."""
        hashes, shape = hash_each(self._keys), (self._hours, len(TOTALS))
        parts = self._cut(
            lambda: {"totals": np.zeros(shape), "digests": np.zeros(shape[0], np.uint64), "key_hashes": hashes}
        )
        totals = sum((part.totals for part in parts), np.zeros(shape))
        return dict(zip(TOTALS, totals.T, strict=True)), sum(
            (part.digests for part in parts), np.zeros(shape[0], np.uint64)
        )

    def use(self, days: np.ndarray, clock_hour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the levels of the reporting hours, for each meter and day between these edges."""
        mean_use = np.full((len(self._keys), len(days) - 1), np.nan, np.float32)
        levels = np.full((*mean_use.shape, 24), NO_LEVEL, np.uint8)
        given = {"window_of_hour": windows_of_hours(days), "clock_hour": clock_hour}
        self._cut(lambda: given | {"mean_use": mean_use, "levels": levels})
        return mean_use, levels

    def _cut(self, outputs: Callable[[], dict]) -> list[Wanted]:
        nothing = Wanted(
            hours=np.empty(0, HOUR_CUT),
            readings=np.empty(0, READING),
            shares=np.empty(0),
            window_of_hour=np.zeros(self._hours, np.int64),
            figures=np.empty((0, 0, 0)),
            by_hour=True,
            row_sums=np.empty(0),
            totals=np.empty((0, 0)),
            digests=np.empty(0, np.uint64),
            key_hashes=np.empty(0, np.uint64),
            mean_use=np.empty((0, 0), np.float32),
            levels=np.empty((0, 0, 0), np.uint8),
            clock_hour=np.empty(0, np.int64),
        )
        size = max(_BLOCK_HOURS // max(self._hours, 1), 1)
        most_rows = int(np.diff(self._ends.of).max(initial=0))

        def cut_block(first: int) -> Wanted:
            room: dict[str, Any] = {
                "hours": np.empty(self._hours, HOUR_CUT),
                "readings": np.empty(2 * most_rows, READING),
                "shares": np.empty(len(self._ruled.sharing.hour_of_week) + 2),
            }
            wanted, end = nothing._replace(**room, **outputs()), min(first + size, len(self._keys))
            cut(self._ends, self._steps, self._intervals, self._ruled, self._span.start, first, end, wanted)
            return wanted

        return map_threaded(cut_block, range(0, len(self._keys), size))


_ENDS = {"first_at": np.int64, "first": np.float64, "last_at": np.float64, "last": np.float64}
_STEPS = {
    "start": np.int64,
    "end": np.int64,
    "open": np.float64,
    "close": np.float64,
    "counted": np.float64,
    "form": np.int64,
}
