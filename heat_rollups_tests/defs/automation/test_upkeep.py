"""Whatever a person does in the UI, it comes back to what is stored."""

from contextlib import suppress
from unittest.mock import patch

import dagster as dg
import numpy as np
import pytest
from dagster._core.events import StepMaterializationData

from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.pipeline.engine.alerts import open_incidents
from heat_rollups_tests.defs.ticking import FIRST, LAST, Automation, pulled
from heat_rollups_tests.fleets import records, steady
from heat_rollups_tests.ingesting import HEADER, rows, run_ingest
from heat_rollups_tests.projects import HEAT, Clock, at, build_all, deliver, make_project, readings

DAY = "2026-01-05"
HOURLY = "substation_hourly"


def hours(first, last):
    return {FIRST: f"{DAY}-{first:02}:00", LAST: f"{DAY}-{last:02}:00"}


def with_files(folder, instance, hour_count, body=HEAT):
    project = make_project(folder, body, clock=Clock("2026-01-07"))
    if hour_count:
        deliver(project, steady(range(hour_count + 1)), close_day=False)
    return Automation(project, instance)


def test_a_range_past_the_files_rebuilds_the_hours_that_have_data_and_alerts_nobody(tmp_path, instance):
    before = records(with_files(tmp_path, instance, 4).project, "hourly")
    site = with_files(tmp_path, instance, 0, HEAT.replace("[1, 200]", "[1, 2]"))
    result = site.run("substation_hourly_job", tags=hours(0, 6))
    assert result.success and site.colours(HOURLY) == site.colours("substation_raw") == {"MATERIALIZED": 4}
    assert f"The readings end at {DAY} 04:00" in instance.get_run_by_id(result.run_id).tags["why"]
    assert [[row["sample_count"] for row in rows[:4]] for rows in (before, records(site.project, "hourly"))] == [
        [1] * 4,
        [0] * 4,
    ]
    assert site.run("daily_of_substation", partition_key=DAY).success
    site.sense("problems")
    assert not [incident for incident in open_incidents(site.project) if incident.startswith("run/")]


@pytest.mark.parametrize("count", [2, 3, 4, 25])
def test_under_serve_the_partitions_end_with_the_files(tmp_path, count):
    project = make_project(tmp_path, timezone="Europe/Copenhagen", start="2025-10-26")

    def counts():
        return [len(each.get_partition_keys()) for each in Partitions(project, reloaded=True).by_grain.values()]

    assert counts() == [0, 0, 0]
    deliver(project, readings(project.start() + HOUR * np.arange(count + 1), "a", energy_kwh=1), close_day=False)
    assert counts() == [count, count // 25, 0]


def test_good_hours_are_green_again_after_a_killed_re_run(tmp_path, instance):
    site = with_files(tmp_path, instance, 4)
    site.sense("partition_status")
    run = instance.create_run_for_job(site.defs.resolve_job_def("hourly_of_substation"), tags=hours(1, 2))
    # It was killed after an event had reached its own file, and before that reached the index.
    reported = dg.AssetMaterialization(HOURLY, partition=f"{DAY}-01:00")
    with patch.object(instance.event_log_storage, "index_transaction", side_effect=SystemExit), suppress(SystemExit):
        data = StepMaterializationData(reported)
        instance.report_dagster_event(
            dg.DagsterEvent("ASSET_MATERIALIZATION", "", event_specific_data=data), run.run_id
        )
    instance.report_run_failed(run)
    assert site.colours(HOURLY) == {"MATERIALIZED": 2, "FAILED": 2}
    assert site.sense("partition_status").skip_message == "Reported 2 partitions."
    assert site.colours(HOURLY) == {"MATERIALIZED": 4}
    site.sense("problems")
    assert not open_incidents(site.project)


def test_a_run_that_dies_is_not_tried_again_at_once_unless_dagster_was_stopped(tmp_path, instance):
    project, _, site = pulled(tmp_path, instance, f"{DAY}T03:10")
    for is_restarted in (True, False):
        job = site.defs.resolve_job_def("raw_of_substation")
        instance.report_run_failed(instance.create_run_for_job(job, tags=hours(0, 2)), "Its process is gone.")
        site = Automation(project, instance, cursors=site.cursors) if is_restarted else site
        site.sense("partition_status")
        assert bool(site.ranges("substation_raw_repair")) == is_restarted
    site.sense("problems")
    assert "Its process is gone." in open_incidents(project)["run/substation_raw"]["text"]


def test_an_hour_whose_source_fails_stays_red_until_it_is_mended(tmp_path, instance):
    project, source, site = pulled(tmp_path, instance, f"{DAY}T03:10")
    build_all(project, patient=True)
    source.broken = Span(at(DAY), at(DAY) + HOUR)
    assert not site.run("raw_of_substation", tags=hours(0, 0)).success
    site.sense("partition_status")
    assert site.colours("substation_raw") == {"MATERIALIZED": 2, "FAILED": 1}
    source.broken = None
    build_all(project)
    site.sense("partition_status")
    assert site.colours("substation_raw") == {"MATERIALIZED": 3}


@pytest.mark.parametrize("run_meanwhile", [False, True])
def test_wiped_materializations_come_back(tmp_path, instance, run_meanwhile):
    site = with_files(tmp_path, instance, 4)
    site.sense("partition_status")
    instance.wipe_assets([dg.AssetKey(HOURLY)])
    if run_meanwhile:
        site.run("hourly_of_substation", tags=hours(0, 0))
    ticks = [site.sense("partition_status").skip_message for _ in range(3)]
    assert (site.colours(HOURLY), ticks[-1]) == ({"MATERIALIZED": 4}, "Reported 0 partitions.")


def test_partitions_that_an_undo_withdraws_do_not_stay_green(tmp_path, instance):
    project = make_project(tmp_path, clock=Clock("2026-01-09"))
    run_ingest(project, "first.csv", first=HEADER + rows(range(24)))
    run_ingest(project, "second.csv", second=HEADER + rows(range(24, 48)))
    site, assets = Automation(project, instance), ("substation_raw", HOURLY, "substation_daily")
    site.sense("partition_status")
    assert [len(site.green(asset)) for asset in assets] == [48, 48, 2]
    run_ingest(project, "--undo", "second.csv")
    ticks = [site.sense("partition_status").skip_message for _ in range(3)]
    assert [site.colours(asset) for asset in assets] == [{"MATERIALIZED": count} for count in (24, 24, 1)]
    assert ticks[-1] == "Reported 0 partitions."


def test_a_day_says_that_its_hours_are_outdated_for_as_long_as_they_are(tmp_path, instance):
    with_files(tmp_path, instance, 24)
    site = with_files(tmp_path, instance, 0, HEAT.replace("[1, 200]", "[1, 2]"))
    [failure] = site.run("daily_of_substation", partition_key=DAY).get_step_failure_events()
    said = failure.step_failure_data.user_failure_data.description
    assert "hours behind these figures are outdated" in said and f"backfill --from {DAY} --to {DAY}" in said
    site.sense("partition_status")
    page = site.page("substation_daily", DAY)
    assert list(page.items())[:2] == [("total", "240 kWh of energy"), ("outdated", said)]

    site = Automation(with_files(tmp_path, instance, 0).project, instance, cursors=site.cursors)
    site.sense("partition_status")
    assert "outdated" not in site.page("substation_daily", DAY)
