"""Metrics as Dagster assets, and published to a real InfluxDB."""

import shutil
from importlib.resources import files

import dagster as dg
import pytest

from heat_rollups.core.time.spans import DAY, MINUTE, Span
from heat_rollups.defs.backfill import backfill
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.operate.status import standing
from heat_rollups_tests.defs.automation.test_automation import Automation
from heat_rollups_tests.pipeline.steps.metrics.helping import START, TOTAL, noons, project_with, series
from heat_rollups_tests.projects import Clock, deliver

BROKEN = """
@metric(of="substation.daily")
def broken(rows):
    return 1 / 0
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a backfill changes it
    shutil.copy(files("heat_rollups") / "templates" / "dagster.yaml", tmp_path)
    return tmp_path


def test_the_sensor_waits_for_the_offset_and_repairs_forward_in_one_run(folder):
    project = project_with(folder, TOTAL, clock=Clock("2026-01-09T00:40"))
    tiers = [step for step in project.graph.assets() if step.name != "total"]
    deliver(project, noons("a", range(4)), build=False)
    catch_up(tiers)
    with open_instance(project) as instance:
        automation = Automation(project, instance)
        assert automation.ranges("total_repair") == [("2026-01-05", "2026-01-07")]
        assert automation.repair("total_repair") == [True]
        project.clock.now += 5 * MINUTE
        assert automation.ranges("total_repair") == [("2026-01-08", "2026-01-08")]
        assert automation.repair("total_repair") == [True]

        deliver(project, noons("b", [1]), build=False)
        catch_up(tiers)
        assert automation.ranges("total_repair") == [("2026-01-06", "2026-01-06")]
        assert automation.repair("total_repair") == [True]
        assert automation.ranges("total_repair") == []
    assert series(project, "total", "b") == [1, 1, 1]


def test_a_backfill_builds_and_publishes_metrics_past_a_broken_one(folder, influx):
    bucket = influx.bucket("metrics")
    tables = f'{TOTAL}publish = {{ bucket = "{bucket}", measurement = "total" }}\n{influx.settings()}'
    code = f"""{BROKEN}
@metric(of="substation.raw", per="day", publish={{"bucket": "{bucket}", "measurement": "warmth"}})
def warmth(rows):
    peaks = rows.groupby("substation_id").agg(peak=("supply_temp_c", "max"))
    return peaks.assign(hot=peaks["peak"] > 75, word="so far")
"""
    (folder / "metrics").mkdir()
    (folder / "metrics" / "draft.py").write_text("def (")
    project = project_with(folder, tables, code)
    deliver(project, noons("a", [0, 1], [70, 80]), build=False)

    errors = backfill(project, Span(START, START + 2 * DAY))
    assert errors.keys() == {"broken", "faulty_metrics_draft_py"}
    assert "metrics.py, line 4: ZeroDivisionError" in errors["broken"]
    assert "line 4: ZeroDivisionError" in standing(project.graph.steps["broken"]).findings[0].why
    with open_instance(project) as instance:
        for name in ("total", "total_published", "warmth", "warmth_published"):
            assert instance.get_materialized_partitions(dg.AssetKey(name)) == {"2026-01-05", "2026-01-06"}
    assert influx.points(bucket, "warmth") == [
        {"substation_id": "a", "time": START, "peak": 70, "hot": False, "word": "so far"},
        {"substation_id": "a", "time": START + DAY, "peak": 80, "hot": True, "word": "so far"},
    ]

    deliver(project, noons("b", [0]), build=False)
    catch_up(project.graph.assets())
    totals = [(point["substation_id"], point["value"]) for point in influx.points(bucket, "total")]
    assert totals == [("a", 1), ("a", 2), ("b", 1), ("b", 1)]
