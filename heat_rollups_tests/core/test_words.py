import pytest

from heat_rollups.core.words import quantity


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (1355.53590909, "1,355.536"),
        (0.0296277, "0.0296"),
        (0.00012345, "0.000123"),
        (0.3 - (0.1 + 0.2), "0"),
        (2e10, "20,000,000,000"),
        (float("nan"), "unknown"),
    ],
)
def test_a_quantity_keeps_what_matters_and_no_noise(number, text):
    assert quantity(number) == text
