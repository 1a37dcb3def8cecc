"""Whatever is written comes back bit for bit, packed or not."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heat_rollups.core.arrays.packing.tables import unpack
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.readings.deliveries import numbered
from heat_rollups.core.time.spans import SECOND
from heat_rollups.store.files import decode, encode
from heat_rollups_tests.projects import at, readings

ROWS = 5000
TIMES = at("2026-01-05") + 10 * SECOND * np.arange(ROWS)
TENTHS = np.arange(-ROWS // 2, ROWS // 2) / 10
UNSAMPLED = 1237


def stored_types(time, value):
    """The types in the file, once its rows have been seen to come back."""
    content = encode(numbered(readings(time, "a", value=value), 1))
    for first in (0, 7):
        back = unpack(decode(content, None).slice(first))
        assert back.schema.types[::2] == [pa.int64(), pa.float64()]
        np.testing.assert_array_equal(values(back, "time"), time[first:])
        np.testing.assert_array_equal(values(back, "value").view(np.int64), value[first:].view(np.int64))
    schema = pq.read_schema(pa.BufferReader(content))
    return str(schema.field("time").type), str(schema.field("value").type)


@pytest.mark.parametrize(
    ("odd", "kind"),
    [
        (0.5, "int32"),
        (np.nan, "int32"),
        (0.125, "int32"),
        (214748364.7, "int32"),
        (214748364.8, "int64"),
        (-214748364.8, "int64"),  # in 32 bits, the number that stands for a missing value
        (0.1 + 0.2, "double"),
        (1e-7, "double"),
        (-0.0, "double"),
        (np.inf, "double"),
        (-np.inf, "double"),
        (1e300, "double"),
        (2.0**53, "double"),
    ],
)
def test_one_odd_value_among_decimals_comes_back(odd, kind):
    value = TENTHS.copy()
    value[[UNSAMPLED, 11]] = odd, np.nan
    assert stored_types(TIMES, value) == ("int32", kind)


@pytest.mark.parametrize(
    ("odd", "kind"),
    [(at("1969-07-20"), "int32"), (at("2038-01-20"), "int64"), (TIMES[0] + 10**6, "int64"), (TIMES[0] + 1, "int64")],
)
def test_one_odd_time_comes_back(odd, kind):
    time = TIMES.copy()
    time[UNSAMPLED] = odd
    assert stored_types(time, TENTHS) == (kind, "int32")


@pytest.mark.parametrize("seed", range(30))
def test_decimals_of_any_size_are_packed(seed):
    rng = np.random.default_rng(seed)
    largest = 10 ** rng.integers(2, 15)
    texts = [f"{number}e-{seed % 7}" for number in rng.integers(-largest, largest, 300)]
    value = np.where(rng.random(300) < 0.1, np.nan, np.array(texts, float))
    assert stored_types(TIMES[:300], value)[1] == ("int32" if largest < 2**31 else "int64")


def test_a_column_with_nulls_keeps_them():
    table = numbered(readings(TIMES[:3], "a").append_column("value", pa.array([1.5, None, 2.5])), 1)
    assert unpack(decode(encode(table), ["value", "absent"])).to_pydict() == {"value": [1.5, None, 2.5]}
