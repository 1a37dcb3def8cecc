"""This module tells whether a register's new level is its old one in another unit."""

SURE_LEEWAY = 0.0151  # of the register; within this, hardly any swap hits a unit's factor by chance
_MOST_LEEWAY = 0.26  # a register that may rise by more of itself in a step is too young to show another unit
_ROUNDING = 0.0011
_DECIMAL_SHIFTS = (10, 100, 1000, 1e6)
_JOULES_PER_WATT_HOUR = (3.6e-6, 3.6e-3, 3.6, 3600)  # with any two prefixes
_FACTORS = tuple(way for each in _DECIMAL_SHIFTS + _JOULES_PER_WATT_HOUR for way in (each, 1 / each))


def unit_factor(before: float, after: float, leeway: float) -> float | None:
    """Return the factor of a change of unit, if one fits a register that rose by at most `leeway` of itself."""
    if not (before > 0 and after > 0 and leeway <= _MOST_LEEWAY):
        return None
    return next((each for each in _FACTORS if -_ROUNDING <= after / each / before - 1 <= leeway + _ROUNDING), None)
