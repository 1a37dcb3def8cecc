"""A published folder equals the export, whatever has happened on the way."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.engine.gate import due
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.ingest import take
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import receive
from heat_rollups.pipeline.intake.undo import undo
from heat_rollups.pipeline.operate.backup import back_up, restore
from heat_rollups.pipeline.steps.publishing import folder
from heat_rollups.pipeline.steps.publishing.publisher import Publisher
from heat_rollups_tests.influx_projects import Site, fleet_lines
from heat_rollups_tests.projects import HEAT, Clock, at, build_all, deliver, make_project, readings
from heat_rollups_tests.store.old_stores import old_project

START = at("2026-01-30")
TARGETS = 'publish.daily = { folder = "out/daily" }\npublish.hourly = { folder = "out/hourly" }\n'


def site(root, body=HEAT + TARGETS, start="2026-01-30", **options):
    return make_project(root, body, start=start, **options)


def use(key, start=START, days=4, rate=2.0):
    time = np.arange(start, start + days * DAY + 1, HOUR)
    return readings(time, key, energy_kwh=500 + rate * (time - START) / HOUR, supply_temp_c=70)


def names(path):
    return sorted(file.relative_to(path).as_posix() for file in path.glob("**/*.parquet"))


def written_at(path):
    return {name: (path / name).stat().st_ino for name in names(path)}


def assert_equals_export(project, *tiers):
    for tier in tiers or ("hourly", "daily"):
        path, expected = project.root / "out" / tier, export(project, tier)
        tables = [pq.ParquetFile(path / name).read() for name in names(path)]
        assert all(table.schema == tables[0].schema for table in tables)
        assert tables[0].schema.types[1:-1] == expected.schema.types[1:]
        found = pd.concat([table.to_pandas() for table in tables]).sort_values(expected.column_names[:2])
        wanted = expected.to_pandas().sort_values(expected.column_names[:2])
        assert list(found.pop("date")) == list(found["time"].dt.date)
        found["time"] = found["time"].dt.as_unit("ns")
        pd.testing.assert_frame_equal(found.reset_index(drop=True), wanted.reset_index(drop=True))


@pytest.fixture
def project(tmp_path):
    project = site(tmp_path / "site")
    deliver(project, use("a"), use("b", rate=3))
    return project


def test_subfolders_of_an_earlier_release_are_renamed_and_give_each_row_its_local_month(tmp_path):
    project = site(tmp_path, timezone="Europe/Copenhagen")
    deliver(project, use("a"))
    for path in list(tmp_path.glob("out/*/month=*")):
        path.rename(path.with_name(path.name.removeprefix("month=")))
    build_all(Pipeline.open(tmp_path, project.clock))
    assert names(tmp_path / "out/daily") == ["month=2026-01/2026-01.parquet", "month=2026-02/2026-02.parquet"]
    query = f"SELECT month, min(date)::text FROM '{tmp_path}/out/daily/**/*.parquet' GROUP BY ALL ORDER BY ALL"
    assert duckdb.sql(query).fetchall() == [("2026-01", "2026-01-30"), ("2026-02", "2026-02-01")]


def test_duckdb_sums_the_figures_once_after_a_repair(project):
    before = written_at(project.root / "out/daily")
    deliver(project, use("c", START + 2 * DAY, days=1), readings([START + 3 * DAY], "no_energy", supply_temp_c=60))
    assert list(before) == ["month=2026-01/2026-01.parquet", "month=2026-02/2026-02.parquet"]
    for tier in ("hourly", "daily"):
        query = f"SELECT sum(energy_sum) FROM '{project.root}/out/{tier}/**/*.parquet'"
        assert duckdb.sql(query).fetchall() == [(96 * 2 + 96 * 3 + 24 * 2,)]
    assert_equals_export(project)


def test_a_live_hour_of_a_large_fleet_rewrites_only_the_hours_that_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "FILE_ROWS", 10)
    project = site(tmp_path, start="2026-10-24", timezone="Europe/Copenhagen")
    start = at("2026-10-24T00:00+02:00")
    deliver(project, use("a", start, days=2), close_day=False)
    before = written_at(tmp_path / "out/hourly")
    assert {"month=2026-10/2026-10-25T02+0200.parquet", "month=2026-10/2026-10-25T02+0100.parquet"} < before.keys()
    assert names(tmp_path / "out/daily") == ["month=2026-10/2026-10-24.parquet"]
    deliver(project, use("a", start, days=3).slice(49, 1), close_day=False)
    after = written_at(tmp_path / "out/hourly")
    assert [name for name in after if after[name] != before.get(name)] == ["month=2026-10/2026-10-25T23+0100.parquet"]
    assert_equals_export(project)


def test_a_month_that_has_outgrown_its_file_gets_shorter_ones(project, monkeypatch):
    monkeypatch.setattr(folder, "FILE_ROWS", 100)
    deliver(project, use("c"))
    assert "month=2026-01/2026-01-30.parquet" in names(project.root / "out/hourly")
    assert_equals_export(project)


def test_renamed_columns_reach_every_file_and_come_back(project):
    renamed = site(project.root, HEAT.replace("gauges.temp", "gauges.flow").replace("substation_id", "meter") + TARGETS)
    build_all(renamed)
    assert_equals_export(renamed)
    deliver(renamed, use("a", START + 4 * DAY, days=1))
    assert_equals_export(renamed)
    back = site(project.root)
    build_all(back)
    assert_equals_export(back)


class Killed(BaseException):
    pass


def kill_before_the_commit(project, monkeypatch):
    def die(*_):
        raise Killed

    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(Publisher, "write", die)
        catch_up(project.graph.assets())


@pytest.mark.parametrize("killed", [False, True])
def test_rows_that_are_taken_back_leave_the_files(project, monkeypatch, killed):
    wrong = project.root / "wrong.csv"
    wrong.write_text("time,substation_id,energy_kwh\n2026-02-27 00:00,z,1\n2026-03-02 00:00,z,90\n")
    raws = project.graph.of_kind(RawStep)
    take([receive(raws, wrong, IngestOptions())], close_day=True)
    kill_before_the_commit(project, monkeypatch) if killed else build_all(project)
    assert "month=2026-03/2026-03.parquet" in names(project.root / "out/hourly")
    undo(raws, [wrong], IngestOptions())
    build_all(project)
    assert "month=2026-03/2026-03.parquet" not in names(project.root / "out/hourly")
    assert_equals_export(project)


def test_the_next_build_finishes_after_a_kill(project, monkeypatch):
    deliver(project, use("c"), build=False)
    kill_before_the_commit(project, monkeypatch)
    (project.root / "out/daily/.heat-rollups.draft").write_text("half")
    build_all(project)
    assert_equals_export(project)
    assert not (project.root / "out/daily/.heat-rollups.draft").exists()


def test_a_slow_writer_does_not_put_back_older_rows(project, monkeypatch):
    step = project.graph.steps["substation_daily_files"]
    compute = step.compute

    def overtaken_then_killed(batch):
        monkeypatch.setattr(step, "compute", lambda batch: (_ for _ in ()).throw(Killed))
        output = compute(batch)
        deliver(site(project.root), use("c"))
        return output

    monkeypatch.setattr(step, "compute", overtaken_then_killed)
    with pytest.raises(Killed):
        build(step, Span(START, START + 4 * DAY), force=True)
    assert_equals_export(project)


def test_lost_files_and_a_new_folder_are_filled_without_a_backfill(project):
    (project.root / "out/daily/month=2026-01/2026-01.parquet").unlink()
    shutil.rmtree(project.root / "out/hourly")
    build_all(project)
    assert_equals_export(project)
    deliver(site(project.root, HEAT + TARGETS.replace("out/", "other/")), use("c"))
    assert names(project.root / "other/daily") == names(project.root / "out/daily")
    build_all(back := site(project.root))
    assert_equals_export(back)
    assert not any(due(step, patient=False) for step in back.graph.assets())


def test_a_restored_store_sets_the_folder_back(project, tmp_path):
    back_up(project, tmp_path / "backup")
    deliver(project, use("c", days=5))
    project.store.manifest.close()
    shutil.rmtree(project.root / "data")
    restore(project := site(project.root), Pipeline.open(tmp_path / "backup", project.clock))
    build_all(project)
    assert_equals_export(project)


@pytest.mark.parametrize("theirs", ["month=2026-01/2026-01.parquet", "month=2026-01/2026-01-31.parquet"])
def test_files_of_others_are_never_touched(project, tmp_path, theirs):
    other = site(tmp_path / "other")
    files = [
        other.root / "out/daily" / name
        for name in (theirs, "month=2026-02/mine.parquet", "month=2025-01/2025-01.parquet")
    ]
    content = (project.root / "out/daily/month=2026-01/2026-01.parquet").read_bytes()
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_bytes(content)
    deliver(other, use("x"), build=False)
    errors = catch_up(other.graph.assets())
    assert list(errors) == ["substation_daily_files"]
    assert f"{theirs} is damaged, or was not written for" in str(errors["substation_daily_files"])
    assert all(file.read_bytes() == content for file in files)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ('folder = "out/hourly/days"', "overlaps the folder of substation_hourly"),
        ('folder = "data/out"', "overlaps the store"),
        ('folder = "."', "overlaps"),
        ('folder = "inbox"', "overlaps the inbox"),
        ('folder = "s3://bucket/out"', "a folder on this machine"),
        ('folder = "x", bucket = "b"', "a `bucket` and a `measurement`"),
    ],
)
def test_a_bad_target_is_refused(tmp_path, target, message):
    with pytest.raises(UserError, match=message):
        site(tmp_path, HEAT + TARGETS.replace('folder = "out/daily"', target)).graph.assets()


def test_metrics_follow_the_columns_that_they_return(tmp_path):
    (tmp_path / "metrics.py").write_text("""
