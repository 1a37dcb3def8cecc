"""A store or backup that an earlier release wrote opens whole."""

import csv
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from heat_rollups.connectors.files.write import write_table
from heat_rollups.core.time.spans import ALWAYS, DAY, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import close_month, parse_month
from heat_rollups.pipeline.engine.build import build, catch_up, prepare
from heat_rollups.pipeline.engine.failures import failing
from heat_rollups.pipeline.engine.gate import outdated
from heat_rollups.pipeline.engine.recipes import FIRST_RULES
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.undo import undo
from heat_rollups.pipeline.operate.backup import restore
from heat_rollups.pipeline.operate.housekeeping import GRACE, collect_garbage
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.billing import figures
from heat_rollups_tests.commands import add_dagster_files, run
from heat_rollups_tests.projects import HEAT, Clock, at
from heat_rollups_tests.store.old_stores import old_project
from heat_rollups_tests.tampering import tamper

DAYS = Span(at("2026-01-31"), at("2026-01-31") + 2 * DAY)
each_format = pytest.mark.parametrize("format", [1, 2])


def opened(root):
    return Pipeline.open(root, Clock("2027-02-01"))


def cells(rows, names):
    """Shares of a gap may differ in their last bits."""
    written = (row[name] for row in rows for name in names)
    return [f"{float(cell):.9g}" if re.fullmatch(r"\d+(\.\d+)?", cell) else cell for cell in written]


def assert_exports_as_its_release(project, exports):
    """In the columns that the release had."""
    for path in sorted(exports.iterdir()):
        write_table(export(project, path.stem), again := project.root / "again.csv")
        then, now = (list(csv.DictReader(each.read_text().splitlines())) for each in (path, again))
        names = [name for name in then[0] if name != "energy_unread"]  # the model works that out when it is asked
        assert cells(now, names) == cells(then, names), path.name


def assert_upgrades(folder, body=HEAT, format=1):
    root = old_project(folder / "old", format, body.removeprefix(HEAT))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Pipeline.open(root).store.revision(), range(4)))
    project = opened(root)
    assert_exports_as_its_release(project, root / "exports")
    assert verify(project, ALWAYS) == []
    # What an older release that is still running asks.
    for column, table in [
        ("revision", "state"),
        ("last_revision", "state"),
        ("latest_revision", "state"),
        *[("*", f"{table}{end}") for table in ("partitions", "notes") for end in ("", "_3")],
    ]:
        with pytest.raises(UserError, match=r"no such|not exist"), project.store.manifest.connect() as connection:
            connection.exec_driver_sql(f"SELECT {column} FROM heat_rollups_{table}")


@pytest.mark.parametrize("format", [1, 2, 3])
def test_opening_changes_no_figure_and_shuts_out_older_releases(tmp_path, format):
    assert_upgrades(tmp_path, format=format)


@pytest.mark.parametrize("format", [1, 2, 3])
def test_a_backup_is_restored(tmp_path, format):
    backup = old_project(tmp_path / "backup", format)
    shutil.copytree(backup, tmp_path / "new", ignore=shutil.ignore_patterns("data"))
    restore(opened(tmp_path / "new"), opened(backup))
    assert_exports_as_its_release(opened(tmp_path / "new"), backup / "exports")


@each_format
def test_imports_corrections_closes_and_failures_keep_their_meaning(tmp_path, format, caplog):
    project = opened(old_project(tmp_path / "old", format))
    [failure] = failing(project.graph.steps["broken"])
    assert (failure.span, failure.tries, "on purpose" in failure.message) == (DAYS, 6, True)
    with pytest.raises(UserError, match="was closed on"):
        close_month(project.graph.only(DailyStep), parse_month(project, "2026-01"))
    [remark] = undo(project.graph.of_kind(RawStep), [project.root / "wrong.csv"], IngestOptions())
    assert "taken back already" in str(remark)
    assert set(export(project, "restatements")["cause"].to_pylist()) == {"not recorded"}

    undo(project.graph.of_kind(RawStep), [project.root / "fix.csv"], IngestOptions())
    for step in ("substation_hourly", "substation_daily"):
        build(project.graph.steps[step], DAYS, force=True)
    assert list(catch_up(project.graph.assets())) == ["broken"]
    days = figures(project, "daily")
    assert (days.loc["a", "02-01"]["temp_max"], days.loc["b", "02-01"]["sample_count"]) == (70, 20)
    assert figures(project).loc["b", "2026-01"]["energy_difference"] == 20
    assert "has moved" not in caplog.text
    assert verify(project, ALWAYS) == []


