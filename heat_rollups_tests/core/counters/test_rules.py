"""Each kind of link and each doubt, on readings long enough for the meter to have a habit."""

from pathlib import Path

import numpy as np
import pytest

from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.counters.records import Ruled
from heat_rollups.core.counters.rises import counted_rises
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND
from heat_rollups.pipeline.steps.events import DOUBTS, KINDS
from heat_rollups_tests.core.counters.driving import START, Rolled, held_days, house, roll_one, ruled, series


def test_the_step_into_an_hour_is_not_skipped():
    # Flux's increase() over one hour's range books 359 of these 360 steps.
    assert roll_one(series(1000 + np.arange(721), 10 * SECOND)).column("sum") == [360, 360, 0]


def test_a_small_dip_is_not_a_reset():
    # Flux's increase() books 499,999.9 for it.
    rolled = roll_one(series([499_998.0, 499_999.0, 500_000.0, 499_999.9, 500_001.0]))
    assert (rolled.total(), rolled.kinds(), rolled.doubts()) == (3, ["glitch"], [])


def test_jitter_survives_conversion_from_a_larger_unit():
    megawatt_hours = np.array(
        [16_383.994, 16_383.997, 16_383.997, 16_383.999, 16_384.003, 16_384.002, 16_384.002, 16_384.004]
    )
    for offset in np.arange(20) / 1000:
        assert roll_one(series((megawatt_hours + offset) * 1000)).kinds() == []


def test_an_edge_inside_a_reset_keeps_the_register_continuous():
    rolled = roll_one(series([8000, 8010, 4, 14], at=30 * MINUTE))
    assert rolled.column("sum") == [5, 7, 7, 5]
    assert rolled.column("open") == [8000, 8005, 8012, 9]
    assert rolled.column("step") == [0, 0, 8010, 0]
    [event] = rolled.events()
    assert (event.at, event.open, event.shown, event.counted) == (START + 150 * MINUTE, 8010, 4, 4)


def test_an_edge_inside_a_rollover_reads_the_wrapped_register():
    rolled = roll_one(series([9978, 9998, 18, 38], at=30 * MINUTE), rules=CounterRules(rollover=10_000))
    assert (rolled.column("close"), rolled.column("step")) == ([9988, 8, 28, 38], [0, 10_000, 0, 0])


def test_a_swap_is_provisional_until_the_new_meter_has_counted_on():
    values = [80000, 80010, 12000, 12010, 12020, 12030, 12040, 12050]
    assert roll_one(series(values[:5])).column("final") == [True, False, True, True, False]
    assert roll_one(series(values)).column("final") == [True] * 7 + [False]


@pytest.mark.parametrize("values", [[80000, 80010, 12000, 12010], [80000, 80010, 4, 14]])
def test_a_meter_that_idles_after_a_swap_or_reset_is_final_after_a_day(values):
    assert roll_one(series(values + values[-1:] * 22)).doubts() == ["too_new"]
    assert roll_one(series(values + values[-1:] * 23), range(1, 28)).doubts() == []


def test_a_leap_is_held_until_it_is_ruled_on_and_then_keeps_its_event():
    readings = series([900, 902, 904, *range(2404, 2440, 2)])
    assert [hour for (_, hour), row in roll_one(readings).rows().items() if not row["final"]] == [2, 20]
    real = roll_one(readings, rules=ruled(("m", "real", START + 3 * HOUR)))
    assert [hour for (_, hour), row in real.rows().items() if not row["final"]] == [20]
    assert [(event.counted, event.ruled) for event in real.events()] == [(1500, Ruled.REAL)]


def test_a_held_reading_is_an_event_until_the_register_returns():
    rolled = roll_one(series([500, 510, 0, 0, 540]), [4])
    [held] = rolled.events()
    assert (rolled.kinds(), held.at, held.end, held.readings) == (["held"], START + 2 * HOUR, START + 3 * HOUR, 2)
    rolled.scan_up_to(5)
    assert (rolled.kinds(), rolled.column("sum")) == (["glitch"], [10, 10, 10, 10, 0])


