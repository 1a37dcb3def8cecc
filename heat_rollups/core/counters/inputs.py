"""What the counter rules are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from heat_rollups.core.spans import MINUTE


@dataclass(frozen=True)
class CounterReadings:
    """Readings in groups. A group is consecutive readings of one meter, times strictly ascending.

    A meter's groups come in time order. Groups that stay within one hour are the fastest.
    NaN, infinite and negative values are missing.
    """

    keys: pa.StringArray  # distinct meter names
    meter: np.ndarray  # int32, for each group its index into `keys`
    starts: np.ndarray  # int64, group i is rows starts[i]:starts[i + 1]
    time: np.ndarray  # int64 nanoseconds
    value: np.ndarray  # float64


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
