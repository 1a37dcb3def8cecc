"""A register that stands still: stuck, frozen, or only idle."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import DAY, HOUR
from heat_rollups_tests.core.counters.driving import FIRST_MONTH_DAYS, Rolled, held_days, house, roll_one, series


def by_day(*loads):
    """An hourly meter with these loads, each given as its days and its kW."""
    return series(45_000 + np.cumsum([0, *np.concatenate([np.full(24 * days, kw) for days, kw in loads])]))


@pytest.mark.parametrize(("others_go_on", "held"), [(True, list(range(11, 25))), (False, [])])
def test_a_register_that_sticks_is_held_unless_the_whole_fleet_stops(others_go_on, held):
    time, value = house(25)
    stuck = np.minimum(value, value[24 * 11])
    rolled = Rolled({"m": (time, stuck)} | dict.fromkeys("ab", (time, value if others_go_on else stuck)))
    assert (rolled.kinds("m"), held_days(rolled)) == (["standstill"], held)


def test_a_lone_meter_that_stops_and_one_that_moves_again_are_not_held():
    time, value = house(40)
    assert held_days(roll_one((time, np.minimum(value, value[24 * 11])))) == []
    holiday = value - 2 * np.clip(np.arange(len(time)) - 24 * 11, 0, 24 * 14)
    rolled = Rolled({"m": (time, holiday), "a": (time, value)}, [500, 961])
    assert (rolled.kinds("m"), held_days(rolled)) == (["standstill"], [])


def test_a_stuck_register_stays_held_when_its_meter_is_changed():
    time, value = house(30)
    stuck = np.minimum(value, value[24 * 11])
    stuck[24 * 22 :] = value[24 * 22 :] - 30_000
    rolled = Rolled({"m": (time, stuck)} | dict.fromkeys("ab", (time, value)), [400, 721])
    assert held_days(rolled) == list(range(11, 22))


def test_a_register_that_shows_zero_for_weeks_and_then_counts_from_there_stays_held():
    time, value = house(40)
    value[24 * 11 :] = np.maximum(value[24 * 11 :] - value[24 * 29], 0)
    [reset, *_] = (alone := roll_one((time, value), [400, 961])).events()
    assert (reset.stake, held_days(alone)) == (pytest.approx(18 * 48, rel=0.01), [10])
    assert held_days(Rolled({"m": (time, value), "a": house(40)}, [400, 961])) == list(range(10, 29))


def test_a_meter_that_seizes_in_summer_is_held_once_the_fleet_heats_again():
    spring = [(1, kw) for kw in np.linspace(3, 0.05, 20)]
    others = {key: by_day(*((1, 0.3 + kw) for _, kw in spring), (30, 0.3), (20, 3.0)) for key in "abcdef"}
    fleet = others | {"m": by_day(*spring, (50, 0.0)), "sound": by_day(*spring, (30, 0.0), (20, 2.7))}
    assert held_days(Rolled(fleet, [24 * 50])) == []
    rolled = Rolled(fleet, [24 * 50, 24 * 70 + 1])
    assert (held_days(rolled), held_days(rolled, "sound")) == (list(range(46, 70)), [])


def test_two_plants_that_stop_do_not_excuse_a_stuck_house():
    plants = {key: by_day((11, kw), (14, 0.0)) for key, kw in (("p", 8000.0), ("q", 24_000.0))}
    fleet = plants | dict.fromkeys("abcdefghij", house(25)) | {"m": by_day((11, 2.0), (14, 0.0))}
    assert held_days(Rolled(fleet)) == list(range(11, 25))


def test_a_register_that_sticks_soon_after_a_holiday_is_held_after_five_weeks():
    fleet = dict.fromkeys("ab", house(82)) | {"m": by_day((22, 2.0), (10, 0.0), (10, 2.0), (40, 0.0))}
    assert held_days(Rolled(fleet, [24 * 72])) == []
    assert held_days(Rolled(fleet, [24 * 72, 24 * 82])) == list(range(42, 82))


def test_a_holiday_home_is_not_held_however_long_it_stands_empty():
    fleet = dict.fromkeys("ab", house(90)) | {"m": by_day((3, 2.0), (20, 0.0), (14, 2.0), (53, 0.0))}
    assert held_days(Rolled(fleet)) == []


@pytest.mark.parametrize("every", [HOUR, DAY])
def test_a_feed_that_is_frozen_at_a_months_end_is_held_until_it_catches_up(every):
    time, value = house(40, every)
    frozen = slice((FIRST_MONTH_DAYS - 3) * DAY // every, (FIRST_MONTH_DAYS + 3) * DAY // every)
    value[frozen] = value[frozen.start]
    rolled = roll_one((time, value), [24 * FIRST_MONTH_DAYS - 1])
    assert rolled.doubts() == []
    rolled.scan_up_to(24 * FIRST_MONTH_DAYS + 1)
    assert (rolled.doubts(), held_days(rolled)) == (["pause"], [24, 25, 26])
    rolled.scan_up_to(24 * 40 + 1)
    assert (rolled.kinds(), rolled.doubts(), rolled.column("sum", "month")[0]) == (["catch_up"], [], 48 * 27)


def test_a_factorys_weekend_at_a_months_end_is_no_doubt():
    week = [(5, 400.0), (2, 0.0)]
    assert roll_one(by_day(*week * 4)).events() == []


def test_the_days_that_a_register_stood_before_it_was_replaced_are_held():
    time, value = by_day((11, 2.0), (4, 0.0), (10, 2.0))
    value[24 * 15 + 1 :] -= 30_000
    rolled = roll_one((time, value))
    assert (rolled.doubts(), held_days(rolled)) == (["pause"], [11, 12, 13, 14])


def test_a_factory_that_stood_for_days_before_its_meter_was_changed_is_held():
    time, value = by_day(*[(5, 400.0), (2, 0.0)] * 2, (2, 400.0), (2, 0.0), (1, 400.0), (2, 0.0), (5, 400.0))
    value[24 * 18 + 1 :] -= 100_000
    assert held_days(roll_one((time, value))) == [16, 17]


def test_a_leap_after_idle_days_on_a_meter_that_had_faded_is_held():
    time, value = by_day(*[(1, kw) for kw in np.linspace(3, 0.1, 14)], (4, 0.0), (5, 0.1))
    value[24 * 18 + 1 :] += 120
    rolled = roll_one((time, value))
    assert (rolled.kinds(), rolled.doubts()) == (["catch_up"], ["stake"])
