"""With no daemon, a saved corrections.csv never leaves the old figure final."""

import os

import pytest

from heat_rollups.errors import UserError
from heat_rollups_tests.billing import START, figures, steady
from heat_rollups_tests.commands import reopened, run
from heat_rollups_tests.projects import deliver, make_project


@pytest.fixture
def project(tmp_path):
    project = make_project(tmp_path, start=START)
    deliver(project, steady("a"), steady("b"))
    (tmp_path / "corrections.csv").write_text(
        "substation_id,kind,time,until,value\na,estimate,2026-01-29,2026-01-29,7\n"
    )
    return project


def shown(project, key):
    return figures(project, "daily").loc[(key, "01-29"), ["energy_sum", "final"]].tolist()


def test_it_is_put_into_force_first(project):
    assert shown(project, "a") == [pytest.approx(7), True]


def test_in_a_read_only_project_its_meters_are_not_final(project, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    protected = reopened(project)
    assert protected.store.read_only
    assert (shown(protected, "a"), shown(protected, "b")) == ([48, False], [48, True])
    assert "saved, but not in force" in run(protected, "review")


def test_once_status_has_adopted_it_the_old_figure_is_not_final(project):
    assert "stale" in run(project, "status")
    assert shown(project, "a") != [48, True]


def test_a_bad_line_stops_the_export(project):
    (project.root / "corrections.csv").write_text("substation_id,kind,time\na,viod,2026-01-29\n")
    with pytest.raises(UserError, match="line 2"):
        shown(project, "a")
