"""Telling a field's usable values from its missing ones."""

import numpy as np

from heat_rollups.config.measurements import Validity

_LARGEST = float(np.finfo(np.float64).max)


def valid_only(numbers: np.ndarray, rule: Validity) -> np.ndarray:
    """NaN in place of infinities, declared missing values and values outside the valid range."""
    if not len(numbers) or not _may_be_invalid(np.fmin.reduce(numbers), np.fmax.reduce(numbers), rule):
        return numbers
    return np.where(_may_be_invalid(numbers, numbers, rule), np.nan, numbers)


def valid_range(rule: Validity) -> tuple[float, float]:
    """Both ends are finite, and valid themselves."""
    lowest, highest = rule.valid or (-_LARGEST, _LARGEST)
    return max(float(lowest), -_LARGEST), min(float(highest), _LARGEST)


def _may_be_invalid(low: np.ndarray, high: np.ndarray, rule: Validity) -> np.ndarray:
    """Whether `valid_only` could reject a value from `low` to `high`."""
    lowest, highest = valid_range(rule)
    doubtful = (low < lowest) | (high > highest)
    for missing in rule.missing:
        doubtful |= (low <= missing) & (missing <= high)
    return doubtful
