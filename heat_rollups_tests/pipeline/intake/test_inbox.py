from contextlib import nullcontext

import pytest

from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake import inbox
from heat_rollups.pipeline.intake.inbox import empty_inbox, whole_files
from heat_rollups.pipeline.intake.problems import file_problems
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups_tests.fleets import records
from heat_rollups_tests.ingesting import HEADER, rows, run_ingest
from heat_rollups_tests.projects import make_project

TEXT = "time,substation_id,energy_kwh\n2026-01-05T00:00Z,a,100\n2026-01-05T01:00Z,a,110\n"
DAY = HEADER + rows(range(20))
MISNAMED = DAY.replace("energy_kwh", "energy")
PARTLY_UNUSABLE = DAY.replace("2026-01-05 1", "soon 1", 4)
NO_KEY = DAY.replace("substation_id", "meter")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "inbox").mkdir()
    return make_project(tmp_path)


@pytest.fixture
def empty(project, monkeypatch):
    """Drops files in as NAME.csv and empties the inbox. Gives the number of new readings, and the rejected files."""

    def empty_after(quiet_seconds=60, **files):
        for name, text in files.items():
            (project.root / "inbox" / f"{name}.csv").write_text(text)
        monkeypatch.setattr(inbox, "_quiet_for", lambda path: quiet_seconds)
        taken, rejected = empty_inbox(project.graph.of_kind(RawStep))
        return sum(each.new for each in taken), list(rejected)

    return empty_after


def registers(project):
    return [row["energy_kwh"] for row in records(project, "substation_raw")]


def troubled(project):
    return [problem.file for problem in file_problems(project)]


def test_a_file_is_taken_once_it_is_quiet_and_kept_in_done(project, empty):
    for new in (2, 0):
        assert empty(0, a=TEXT) == (0, [])
        assert empty(5) == (new, [])
    assert sorted(path.name for path in (project.root / "inbox").rglob("*.csv")) == ["2-a.csv", "a.csv"]
    assert (whole_files(project), troubled(project)) == ([], [])


@pytest.mark.parametrize("reopens", [False, True], ids=["keeps it open", "opens it by name again"])
@pytest.mark.parametrize("cut", [0, 5], ids=["after a line", "in a number"])
def test_whatever_a_writer_appends_later_is_taken_in_as_the_same_import(project, empty, reopens, cut):
    text, path = HEADER + rows(range(48)), project.root / "inbox" / "a.csv"
    first, second = (len(HEADER + rows(range(count))) - cut for count in (10, 30))
    with path.open("a") as kept_open:
        for piece in (text[:first], text[first:second], text[second:]):
            with path.open("a") if reopens else nullcontext(kept_open) as out:
                out.write(piece)
                out.flush()
            assert empty()[1] == []
    assert registers(project) == [1000 + 10 * hour for hour in range(48)]
    assert (whole_files(project), troubled(project)) == ([], [])
    run_ingest(project, "--undo", "inbox/done/a.csv")
    assert registers(project) == []


def test_a_rejected_file_that_is_completed_later_is_taken_in(project, empty):
    with (project.root / "inbox" / "a.csv").open("w", buffering=1) as out:
        out.write(TEXT[:10])
        out.flush()
        assert empty() == (0, ["a.csv"])
        out.write(TEXT[10:])
    assert empty() == (2, [])
    assert list((project.root / "inbox" / "rejected").iterdir()) == []


@pytest.mark.parametrize(
    "text", [NO_KEY, HEADER + rows(range(3), first="2025-12-01")], ids=["other header", "too early"]
)
def test_a_bad_file_is_not_mistaken_for_the_rest_of_its_namesake(empty, text):
    empty(a=DAY)
    assert empty(a=text) == (0, ["a.csv"])


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", TEXT[:-2]), ("a.csv.part", TEXT), ("a.parquet", "PAR1 and no more")]
)
def test_a_half_copied_file_waits(project, empty, name, text):
    (project.root / "inbox" / name).write_text(text)
    assert empty(10) == (0, [])
    assert (project.root / "inbox" / name).exists()


def test_an_unusable_file_is_moved_aside_with_its_reason_and_the_others_go_through(project, empty):
    assert empty(early=TEXT.replace("2026", "2025"), good=TEXT) == (2, ["early.csv"])
    assert "set start = 2025-01-05" in (project.root / "inbox" / "rejected" / "early.csv.reason.txt").read_text()


@pytest.mark.parametrize(
    ("text", "file", "reason"),
    [
        (MISNAMED, "inbox/done/a.csv", "has no energy_kwh"),
        (PARTLY_UNUSABLE, "inbox/done/a.csv", "4 of its 20 rows could not be used"),
        (NO_KEY, "inbox/rejected/a.csv", "no column 'substation_id'"),
    ],
    ids=["misnamed", "set aside", "rejected"],
)
@pytest.mark.parametrize("ending", ["corrected file", "dismissed"])
def test_a_problem_names_its_file_and_outlasts_the_next_days_file(project, empty, text, file, reason, ending):
    empty(a=text)
    empty(a=HEADER + rows(range(24, 48)))
    [problem] = file_problems(project)
    assert problem.file == file and reason in problem.reason
    if ending == "dismissed":
        with pytest.raises(UserError, match="no problem to dismiss"):
            run_ingest(project, "--dismiss", file, "typo.csv")
        assert troubled(project) == [file]
        run_ingest(project, "--dismiss", file)
    else:
        empty(a=DAY)
    assert troubled(project) == []


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (MISNAMED, "inbox/done/a.csv --column energy_kwh=energy"),
        (MISNAMED, "inbox/done/a.csv --undo"),
        (MISNAMED, "corrected.csv"),
        (NO_KEY, "inbox/rejected/a.csv --column substation_id=meter"),
    ],
)
def test_a_problem_ends_when_the_file_is_taken_in_properly_or_taken_back(project, empty, text, arguments):
    empty(a=text)
    run_ingest(project, "other.csv", other=HEADER + rows(range(20), "b"))
    assert troubled(project)
    run_ingest(project, *arguments.split(), corrected=DAY)
    assert troubled(project) == []


def test_a_problem_ends_when_the_rows_set_aside_are_corrected_and_taken_in(project, empty):
    empty(a=PARTLY_UNUSABLE)
    [kept] = (project.root / "set_aside").iterdir()
    kept.write_text(kept.read_text().replace("soon", "2026-01-05"))
    run_ingest(project, kept)
    assert (len(registers(project)), troubled(project)) == (20, [])
