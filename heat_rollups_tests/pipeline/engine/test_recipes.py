"""New rules and changed settings never restate a figure in silence."""

from dataclasses import replace

import pytest

from heat_rollups.config.fields import Model
from heat_rollups.core.arrays.tables import values, with_columns
from heat_rollups.core.time.spans import ALWAYS, DAY, Span
from heat_rollups.pipeline.engine.gate import due, outdated
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.status import standing
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.pipeline.steps.tallied import TalliedStep
from heat_rollups_tests.billing import START, figures, hours, steady
from heat_rollups_tests.projects import HEAT, at, build_again, build_all, deliver, make_project, readings

BUILT = Span(at(START), at("2026-02-01"))
WARM = readings([at("2026-01-29T06:00")], "a", supply_temp_c=94)


@pytest.fixture
def project(tmp_path):
    project = make_project(tmp_path, start=START)
    for first, last in [(START, "2026-01-29T23:00"), ("2026-01-30", "2026-01-31T23:00")]:
        deliver(project, steady("a", hours(first, last)))
    return project


@pytest.fixture
def upgraded(project, monkeypatch):
    """The project under rules that take every temperature for a degree warmer, and whose carry has other columns."""
    compute = ScanStep.compute

    def new_rules(step, batch):
        carry = batch.carry and batch.carry.drop_columns(["new"])
        output = compute(step, type(batch)(**vars(batch) | {"carry": carry}))
        rows = with_columns(output.rows, {name: values(output.rows, name) + 1 for name in ("temp_mean", "temp_max")})
        return replace(output, rows=rows, carry=output.carry.append_column("new", [[0] * output.carry.num_rows]))

    monkeypatch.setattr(ScanStep, "compute", new_rules)
    for kind in (ScanStep, TalliedStep, HourlyStep, DailyStep):
        monkeypatch.setattr(kind, "rules_version", kind.rules_version + 1)
    return Pipeline.open(project.root, project.clock)


def backfill(project, span):
    build_again(project, span)
    build_all(project)


def causes(project, column):
    log = export(project, "restatements").to_pylist()
    return {(f"{row['time']:%m-%d}", row["cause"]) for row in log if row["column"] == column}


def test_a_changed_default_changes_the_hash():
    class Before(Model):
        limit: int = 1

    class After(Model):
        limit: int = 2

    assert Recipe.of(Before(), 1).hash() != Recipe.of(After(), 1).hash()


def test_a_late_reading_waits_for_the_backfill_that_status_names(upgraded):
    hourly, before = upgraded.graph.only(HourlyStep), figures(upgraded, "daily")
    assert verify(upgraded, ALWAYS) == []
    deliver(upgraded, WARM)
    held = figures(upgraded, "daily")
    assert held.drop(columns="final").equals(before.drop(columns="final"))
    assert (before["final"].iloc[1], held["final"].iloc[1]) == (True, False)
    assert not any(map(due, upgraded.graph.assets()))
    [older] = standing(hourly).findings
    assert (older.state, older.spans, older.behind) == ("outdated", [BUILT], True)
    assert "heat-rollups backfill --from 2026-01-28 --to 2026-01-31" in older.why

    backfill(upgraded, BUILT)
    assert list(figures(upgraded, "daily")["temp_max"]) == [71, 95, 71, 71]
    assert causes(upgraded, "temp_max") == {(f"01-{day}", "new rules") for day in range(28, 32)}
    assert standing(hourly).findings == []


def test_new_hours_go_on_under_new_rules_and_the_edge_is_held_until_the_backfill(upgraded):
    deliver(upgraded, steady("a", hours("2026-02-01", "2026-02-03")))
    days = figures(upgraded, "daily")[:6]
    assert list(days["temp_max"]) == [70] * 4 + [71] * 2
    assert list(days["final"]) == [True, True, True, False, False, True]
    assert outdated(upgraded.store, upgraded.graph.only(HourlyStep)) == [BUILT]
    backfill(upgraded, BUILT)
    days = figures(upgraded, "daily")[:6]
    assert (list(days["energy_sum"]), days["final"].all()) == ([48] * 6, True)


def test_a_backfill_of_one_day_restates_that_day_alone(upgraded):
    backfill(upgraded, Span(at("2026-01-29"), at("2026-01-29") + DAY))
    days = figures(upgraded, "daily")
    assert (list(days["temp_max"]), list(days["energy_sum"])[:3]) == ([70, 71, 70, 70], [48] * 3)


def test_a_restatement_names_late_readings_or_changed_settings(project):
    deliver(project, WARM)
    late = ("01-29", "late or corrected readings or corrections")
    assert causes(project, "temp_max") == {late}
    backfill(stricter := make_project(project.root, HEAT.replace("200", "90"), start=START), BUILT)
    assert causes(stricter, "temp_max") == {late, ("01-29", "changed settings")}
