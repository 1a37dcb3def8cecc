"""A counter's figures in another unit, and rounded so that they still add up."""

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import values, with_columns
from heat_rollups.core.tiers.columns import COUNTER_PARTS
from heat_rollups.core.units import convert


def convert_counter(rows: pa.Table, counter: str, source: str, target: str) -> pa.Table:
    names = [f"{counter}_{part}" for part in COUNTER_PARTS]
    return with_columns(rows, {name: convert(values(rows, name), source, target) for name in names})


def round_counter(rows: pa.Table, counter: str, decimals: int) -> pa.Table:
    """Round the registers, and take the sum as their difference, as a bill does.

    A window opens where the one before closed, so what one loses the next gains, and each row is rounded without
    knowing any other. Across a reset or swap the sum itself is rounded, and the step reconciles it.
    """
    scale = 10.0**decimals
    total, estimated, opening, closing = (
        values(rows, f"{counter}_{part}") * scale for part in ("sum", "estimated", "open", "close")
    )
    start, sure, end = (mark * scale for mark in register_marks(rows, counter))
    used = _nearest(end) - _nearest(start)
    advance = _nearest(closing) - _nearest(opening)
    # Measured along the register too: rounded alone, small estimates would always vanish, or outgrow the sum.
    guessed = np.where(estimated >= total, used, np.minimum(_nearest(start + estimated) - _nearest(start), used))
    rounded = {
        "sum": used,
        "estimated": np.where(estimated == 0, 0.0, guessed),
        "open": _nearest(opening),
        "close": _nearest(closing),
        "step": used - advance,
        "doubted": np.where(np.isnan(values(rows, f"{counter}_doubted")), np.nan, _nearest(end) - _nearest(sure)),
    }
    return with_columns(rows, {f"{counter}_{part}": figure / scale for part, figure in rounded.items()})


def register_marks(rows: pa.Table, counter: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along the register: where each row's energy starts, where the part that is not in doubt ends, and its end."""
    total, doubted, opening, closing, step = (
        values(rows, f"{counter}_{part}") for part in ("sum", "doubted", "open", "close", "step")
    )
    stepped = (step != 0) | np.isnan(opening)
    start, end = np.where(stepped, 0.0, opening), np.where(stepped, total, closing)
    return start, np.where(doubted >= total, start, end - np.fmax(doubted, 0)), end


def rounded_advance(start: np.ndarray, end: np.ndarray, decimals: int) -> np.ndarray:
    scale = 10.0**decimals
    return (_nearest(end * scale) - _nearest(start * scale)) / scale


def _nearest(numbers: np.ndarray) -> np.ndarray:
    """Halves go up, also those that binary arithmetic has left a hair short."""
    whole = np.floor(numbers)
    return whole + (numbers - whole >= 0.5 - 1e-6)
