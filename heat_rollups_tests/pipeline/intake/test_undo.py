"""An undo takes back exactly one import, and ends in the state of a project that never had it."""

import json
import re
from unittest.mock import patch

import pytest

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import close_month, parse_month
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.intake.imports import Imports
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.store import upgrade
from heat_rollups.store.edit import Conflict, Edit
from heat_rollups.store.manifest import notes
from heat_rollups_tests.fleets import records, steady
from heat_rollups_tests.ingesting import HEADER, TOTAL, daily_sums, rows, run_ingest, whole_state
from heat_rollups_tests.projects import HEAT, Clock, TableSource, at, build_all, make_project

GOOD = HEADER + rows(range(24))
SOIL = '[measurements.soil]\nkey = "probe"\nfields = ["moisture"]\nwindow = "15m"\n'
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
    assert "taken back already" in run_ingest(project, "--undo", undone)
    assert whole_state(project) == before


def test_running_it_again_finishes_an_undo_that_was_killed_after_its_commit(project):
    run_ingest(project, "good.csv", good=GOOD)
    before = whole_state(project)
    run_ingest(project, "other.csv", other=HEADER + rows(range(24), "b"))
    with patch("heat_rollups.pipeline.engine.build.build", side_effect=SystemExit), pytest.raises(SystemExit):
        run_ingest(project, "--undo", "other.csv")
    assert whole_state(project) != before
    assert "taken back already" in run_ingest(project, "--undo", "other.csv")
    assert whole_state(project) == before


def test_a_file_taken_in_twice_goes_at_once_and_leaves_an_empty_project(project):
    empty = whole_state(project)
    for _ in range(2):
        run_ingest(project, "good.csv", good=GOOD)
    run_ingest(project, "--undo", "good.csv")
    assert whole_state(project) == empty


def test_files_are_taken_back_all_or_none(project):
    run_ingest(project, "good.csv", good=GOOD)
    before = whole_state(project)
    with pytest.raises(UserError, match="typo"):
        run_ingest(project, "--undo", "good.csv", "typo.csv")
    build_all(project)
    assert whole_state(project) == before


@pytest.mark.parametrize("day", ["2026-02-20", "2025-12-01"], ids=["later", "earlier"])
def test_a_misdated_row_leaves_no_trace(project, day):
    run_ingest(project, "good.csv", good=GOOD)
    before = whole_state(project)
    run_ingest(project, "wrong.csv", wrong=HEADER + f"{day} 12:00,a,{1300 if day > '2026' else 900},70\n")
    run_ingest(project, "--undo", "wrong.csv")

    assert whole_state(project) == before
    assert verify(project, project.lifetime()) == []
    assert {row["new"] for row in records(project, "restatements") if f"{row['time']:%F}" == day} == {None}
    with pytest.raises(UserError, match="the readings end on 2026-01-05"):
        close_month(project.graph.steps["substation_daily"], parse_month(project, "2026-01"))


def test_another_measurement_loses_the_days_that_the_file_added_and_nothing_else(tmp_path):
    project = make_project(tmp_path, HEAT + SOIL, start=None)
    run_ingest(project, "good.csv", "soil.csv", good=GOOD, soil="time,probe,moisture\n2026-01-05 06:10,p,31\n")
    before = records(project, "soil"), project.store.spans("soil_windows"), project.store.spans("substation_daily")
    run_ingest(project, "wrong.csv", wrong="time,probe,moisture\n2026-01-01 06:00,p,30\n2026-01-09 06:00,p,30\n")
    build_all(project)
    assert project.store.first("substation_daily").start == at("2026-01-01")
    run_ingest(project, "--undo", "wrong.csv")
    after = records(project, "soil"), project.store.spans("soil_windows"), project.store.spans("substation_daily")
    assert (after, daily_sums(project), project.start()) == (before, [("a", 230)], at("2026-01-05"))


def test_a_closed_month_stays_so_that_its_invoice_is_credited(project):
    run_ingest(project, "good.csv", good=HEADER + rows(range(49), first="2026-01-30"))
    close_month(project.graph.steps["substation_daily"], parse_month(project, "2026-01"))
    run_ingest(project, "--undo", "good.csv")
    assert [(row["energy_invoiced"], row["energy_difference"]) for row in records(project, "monthly")] == [(480, -480)]


def test_the_start_returns_to_that_of_the_source(tmp_path):
    project = make_project(tmp_path, HEAT + TableSource.CONFIG, start=None, clock=Clock("2026-01-07"))
    TableSource(project, steady(range(48)))
    build_all(project)
    before = whole_state(project)
    run_ingest(project, "wrong.csv", wrong=HEADER + "2026-01-02 12:00,a,900,70\n")
    build_all(project)
    assert project.start() == at("2026-01-02")
    run_ingest(project, "--undo", "wrong.csv")
    assert whole_state(project) == before


def test_a_writer_that_read_hours_which_are_withdrawn_meanwhile_starts_again(project):
    run_ingest(project, "good.csv", "late.csv", good=GOOD, late=HEADER + rows([100]))
    edit = Edit(project.store.manifest, project.store.files)
    edit.put(edit.partitions("substation_raw", Span(at("2026-01-07"), at("2026-01-07") + HOUR)))
    run_ingest(project, "--undo", "late.csv")
    with pytest.raises(Conflict):
        edit.commit()
    with pytest.raises(UserError, match="missing"):
        build(project.graph.steps["substation_daily"], Span(at("2026-01-07"), at("2026-01-07") + DAY))


def as_format_2_recorded(project):
    """The notes as the upgrade leaves them, without flags."""
    for content, note in project.store.every(Imports, "substation_raw").items():
        old = [[each.turn, each.number, each.name, each.digest, None, each.start, each.end] for each in note.entries]
        name = Imports.name_at(["substation_raw", content])
        with project.store.manifest.connect() as connection:
            connection.execute(
                notes.update().where(notes.c.name == name).values(json=json.dumps(upgrade._imports(old)))
            )


def test_an_import_whose_flags_were_not_recorded_is_known_by_its_readings(project):
    take_both_districts(project)
    run_ingest(project, "late.csv", late=HEADER + rows([100]))
    as_format_2_recorded(project)
    with pytest.raises(UserError, match="its flags were not recorded"):
        run_ingest(project, "--undo", "all.csv")
    run_ingest(project, "--undo", "all.csv", "--where", "district=north")
    run_ingest(project, "--undo", "late.csv")
    assert daily_sums(project) == [("s", 230)]
    assert project.store.last("substation_raw").through == at("2026-01-06")
