import numpy as np
import pytest

from heat_rollups.core.readings.plausibility import first_believed, stretches_of
from heat_rollups.core.time.spans import DAY, HOUR
from heat_rollups_tests.projects import at

REST = at("2026-01-05") + HOUR * np.arange(1000)


def hours(day, count=1, every=HOUR):
    return at(day) + every * np.arange(count)


def believed(*parts):
    """The answer is the same whether the times come together or in parts."""
    whole = first_believed(stretches_of(np.concatenate(parts)[::-1]), at("2006-06-01"))
    assert whole == first_believed([each for part in parts for each in stretches_of(part)], at("2006-06-01"))
    return whole


@pytest.mark.parametrize(
    "strays",
    [
        [hours("2022-01-05")],
        [hours("1970-01-01", 300)],
        [hours("1970-01-01"), hours("2012-03-04", 2)],
        [hours("2010-01-01", 640, every=0)],
    ],
    ids=["one", "1970", "two kinds", "a fleet's clocks restart"],
)
def test_strays_end_where_the_rest_begins(strays):
    assert believed(*strays, REST[:500], REST[500:]) == REST[0]


@pytest.mark.parametrize(
    "parts",
    [
        [hours("2025-01-05"), REST],
        [hours("2022-01-05", 640, every=0), REST],
        [hours("2012-01-05", 12, every=30 * DAY), REST],
        [hours("2014-01-05", 5, every=1095 * DAY)],
        [hours("2020-01-05"), REST[:1]],
    ],
    ids=["a year earlier", "a fleet's opening readings", "an old year", "read every third year", "one against one"],
)
def test_history_with_long_gaps_is_kept(parts):
    assert believed(*parts) is None


def test_a_stray_before_sparse_history_takes_none_of_it_along():
    assert believed(hours("1970-01-01"), hours("2014-01-05", 5, every=1095 * DAY)) == at("2014-01-05")
