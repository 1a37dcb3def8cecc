"""An undo takes back exactly one import, and ends in the state of a project that never had it."""

import json
import re

import pytest

from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.imports import Imports
from heat_rollups.store.manifest import notes
from heat_rollups_tests.ingesting import HEADER, TOTAL, daily_sums, rows, run_ingest, whole_state
from heat_rollups_tests.projects import HEAT, build_all, make_project

GOOD = HEADER + rows(range(24))
DISTRICTS = (
    HEADER.replace("\n", ",district\n") + rows(range(24), "n", more=",north") + rows(range(24), "s", more=",south")
)


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, HEAT + TOTAL, start=None)


def take_both_districts(project):
    for district in ("north", "south"):
        run_ingest(project, "all.csv", "--where", f"district={district}", all=DISTRICTS)


def test_the_flags_choose_the_import(project):
    take_both_districts(project)
    with pytest.raises(UserError, match="is known to have had these flags"):
        run_ingest(project, "--undo", "all.csv", "--where", "district=west")
    run_ingest(project, "--undo", "all.csv", "--where", "district=north")
    assert daily_sums(project) == [("s", 230)]


def test_where_several_imports_fit_they_are_listed_and_nothing_changes(project):
    take_both_districts(project)
    with pytest.raises(UserError, match="several imports fit") as refusal:
        run_ingest(project, "--undo", "all.csv")
    assert daily_sums(project) == [("n", 230), ("s", 230)]
    [north] = re.findall(r"--import (\d+)  all.csv --where district=north", str(refusal.value))
    run_ingest(project, "--undo", "all.csv", "--import", north)
    assert daily_sums(project) == [("s", 230)]


@pytest.mark.parametrize("copy", [GOOD, GOOD.replace(",", ";")], ids=["same bytes", "saved again"])
@pytest.mark.parametrize("undone", ["good.csv", "copy.csv"])
def test_a_copy_is_an_import_of_its_own(project, copy, undone):
    run_ingest(project, "good.csv", good=GOOD)
    before = whole_state(project)
    assert "took 0 new readings" in run_ingest(project, "copy.csv", copy=copy)
    assert "Removed 0 readings" in run_ingest(project, "--undo", undone)
    with pytest.raises(UserError, match="taken back already"):
        run_ingest(project, "--undo", undone)
    assert whole_state(project) == before


def test_files_are_taken_back_all_or_none(project):
    run_ingest(project, "good.csv", good=GOOD)
    before = whole_state(project)
    with pytest.raises(UserError, match="typo"):
        run_ingest(project, "--undo", "good.csv", "typo.csv")
    build_all(project)
    assert whole_state(project) == before


def as_format_2_recorded(project):
    """The notes by position, without flags."""
    for content, note in project.store.every(Imports, "substation_raw").items():
        old = [[each.turn, each.number, each.name, each.digest, None, each.start, each.end] for each in note.entries]
        name = Imports.name_at(["substation_raw", content])
        with project.store.manifest.connect() as connection:
            connection.execute(notes.update().where(notes.c.name == name).values(json=json.dumps(old), format=2))


def test_an_import_whose_flags_were_not_recorded_is_known_by_its_readings(project):
    take_both_districts(project)
    run_ingest(project, "late.csv", late=HEADER + rows([100]))
    as_format_2_recorded(project)
    with pytest.raises(UserError, match="its flags were not recorded"):
        run_ingest(project, "--undo", "all.csv")
    run_ingest(project, "--undo", "all.csv", "--where", "district=north")
    run_ingest(project, "--undo", "late.csv")
    assert daily_sums(project) == [("s", 230)]
