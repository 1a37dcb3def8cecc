"""Signs that a column is not one counter per meter, although it would give a plausible total."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import key_codes, narrowed, values

_SLIVER = 1.0


class Doubt(NamedTuple):
    kind: Literal["interval values", "stacked registers"]
    key: str
    examples: list[float]  # consecutive values that show it
    runs_both_ways: bool = False  # the values look like those of a net meter


def doubt_counter(readings: pa.Table, field: str) -> Doubt | None:
    """Real registers fall now and then. Interval values and interleaved registers do so all the time."""
    codes, names = key_codes(readings)
    time, value = values(readings, "time"), values(readings, field)
    # Zeros are left out: they are dropouts in a register and idle periods in interval values, so they show neither.
    usable = np.flatnonzero(np.isfinite(value) & (value > 0))
    order = usable[np.lexsort((time[usable], narrowed(codes[usable])))]
    codes, time, value = codes[order], time[order], value[order]

    def tally(marked: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows[marked], minlength=len(names))

    def doubt(kind: Literal["interval values", "stacked registers"], meters: np.ndarray, signs: np.ndarray) -> Doubt:
        meter = int(np.argmax(meters))
        row = int(np.argmax(signs & (codes[1:] == meter)))
        examples = value[row:][codes[row:] == meter][:6].tolist()
        both_ways = kind == "interval values" and _runs_both_ways(value[codes == meter])
        return Doubt(kind, names[meter].as_py(), examples, both_ways)

    same_meter = codes[1:] == codes[:-1]
    repeated = same_meter & (time[1:] == time[:-1])
    clashing = repeated & (value[1:] != value[:-1])
    times, clashes = np.bincount(codes, minlength=len(names)) - tally(repeated, codes[1:]), tally(clashing, codes[1:])
    if (stacked := (clashes >= 3) & (clashes * 2 > times)).any():
        return doubt("stacked registers", stacked, clashing)

    changed = np.append(True, ~same_meter | (value[1:] != value[:-1]))[: len(value)]
    codes, value = codes[changed], value[changed]
    same_meter = codes[1:] == codes[:-1]
    drop = value[:-1] - value[1:]
    falling = same_meter & (drop > 0) & ((drop > _SLIVER) | (drop > value[1:] / 1000))
    # The way down from a spike ends above where the spike began.
    after_spike = np.append(False, same_meter[:-1] & (value[2:] > value[:-2]))[: len(falling)]
    changes, falls = tally(same_meter, codes[1:]), tally(falling & ~after_spike, codes[1:])
    wandering = (falls >= 2) & (falls >= changes * (0.2 + 0.4 / np.maximum(falls, 1)))
    falls = tally(falling, codes[1:])
    alternating = (falls >= 5) & (falls >= changes * 0.3)
    # Interval values fill the whole column, while registers may be stacked under a single key.
    if changes[wandering | alternating].sum() * 2 > changes.sum():
        return doubt("interval values", wandering | alternating, falling)
    return doubt("stacked registers", alternating, falling) if alternating.any() else None


def _runs_both_ways(value: np.ndarray) -> bool:
    """A net meter's register falls for hours on end, and stays near its level. Noise does not, nor does a load."""
    falling = np.diff(value) < 0
    falls_in_runs = np.count_nonzero(falling[1:] & falling[:-1]) > 0.6 * np.count_nonzero(falling)
    return bool(falls_in_runs and np.ptp(value) < value.min() / 4)
