import pytest

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.engine.gate import due, outdated
from heat_rollups.pipeline.intake.corrections import adopt_corrections
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.pipeline.steps.metrics.helping import (
    FILTER,
    START,
    TOTAL,
    backfill,
    errors,
    exported,
    noons,
    project_with,
    reopened,
    series,
)
from heat_rollups_tests.projects import build_all, command, deliver, make_project, readings

NORTH = TOTAL + 'where = { district = "north" }\n'


def test_a_reading_on_an_edge_counts_once_where_between_counts_it_twice(tmp_path):
    project = project_with(tmp_path, TOTAL + FILTER)
    deliver(project, readings([START, START + DAY, START + 2 * DAY], "a", supply_temp_c=[40, 80, 90]))
    assert series(project, "total", "a") == [1, 2, 3]
    assert series(project, "smooth", "a") == [40, 50, 60]


def test_a_silent_meter_keeps_the_total_that_an_inner_join_drops(tmp_path):
    project = project_with(tmp_path, TOTAL)
    for day in range(5):
        deliver(project, noons("steady", [day]), noons("paused", {day} & {0, 3}), noons("dead", {day} & {1}))
    assert series(project, "total", "paused") == [1, 1, 1, 2, 2]
    assert series(project, "total", "dead") == [1, 1, 1, 1]


@pytest.mark.parametrize("start", ["2025-03-01", None])
def test_totals_are_right_when_the_start_is_long_before_the_data_or_moves_earlier(tmp_path, start):
    project = project_with(tmp_path, TOTAL + FILTER, start=start)
    deliver(project, noons("a", [0, 1], 80))
    assert series(project, "total", "a") == [1, 2]
    deliver(project, noons("a", [-120], 40))
    assert series(project, "total", "a") == [1] * 120 + [2, 3]
    assert series(project, "smooth", "a") == [40, 50, 57.5]


def test_totals_follow_a_configured_start_that_is_moved_earlier(tmp_path):
    deliver(project_with(tmp_path, TOTAL), noons("a", [0, 1]))
    project = project_with(tmp_path, TOTAL, start="2026-01-01")
    deliver(project, noons("a", [-2]))
    assert series(project, "total", "a") == [1, 1, 2, 3]


def test_a_replay_stops_once_the_state_is_unchanged(tmp_path):
    project = project_with(tmp_path, FILTER.replace("0.25", "0.9"))
    for day in range(8):
        deliver(
            project, readings(range(START + day * DAY, START + (day + 1) * DAY, 10 * MINUTE), "a", supply_temp_c=70)
        )
    deliver(project, readings([START + 2 * DAY - MINUTE], "a", supply_temp_c=170), build=False)
    step, replayed = project.graph.steps["smooth"], []
    [stale] = due(step)
    build(step, stale, advance=replayed.append)
    assert (replayed[0].start, replayed[-1].end) == (START + DAY, START + 3 * DAY)
    assert exported(project, "smooth")["a", START + 2 * DAY] == pytest.approx(79)
    assert due(step) == []


def test_a_metric_added_later_fills_its_own_history(tmp_path):
    deliver(project_with(tmp_path), noons("a", range(3)))
    project = project_with(tmp_path, TOTAL)
    assert [step.name for step in project.graph.assets() if due(step)] == ["total"]
    build_all(project)
    assert series(project, "total", "a") == [1, 2, 3]


def test_a_metric_that_was_taken_out_for_a_while_catches_up_on_late_readings(tmp_path):
    deliver(project_with(tmp_path, TOTAL), noons("a", [0, 2]))
    deliver(project_with(tmp_path), noons("a", [1]))
    project = project_with(tmp_path, TOTAL)
    build_all(project)
    assert series(project, "total", "a") == [1, 2, 3]


def test_a_changed_setting_marks_only_its_own_partitions_and_leaves_no_step(tmp_path):
    deliver(project_with(tmp_path, TOTAL + FILTER), noons("a", [0, 1], [40, 80]))
    project = project_with(tmp_path, TOTAL + FILTER.replace("0.25", "0.5"))
    marked = {step.name: outdated(project.store, step) for step in project.graph.assets()}
    assert {name: spans for name, spans in marked.items() if spans} == {"smooth": [Span(START, START + 2 * DAY)]}

    # Each partition is what its own alpha gives over the whole history: 0.25 for a repair, 0.5 for a new one.
    deliver(project, noons("a", [1, 2], [120, 100]))
    assert series(project, "smooth", "a") == [40, 60, 90]
    backfill(project, "smooth", Span(START, START + DAY))
    assert series(project, "smooth", "a") == [40, 60, 90]
    backfill(project, "smooth")
    assert series(project, "smooth", "a") == [40, 80, 90]
    assert outdated(project.store, project.graph.steps["smooth"]) == []