def test_a_long_dropout_is_one_event_with_its_end_and_its_readings():
    time, value = house(20, 10 * MINUTE)
    value[3 * 144 : 16 * 144] = 0
    [event] = roll_one((time, value), range(24, 505, 24)).events()
    assert (event.at, event.end, event.readings, event.counted) == (
        START + 3 * DAY,
        START + 16 * DAY,
        13 * 144,
        pytest.approx(624 + 1 / 3),
    )


def test_a_feed_that_shows_zero_whenever_the_plant_runs_is_counted_and_final():
    hour = np.arange(24 * 60)
    running = (hour % 24 >= 6) & (hour % 24 < 22)
    value = 5e6 + np.cumsum(np.where(running, 300.0, 3.0))
    rolled = roll_one(series(np.where(running & (hour >= 24 * 5), 0, value)))
    assert (rolled.total(), rolled.doubts()) == (value[-1] - value[0], [])


def test_hours_that_lose_their_energy_are_empty_and_final():
    rolled = roll_one(series([0, 0, 0, 700_000, 700_010, 700_020, 700_030]), [3, 5, 7])
    assert rolled.column("sum") == [None, None, None, 10, 10, 10, 0]
    assert rolled.column("final") == [True] * 6 + [False]


def test_hours_of_missing_values_before_the_first_reading_become_final():
    assert roll_one(series(["unavailable", -1, 500, 510]), [1, 2, 3, 4]).column("final") == [True, True, True, False]


def test_a_house_that_reports_wh_for_three_days_is_right_and_final():
    time, value = house(20)
    value[24 * 10 : 24 * 13] *= 1000
    rolled = roll_one((time, value))
    assert (rolled.total(), rolled.kinds(), held_days(rolled)) == (pytest.approx(960), ["glitch"], [])


def test_a_register_that_stays_in_wh_is_held_and_not_counted():
    time, value = house(20)
    value[24 * 10 + 1 :] *= 1000
    rolled = roll_one((time, value))
    assert (rolled.total(), rolled.doubts(), held_days(rolled)) == (480, ["pace"], list(range(10, 20)))


@pytest.mark.parametrize("pace", [0.001, 0.4, 3])
def test_a_new_level_at_another_pace_is_held_for_as_long_as_it_lasts(pace):
    time, value = house(70)
    value[24 * 10 + 1 :] = 9000 + pace * (value[24 * 10 + 1 :] - 45_000)
    assert held_days(roll_one((time, value))) == list(range(10, 70))
    assert held_days(roll_one((time, value), rules=ruled(("m", "swap", int(time[24 * 10 + 1]))))) == []


def test_a_return_after_four_weeks_settles_it():
    time, value = house(45)
    value[24 * 10 : 24 * 38] -= 30_000
    rolled = roll_one((time, value), range(120, 1201, 120))
    assert (rolled.total(), rolled.kinds()) == (pytest.approx(45 * 48), ["glitch"])


@pytest.mark.parametrize("earlier", [[0.0], 45_500 + 2.0 * np.arange(6)])
def test_readings_dated_a_year_back_add_nothing_to_this_year(earlier):
    time, value = house(20)
    time = np.append(START - 365 * DAY + np.arange(len(earlier)) * HOUR, time)
    days = roll_one((time, np.append(earlier, value))).rows("day")
    assert [(row["sum"], row["final"]) for (_, hour), row in days.items() if 0 <= hour < 480] == [(48, True)] * 20
    assert sum((row["sum"] or 0) - (row["doubted"] or 0) for row in days.values()) <= 970


@pytest.mark.parametrize("offset", [15_620, -40_000])
def test_a_swap_during_an_outage_is_held(offset):
    time, value = house(20, kw=60)
    value[24 * 11 :] += offset
    sent = (time <= START + 8 * DAY) | (time >= START + 11 * DAY)
    rolled = roll_one((time[sent], value[sent]))
    assert (rolled.total() - rolled.total("doubted"), held_days(rolled)) == (pytest.approx(17 * 1440), [8, 9, 10])


