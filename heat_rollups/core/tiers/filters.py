"""These filters run along each meter's values."""

import numpy as np

from heat_rollups.core.arrays.compiled import compiled


@compiled
def smooth(meters: np.ndarray, numbers: np.ndarray, alpha: float, latest: np.ndarray) -> np.ndarray:
    """Return `alpha * x + (1 - alpha) * y_prev` for each row. A meter's rows are in time order, and none is NaN.

    `latest` holds each meter's `y_prev`, and is updated. Where it is NaN, the filter starts at the first value.
    """
    smoothed = np.empty(len(numbers))
    for row in range(len(numbers)):
        before = latest[meters[row]]
        smoothed[row] = numbers[row] if np.isnan(before) else alpha * numbers[row] + (1 - alpha) * before
        latest[meters[row]] = smoothed[row]
    return smoothed
