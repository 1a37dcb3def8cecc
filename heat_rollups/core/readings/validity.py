"""Telling a field's usable values from its missing ones."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from heat_rollups.config.measurements import CascadeMeasurement, Measurement, Validity, interval_fields

_LARGEST = float(np.finfo(np.float64).max)

FieldRules = Mapping[str, Sequence[Validity]]


def field_rules(measurement: Measurement) -> FieldRules:
    """Return, by field, a rule for each counter or gauge that reads it. No counter takes a negative value."""
    if not isinstance(measurement, CascadeMeasurement):
        return {name: [field] for name, field in measurement.fields.items()}
    rules: dict[str, list[Validity]] = {name: [] for name in measurement.field_names}
    for counter in measurement.counters.values():
        lowest, highest = valid_range(counter)
        rules[counter.field].append(Validity(valid=(max(lowest, 0), max(highest, 0)), missing=counter.missing))
        # `valid` is the register's range, which says nothing of one interval.
        rules.setdefault(interval_fields(counter.field)[0], []).append(
            Validity(valid=(0, _LARGEST), missing=counter.missing)
        )
    for gauge in (gauge for gauge in measurement.gauges.values() if gauge.field):
        rules[gauge.field].append(gauge)
    return rules


def valid_for_any(numbers: np.ndarray, rules: Sequence[Validity]) -> np.ndarray:
    """Put NaN in place of the values that every rule rejects. With no rule, only infinities are rejected."""
    return reduce(np.fmax, (valid_only(numbers, rule) for rule in rules or [Validity()]))


def valid_only(numbers: np.ndarray, rule: Validity) -> np.ndarray:
    """Put NaN in place of infinities, declared missing values and values outside the valid range."""
    if not len(numbers) or not _may_be_invalid(np.fmin.reduce(numbers), np.fmax.reduce(numbers), rule):
        return numbers
    return np.where(_may_be_invalid(numbers, numbers, rule), np.nan, numbers)


def valid_range(rule: Validity) -> tuple[float, float]:
    """Return the lowest and the highest valid value, both finite."""
    lowest, highest = rule.valid or (-_LARGEST, _LARGEST)
    return max(float(lowest), -_LARGEST), min(float(highest), _LARGEST)


def _may_be_invalid(low: np.ndarray, high: np.ndarray, rule: Validity) -> np.ndarray:
    """Return whether `valid_only` could reject a value from `low` to `high`."""
    lowest, highest = valid_range(rule)
    doubtful = (low < lowest) | (high > highest)
    for missing in rule.missing:
        doubtful |= (low <= missing) & (missing <= high)
    return doubtful