def test_a_plant_that_draws_24_mw_for_eight_hours_is_counted():
    power = np.full(24 * 20, 320.0)
    power[250:258] = 24_000
    rolled = roll_one(series(np.cumsum([5e6, *power])))
    assert (rolled.total(), rolled.kinds()) == (power.sum(), [])


def test_a_feed_that_freezes_and_catches_up_is_a_gap():
    time, value = house(20)
    value[24 * 8 : 24 * 11] = value[24 * 8]
    rolled = roll_one((time, value))
    assert rolled.column("sum", "day") == [48] * 20 + [0]
    assert (rolled.total("estimated"), rolled.kinds()) == (144, ["catch_up"])


def test_a_register_that_turns_negative_is_held_with_an_event():
    time, value = house(3)
    value[35:] -= 90_000
    rolled = roll_one((time, value), [40, 73])
    assert (rolled.doubts(), rolled.events()[0].readings, held_days(rolled)) == (["unusable"], 38, [1, 2])


def test_guesses_that_keep_coming_are_held_and_an_undeclared_rollover_is_named():
    time, value = house(8, first=10)
    assert set(roll_one((time, np.fmod(value, 65.536))).doubts()[:-1]) == {"rollover"}
    declared = roll_one((time, np.fmod(value, 65.536)), rules=CounterRules(rollover=65.536))
    assert (declared.total(), declared.doubts()) == (pytest.approx(384), [])
    assert set(roll_one((time, np.fmod(value - 10, 48))).doubts()[:-1]) == {"recurring"}


def test_two_registers_in_turns_are_held():
    time, value = house(4)
    value[1::2] = 9000 + 0.5 * np.arange(len(value[1::2]))
    assert held_days(roll_one((time, value))) == [0, 1, 2, 3]


def test_a_max_rate_that_is_too_low_is_held():
    time, value = house(3)
    rolled = Rolled(dict.fromkeys("am", (time, value)), rules=CounterRules(max_rate_by_key={"m": 1, "absent": 1}))
    assert (held_days(rolled), held_days(rolled, "a")) == ([0, 1, 2], [])


def test_a_stake_under_one_kwh_is_no_doubt():
    readings = series([900, 900.001, 900.002, 900.5, 900.501, 900.502, 900.503, 900.504])
    assert [roll_one(readings, rules=CounterRules(negligible=kwh)).doubts() for kwh in (0, 1)] == [["stake"], []]


@pytest.mark.parametrize("every", [10 * SECOND, HOUR])
def test_a_new_serial_is_a_swap_for_certain(every):
    time, value = house(4, every)
    is_new = time > START + 2 * DAY + 30 * MINUTE
    for offset, kw_step in ((5000, 2 * every / HOUR), (0, 2 * every / HOUR)):
        rolled = Rolled({"m": (time, value + offset * is_new, 7001.0 + is_new)})
        assert (rolled.kinds(), rolled.doubts(), rolled.total()) == (["swap"], [], pytest.approx(192 - kw_step))


def test_an_estimate_takes_the_place_of_what_the_meter_says_even_after_it_has_died():
    time, value = house(3)
    rules = ruled(("m", "estimate", START + 2 * DAY, {"end": START + 5 * DAY, "value": 180.0}))
    days = Rolled({"m": (time, value), "a": house(6)}, [60, 145], rules).rows("day")
    own = [(row["sum"], row["estimated"], row["final"]) for (key, _), row in days.items() if key == "m"]
    assert own == [(48, 0, True)] * 2 + [(60, 60, True)] * 3


def test_readings_up_to_retirement_are_final():
    rolled = roll_one(series([100, 110, 115], 45 * MINUTE), [3], CounterRules(retired_at={"m": START + 2 * HOUR + 1}))
    assert (rolled.total(), rolled.column("final")) == (15, [True, True])


def test_a_swap_may_be_recorded_while_the_register_stands_still():
    rules = ruled(("m", "swap", START + 150 * MINUTE, {"old_close": 115, "new_open": 108}))
    assert roll_one(series([100, 110, 110, 110, 110, 120]), rules=rules).column("sum") == [10, 0, 7, 0, 10, 0]


