"""Telling a field's usable values from its missing ones."""

import numpy as np

from heat_rollups.config.measurements import Validity


def valid_only(numbers: np.ndarray, rule: Validity) -> np.ndarray:
    """NaN in place of infinities, declared missing values and values outside the valid range (which is inclusive)."""
    if not len(numbers) or not may_be_invalid(np.fmin.reduce(numbers), np.fmax.reduce(numbers), rule):
        return numbers
    return np.where(may_be_invalid(numbers, numbers, rule), np.nan, numbers)


def may_be_invalid(low: np.ndarray, high: np.ndarray, rule: Validity) -> np.ndarray:
    """Whether `valid_only` could reject a value from `low` to `high`."""
    largest = np.finfo(np.float64).max
    lowest, highest = rule.valid or (-largest, largest)
    doubtful = (low < max(lowest, -largest)) | (high > min(highest, largest))
    for missing in rule.missing:
        doubtful |= (low <= missing) & (missing <= high)
    return doubtful
