import pytest

from heat_rollups.defs.automation import inbox
from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.operate.mishaps import has_mishap, note_mishap
from heat_rollups_tests.defs.ticking import Automation
from heat_rollups_tests.ingesting import HEADER, daily_sums, rows
from heat_rollups_tests.projects import make_project


@pytest.fixture
def automation(tmp_path, instance, monkeypatch):
    """A day's readings wait in the inbox."""
    monkeypatch.setattr("heat_rollups.pipeline.intake.inbox._quiet_for", lambda path: 60)
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "day.csv").write_text(HEADER + rows(range(26)))
    return Automation(make_project(tmp_path), instance)


def test_a_tick_takes_a_small_file_all_the_way_to_its_day(automation):
    note_mishap(automation.project, "run/inbox_job", "An earlier run failed", "")
    tick = automation.sense("inbox")
    assert (tick.run_requests, daily_sums(automation.project)) == ([], [("a", 240)])
    assert "took 26 new readings" in tick.skip_message
    automation.sense("inbox")
    assert not has_mishap(automation.project, "run/inbox_job")


@pytest.mark.parametrize(("in_a_tick", "runs"), [(10**6, []), (100, [True])])
def test_a_rejected_file_is_one_incident(automation, tmp_path, monkeypatch, in_a_tick, runs):
    monkeypatch.setattr(inbox, "_MOST_BYTES_IN_A_TICK", in_a_tick)
    (tmp_path / "inbox" / "broken.csv").write_text("no,readings\nin,here\n")
    assert automation.repair("inbox") == runs
    assert daily_sums(automation.project) == [("a", 240)]
    assert (tmp_path / "inbox" / "rejected" / "broken.csv").exists()
    automation.sense("problems")
    assert list(alerts.open_incidents(automation.project)) == ["file/rejected/broken.csv"]


def test_a_large_file_gets_a_run_which_builds_its_day_too(automation, monkeypatch):
    monkeypatch.setattr(inbox, "_MOST_BYTES_IN_A_TICK", 100)
    assert automation.repair("inbox") == [True]
    assert daily_sums(automation.project) == [("a", 240)]


@pytest.mark.parametrize(
    ("name", "text"),
    [("heat_rollups.toml", '[layouts.new]\nheader = ["time"]\n'), ("devices.csv", "substation_id,unit\na,MWh\n")],
)
def test_a_tick_reads_no_file_under_settings_that_have_changed_since_it_was_loaded(automation, tmp_path, name, text):
    with (tmp_path / name).open("a") as file:
        file.write(text)
    assert len(automation.sense("inbox").run_requests) == 1
    assert (tmp_path / "inbox" / "day.csv").exists()
