import numpy as np
import pyarrow as pa
import pytest

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, SECOND
from heat_rollups.pipeline.operate.freshness import RUN_ALLOWANCE, freshness, sample_lag, sampled_lags
from heat_rollups.pipeline.operate.lateness import last_day, measure
from heat_rollups_tests.farm import make_farm
from heat_rollups_tests.projects import TableSource, at, build_all, deliver, make_project, readings

START = at("2026-01-05")


def probes(project, every=MINUTE, until=3 * HOUR, *more):
    times = np.arange(START, START + until, every)
    TableSource(project, pa.concat_tables([*(readings(times, k, moisture=20) for k in "abc"), *more]), "soil_moisture")
    return project.graph.assets("soil_moisture")


def test_a_measurement_on_schedule_is_fresh_until_its_runs_stop(tmp_path):
    project = make_farm(tmp_path, "2026-01-05 01:01:30")
    steps = project.graph.assets("soil_moisture")
    assert "never been built" in freshness(*steps).problem
    build_all(project, patient=True)
    assert freshness(*steps) == (90 * SECOND, 390 * SECOND, None, "keeps up", False)
    project.clock.now += 5 * MINUTE + RUN_ALLOWANCE
    assert freshness(*steps).problem is None
    project.clock.now += SECOND
    assert "built only up to 2026-01-05 01:00" in freshness(*steps).problem


@pytest.mark.parametrize(("every", "now", "silent"), [(1, "02:58", False), (1, "03:12", True), (60, "03:40", False)])
def test_a_source_is_silent_only_once_it_breaks_its_habit(tmp_path, every, now, silent):
    project = make_farm(tmp_path, f"2026-01-05 {now}")
    steps = probes(project, every * MINUTE)
    build_all(project, patient=True)
    assert ("no reading since 2026-01-05 02:59" in (freshness(*steps).problem or "")) == silent
    assert bool(freshness(*steps).problem) == silent


def test_without_ingest_ts_freshness_lag_is_sampled_and_labelled(tmp_path):
    project = make_farm(tmp_path, "2026-01-05 01:00")
    fast_clock = readings(np.arange(START, START + DAY, SECOND), "fast", moisture=20)
    raw, _ = probes(project, MINUTE, 3 * HOUR, fast_clock)
    for _ in range(40):
        project.clock.now += 63 * SECOND
        sample_lag(raw)
    finding = measure(raw, last_day(project))
    assert (finding.basis, finding.profile.p99_s, finding.late_points) == ("freshness lag", 57, None)
    assert "coarser" in finding.notes[0]


def test_readings_with_ingest_ts_are_not_sampled(tmp_path):
    project = make_farm(tmp_path, "2026-01-05 01:00")
    build_all(project)
    assert sample_lag(project.graph.assets()[0]) is None


def test_files_are_sampled_while_they_are_recent_and_old_samples_go(tmp_path):
    project = make_project(tmp_path)
    raw = project.graph.assets()[0]
    for day, lag in ((0, 2 * MINUTE), (40, 3 * MINUTE)):
        project.clock.now = START + day * DAY + lag
        assert sample_lag(raw) is None
        deliver(project, readings([START + day * DAY], "m", supply_temp_c=70), build=False)
        assert sample_lag(raw) == lag
    assert sampled_lags(raw, ALWAYS).tolist() == [180]


def test_a_measurement_without_a_source_trails_the_clock_and_has_no_problem(tmp_path):
    project = make_project(tmp_path)
    deliver(project, readings(np.arange(START, START + DAY, HOUR), "a", energy_kwh=1))
    raw, hourly, *_ = project.graph.assets()
    found = freshness(raw, hourly)
    assert found.trailing > DAY
    assert found.problem is None
