"""What the operator knows and the counter rules cannot, and applying it to readings on their way into the rules."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import narrowed, values, with_columns
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans, subtract_spans


class Correction(NamedTuple):
    """`swap` and `real` rule on the step that contains `start`. The others take out readings from `start` to `end`.

    A `void` reading has no values. An `inactive` one is not there at all.
    """

    key: str
    kind: Literal["swap", "real", "void", "inactive"]
    start: int
    end: int
    field: str = ""  # empty for every field
    old_close: float | None = None
    new_open: float | None = None

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def is_ruling(self) -> bool:
        return self.kind in ("swap", "real")


def retirements(corrections: Iterable[Correction]) -> dict[str, int]:
    """By key, the instant from which a meter has no readings."""
    return {each.key: each.start for each in corrections if each.kind == "inactive" and each.end == ALWAYS.end}


def changed_spans(old: Iterable[Correction], new: Iterable[Correction]) -> list[Span]:
    """The time in which two sets of corrections say different things."""
    spans: dict[Correction, tuple[list[Span], list[Span]]] = defaultdict(lambda: ([], []))
    for side, corrections in enumerate((old, new)):
        for correction in corrections:
            spans[correction._replace(start=0, end=0)][side].append(correction.span)
    return join_spans(span for a, b in spans.values() for span in subtract_spans(a, b) + subtract_spans(b, a))


def correct_readings(piece: pa.RecordBatch, corrections: Sequence[Correction]) -> pa.RecordBatch:
    """The readings with NaN for void values, and without those of inactive meters. There is at least one."""
    stretches = [correction for correction in corrections if not correction.is_ruling]
    if not stretches:
        return piece
    time = values(piece, "time")
    extent = Span(int(time.min()), int(time.max()) + 1)
    stretches = [stretch for stretch in stretches if not stretch.span.clip(extent).empty]
    names = piece["key"].dictionary
    meters = pc.index_in(pa.array([stretch.key for stretch in stretches], pa.string()), names).fill_null(-1).to_numpy()
    if (meters < 0).all():
        return piece
    codes = piece["key"].indices.to_numpy()
    rows = np.flatnonzero(np.isin(np.arange(len(names)), meters)[codes])
    rows = rows[np.argsort(narrowed(codes[rows]), kind="stable")]
    firsts, ends = (np.searchsorted(codes[rows], meters, side) for side in ("left", "right"))

    fields = [name for name in piece.schema.names if name not in ("time", "key")]
    active, voided = np.ones(piece.num_rows, bool), {}
    for stretch, first, end in zip(stretches, firsts, ends, strict=True):
        own = rows[first:end]
        within = own[(time[own] >= stretch.start) & (time[own] < stretch.end)]
        if stretch.kind == "inactive":
            active[within] = False
            continue
        for name in (name for name in fields if stretch.field in ("", name)):
            if name not in voided:
                voided[name] = values(piece, name).astype(float)
            voided[name][within] = np.nan
    piece = with_columns(piece, voided)
    return piece if active.all() else piece.filter(active)
