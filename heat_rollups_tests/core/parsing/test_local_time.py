from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from heat_rollups.core.parsing import TimeFault, parse_times
from heat_rollups.core.time.spans import SECOND

COPENHAGEN = ZoneInfo("Europe/Copenhagen")
CLOCKS_GO_BACK = {
    "Europe/Copenhagen": datetime(2025, 10, 26, 1, tzinfo=UTC),
    "America/New_York": datetime(2025, 11, 2, 6, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2025, 4, 5, 15, tzinfo=UTC),  # by half an hour
}


def around_the_change(zone, minutes):
    """True instants, and what zoneinfo says the clock showed."""
    moments = [CLOCKS_GO_BACK[zone] + timedelta(minutes=step) for step in range(-240, 240, minutes)]
    clocks = [f"{moment.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" for moment in moments]
    return np.array([int(moment.timestamp()) * SECOND for moment in moments]), np.array(clocks)


@pytest.mark.parametrize("zone", CLOCKS_GO_BACK)
@pytest.mark.parametrize("minutes", [1, 15, 30, 60])
@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("spread", [np.repeat, np.tile], ids=["interleaved", "stacked"])
@pytest.mark.parametrize("keyed", [True, False])
def test_row_order_tells_the_repeated_hour_apart(zone, minutes, direction, spread, keyed):
    if "Howe" in zone and minutes == 60:
        minutes = 10  # no time would be shown twice
    instants, clocks = around_the_change(zone, minutes)
    rows = spread(np.arange(len(clocks)), 3)[::direction]
    keys = np.tile(list("abc"), len(clocks)) if spread is np.repeat else np.repeat(list("abc"), len(clocks))
    times = parse_times(pa.array(clocks[rows]), ZoneInfo(zone), keys=pa.array(keys) if keyed else None)
    assert times.ns.tolist() == instants[rows].tolist()


def test_each_meter_may_have_its_own_direction():
    instants, clocks = around_the_change("Europe/Copenhagen", 20)
    rows = np.r_[: len(clocks), len(clocks) - 1 : -1 : -1]
    times = parse_times(pa.array(clocks[rows]), COPENHAGEN, keys=np.repeat([0, 1], len(clocks)))
    assert times.ns.tolist() == instants[rows].tolist()


def test_rows_sorted_by_their_clock_keep_their_order_within_a_time():
    instants, clocks = around_the_change("Europe/Copenhagen", 15)
    rows = np.argsort(clocks, kind="stable")
    assert parse_times(pa.array(clocks[rows]), COPENHAGEN).ns.tolist() == instants[rows].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_in_shuffled_rows_the_counter_tells(seed):
    instants, clocks = around_the_change("Europe/Copenhagen", 10)
    rows = np.random.default_rng(seed).permutation(len(clocks))
    times = parse_times(pa.array(clocks[rows]), COPENHAGEN, rising=pa.array(rows * 1.5))
    assert times.ns.tolist() == instants[rows].tolist()


@pytest.mark.parametrize("clocks", [["02:30"], ["01:30", "02:30", "03:30"], ["03:30", "02:30", "01:30"]])
def test_a_lone_repeated_time_is_its_first_occurrence(clocks):
    times = parse_times(pa.array([f"2025-10-26 {clock}" for clock in clocks]), COPENHAGEN)
    assert times.ns[clocks.index("02:30")] == datetime(2025, 10, 26, 0, 30, tzinfo=UTC).timestamp() * SECOND


def test_a_skipped_time_does_not_exist():
    times = parse_times(pa.array(["2026-03-29 01:59", "2026-03-29 02:00", "2026-03-29 03:00"]), COPENHAGEN)
    assert times.problems.tolist() == [TimeFault.NONE, TimeFault.NONEXISTENT, TimeFault.NONE]
    assert times.ns[2] - times.ns[0] == 60 * SECOND
