"""The definitions on a real instance, with ticks made by hand under a clock that the tests move."""

from datetime import UTC, datetime
from unittest.mock import patch

import dagster as dg
import numpy as np
import pyarrow as pa

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import RUNS_KEPT, forget_old_runs
from heat_rollups.defs.automation.upkeep import tell_dagster
from heat_rollups.defs.backfill import backfill
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.housekeeping import Patrol
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.defs.ticking import FIRST, LAST, Automation, pulled
from heat_rollups_tests.fleets import records, steady
from heat_rollups_tests.projects import Clock, TableSource, at, build_all, deliver, make_project, readings

START = at("2026-01-05")


def test_the_heat_template_has_this_graph_and_everything_is_on(tmp_path, instance):
    write_project(tmp_path, timezone="Europe/Copenhagen", start=datetime(2025, 10, 1).date(), simulated=True)
    defs = build_definitions(Pipeline.open(tmp_path))
    dg.Definitions.validate_loadable(defs)
    graph, repository = defs.resolve_asset_graph(), defs.get_repository_def()

    parents = {
        key.to_user_string(): {p.to_user_string() for p in graph.get(key).parent_keys}
        for key in graph.get_all_asset_keys()
    }
    assert parents["substation_raw"] == set()
    assert (parents["substation_hourly"], parents["substation_daily"]) == ({"substation_raw"}, {"substation_hourly"})
    crons = {
        schedule.name: (schedule.cron_schedule, schedule.execution_timezone) for schedule in repository.schedule_defs
    }
    assert crons["substation_hourly_schedule"] == ("5 * * * *", "Europe/Copenhagen")
    assert crons["substation_daily_schedule"] == ("45 0 * * *", "Europe/Copenhagen")
    described = [*repository.schedule_defs, *repository.sensor_defs, *repository.get_all_jobs(), *graph.asset_nodes]
    assert [each.name for each in described if not each.description] == ["__ASSET_JOB"]
    assert {each.default_status.value for each in (*repository.schedule_defs, *repository.sensor_defs)} == {"RUNNING"}


def test_the_repeated_autumn_hour_has_two_partitions(tmp_path):
    project = make_project(tmp_path, timezone="Europe/Copenhagen", start="2025-10-26")
    keys, hourly = Partitions(project), project.graph.steps["substation_hourly"]
    for hour in range(25):
        span = Span(project.start() + hour * HOUR, project.start() + (hour + 1) * HOUR)
        assert keys.span_of_run(hourly, keys.tags(hourly, span)) == span


def test_the_schedule_builds_an_hour_with_its_figures_and_the_sensor_does_not_run_ahead(tmp_path, instance):
    project, _, automation = pulled(tmp_path, instance, "2026-01-05T01:04")
    assert automation.ranges("substation_raw_repair") == []

    project.clock.now += MINUTE
    [request] = automation.tick("substation_hourly_schedule", project.clock()).run_requests
    result = automation.run("substation_hourly_job", partition_key=request.partition_key, tags=request.tags)
    [built] = result.asset_materializations_for_node("substation_hourly")
    figures = {name: value.value for name, value in built.metadata.items()}
    assert built.partition == "2026-01-05-00:00"
    assert figures.items() >= {"readings": 4, "meters": 1, "energy_kWh": 10, "coverage": 1, "meter_events": 0}.items()

    project.clock.now += 10 * MINUTE
    assert automation.ranges("substation_raw_repair") == automation.ranges("substation_hourly_repair") == []


