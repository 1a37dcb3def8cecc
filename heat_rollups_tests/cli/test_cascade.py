"""The cascade's commands, as a user types them."""

import csv
import subprocess
import sys
import tomllib
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

from heat_rollups_tests.commands import in_process
from heat_rollups_tests.projects import command

START = datetime(2026, 1, 5, tzinfo=UTC)
HEADER = "time,substation_id,energy_kwh,supply_temp_c\n"
DAY = HEADER + "".join(
    f"{START + timedelta(hours=hour):%Y-%m-%d %H:%M},007,{100 + 10 * hour},70\n" for hour in range(25)
)


@pytest.fixture
def folder(tmp_path):
    in_process(tmp_path, "init", ".", "--timezone", "Europe/Copenhagen", "--start", "2026-01-05")
    return tmp_path


def ingest(folder, text, *flags, name="readings.csv", **options):
    (folder / name).write_text(text)
    return in_process(folder, "ingest", name, *flags, **options)


def exported(folder, *arguments):
    return list(csv.DictReader(in_process(folder, "export", *arguments).stdout.splitlines()))


def test_the_counter_cases_hold_through_the_command_line(tmp_path):
    cases = tomllib.loads((Path(__file__).parents[1] / "core" / "counters" / "cases.toml").read_text())
    plain = {
        name: case
        for name, case in cases.items()
        if case.keys() <= {"readings", "at", "every", "hours", "total", "estimated"}
    }
    lines = [
        f"{(START + timedelta(minutes=case.get('at', 0) + i * case.get('every', 60))).isoformat()},{name},{value},\n"
        for name, case in plain.items()
        for i, value in enumerate(case["readings"])
        if value != ""
    ]
    in_process(tmp_path, "init", ".")
    settings = tmp_path / "heat_rollups.toml"  # the cases are no fleet, so none may shape another's gap
    settings.write_text(settings.read_text().replace('# gaps = "fleet"', 'gaps = "line"'))
    ingest(tmp_path, HEADER + "".join(lines))
    hours = defaultdict(list)
    for row in exported(tmp_path, "hourly"):
        hours[row["substation_id"]].append(float(row["energy_sum"] or 0))

    assert len(plain) >= 44
    for name, case in plain.items():
        assert sum(hours[name]) == pytest.approx(case.get("total", sum(case.get("hours", []))), abs=1e-6), name
        assert hours[name][: len(case.get("hours", []))] == pytest.approx(case.get("hours", []), abs=1e-6), name


def test_ingest_reports_what_it_took_and_keeps_what_it_could_not_use(folder):
    extra = "2026-01-05 03:00,007,130,70\n,007,1,70\n2026-01-05 03:00,,1,70\n2099-01-01 00:00,007,1,70\n"
    done = ingest(folder, DAY + extra)
    assert "took 25 new readings; 0 corrected, 1 repeated, 3 set aside" in done.stderr
    assert done.stdout == ""
    [kept] = (folder / "set_aside").iterdir()
    assert [row["reason"] for row in csv.DictReader(kept.read_text().splitlines())] == [
        "no time",
        "no key",
        "time in the future",
    ]

    [day] = exported(folder, "daily", "--to", "2026-01-05", "--key", "007")
    assert (day["time"], day["energy_sum"], day["final"]) == ("2026-01-05T00:00:00+01:00", "240", "true")
    assert "48 partitions verified" in in_process(folder, "verify").stdout
    assert "latest complete day: 2026-01-06" in in_process(folder, "status").stdout
    assert in_process(folder, "status", "--max-age", "2h", check=False).returncode == 1


@pytest.mark.parametrize(
    ("text", "mend"),
    [
        (DAY.replace("substation_id", "meter"), "--column substation_id="),
        (DAY.replace("2026-01-05 00:00", "2026-01-04 23:00"), "set start = 2026-01-04"),
        (
            HEADER + "".join(f"2026-01-05 {hour:02}:00,a,{hour * 7 % 11 + 1},70\n" for hour in range(24)),
            "interval values",
        ),
        (DAY + DAY.removeprefix(HEADER).replace(",007,", ",007,9"), "two registers under one key"),
    ],
    ids=["missing column", "before the start", "interval values", "stacked registers"],
)
def test_a_file_that_would_give_a_wrong_total_changes_nothing_not_even_with_a_good_one(folder, text, mend):
    (folder / "good.csv").write_text(DAY)
    (folder / "bad.csv").write_text(text)
    refused = in_process(folder, "ingest", "good.csv", "bad.csv", check=False)
    assert (refused.returncode, mend in refused.stderr, "Traceback" in refused.stderr) == (1, True, False)
    assert list(folder.glob("data/*/*")) == []


