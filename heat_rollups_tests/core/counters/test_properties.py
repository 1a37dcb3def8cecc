"""The contract that repair is built on, on seeded random series."""

from dataclasses import replace

import numpy as np
import pytest

from heat_rollups.core.counters import CounterRules, Ruling, counted_rises
from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups_tests.core.counters.driving import START, calls, hours_spanned, kinds, roll, roll_one, total
from heat_rollups_tests.core.counters.simulated import CADENCES, SORTS, faulty_fleet, healthy, troubled_at_edges

SEEDS = range(18)


def random_fleet(seed):
    """A faulty fleet, with a rollover, a low max_rate, rulings and retirements on some meters."""
    rng = np.random.default_rng(seed)
    fleet = faulty_fleet(rng, CADENCES[seed % len(CADENCES)])
    fleet["m0"] = fleet["m0"][0], np.fmod(np.nan_to_num(fleet["m0"][1], posinf=-1), 2000)

    def instant(key):
        return int(rng.integers(fleet[key][0][0], fleet[key][0][-1] + 1))

    rules = CounterRules(
        max_gap=int(rng.choice([90, 90, 5])) * MINUTE,
        rollover_by_key={"m0": 2000},
        max_rate_by_key={"m1": 500},
        retired_at={"m2": instant("m2"), "m3": int(fleet["m3"][0][-1]) + 1},
        rulings=[Ruling(key, instant(key), kind) for key in ("m4", "m5") for kind in ("real", "swap")],
    )
    return rng, fleet, rules


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_and_carry_do_not_depend_on_the_cuts(seed):
    rng, fleet, rules = random_fleet(seed)
    end = hours_spanned(fleet)
    rows, carry = roll(fleet, [end], rules)
    for cut_count in (2, 60):
        cut_rows, cut_carry = roll(fleet, np.unique([*rng.integers(1, end + 1, cut_count), end]), rules)
        assert cut_rows == rows
        assert cut_carry.equals(carry)


@pytest.mark.parametrize("seed", SEEDS)
def test_thinning_never_changes_the_answer(seed):
    _, fleet, rules = random_fleet(seed)
    rows, carry = roll(fleet, rules=rules)
    plain_rows, plain_carry = roll(fleet, rules=rules, group_by=1)  # a lone reading is never left out
    assert rows == plain_rows
    assert carry.equals(plain_carry)


@pytest.mark.parametrize("seed", SEEDS)
def test_thinning_keeps_what_happens_at_an_hours_edge(seed):
    rng = np.random.default_rng(seed)
    fleet = {f"m{i}": troubled_at_edges(rng) for i in range(8)}
    rules = CounterRules(max_gap=int(rng.choice([90, 5])) * MINUTE, rulings=[Ruling("m0", START + 3 * HOUR, "swap")])
    for cuts in (None, range(1, hours_spanned(fleet) + 1)):
        rows, carry = roll(fleet, cuts, rules)
        plain_rows, plain_carry = roll(fleet, rules=rules, group_by=1)
        assert rows == plain_rows
        assert carry.equals(plain_carry)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_hour_reconciles_with_the_register(seed):
    _, fleet, rules = random_fleet(seed)
    rows, _ = roll(fleet, rules=rules)
    for (key, hour), row in rows.items():
        if row["sum"] is None:
            assert (row["estimated"], row["open"], row["close"], row["coverage"]) == (None, None, None, 0)
            continue
        assert 0 <= row["estimated"] <= row["sum"]
        assert 0 <= row["peak"] <= row["sum"] - row["estimated"]
        assert 0 <= row["coverage"] <= 1
        assert row["close"] - row["open"] + row["step"] == pytest.approx(row["sum"], abs=1e-5)
        assert rows.get((key, hour + 1), {}).get("open") in (None, row["close"])


@pytest.mark.parametrize("seed", SEEDS)
def test_hours_add_up_to_the_counted_rises(seed):
    _, fleet, _ = random_fleet(seed)
    time, value = (np.concatenate(column) for column in zip(*fleet.values(), strict=True))
    starts = np.cumsum([0, *(len(time) for time, _ in fleet.values())])
    rises = np.nan_to_num(counted_rises(time, value, starts))
    assert rises.min() >= 0
    for readings, rise in zip(fleet.values(), np.add.reduceat(rises, starts[:-1]), strict=True):
        assert total(roll_one(readings)) == pytest.approx(rise, abs=1e-5)


