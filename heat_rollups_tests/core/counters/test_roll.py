import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heat_rollups.core.counters import CounterReadings, CounterRules, Ruling, counted_rises, roll_counter
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND
from heat_rollups_tests.core.counters.driving import (
    START,
    by_key_and_hour,
    calls,
    kinds,
    readings_between,
    roll,
    roll_one,
    series,
    total,
)


def column(rows, name):
    return [row[name] for row in rows.values()]


def test_the_step_into_an_hour_is_not_skipped():
    # Flux's increase() over one hour's range books 359 of these 360 steps.
    rows = roll_one(series(1000 + np.arange(721), 10 * SECOND))
    assert column(rows, "sum") == [360, 360, 0]


def test_a_small_dip_is_not_a_reset():
    # Flux's increase() books 499,999.9 for it.
    rows = roll_one(series([499_999.0, 500_000.0, 499_999.9, 500_001.0]))
    assert column(rows, "sum") == [1, 0, 1, 0]
    assert kinds(rows) == []


def test_a_sliver_survives_conversion_from_a_larger_unit():
    megawatt_hours = np.array([16_384.000, 16_384.003, 16_384.002, 16_384.002, 16_384.004])
    for offset in np.arange(50) / 1000:
        assert kinds(roll_one(series((megawatt_hours + offset) * 1000))) == []


def test_an_edge_inside_a_reset_keeps_the_register_continuous():
    rows = roll_one(series([8000, 8010, 4, 14], at=30 * MINUTE))
    assert column(rows, "sum") == [5, 7, 7, 5]
    assert column(rows, "open") == [8000, 8005, 8012, 9]
    assert column(rows, "step") == [0, 0, 8010, 0]
    event = {"time": START + 150 * MINUTE, "kind": "reset", "before": 8010, "after": 4, "counted": 4}
    assert rows[2]["events"] == [event]


def test_an_edge_inside_a_rollover_reads_the_wrapped_register():
    rows = roll_one(series([9978, 9998, 18, 38], at=30 * MINUTE), rules=CounterRules(rollover=10_000))
    assert column(rows, "close") == [9988, 8, 28, 38]
    assert column(rows, "step") == [0, 10_000, 0, 0]


def test_a_swap_is_provisional_until_it_can_no_longer_be_a_glitch():
    values = [80000, 80010, 12000, 12010, 12020, 12030, 12040, 12050]
    assert column(roll_one(series(values[:-1])), "final") == [True] + [False] * 6
    assert column(roll_one(series(values)), "final") == [True] * 7 + [False]


def test_a_suspect_step_is_not_final_until_it_is_ruled_on():
    readings = series([900, 902, 904, *range(2404, 2440, 2)])
    assert [hour for hour, row in roll_one(readings).items() if not row["final"]] == [2, 20]
    ruled = roll_one(readings, rules=CounterRules(rulings=[Ruling("m", START + 3 * HOUR, "real")]))
    assert [hour for hour, row in ruled.items() if not row["final"]] == [20]


def test_a_start_up_is_provisional_but_not_suspect_at_its_first_reading():
    rows = roll_one(series([900, 901, 902, 1802]))
    assert (rows[2]["sum"], rows[2]["final"], kinds(rows)) == (900, False, [])


@pytest.mark.parametrize("load", [900, 5000])
def test_a_large_consumer_that_ran_this_week_starts_up_final(load):
    def start_up_after(standby_hours):
        rows = roll_one(series(np.cumsum([900, 2, load, load, *[2] * standby_hours, load])))
        return rows[3 + standby_hours]["final"]

    assert start_up_after(7 * 24)
    assert not start_up_after(9 * 24)


@pytest.mark.parametrize("values", [[80000, 80010, 12000, 12010], [80000, 80010, 4, 14]])
def test_a_meter_that_idles_after_a_swap_or_reset_is_final_after_a_day(values):
    assert column(roll_one(series(values + values[-1:] * 23)), "final") == [True] + [False] * 26
    assert column(roll_one(series(values + values[-1:] * 24), range(1, 29)), "final") == [True] * 27 + [False]


def test_a_held_reading_is_an_event_until_the_register_returns():
    (first, _), (second, _), (third, _) = calls({"m": series([500, 510, 0, 0, 540])}, [3, 4, 5])
    assert first["m", 2]["events"] == [
        {"time": START + 2 * HOUR, "kind": "held", "before": 510, "after": 0, "counted": 0}
    ]
    assert list(second) == [("m", 3)]
    assert kinds(third) == ["glitch"]
    assert column(third, "sum") == [10, 10, 10, 0]


def test_hours_that_lose_their_energy_are_returned_empty():
    _, (revised, _) = calls({"m": series([0, 0, 0, 700_000, 700_010])}, [3, 5])
    assert column(revised, "sum") == [None, None, None, 10, 0]
    assert column(revised, "final") == [True, True, True, True, False]


def test_hours_of_missing_values_before_the_first_reading_become_final():
    rows = roll_one(series(["unavailable", -1, 500, 510]), [1, 2, 3, 4])
    assert column(rows, "final") == [True, True, True, False]