from heat_rollups import metric

@metric(of="substation.daily", publish={"folder": "out/labels"})
def labels(rows):
    days = rows[["time", "substation_id"]].assign(twice=2 * rows["energy_sum"])
    return days.assign(word="late") if rows["time"].iloc[0].day == 4 else days
""")
    total = '[metrics.total]\ntype = "running_total"\nof = "substation.energy"\npublish.folder = "out/total"\n'
    project = site(tmp_path, HEAT + total)
    deliver(project, use("a"))
    deliver(project, use("a", START + 4 * DAY, days=2))
    assert "word" in export(project, "labels").column_names
    assert_equals_export(project, "labels", "total")


def test_windows_of_the_open_hour_are_published(tmp_path):
    body = (
        '[measurements.soil]\nkey = "id"\nfields = ["wet"]\nwindow = "1m"\nevery = "15m"\npublish.folder = "out/soil"'
    )
    project = site(tmp_path, body, clock=Clock("2026-01-30T01:40"))
    deliver(project, readings(np.arange(START, START + 95 * MINUTE, MINUTE), "p", wet=3), close_day=False)
    assert export(project, "soil").num_rows > 60
    assert_equals_export(project, "soil")


def test_history_of_an_earlier_release_is_published(tmp_path):
    root = old_project(tmp_path / "old", 2)
    config = root / "heat_rollups.toml"
    config.write_text(config.read_text().replace("[metrics.total]", TARGETS + "[metrics.total]"))
    project = Pipeline.open(root, Clock("2027-02-01"))
    assert list(catch_up(project.graph.assets())) == ["broken"]
    assert_equals_export(project)


def test_a_folder_stands_beside_influxdb(tmp_path, influx):
    both = Site(influx, tmp_path)
    influx.write(both.raw, *fleet_lines())
    config = both.project().root / "heat_rollups.toml"
    config.write_text(config.read_text().replace('"substation_daily" }', '"substation_daily", folder = "out/daily" }'))
    project = Pipeline.open(tmp_path, Clock("2026-01-07T01:00"))
    build_all(project)
    assert len(both.days()) == export(project, "daily").num_rows == 4
    assert_equals_export(project, "daily")
