import csv

from heat_rollups_tests.commands import in_process
from heat_rollups_tests.farm import make_farm
from heat_rollups_tests.projects import build_all

DAY = ("--from", "2026-01-05", "--to", "2026-01-05")


def rows(folder, *flags):
    return list(csv.DictReader(in_process(folder, "lateness", "--format", "csv", *flags).stdout.splitlines()))


def test_apply_mends_wrong_offsets_and_changes_nothing_else(tmp_path):
    make_farm(tmp_path / "right", "2026-01-06 02:00")
    wrong = [('"90s"', '"50s"'), ('"14m"', '"90s"'), ('"15m"', '"5m"')]
    project = make_farm(tmp_path / "wrong", "2026-01-06 02:00", *wrong)
    build_all(project)

    soil, gps = rows(project.root, *DAY, "--apply")
    assert [soil[name] for name in ("p99_s", "offset_s", "recommended_s", "status")] == ["45", "50", "90", "tight"]
    assert [gps[name] for name in ("p99_s", "recommended_s", "late_points", "status")] == [
        "660",
        "840",
        "57600",
        "late",
    ]
    assert "heavy tail" in gps["notes"]
    assert "`every` must grow to 15m" in gps["notes"]
    assert (project.root / "heat_rollups.toml").read_text() == (tmp_path / "right/heat_rollups.toml").read_text()

    again = in_process(project.root, "lateness", *DAY, "--apply")
    assert [line.split()[7] for line in again.stdout.splitlines()] == ["status", "ok", "ok"]
    assert "unchanged" in again.stderr


def test_a_project_without_readings_gets_no_advice(tmp_path):
    make_farm(tmp_path, "2026-01-06")
    assert {(row["status"], row["recommended_s"]) for row in rows(tmp_path, "--apply")} == {("no data", "")}
