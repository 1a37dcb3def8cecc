import pytest

from heat_rollups.pipeline.intake import inbox
from heat_rollups.pipeline.intake.inbox import empty_inbox
from heat_rollups_tests.projects import make_project

TEXT = "time,substation_id,energy_kwh\n2026-01-05T00:00Z,a,100\n2026-01-05T01:00Z,a,110\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "inbox").mkdir()
    return make_project(tmp_path)


def empty_after(project, monkeypatch, quiet_seconds):
    monkeypatch.setattr(inbox, "_quiet_for", lambda path: quiet_seconds)
    taken, rejected = empty_inbox(project)
    return sum(each.new for each in taken), list(rejected)


def test_a_file_is_taken_once_it_is_quiet_and_kept_in_done(project, monkeypatch):
    for new in (2, 0):
        (project.root / "inbox" / "a.csv").write_text(TEXT)
        assert empty_after(project, monkeypatch, 0) == (0, [])
        assert empty_after(project, monkeypatch, 5) == (new, [])
    assert sorted(path.name for path in (project.root / "inbox").rglob("*.csv")) == ["2-a.csv", "a.csv"]


def test_a_file_that_is_open_for_writing_waits_however_quiet(project, monkeypatch):
    with (project.root / "inbox" / "a.csv").open("w") as out:
        out.write(TEXT)
        out.flush()
        assert empty_after(project, monkeypatch, 1000) == (0, [])
    assert empty_after(project, monkeypatch, 1000) == (2, [])


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", TEXT[:-2]), ("a.csv.part", TEXT), ("a.parquet", "PAR1 and no more")]
)
def test_a_half_copied_file_waits(project, monkeypatch, name, text):
    (project.root / "inbox" / name).write_text(text)
    assert empty_after(project, monkeypatch, 10) == (0, [])
    assert (project.root / "inbox" / name).exists()


def test_an_unusable_file_is_moved_aside_with_its_reason_and_the_others_go_through(project, monkeypatch):
    (project.root / "inbox" / "early.csv").write_text(TEXT.replace("2026", "2025"))
    (project.root / "inbox" / "good.csv").write_text(TEXT)
    assert empty_after(project, monkeypatch, 60) == (2, ["early.csv"])
    assert "set start = 2025-01-05" in (project.root / "inbox" / "rejected" / "early.csv.reason.txt").read_text()
