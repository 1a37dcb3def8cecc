"""A key is found in text that is about its meter, and in no other."""

import pytest

from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.operate.erasure.mentions import Mentions
from heat_rollups_tests.ingesting import HEADER, rows, run_ingest
from heat_rollups_tests.pipeline.operate.erasure.test_forget import forget
from heat_rollups_tests.projects import make_project


@pytest.mark.parametrize(
    ("key", "text", "found"),
    [
        ("01", "Silent: 01, 02.", True),
        ("01", "On 2026-01-05 at 01:30, 1.01 kWh", False),
        ("7", "7.csv", True),
        ("7", "energy is 7.5", False),
        ("40771", "export_40771-2026.csv", True),
        ("40771", "Silent: 407712.", False),
        ("a.b(c", "see a.b(c.", True),
    ],
)
def test_mentions(key, text, found):
    assert Mentions(key).found_in(text) is found


def test_a_key_that_is_also_a_value_takes_no_other_meters_rows(tmp_path):
    project = make_project(tmp_path)
    text = HEADER.replace("substation_id", "No") + rows(range(25), "70") + rows(range(25), "71")
    run_ingest(project, "in.csv", "--column", "substation_id=No", **{"in": text + "noon,70,5,60\nnoon,71,6,70\n"})
    forget(project, "70")
    [kept] = (tmp_path / "set_aside").iterdir()
    assert [line.split(",")[1] for line in kept.read_text().splitlines()] == ['"No"', '"71"']


@pytest.mark.parametrize("within", ["", "north/2026/"])
def test_files_as_they_came_are_named_and_left(tmp_path, within):
    project = make_project(tmp_path)
    places = [f"{folder}/{within}in.csv" for folder in ("inbox", "inbox/done", "inbox/rejected", "exports")]
    for path in (tmp_path / place for place in places):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER + rows(range(25), "house-4"))
    run_ingest(project, places[1])
    (reason := tmp_path / f"{places[2]}.reason.txt").write_text("The counter of house-4 falls.")
    said = forget(project, "house-4")
    assert all(f"'{place}'" in said and "house-4" in (tmp_path / place).read_text() for place in places)
    assert "house-4" not in reason.read_text()


@pytest.mark.parametrize("other", ["house-1-b", "house-1.2", "old house-1", "house-1/a", "house-1_b"])
def test_a_meter_whose_key_contains_the_forgotten_one_loses_nothing(tmp_path, other):
    project, name = make_project(tmp_path), other.replace("/", " ") + ".csv"
    wide = f"time,house-1,{other}\n" + "".join(f"2026-01-05 0{hour}:00,{hour},{hour}\n" for hour in range(9))
    run_ingest(project, "wide.csv", "--wide", "energy_kwh", wide=wide + "noon,77,88\n")
    (tmp_path / name).write_text("time,energy_kwh\n2026-01-06 00:00,24\n2026-01-06 01:00,25\nnoon,99\n")
    run_ingest(project, name, "--key", other)
    alerts.alert(project, f"silence/{other}", "A meter is silent", f"No readings from {other}.")

    forget(project, "house-1")

    kept = "".join(path.read_text() for path in (tmp_path / "set_aside").iterdir())
    assert "88" in kept and "99" in kept and "77" not in kept
    assert alerts.open_incidents(project)[f"silence/{other}"]["text"].endswith(f"from {other}.")
    assert "Removed 2 readings" in run_ingest(project, "--undo", name, "--key", other)


def test_the_rows_of_a_meter_that_never_had_a_usable_one_stay(tmp_path):
    project = make_project(tmp_path)
    unusable = "noon,house-1-b,5,60\n2026-01-05 01:30,house-1-b,1,2,3,4\n2026-01-05 01:30,house-1,1,2,3,4\n"
    run_ingest(project, "in.csv", **{"in": HEADER + rows(range(50), "house-1") + unusable})
    forget(project, "house-1")
    [kept] = (tmp_path / "set_aside").iterdir()
    assert kept.read_text().count("house-1") == kept.read_text().count("house-1-b") == 2
