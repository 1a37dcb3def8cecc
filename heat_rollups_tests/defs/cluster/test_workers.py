"""Runs on Celery workers, with Dagster's storage and the manifest on PostgreSQL."""

import shutil
import socket
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import psutil
import pytest
import requests

from heat_rollups.defs.assets import runs
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.engine.failures import failing
from heat_rollups.store.manifest import partitions
from heat_rollups_tests.defs.cluster.clusters import child, make_cluster, workers
from heat_rollups_tests.defs.cluster.servers import SECRET, require_module, run_redis
from heat_rollups_tests.fleets import records, tiers
from heat_rollups_tests.projects import HEAT, command, make_project
from heat_rollups_tests.serving import free_port, serving, wait_for

require_module("dagster_celery")

TODAY = datetime.now(UTC).date()
SIMULATED = HEAT + 'source = { type = "simulator", meters = 40, every = "10m" }\n'
# A run is two days of hours instead of a month, so that a few days make several.
SHORT_RUNS = """
from heat_rollups.cli import main
from heat_rollups.defs.assets.partitions import PARTITIONS_PER_RUN
PARTITIONS_PER_RUN["hour"] = 48
main()
"""


@pytest.fixture(autouse=True)
def keep_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def backfilling(folder, first, last):
    return child(folder, "backfill", "-c", SHORT_RUNS, "backfill", "--from", str(first), "--to", str(last))


def takers(instance, run):
    """The process ids of the workers that began the run's steps, in order."""
    events = (entry.get_dagster_event() for entry in instance.all_logs(run.run_id, dg.DagsterEventType.ENGINE_EVENT))
    names = (event.engine_event_data.metadata.get("Celery worker") for event in events)
    return [int(name.value.partition("@")[0]) for name in names if name]


@contextmanager
def holding_up(postgres, database, project, days):
    """A transaction that, until it ends, holds up the commit of these days' first raw hours."""
    project.store.revision()  # makes the tables
    with closing(postgres.connect(database.rpartition("/")[2])) as connection:
        insert = f"INSERT INTO {partitions.name} (step, start) VALUES ('substation_raw', %s)"
        connection.cursor().executemany(insert, [[project.calendar.midnight(day)] for day in days])
        yield connection


def waiting(connection):
    """How many commits are held up."""
    cursor = connection.cursor()
    cursor.execute("SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted")
    return cursor.fetchone()[0]


def assert_no_secret(postgres, database, processes, texts):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            texts = [*texts, " ".join(process.cmdline())]
    with closing(postgres.connect(database.rpartition("/")[2])) as connection:
        cursor = connection.cursor()
        cursor.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        for (table,) in cursor.fetchall():
            cursor.execute(f"SELECT t::text FROM {table} t")
            texts = [*texts, str(cursor.fetchall())]
    assert [text[:200] for text in texts if SECRET in text] == []


def test_a_backfill_over_two_workers_outlives_one_and_gives_the_rows_of_one_machine(
    tmp_path, postgres, database, broker
):
    first = TODAY - timedelta(days=8)
    last = first + timedelta(days=5)
    project = make_cluster(tmp_path / "cluster", SIMULATED, start=first, clock=time.time_ns)
    with (
        workers(project.root, 2) as (victim, survivor),
        open_instance(project) as instance,
        holding_up(postgres, database, project, [first, first + timedelta(days=2)]) as blocker,
    ):
        with backfilling(project.root, first, last) as backfill:
            wait_for(lambda: waiting(blocker) == 2 or backfill.process.poll() is not None, "both workers to commit")
            processes = [*victim.family(), *survivor.family(), *backfill.family()]
            assert_no_secret(postgres, database, processes, [])
            victim.kill()
            blocker.rollback()
            assert backfill.process.wait(600) == 0, backfill.log()

        # The days may happen to end a month, which has a run of its own.
        finished = [run for run in instance.get_runs() if run.job_name != "monthly_of_substation"]
        assert [run.status for run in finished] == [dg.DagsterRunStatus.SUCCESS] * 7
        alone, taken_over = [survivor.process.pid], [victim.process.pid, survivor.process.pid]
        assert sorted((takers(instance, run) for run in finished), key=len) == [alone] * 6 + [taken_over]
        assert len(instance.get_materialized_partitions(dg.AssetKey("substation_hourly"))) == 6 * 24
        assert_no_secret(postgres, database, [], [victim.log(), survivor.log(), backfill.log()])
        survivor.process.terminate()
        assert survivor.process.wait(60) == 0

    single = make_project(tmp_path / "single", SIMULATED, start=first, clock=time.time_ns)
    shutil.copy(Path(__file__).parents[3] / "dagster.yaml", single.root)
    command(single.root, "backfill", "--from", first, "--to", last)
    assert len(records(project, "daily")) > 200
    assert tiers(project) == tiers(single)


