"""Doubts and sums that later readings change, in a store that has built the earlier days already."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.billing import figures, hours, saved
from heat_rollups_tests.projects import at, build_all, deliver, make_project, readings

TIME = hours("2026-01-05", "2026-03-16")
DAYS = (TIME - TIME[0]) / DAY
HEADER = "substation_id,kind,time,until,value\n"
HEATING = np.interp(DAYS, [0, 70], [3, 2])


def meter(key, kw, chosen):
    return readings(TIME[chosen], key, energy_kwh=(5000 + np.cumsum(kw))[chosen], supply_temp_c=70)


def test_the_other_meters_late_readings_hold_a_meter_that_has_seized(tmp_path):
    project = make_project(tmp_path)
    deliver(project, meter("seized", HEATING * (DAYS < 30), DAYS >= 0))
    deliver(project, *(meter(key, HEATING + 0.3, DAYS < 22) for key in "abcdef"))
    assert set(figures(project).loc["seized", "status"][:2]) == {"final"}
    for first in (22, 36, 50):
        deliver(project, *(meter(key, HEATING + 0.3, (first <= DAYS) & (first + 14 > DAYS)) for key in "abcdef"))
    assert figures(project).loc["seized", "status"].tolist()[:2] == ["final", "provisional"]
    assert verify(project, ALWAYS) == []


@pytest.mark.parametrize("shows", ["nothing", "zero", "its last value"])
@pytest.mark.parametrize("agreed", [400, 2000])
def test_the_rest_of_a_gap_counts_what_an_estimate_of_its_start_has_left(tmp_path, shows, agreed):
    """The meter is gone for 12 days of January and 5 of February, and uses 48 a day."""
    gone, register = (at("2026-01-20") < TIME) & (at("2026-02-06") > TIME), 5000 + 2 * (TIME - TIME[0]) / HOUR
    register[gone] = {"nothing": np.nan, "zero": 0, "its last value": 5000 + 15 * 48}[shows]
    project, early = make_project(tmp_path), at("2026-02-03") > TIME
    deliver(project, readings(TIME[early], "a", energy_kwh=register[early]))
    project = saved(project, "corrections.csv", f"{HEADER}a,estimate,2026-01-20,2026-01-31,{agreed}\n")
    build_all(project)
    deliver(project, readings(TIME[~early], "a", energy_kwh=register[~early]))
    months = figures(project).loc["a"][:2]
    assert months["energy_sum"].tolist() == pytest.approx([15 * 48 + agreed, max(17 * 48 - agreed, 0) + 23 * 48])
    assert (months["status"].tolist(), verify(project, ALWAYS)) == (["estimated", "final"], [])
    project = saved(project, "corrections.csv", "substation_id,kind,time\n")
    build_all(project)
    assert figures(project).loc["a", "energy_sum"][:2].tolist() == pytest.approx([27 * 48, 28 * 48])


def test_an_estimate_for_the_first_day_of_a_freeze_reaches_its_catch_up(tmp_path):
    project, register = make_project(tmp_path), 5000 + 48 * DAYS
    register[(DAYS > 10) & (DAYS < 16)] = 5480
    for day in range(8, 19):
        chosen = (day + 1 > DAYS) & (day * (day > 8) <= DAYS)
        deliver(project, readings(TIME[chosen], "a", energy_kwh=register[chosen]))
    project = saved(project, "corrections.csv", f"{HEADER}a,estimate,2026-01-15,2026-01-15,10\n")
    build_all(project)
    assert figures(project, "daily")["energy_sum"][:18].sum() == pytest.approx(18 * 48)
    assert verify(project, ALWAYS) == []