def plain_hour(time, value, hour):
    """The oracle for a healthy meter: its readings joined by straight lines."""
    start, end = hour * HOUR, (hour + 1) * HOUR
    opening, closing = np.interp([start, end], time - START, value)
    overlap = np.diff(np.clip(time - START, start, end))
    bridged = np.diff(time) > 90 * MINUTE
    return {
        "sum": closing - opening,
        "estimated": (np.diff(value) * overlap / np.diff(time))[bridged].sum(),
        "open": opening,
        "close": closing,
        "coverage": overlap[~bridged].sum() / HOUR,
        "step": 0,
        "final": end <= time[-1] - START,
    }


@pytest.mark.parametrize("sort", SORTS)
@pytest.mark.parametrize("every", CADENCES)
def test_a_healthy_meter_with_outages_matches_the_oracle(sort, every):
    rng = np.random.default_rng(every)
    time, value = healthy(rng, sort, every, 4000 if every <= MINUTE else 40)
    present = np.ones(len(time), bool)
    present[len(time) // 2 : len(time) * 3 // 4] = False
    time, value = time[present], value[present]
    rows = roll_one((time, value))
    assert list(rows) == list(range((time[0] - START) // HOUR, (time[-1] - START) // HOUR + 1))
    assert kinds(rows) == []
    for hour, row in rows.items():
        expected = plain_hour(time, value, hour)
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("every", CADENCES)
def test_a_healthy_meter_is_right_first_time(every):
    rng = np.random.default_rng(every)
    count = max(20, min(4000, 40 * HOUR // every))
    fleet = {f"{sort}{i}": healthy(rng, sort, every, count) for sort in SORTS for i in range(3)}
    cuts = np.unique((fleet["smooth0"][0] - START) // HOUR + 1)
    latest, finished = {}, {}
    for cut, (rows, _) in zip(cuts, calls(fleet, cuts), strict=True):
        assert all(finished.get(place, row) == row for place, row in rows.items())
        latest |= rows
        finished |= {place: row for place, row in rows.items() if row["final"]}
        read_until = {key: time[time < START + cut * HOUR].max(initial=0) for key, (time, _) in fleet.items()}
        for (key, hour), row in latest.items():
            assert row["final"] == (START + (hour + 1) * HOUR <= read_until[key])
    assert finished
    assert kinds(latest) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_the_carry_forgets_a_changed_reading(seed):
    rng = np.random.default_rng(seed)
    time, value = healthy(rng, "smooth", rng.choice([15 * MINUTE, HOUR]), 30)
    changed = value.copy()
    changed[rng.integers(10)] = rng.choice([0, np.nan, 9e9, value[5] + 0.3])
    assert roll({"m": (time, changed)})[1].equals(roll({"m": (time, value)})[1])


def test_the_carry_forgets_a_large_consumers_run_within_nine_days():
    time = START + np.arange(9 * 24) * HOUR
    standby = 20_000 + 2.0 * np.arange(len(time))
    ran = standby - np.append([10_000, 10_000, 5000], np.zeros(len(time) - 3))
    assert roll({"m": (time, ran)})[1].equals(roll({"m": (time, standby)})[1])


@pytest.mark.parametrize("seed", SEEDS)
def test_retiring_makes_every_row_final_but_suspect_ones_and_moves_no_energy(seed):
    _, fleet, rules = random_fleet(seed)
    end = hours_spanned(fleet)
    before, _ = roll(fleet, [end], replace(rules, retired_at={}))
    after, _ = roll(fleet, [end, end + 9], replace(rules, retired_at=dict.fromkeys(fleet, START + (end + 5) * HOUR)))
    assert [after[place]["sum"] for place in before] == pytest.approx([row["sum"] for row in before.values()])
    assert "held" not in kinds(after)
    suspects = {key for (key, _), row in after.items() if "suspect" in kinds({0: row})}
    assert all(row["final"] or (key in suspects and row["estimated"] > 0) for (key, _), row in after.items())