def test_voided_readings_leave_the_filter(tmp_path):
    project = project_with(tmp_path, FILTER)
    deliver(project, noons("a", range(3), [40, 190, 80]))
    (tmp_path / "corrections.csv").write_text("substation_id,kind,time,until\na,void,2026-01-06,2026-01-06\n")
    adopt_corrections(project.graph.steps["substation_raw"])
    build_all(project)
    assert series(project, "smooth", "a") == [40, 50]


def test_where_follows_devices_csv_without_a_backfill(tmp_path):
    devices = tmp_path / "devices.csv"
    devices.write_text("substation_id;District\na;North \nb;south\n")
    project = project_with(tmp_path, NORTH)
    deliver(project, *(noons(key, [0, 1]) for key in "abc"))
    assert {key for key, _ in exported(project, "total")} == {"a"}

    devices.write_text("substation_id,district\na,north\nb,south\nd,south\n")
    assert due(reopened(project).graph.steps["total"]) == []

    devices.write_text("substation_id,district\na,south\nc,north\nd,north\n")
    project = reopened(project)
    assert outdated(project.store, project.graph.steps["total"]) == []
    deliver(project, noons("d", [1, 2]))
    assert [series(project, "total", key) for key in "acd"] == [[], [1, 2, 2], [1, 2]]
    assert due(project.graph.steps["total"]) == []


def test_where_takes_lists_numbers_and_several_attributes(tmp_path):
    (tmp_path / "devices.csv").write_text("substation_id,floor,billed\n01,1,TRUE\n02,2.0,true\n03,2,false\n04,,true\n")
    project = project_with(tmp_path, TOTAL + "where = { floor = [1, 2], billed = true }")
    assert project.graph.steps["total"].settings.keys == ("01", "02")


@pytest.mark.parametrize(
    ("tables", "devices", "message"),
    [
        (NORTH, "", "`where` needs a devices.csv"),
        (
            NORTH,
            "substation_id,area\na,north\n",
            "names `district`, but the columns of devices.csv are 'substation_id'",
        ),
        (NORTH, "substation_id,district\na,nord\n", "picks no meter: `district` in devices.csv is 'nord'"),
        (TOTAL.replace("reading_count", "temp_mean"), "", "adds up; this project has substation.energy_sum,"),
        (FILTER.replace("supply_temp_c", "energy_kwh"), "", "a gauge's field or a windowed field"),
        (TOTAL.replace("metrics.total", "metrics.daily"), "", "rename the metric"),
        (TOTAL + 'publish = { bucket = "b", measurement = "m" }', "", "needs an [influxdb] table"),
    ],
)
def test_a_faulty_table_is_explained_and_stops_no_tier(tmp_path, tables, devices, message):
    (tmp_path / "devices.csv").write_text(devices)
    project = project_with(tmp_path, tables)
    deliver(project, noons("a", [0]), build=False)
    [error] = errors(project).values()
    assert error.startswith("metric `") and message in error
    assert series(project, "daily", "a", "temp_mean") == [70]


@pytest.mark.parametrize("alpha", ["-0.1", "1.01", "nan", "90"])
def test_alpha_outside_0_to_1_is_refused(tmp_path, alpha):
    with pytest.raises(UserError, match=r"metrics\.smooth\.alpha: it is .* must be from 0 to 1"):
        project_with(tmp_path, FILTER.replace("0.25", alpha))


def test_a_windowed_field_can_be_filtered_under_limits_without_an_upper_end(tmp_path):
    body = """
    [measurements.soil]
    key = "substation_id"
    fields.moisture = { valid = [0, inf] }
    window = "1m"
    [metrics.smooth]
    type = "exponential_filter"
    of = "soil.moisture"
    alpha = 0.5
    """
    deliver(make_project(tmp_path, body), readings([START, START + 1, START + HOUR], "a", moisture=[10, -1, 20]))
    project = make_project(tmp_path, body.replace("0.5", "1"))
    deliver(project, readings([START + HOUR], "a", moisture=30))
    assert series(project, "smooth", "a") == [10, 20]


def test_the_heat_template_counts_samples(tmp_path):
    write_project(tmp_path, timezone="UTC")
    (tmp_path / "in.csv").write_text("time,substation_id,energy_kwh\n2026-01-05 10:00,a,1\n2026-01-06 10:00,a,2\n")
    command(tmp_path, "ingest", "in.csv")
    assert command(tmp_path, "export", "total_samples").stdout.splitlines() == [
        "time,substation_id,value",
        "2026-01-05T00:00:00+00:00,a,1",
        "2026-01-06T00:00:00+00:00,a,2",
    ]