def test_a_change_of_meter_between_two_keys_counts_the_changeover():
    (time, value), change = house(10, DAY), START + 5 * DAY + 10 * HOUR + 30 * MINUTE
    fleet = {"old": (time[:6], value[:6]), "new": (time[6:], value[6:] - 45_261 + 7)}
    rules = ruled(("old", "swap", change, {"old_close": 45_261}), ("new", "swap", change, {"new_open": 7}))
    whole, stepwise = Rolled(fleet, rules=rules), Rolled(fleet, range(1, 242, 5), rules)
    days = whole.rows("day")
    assert [(days[key, 120]["sum"], days[key, 120]["final"]) for key in fleet] == [
        (pytest.approx(21), True),
        (27, True),
    ]
    assert (whole.total(), whole.kinds(), whole.doubts()) == (pytest.approx(480), ["swap", "swap"], [])
    assert (stepwise.rows("day"), stepwise.carry) == (days, whole.carry)


@pytest.mark.parametrize(("key", "register"), [("old", {"old_close": 452_610}), ("new", {"new_open": 90})])
def test_a_mistyped_register_at_a_change_between_keys_is_held(key, register):
    time, value = house(16, DAY)
    fleet = {"old": (time[:6], value[:6]), "new": (time[6:], value[6:] - 45_261 + 7000)}
    rolled = Rolled(fleet, rules=ruled((key, "swap", START + 5 * DAY + 10 * HOUR, register)))
    assert (held_days(rolled, key), rolled.total()) == ([5], pytest.approx(720))


def test_peak_leaves_out_estimated_and_catch_up_energy():
    rolled = roll_one(series([1000, 1200, 1400, 1400, 1400, 1400, 2200, 2400, "", "", 3000]))
    assert rolled.column("peak") == [200, 200, None, None, None, None, 200, None, None, None, None]


@pytest.mark.parametrize(
    "values",
    [
        [700, 700, 730, 730, 730, 730, 790, 790],  # draws
        [5000, 5100, 5100, 5200, 5200, 5200, 5200, 5200, 5300],  # a coarse register
        [1000, 1300, 1600, 1900, *[1900] * 8, 2400, 2700],  # the morning after a night's setback
    ],
)
def test_peak_keeps_real_use_after_a_standstill(values):
    assert roll_one(series(values)).column("peak")[:-1] == np.diff(values).tolist()


@pytest.mark.parametrize("max_gap", [90 * MINUTE, 25 * HOUR])
def test_a_daily_meter_is_covered_and_gives_no_peak(max_gap):
    time, value = house(5, DAY)
    rolled = roll_one((time + 6 * HOUR, value), rules=CounterRules(max_gap=max_gap))
    days = list(rolled.rows("day").values())[1:-1]
    assert [(day["sum"], day["estimated"], day["coverage"], day["peak"]) for day in days] == [(48, 0, 1, None)] * 4
    assert (rolled.total("estimated"), rolled.kinds()) == (240 if max_gap < DAY else 0, [])


def test_counted_rises_belong_to_the_reading_that_ends_the_step():
    time, value = series([490, 500, 510, 510, 520, 0, 0, "unavailable", 560, 560, -1, 560, 570, 90, 100])
    expected = [0, 10, 10, 0, 10, *[np.nan] * 3, 40, 0, np.nan, 0, 10, 0, 10]
    np.testing.assert_array_equal(counted_rises(time, value, np.array([0, 13, 13, 15])), expected)


def test_counted_rises_of_a_long_healthy_series_are_its_differences():
    time, value = series(1000 + np.cumsum(np.random.default_rng(0).integers(3, size=5000)), 10 * SECOND)
    assert (counted_rises(time, value, np.array([0, 5000])) == np.diff(value, prepend=value[0])).all()
    assert len(counted_rises(time[:0], value[:0], np.array([0]))) == 0


