import math
import statistics
from collections import defaultdict

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from heat_rollups.core.tiers.windowed import window_rows
from heat_rollups.core.time.spans import HOUR, MINUTE, SECOND

NAN = math.nan


def windows(rows, origin=0, **methods):
    """`rows` are (second, key, a value for each field). The result has None for NaN."""
    rows = sorted(rows, key=lambda row: ((row[0] * SECOND - origin) // HOUR, row[1], row[0]))
    readings = pa.table(
        {
            "time": np.array([row[0] * SECOND for row in rows], np.int64),
            "key": pa.array([row[1] for row in rows], pa.string()).dictionary_encode(),
            **{field: np.array([row[2 + at] for row in rows], float) for at, field in enumerate(methods)},
        }
    )
    result = window_rows(readings, window=5 * MINUTE, origin=origin, methods=methods)
    return [
        (row["time"] // SECOND, row["key"], *(None if math.isnan(row[f]) else row[f] for f in methods))
        for row in result.to_pylist()
    ]


def test_a_window_holds_its_start_and_not_its_end():
    assert windows([(0, "a", 1), (299, "a", 3), (300, "a", 10)], x="mean") == [(0, "a", 2), (300, "a", 10)]


def test_windows_count_from_the_origin():
    assert windows([(59, "a", 1), (60, "a", 2)], origin=MINUTE, x="sum") == [(-240, "a", 1), (60, "a", 2)]


def test_a_position_is_never_stitched_from_two_fixes():
    fixes = [(0, "a", NAN, 9.0), (10, "a", 56.1, 9.1), (20, "a", 56.2, 9.2), (30, "a", 56.3, NAN)]
    assert windows(fixes, lat="last", lon="last") == [(0, "a", 56.2, 9.2)]
    assert windows(fixes, lat="first", lon="first") == [(0, "a", 56.1, 9.1)]
    assert windows([fixes[0], fixes[3]], lat="last", lon="last") == []


def test_a_window_with_no_valid_value_gives_no_row():
    assert windows([(0, "a", NAN, NAN), (300, "a", NAN, 4)], x="count", y="sum") == [(300, "a", 0, 4)]
    assert windows([], x="last", y="mean", z="count") == []


PLAIN = {"mean": statistics.mean, "sum": sum, "min": min, "max": max, "first": lambda v: v[0], "last": lambda v: v[-1]}
VALUE = st.sampled_from([NAN, -1.0, 0.0, 2.0, 8.0])
METHOD = st.sampled_from([*PLAIN, "count"])


@settings(derandomize=True, deadline=None)
@given(
    st.dictionaries(st.tuples(st.integers(3000, 4200), st.sampled_from("ab")), st.tuples(VALUE, VALUE)), METHOD, METHOD
)
def test_windows_match_a_plain_loop(readings, x, y):
    groups = defaultdict(list)
    for (second, key), values in sorted(readings.items()):
        groups[second // 3600, key, second // 300 * 300].append(values)
    expected = []
    for (_, key, start), group in sorted(groups.items()):
        if x == y and x in ("first", "last"):
            group = [values for values in group if not math.isnan(sum(values))]
        valid = [[values[at] for values in group if not math.isnan(values[at])] for at in (0, 1)]
        if any(valid):
            cells = (len(v) if m == "count" else PLAIN[m](v) if v else None for m, v in zip((x, y), valid, strict=True))
            expected.append((start, key, *cells))
    assert windows([(*name, *values) for name, values in readings.items()], x=x, y=y) == expected
