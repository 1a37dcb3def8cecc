import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from heat_rollups import rollup
from heat_rollups.core.rollup.keys import number_keys
from heat_rollups.core.rollup.pieces import is_sorted, stable_order
from heat_rollups_tests.core.rollup import oracle

# Both of Copenhagen's clock changes, a leap day and a new year.
CENTRES = [
    datetime(*moment, tzinfo=UTC) for moment in [(2023, 10, 29, 1), (2023, 12, 31, 23), (2024, 2, 29), (2024, 3, 31, 1)]
]
SETTINGS = {
    "zoneless": (None, False, [None, 1, 2, 2.5, -7.25, 40]),
    "keys and words": ("Europe/Copenhagen", True, [None, None, "off", "n/a", 1, 2, 2.5, -7.25]),
    "whole numbers": ("Asia/Kathmandu", False, range(-5, 9)),
}


def random_rows(interval, values, keyed):
    chance = random.Random(interval)
    reach = 6 * 60 * oracle.MINUTES[interval]
    moments = [chance.choice(CENTRES) + timedelta(seconds=chance.randint(-reach, reach)) for _ in range(120)]
    moments += [moment.replace(minute=0, second=0) for moment in moments[:30]] + moments[:10]
    return [(moment, chance.choice("abc") if keyed else "a", chance.choice(values)) for moment in moments]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("round_time", [True, False])
@pytest.mark.parametrize("interval", oracle.MINUTES)
def test_every_interval_and_method_matches_the_oracle(interval, round_time, setting, monkeypatch):
    monkeypatch.setattr("heat_rollups.core.rollup.pieces.PIECE_ROWS", 40)
    zone, keyed, values = SETTINGS[setting]
    rows = random_rows(interval, values, keyed)
    frame = pd.DataFrame(rows, columns=["time", "key", "value"])
    if zone is None:
        frame["time"] = frame["time"].dt.tz_localize(None)

    result = rollup(
        frame,
        interval,
        round_time=round_time,
        timezone=zone,
        by="key" if keyed else None,
        advanced={method: ("value", method) for method in oracle.METHODS},
    )

    expected = oracle.groups(rows, interval, ZoneInfo(zone or "UTC"), round_time)
    assert list(zip(pd.to_datetime(result["time"], utc=True), result["key"], strict=True)) == list(expected)
    for method, plain in oracle.METHODS.items():
        got = [None if pd.isna(value) else value for value in result[method]]
        assert got == pytest.approx([plain(group) for group in expected.values()]), method


@pytest.mark.parametrize("spread", [3, 2**18, 2**19, 2**40, 2**63 - 1])
def test_the_quick_sort_is_numpys_stable_sort(spread):
    chance = np.random.default_rng(1)
    values = chance.choice(chance.integers(-spread, spread, 50), 5000) + chance.integers(0, 3, 5000)
    assert stable_order(values).tolist() == np.argsort(values, kind="stable").tolist()


@pytest.mark.parametrize(
    "keys",
    [
        pd.Series(["b", None, "a", "c"], dtype="str"),
        pd.Series(["b", None, "a", np.nan], dtype=object),
        pd.Series([2**60 + 1, "a", 2**60, 0.5], dtype=object),
        pd.Series(["b", None, "a", "c"], dtype=pd.CategoricalDtype(["c", "unused", "b", "a"])),
        pd.Series([3, None, -1, 2], dtype="Int64"),
        pd.Series([3.5, np.nan, -1, 2]),
        pd.Series([True, False]),
        pd.Series(pd.to_datetime(["2026-01-02", None, "2026-01-01"], utc=True)),
    ],
    ids=lambda keys: str(keys.dtype),
)
@pytest.mark.parametrize("by", [["key"], ["key", "other"]])
def test_keys_are_numbered_as_pandas_numbers_groups(keys, by, monkeypatch):
    monkeypatch.setattr("heat_rollups.core.rollup.pieces.PIECE_ROWS", 2)
    frame = pd.DataFrame({"key": keys.sample(60, replace=True, random_state=0), "other": [2, 0, 1] * 20})
    assert number_keys(frame, by).tolist() == frame.groupby(by, dropna=False).ngroup().tolist()


def test_one_row_out_of_place_is_noticed_where_two_pieces_meet(monkeypatch):
    monkeypatch.setattr("heat_rollups.core.rollup.pieces.PIECE_ROWS", 2)
    assert is_sorted(np.array([1, 2, 2, 4, 5]))
    assert not is_sorted(np.array([1, 3, 2, 4, 5]))
