"""Two projects in another team's deployment, as docs/existing-dagster.md sets them up."""

import os
import re
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest
import requests

from heat_rollups import dagster_definitions
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.scaffold import read_template, write_project
from heat_rollups_tests.serving import serving, wait_for

EXAMPLE = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/existing-dagster.md").read_text(), re.S)
HUNG = 'defs = dg.Definitions.merge(defs, heat_rollups.dagster_definitions(HERE / "hung", prefix="hung"))'
START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=2)
LAUNCH = """mutation { launchRun(executionParams: {selector: {
  repositoryLocationName: "definitions.py", repositoryName: "__repository__", jobName: "billing"}}) { __typename } }"""


@pytest.mark.parametrize("template", ["heat", "farm"])
def test_every_name_has_the_prefix(tmp_path, template):
    write_project(tmp_path, timezone="UTC", template=template, start=START.date(), simulated=True)
    defs = dg.Definitions.merge(*(dagster_definitions(str(tmp_path), prefix=prefix) for prefix in ("a", "b")))
    dg.Definitions.validate_loadable(defs)
    repository, graph = defs.get_repository_def(), defs.resolve_asset_graph()
    jobs = [job for job in repository.get_all_jobs() if job.name != "__ASSET_JOB"]
    named = [*jobs, *(op for job in jobs for op in job.nodes), *repository.schedule_defs, *repository.sensor_defs]
    names = [each.name for each in named] + [key.path[0] for key in graph.get_all_asset_keys()]
    assert {name[:2] for name in [*names, *graph.all_group_names]} == {"a_", "b_"}


def test_a_prefix_that_dagster_cannot_use_is_refused(tmp_path):
    write_project(tmp_path, timezone="UTC")
    with pytest.raises(UserError, match="only letters, digits and underscores"):
        dagster_definitions(tmp_path, prefix="north-east")


@pytest.fixture
def silent_server():
    """The URL of a server that lets clients connect and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def skip_reasons(instance, sensor):
    states = (state for state in instance.all_instigator_state() if state.instigator_name == sensor)
    ticks = (tick for state in states for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id))
    return " ".join(tick.skip_reason or "" for tick in ticks)


def test_two_projects_build_beside_a_foreign_job_and_a_hung_source(tmp_path, monkeypatch, silent_server):
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path / "hung", timezone="UTC", start=None, influxdb=silent_server)
    for name, pace in (("north", 10), ("south", 1)):
        write_project(tmp_path / name, timezone="UTC", start=START.date())
        rows = (f"{(START + timedelta(hours=hour)).isoformat()},a,{1000 + pace * hour}\n" for hour in range(25))
        (tmp_path / name / "inbox" / "day.csv").write_text("time,substation_id,energy_kwh\n" + "".join(rows))
    (tmp_path / "definitions.py").write_text(EXAMPLE[1] + HUNG)
    (tmp_path / "dagster.yaml").write_text(read_template("dagster.yaml"))
    command = ("dagster", "dev", "-f", "definitions.py", "--host", "127.0.0.1")

    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        # Theirs, and with no process here: it would be failed if it were taken for one of ours.
        elsewhere = instance.add_run(dg.DagsterRun("their_job", status=dg.DagsterRunStatus.STARTING))
        started = dg.DagsterEvent(dg.DagsterEventType.RUN_START.value, "their_job", pid=2**22 + 1)
        instance.report_dagster_event(started, elsewhere.run_id)
        with serving(tmp_path, command, env=os.environ | {"DAGSTER_HOME": str(tmp_path)}) as server:
            assert "Error loading" not in server.log()
            days = [dg.AssetKey(f"{name}_substation_daily") for name in ("north", "south")]
            wait_for(lambda: all(map(instance.get_materialized_partitions, days)), "both days", seconds=400)
            launched = requests.post(f"{server.url}/graphql", json={"query": LAUNCH}, timeout=120).json()
            assert launched == {"data": {"launchRun": {"__typename": "LaunchRunSuccess"}}}
            sold = wait_for(lambda: instance.get_latest_materialization_event(dg.AssetKey("heat_sold")), "their asset")
            assert sold.asset_materialization.metadata["kWh"].value == 240 + 24
            wait_for(lambda: "not answered within" in skip_reasons(instance, "hung_substation_raw_repair"), "a tick")
            assert instance.get_run_by_id(elsewhere.run_id).status == dg.DagsterRunStatus.STARTED
            failed = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
            assert [run.job_name for run in failed if not run.job_name.startswith("hung_")] == []