@pytest.mark.parametrize("every", [MINUTE, HOUR, DAY])
@pytest.mark.parametrize(
    "values", [[500, 510, 520], [500, 510, 0], [0, 0, 0], [500, 510, np.nan], [80000, 80010, 300, 310]]
)
def test_a_long_standstill_costs_no_more_than_a_short_one(values, every):
    hours = 960
    fleet = {"m": series(values + values[-1:] * (hours * HOUR // every), every)}
    (_, early), _, (rows, late) = calls(fleet, [200, hours, hours + 1])
    assert len(rows) <= max(every // HOUR, 1) + 1
    assert late.nbytes == early.nbytes < 1000


def test_a_meter_that_only_sends_noise_keeps_a_small_carry():
    noise = np.random.default_rng(0).uniform(1e9, 1e12, 900)
    *_, (rows, carry) = calls({"m": series([500, 510, *noise])}, [900, 901])
    assert len(rows) == 2
    assert carry.nbytes < 1000


def test_a_dead_meter_returns_nothing_and_keeps_its_carry():
    (_, before), (rows, after) = calls({"m": series([500, 510, 0])}, [3, 900])
    assert rows == {}
    assert after.equals(before)


def test_the_carry_is_sorted_and_survives_parquet_and_other_keys():
    fleet = {"b": series([10, 20, 30]), "a": series([5, 6]), "unheard": series([])}
    _, carry = roll(fleet, [2])
    assert carry["key"].to_pylist() == ["a", "b"]
    file = io.BytesIO()
    pq.write_table(carry, file, row_group_size=1)
    later = readings_between({"b": fleet["b"]}, START + 2 * HOUR, START + 3 * HOUR)
    rows, carry = roll_counter(later, pq.read_table(file), CounterRules(), hour_origin=START, through=START + 3 * HOUR)
    assert by_key_and_hour(rows)["b", 1]["sum"] == 10
    assert carry.equals(roll(fleet, [3])[1])


def test_no_readings_and_no_meters_give_empty_tables():
    nothing = CounterReadings(
        pa.array([], pa.string()), np.empty(0, np.int32), np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0)
    )
    rows, carry = roll_counter(nothing, None, CounterRules(), hour_origin=START, through=START)
    assert (rows.num_rows, carry.num_rows) == (0, 0)
    assert rows.schema.field("key").type == pa.dictionary(pa.int32(), pa.string())
    assert len(counted_rises(nothing.time, nothing.value, nothing.starts)) == 0


def test_a_fleet_of_several_batches_keeps_its_meters_apart():
    fleet = {f"m{i:02}": series(1000 + np.arange(43_201) * i / 8, 2 * SECOND) for i in range(30)}
    rows, _ = roll(fleet, [12, 25])
    assert {key: row["sum"] for (key, hour), row in rows.items() if hour == 11} == {
        f"m{i:02}": 225 * i for i in range(30)
    }


def test_a_meter_may_have_its_own_max_rate():
    fleet = dict.fromkeys(["small", "usual"], series([100, 110, 120, 420, 430]))
    rows, _ = roll(fleet, rules=CounterRules(max_rate_by_key={"small": 50, "absent": 1}))
    assert (rows["small", 2]["sum"], rows["usual", 2]["sum"]) == (0, 300)


def test_readings_after_retirement_are_not_counted():
    rows = roll_one(series([100, 110, 120, 130]), rules=CounterRules(retired_at={"m": START + 2 * HOUR}))
    assert (column(rows, "sum"), column(rows, "final")) == ([10, 0], [True, True])


def test_a_swap_may_be_recorded_while_the_register_stands_still():
    ruling = Ruling("m", START + 150 * MINUTE, "swap", old_close=115, new_open=108)
    rows = roll_one(series([100, 110, 110, 110, 110, 120]), rules=CounterRules(rulings=[ruling]))
    assert column(rows, "sum") == [10, 0, 7, 0, 10, 0]


def test_peak_leaves_out_estimated_and_catch_up_energy():
    rows = roll_one(series([1000, 1200, 1400, 1400, 1400, 1400, 2200, 2400, "", 2800]))
    assert column(rows, "peak") == [200, 200, 0, 0, 0, 0, 200, 0, 0, 0]


@pytest.mark.parametrize(
    "values",
    [
        [700, 700, 730, 730, 730, 730, 790, 790],  # draws
        [5000, 5100, 5100, 5200, 5200, 5200, 5200, 5200, 5300],  # a coarse register
        [1000, 1300, 1600, 1900, *[1900] * 8, 2400, 2700],  # the morning after a night's setback
    ],
)
def test_peak_keeps_real_use_after_a_standstill(values):
    rows = roll_one(series(values))
    assert column(rows, "peak") == column(rows, "sum")


def test_counted_rises_belong_to_the_reading_that_ends_the_step():
    time, value = series([500, 510, 0, 0, 0, "unavailable", 540, 539.5, 550, 550, -1, 550, 550, 90, 100])
    expected = [0, 10, *[np.nan] * 4, 30, 0, 10, 0, np.nan, 0, 0, 0, 10]
    np.testing.assert_array_equal(counted_rises(time, value, np.array([0, 13, 13, 15])), expected)


def test_counted_rises_of_a_long_healthy_series_are_its_differences():
    time, value = series(1000 + np.cumsum(np.random.default_rng(0).integers(3, size=5000)), 10 * SECOND)
    assert (counted_rises(time, value, np.array([0, 5000])) == np.diff(value, prepend=value[0])).all()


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
    expected = {"frozen": [], "reset": ["reset"], "swap down": ["swap"], "swap up": ["swap"]}.get(fault, ["glitch"])
    for at in (0, 5 * SECOND, 41 * MINUTE):
        readings, used = fault_at_cadence(fault, every, at)
        rows = roll_one(readings)
        assert (total(rows), kinds(rows)) == (pytest.approx(used), expected)