def test_a_day_that_waits_is_a_skipped_tick_and_follows_its_hour_at_once(tmp_path, instance):
    project, source, automation = pulled(tmp_path, instance, "2026-01-06T00:45")
    source.broken = Span(START + 13 * HOUR, START + 14 * HOUR)
    assert automation.repair("substation_raw_repair") == [False]
    assert automation.ranges("substation_raw_repair") == [("2026-01-05-14:00", "2026-01-05-23:00")]  # backs off
    assert automation.repair("substation_raw_repair") == [True]
    assert automation.repair("substation_hourly_repair") == [True, True]
    assert len(automation.green("substation_raw")) == len(automation.green("substation_hourly")) == 23

    tick = automation.tick("substation_daily_schedule", project.clock())
    assert (tick.run_requests, "2026-01-05 13:00" in tick.skip_message) == ([], True)
    by_hand = automation.run("daily_of_substation", partition_key="2026-01-05")
    assert (
        "2026-01-05 13:00 (missing)"
        in by_hand.get_step_failure_events()[0].step_failure_data.user_failure_data.description
    )

    source.broken = None
    project.clock.now += 5 * MINUTE
    assert automation.ranges("substation_late_hourly_completion") == []
    for sensor in ("substation_raw_repair", "substation_hourly_repair", "substation_late_hourly_completion"):
        assert automation.repair(sensor) == [True]
    assert [(row["energy_sum"], row["final"]) for row in records(project, "daily")] == [(240, True)]


def test_after_72_hours_down_one_range_run_a_tier_catches_up(tmp_path, instance):
    project, _, automation = pulled(tmp_path, instance, "2026-01-06T01:10")
    build_all(project, patient=True)
    project.clock.now += 72 * HOUR

    assert automation.ranges("substation_raw_repair") == [("2026-01-06-01:00", "2026-01-09-00:00")]
    for sensor in ("substation_raw_repair", "substation_hourly_repair", "substation_late_hourly_completion"):
        assert (automation.repair(sensor), automation.ranges(sensor)) == ([True], [])
    assert [row["energy_sum"] for row in records(project, "daily")] == [240] * 4


def test_a_tick_notices_a_late_reading_and_skips_work_in_flight(tmp_path, instance):
    project, source, automation = pulled(tmp_path, instance, "2026-01-05T06:10")
    build_all(project, patient=True)
    source.table = pa.concat_tables([source.table, steady([4.5], "late")])
    [request] = automation.sense("substation_raw_repair").run_requests
    assert (request.tags[FIRST], request.tags[LAST]) == ("2026-01-05-04:00", "2026-01-05-04:00")

    job = automation.defs.resolve_job_def("raw_of_substation")
    instance.create_run_for_job(job, tags=request.tags, status=dg.DagsterRunStatus.STARTED)
    assert automation.ranges("substation_raw_repair") == []


def test_late_points_of_yesterday_are_noticed_within_ten_minutes_and_each_page_and_run_says_so(tmp_path, instance):
    project, source, automation = pulled(tmp_path, instance, "2026-01-06T23:10")
    build_all(project, patient=True)
    late = readings(START + 7 * HOUR + SECOND * np.arange(10, 3600, 20), "a", energy_kwh=np.nan, supply_temp_c=70)
    source.table, patrol = pa.concat_tables([source.table, late]), Patrol(project.graph.steps["substation_raw"])
    with patch.object(source, "fingerprints", wraps=source.fingerprints) as asked:
        for _ in range(20):
            project.clock.now += 30 * SECOND
            patrol.look()
    assert sum(call.args[0].end - call.args[0].start for call in asked.mock_calls) <= (20 * 3 + 48) * HOUR

    for sensor in ("substation_raw_repair", "substation_hourly_repair", "substation_late_hourly_completion"):
        assert automation.repair(sensor) == [True]
    why = "180 late readings for 1 meter"
    assert [run.tags["why"] for run in instance.get_runs()] == [why] * 3
    assert instance.get_runs()[-1].tags["hours"] == "2026-01-05 07:00"
    for asset, key in (("raw", "2026-01-05-07:00"), ("hourly", "2026-01-05-07:00"), ("daily", "2026-01-05")):
        assert automation.page(f"substation_{asset}", key)["changed_by"] == why


def test_a_range_with_one_waiting_day_builds_the_others_and_fails(tmp_path, instance):
    project, _, _ = pulled(tmp_path, instance, "2026-01-07T12:10")
    build_all(project)
    project.clock.now += DAY
    automation = Automation(project, instance)
    assert not automation.run("daily_of_substation", tags={FIRST: "2026-01-05", LAST: "2026-01-07"}).success
    assert automation.green("substation_daily") == ["2026-01-05", "2026-01-06"]


