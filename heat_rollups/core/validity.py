"""Telling a field's usable values from its missing ones."""

import numpy as np

from heat_rollups.config.measurements import Validity


def valid_only(numbers: np.ndarray, rule: Validity) -> np.ndarray:
    """NaN in place of infinities, declared missing values and values outside the valid range (which is inclusive)."""
    largest = np.finfo(np.float64).max
    low, high = rule.valid or (-largest, largest)
    low, high = max(low, -largest), min(high, largest)
    if not rule.missing and (not len(numbers) or (low <= np.fmin.reduce(numbers) and np.fmax.reduce(numbers) <= high)):
        return numbers
    return np.where((numbers >= low) & (numbers <= high) & ~np.isin(numbers, rule.missing), numbers, np.nan)