def test_a_field_under_another_name_is_pointed_out(folder):
    message = ingest(folder, DAY.replace("energy_kwh", "energy")).stderr
    assert "readings.csv has no energy_kwh" in message and "'energy'" in message


def test_a_backfill_of_later_days_alone_succeeds_and_says_what_waits(folder):
    config = folder / "heat_rollups.toml"
    config.write_text(config.read_text().replace("\nkey = ", '\nsource = { type = "simulator", meters = 1 }\nkey = '))
    done = in_process(folder, "backfill", "--from", "2026-02-01", "--to", "2026-02-01")
    assert "total_samples counts from 2026-01-05" in done.stderr
    assert [row["final"] for row in exported(folder, "daily")] == ["true"]


def test_early_readings_can_be_set_aside(folder):
    done = ingest(folder, DAY + "1999-01-01 00:00,007,5,70\n", "--skip-early")
    assert "took 25 new readings; 0 corrected, 0 repeated, 1 set aside" in done.stderr


def test_a_wrong_import_is_taken_back_and_both_changes_are_logged(folder):
    ingest(folder, DAY)
    ingest(folder, HEADER + "2026-01-05 12:00,007,,40\n", name="wrong.csv")
    (folder / "wrong.csv").unlink()
    in_process(folder, "ingest", "--undo", "wrong.csv")
    changes = [(row["old"], row["new"]) for row in exported(folder, "restatements") if row["column"] == "temp_min"]
    assert changes == [("70", "40"), ("40", "70")]


def test_a_backfill_applies_a_changed_setting_and_shows_in_dagster(folder, monkeypatch):
    ingest(folder, DAY)
    config = folder / "heat_rollups.toml"
    config.write_text(config.read_text().replace("valid = [1, 200], count", "valid = [1, 60], count"))
    assert "outdated: 2026-01-05 to 2026-01-06" in in_process(folder, "status").stdout
    in_process(folder, "backfill", "--from", "2026-01-01", "--to", "2026-01-09")

    assert [row["sample_count"] for row in exported(folder, "daily")] == ["0", "0"]
    assert "outdated" not in in_process(folder, "status").stdout
    monkeypatch.chdir(folder)
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        assert instance.get_materialized_partitions(dg.AssetKey("substation_daily")) == {"2026-01-05", "2026-01-06"}
        assert not instance.telemetry_enabled


def test_a_backfill_that_keeps_raw_applies_a_changed_setting_without_reading_the_source(folder):
    config, day = folder / "heat_rollups.toml", ["--from", "2026-01-05", "--to", "2026-01-05"]
    config.write_text(config.read_text().replace("\nkey = ", '\nsource = { type = "simulator", meters = 1 }\nkey = '))
    in_process(folder, "backfill", *day)
    config.write_text(
        config.read_text().replace("meters = 1", "meters = 2").replace("[1, 200], count", "[1, 9], count")
    )
    assert "quicker with --keep-raw" in in_process(folder, "status", check=False).stdout
    in_process(folder, "backfill", *day, "--keep-raw")
    assert [row["sample_count"] for row in exported(folder, "daily")] == ["0"]


def test_the_demo_is_close_to_the_truth_where_increase_is_not(tmp_path):
    lines = command(tmp_path, "demo", "--no-ui", "--days", "1").stdout.splitlines()
    truth, ours, increase = (
        float(next(line for line in lines if line.startswith(label))[24:40].replace(",", ""))
        for label in ("The truth", "heat-rollups", "Per-hour increase()")
    )
    assert ours == pytest.approx(truth, rel=0.005)
    assert increase > 2 * truth


def test_the_farm_demo_gives_windows(tmp_path):
    in_process(tmp_path, "demo", "--no-ui", "--days", "1", "--template", "farm")
    fixes = exported(tmp_path / "heat-rollups-demo", "gps_position")
    assert list(fixes[0]) == ["time", "tracker_id", "lat", "lon"]
    assert all(row["lat"] and row["lon"] for row in fixes)


def test_the_demo_leaves_other_folders_alone(folder):
    assert "name another folder" in in_process(folder, "demo", "--dir", ".", check=False).stderr


def test_help_imports_nothing_heavy():
    program = "import sys; from heat_rollups.cli import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "pyarrow", "dagster", "pydantic", "sqlalchemy"} & set(loaded)
