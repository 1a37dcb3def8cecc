"""These are the readings and the settings that the counter rules are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import joined, shared_names
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import MINUTE
from heat_rollups.core.time.windows import Calendar

_UTC = Calendar(ZoneInfo("UTC"))


class CounterReadings(NamedTuple):
    """These are many meters' readings, each meter's in order of time. NaN is missing; a negative is unusable."""

    keys: pa.Array  # distinct meter names
    meter: np.ndarray  # int32: its place in `keys`
    time: np.ndarray
    value: np.ndarray
    stands_for: np.ndarray  # int32: itself, and the readings just before it that have been left out
    smooth: np.ndarray  # whether the step to it lies inside a smooth hour
    serial: np.ndarray  # empty where the counter has none
    length: np.ndarray = np.empty(0, np.int64)  # of an interval value, which ends at `time`; empty if there are none

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """Join pieces that come in order of time."""
        keys, places = shared_names(piece.keys for piece in pieces)
        meter = joined((place[piece.meter] for piece, place in zip(pieces, places, strict=True)), np.int32)
        kinds = {"time": np.int64, "value": float, "stands_for": np.int32, "smooth": bool, "serial": float}
        columns = map_threaded(lambda name: joined((getattr(each, name) for each in pieces), kinds[name]), kinds)
        return cls(keys, meter, *columns)


@dataclass(frozen=True)
class CounterRules:
    max_rate: float | None = None  # units an hour
    rollover: float | None = None  # the value at which the register shows zero again
    max_gap: int = 90 * MINUTE
    negligible: float = 0.0  # a stake up to this is no doubt on any meter
    calendar: Calendar = _UTC
    max_rate_by_key: Mapping[str, float] = field(default_factory=dict)
    rollover_by_key: Mapping[str, float] = field(default_factory=dict)
    retired_at: Mapping[str, int] = field(default_factory=dict)  # the meter has no readings from this instant
    rulings: Mapping[str, Sequence[Correction]] = field(default_factory=dict)

    def max_rates(self, keys: pa.Array) -> np.ndarray:
        """Return each of these meters' `max_rate`, which is infinite where none is set."""
        own = pc.index_in(keys, pa.array(self.max_rate_by_key, pa.string())).fill_null(-1).to_numpy()
        return np.array([*self.max_rate_by_key.values(), self.max_rate or np.inf], float)[own]

    def of(self, key: str) -> "MeterRules":
        return MeterRules(
            self.max_rate_by_key.get(key) or self.max_rate or np.inf,
            self.rollover_by_key.get(key) or self.rollover or np.inf,
            self.max_gap,
            self.negligible,
            self.calendar,
            self.rulings.get(key, ()),
        )


class MeterRules(NamedTuple):
    """These are the rules for one meter. A limit that is not set is infinite."""

    max_rate: float
    rollover: float
    max_gap: int
    negligible: float
    calendar: Calendar
    rulings: Sequence[Correction]


def meters_named(keys: pa.Array, by_key: Mapping[str, object]) -> dict[int, str]:
    """Return the keys that a mapping names, by their place among `keys`."""
    names = list(by_key)
    places = pc.index_in(pa.array(names, pa.string()), keys).to_pylist() if names else []
    return {place: name for place, name in zip(places, names, strict=True) if place is not None}
