"""Corrections are what the operator knows and the counter rules cannot. This module applies them to readings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import interval_fields
from heat_rollups.core.arrays.tables import narrowed, values, with_columns
from heat_rollups.core.time.spans import ALWAYS, SECOND, Span, join_spans, subtract_spans


class Correction(NamedTuple):
    """A correction is what a person has said of a meter's time from `start` up to `end`.

    `swap` and `real` rule on the steps that touch that time, and `estimate` gives its quantity. The others change
    readings: a `void` one has no values, a `scale` multiplies them, and an `inactive` one is not there at all.
    """

    key: str
    kind: Literal["swap", "real", "estimate", "void", "scale", "inactive"]
    start: int
    end: int
    field: str = ""  # empty for every field
    old_close: float | None = None
    new_open: float | None = None
    value: float | None = None  # an estimate's quantity, or a scale's factor

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def is_ruling(self) -> bool:
        return self.kind in ("swap", "real", "estimate")

    @property
    def is_for_the_model(self) -> bool:
        """Return whether it is an estimate whose quantity the expectation has to give."""
        return self.kind == "estimate" and self.value is None

    @property
    def is_range(self) -> bool:
        """Return whether it rules on a stretch of time, and not on one instant."""
        return self.is_ruling and self.end - self.start > 1


def retirements(corrections: Iterable[Correction]) -> dict[str, int]:
    """Return, by key, the instant from which a meter has no readings."""
    return {each.key: each.start for each in corrections if each.kind == "inactive" and each.end == ALWAYS.end}


def starts_of_service(corrections: Iterable[Correction]) -> dict[str, int]:
    """Return, by key, the instant before which a meter has no readings."""
    return {each.key: each.end for each in corrections if each.kind == "inactive" and each.start == ALWAYS.start}


def scale_at(corrections: Iterable[Correction], key: str, field: str, time: int) -> float:
    """Return the factor by which a meter's readings of a field are multiplied at that time."""
    own = (each for each in corrections if (each.kind, each.key, each.field) == ("scale", key, field))
    return next((each.value or 1 for each in own if each.start <= time < each.end), 1)


def changed_spans(old: Iterable[Correction], new: Iterable[Correction]) -> list[Span]:
    """Return the time in which two sets of corrections say different things."""
    spans: dict[Correction, tuple[list[Span], list[Span]]] = defaultdict(lambda: ([], []))
    for side, corrections in enumerate((old, new)):
        for correction in corrections:
            # An estimate is shared over its time, so moving one end changes all of it.
            subject = correction if correction.kind == "estimate" else correction._replace(start=0, end=0)
            spans[subject][side].append(correction.span)
    return join_spans(span for a, b in spans.values() for span in subtract_spans(a, b) + subtract_spans(b, a))


def correct_readings(piece: pa.RecordBatch, corrections: Sequence[Correction]) -> pa.RecordBatch:
    """Scale the readings, make void ones NaN, and drop those of inactive meters. `piece` must not be empty."""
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
    active, ending, changed = np.ones(piece.num_rows, bool), np.zeros(piece.num_rows, bool), {}
    for stretch, first, end in zip(stretches, firsts, ends, strict=True):
        own = rows[first:end]
        within = own[(time[own] >= stretch.start) & (time[own] < stretch.end)]
        if stretch.kind == "inactive":
            active[within] = False
            if stretch.end == ALWAYS.end:
                ending[within] = _began_before(piece, within, stretch.start - 1)
            continue
        own_fields = (stretch.field, interval_fields(stretch.field)[0])
        for name in (name for name in fields if not stretch.field or name in own_fields):
            if name not in changed:
                changed[name] = values(piece, name).astype(float)
            changed[name][within] *= stretch.value if stretch.kind == "scale" else np.nan
    for name in (name for name in fields if ending.any() and not name.endswith(interval_fields(""))):
        changed[name] = np.where(ending, np.nan, changed.get(name, values(piece, name)))
    piece = with_columns(piece, changed)
    return piece if active.all() else piece.filter(active | ending)


def _began_before(piece: pa.RecordBatch, rows: np.ndarray, instant: int) -> np.ndarray:
    """Mark the rows whose interval began before `instant`. Such a value is the meter's last, and still counts."""
    lengths = [values(piece, name)[rows] for name in piece.schema.names if name.endswith(interval_fields("")[1])]
    seconds_since = (values(piece, "time")[rows] - instant) / SECOND + 1
    return np.any([length > seconds_since for length in lengths], axis=0)
