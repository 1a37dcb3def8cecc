"""The expectation on small fleets whose answers can be worked out by hand."""

import numpy as np
import pytest

from heat_rollups.core.expectation.fleet import FleetDays, expect
from heat_rollups.core.expectation.gaps import ratios_by_hour_of_week
from heat_rollups.core.expectation.like_days import LikeDays
from heat_rollups.core.expectation.load import fleet_load

DAY = np.arange(400)
LOAD = 1.1 + np.cos(2 * np.pi * DAY / 365)  # from January on
SUMMER = (DAY > 130) & (DAY < 260)


def fleet(*factors, others=40, scale=1.0):
    """The first meters use the load times these factors, and the others just the load, each with a little noise."""
    rng = np.random.default_rng(1)
    use = LOAD[:, None] * np.column_stack([*factors, np.ones((len(DAY), others))])
    use = (scale * use * rng.uniform(10, 50, use.shape[1]) * rng.normal(1, 0.05, use.shape)).astype(np.float32)
    meters, no_weather = use.shape[1], np.full(len(DAY), np.nan)
    return FleetDays(use, use >= 0, use < 0, np.arange(meters), np.full(meters, np.nan), no_weather, DAY % 7 > 4)


def shortfalls(days):
    return [stretch[:3] for stretch in expect(days).shortfalls.tolist()]


def during(first, end, factor):
    return np.where((first <= DAY) & (end > DAY), factor, 1)


def test_the_load_does_not_move_when_a_large_meter_falls_silent():
    use = np.array([[2, 2, 2, 200], [2, 2, 2, np.nan], [4, 4, 4, np.nan], [4, 4, np.nan, np.nan]])
    assert fleet_load(use, np.array([1.0, 1, 1, 100])) == pytest.approx([2, 2, 4, np.nan], nan_ok=True)


def test_one_meters_leap_does_not_bend_the_load():
    assert fleet_load(np.array([[3.0] * 10, [3] * 9 + [9000]])) == pytest.approx([3, 3], rel=0.01)


def test_like_days_agree_with_the_formula_written_out():
    use, days = fleet().use[:, :1], LikeDays(LOAD, DAY % 7 > 4)
    load, day, earlier = days.load, 300, DAY[:300]
    weight = np.exp(-abs(np.log(load[day] / load[earlier])) / 0.15) * (np.exp(-(day - earlier) / 20) + 0.03)
    weight *= np.where((earlier % 7 > 4) == (day % 7 > 4), 1, 0.1)
    found = days.expected_where(use >= 0, use, np.zeros(1))[day]
    assert found == pytest.approx(load[day] * (weight @ use[earlier]) / (weight @ load[earlier]), rel=1e-4)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("first", "end", "factor"), [(60, 400, 0), (60, 400, 0.4), (290, 330, 0), (150, 400, 0)])
def test_a_stuck_or_slow_meter_falls_short_from_its_first_day_in_any_unit(first, end, factor, scale):
    [(meter, *days)] = shortfalls(fleet(during(first, end, factor), scale=scale))
    assert (meter, days) == (0, pytest.approx([first, end], abs=1))


@pytest.mark.parametrize("others", [2, 40])
def test_what_is_expected_of_a_stuck_meter_is_what_it_would_have_used(others):
    stuck, healthy = fleet(during(243, 334, 0), others=others), fleet(np.ones(400), others=others)
    assert expect(stuck).where(stuck.use >= 0)[243:334, 0].sum() == pytest.approx(
        healthy.use[243:334, 0].sum(), rel=0.08 if others == 2 else 0.02
    )


def test_a_holiday_and_a_holiday_home_do_not_fall_short():
    is_lived_in = np.isin(DAY % 61, [*range(4, 8), *range(20, 30), *range(37, 41)])
    assert shortfalls(fleet(during(40, 50, 0.6), during(190, 211, 0), np.where(is_lived_in, 1, 0.02))) == []


def test_of_those_that_stop_for_the_summer_only_the_one_that_does_not_come_back_falls_short():
    assert [meter for meter, *_ in shortfalls(fleet(DAY <= 130, *[~SUMMER] * 6))] == [0]


def test_days_that_a_person_has_accepted_excuse_no_later_season():
    days = fleet(DAY <= 130)
    days.is_accepted[131:220, 0] = True
    [(_, first, end)] = shortfalls(days)
    assert (220 <= first < 290, end) == (True, 400)


def test_a_meter_without_a_fleet_is_judged_only_by_the_weather():
    alone = fleet(during(300, 400, 0), others=0)
    assert (shortfalls(alone), shortfalls(alone._replace(weather=LOAD))) == ([], [(0, 300, 400)])


def test_a_standing_loss_while_the_fleet_is_off_is_no_ratio_for_that_hour():
    load = np.full((1, 1, 7, 24), 0.1)
    load[..., 5:9] = 100
    week = ratios_by_hour_of_week(2 * load + 8, load)[0]
    assert week[15] == pytest.approx(week[6], rel=0.05)
