"""In an instance that is shared with other code and with another project."""

from datetime import UTC, datetime

import dagster as dg
import pytest

from heat_rollups.core.time.spans import MINUTE
from heat_rollups.defs.assets import runs
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.pipeline.engine.alerts import open_incidents
from heat_rollups_tests.defs.ticking import Automation
from heat_rollups_tests.fleets import steady
from heat_rollups_tests.projects import Clock, deliver, make_project


@dg.asset(check_specs=[dg.AssetCheckSpec("balanced", asset="ledger")])
def ledger() -> dg.MaterializeResult:
    return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=False)])


@dg.job(name="inbox_job")
def their_job():
    pass


@pytest.fixture
def north(tmp_path, instance):
    return Automation(make_project(tmp_path / "north"), instance, "north")


@pytest.fixture
def south(tmp_path, instance):
    return Automation(make_project(tmp_path / "south"), instance, "south")


def add_runs(instance, north, south, status):
    """North's own two, and the others."""
    jobs = [north.defs.resolve_job_def("north_inbox_job"), south.defs.resolve_job_def("south_inbox_job"), their_job]
    own, *others = [instance.create_run_for_job(job, tags=job.run_tags, status=status).run_id for job in jobs]
    ours = dg.AssetKey("north_substation_daily")
    from_its_page, *mixed = [
        instance.add_run(dg.DagsterRun("__ASSET_JOB", asset_selection=frozenset(assets), status=status)).run_id
        for assets in ([ours], [ours, ledger.key], [ledger.key])
    ]
    return {own, from_its_page}, {*others, *mixed}


def test_only_the_projects_old_runs_are_deleted(instance, north, south, monkeypatch):
    monkeypatch.setattr(runs, "_RUNS_PER_PAGE", 2)
    _, others = add_runs(instance, north, south, dg.DagsterRunStatus.SUCCESS)
    north.project.clock = Clock((datetime.now(UTC) + runs.RUNS_KEPT * 2).isoformat())
    assert runs.forget_old_runs(instance, Partitions(north.project, "north")) == 2
    assert set(instance.get_run_ids()) == others


def test_only_the_projects_dead_runs_are_failed(instance, north, south):
    own, others = add_runs(instance, north, south, dg.DagsterRunStatus.STARTED)
    runs.fail_dead_runs(instance, Partitions(north.project, "north"), restarted=True)
    assert {run.run_id for run in runs.unfinished_runs(instance)} == others
    assert {instance.get_run_by_id(run_id).status for run_id in own} == {dg.DagsterRunStatus.FAILURE}


def test_runs_of_another_launcher_are_left_to_dagster(north, south):
    launcher = {"module": "dagster._core.test_utils", "class": "MockedRunLauncher"}
    with dg.instance_for_test({"run_launcher": launcher, "telemetry": {"enabled": False}}) as instance:
        add_runs(instance, north, south, dg.DagsterRunStatus.STARTED)
        assert runs.fail_dead_runs(instance, Partitions(north.project, "north"), restarted=True) == 0


def test_only_the_projects_failures_are_incidents(instance, north, south):
    north.defs = dg.Definitions.merge(north.defs, south.defs, dg.Definitions([ledger]))
    dg.materialize([ledger], instance=instance)
    for job in (
        north.defs.resolve_job_def("north_inbox_job"),
        south.defs.resolve_job_def("south_inbox_job"),
        their_job,
    ):
        instance.report_run_failed(instance.create_run_for_job(job, tags=job.run_tags))
    north.sense("north_partition_status")
    north.sense("north_problems")
    assert list(open_incidents(north.project)) == ["run/inbox_job"]


def test_two_projects_each_report_their_partitions_once(north, south):
    for site in (north, south):
        deliver(site.project, steady(range(3)), close_day=False)
    for reported in (4, 0):
        for site, prefix in ((north, "north"), (south, "south")):
            assert site.sense(f"{prefix}_partition_status").skip_message == f"Reported {reported} partitions."


def test_definitions_that_nobody_reloads_are_an_incident(tmp_path, instance):
    site = Automation(make_project(tmp_path, start=None), instance)
    deliver(site.project, steady(range(3)), close_day=False)
    site.sense("problems")
    assert not open_incidents(site.project)
    site.project.clock.now += 5 * MINUTE
    site.sense("problems")
    assert list(open_incidents(site.project)) == ["definitions/first_day"]
    Automation(site.project, instance, cursors=site.cursors).sense("problems")
    assert not open_incidents(site.project)
