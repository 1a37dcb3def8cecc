"""What the counter rules are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.tables import joined, shared_names
from heat_rollups.core.time.spans import MINUTE


@dataclass(frozen=True)
class CounterReadings:
    """Readings in groups. A group is consecutive readings of one meter, times strictly ascending.

    A meter's groups come in time order. Those that stay within one hour can be thinned the most.
    NaN, infinite and negative values are missing.
    """

    keys: pa.StringArray  # distinct meter names
    meter: np.ndarray  # int32, for each group its index into `keys`
    starts: np.ndarray  # int64, group i is rows starts[i]:starts[i + 1]
    time: np.ndarray  # int64 nanoseconds
    value: np.ndarray  # float64
    # For each group, how many of its readings come before a stretch of ordinary steps that `thin` has left out, or 0.
    resumes: np.ndarray | None = None

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        keys, places = shared_names(piece.keys for piece in pieces)
        return cls(
            keys,
            meter=joined((place[piece.meter] for piece, place in zip(pieces, places, strict=True)), np.int32),
            starts=offsets_of(joined((np.diff(piece.starts) for piece in pieces), np.int64)),
            time=joined((piece.time for piece in pieces), np.int64),
            value=joined((piece.value for piece in pieces), np.float64),
            resumes=joined((piece.group_resumes() for piece in pieces), np.int64),
        )

    def group_resumes(self) -> np.ndarray:
        return np.zeros(len(self.meter), np.int64) if self.resumes is None else self.resumes


@dataclass(frozen=True)
class Ruling:
    """The operator's word on the step between accepted readings (t0, t1] that contains `time`.

    "real" counts a rise in full. "swap" counts only what the old meter's closing register and the new one's opening
    register show was used, and nothing without them.
    """

    key: str
    time: int
    kind: Literal["real", "swap"]
    old_close: float | None = None
    new_open: float | None = None


@dataclass(frozen=True)
class CounterRules:
    max_rate: float = 20_000.0  # units an hour
    rollover: float | None = None  # the value at which the register shows zero again
    max_gap: int = 90 * MINUTE  # energy between readings further apart is estimated
    max_rate_by_key: Mapping[str, float] = field(default_factory=dict)
    rollover_by_key: Mapping[str, float] = field(default_factory=dict)
    retired_at: Mapping[str, int] = field(default_factory=dict)  # the meter has no readings from this instant
    rulings: Sequence[Ruling] = ()
