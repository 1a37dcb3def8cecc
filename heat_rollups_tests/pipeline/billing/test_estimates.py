"""Measured, estimated or held: the expectation as users meet it, on fleets that are read daily."""

import csv

import numpy as np
import pytest

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.survey import results
from heat_rollups_tests.billing import close, figures, saved
from heat_rollups_tests.commands import run
from heat_rollups_tests.fleets import between, records
from heat_rollups_tests.projects import HEAT, at, build_all, deliver, make_project, readings
from heat_rollups_tests.town import make_town, run_the_year

START = "2026-01-01"
DAYS = np.arange(125)
TIME = at(START) + DAY * DAYS
OUTDOOR = -3 + DAYS / 8 + 3 * np.sin(DAYS / 3)
LOAD = 18 - OUTDOOR
MONTHS = {"2026-01": slice(0, 31), "2026-02": slice(31, 59), "2026-03": slice(59, 90), "2026-04": slice(90, 120)}
TWO_COUNTERS = HEAT + 'counters.volume = { field = "volume_m3", unit = "m3" }\n'
WEATHER = """
[measurements.weather]
key = "station"
gauges.outdoor = { field = "temp_c" }
[weather]
gauge = "weather.outdoor"
"""


def meter(key, counts=1, sent=slice(None), size=4):
    register = 1000 + np.append(0, np.cumsum(size * LOAD * counts))[:-1]
    return readings(TIME[sent], key, energy_kwh=register[sent], volume_m3=register[sent] / 40)


def with_fleet(folder, *meters, body=HEAT, until=ALWAYS.end):
    project = make_project(folder, body, start=START)
    fleet = [meter(f"healthy {number}", size=2 + number) for number in range(8)]
    deliver(project, *(between(each, 0, until) for each in (*fleet, *meters)))
    return project


def true(month):
    return 4 * LOAD[MONTHS[month]].sum()


def review(project):
    printed = run(project, "review", "--csv").splitlines()
    return list(csv.DictReader(printed[:-2])), printed[-1]


def listed(project):
    return [(hold.key, hold.cause) for hold in holds(project.graph.only(DailyStep))]


def test_months_between_two_visits_are_estimated_by_the_fleet_and_need_nobody(tmp_path):
    project = with_fleet(tmp_path, meter("by hand", sent=[0, 45, 91, 120]))
    months = figures(project).loc["by hand"][:4]
    assert months["energy_sum"].tolist() == pytest.approx(list(map(true, MONTHS)), rel=0.01)
    assert months["status"].tolist() == ["estimated", "estimated", "estimated", "final"]
    assert (months["energy_peak"].isna().all(), listed(project)) == (True, [])


def test_an_outage_inside_a_month_leaves_it_final(tmp_path):
    project = with_fleet(tmp_path, meter("out", sent=(DAYS < 35) | (DAYS > 50)))
    found = figures(project).loc["out", "2026-02"]
    assert (found["status"], found["energy_estimated"]) == ("final", pytest.approx(4 * LOAD[34:51].sum()))


def test_an_outage_follows_the_meters_own_week(tmp_path):
    weekends_off = (DAYS + 3) % 7 < 5
    project = with_fleet(tmp_path, meter("office", weekends_off, (DAYS < 40) | (DAYS > 53)))
    days = figures(project, "daily").loc["office", "energy_sum"][40:53]
    assert days.to_numpy() == pytest.approx((4 * LOAD * weekends_off)[40:53], abs=3)


def test_a_meter_that_is_read_by_hand_is_not_listed_until_it_is_overdue(tmp_path):
    project = with_fleet(tmp_path, *(meter(key, sent=[0]) for key in ("monthly", "yearly", "undeclared")))
    project = saved(project, "devices.csv", "substation_id,Read every\nmonthly,1mo\nyearly,1 Year\n")
    assert listed(project) == [("monthly", "silent"), ("undeclared", "silent")]
    assert "line 2 (a): `read_every` is 'often'" in run(
        saved(project, "devices.csv", "substation_id,read_every\na,often\n"), "review"
    )


def test_a_shortfall_is_one_row_for_all_counters_and_its_offered_estimate_is_right(tmp_path):
    project = with_fleet(tmp_path, meter("stuck", (DAYS < 45) | (DAYS >= 100)), body=TWO_COUNTERS)
    [row], header = review(project)
    assert (row["cause"], row["since"][:10], row["other_counters"]) == ("shortfall", "2026-02-15", "volume")
    assert (float(row["stake"]), float(row["estimate"])) == pytest.approx([4 * LOAD[45:100].sum()] * 2, rel=0.02)
    assert figures(project).loc["stuck", "status"][:4].tolist() == ["final", *["provisional"] * 3]

    project = saved(project, "corrections.csv", f"{header}\n{row['estimate_line']}\n")
    months = figures(project).loc["stuck"][:4]
    assert months["energy_sum"].tolist() == pytest.approx(list(map(true, MONTHS)), rel=0.02)
    assert (40 * months["volume_sum"]).tolist() == pytest.approx(months["energy_sum"].tolist(), rel=0.01)
    assert months["status"].tolist() == ["final", *["estimated"] * 3]
    assert (run(project, "review"), verify(project, ALWAYS)) == ("No meter is held.\n", [])


def test_a_real_answer_is_bounded_and_never_becomes_a_warning(tmp_path):
    stuck = meter("stuck", DAYS < 30)
    project = with_fleet(tmp_path / "some", stuck, until=TIME[45] + 1)
    [row], header = review(project)
    line = f"{header}\n{row['accept_line']}\n"
    assert run(saved(project, "corrections.csv", line), "review") == "No meter is held.\n"
    project = saved(with_fleet(tmp_path / "all", stuck), "corrections.csv", line)
    assert "corrections.csv: the" not in run(project, "status") + run(project, "review")


