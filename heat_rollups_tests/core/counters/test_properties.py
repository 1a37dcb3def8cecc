"""The contract that repair is built on, on seeded random series."""

import io
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.counters import follow
from heat_rollups.core.counters.rises import counted_rises
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND
from heat_rollups_tests.core.counters import known_truth
from heat_rollups_tests.core.counters.driving import START, Rolled, hours_spanned, roll_one, ruled, series
from heat_rollups_tests.core.counters.simulated import CADENCES, SORTS, faulty_fleet, healthy

SEEDS = range(18)


def random_fleet(seed):
    """A faulty fleet, with a rollover, a low max_rate, rulings and a retirement on some meters."""
    rng = np.random.default_rng(seed)
    fleet = faulty_fleet(rng, CADENCES[seed % len(CADENCES)])
    fleet["m0"] = fleet["m0"][0], np.fmod(np.nan_to_num(fleet["m0"][1], posinf=-1), 2000)
    rules = ruled(
        *(
            (key, kind, int(rng.integers(fleet[key][0][0], fleet[key][0][-1] + 1)))
            for key in ("m4", "m5")
            for kind in ("real", "swap")
        ),
        max_gap=int(rng.choice([90, 90, 5])) * MINUTE,
        rollover_by_key={"m0": 2000},
        max_rate_by_key={"m1": 500},
        retired_at={"m3": int(fleet["m3"][0][-1]) + 1},
    )
    return rng, fleet, rules


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_and_carry_do_not_depend_on_the_cuts(seed):
    rng, fleet, rules = random_fleet(seed)
    end = hours_spanned(fleet)
    whole = Rolled(fleet, [end], rules)
    for cut_count in (2, 40):
        cut = Rolled(fleet, np.unique([*rng.integers(1, end + 1, cut_count), end]), rules)
        assert (cut.events(), cut.rows()) == (whole.events(), whole.rows())
        assert cut.carry.equals(whole.carry)


@pytest.mark.parametrize("seed", range(3))
def test_months_of_memory_do_not_depend_on_the_cuts(seed):
    fleet = known_truth.make_fleet(seed, 70, cadences=(HOUR, 6 * HOUR, DAY))
    whole = known_truth.roll(fleet)
    end = (whole.end - START) // HOUR
    cut = known_truth.roll(fleet, cuts=np.unique([*np.random.default_rng(seed).integers(1, end, 25), end]))
    assert (cut.events(), cut.rows("day")) == (whole.events(), whole.rows("day"))
    assert cut.carry.equals(whole.carry)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_hour_reconciles_with_the_register_and_every_day_with_its_hours(seed):
    _, fleet, rules = random_fleet(seed)
    rolled = Rolled(fleet, rules=rules)
    hours, days = rolled.rows(), rolled.rows("day")
    for row in (row for row in (*hours.values(), *days.values()) if row["sum"] is not None):
        assert 0 <= row["estimated"] <= row["sum"] + 1e-9
        assert 0 <= (row["peak"] or 0) <= row["sum"] - row["estimated"] + 1e-5
        assert 0 <= row["coverage"] <= 1
        assert row["close"] - row["open"] + row["step"] == pytest.approx(row["sum"], abs=1e-5)
    for (key, start), day in days.items():
        own = [hours[key, hour] for hour in range(start, start + 24) if (key, hour) in hours]
        assert (day["sum"] or 0) == pytest.approx(sum(row["sum"] or 0 for row in own))
        assert day["final"] == all(row["final"] for row in own)


@pytest.mark.parametrize("seed", SEEDS)
def test_hours_add_up_to_the_counted_rises(seed):
    _, fleet, _ = random_fleet(seed)
    time, value = (np.concatenate(column) for column in zip(*fleet.values(), strict=True))
    starts = np.cumsum([0, *(len(time) for time, _ in fleet.values())])
    rises = np.nan_to_num(counted_rises(time + 30 * MINUTE, value, starts))  # whose hours are those of UTC
    assert rises.min() >= 0
    rows = Rolled(fleet).rows("day")
    totals = [sum(row["sum"] or 0 for (own, _), row in rows.items() if own == key) for key in fleet]
    assert totals == pytest.approx(np.add.reduceat(rises, starts[:-1]), abs=1e-5)


