from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, Span
from heat_rollups.core.time.windows import Calendar, Interval, Windows

COPENHAGEN = Calendar(ZoneInfo("Europe/Copenhagen"))
# Clocks that change at 02:00, at midnight in either direction, by half an hour, and never.
ZONES = ["Europe/Copenhagen", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata", "UTC"]


def at(text):
    return COPENHAGEN.instant(datetime.fromisoformat(text))


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 29), 23), (date(2026, 6, 1), 24), (date(2026, 10, 25), 25)])
def test_a_day_has_as_many_hours_as_its_clock_shows(day, hours):
    assert np.diff(COPENHAGEN.edges("hour", COPENHAGEN.days(day, day))).tolist() == [HOUR] * hours


def test_hours_follow_the_local_clock_in_a_half_hour_zone():
    assert Calendar(ZoneInfo("Asia/Kolkata")).floor("hour", at("2026-01-01T10:10Z")) == at("2026-01-01T09:30Z")


def test_a_day_whose_midnight_is_skipped_starts_at_the_skip():
    assert Calendar(ZoneInfo("America/Havana")).midnight(date(2026, 3, 8)) == at("2026-03-08T01:00-04:00")


def test_a_day_whose_midnight_comes_twice_starts_at_the_first():
    assert Calendar(ZoneInfo("America/Havana")).midnight(date(2026, 11, 1)) == at("2026-11-01T00:00-04:00")


def test_an_edge_is_its_own_floor_and_ceiling():
    march, april = at("2026-03-01T00:00+01:00"), at("2026-04-01T00:00+02:00")
    assert COPENHAGEN.cover("month", Span(march, april)) == (march, april)
    assert COPENHAGEN.cover("month", Span(april - 2, april - 1)) == (march, april)
    assert COPENHAGEN.edges("month", Span(march, april)).tolist() == [march, april]


def test_an_empty_span_overlaps_no_window():
    nothing = Span(at("2026-03-01T10:30Z"), at("2026-03-01T10:30Z"))
    assert COPENHAGEN.cover("hour", nothing).empty
    assert COPENHAGEN.edges("hour", nothing).tolist() == [at("2026-03-01T10:00Z")]


def test_local_and_instant_keep_the_two_autumn_hours_apart():
    for instant in (at("2026-10-25T00:30Z"), at("2026-10-25T01:30Z")):
        assert COPENHAGEN.local(instant).hour == 2
        assert COPENHAGEN.instant(COPENHAGEN.local(instant)) == instant


@pytest.mark.parametrize("zone", ZONES)
def test_edges_lie_where_a_walk_along_the_clock_finds_them(zone):
    calendar = Calendar(ZoneInfo(zone))
    year = calendar.days(date(2026, 1, 1), date(2026, 12, 31))
    clock = [(instant, calendar.local(instant)) for instant in range(year.start, year.end + 1, 30 * MINUTE)]
    for grain, name in {"day": lambda local: local.date(), "month": lambda local: (local.year, local.month)}.items():
        first_seen = sorted({name(local): instant for instant, local in reversed(clock)}.values())
        assert calendar.edges(grain, year).tolist() == first_seen
        assert [calendar.floor(grain, edge - 1) for edge in first_seen[1:]] == first_seen[:-1]
        assert [calendar.ceil(grain, edge + 1) for edge in first_seen[:-1]] == first_seen[1:]


def test_months_from_the_31st_fall_on_the_last_day_of_shorter_months():
    origin = at("2024-01-31T08:00Z")
    edges = Windows(Interval(months=1), origin=origin).edges(Span(origin, origin + 40 * DAY))
    assert edges.tolist() == [origin, at("2024-02-29T08:00Z"), at("2024-03-31T08:00Z")]
