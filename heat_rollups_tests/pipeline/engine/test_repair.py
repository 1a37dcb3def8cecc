"""Late, corrected, repeated and withdrawn readings, and changed settings."""

import numpy as np
import pyarrow as pa
import pytest

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import close_month, parse_month
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.engine.computed import ComputedStep
from heat_rollups.pipeline.engine.gate import due, outdated
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.imports import ImportRequest
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.replace import count_deleted, drop_deleted
from heat_rollups.pipeline.intake.undo import take_back
from heat_rollups.pipeline.operate.housekeeping import sweep_history
from heat_rollups.pipeline.operate.status import standing
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups.store.manifest import IS_UNTOLD
from heat_rollups_tests.fleets import between, records, steady, tiers
from heat_rollups_tests.projects import (
    HEAT,
    Clock,
    TableSource,
    at,
    build_again,
    build_all,
    deliver,
    make_project,
    readings,
)

START = at("2026-01-05")


def column(project, what, name):
    return [row[name] for row in records(project, what)]


def pulled(folder, table, now="2026-01-08T01:00"):
    project = make_project(folder, HEAT + TableSource.CONFIG, clock=Clock(now))
    source = TableSource(project, table)
    build_all(project)
    return project, project.graph.only(RawStep), source


def changed_since_told(project, name):
    return [(part.start - START) // HOUR for part in project.store.partitions(name, ALWAYS, IS_UNTOLD)]


def tell_all(project):
    for name in project.graph.steps:
        project.store.mark_told(project.store.partitions(name))


def test_a_later_delivery_wins_field_by_field_and_an_old_file_does_not_undo_it(tmp_path):
    project = make_project(tmp_path)
    deliver(project, steady(range(3)))
    assert deliver(project, readings([START + HOUR], "a", energy_kwh=1014)).landed == (0, 1, 0, 0)
    again = deliver(project, steady([2, 1, 0]))

    assert again.landed == (0, 0, 1, 0)
    assert column(project, "hourly", "energy_sum") == [14, 6, 0]
    assert column(project, "hourly", "temp_mean") == [70, 70, 70]
    assert column(project, "daily", "reading_count") == [3]


def test_a_restatement_says_what_changed_and_whether_it_was_final(tmp_path):
    project = make_project(tmp_path)
    deliver(project, steady(range(49)))
    assert records(project, "restatements") == []
    deliver(project, readings([START + DAY], "a", energy_kwh=1243))

    logged = [
        (row["time"].day, row["column"], row["old"], row["new"], row["was_final"])
        for row in records(project, "restatements")
    ]
    assert logged == [
        (5, "energy_sum", 240, 243, True),
        (5, "energy_close", 1240, 1243, True),
        (5, "energy_peak", 10, 13, True),
        (6, "energy_sum", 240, 237, True),
        (6, "energy_open", 1240, 1243, True),
    ]
    assert {time.value for time in column(project, "restatements", "restated_at")} == {project.clock()}


def test_a_meter_back_from_three_days_of_outage_changes_those_days_and_no_others(tmp_path):
    project = make_project(tmp_path)
    deliver(project, steady(range(168), "other"), steady(range(61)))
    tell_all(project)
    deliver(project, steady([108]))

    assert changed_since_told(project, "substation_raw") == [108]
    assert changed_since_told(project, "substation_hourly") == list(range(60, 109))
    assert changed_since_told(project, "substation_daily") == [48, 72, 96]
    assert [row["energy_estimated"] for row in records(project, "daily", keys=["a"])] == [0, 0, 120, 240, 120]


def test_a_repeat_marks_nothing(tmp_path):
    project = make_project(tmp_path)
    deliver(project, steady(range(49)))
    tell_all(project)
    deliver(project, steady(range(10, 30)), build=False)
    assert not any(due(step) for step in project.graph.assets())
    assert changed_since_told(project, "substation_raw") == []


def test_undo_brings_back_what_a_file_overwrote_and_keeps_what_others_also_delivered(tmp_path):
    project = make_project(tmp_path)
    raw = project.graph.only(RawStep)
    push(
        raw,
        [Delivery(steady(range(30)), "first.csv", "1"), Delivery(steady(range(20, 49)), "second.csv", "2")],
        close_day=True,
    )
    build_all(project)
    before = tiers(project)
    wrong = readings(START + HOUR * np.arange(5, 40), ["a"] * 30 + ["b"] * 5, energy_kwh=7e5 + np.arange(35))
    push(raw, [Delivery(wrong, "wrong.csv", "3")])
    build_all(project)
    assert tiers(project) != before

    assert take_back([raw], [ImportRequest("renamed.csv", "3")])[0].removed == 5
    build_all(project)
    assert tiers(project) == before
    assert take_back([raw], [ImportRequest("first.csv")])[0].removed == 20


def test_a_day_that_is_emptied_and_filled_again_logs_both(tmp_path):
    project = make_project(tmp_path)
    deliver(project, steady(range(3)))
    take_back([project.graph.only(RawStep)], [ImportRequest("0.csv")])
    build_all(project)
    deliver(project, steady(range(4)))
    sums = [(row["old"], row["new"]) for row in records(project, "restatements") if row["column"] == "energy_sum"]
    assert sums == [(20, None), (None, 30)]


def test_undo_never_takes_another_import_than_the_one_meant(tmp_path):
    raw = make_project(tmp_path).graph.only(RawStep)
    push(
        raw,
        [Delivery(steady(range(3)), "export.csv", "monday"), Delivery(steady(range(3, 9)), "export.csv", "tuesday")],
    )
    push(raw, [Delivery(steady(range(4), key), "m.csv", "same bytes", {"--key": [key]}) for key in "bc"])

    with pytest.raises(UserError, match="has changed since"):
        take_back([raw], [ImportRequest("export.csv", "never taken in")])
    assert take_back([raw], [ImportRequest("export.csv", "tuesday")])[0].removed == 6
    for digest in ("tuesday", None):
        with pytest.raises(UserError, match="taken back already"):
            take_back([raw], [ImportRequest("export.csv", digest)])
    assert take_back([raw], [ImportRequest("m.csv", "same bytes", {"--key": ["b"]})])[0].removed == 4
    assert column(raw.project, "substation_raw", "substation_id").count("c") == 4


def test_an_old_file_can_be_made_to_count_again_and_that_can_be_undone(tmp_path):
    project = make_project(tmp_path)
    raw = project.graph.only(RawStep)
    first = Delivery(steady(range(3)), "first.csv")
    push(raw, [first, Delivery(readings([START + HOUR], "a", energy_kwh=1014)), first])
    assert push(raw, [first], again=True).landed == (0, 1, 0, 0)
    assert column(project, "substation_raw", "energy_kwh") == [1000, 1010, 1020]
    take_back([raw], [ImportRequest("first.csv")])
    assert column(project, "substation_raw", "energy_kwh") == [1000, 1014, 1020]


def test_a_start_moved_earlier_adds_complete_empty_days(tmp_path):
    deliver(make_project(tmp_path), steady(range(24)))
    project = make_project(tmp_path, start="2026-01-01")
    build_all(project)
    assert not any(standing(step).findings for step in project.graph.assets())
    assert len(project.store.partitions("substation_daily")) == 5


def test_another_unit_is_refused(tmp_path):
    deliver(make_project(tmp_path), steady(range(3)))
    with pytest.raises(UserError, match='put back unit = "kWh"'):
        _ = make_project(tmp_path, HEAT.replace('"kWh"', '"MWh"')).store


def test_a_month_with_days_under_other_column_names_is_not_final_and_cannot_be_closed(tmp_path):
    deliver(make_project(tmp_path), steady(range(240)), close_day=False)
    project = make_project(tmp_path, HEAT.replace("counters.energy", "counters.heat"))
    daily, january = project.graph.steps["substation_daily"], parse_month(project, "2026-01")
    with pytest.raises(UserError, match="the readings end on 2026-01-13; take in the rest"):
        close_month(daily, january)

    deliver(project, steady(range(240, 700)))
    assert column(project, "monthly", "status")[0] == "provisional"
    with pytest.raises(UserError, match="some days still have its old name"):
        close_month(daily, january)


def test_rereading_a_source_keeps_a_correction_until_the_source_itself_changes(tmp_path):
    project, raw, source = pulled(tmp_path, steady(range(73)))
    deliver(project, readings([START + HOUR], "a", energy_kwh=1014))
    warmer = steady(range(73)).set_column(3, "supply_temp_c", pa.array([71.0] * 73))
    source.table = warmer
    sweep_history(raw)
    build_all(project)
    assert [(row["energy_sum"], row["temp_mean"]) for row in records(project, "hourly")[:2]] == [(14, 71), (6, 71)]

    for value in (1012.0, 1010.0):
        source.table = warmer.set_column(
            2, "energy_kwh", pa.array([1000, value, *warmer["energy_kwh"].to_pylist()[2:]])
        )
        assert sweep_history(raw) == [Span(START + HOUR, START + 2 * HOUR)]
        build_all(project)
        assert column(project, "hourly", "energy_sum")[0] == value - 1000


def test_an_expired_source_changes_no_figure_and_leaves_nothing_stale(tmp_path):
    project, raw, source = pulled(tmp_path, steady(np.arange(0, 73, 0.25)))
    before = tiers(project)
    source.keeps = 30 * HOUR + 20 * MINUTE
    sweep_history(raw)
    build_again(project, Span(START, START + 3 * DAY))

    assert tiers(project) == before
    assert sweep_history(raw) == []
    with pytest.raises(UserError, match="may have expired"):
        count_deleted(raw, Span(START, START + DAY), [])


def test_replace_drops_only_what_the_source_deleted_of_the_named_meter(tmp_path):
    both = pa.concat_tables([steady(range(73)), steady(range(73), "b")])
    project, raw, source = pulled(tmp_path, both)
    deliver(project, steady([5.5]))
    source.table = pa.concat_tables(
        [between(both, START, START + 3 * HOUR), between(both, START + 8 * HOUR, ALWAYS.end)]
    )
    day = Span(START, START + DAY)

    assert (count_deleted(raw, day, []), count_deleted(raw, day, ["a"])) == (10, 5)
    drop_deleted(raw, day, ["a"])
    build_all(project)
    assert column(project, "daily", "reading_count")[:2] == [24 + 1 - 5, 24]


def test_verify_finds_what_the_source_has_and_raw_lacks(tmp_path):
    project, _, source = pulled(tmp_path, steady(range(73)))
    assert verify(project, ALWAYS, source=True) == []
    source.table = pa.concat_tables([steady(range(73)), steady([0.5], "late")])
    [problem] = verify(project, ALWAYS, source=True)
    assert "lacks 1 of the source's readings, such as late at 2026-01-05 00:30:00" in problem

    source.table = pa.concat_tables(
        [steady(range(72)), readings([START + 72 * HOUR], "a", energy_kwh=1721, supply_temp_c=70)]
    )
    assert verify(project, ALWAYS, source=True) == [
        "substation_raw has an earlier value for 1 of the source's readings, such as a at 2026-01-08 00:00:00"
    ]


def test_a_changed_setting_applies_to_new_hours_and_history_waits_for_a_backfill(tmp_path):
    deliver(make_project(tmp_path), steady(range(49)), close_day=False)
    project = make_project(tmp_path, HEAT.replace("[1, 200]", "[1, 20]"))
    deliver(project, steady(range(49, 73)), steady([3.5]), close_day=False)
    hourly = project.graph.steps["substation_hourly"]

    assert column(project, "daily", "sample_count") == [25, 24, 0]  # the late reading is judged as its day was
    assert outdated(project.store, hourly) == [Span(START, START + 2 * DAY)]
    assert "backfill --from 2026-01-05 --to 2026-01-06" in standing(hourly).findings[0].why
    assert verify(project, ALWAYS) == []
    build(hourly, Span(START, START + DAY), force=True)
    build_all(project)
    assert column(project, "daily", "sample_count") == [0, 24, 0]


def test_another_time_zone_is_refused(tmp_path):
    deliver(make_project(tmp_path), steady(range(3)))
    with pytest.raises(UserError, match='put back timezone = "UTC"'):
        _ = make_project(tmp_path, timezone="Europe/Oslo").store


def test_without_a_start_the_earliest_data_sets_it(tmp_path):
    project = make_project(tmp_path, start=None)
    deliver(project, steady(range(60, 97)))
    deliver(project, steady(range(5, 20)))
    assert Pipeline.open(tmp_path).start() == START
    assert column(project, "daily", "energy_sum") == [190, 240, 240, 240, 0]


def test_it_catches_up_after_three_days_down(tmp_path):
    project, _, _ = pulled(tmp_path, steady(range(200)), now="2026-01-06T01:00")
    project.clock.now += 72 * HOUR
    build_all(project, patient=True)
    assert column(project, "daily", "energy_sum") == [240] * 4


@pytest.mark.parametrize("late", ["live hour", "old hour", "dead meter"])
def test_a_build_computes_as_much_after_four_months_as_after_a_month(tmp_path, monkeypatch, late):
    def partitions_computed(days):
        project = make_project(tmp_path / str(days), clock=Clock("2027-06-01"))
        end = days * 24
        idle = readings(START + HOUR * np.arange(end + 1), "idle", energy_kwh=5)
        project.graph.steps["substation_scan"].batch_rows = 2000
        deliver(project, steady(range(end + 1)), steady(range(30), "dead"), idle, close_day=False)
        arrival = {
            "live hour": pa.concat_tables([steady([end + 1]), steady([end + 1], "new")]),
            "old hour": steady([100.5]),
            "dead meter": steady([29.5], "dead"),
        }[late]
        computed = []
        for step in project.graph.of_kind(ComputedStep):
            monkeypatch.setattr(
                step, "compute", lambda batch, run=step.compute: computed.append(len(batch.edges)) or run(batch)
            )
        deliver(project, arrival, close_day=False)
        return sum(computed)

    assert partitions_computed(120) == partitions_computed(30)