def plain_hour(time, value, hour, outage):
    """The oracle for a healthy meter: its readings joined by straight lines. The step `outage` is not covered."""
    start, end = hour * HOUR, (hour + 1) * HOUR
    opening, closing = np.interp([start, end], time - START, value)
    overlap = np.diff(np.clip(time - START, start, end))
    bridged = np.diff(time) > 90 * MINUTE
    return {
        "sum": closing - opening,
        "estimated": (np.diff(value) * overlap / np.diff(time))[bridged].sum(),
        "open": opening,
        "close": closing,
        "coverage": (overlap.sum() - overlap[outage]) / HOUR,
        "step": 0,
        "final": end <= time[-1] - START,
    }


@pytest.mark.parametrize("sort", SORTS)
@pytest.mark.parametrize("every", CADENCES)
def test_a_healthy_meter_with_an_outage_matches_the_oracle(sort, every):
    rng = np.random.default_rng(every)
    time, value = healthy(rng, sort, every, 4000 if every <= MINUTE else 24 if every == DAY else 40)
    present, last_before = np.ones(len(time), bool), len(time) // 2 - 1
    present[last_before + 1 : len(time) * 3 // 4] = False
    time, value = time[present], value[present]
    rolled = roll_one((time, value))
    assert [hour for _, hour in rolled.rows()] == list(range((time[0] - START) // HOUR, (time[-1] - START) // HOUR + 1))
    assert rolled.kinds() == ["outage"]
    for (_, hour), row in rolled.rows().items():
        expected = plain_hour(time, value, hour, last_before)
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("every", CADENCES)
def test_a_healthy_meter_is_right_first_time(every):
    """But for a meter's first large draws, which wait until it has made others like them."""
    rng = np.random.default_rng(every)
    count = max(20, min(4000, 40 * HOUR // every))
    fleet = {f"{sort}{i}": healthy(rng, sort, every, count) for sort in ("smooth", "coarse", "large") for i in range(3)}
    rolled, finished = Rolled(fleet, []), {}
    for cut in np.unique((fleet["smooth0"][0] - START) // HOUR + 1):
        rolled.scan_up_to(cut)
        rows = rolled.rows()
        assert all(rows[place] == row for place, row in finished.items())
        finished = {place: row for place, row in rows.items() if row["final"]}
        read_until = {key: time[time < START + cut * HOUR].max(initial=0) for key, (time, _) in fleet.items()}
        for (key, hour), row in rows.items():
            assert row["final"] == (START + (hour + 1) * HOUR <= read_until[key])
    assert finished
    assert set(rolled.kinds()) <= {"outage"}


def test_houses_with_hot_water_are_right_first_time_once_they_are_known():
    rng = np.random.default_rng(0)
    demand = known_truth.heating_demand(rng, "winter")
    meters = [known_truth.Meter(rng, demand, "house with hot water", every) for every in (15 * MINUTE, HOUR) * 6]
    for meter in meters:
        meter.sent[:] = True
    rolled = Rolled({f"m{i}": meter.series() for i, meter in enumerate(meters) if not meter.is_young}, [24 * 14])
    for hour in range(24 * 14 + 1, 24 * 17):
        assert rolled.scan_up_to(hour).spans.num_rows == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_the_carry_forgets_a_changed_reading_within_twelve_weeks(seed):
    rng = np.random.default_rng(seed)
    time, value = healthy(rng, "smooth", HOUR, 24 * 84)
    changed = value.copy()
    changed[rng.integers(48)] = rng.choice([0, np.nan, 9e9, value[5] + 0.3])
    assert roll_one((time, changed)).carry.equals(roll_one((time, value)).carry)


@pytest.mark.parametrize("every", [10 * MINUTE, DAY])
@pytest.mark.parametrize("shown", [[500, 510, 520], [500, 510, 0], [0, 0, 0], [500, 510, -1], [8000, 8010, 30, 40]])
def test_a_long_standstill_costs_no_more_than_a_short_one(shown, every):
    rolled = roll_one(series(shown + shown[-1:] * (100 * DAY // every), every), [24 * 20])
    early = rolled.carry
    rolled.scan_up_to(24 * 90)
    latest = rolled.scan_up_to(24 * 91)
    assert latest.carry.nbytes == early.nbytes < 2000
    assert values(latest.spans, "time").min(initial=rolled.end) >= START + 89 * DAY


def test_a_meter_that_only_sends_noise_keeps_a_bounded_carry_wherever_the_batches_end():
    readings = series([500, 510, 520, 530, *np.random.default_rng(0).uniform(1e9, 1e12, 9000), 600, 610], MINUTE)
    whole, cut = roll_one(readings, [151]), roll_one(readings, [30, 77, 151])
    assert (whole.carry.nbytes < 200_000, whole.carry, whole.events()) == (True, cut.carry, cut.events())


def test_a_dead_meter_adds_nothing_and_keeps_its_carry():
    rolled = roll_one(series([500, 510, 0]), [3])
    before, after = rolled.carry, rolled.scan_up_to(900)
    assert (after.rows.num_rows, after.spans.num_rows) == (0, 0)
    assert after.carry.equals(before)


def test_the_carry_survives_parquet():
    fleet = {"b": series([10, 20, 0, 0, 50]), "a": series([5, 6])}
    rolled, file = Rolled(fleet, [3]), io.BytesIO()
    pq.write_table(rolled.carry, file, row_group_size=1)
    rolled.carry = pq.read_table(file)
    assert rolled.scan_up_to(5).carry.equals(Rolled(fleet).carry)


def test_a_fleet_of_several_blocks_keeps_its_meters_apart():
    fleet = {f"m{i:03}": series(1000 + np.arange(900) * i / 8) for i in range(400)}
    days = Rolled(fleet, [500, 900]).rows("day")
    assert {key: row["sum"] for (key, hour), row in days.items() if hour == 480} == {
        f"m{i:03}": 3 * i for i in range(400)
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_retiring_makes_every_row_final_but_doubted_ones_and_moves_no_energy(seed):
    _, fleet, rules = random_fleet(seed)
    end = hours_spanned(fleet)
    before = Rolled(fleet, [end], replace(rules, retired_at={})).rows()
    after = Rolled(
        fleet, [end, end + 9], replace(rules, retired_at=dict.fromkeys(fleet, START + (end + 5) * HOUR + 1))
    ).rows()
    assert [after[place]["sum"] for place in before] == pytest.approx([row["sum"] for row in before.values()])
    assert all(row["final"] or row["doubted"] is not None for row in after.values())


def test_few_final_months_are_wrong_and_only_faulty_meters_are_held():
    """docs/performance.md has the rates over far more months."""
    months = []
    for seed in range(24):
        fleet = known_truth.make_fleet(seed, 50, cadences=(15 * MINUTE, HOUR, HOUR, 6 * HOUR, DAY))
        months += known_truth.months(fleet, known_truth.roll(fleet))

    def share(sort, counts):
        return np.mean([counts(month) for month in months if month.sort == sort])

    wrong, held = (lambda month: month.is_wrong), (lambda month: not month.final)
    assert (share("healthy", wrong), share("plain", wrong), share("healthy", held)) == (0, 0, 0)
    assert share("faulty", wrong) <= 0.004
    assert share("plain", held) <= 0.012
    assert share("faulty", held) <= 0.4


def test_a_healthy_fleet_never_reaches_the_judge(monkeypatch):
    rng = np.random.default_rng(1)
    fleet = {
        f"{sort} {every}": healthy(rng, sort, every, min(70 * DAY // every, 9000))
        for sort in ("smooth", "large")
        for every in CADENCES
    }
    monkeypatch.setattr(follow, "Case", None)
    assert Rolled(fleet, range(1, 24 * 71, 97)).kinds() == []


@pytest.mark.parametrize("every", [10 * SECOND, MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY])
@pytest.mark.parametrize("seed", range(3))
def test_readings_that_leave_the_track_and_return_count_as_if_they_had_never_come(every, seed):
    """The faults are of every size that shows, which is from a little more than one step's use."""
    rng, per_hour = np.random.default_rng(seed), max(HOUR // every, 1)
    time = START + np.arange(max(40, 6 * per_hour)) * every
    value = np.round(80_000 + np.cumsum(rng.uniform(0.9, 1.1, len(time))) * 60 * every / HOUR, 3)
    faulty, without = {}, {}
    for number in range(40):
        at = len(time) // 2 // per_hour * per_hour + int(rng.integers(-3, 2))  # around an hour's edge
        during, shown = slice(at, at + int(rng.integers(1, 4))), value.copy()
        size = 60 * every / HOUR * 1.4 * 1000 ** rng.random()
        shown[during] = [np.maximum(value - size, 0), value + size, 0 * value][number % 3][during]
        faulty[f"m{number}"], without[f"m{number}"] = (time, shown), (np.delete(time, during), np.delete(value, during))
    for grain in ("hour", "day"):
        got, wanted = (Rolled(fleet).rows(grain) for fleet in (faulty, without))
        for name in ("sum", "peak", "final"):
            assert {at: row[name] for at, row in got.items()} == pytest.approx(
                {at: row[name] for at, row in wanted.items()}, abs=1e-6
            )