def test_an_estimate_without_a_value_is_the_same_whenever_its_line_was_written(tmp_path):
    line, stuck = "substation_id,kind,time,until\nstuck,estimate,2026-02-15,2026-04-10\n", meter("stuck", DAYS < 45)
    afterwards = saved(with_fleet(tmp_path / "afterwards", stuck), "corrections.csv", line)
    early = saved(with_fleet(tmp_path / "early", stuck, until=TIME[50]), "corrections.csv", line)
    figures(early)
    with_fleet(early.root, stuck, until=TIME[70])
    february = figures(early).loc["stuck", "2026-02"]["energy_sum"]
    with_fleet(early.root, stuck)
    assert records(early, "daily") == records(afterwards, "daily")
    assert figures(early).loc["stuck", "2026-02"]["energy_sum"] == february


def test_a_close_can_estimate_a_shortfall_which_stands_until_it_is_answered(tmp_path):
    project = with_fleet(tmp_path, meter("slow", np.where(DAYS < 31, 1, 0.4)))
    close(project, "2026-02", estimate=True)
    close(project, "2026-03")
    invoiced = figures(project).loc["slow", "energy_to_invoice"]
    assert invoiced[1:3].tolist() == pytest.approx([true("2026-02"), 0.4 * true("2026-03")], rel=0.02)
    project = saved(project, "corrections.csv", "substation_id,kind,time,until\nslow,real,2026-02-01,2026-05-31\n")
    assert figures(project).loc["slow", "2026-04"]["energy_carried"] == pytest.approx(-0.6 * true("2026-02"), rel=0.03)


def test_a_gap_that_is_only_shared_out_anew_is_carried_but_is_no_news(tmp_path, caplog):
    project = make_project(tmp_path, start=START)
    deliver(project, meter("by hand", sent=[0, 20, 100, 120]), meter("healthy"))
    close(project, "2026-01")
    deliver(project, meter("second"), meter("third"))
    assert figures(project).loc["by hand", "2026-01"]["energy_difference"] > 20
    assert "has moved" in caplog.text and "by hand" not in caplog.text


def test_degree_days_stand_in_for_a_fleet_whenever_the_weather_comes(tmp_path):
    project = make_project(tmp_path, HEAT + WEATHER, start=START)
    deliver(project, meter("alone", sent=[0, 120]), measurement="substation")
    lines = [
        f"{np.datetime64(int(time + 12 * HOUR), 'ns')},here,{temp}" for time, temp in zip(TIME, OUTDOOR, strict=True)
    ]
    (tmp_path / "weather.csv").write_text("\n".join(["time,station,temp_c", *lines]))
    run(project, "ingest", "weather.csv")
    assert figures(project).loc["alone", "energy_sum"][:4].tolist() == pytest.approx(list(map(true, MONTHS)), rel=0.01)
    assert "Closed 2026-01: 1 meter" in run(project, "close", "2026-01")
    with pytest.raises(UserError, match=r"choose among substation\.temp, weather\.outdoor"):
        make_project(tmp_path, HEAT + WEATHER.replace("weather.outdoor", "outdoor"))


def test_a_late_reading_in_the_weeks_before_a_gap_ends_in_the_rows_of_one_clean_build(tmp_path):
    uneven = meter("uneven", 1 + DAYS % 3, (DAYS < 40) | (DAYS > 50))
    is_late = np.isin(uneven["time"], TIME[30:34])
    project = with_fleet(tmp_path / "late", uneven.filter(~is_late))
    deliver(project, uneven.filter(is_late), meter("new", 1 + (DAYS > 42)))
    clean = with_fleet(tmp_path / "clean", uneven, meter("new", 1 + (DAYS > 42)))
    assert records(project, "daily") == records(clean, "daily")


def test_troubles_outlast_the_look_back_and_old_blocks_are_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "LOOK_BACK", 25)
    project = with_fleet(tmp_path, meter("stuck", DAYS < 20), meter("dead", sent=DAYS <= 20))
    found = holds(project.graph.only(DailyStep))
    assert sorted((hold.key, hold.since, hold.ongoing) for hold in found) == [
        ("dead", TIME[20], True),
        ("stuck", TIME[20], True),
    ]
    # Beyond the look-back a meter's mean day stands in, which these short blocks take from one season.
    assert [hold.stake for hold in found] == pytest.approx([4 * LOAD[20:124].sum()] * 2, rel=0.4)
    surveyed, survey_block = [], results.survey_block
    monkeypatch.setattr(results, "survey_block", lambda *given: surveyed.append(given[3].start) or survey_block(*given))
    deliver(project, readings([TIME[110] + HOUR], "healthy 0", supply_temp_c=70))
    build_all(project)
    holds(project.graph.only(DailyStep), Span(TIME[0], TIME[1]))
    assert surveyed == [TIME[100]]


def test_a_small_town_is_held_where_it_is_faulty_and_seldom_elsewhere(tmp_path):
    score = run_the_year(make_town(seed=1, meters=100, days=190), tmp_path)
    assert (score.never_listed, score.hand_read_months_waiting) == ([], 0)
    assert np.mean(score.needless_rows) <= 5
    assert score.wrong_and_final < 0.0005
    assert score.in_the_wrong_month["1mo"] < 0.06, "a few meters scatter more than the benchmark's town"
