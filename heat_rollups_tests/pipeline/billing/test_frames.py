import subprocess
import sys
from datetime import date

import pandas as pd
import pytest

import heat_rollups
from heat_rollups.errors import UserError
from heat_rollups_tests.billing import START, steady
from heat_rollups_tests.projects import deliver, make_project


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("frames"), start=START, timezone="Europe/Copenhagen")
    deliver(project, steady("12"), steady("b"))
    return project.root


@pytest.mark.parametrize("first", ["2026-01-29", date(2026, 1, 29), pd.Timestamp("2026-01-29")])
@pytest.mark.parametrize("keys", [["12"], "12", 12, pd.Series([12])])
def test_read_gives_whole_local_days_of_the_chosen_meters(folder, first, keys):
    frame = heat_rollups.read("daily", first, "2026-01-30", keys=keys, project=folder)
    assert list(frame["time"]) == list(pd.date_range("2026-01-29", periods=2, tz="Europe/Copenhagen"))
    assert frame[["substation_id", "energy_sum"]].values.tolist() == [["12", 48]] * 2


def test_an_empty_list_of_keys_picks_no_meter(folder):
    assert heat_rollups.read("hourly", keys=[], project=folder).empty


@pytest.mark.parametrize(("start", "cause"), [("soon", "YYYY-MM-DD"), ("2026-01-29 10:00", "time of day")])
def test_what_is_not_a_day_is_refused(folder, start, cause):
    with pytest.raises(UserError, match=cause):
        heat_rollups.read("hourly", start, project=folder)


def test_read_finds_the_project_it_runs_in_and_loads_neither_dagster_nor_numba(folder):
    code = "import sys, heat_rollups; print(len(heat_rollups.read('monthly')), {'dagster', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True) == "4 set()\n"
