from fractions import Fraction

import numpy as np
import pytest

from heat_rollups.core.units import convert, factor
from heat_rollups.errors import UserError


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("MWh", "kWh", 1000),
        ("wh", "KWH", Fraction(1, 1000)),
        ("kWh", "MJ", Fraction(18, 5)),
        ("m³", "l", 1000),
        ("0.01 GJ", "MJ", 10),
        ("MMBtu", "therm", 10),
    ],
)
def test_factors_are_exact(source, target, expected):
    assert factor(source, target) == expected


def test_an_unknown_unit_converts_only_to_itself():
    assert factor("pulses", "pulses") == 1
    with pytest.raises(UserError, match="the units are Wh, kWh"):
        factor("pulses", "kWh")


def test_energy_is_not_volume():
    with pytest.raises(UserError, match="volume"):
        factor("m3", "kWh")


def test_converted_values_are_the_nearest_decimal():
    kwh = np.arange(17_900_000, 18_000_000, dtype=float)
    np.testing.assert_array_equal(convert(kwh / 1000, "MWh", "kWh"), kwh)
    np.testing.assert_array_equal(convert(np.array([0, np.nan, -3.6, 0.36]), "GJ", "kWh"), [0, np.nan, -1000, 100])
