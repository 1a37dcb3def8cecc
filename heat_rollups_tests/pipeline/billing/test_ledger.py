"""What closes take up from one another."""

import numpy as np
import pytest

from heat_rollups.cli.billing import run_reopen
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.billing import START, close, figures, hours, reopen, saved, steady
from heat_rollups_tests.commands import run
from heat_rollups_tests.projects import HEAT, Clock, at, build_all, deliver, make_project
from heat_rollups_tests.store.old_stores import old_project
from heat_rollups_tests.webhook import ALERTS

BILL = ["energy_invoiced", "energy_difference", "energy_carried", "energy_to_invoice"]
SPRING = hours(last="2026-04-02")
FEBRUARY = 28 * 48
RENAMED = HEAT.replace("counters.energy", "counters.heat")


@pytest.fixture
def project(tmp_path, webhook):
    """The meter `late` falls silent 10 hours, or 20 kWh, before January ends."""
    project = make_project(tmp_path, HEAT + ALERTS, start=START)
    deliver(project, steady("a", SPRING), steady("late", hours(last="2026-01-31T14:00")))
    return project


def bill(project, month, key="late", **options):
    return [None if np.isnan(each) else each for each in figures(project, **options).loc[key, month][BILL]]


def test_a_difference_is_taken_up_once(project, webhook):
    close(project)
    deliver(project, steady("late", SPRING))
    assert bill(project, "2026-01") == [172, 20, 0, 172]
    assert bill(project, "2026-02") == [None, None, 20, FEBRUARY + 20]
    assert bill(project, "2026-03")[2] == 0

    close(project, "2026-02")
    assert bill(project, "2026-01") == [172, 0, 0, 172]
    assert bill(project, "2026-02") == [FEBRUARY, 0, 20, FEBRUARY + 20]
    assert bill(project, "2026-03")[2] == 0

    build_all(saved(project, "corrections.csv", "substation_id,kind,time\na,swap,2026-01-29 10:00\n"))
    first, second = (sent["text"] for sent in webhook.received)
    assert "+20 kWh to carry forward (late +20)" in first
    assert "-2 kWh to carry forward (a -2)" in second
    assert bill(project, "2026-03", "a")[2] == -2
    assert verify(project, ALWAYS) == []


def test_energy_in_doubt_is_invoiced_once_it_is_ruled_on(project):
    deliver(project, steady("pool", SPRING, jumps=[("2026-01-30T10:00", 300)]))
    close(project)
    held = figures(project).loc["pool", "2026-01"]
    assert held.energy_invoiced == held.energy_sum - held.energy_doubted == 190
    assert held.reason.startswith("a step that the readings cannot decide")

    project = saved(project, "corrections.csv", "substation_id,kind,time\npool,real,2026-01-30 10:00\n")
    close(project, "2026-02")
    assert bill(project, "2026-02", "pool") == [FEBRUARY, 0, 302, FEBRUARY + 302]


def test_an_estimate_stands_until_readings_true_it_up(project):
    assert figures(project).loc["late", "2026-01"].energy_unread == pytest.approx(20)
    close(project, estimate=True)
    close(project, "2026-02", estimate=True)
    assert bill(project, "2026-01") == pytest.approx([192, 0, 0, 192])
    assert bill(project, "2026-02") == pytest.approx([FEBRUARY, 0, 0, FEBRUARY])

    deliver(project, steady("late", hours(last="2026-02-10")))
    assert bill(project, "2026-03")[2] == pytest.approx(0)

    after = hours("2026-02-10", "2026-04-02")
    deliver(project, steady("late", after, rate=1.5, opening=1000 + 13 * 24 * 0.5))
    assert bill(project, "2026-03")[2] == pytest.approx(-19 * 24 * 0.5)
    assert figures(project).loc["late", "2026-02"].energy_invoiced_unread == pytest.approx(FEBRUARY)


def test_the_estimate_of_a_meter_that_is_retired_unread_is_credited(project):
    close(project, estimate=True)
    close(project, "2026-02", estimate=True)
    project = saved(project, "devices.csv", "substation_id,active_to\nlate,2026-01-31\n")
    assert bill(project, "2026-03")[2:] == pytest.approx([-20 - FEBRUARY] * 2)


def test_reopening_puts_the_difference_back_and_leaves_a_trace(project, monkeypatch, capsys):
    close(project)
    deliver(project, steady("late", SPRING))
    before = figures(project)
    close(project, "2026-02")
    with pytest.raises(UserError, match="2026-02 was closed after 2026-01"):
        reopen(project, "2026-01")
    monkeypatch.chdir(project.root)
    run_reopen("2026-02")
    assert "Reopened 2026-02 (closed on 2026-12-01 00:00, 2,708 kWh)" in capsys.readouterr().err
    assert figures(project).equals(before)
    with pytest.raises(UserError, match="2026-02 is not closed"):
        reopen(project, "2026-02")

    close(project, "2026-02")
    trace = export(project, "closes").to_pandas()
    assert list(trace.reopened_at.notna()) == [False, True, False]
    assert list(trace.energy_carried) == [0, 20, 20]


