"""The fleet's shape is worked out in blocks of hours, which must not show in it."""

import numpy as np
import pytest

from heat_rollups.core.tiers.cut import shape


@pytest.mark.parametrize("hours", [1, 16, 17, 100])
def test_the_shape_is_the_same_in_blocks_as_in_one_piece(monkeypatch, hours):
    rng = np.random.default_rng(1)
    use = rng.lognormal(size=(hours + 1, 40)).astype(np.float32) * rng.choice(
        np.float32([1, 1, -1, np.nan]), (hours + 1, 40)
    )
    whole = shape.shape_of(use, 0)
    monkeypatch.setattr(shape, "_BLOCK_CELLS", 1)

    assert len(whole.load) == hours and (whole.link != 1).any()
    np.testing.assert_equal(shape.shape_of(use, 0), whole)


def test_one_house_that_falls_silent_does_not_bend_the_fleets_shape():
    use = np.tile(np.array([2] * 19 + [100] * 2, np.float32), (4, 1))
    use[2:, 0] = np.nan
    found = shape.shape_of(use, 0)
    assert found.load * np.cumprod(found.link) == pytest.approx([2] * 3, rel=0.03)


def test_two_plants_among_ten_houses_count_as_ten_houses_each():
    use = np.array([[4] * 10 + [0, 0], [4] * 10 + [0, 0], [4] * 10 + [8000, 24_000]], np.float32)
    assert shape.shape_of(use, 0).load == pytest.approx([3.3, 10])