def fault_at_cadence(fault, every, at):
    """A 40 kW meter with a fault of two hours or two readings; also the energy that should be counted."""
    length = max(2, 2 * HOUR // every)
    step = 40 * every / HOUR
    value = 80_000 + np.arange(8 * length) * step
    during, after, used = slice(3 * length, 4 * length), slice(3 * length, None), value[-1] - value[0]
    if fault in ("reset", "swap down", "swap up"):
        value[after] += {"reset": step / 2 - value[3 * length], "swap down": -60_000, "swap up": 4e6}[fault]
        used -= step / 2 if fault == "reset" else step
    else:
        value[during] = {"dropout": 0, "dip": 79_000, "spike": 9e6, "frozen": value[3 * length]}[fault]
    return series(value, every, at), used


@pytest.mark.parametrize("every", [10 * SECOND, MINUTE, 15 * MINUTE, HOUR, DAY])
@pytest.mark.parametrize("fault", ["dropout", "dip", "spike", "frozen", "reset", "swap down", "swap up"])
def test_a_fault_gets_the_same_verdict_at_any_cadence(fault, every):
    kind = {"frozen": "catch_up", "reset": "reset", "swap down": "swap", "swap up": "swap"}.get(fault, "glitch")
    for at in (0, 5 * SECOND, 41 * MINUTE):
        readings, used = fault_at_cadence(fault, every, at)
        rolled = roll_one(readings)
        assert (rolled.total(), rolled.kinds()) == (pytest.approx(used), [kind])


def test_the_manual_names_every_doubt_and_every_event():
    page = (Path(__file__).parents[3] / "docs" / "counter-rules.md").read_text()
    assert [name for name in (*DOUBTS, *KINDS) if f"`{name}`" not in page] == []


def test_a_frozen_feed_is_found_on_a_substation_that_stops_every_night():
    used = np.where(np.arange(24 * 20) % 24 >= 6, 500.0, 0.0)
    value = 1e6 + np.append(0, np.cumsum(used))
    frozen = slice(24 * 15 + 20, 24 * 16 + 10)
    value[frozen] = value[frozen.start]
    rolled = roll_one(series(value))
    assert rolled.kinds() == ["catch_up"]
    assert max(rolled.column("sum")) == 500


def test_an_idle_meters_first_draw_is_no_doubt():
    rolled = roll_one(series([812.4] * 200 + [812.421] * 400, DAY))
    assert (rolled.total(), rolled.kinds()) == (pytest.approx(0.021), [])


@pytest.mark.parametrize("every", [HOUR, DAY])
def test_heating_that_starts_after_a_low_summer_is_no_doubt(every):
    rng, count = np.random.default_rng(3), 60 * DAY // every
    used = np.repeat([0.2, 30], count) * rng.uniform(0.7, 1.3, 2 * count)
    rolled = roll_one(series(np.cumsum([50_000, *used]), every))
    assert (rolled.total(), rolled.kinds()) == (pytest.approx(used.sum()), [])


@pytest.mark.parametrize("shown", [0, 95_000])
def test_glitches_are_all_that_an_idle_register_shows_for_months_and_count_nothing(shown):
    value = np.cumsum([45_000.0, *[2] * 480, *[0] * 3600, *[2] * 480])
    value[600:4000:500] = shown
    rolled = roll_one(series(value))
    assert (rolled.total(), rolled.doubts()) == (1920, [])


def test_a_boilers_trial_in_summer_does_not_make_the_autumn_another_pace():
    used = np.concatenate([np.tile([0.1] + [0] * 71, 20), [15], np.tile([0.3] + [0] * 23, 30), np.full(1000, 4)])
    assert set(held_days(roll_one(series(np.cumsum([112_000, *used]))))) <= set(range(57, 61))


@pytest.mark.parametrize(
    ("days", "used"), [(30, [3000, 1700, 80, 150, 100, 100, 300, 2200, 3100]), (110, [5500, 3300]), (365, [15e4])]
)
def test_a_seldom_read_meters_winter_is_no_doubt(days, used):
    rolled = roll_one(series(np.cumsum([90_000, *used]), days * DAY))
    assert (rolled.total(), rolled.doubts()) == (pytest.approx(sum(used)), [])


@pytest.mark.parametrize("lines", [(0, 1), (1, 0)])
def test_a_real_range_leaves_a_swaps_registers_alone(lines):
    time, value = house(10)
    value[101:] += 90_000
    swap = ("m", "swap", int(time[100]) + 1, {"old_close": value[100] + 1, "new_open": value[101] - 1})
    both = swap, ("m", "real", START + 2 * DAY, {"end": START + 8 * DAY})
    assert roll_one((time, value), rules=ruled(*(both[line] for line in lines))).total() == pytest.approx(480)


@pytest.mark.parametrize("later_by", [0, HOUR])
def test_a_swaps_registers_may_stand_on_two_lines(later_by):
    time, value = house(10, DAY)
    value[5:] -= value[4] + 24
    at = int(time[4]) + 12 * HOUR
    rules = ruled(("m", "swap", at, {"old_close": value[4] + 24}), ("m", "swap", at + later_by, {"new_open": 0.0}))
    assert roll_one((time, value), rules=rules).total() == pytest.approx(480)


def test_a_real_line_in_a_standstill_does_not_count_the_leap_that_ends_it():
    time, value = house(30)
    value[240:480] = value[240]
    value[480:] += 90_000
    rolled = roll_one((time, value), rules=ruled(("m", "real", START + 11 * DAY, {"end": START + 15 * DAY})))
    assert (rolled.total(), rolled.doubts()) == (pytest.approx(960), ["stake"])


def test_another_pace_is_still_held_long_after_its_step_has_been_settled():
    time, value = house(200, DAY)
    value[10:] = 9000 + 0.2 * (value[10:] - 45_000)
    assert held_days(roll_one((time, value), range(240, 4802, 240))) == list(range(9, 199))


@pytest.mark.parametrize("hours", [4, 7, 17])
def test_a_catch_up_is_no_peak_on_a_meter_that_has_stood_for_longer(hours):
    used = np.where(np.arange(24 * 30) % 24 >= 6, 300.0, 2.0)
    used[24 * 15 : 24 * 18] = 0
    value = 1e6 + np.append(0, np.cumsum(used))
    value[24 * 22 + 8 : 24 * 22 + 9 + hours] = value[24 * 22 + 8]
    rolled = roll_one(series(value))
    assert (rolled.kinds(), max(filter(None, rolled.column("peak")))) == (["catch_up"], 300)


def test_a_step_back_is_not_taken_for_a_dip_if_the_register_counts_on_from_it():
    rolled = roll_one(series(np.cumsum([9000, *[700] * 13, -1300, *[700] * 60]), DAY))
    assert (rolled.total(), rolled.doubts()) == (73 * 700, ["stake"])


def test_a_monthly_meters_cold_first_weeks_are_counted():
    time = START + np.array([0, 7, 38, 66, 97, 127, 158]) * DAY
    used = [18_000, 33_000, 5600, 4600, 2500, 400]
    assert roll_one((time, np.cumsum([1e5, *used]))).total() == pytest.approx(sum(used))


@pytest.mark.parametrize("factor", [0.001, 3.6, 10])
def test_another_unit_soon_after_a_reset_is_held_to_the_end(factor):
    time, value = house(70)
    value[240:] -= value[240]
    value[244:] *= factor
    assert held_days(roll_one((time, value)))[-1] == 69


@pytest.mark.parametrize("wrong", [0, 9_999_999])
@pytest.mark.parametrize("day", [3, 4, 7])
def test_a_ruled_swap_puts_no_glitch_near_it_in_doubt(wrong, day):
    value = np.array([10_000, 10_080, 10_160, 10_240, 10_320, 10_400, 52_030, 52_110, 52_190, 52_270, 52_350])
    value[day] = wrong
    rules = ruled(("m", "swap", START + 5 * DAY + 14 * HOUR, {"old_close": 10_450, "new_open": 52_000}))
    rolled = roll_one(series(value, DAY), rules=rules)
    assert (rolled.total(), rolled.doubts()) == (pytest.approx(800), [])
