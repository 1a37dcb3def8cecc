import tomllib
from pathlib import Path

import numpy as np
import pytest

from heat_rollups.core.counters.rises import counted_rises
from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups_tests.core.counters.driving import START, Rolled, roll_one, ruled, series

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())


def readings_of(case, shift=0):
    return series(case["readings"], int(case.get("every", 60) * MINUTE), case.get("at", 0) * MINUTE + shift)


def rules_of(case, shift=0, scale=1):
    rulings = [
        (
            "m",
            each["kind"],
            START + each["at"] * MINUTE + shift,
            {x: each[x] * scale for x in each.keys() - {"at", "kind"}},
        )
        for each in case.get("rulings", [])
    ]
    return ruled(*rulings, **{limit: case[limit] * scale for limit in ("max_rate", "rollover") if limit in case})


def total_of(case):
    return case.get("total", sum(case.get("hours", [])))


@pytest.mark.parametrize("name", CASES)
def test_case_gives_its_right_answer(name):
    case = CASES[name]
    rolled = roll_one(readings_of(case), rules=rules_of(case))
    assert rolled.total() == pytest.approx(total_of(case), abs=1e-6)
    assert rolled.column("sum")[: len(case.get("hours", []))] == case.get("hours", [])
    if "estimated" in case:
        assert rolled.total("estimated") == pytest.approx(case["estimated"])
    if "events" in case:
        assert [kind for kind in rolled.kinds() if kind != "outage"] == case["events"]
    if "doubts" in case:
        assert rolled.doubts() == case["doubts"]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shift", [17 * MINUTE, HOUR - 1])
def test_case_holds_reading_by_reading_wherever_the_edges_fall(name, shift):
    case = CASES[name]
    readings, rules = readings_of(case, shift), rules_of(case, shift)
    stepwise, at_once = (
        roll_one(readings, np.unique((readings[0] - START) // HOUR + 1), rules),
        roll_one(readings, rules=rules),
    )
    assert (stepwise.rows("day"), stepwise.events()) == (at_once.rows("day"), at_once.events())
    assert stepwise.total() == pytest.approx(total_of(case), abs=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_case_scales_with_the_register_and_keeps_its_events(name):
    case = CASES[name]
    time, value = readings_of(case)
    plain, *scaled = (Rolled({"m": (time, value * x)}, rules=rules_of(case, scale=x)) for x in (1, 1000, 0.001))
    assert [each.total() for each in scaled] == pytest.approx([1000 * plain.total(), plain.total() / 1000])
    assert all((each.kinds(), each.doubts()) == (plain.kinds(), plain.doubts()) for each in scaled)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "rulings" not in case])
def test_counted_rises_add_up_to_the_same_total(name):
    time, value = readings_of(CASES[name])
    rises = counted_rises(time, value, np.array([0, len(time)]), rules_of(CASES[name]))
    assert np.nansum(rises) == pytest.approx(total_of(CASES[name]), abs=1e-6)
