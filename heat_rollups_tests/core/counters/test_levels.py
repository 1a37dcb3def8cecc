"""A register that leaves its level, where something else that it does could hide that."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE
from heat_rollups_tests.core.counters.driving import START, held_days, house, roll_one, ruled, series


@pytest.mark.parametrize("factor", [10, 0.1, 0.001, 3.6, 0.0036])
@pytest.mark.parametrize(("every", "day"), [(HOUR, 1), (HOUR, 20), (DAY, 20), (7 * DAY, 14)])
def test_another_unit_is_held_for_as_long_as_it_lasts(factor, every, day):
    time, value = house(70, every)
    value[time > START + day * DAY] *= factor
    assert held_days(roll_one((time, value))) == list(range(day, 70))


def test_another_unit_on_an_idle_meter_is_held():
    time, value = house(40)
    value = np.maximum(value, value[24 * 20])
    value[24 * 10 + 1 :] /= 1000
    assert set(held_days(roll_one((time, value)))) >= set(range(10, 40))


def test_a_dropout_does_not_hide_a_new_levels_pace():
    time, value = house(40)
    value[24 * 10 + 1 :] = 9000 + 3 * (value[24 * 10 + 1 :] - 45_000)
    value[24 * 11 : 24 * 11 + 5] = 0
    assert held_days(roll_one((time, value))) == list(range(10, 40))


def test_a_return_to_a_level_in_another_unit_is_still_held():
    time, value = house(40)
    value[24 * 10 + 1 :] *= 3.6
    value[24 * 20 : 24 * 22] += 90_000
    assert held_days(roll_one((time, value), [24 * 21, 24 * 40 + 1])) == list(range(10, 40))


def test_a_leap_just_after_a_dropout_on_a_coarse_register_is_held():
    time, value = house(20, MINUTE)
    value = np.floor(value / 10) * 10 + 600 * (time > START + 10 * DAY + 7 * HOUR)
    value[10 * 1440 : 10 * 1440 + 9] = 0
    assert held_days(roll_one((time, value)))[-1:] == [10]


def test_a_leap_is_not_its_own_witness():
    """Every step into an hour is zero, so no pace has been learnt before the leap."""
    time, value = house(20, 5 * MINUTE, kw=10, first=45_000.05)
    value = np.floor(value + 0.9) + 24_000 * (time > START + 10 * DAY)
    sent = (time <= START + 10 * DAY) | (time >= START + 12 * DAY)
    assert held_days(roll_one((time[sent], value[sent]))) == [10, 11]


def test_a_catch_up_does_not_vouch_for_the_leap_before_it():
    time, value = house(30)
    value[24 * 10 + 1 : 24 * 20] = value[24 * 10 + 1]
    value[24 * 10 + 1 :] += 2000
    assert roll_one((time, value)).total() < 30 * 48


def test_a_plants_run_does_not_vouch_for_a_far_larger_leap_before_it():
    rolled = roll_one(series(np.cumsum([1e5, *[70] * 14, 1550, 180, *[70] * 14]), DAY))
    assert held_days(rolled) == [14]


def test_a_factorys_smallest_day_is_not_taken_for_its_tick():
    used = np.tile([1380, 1430, 1395, 1410, 1370, 0, 0], 4)
    value = np.cumsum([1e6, *used])
    value[19:] -= 600_000
    assert held_days(roll_one(series(value, DAY))) == [18]


def test_a_fall_of_a_few_days_use_is_a_new_level_once_it_counts_on():
    time, value = house(20)
    value[24 * 10 + 1 :] -= 150
    rolled = roll_one((time, value))
    assert (rolled.total(), rolled.kinds()) == (958, ["swap"])


def test_a_new_meters_first_use_is_counted_or_held():
    time, value = house(30, first=0)
    value = np.maximum(value - 480, 0)
    sent = (time < START + 9 * DAY) | (time >= START + 13 * DAY)
    assert (roll_one((time[sent], value[sent])).total(), held_days(roll_one((time[sent], value[sent])))) == (960, [])
    assert roll_one(series([0, 0, 0, 280, 280, 304, 328, 352, 376], DAY)).doubts() == ["stake"]


def test_zeros_before_an_old_register_are_no_doubt_even_if_another_dropout_follows_at_once():
    assert roll_one(series([0, 0, 0, 900_000, 900_200, 0, 900_600, 900_800, 901_000])).doubts() == []


def test_a_meter_whose_use_climbs_by_leaps_is_not_ignored_for_good():
    weeks = [4259, "", 4334, "", 4359, 4382, 4485, "", 4626, 4820, "", 5183, 5311, 5560]
    rolled = roll_one(series(weeks, 7 * DAY))
    assert (rolled.total(), rolled.doubts()) == (pytest.approx(5560 - 4259), [])


def test_an_estimate_for_part_of_a_gap_with_a_rollover_leaves_the_total():
    time, value = house(20, first=99_500)
    sent = (time <= START + 8 * DAY) | (time >= START + 14 * DAY)
    rules = ruled(("m", "estimate", START + 8 * DAY, {"end": START + 12 * DAY, "value": 20.0}), rollover=100_000)
    assert roll_one((time[sent], value[sent] % 100_000), rules=rules).total() == pytest.approx(960)


def test_a_dropout_after_the_heating_has_started_does_not_undo_that_start():
    value = np.cumsum([58_400, 8, 1, 4, 1, 24, 47, 58, 77, 88, 82, 59, 25, 30, 28, 33], dtype=float)
    rolled = roll_one(series([*value[:11], 0, *value[12:]], DAY))
    assert (rolled.total(), rolled.doubts()) == (pytest.approx(value[-1] - value[0]), [])


def test_a_register_that_comes_back_a_little_low_is_not_ignored_for_weeks():
    time, value = house(50, DAY)
    value[20] = 0
    value[21:] -= 130
    rolled = roll_one((time, value))
    assert {19, 20} <= set(held_days(rolled)) <= set(range(15, 22))


def test_another_unit_on_a_register_that_is_a_day_old_is_no_draw():
    time, value = house(40)
    value -= value[0]
    value[25:] *= 3.6
    assert held_days(roll_one((time, value))) == list(range(1, 40))


def test_a_dropout_just_as_the_heating_starts_is_no_change_of_unit():
    value = np.cumsum([58_400, *[1] * 10, *[60] * 20], dtype=float)
    value[11] = 0
    rolled = roll_one(series(value, DAY))
    assert (rolled.total(), rolled.kinds(), rolled.doubts()) == (1210, ["glitch"], [])


def test_another_unit_just_after_a_reset_is_held():
    time, value = house(40)
    value[240:] -= value[239]
    value[243:] *= 10
    assert set(held_days(roll_one((time, value)))) >= set(range(11, 40))
