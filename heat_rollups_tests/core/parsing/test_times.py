from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from heat_rollups.core.parsing import TimeFault, parse_times
from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups.errors import UserError

COPENHAGEN = ZoneInfo("Europe/Copenhagen")


def shown(values, zone=None, date_order=None):
    times = parse_times(pa.array(values), zone, date_order)
    text = np.datetime_as_string(times.ns.view("datetime64[ns]"), "m").tolist()
    return [TimeFault(problem) or time for time, problem in zip(text, times.problems, strict=True)]


@pytest.mark.parametrize(
    "value",
    [
        "2026-01-13T14:30:00",
        " 2026-01-13 14:30 ",
        "2026/1/13 14:30",
        "13.01.2026 14.30",
        "13.01.26, 14:30 Uhr",
        "13/01/2026 14:30:00,000",
        "1/13/2026 2:30\u202fPM",
        "13-Jan-26 14:30",
        "13. januar 2026 kl. 14:30",
        "Tuesday, January 13th, 2026 at 2:30 p.m.",
        "Jan 13, 2026 14:30",
        "Tue Jan 13 14:30:00 2026",
        "13JAN2026:14:30:00",
        "14:30 13/01/2026",
        "20260113T143000",
        "20260113143000",
        202601131430,
        46035.604166,
        "46035,604167",
        datetime(2026, 1, 13, 14, 30),
    ],
)
def test_local_spellings_stay_zoneless_or_take_the_zone(value):
    assert shown([value]) == ["2026-01-13T14:30"]
    assert not parse_times(pa.array([value])).zoned
    assert shown([value], COPENHAGEN) == ["2026-01-13T13:30"]


@pytest.mark.parametrize(
    "value",
    [
        "2026-01-13T13:30:00Z",
        "2026-01-13T19:00:00+05:30",
        "2026-01-13 14:30:00+01",
        "2026-01-13 08:30:00 -0500",
        "2026-01-13 14:30:00 +0100 CET",
        "2026-01-13T14:30+01:00[Europe/Copenhagen]",
        "13.01.2026 14:30 CET",
        "Tue, 13 Jan 2026 13:30:00 GMT",
        "Tue Jan 13 2026 14:30:00 GMT+0100 (Central European Standard Time)",
        1768311000,
        1768311000.0,
        "1768311000000",
        1768311000000000,
        "1768311000000000000",
        datetime(2026, 1, 13, 13, 30, tzinfo=UTC),
    ],
)
def test_instants_ignore_the_zone(value):
    assert shown([value], ZoneInfo("Asia/Tokyo")) == ["2026-01-13T13:30"]
    assert parse_times(pa.array([value])).zoned


def test_dates_midnight_and_noon():
    values = ["2026-01-13", "20260113", "Jan 2026", "13/1/2026 12:00 AM", "13/1/2026 12:00 PM", "12.01.2026 24:00"]
    day = "2026-01-13T00:00"
    assert shown(values) == [day, day, "2026-01-01T00:00", day, "2026-01-13T12:00", day]
    assert shown([date(2026, 1, 13), None]) == [day, TimeFault.MISSING]


def test_nanoseconds_are_kept():
    for text in ("2026-01-13T13:30:00.123456789Z", "13.01.2026 13:30:00,123456789", "1768311000123456789"):
        assert parse_times(pa.array([text])).ns.tolist() == [1768311000123456789]


@pytest.mark.parametrize(
    "text",
    ["soon", "2026-02-30", "2026-01-13 25:00", "9999-12-31", "0001-01-01", "0", "14:30", "1.76831E+12", "13 Foo 2026"],
)
def test_an_unreadable_time_does_not_spoil_the_others(text):
    assert shown(["2026-01-13", text, None, " "]) == [
        "2026-01-13T00:00",
        TimeFault.UNREADABLE,
        *[TimeFault.MISSING] * 2,
    ]


def test_a_timestamp_out_of_range_is_unreadable():
    assert shown([datetime(9999, 12, 31), datetime(2026, 1, 13)]) == [TimeFault.UNREADABLE, "2026-01-13T00:00"]


def test_written_offsets_are_reported():
    times = parse_times(pa.array(["2026-07-01T00:00+02:00", "2026-01-01T00:00-03:30", "2026-07-02T00:00+02:00"]))
    assert times.offsets == (2 * HOUR, -210 * MINUTE)
    assert times.row_offsets.tolist() == [2 * HOUR, -210 * MINUTE, 2 * HOUR]


def test_times_with_and_without_offsets_need_a_zone():
    values = ["2026-01-13T13:30Z", "2026-01-13T14:30"]
    assert shown(values, COPENHAGEN) == ["2026-01-13T13:30"] * 2
    with pytest.raises(UserError, match="--timezone"):
        shown(values)


@pytest.mark.parametrize(
    ("values", "order", "first"),
    [
        (["01/02/2026", "13/02/2026"], None, "2026-02-01"),
        (["01/02/2026", "01/13/2026"], None, "2026-01-02"),
        (["01.02.2026"], None, "2026-02-01"),
        (["02/02/2026"], None, "2026-02-02"),
        (["01/02/2026"], "month-first", "2026-01-02"),
        (["26-01-05"], "year-first", "2026-01-05"),
        (["31/12/99"], None, "1999-12-31"),
    ],
)
def test_the_whole_column_or_the_flag_settles_the_date_order(values, order, first):
    assert shown(values, None, order)[0] == f"{first}T00:00"


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (["01/02/2026", "02/02/2026"], None),
        (["13/01/2026", "01/14/2026"], None),
        (["26-01-05", "26-01-06"], None),
        (["26/01/05", "26/01/06"], None),
        (["12/01/2026", "12/01/2026 10:00", "13/01/2026"], "month-first"),
    ],
)
def test_an_open_or_contradicted_date_order_names_the_flag(values, order):
    with pytest.raises(UserError, match="--date-order"):
        shown(values, None, order)
