"""`scale`, `estimate`, `real` with `until` and a counter's `serial`, from the user's files to the figures."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import HOUR
from heat_rollups.errors import UserError
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.intake.corrections import adopt_corrections
from heat_rollups_tests.billing import START, figures, hours, steady
from heat_rollups_tests.commands import reopened, run
from heat_rollups_tests.projects import HEAT, at, build_all, deliver, make_project, readings

HEADER = "substation_id,kind,time,until,value\n"
TIME = hours()
TRUE = 1000 + 2 * (TIME - TIME[0]) / HOUR
WITH_SERIAL = HEAT.replace('"kWh"', '"kWh", serial = "serial_no"')


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, start=START)


def days_after(project, lines):
    """The sums of the six whole days, with None for one that is not final."""
    (project.root / "corrections.csv").write_text(HEADER + lines)
    build_all(project)
    days = figures(project, "daily")[:6]
    return [round(total, 6) if final else None for total, final in zip(days["energy_sum"], days["final"], strict=True)]


@pytest.mark.parametrize(
    ("times", "lines"),
    [
        ([1000] * 2, "a,scale,2026-01-30,,Wh\n"),
        ([1000] * 2, 'a,Scale,30.01.2026 00:00,,"0,001"\n'),
        ([0.001] * 2, "a,scale,2026-01-30,,mwh\n"),
        ([1000, 1], "a,scale,2026-01-30,2026-01-31,Wh\n"),
        ([1000, 0.1], "a,scale,2026-02-01,,10\na,scale,2026-01-30,,Wh\n"),
    ],
)
def test_a_scale_lasts_until_its_end_or_the_next_one(project, times, lines):
    shown = TRUE * np.select([at("2026-01-30") > TIME, at("2026-02-01") > TIME], [1, times[0]], times[1])
    deliver(project, readings(TIME, "a", energy_kwh=shown))
    assert days_after(project, lines) == [48] * 6
    assert export(project, "events").num_rows == 0


def test_an_estimate_takes_the_place_of_what_the_meter_says_until_it_is_removed(project):
    deliver(project, steady("a"))
    lines = "a,estimate,2026-01-29,2026-01-30,100\na,estimate,2026-02-01 06:00,2026-02-01 12:00,0\n"
    assert days_after(project, lines) == [48, 50, 50, 48, 36, 48]
    assert figures(project, "daily")["energy_estimated"].tolist()[:4] == [0, pytest.approx(50), pytest.approx(50), 0]
    assert days_after(project, "") == [48] * 6


def test_a_real_range_counts_and_releases_only_the_steps_in_it(project):
    deliver(project, steady("a", jumps=[("2026-01-29 10:00", 9000), ("2026-02-01 10:00", 700_000)]))
    assert days_after(project, "") == [48, None, 48, 48, None, 48]
    assert days_after(project, "a,real,2026-01-29,2026-01-30\n") == [48, 9048, 48, 48, None, 48]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,scale,2026-01-30,,", "`value` is empty; write the register's new unit"),
        ("a,scale,2026-01-30,,m3", "`value` is m3"),
        ("a,scale,2026-01-30,,0", "`value` is 0"),
        ('a,scale,2026-01-30,,"1,000"', "decimals or thousands"),
        ("a,estimate,2026-01-30,,5", "`until` is empty"),
        ("a,estimate,2026-01-30,2026-01-31,QUANTITY", "`value` is QUANTITY; write the agreed kWh"),
        ("a,estimate,2026-01-30,2026-01-31,-5", "`value` is -5"),
        ("a,estimate,2026-01-30 10:30,2026-01-31,5", "whole hours"),
        ("a,estimate,2026-01-21,2026-01-23,5", "an earlier line has an estimate for some of these hours"),
        ("a,scale,2026-01-20,,MWh", "an earlier line rules otherwise"),
        ("a,real,2026-01-30,2026-01-29,", "`until` is before"),
        ("a,real,2026-01-30,2026-01-31,5", "only scale and estimate"),
    ],
)
def test_a_bad_ruling_is_named_with_its_mend(project, line, cause):
    good = "a,estimate,2026-01-20,2026-01-21,7\na,scale,2026-01-20,,Wh\n"
    (project.root / "corrections.csv").write_text(f"{HEADER}{good}{line}\n")
    with pytest.raises(UserError, match=f"corrections.csv, line 4 .*{cause}"):
        adopt_corrections(project.graph.steps["substation_raw"])


@pytest.mark.parametrize(("body", "total", "events"), [(HEAT, 49, []), (WITH_SERIAL, 46, ["swap"])])
def test_a_new_serial_is_a_swap_however_ordinary_the_step(tmp_path, body, total, events):
    project, new = make_project(tmp_path, body, start=START), at("2026-01-30 10:00") <= TIME
    lines = (
        f"{project.show(time)},a,{register + is_new},{70_001_234 + is_new}\n"
        for time, register, is_new in zip(TIME, TRUE, new, strict=True)
    )
    (tmp_path / "in.csv").write_text("time,substation_id,energy_kwh,serial_no\n" + "".join(lines))
    assert "error" not in run(project, "ingest", "in.csv")
    assert days_after(reopened(project), "") == [48, 48, total, 48, 48, 48]
    assert export(project, "events")["kind"].to_pylist() == events
