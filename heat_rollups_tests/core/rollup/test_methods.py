from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from heat_rollups import rollup


def one_interval(method, values, dtype=None):
    """The result for values a minute apart, given newest first."""
    times = pd.date_range("2026-01-05", periods=len(values), freq="min")
    frame = pd.DataFrame({"time": times, "value": pd.Series(values, dtype=dtype)}).iloc[::-1]
    (result,) = rollup(frame, value_column="value", value_rollup=method)["value"]
    return None if pd.isna(result) else result


@pytest.mark.parametrize(
    ("method", "values", "expected"),
    [
        pytest.param("First", [7, 1, 9], 7, id="first is the first value"),
        pytest.param("First", [None, "off", 9], "off", id="first passes nulls and takes text"),
        pytest.param("Last", [7, 9, 1], 1, id="last is the last value"),
        pytest.param("Last", [7, "off", None], "off", id="last passes nulls and takes text"),
        pytest.param("Average", [1, 2, 6], 3, id="average is of all numbers"),
        pytest.param("Average", [1, "off", None, True, 5], 3, id="average leaves out non-numbers"),
        pytest.param("Average", ["off", None], None, id="average of no numbers is null"),
        pytest.param("Sum", [1, "off", None, 2.5], 3.5, id="sum is of all numbers"),
        pytest.param("Sum", ["off", None], 0, id="sum of no numbers is 0"),
        pytest.param("Max", [-3, "zzz", -1, None], -1, id="max is the greatest number"),
        pytest.param("Max", ["off", None], None, id="max of no numbers is null"),
        pytest.param("Min", ["10", "9", "30"], 9, id="min is the smallest number"),
        pytest.param("Min", [3, "", None, False, 2], 2, id="min leaves out non-numbers"),
        pytest.param("Count", [0, "off", 0], 3, id="count is of all values"),
        pytest.param("Count", [1, None, np.nan], 1, id="count leaves out nulls"),
        pytest.param("Concat", [1, "off", None, 2.5], "1,off,2.5", id="concat joins values with commas"),
        pytest.param("Concat", ["b", "a", "b"], "b,a,b", id="concat keeps duplicates"),
        pytest.param("ConcatUnique", [2.0, None, 1.5], "2,1.5", id="concat unique joins values with commas"),
        pytest.param("ConcatUnique", ["b", "a", "b"], "b,a", id="concat unique drops duplicates"),
        pytest.param("Median", [1, 2, 4, 9], 3, id="median averages the two middle rows"),
        pytest.param("Median", [1, 100, 2], 100, id="median goes by date and not by value"),
        pytest.param("Median", [1, None, 4, 9], 4, id="median leaves out a null middle row"),
        pytest.param("sorted_median", [1, 100, None, 2], 2, id="sorted median goes by value"),
        pytest.param("Max", [1.0, np.inf], 1, id="infinity is not a number"),
        pytest.param("Sum", ["1,5", "1.000,25", Decimal("0.25")], 1002, id="numbers as people write them"),
        pytest.param("Sum", [2**60, 1], 2**60 + 1, id="whole numbers add up exactly"),
        pytest.param("Sum", [2**62, 2**62], 2.0**63, id="a sum does not wrap"),
    ],
)
def test_method(method, values, expected):
    assert one_interval(method, values) == expected


@pytest.mark.parametrize("dtype", ["float32", "Int8", "UInt64", "Float64", "int64[pyarrow]", "category", object])
def test_every_kind_of_column_gives_the_same_answers(dtype):
    expected = {"first": 100, "last": 120, "average": 110, "sum": 220, "max": 120, "min": 100, "count": 2}
    expected |= {"concat": "100,120", "concat_unique": "100,120", "median": 110, "sorted_median": 110, "increase": 20}
    for values in ([100, 120], [None, 100, 120, None]):
        assert {method: one_interval(method, values, dtype) for method in expected} == expected


def test_non_numbers_that_were_left_out_are_counted(caplog):
    one_interval("sum", ["12 kWh", "13 kWh", None])
    assert "Left out 2 non-numbers in 'value', such as '13 kWh'" in caplog.text
