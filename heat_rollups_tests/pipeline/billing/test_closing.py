import pytest

from heat_rollups.core.time.spans import HOUR
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import parse_month
from heat_rollups.pipeline.engine.alerts import open_incidents
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.housekeeping import collect_garbage
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.billing import START, close, figures, hours, steady
from heat_rollups_tests.commands import run
from heat_rollups_tests.projects import HEAT, Clock, at, build_all, command, deliver, make_project, readings
from heat_rollups_tests.webhook import ALERTS

INVOICE = ["energy_invoiced", "energy_sum", "energy_difference"]
LAST_HEARD = "2026-01-31T14:00"


@pytest.fixture
def project(tmp_path, webhook):
    project = make_project(tmp_path, HEAT + ALERTS, start=START)
    deliver(project, steady("a"), steady("late", hours(last=LAST_HEARD)))
    return project


@pytest.fixture
def alerts(webhook):
    return webhook.received


def test_late_readings_show_as_a_difference_and_raise_one_alert(project, alerts):
    close(project)
    assert list(figures(project).loc["late", "2026-01"][INVOICE]) == [172, 172, 0]
    deliver(project, steady("late"))
    found = figures(project)
    assert list(found.loc["late", "2026-01"][INVOICE]) == [172, 192, 20]
    assert list(found.loc["a", "2026-01"][INVOICE]) == [192, 192, 0]
    assert found.loc["a", "2026-02"][["energy_invoiced", "energy_difference"]].isna().all()
    [sent] = alerts
    assert "2026-01 has moved" in sent["text"]
    assert "energy: +20 kWh to carry forward (late +20)" in sent["text"]
    assert not open_incidents(project)

    build(project.graph.only(DailyStep), parse_month(project, "2026-01").clip(project.lifetime()), force=True)
    assert len(alerts) == 1


def test_energy_that_moves_within_a_closed_month_raises_no_alert(project, alerts):
    close(project)
    deliver(project, readings([at("2026-01-30")], "a", energy_kwh=1096.7))
    assert figures(project, "daily").loc["a", "01-29"]["energy_sum"] == pytest.approx(48.7)
    assert (figures(project).loc["a", "2026-01"]["energy_difference"], alerts) == (0, [])


def test_a_forced_rebuild_under_new_settings_raises_the_alert(project, alerts):
    close(project)
    make_project(project.root, HEAT.replace('unit = "kWh"', 'unit = "kWh", valid = [1010, 1e9]') + ALERTS, start=START)
    changed = Pipeline.open(project.root, project.clock)
    for step in changed.graph.tiers("substation"):
        build(step, parse_month(project, "2026-01").clip(project.lifetime()), force=True)
    assert ["-20 kWh" in sent["text"] for sent in alerts] == [True]


def test_meters_that_come_and_go_after_closing_are_charged_and_credited(project, alerts):
    close(project)
    (project.root / "devices.csv").write_text("substation_id,active_to\na,2025-12-31\n")
    deliver(project, steady("new"))
    found = figures(project).xs("2026-01", level="time")
    assert found["energy_difference"].to_dict() == {"a": -192, "late": 0, "new": 192}
    assert found["energy_invoiced"].to_dict() == {"a": 192, "late": 172, "new": 0}
    assert len(alerts) == 1


def test_a_month_that_moves_back_says_so(project, alerts):
    close(project)
    devices = project.root / "devices.csv"
    devices.write_text("substation_id,active_from\na,2026-01-29\n")
    build_all(project)
    devices.unlink()
    build_all(project)
    assert [sent["title"] for sent in alerts] == [
        "2026-01 has moved since it was closed",
        "2026-01 is back at what was invoiced",
    ]


def test_the_invoiced_figure_is_rounded_as_it_was_on_the_invoice(project):
    deliver(project, steady("b", hours(last=LAST_HEARD), opening=1000.4, rate=0.2))
    billed = figures(project, decimals=0).loc["b", "2026-01"]["energy_sum"]
    close(project)
    deliver(project, steady("b", opening=1000.4, rate=0.2))
    assert list(figures(project, decimals=0).loc["b", "2026-01"][INVOICE]) == [billed, 20, 2]
    assert billed == 18  # 1018 - 1000, of 17.2


def test_the_invoice_outlives_housekeeping(project):
    close(project)
    deliver(project, steady("late"))
    for _ in range(2):
        collect_garbage(project)
        project.clock.now += 24 * HOUR
    assert figures(project).loc["late", "2026-01"]["energy_invoiced"] == 172


def test_a_second_close_is_refused(project):
    close(project)
    with pytest.raises(UserError, match="2026-01 was closed on 2026-12-01"):
        close(project)


@pytest.mark.parametrize(
    ("month", "cause"),
    [
        ("2026-12", "still open"),
        ("2026-02", "the readings end on 2026-02-03"),
        ("2025-12", "no readings"),
        ("2026-13", "YYYY-MM"),
        ("January", "YYYY-MM"),
    ],
)
def test_a_month_that_cannot_be_invoiced_is_refused(project, month, cause):
    with pytest.raises(UserError, match=cause):
        close(project, month)
    assert figures(project)["energy_invoiced"].isna().all()


def test_a_saved_correction_is_in_force_in_the_close(project):
    (project.root / "corrections.csv").write_text("substation_id,kind,time\na,swap,2026-01-29 10:00\n")
    assert close(project)["energy_invoiced"].to_pylist() == [190, 172]


def test_a_day_that_waits_for_repair_holds_up_the_close(project):
    deliver(project, steady("late"), build=False)
    with pytest.raises(UserError, match="heat-rollups repair"):
        close(project)


def test_the_command_says_what_is_provisional(project):
    said = command(project.root, "close", "2026-01").stderr
    assert "Closed 2026-01: 2 meters, 364 kWh." in said
    assert "Provisional: late." in said
    assert "without --estimate: 20 kWh, for 1 meter" in said
    assert "1 meter is held" in said


def test_energy_that_moves_between_two_batches_of_a_month_raises_no_alert(project, alerts):
    close(project)
    project.graph.only(DailyStep).batch_rows = 1
    deliver(project, readings([at("2026-01-30")], "a", energy_kwh=1097))
    assert list(figures(project, "daily").loc["a"]["energy_sum"][1:3]) == [49, 47]
    assert alerts == []


def test_an_alert_is_sent_only_for_what_was_committed_and_outlasts_a_crash(project, alerts, monkeypatch):
    close(project)
    daily = project.graph.only(DailyStep)
    monkeypatch.setattr(daily, "outbox", lambda: None)
    deliver(project, steady("late"))
    assert alerts == []
    build_all(Pipeline.open(project.root, project.clock))
    assert ["has moved" in sent["text"] for sent in alerts] == [True]


def test_a_month_that_was_passed_over_is_named(tmp_path):
    project = make_project(tmp_path, start=START, clock=Clock("2026-04-05"))
    deliver(project, steady("a", hours(START, "2026-04-02")))
    assert "Not closed" not in run(project, "close", "2026-01")
    assert "Not closed, and so not invoiced: 2026-02." in run(project, "close", "2026-03")
