"""These compiled loops pack and unpack a column, value by value."""

import numpy as np

from heat_rollups.core.arrays.compiled import compiled, part
from heat_rollups.core.arrays.packing.columns import Times, Values

_LARGEST = 2**52
MISSING = 2**31 - 2**62  # far from any number, and still so when it is cut to 32 bits


def unpacked(column: Times | Values) -> np.ndarray:
    count = len(column.words) >> column.wide
    if isinstance(column, Times):
        return column.words.view(np.int64) if column.factor == 1 else unpack_times(column, 0, np.empty(count, np.int64))
    return unpack_values(column, 0, np.empty(count)) if column.divisor else column.words.view(np.float64)


@compiled
def pack_values(values: np.ndarray, divisor: int, numbers: np.ndarray) -> int:
    """Pack the values into `numbers`. Return the largest magnitude, or -1 if they do not give the values back."""
    bits, largest, exact = values.view(np.int64), 0, True
    for i in range(len(values)):
        scaled = np.rint(values[i] * divisor)
        number, missing = np.int64(scaled if abs(scaled) <= _LARGEST else 0.0), np.isnan(scaled)
        exact &= missing | (np.float64(number / divisor).view(np.int64) == bits[i])  # which tells -0.0 from 0.0
        numbers[i], largest = MISSING if missing else number, max(largest, abs(int(number)))
    return largest if exact else -1


@compiled
def pack_times(times: np.ndarray, factor: int, numbers: np.ndarray) -> int:
    """Pack the times into `numbers`. Return the largest magnitude, or -1 if they do not give the times back."""
    largest, exact = 0, True
    for i in range(len(times)):
        number = np.int64(np.rint(times[i] / factor))  # dividing integers takes many times as long
        exact &= number * factor == times[i]
        numbers[i], largest = number, max(largest, abs(int(number)))
    return largest if exact else -1


@compiled
def unpack_values(values: Values, first: int, into: np.ndarray) -> np.ndarray:
    """Fill `into` from the row `first` on."""
    if not values.wide:
        _divide(values.words[first:], values.divisor, values.missing, into)
    elif values.divisor:
        _divide(values.words[2 * first :].view(np.int64), values.divisor, values.missing, into)
    else:
        _multiply(values.words[2 * first :].view(np.float64), 1, into)
    return into


@compiled
def unpack_times(times: Times, first: int, into: np.ndarray) -> np.ndarray:
    if times.wide:
        _multiply(times.words[2 * first :].view(np.int64), times.factor, into)
    else:
        _multiply(times.words[first:], times.factor, into)
    return into


@part
def _divide(numbers: np.ndarray, divisor: int, missing: int, into: np.ndarray) -> None:
    for i in range(len(into)):
        into[i] = np.nan if numbers[i] == missing else numbers[i] / divisor


@part
def _multiply(numbers: np.ndarray, factor: int, into: np.ndarray) -> None:
    for i in range(len(into)):
        into[i] = numbers[i] * factor
