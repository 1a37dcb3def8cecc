"""One project's life under a real daemon."""

from contextlib import suppress
from datetime import UTC, datetime, time, timedelta

import dagster as dg
import psutil
import pytest

from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import unfinished_runs
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.engine.alerts import open_incidents
from heat_rollups.pipeline.engine.gate import due
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups_tests.fleets import records
from heat_rollups_tests.projects import command
from heat_rollups_tests.serving import serving, wait_for

START = datetime.combine(datetime.now(UTC).date() - timedelta(days=6), time(), UTC)


def drop(folder, name, energy_by_hour):
    rows = (f"{(START + timedelta(hours=hour)).isoformat()},a,{energy},70\n" for hour, energy in energy_by_hour.items())
    (folder / name).write_text("time,substation_id,energy_kwh,supply_temp_c\n" + "".join(rows))


def steady(hours):
    return {hour: 1000 + 10 * hour for hour in hours}


def hour_keys(*hours):
    return {f"{START + timedelta(hours=hour):%Y-%m-%d-%H:%M}" for hour in hours}


def day_keys(*days):
    return {f"{START + timedelta(days=day):%Y-%m-%d}" for day in days}


def code_servers(server):
    """The process that evaluates the sensors, once there is only one."""
    with suppress(psutil.NoSuchProcess):
        found = [member for member in server.family() if "api grpc" in " ".join(member.cmdline())]
        return found if len(found) == 1 else []


@pytest.mark.server
def test_late_files_repair_themselves_across_a_crash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command(tmp_path, "init", ".")
    project, inbox = Pipeline.open(tmp_path), tmp_path / "inbox"

    def days():
        return [row["energy_sum"] for row in records(project, "daily")]

    def materialized(asset, after=None):
        chosen = dg.AssetRecordsFilter(dg.AssetKey(asset), after_storage_id=after)
        return instance.fetch_materializations(chosen, limit=1000).records

    def keys(asset, after=None):
        return {record.partition_key for record in materialized(asset, after)}

    def problems():
        return set(open_incidents(project))

    def settled():
        untold = [part for step in project.graph.assets() for part in project.store.partitions(step.name)]
        quiet = not any(map(due, project.graph.assets())) and not unfinished_runs(instance)
        return quiet and all(part.told for part in untold if part.complete)

    with open_instance(project) as instance:
        with serving(tmp_path) as server:
            # The project has no start yet, so this first file also has the definitions reloaded.
            drop(inbox, "all-but-the-last-hour.csv", steady(range(24)))
            (inbox / "broken.csv").write_text("no,readings\nin,here\n")
            wait_for(lambda: keys("substation_hourly") == hour_keys(*range(23)) and settled(), "23 hours")
            assert (days(), keys("substation_daily")) == ([], set())

            [code_server] = wait_for(lambda: code_servers(server), "the earlier code server to exit")
            code_server.kill()

            drop(inbox, "the-rest.csv", steady([23.5, *range(24, 73)]))
            wait_for(lambda: keys("substation_daily") == day_keys(0, 1, 2) and settled(), "three days")
            assert days() == [240, 240, 240]
            assert "code location does not answer" in server.log()

            mark = max(record.storage_id for step in project.graph.assets() for record in materialized(step.name))
            drop(inbox, "late.csv", {24: 1243})
            wait_for(lambda: days() == [243, 237, 240] and settled(), "the corrected days")
            assert keys("substation_raw", mark) == hour_keys(24)
            assert keys("substation_hourly", mark) == hour_keys(23, 24)
            assert keys("substation_daily", mark) == day_keys(0, 1)

            wait_for(lambda: problems() == {"file/rejected/broken.csv"}, "the broken file to be a problem")
            assert "PROBLEM: inbox/rejected/broken.csv" in command(tmp_path, "status", check=False).stdout
            (inbox / "rejected" / "broken.csv").unlink()
            # No definitions can be made from this file, so those that are running have to report it.
            (tmp_path / "devices.csv").write_text("substation_id\na\na\n")
            wait_for(lambda: problems() == {"corrections/bad_line"}, "one problem to end, and another to begin")
            assert "line 3 (a): the file has 2 rows" in open_incidents(project)["corrections/bad_line"]["text"]
            (tmp_path / "devices.csv").unlink()
            wait_for(lambda: not problems(), "the mended problem to end")

            command(tmp_path, "backup", tmp_path / "backup")
            drop(inbox, "during-the-crash.csv", steady(range(73, 97)))
            started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED])
            wait_for(lambda: instance.get_runs(started), "a run to kill")
            server.kill()
        # A re-run of a good day's hours was cut short too.
        hourly, partitions = project.graph.steps["substation_hourly"], Partitions(project)
        re_run = build_definitions(project).resolve_job_def("hourly_of_substation")
        first_day = partitions.tags(hourly, Span(project.start(), project.start() + DAY))
        instance.create_run_for_job(re_run, tags=first_day, status=dg.DagsterRunStatus.STARTED)

        drop(tmp_path, "ingested.csv", steady(range(97, 121)))
        with serving(tmp_path) as server:
            wait_for(lambda: days() == [243, 237, 240, 240] and settled(), "the day after the crash")
            command(tmp_path, "ingest", "ingested.csv")
            wait_for(lambda: keys("substation_daily") == day_keys(*range(6)) and settled(), "the ingested days")
            assert keys("substation_raw") == keys("substation_hourly") == hour_keys(*range(144))
            colours = instance.get_status_by_partition(
                partitions.asset(hourly), sorted(hour_keys(*range(144))), partitions.by_grain["hour"]
            )
            assert {colour.value for colour in colours.values()} == {"MATERIALIZED"}
            command(tmp_path, "status")

            assert "code location does not answer" not in server.log()

            family = server.family()
            server.process.terminate()
            assert server.process.wait(60) == 0
            assert [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
        assert unfinished_runs(instance) == []
    assert [row["energy_sum"] for row in records(Pipeline.open(tmp_path / "backup"), "daily")] == [243, 237, 240]
