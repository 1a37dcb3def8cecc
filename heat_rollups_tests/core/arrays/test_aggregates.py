from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from heat_rollups.core.arrays import aggregates

PLAIN = {
    aggregates.count: len,
    aggregates.total: sum,
    aggregates.mean: lambda values: sum(values) / len(values),
    aggregates.minimum: min,
    aggregates.maximum: max,
    aggregates.first: lambda values: values[0],
    aggregates.last: lambda values: values[-1],
}


def random_groups(share_missing):
    random = np.random.default_rng(7)
    starts = np.append(0, np.cumsum(random.choice([1, 2, 3, 9, 360], 200)))
    values = random.normal(70, 30, starts[-1])
    values[random.random(len(values)) < share_missing] = np.nan
    return values, starts


@pytest.mark.parametrize("share_missing", [0, 0.001, 0.5, 1])
@pytest.mark.parametrize("reduce", PLAIN)
def test_each_reduction_matches_plain_python(reduce, share_missing):
    values, starts = random_groups(share_missing)
    groups = [[value for value in values[a:b] if not np.isnan(value)] for a, b in pairwise(starts)]
    expected = [PLAIN[reduce](group) if group or reduce is aggregates.count else np.nan for group in groups]
    assert_allclose(reduce(values, starts), expected, rtol=1e-12)


@pytest.mark.parametrize("reduce", PLAIN)
def test_a_group_gives_the_same_bits_alone_as_among_others(reduce):
    values, starts = random_groups(0.002)
    alone = [reduce(values[a:b].copy(), np.array([0, b - a]))[0] for a, b in pairwise(starts)]
    assert_array_equal(reduce(values, starts), alone)


@pytest.mark.parametrize("reduce", PLAIN)
def test_no_rows_give_no_groups(reduce):
    assert len(reduce(np.empty(0), aggregates.group_starts(np.empty(0)))) == 0


def test_a_group_starts_where_any_column_changes():
    starts = aggregates.group_starts(np.array([1, 1, 1, 2, 2]), np.array([5, 6, 6, 6, 6]))
    assert starts.tolist() == [0, 1, 3, 5]


def test_weighted_mean_leaves_out_the_weight_of_a_missing_value():
    values, weights = np.array([10, np.nan, 20, np.nan, 5]), np.array([1, 50, 3, 2, 0])
    assert_array_equal(aggregates.weighted_mean(values, weights, np.array([0, 3, 4, 5])), [17.5, np.nan, np.nan])


def test_marked_rows_are_found_within_their_own_group():
    mask, starts = np.array([0, 1, 1, 0, 0, 0, 1], dtype=bool), np.array([0, 4, 6, 7])
    assert aggregates.first_index(mask, starts).tolist() == [1, -1, 6]
    assert aggregates.last_index(mask, starts).tolist() == [2, -1, 6]
    assert aggregates.every(mask, starts).tolist() == [False, False, True]
