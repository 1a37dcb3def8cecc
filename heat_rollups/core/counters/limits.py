"""The rules, laid out meter by meter for the compiled loops."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.compiled import compiled
from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.counters.records import LIMITS, NEVER, REAL, RULING, SWAP, Record

_RULING_KINDS = {"real": REAL, "swap": SWAP}


def common_limits(rules: CounterRules, meters: int) -> np.ndarray:
    common = np.array((rules.max_rate, rules.rollover or np.inf, rules.max_gap, NEVER, 0, 0), LIMITS)
    return np.frombuffer(bytearray(common.tobytes() * meters), LIMITS)  # NumPy would copy field by field


def limits_by_meter(rules: CounterRules, keys: pa.Array, through: int) -> tuple[np.ndarray, np.ndarray]:
    """Each key's limits, and the rulings that they point into."""
    limits = common_limits(rules, len(keys))
    _override(limits["max_rate"], keys, rules.max_rate_by_key)
    _override(limits["rollover"], keys, rules.rollover_by_key)
    _override(limits["retired_at"], keys, {key: at for key, at in rules.retired_at.items() if at <= through})

    rulings = sorted(rules.rulings, key=lambda ruling: (ruling.key, ruling.time))
    numbered = list(enumerate(rulings))
    _override(limits["first_ruling"], keys, {ruling.key: i for i, ruling in reversed(numbered)})
    _override(limits["end_ruling"], keys, {ruling.key: i + 1 for i, ruling in numbered})
    # NumPy reads None as NaN.
    return limits, np.array([(r.time, _RULING_KINDS[r.kind], r.old_close, r.new_open) for r in rulings], RULING)


def _override(column: np.ndarray, keys: pa.Array, by_key: Mapping[str, float]) -> None:
    if by_key:
        meter = pc.index_in(pa.array(list(by_key), pa.string()), keys).fill_null(-1).to_numpy()
        column[meter[meter >= 0]] = np.array(list(by_key.values()), column.dtype)[meter >= 0]


@compiled
def find_ruling(rulings: np.ndarray, limits: Record, after: int, until: int) -> int:
    """The index of the meter's latest ruling in (after, until], or -1."""
    found = -1
    for i in range(limits.first_ruling, limits.end_ruling):
        if after < rulings[i].time <= until:
            found = i
    return found
