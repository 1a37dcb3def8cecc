"""Which meters are held, and why."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.pipeline.billing.current import make_current
from heat_rollups.pipeline.billing.holds import held_sentence, holds
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.billing import START, figures, hours, steady
from heat_rollups_tests.projects import HEAT, at, deliver, make_project, readings

END = "2026-04-10"


def listed(project, *arguments):
    return [(hold.key, hold.cause) for hold in holds(project.graph.only(DailyStep), *arguments)]


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "devices.csv").write_text("substation_id,active_to\nunseen,\ngone,2026-02-05\n")
    project, time = make_project(tmp_path, start=START), hours(last=END)
    valueless = np.where(time < at("2026-04-01"), (time - time[0]) / HOUR, np.nan)
    deliver(
        project,
        steady("healthy", time),
        steady("daily", time[6::24]),
        steady("weekly", time[4 * 24 : -2 * 24 : 7 * 24]),
        steady("dead", hours(last="2026-02-02")),
        steady("gone", hours(last="2026-02-02")),
        steady("leaps", time, jumps=[("2026-03-10 12:00", 9000)]),
        readings(time, "valueless", energy_kwh=valueless, supply_temp_c=70),
        readings(time, "thermometer", supply_temp_c=70),
    )
    return project


def test_each_meter_that_cannot_be_invoiced_is_listed_with_the_largest_stake_first(fleet):
    found = holds(fleet.graph.only(DailyStep))
    assert [(hold.key, hold.cause) for hold in found] == [
        ("leaps", "stake"),
        ("dead", "silent"),
        ("valueless", "no_value"),
        ("thermometer", "no_value"),
        ("unseen", "never_reported"),
    ]
    assert (found[0].span, found[0].stake) == (Span(at("2026-03-10 11:00"), at("2026-03-10 12:00")), 9000)
    assert found[1].stake == pytest.approx(48 * (found[1].until - at("2026-02-02")) / DAY, rel=0.01)
    assert held_sentence(found).startswith("5 meters are held")
    assert held_sentence([]) == ""
    assert listed(fleet, Span(at(START), at("2026-02-01"))) == [
        ("thermometer", "no_value"),
        ("unseen", "never_reported"),
    ]
    assert listed(fleet, Span(at("2026-04-01"), at("2026-04-02")), ["dead", "leaps"]) == [("dead", "silent")]


def test_an_estimate_releases_only_its_own_hours(fleet):
    (fleet.root / "corrections.csv").write_text(
        "substation_id,kind,time,until,value\n"
        "dead,estimate,2026-02-02,2026-02-28,1296\n"
        "leaps,estimate,2026-03-10,2026-03-10,48\n"
    )
    february, keys = Span(at("2026-02-01"), at("2026-03-01")), ["dead", "leaps"]
    assert ("leaps", "not_in_force") in listed(fleet)
    assert make_current(fleet.graph.only(DailyStep))[:2] == ([], [])
    assert listed(fleet, february, keys) == []
    [hold] = holds(fleet.graph.only(DailyStep), keys=keys)
    assert (hold.key, hold.since) == ("dead", february.end)
    assert figures(fleet).loc[("dead", "2026-02"), ["energy_sum", "final"]].tolist() == [1344, True]


def test_days_that_wait_for_a_repair_hold_every_meter(fleet):
    deliver(fleet, steady("healthy", np.array([at("2026-02-10 10:30")])), build=False)
    first = holds(Pipeline.open(fleet.root, fleet.clock).graph.only(DailyStep))[0]
    assert (first.key, first.cause, first.span) == ("", "repair", Span(at("2026-02-10"), at("2026-02-11")))


def test_days_with_other_columns_hold_every_meter_as_in_the_statement(tmp_path):
    deliver(make_project(tmp_path, start=START), steady("a"))
    renamed = make_project(tmp_path, HEAT.replace("counters.energy", "counters.heat"), start=START)
    [hold] = holds(renamed.graph.only(DailyStep))
    assert (hold.key, hold.cause, hold.since) == ("", "other_columns", at(START))
    assert figures(renamed).loc["a", "2026-01"].reason == hold.reason


def test_a_key_is_out_of_service_while_its_last_word_is_a_swap_with_only_the_old_register(tmp_path):
    swaps = [f"{key},swap,2026-02-02 10:30,1261," for key in ("out", "resumes", "dies")]
    swaps += ["midnight,swap,2026-02-03 00:00,1288,", "replaced,swap,2026-02-02 10:30,1261,0"]
    (tmp_path / "corrections.csv").write_text("\n".join(["substation_id,kind,time,old_close,new_open", *swaps]))
    project, before = make_project(tmp_path, start=START), hours(last="2026-02-02 06:00")
    deliver(
        project,
        steady("healthy", hours(last=END)),
        *(steady(key, before) for key in ("out", "resumes", "dies", "midnight", "replaced")),
        steady("resumes", hours("2026-02-20", "2026-02-25"), opening=0),
        steady("dies", hours("2026-02-02 12:00", "2026-02-02 15:00"), opening=0),
    )
    assert sorted(listed(project)) == [("dies", "silent"), ("replaced", "silent"), ("resumes", "silent")]
    months = figures(project)
    assert months.loc["out"][["energy_sum", "final"]].to_numpy().tolist() == [[192, True], [69, True]]
    assert months.loc["midnight"]["final"].tolist() == [True, True]


def test_the_days_between_active_from_and_the_first_reading_are_held_as_in_the_statement(tmp_path):
    starts = "late,2026-01-29\nsoon,2026-02-03\nbrief,2026-02-03\n"
    (tmp_path / "devices.csv").write_text(f"substation_id,active_from\n{starts}")
    project = make_project(tmp_path, start=START)
    deliver(
        project,
        steady("healthy", hours(last=END)),
        steady("late", hours("2026-03-10", END)),
        steady("soon", hours("2026-02-20", END)),
        steady("brief", hours("2026-02-20", "2026-02-22")),
    )
    found = {hold.key: hold for hold in holds(project.graph.only(DailyStep)) if hold.cause == "not_begun"}
    february = Span(at("2026-02-03"), at("2026-02-20"))
    spans = {"late": Span(at("2026-01-29"), at("2026-03-10")), "soon": february, "brief": february}
    assert {key: hold.span for key, hold in found.items()} == spans
    assert sorted(listed(project, Span(at("2026-03-01"), at("2026-04-01")))) == [
        ("brief", "silent"),
        ("late", "not_begun"),
    ]
    assert (
        figures(project).loc["late"]["reason"].fillna("").tolist()[:3]
        == [f"{found['late'].reason} (from 2026-01-29 00:00)"] * 3
    )
