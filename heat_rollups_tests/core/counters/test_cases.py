import tomllib
from pathlib import Path

import numpy as np
import pytest

from heat_rollups.core.counters import CounterRules, Ruling, counted_rises
from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups_tests.core.counters.driving import START, kinds, roll_one, series, total

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())


def readings_of(case, shift=0):
    return series(case["readings"], int(case.get("every", 60) * MINUTE), case.get("at", 0) * MINUTE + shift)


def rules_of(case, shift=0):
    rulings = [
        Ruling("m", START + r["at"] * MINUTE + shift, r["kind"], r.get("old_close"), r.get("new_open"))
        for r in case.get("rulings", [])
    ]
    return CounterRules(case.get("max_rate", CounterRules.max_rate), case.get("rollover"), rulings=rulings)


def total_of(case):
    return case.get("total", sum(case.get("hours", [])))


@pytest.mark.parametrize("name", CASES)
def test_case_gives_its_right_answer(name):
    case = CASES[name]
    rows = roll_one(readings_of(case), rules=rules_of(case))
    assert total(rows) == pytest.approx(total_of(case), abs=1e-6)
    assert [rows[hour]["sum"] for hour in range(len(case.get("hours", [])))] == case.get("hours", [])
    if "estimated" in case:
        assert total(rows, "estimated") == pytest.approx(case["estimated"])
    if "events" in case:
        assert kinds(rows) == case["events"]
    else:
        assert "suspect" not in kinds(rows)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shift", [0, 1, 17 * MINUTE, HOUR - 1])
def test_case_holds_reading_by_reading_wherever_the_edges_fall(name, shift):
    case = CASES[name]
    readings, rules = readings_of(case, shift), rules_of(case, shift)
    rows = roll_one(readings, np.unique((readings[0] - START) // HOUR + 1), rules)
    assert rows == roll_one(readings, rules=rules)
    assert total(rows) == pytest.approx(total_of(case), abs=1e-6)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "rulings" not in case])
def test_counted_rises_add_up_to_the_same_total(name):
    time, value = readings_of(CASES[name])
    rises = counted_rises(time, value, np.array([0, len(time)]), rules_of(CASES[name]))
    assert np.nansum(rises) == pytest.approx(total_of(CASES[name]), abs=1e-6)