@each_format
def test_only_new_rules_make_its_partitions_outdated(tmp_path, format):
    project = opened(old_project(tmp_path / "old", format))
    for step in project.graph.assets():
        new_rules = any(each.rules_version != FIRST_RULES for each in (step, *step.internal_inputs))
        assert outdated(project.store, step) == ([DAYS] if new_rules else []), step.name


def test_format_3_keeps_its_invoices_estimates_and_rulings_through_the_backfill(tmp_path):
    project = opened(old_project(tmp_path / "old", 3))
    add_dagster_files(project)
    invoiced = figures(project)["energy_invoiced"].dropna()
    assert "e  " in run(project, "review") and "c  " not in run(project, "review")
    [named] = set(re.findall(r"outdated: .* other settings or rules; `heat-rollups (.*?)`", run(project, "status")))
    assert "in every tier" in run(project, *named.split())
    assert ("outdated" not in run(project, "status"), verify(project, ALWAYS)) == (True, [])
    january = figures(project).xs("2026-01", level="time")
    assert january["energy_invoiced"].tolist() == invoiced.tolist()
    assert january["energy_difference"].tolist() == pytest.approx([0, 0, 0, 2, 0], abs=1.5)
    assert january["status"].tolist() == ["final"] * 4 + ["provisional"]


def test_status_names_the_backfill_that_brings_old_history_over(tmp_path):
    project = opened(old_project(tmp_path / "old", 2))
    add_dagster_files(project)
    (project.root / "metrics.py").unlink()  # one of them fails on purpose
    tamper(project, "daily", "2026-01-31", "a", energy_sum=30)  # as if the old rules had counted a spike

    def state():
        days = export(project, "daily").to_pandas().set_index(["time", "substation_id"]).drop(columns="final")
        return days.stack().dropna(), figures(project)["energy_invoiced"].dropna().to_dict()

    (days, invoiced), logged = state(), export(project, "restatements").num_rows
    [named] = set(re.findall(r"outdated: .* other settings or rules; `heat-rollups (.*?)`", run(project, "status")))
    assert "Earlier rules built 2026-01-31 to 2026-02-01" in run(project, "review")
    assert "in every tier" in run(project, *named.split())
    assert "outdated" not in run(project, "status")

    new_days, still_invoiced = state()
    assert still_invoiced == invoiced != {}
    before, after = days.align(new_days)
    log = export(project, "restatements").to_pandas()[logged:]
    assert set(log.set_index(["time", "substation_id", "column"]).index) == set(before[before != after].index) != set()
    assert set(log["cause"]) == {"new rules"}


def test_a_metric_is_outdated_by_code_that_changes_after_the_upgrade(tmp_path):
    root = old_project(tmp_path / "old", 2)
    prepare(opened(root).graph.assets())
    (root / "metrics.py").write_text((root / "metrics.py").read_text().replace("2 *", "3 *"))
    project = opened(root)
    assert outdated(project.store, project.graph.steps["doubled"]) == [DAYS]


def test_a_metric_still_follows_devices_csv(tmp_path):
    root = old_project(tmp_path / "old", 2)
    (root / "devices.csv").write_text("substation_id,district\na,north\nb,north\n")
    catch_up((project := opened(root)).graph.assets())
    assert export(project, "total")["value"].to_pylist() == [48, 48, 94, 94]


def test_a_flipped_bit_in_a_file_of_format_1_is_found(tmp_path):
    project = opened(old_project(tmp_path / "old", 1))
    path = project.root / "data" / project.store.first("substation_raw").file
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="CRC"):
        project.store.read(project.store.partitions("substation_raw"))


def test_unused_files_of_format_1_are_deleted(tmp_path):
    project = opened(old_project(tmp_path / "old", 1))
    data = project.root / "data"
    shutil.copy(data / project.store.first("substation_raw").file, data / "substation_raw" / f"{'0' * 32}.parquet")
    for _ in range(2):
        collect_garbage(project)
        project.clock.now += 2 * GRACE
    assert {f"{path.parent.name}/{path.name}" for path in data.glob("*/*")} == project.store.files_in_use()
