import numpy as np

from heat_rollups.report.packing import Grids


def test_a_grid_takes_only_the_planes_that_its_figures_need():
    grids = Grids()
    assert grids.add(np.array([[np.nan, 0]]), 3)["planes"] == 1
    place = grids.add(np.array([[-0.1, 25.6], [np.nan, 0]]), 1)
    assert place == {"offset": 2, "planes": 2, "windows": 2, "lowest": -1, "decimals": 1}
    assert list(grids.content[2:]) == [1, 2, 0, 2, 0, 1, 0, 0]  # 25.6 is 258, counted from -0.1 as 1
