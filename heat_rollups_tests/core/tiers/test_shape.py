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
