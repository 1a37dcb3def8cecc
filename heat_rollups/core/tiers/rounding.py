"""A counter's figures can be given in another unit, and rounded so that they still add up."""

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import group_starts
from heat_rollups.core.arrays.tables import key_codes, values, with_columns
from heat_rollups.core.tiers.columns import COUNTER_PARTS
from heat_rollups.core.units import convert


def convert_counter(rows: pa.Table, counter: str, source: str, target: str) -> pa.Table:
    names = [f"{counter}_{part}" for part in COUNTER_PARTS]
    return with_columns(rows, {name: convert(values(rows, name), source, target) for name in names})


def round_counter(rows: pa.Table, counter: str, decimals: int, period: np.ndarray) -> pa.Table:
    """Round the registers, and take the sum as their difference, as a bill does.

    A window opens where the one before closed, so what one loses the next gains. Across a reset or swap, the step
    reconciles the rounded sum. `period` is as for `register_marks`.
    """
    scale = 10.0**decimals
    total, estimated, opening, closing = (
        values(rows, f"{counter}_{part}") * scale for part in ("sum", "estimated", "open", "close")
    )
    start, sure, end = (mark * scale for mark in register_marks(rows, counter, period))
    used = _nearest(end) - _nearest(start)
    advance = _nearest(closing) - _nearest(opening)
    # Measured along the register too: rounded alone, small estimates would always vanish, or outgrow the sum.
    guessed = np.where(estimated >= total, used, np.minimum(_nearest(start + estimated) - _nearest(start), used))
    rounded = {
        "sum": used,
        "estimated": np.where(estimated == 0, 0.0, guessed),
        "open": _nearest(opening),
        "close": _nearest(closing),
        "step": used - np.nan_to_num(advance),  # all of it, where no register is known
        "doubted": np.where(np.isnan(values(rows, f"{counter}_doubted")), np.nan, _nearest(end) - _nearest(sure)),
    }
    return with_columns(rows, {f"{counter}_{part}": figure / scale for part, figure in rounded.items()})


def register_marks(rows: pa.Table, counter: str, period: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where on the register each row's energy starts, where its undoubted part ends, and where it ends.

    Energy that no register shows, such as interval values, is counted up from zero in each `period`. That numbers
    the rows, which are in order of time and hold each period from its start.
    """
    total, doubted, opening, closing, step = (
        values(rows, f"{counter}_{part}") for part in ("sum", "doubted", "open", "close", "step")
    )
    start, end, off_register = opening.copy(), closing.copy(), np.flatnonzero((step != 0) | np.isnan(opening))
    series = period[off_register] << 32 | key_codes(rows)[0][off_register]
    start[off_register] = _sum_before(np.nan_to_num(total[off_register]), series)
    end[off_register] = start[off_register] + total[off_register]
    return start, np.where(doubted >= total, start, end - np.fmax(doubted, 0)), end


def _sum_before(numbers: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return for each number the sum of the earlier ones in its series. No other series changes a bit of it."""
    order = np.argsort(series, kind="stable")
    starts = group_starts(series[order])
    sizes = np.diff(starts)
    row, place = np.repeat(np.arange(len(sizes)), sizes), np.arange(len(order)) - np.repeat(starts[:-1], sizes)
    grid, before = np.zeros((len(sizes), sizes.max(initial=0) + 1)), np.empty(len(order))
    grid[row, place + 1] = numbers[order]
    before[order] = grid.cumsum(axis=1)[row, place]
    return before


def rounded_advance(start: np.ndarray, end: np.ndarray, decimals: int) -> np.ndarray:
    scale = 10.0**decimals
    return (_nearest(end * scale) - _nearest(start * scale)) / scale


def _nearest(numbers: np.ndarray) -> np.ndarray:
    """Round to whole numbers. Halves go up, also those that binary arithmetic has left a hair short."""
    whole = np.floor(numbers)
    return whole + (numbers - whole >= 0.5 - 1e-6)
