from zoneinfo import ZoneInfo

import numpy as np
import pytest

from heat_rollups.core.rollup.grouping import edges_around
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, Span
from heat_rollups.core.time.windows import Interval, Windows
from heat_rollups_tests.core.time.test_windows import ZONES, at


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("length", [20 * MINUTE, HOUR, 2 * HOUR, DAY])
def test_sparse_instants_get_the_same_windows_as_dense_ones(zone, length):
    windows = Windows(Interval(length), ZoneInfo(zone))
    instants = np.arange(at("2026-01-01T00:00Z"), at("2027-01-01T00:00Z"), 7 * MINUTE)
    instants = np.append(at("1900-01-01T00:00Z"), instants[:: length // (5 * MINUTE)])
    sparse, dense = edges_around(windows, instants), windows.edges(Span(int(instants[1]), int(instants[-1]) + 1))
    starts = [edges[np.searchsorted(edges, instants[1:], side="right") - 1] for edges in (sparse, dense)]
    assert starts[0].tolist() == starts[1].tolist()
