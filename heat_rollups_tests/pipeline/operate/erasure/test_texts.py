"""A key is found in text that is about its meter, and in no other."""

import pytest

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


def test_files_as_they_came_are_named_and_left(tmp_path):
    project = make_project(tmp_path)
    for folder in ("done", "rejected"):
        (tmp_path / "inbox" / folder).mkdir(parents=True)
        (tmp_path / "inbox" / folder / f"{folder}.csv").write_text(HEADER + rows(range(25), "house-4"))
    run_ingest(project, "inbox/done/done.csv")
    (reason := tmp_path / "inbox/rejected/rejected.csv.reason.txt").write_text("The counter of house-4 falls.")
    said = forget(project, "house-4")
    assert "in inbox/done/: 'done.csv'" in said and "in inbox/rejected/: 'rejected.csv'" in said
    assert "house-4" in (tmp_path / "inbox/rejected/rejected.csv").read_text()
    assert "house-4" not in reason.read_text()
