import re

import numpy as np
import pytest

from heat_rollups_tests.billing import START, hours, steady
from heat_rollups_tests.commands import run
from heat_rollups_tests.ingesting import HEADER, rows
from heat_rollups_tests.projects import deliver, make_project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """10 kWh an hour, read at half past. The 6th has two zeros, a correction and a new meter; the 8th is a gap."""
    project = make_project(tmp_path_factory.mktemp("dispute"))
    time = np.arange(0.5, 140)
    register = np.where(time < 40, 1000 + 10 * time, 10 * time - 300) * ~np.isin(time, [30.5, 31.5])
    lines = [f"{rows([hour])[:16]},a,{value:g},70\n" for hour, value in zip(time, register, strict=True)]
    (project.root / "month.csv").write_text(HEADER + "".join(lines[:70] + lines[100:]))
    (project.root / "fix.csv").write_text(HEADER + "2026-01-05 23:30,a,1237,70\n")
    for name in ("month.csv", "fix.csv"):
        run(project, "ingest", name)
    (project.root / "corrections.csv").write_text(
        "substation_id,kind,time,old_close,new_open\na,swap,2026-01-06 16:00,1400,100\n"
    )
    return project


def test_a_day_is_traced_from_its_readings_to_its_sum(project):
    assert run(project, "explain", "a", "2026-01-06") == """\
a on 2026-01-06
  24 readings; final

The readings of energy around the day's start
  2026-01-05 23:30: 1,237, from fix.csv; it replaces 1,235, from month.csv
  2026-01-06 00:30: 1,245, from month.csv

The readings of energy around its end
  2026-01-06 23:30: 175, from month.csv
  2026-01-07 00:30: 185, from month.csv

What was ignored or estimated in energy
  2026-01-06 05:30 to 2026-01-06 08:30: readings off the register's track are ignored; 2 readings, the first 0; \
the register went from 1,295 to 1,325; 30 kWh is counted
  2026-01-06 15:30 to 2026-01-06 16:30: taken for a meter swap; the register went from 1,395 to 105; \
10 kWh is counted; ruled `swap`

Corrections of energy
  swap at 2026-01-06 16:00, old_close 1,400, new_open 100

Restatements of energy
  2026-12-01 00:00: from 230 kWh (final) to 229 kWh; cause: late or corrected readings or corrections
  2026-12-01 00:00: from 229 kWh (final) to 239 kWh; cause: late or corrected readings or corrections

The sum of energy
    180, the register at the close, worked out from the readings on either side
  - 1,241, the register at the opening, worked out from the readings on either side
  + 1,300 for the steps and corrections above
  = 239 kWh, of which 30 kWh is estimated
"""  # fmt: skip


def test_a_day_inside_a_gap_names_the_readings_at_the_gaps_ends(project):
    printed = run(project, "explain", "a", "2026-01-08")
    assert printed.count("2026-01-07 21:30: 395, from month.csv\n  2026-01-09 04:30: 705, from month.csv") == 2
    assert printed.endswith("= 240 kWh, of which 240 kWh is estimated\n")


def test_a_day_that_is_not_final_says_why_and_an_unknown_meter_is_refused(project):
    printed = run(project, "explain", "a", "2026-01-10")
    assert "not final\n  The day waits for the meter's next reading" in printed
    assert "There is none after" in printed
    assert run(project, "explain", "A", "2026-01-06").startswith("error: A has no figure for 2026-01-06. Check the key")


def test_no_message_shows_the_endless_decimals_of_a_shared_out_step(tmp_path, caplog):
    project, time = make_project(tmp_path, start=START), hours()[::7]
    meter = steady("a", time, opening=987_654.25, rate=1, jumps=[("2026-01-30T23:00", 1), ("2026-01-31T23:00", 1)])
    deliver(project, meter[:14], steady("b"))
    printed = run(project, "close", "2026-01", "--estimate") + run(project, "review")
    deliver(project, meter)
    printed += run(project, "explain", "a", "2026-01-31") + run(project, "reopen", "2026-01") + caplog.text
    assert all(text in printed for text in ("Estimated: ", "to carry forward", "Restatements", "Reopened"))
    assert "= 25.429 kWh" in printed  # 24, and 5/7 of each extra kWh
    assert re.findall(r"\d+\.\d{4,}", printed) == []