def test_serve_builds_on_a_worker_with_its_files_on_s3_across_a_restart_of_redis(
    tmp_path, monkeypatch, postgres, database, bucket
):
    start = datetime.combine(TODAY - timedelta(days=2), datetime.min.time(), UTC)
    project = make_cluster(tmp_path / "server", place=bucket, start=start.date(), clock=time.time_ns)
    # The worker's copy of the project is elsewhere, and has an inbox of its own.
    elsewhere = shutil.copytree(project.root, tmp_path / "worker")
    rows = (f"{(start + timedelta(hours=hour)).isoformat()},a,{1000 + 10 * hour},70\n" for hour in range(25))
    (project.root / "inbox" / "day.csv").write_text("time,substation_id,energy_kwh,supply_temp_c\n" + "".join(rows))
    port = free_port()
    monkeypatch.setenv("HEAT_BROKER", url := f"redis://:{SECRET}@127.0.0.1:{port}/0")

    def runs_of(job):
        return instance.get_runs(dg.RunsFilter(job_name=job))

    with open_instance(project) as instance, serving(project.root) as server:
        with run_redis(tmp_path, port), require_module("redis").from_url(url) as redis:
            wait_for(lambda: runs_of("hourly_of_substation") and redis.llen("heat_rollups"), "a queued step")
        with run_redis(tmp_path, port), workers(elsewhere, 1) as [worker]:
            wait_for(lambda: instance.get_materialized_partitions(dg.AssetKey("substation_daily")), "the day")
            assert [row["energy_sum"] for row in records(project, "daily")] == [240]
            assert [takers(instance, run) for run in runs_of("inbox_job")] == [[]]
            assert [worker.process.pid] in [takers(instance, run) for run in runs_of("hourly_of_substation")]

            shown = requests.post(f"{server.url}/graphql", json={"query": "{ instance { info } }"}, timeout=120).text
            assert "run_coordinator" in shown
            texts = [shown, worker.log(), server.log()]
            assert_no_secret(postgres, database, [*server.family(), *worker.family()], texts)


def test_a_backfill_needs_a_worker_and_one_with_other_settings_builds_nothing(tmp_path, database, broker):
    day = TODAY - timedelta(days=2)
    project = make_cluster(tmp_path / "server", SIMULATED, tmp_path / "share", start=day, clock=time.time_ns)
    make_cluster(tmp_path / "worker", SIMULATED.replace("200", "80"), tmp_path / "share", start=day)
    backfill = (project.root, "backfill", "--from", day, "--to", day)
    assert "start one with `heat-rollups worker`" in command(*backfill, check=False).stderr
    with workers(tmp_path / "worker", 1):
        refused = command(*backfill, check=False)
    assert refused.returncode == 1 and "heat_rollups.toml is not as on the run's machine" in refused.stderr
    assert project.store.step_names() == []
    assert [failure.tries for failure in failing(project.graph.steps["substation_raw"])] == [1]


def test_a_worker_outlives_redis_and_a_step_that_keeps_dying_fails_its_run(tmp_path, monkeypatch, postgres, database):
    day, port = TODAY - timedelta(days=2), free_port()
    project = make_cluster(tmp_path, SIMULATED, start=day, clock=time.time_ns)
    with ExitStack() as stack:
        with run_redis(tmp_path, port) as url:
            monkeypatch.setenv("HEAT_BROKER", url)
            [worker] = stack.enter_context(workers(tmp_path, 1))
        stack.enter_context(run_redis(tmp_path, port))
        instance = stack.enter_context(open_instance(project))
        blocker = stack.enter_context(holding_up(postgres, database, project, [day]))
        backfill = stack.enter_context(backfilling(tmp_path, day, day))
        for tries in (1, 2, 3):
            wait_for(lambda: waiting(blocker) or backfill.process.poll() is not None, "the step to commit")
            assert [len(takers(instance, run)) for run in instance.get_runs()] == [tries], backfill.log()
            for step_process in worker.family()[1:]:
                step_process.kill()
            wait_for(lambda: not waiting(blocker), "PostgreSQL to notice")
        assert backfill.process.wait(240) == 1
        assert "substation_raw: its worker was lost 3 times" in backfill.log()
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.FAILURE]
    assert [failure.tries for failure in failing(project.graph.steps["substation_raw"])] == [1]


def test_a_run_that_another_machine_has_fallen_silent_on_is_failed(tmp_path, monkeypatch, database):
    project = make_cluster(tmp_path)
    with open_instance(project) as instance:
        tags = {runs.HOST_TAG: f"not-{socket.gethostname()}"} | runs.sign_of_life()
        tags |= runs.project_tag(Partitions(project))
        instance.add_run(dg.DagsterRun("a_job", tags=tags, status=dg.DagsterRunStatus.STARTED))
        assert runs.fail_dead_runs(instance, Partitions(project)) == 0
        monkeypatch.setattr(runs, "_LONGEST_SILENCE_S", 0)
        assert runs.fail_dead_runs(instance, Partitions(project)) == 1
        assert runs.unfinished_runs(instance) == []