def test_a_month_that_is_closed_out_of_turn_carries_nothing(project):
    close(project)
    close(project, "2026-03")
    deliver(project, steady("late", SPRING))
    close(project, "2026-02")
    assert bill(project, "2026-02")[2] == 0
    assert bill(project, "2026-04")[2] == 20 + 31 * 48


def reconfigured(project, body, backfill_from):
    changed = make_project(project.root, body + ALERTS, start=START)
    for step in changed.graph.tiers("substation"):
        build(step, Span(at(backfill_from), at("2026-04-03")), force=True)
    build_all(changed)
    return changed


def test_a_renamed_counter_carries_its_difference_once(project, webhook):
    close(project)
    deliver(project, steady("late", SPRING))
    in_part = reconfigured(project, RENAMED, "2026-01-31")
    assert "backfill --from 2026-01-28 --to 2026-01-30` first" in run(in_part, "close", "2026-02")
    renamed = reconfigured(project, RENAMED, START)
    assert "nothing is carried" not in run(renamed, "close", "2026-02")
    found = figures(renamed)
    assert list(found.heat_to_invoice["late"][:3]) == [172, FEBRUARY + 20, 31 * 48]
    assert list(found.heat_to_invoice["a"][:3]) == [192, FEBRUARY, 31 * 48]
    assert not any("is back at" in sent["text"] for sent in webhook.received)


def test_a_renamed_counter_keeps_what_was_estimated_carried_and_reopened(project):
    close(project, estimate=True)
    deliver(project, steady("late", SPRING, jumps=[("2026-01-31T20:00", 1)]))
    close(project, "2026-02")
    reopen(project, "2026-02")
    close(project, "2026-02")
    renamed = reconfigured(project, RENAMED, START)
    assert list(figures(renamed).heat_to_invoice["late"][:3]) == pytest.approx([192, FEBRUARY + 1, 31 * 48])
    assert export(renamed, "closes")["heat_carried"].to_pylist() == pytest.approx([0, 1, 1])


def test_a_close_names_a_counter_that_has_gone_and_its_difference_waits(project):
    close(project)
    deliver(project, steady("late", SPRING))
    other = reconfigured(project, HEAT.replace("energy", "heat"), "2026-03-01")
    assert "`energy` was invoiced earlier" in run(other, "close", "2026-03")
    assert bill(make_project(project.root, HEAT + ALERTS, start=START), "2026-04")[2] == 20


def test_noise_on_a_large_register_is_no_difference(tmp_path, caplog):
    project = make_project(tmp_path, start=START)
    time = hours()
    deliver(project, steady("a", np.delete(time, np.s_[20:70]), opening=987_654_321.123, rate=0.37))
    close(project)
    deliver(project, steady("a", time[20:70], opening=987_654_321.123, rate=0.37))
    assert (bill(project, "2026-01", "a")[1], bill(project, "2026-02", "a")[2]) == (0, 0)
    assert "has moved" not in caplog.text


@pytest.mark.parametrize(("format", "backfill_from"), [(1, "2026-01-31"), (2, "2026-01-31"), (2, "2026-02-01")])
def test_a_month_that_an_earlier_release_closed_is_carried_forward(tmp_path, format, backfill_from):
    project = Pipeline.open(old_project(tmp_path / "old", format), Clock("2027-02-01"))
    assert bill(project, "2026-01", "b") == [28, 20, 0, 28]
    later = hours("2026-02-02", "2026-03-02")
    deliver(project, *(steady(key, later, opening=1000 - 3 * 48) for key in "ab"), build=False)
    assert "substation_daily" not in catch_up(project.graph.assets())
    with pytest.raises(UserError, match="Run `heat-rollups backfill`"):
        close(project, "2026-02")
    for step in ("substation_hourly", "substation_daily"):
        build(project.graph.steps[step], Span(at(backfill_from), at("2026-02-02")), force=True)
    catch_up(project.graph.assets())
    close(project, "2026-02")
    assert bill(project, "2026-01", "b") == [28, 0, 0, 28]
    assert bill(project, "2026-02", "b") == [FEBRUARY, 0, 20, FEBRUARY + 20]
    assert bill(project, "2026-02", "a") == [FEBRUARY, 0, 0, FEBRUARY]