def test_old_runs_are_forgotten_and_their_partitions_stay_green(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path, timezone="UTC")
    project = Pipeline.open(tmp_path)
    deliver(project, steady(range(24)))
    assert backfill(project, Span(START, START + DAY)) == {}

    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        keys, automation = Partitions(project), Automation(project, instance)
        assert (tell_dagster(instance, keys), forget_old_runs(instance, keys)) == (0, 0)
        instance.delete_run(instance.get_run_ids()[0])  # as the UI does
        project.clock = Clock((datetime.now(UTC) + RUNS_KEPT * 1.01).isoformat())
        assert forget_old_runs(instance, keys) == len(project.graph.assets()) - 2, "the month had no run"
        while tell_dagster(instance, keys):
            pass
        assert [run.job_name for run in instance.get_runs()] == ["check_substation_daily"]
        assert (forget_old_runs(instance, keys), tell_dagster(instance, keys)) == (1, 0)
        assert len(automation.green("substation_hourly")) == 24
    assert list(tmp_path.glob(".dagster/**/*-*-*.db*")) == []


def test_soil_windows_come_after_90_seconds_while_gps_waits_14_minutes(tmp_path, instance):
    write_project(tmp_path, timezone="UTC", template="farm", start=datetime(2026, 1, 5).date(), simulated=True)
    project = Pipeline.open(tmp_path, Clock("2026-01-05"))
    minutes = START + MINUTE * np.arange(120)
    TableSource(project, readings(minutes, "p", moisture=30), "soil_moisture")
    fixes = readings(minutes, "t", lat=np.arange(120), lon=np.arange(120))
    trackers = TableSource(project, fixes.filter(np.arange(120) != 14), "gps_position")
    automation = Automation(project, instance)

    def refresh(measurement, minute):
        project.clock.now = START + minute * MINUTE
        [request] = automation.tick(f"{measurement}_open_hour_schedule", project.clock()).run_requests
        project.clock.now = max(int(value) for value in request.tags.values() if value.isdigit())
        assert automation.run(f"{measurement}_open_hour_job", tags=request.tags).success
        return (project.clock() - START) // SECOND, len(records(project, measurement))

    crons = {
        name: automation.defs.resolve_schedule_def(f"{name}_open_hour_schedule").cron_schedule
        for name in project.config.measurements
    }
    assert crons == {"soil_moisture": "6,11,16,21,26,31,36,41,46,51,56 * * * *", "gps_position": "29,44,59 * * * *"}
    assert refresh("soil_moisture", 16) == (15 * 60 + 90, 15)
    for second, windows in ((20 * 60 + 89, 15), (20 * 60 + 90, 20)):
        project.clock.now = START + second * SECOND
        build_all(project, patient=True)
        assert (len(records(project, "soil_moisture")), records(project, "gps_position")) == (windows, [])
    assert refresh("gps_position", 29) == (29 * 60, 3)
    assert records(project, "gps_position")[2]["lat"] == 13

    trackers.table = fixes  # the fix of 00:14 comes 40 minutes late
    assert refresh("gps_position", 59) == (59 * 60, 9)
    assert records(project, "gps_position")[2]["lat"] == 14
    assert tell_dagster(instance, Partitions(project)) == 0
    assert automation.green("gps_position_windows") == []


def test_ten_years_stay_under_dagsters_advised_partition_count(tmp_path, instance):
    write_project(tmp_path, timezone="Europe/Copenhagen", template="farm", start=datetime(2016, 1, 1).date())
    graph = build_definitions(Pipeline.open(tmp_path)).resolve_asset_graph()
    partitions = graph.get(dg.AssetKey("soil_moisture_windows")).partitions_def
    with dg.partition_loading_context(effective_dt=datetime(2026, 1, 1, tzinfo=UTC)):
        assert 87_000 < partitions.get_num_partitions() < 100_000
