import numpy as np
import pytest

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, SECOND, Span
from heat_rollups.pipeline.intake.pull import sweep
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate import lateness
from heat_rollups_tests.farm import make_farm
from heat_rollups_tests.projects import HEAT, Clock, TableSource, at, build_all, deliver, make_project, readings

START = at("2026-01-05")
TIMES = START + np.arange(2880) * MINUTE


def meter(key, late_s):
    return readings(TIMES, key, supply_temp_c=70, ingest_ts=TIMES / SECOND + late_s)


def measured(project, span=ALWAYS):
    return lateness.measure(project.graph.only(RawStep), span)


@pytest.mark.parametrize("rows_held", [0, 10**9])
def test_quantiles_are_exact_although_only_a_sample_is_screened(tmp_path, monkeypatch, rows_held):
    monkeypatch.setattr(lateness, "_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(lateness, "_ROWS_KEPT_IN_MEMORY", rows_held)
    late_s = np.random.default_rng(0).exponential(80, (5, 2880)).round(3)
    project = make_project(tmp_path)
    deliver(project, *(meter(f"m{i}", row) for i, row in enumerate(late_s)), build=False)
    row = measured(project).row()
    expected = np.quantile(late_s, [0.5, 0.99, 0.999], method="inverted_cdf").tolist()
    assert [row["p50_s"], row["p99_s"], row["p999_s"]] == expected
    assert (row["late_points"], row["status"]) == ((late_s > 300).sum(), "late")


def test_the_last_day_holds_only_the_readings_taken_in_it(tmp_path):
    project = make_project(tmp_path, clock=Clock("2026-01-07 00:30"))
    deliver(project, meter("m", np.where(TIMES < START + DAY + 30 * MINUTE, 200, 5)), build=False)
    profile = measured(project, lateness.last_day(project)).profile
    assert (profile.count, profile.p999_s) == (1410, 5)


def test_imports_and_wrong_clocks_are_named_and_leave_the_advice_alone(tmp_path):
    project = make_project(tmp_path)
    late_s = np.where(TIMES < START + DAY, (START + DAY - TIMES) / SECOND, 10)
    deliver(project, *(meter(f"m{i}", late_s) for i in range(6)), meter("slow", 3600), meter("fast", -500), build=False)
    finding = measured(project)
    assert (finding.profile.p999_s, finding.profile.recommended) == (10, 60 * SECOND)
    assert "one-off import at 2026-01-06 00:00" in finding.notes[0]
    assert finding.notes[1].endswith("wrong: fast, slow")


def test_ingest_ts_in_milliseconds_gives_no_advice(tmp_path):
    project = make_project(tmp_path)
    deliver(project, readings(TIMES, "m", supply_temp_c=70, ingest_ts=TIMES / 1e6), build=False)
    assert measured(project).status == "no data"
    assert "in Unix seconds" in measured(project).notes[0]


@pytest.mark.parametrize(("keeps", "warned"), [(HOUR, True), (DAY, False), (None, False)])
def test_a_short_retention_is_flagged(tmp_path, keeps, warned):
    project = make_project(tmp_path, HEAT + TableSource.CONFIG, clock=Clock("2026-01-05 06:00"))
    source = TableSource(project, meter("m", 10))
    build_all(project)
    source.keeps = keeps
    assert any("retention (1h) is too short" in note for note in measured(project).notes) == warned


def test_a_fix_that_is_half_an_hour_late_still_reaches_its_window(tmp_path):
    project = make_farm(tmp_path, "2026-01-05 00:00", ('fn = "last"', 'fn = "count"'))
    raw, windows = project.graph.assets("gps_position")

    for _ in range(16):
        project.clock.now += 15 * MINUTE
        sweep(raw, project.lifetime())
        build_all(project, patient=True)
    span = Span(START, START + 3 * HOUR)
    fixes = raw.source.read(span)
    assert (values(fixes, "ingest_ts") - values(fixes, "time") / SECOND).max() > 30 * 60
    counted = values(project.store.read(project.store.partitions(windows.name, span)), "lat")
    assert counted.sum() == np.isfinite(values(fixes, "lat")).sum()
