import os
import subprocess
import sys

import pandas as pd
import pytest

from heat_rollups import rollup
from heat_rollups.errors import UserError

COPENHAGEN = "Europe/Copenhagen"


def counts(times, interval, **options):
    frame = pd.DataFrame({"time": times, "value": 1})
    result = rollup(frame, interval, "time", "value", "count", **options)
    return [(time.isoformat(), count) for time, count in zip(result["time"], result["value"], strict=True)]


def test_rounded_intervals_start_at_round_times():
    assert counts(["2015/07/19T08:01:19"], "day") == [("2015-07-19T00:00:00", 1)]
    assert counts(["2015/07/19T08:09:19"], "five minutes") == [("2015-07-19T08:05:00", 1)]


def test_unrounded_intervals_start_at_the_first_date():
    times = ["2015/07/21T09:00:00", "2015/07/19T08:01:19", "2015/07/20T08:01:18"]
    assert counts(times, "day", round_time=False) == [("2015-07-19T08:01:19", 2), ("2015-07-21T08:01:19", 1)]


def test_unrounded_days_may_start_in_the_second_autumn_hour():
    assert counts(["2026-10-25T01:30Z"], "day", round_time=False, timezone=COPENHAGEN) == [
        ("2026-10-25T02:30:00+01:00", 1)
    ]


@pytest.mark.parametrize(("week_start", "day"), [("monday", "05"), ("Sunday", "04"), ("thursday", "01")])
def test_weeks_start_on_the_chosen_day(week_start, day):
    assert counts(["2026-01-07"], "week", week_start=week_start) == [(f"2026-01-{day}T00:00:00", 1)]


def test_dates_move_to_the_local_zone_unless_their_offset_is_persisted():
    times = ["2015-07-19T18:00:00.000-07:00"]
    assert counts(times, "day", timezone=COPENHAGEN) == [("2015-07-20T00:00:00+02:00", 1)]
    assert counts(times, "day", timezone=COPENHAGEN, persist_ts=True) == [("2015-07-19T00:00:00-07:00", 1)]


def test_the_local_zone_is_the_machines_by_default():
    script = (
        "import pandas, heat_rollups as h; print(h.rollup(pandas.DataFrame({'ts': ['2026-01-05T20:00Z'], 'v': 1})))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TZ": "Asia/Tokyo"}, text=True)
    assert "2026-01-06 05:00:00+09:00" in printed


@pytest.mark.parametrize("zone", [COPENHAGEN, f"dateutil/{COPENHAGEN}"])
def test_a_column_with_a_zone_keeps_it_and_its_clock_changes(zone):
    times = pd.date_range("2026-10-24T22:00Z", periods=26, freq="h").tz_convert(zone)
    assert counts(times, "day") == [("2026-10-25T00:00:00+02:00", 25), ("2026-10-26T00:00:00+01:00", 1)]


@pytest.mark.parametrize("interval", ["20m", "1h", "1d", "1w"])
@pytest.mark.parametrize("options", [{}, {"round_time": False}, {"stamped": "end"}])
def test_persisted_offsets_that_change_give_the_intervals_of_their_zone(interval, options):
    moments = pd.date_range("2026-10-23T10:05", periods=500, freq="10min", tz=COPENHAGEN)
    times = [moment.isoformat() for moment in moments]
    persisted = counts(times, interval, persist_ts=True, **options)
    assert persisted == counts(times, interval, timezone=COPENHAGEN, **options)


def test_persisted_offsets_put_each_row_in_its_own_day():
    times = ["2026-01-05T23:00-05:00", "2026-01-06T01:00+01:00", "2026-01-06T09:00+01:00"]
    assert counts(times, "day", persist_ts=True) == [("2026-01-05T00:00:00-05:00", 1), ("2026-01-06T00:00:00+01:00", 2)]


@pytest.mark.parametrize("direction", [1, -1])
def test_a_zone_tells_the_autumn_hours_apart_and_times_stay_without_one(direction):
    times = [f"2026-10-25 {clock}" for clock in ("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")]
    frame = pd.DataFrame({"time": times, "value": [1, 2, 3, 4, 5, 6]}).iloc[::direction]
    result = rollup(frame, "hour", value_rollup="concat", timezone=COPENHAGEN)
    assert result["time"].dt.tz is None
    assert result["time"].dt.hour.tolist() == [1, 2, 2, 3]
    assert result["value"].tolist() == ["1", "2,3", "4,5", "6"]


def test_a_row_stamped_with_its_end_belongs_to_the_interval_before_an_edge():
    times = ["2026-01-05 23:00", "2026-01-06 00:00", "2026-01-06 01:00"]
    assert counts(times, "day", stamped="end") == [("2026-01-05T00:00:00", 2), ("2026-01-06T00:00:00", 1)]
    assert counts(times[1:2], "month", stamped="end", round_time=False) == [("2025-12-06T00:00:00", 1)]


def test_a_period_may_end_at_the_time_that_the_clocks_skip(caplog):
    times = ["2026-03-29 01:00", "2026-03-29 02:00", "2026-03-29 04:00"]
    assert [time[11:13] for time, _ in counts(times, "hour", stamped="end", timezone=COPENHAGEN)] == ["00", "01", "03"]
    assert len(counts(times, "hour", timezone=COPENHAGEN)) == 2
    assert "a time that clocks in Europe/Copenhagen skip, such as '2026-03-29 02:00'" in caplog.text


def test_rows_without_a_readable_date_are_skipped_and_counted(caplog):
    assert counts(["2026-01-05 10:00", "soon", None, "2026-02-30 10:00"], "year") == [("2026-01-01T00:00:00", 1)]
    assert "Skipped 3 rows with no readable date in 'time', such as 'soon'" in caplog.text


@pytest.mark.parametrize("unit", ["s", "ms", "us"])
def test_missing_and_placeholder_datetimes_are_skipped(unit):
    times = pd.to_datetime([None, "2026-01-05", "9999-12-31"]).as_unit(unit)
    assert counts(times, "day") == [("2026-01-05T00:00:00", 1)]


def test_a_stray_date_does_not_cost_every_minute_in_between():
    assert counts(["1900-01-01 00:00:30", "2099-01-01 00:00:30"], "1m") == [
        ("1900-01-01T00:00:00", 1),
        ("2099-01-01T00:00:00", 1),
    ]


@pytest.mark.parametrize(
    "convert",
    [
        lambda times: times.astype(object),
        lambda times: times.dt.date,
        lambda times: times.astype("timestamp[ms][pyarrow]"),
        lambda times: times.astype("str").astype("category"),
        lambda times: times.dt.to_period("D"),
    ],
)
def test_every_kind_of_date_column_is_read(convert):
    times = pd.Series(pd.to_datetime(["2026-01-05", "2026-01-20"]))
    assert counts(convert(times), "month") == [("2026-01-01T00:00:00", 2)]


def test_dates_that_could_be_either_way_round_need_the_order():
    with pytest.raises(UserError, match="--date-order"):
        counts(["01/02/2026"], "day")
    assert counts(["01/02/2026"], "day", date_order="day-first") == [("2026-02-01T00:00:00", 1)]
