"""This module finds readings that cannot be right, by their values or by a clock that has dated them years back."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import group_starts
from heat_rollups.core.arrays.tables import key_codes, narrowed, values
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND

_SLIVER = 1.0
_MANY = 0.1  # of a file's meters
_SPARSE = 23 * HOUR
_DAY_AT_LEAST = 22 * HOUR  # from one daily restart to the next, with a change of the clocks and a late reading
_FLIP = HOUR + 5 * MINUTE
_FEWEST_COMPARED = 12

FEW = 5
LONGEST_HISTORY_YEARS = 20
LONGEST_HISTORY = LONGEST_HISTORY_YEARS * 366 * DAY
LONG_GAP = 2 * 365 * DAY
_DECADE = 10 * 365 * DAY


class Suspicion(NamedTuple):
    kind: Literal["interval values", "stacked registers"]
    key: str
    examples: list[float]  # consecutive values that show it
    runs_both_ways: bool = False  # the values look like those of a net meter


def doubt_counter(readings: pa.Table, field: str) -> Suspicion | None:
    """Return a suspicion if a field keeps falling, as interval values and stacked registers do but real ones do not."""
    codes, names, time, value = _in_order(readings, field)

    def tally(marked: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows[marked], minlength=len(names))

    def doubt(
        kind: Literal["interval values", "stacked registers"], meters: np.ndarray, signs: np.ndarray
    ) -> Suspicion:
        meter = int(np.argmax(meters))
        row = int(np.argmax(signs & (codes[1:] == meter)))
        examples = value[row:][codes[row:] == meter][:6].tolist()
        both_ways = kind == "interval values" and _runs_both_ways(value[codes == meter])
        return Suspicion(kind, names[meter].as_py(), examples, both_ways)

    same_meter = codes[1:] == codes[:-1]
    repeated = same_meter & (time[1:] == time[:-1])
    clashing = repeated & (value[1:] != value[:-1])
    times, clashes = np.bincount(codes, minlength=len(names)) - tally(repeated, codes[1:]), tally(clashing, codes[1:])
    if (stacked := (clashes >= 3) & (clashes * 2 > times)).any():
        return doubt("stacked registers", stacked, clashing)

    daily = _doubt_daily_values(codes, names, time, value)
    changed = np.append(True, ~same_meter | (value[1:] != value[:-1]))[: len(value)]
    codes, time, value = codes[changed], time[changed], value[changed]
    same_meter = codes[1:] == codes[:-1]
    drop = value[:-1] - value[1:]
    falling = same_meter & (drop > 0) & ((drop > _SLIVER) | (drop > value[1:] / 1000))
    if falling.any():
        falling &= (
            ~_restarts_daily(codes, time, value, falling) & ~_rises_but_for_its_clock(codes, time, value)[codes[1:]]
        )
    # The way down from a spike ends above where the spike began.
    after_spike = np.append(False, same_meter[:-1] & (value[2:] > value[:-2]))[: len(falling)]
    changes, falls = tally(same_meter, codes[1:]), tally(falling & ~after_spike, codes[1:])
    wandering = (falls >= 2) & (falls >= changes * (0.2 + 0.4 / np.maximum(falls, 1)))
    falls = tally(falling, codes[1:])
    alternating = (falls >= 5) & (falls >= changes * 0.3)
    # Interval values fill the whole column, while registers may be stacked under a single key.
    if changes[wandering | alternating].sum() * 2 > changes.sum():
        return doubt("interval values", wandering | alternating, falling)
    # The counter rules hold the odd meter that does so, and it must not keep a fleet's readings out.
    meters = len(codes) - np.count_nonzero(same_meter)
    if alternating.sum() >= max(_MANY * meters, 1):
        return doubt("stacked registers", alternating, falling)
    return daily


def _restarts_daily(codes: np.ndarray, time: np.ndarray, value: np.ndarray, falling: np.ndarray) -> np.ndarray:
    """Mark the steps that halve a value or more, after two rises within a day, with no other fall for a day around."""
    falls = np.flatnonzero(falling)
    is_apart = (np.diff(codes[falls]) != 0) | (np.diff(time[falls + 1]) >= _DAY_AT_LEAST)
    falls = falls[np.append(True, is_apart) & np.append(is_apart, True) & (falls >= 2)]
    has_risen = (codes[falls - 2] == codes[falls]) & ~falling[falls - 1] & ~falling[falls - 2]
    restarts = np.zeros(len(falling), bool)
    restarts[falls] = has_risen & (time[falls] - time[falls - 2] < _SPARSE) & (2 * value[falls + 1] <= value[falls])
    return restarts


def _rises_but_for_its_clock(codes: np.ndarray, time: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Mark the meters with no value below the last one of over an hour before, as where a clock flips by an hour."""
    place = (codes.astype(np.int64) << 34) + (time - time.min()) // SECOND
    earlier = np.searchsorted(place, place - _FLIP // SECOND) - 1
    is_compared = (earlier >= 0) & (codes[earlier] == codes)
    compared, lower = np.bincount(codes, is_compared), np.bincount(codes, is_compared & (value < value[earlier]))
    return (compared >= np.maximum(_FEWEST_COMPARED, 0.75 * np.bincount(codes))) & (lower == 0)


def doubt_daily_values(readings: pa.Table, field: str) -> Suspicion | None:
    """Return a suspicion if the field looks like daily or monthly use. This is one of `doubt_counter`'s tests."""
    return _doubt_daily_values(*_in_order(readings, field))


def _doubt_daily_values(codes: np.ndarray, names: pa.Array, time: np.ndarray, value: np.ndarray) -> Suspicion | None:
    """Suspect values that swing around one level, as a few days' or months' use does. Those fall too seldom to count.

    A register that falls so far has been reset or swapped, and then its rises are small beside its level, or it
    has left that level altogether.
    """
    moves = np.flatnonzero((codes[1:] == codes[:-1]) & (value[1:] != value[:-1]))
    if not len(moves) or np.median(time[moves + 1] - time[moves]) < _SPARSE:
        return None
    meter, before, after = codes[moves], value[moves], value[moves + 1]
    change, swing = after - before, np.abs(after - before) / np.maximum(before, after)

    def total(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(meter, amounts, minlength=len(names))

    count, fallen, risen = total(np.ones(len(moves))), total(np.maximum(-change, 0)), total(np.maximum(change, 0))
    swings = (total(swing > 0.75) == 0) & (2 * total(swing > 0.02) > count)
    is_like_the_rises = (risen <= 4 * fallen) & ((fallen <= 10 * risen) | (risen == 0))
    falls_again = (total(change < 0) >= 2) & (risen <= 10 * fallen)
    falls_back = swings & (is_like_the_rises | falls_again)
    is_telling = count[falls_back].sum() >= 2 and 3 * count[falls_back].sum() >= count.sum()
    if not is_telling:
        return None
    shown = int(falls_back.argmax())
    return Suspicion("interval values", names[shown].as_py(), value[codes == shown][-6:].tolist())


def _in_order(readings: pa.Table, field: str) -> tuple[np.ndarray, pa.Array, np.ndarray, np.ndarray]:
    """Return the key codes, key names, times and values of the readings above zero, ordered by key and time."""
    codes, names = key_codes(readings)
    time, value = values(readings, "time"), values(readings, field)
    # Zeros are left out: they are dropouts in a register and idle periods in interval values, so they show neither.
    usable = np.flatnonzero(np.isfinite(value) & (value > 0))
    order = usable[np.lexsort((time[usable], narrowed(codes[usable])))]
    return codes[order], names, time[order], value[order]


def _runs_both_ways(value: np.ndarray) -> bool:
    """Return whether values fall for hours on end yet stay near their level, as a net meter's do and noise does not."""
    falling = np.diff(value) < 0
    falls_in_runs = np.count_nonzero(falling[1:] & falling[:-1]) > 0.6 * np.count_nonzero(falling)
    return bool(falls_in_runs and np.ptp(value) < value.min() / 4)


class Stretch(NamedTuple):
    """A stretch is readings with no LONG_GAP between them. Both ends are inclusive."""

    first: int
    last: int
    readings: int


def stretches_of(times: np.ndarray) -> list[Stretch]:
    """Split times, which may come in any order, into stretches."""
    if not len(times):
        return []
    if (last := int(times.max())) - (first := int(times.min())) < LONG_GAP:
        return [Stretch(first, last, len(times))]
    times = np.sort(times)
    starts = group_starts(np.append(0, np.cumsum(np.diff(times) >= LONG_GAP)))
    return list(map(Stretch, times[starts[:-1]].tolist(), times[starts[1:] - 1].tolist(), np.diff(starts).tolist()))


def first_believed(stretches: Iterable[Stretch], oldest: int) -> int | None:
    """Return the time of the first reading that is no stray, or None if there is no stray. The stretches may overlap.

    Strays lie before a LONG_GAP, and are fewer than the readings after it. They are also one of these: at most FEW;
    all from before `oldest`; or all within one hour, a decade or more before the rest, as when clocks restart.
    """
    apart = _join(stretches)
    for place in reversed(range(1, len(apart))):
        before, after = apart[:place], apart[place:]
        early = sum(each.readings for each in before)
        outnumbered = early < sum(each.readings for each in after)
        # Where long gaps go on, they are the meter's rhythm.
        few = early <= FEW and len(after) == 1
        ancient = before[-1].last < oldest
        restarted = before[-1].last - before[0].first < HOUR and after[0].first - before[-1].last >= _DECADE
        if outnumbered and (few or ancient or restarted):
            return after[0].first
    return None


def _join(stretches: Iterable[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for stretch in sorted(stretches):
        if joined and stretch.first - joined[-1].last < LONG_GAP:
            first, last, readings = joined[-1]
            joined[-1] = Stretch(first, max(last, stretch.last), readings + stretch.readings)
        else:
            joined.append(stretch)
    return joined
