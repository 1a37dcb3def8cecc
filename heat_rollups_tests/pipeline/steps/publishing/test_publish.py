import time

import numpy as np
import pytest

from heat_rollups.connectors.influxdb.sink import InfluxSink
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build, catch_up
from heat_rollups.pipeline.engine.gate import due
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.imports import ImportRequest
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.undo import take_back
from heat_rollups.pipeline.operate.status import standing
from heat_rollups.pipeline.steps.publishing.influxdb import Intent, PublishStep
from heat_rollups_tests.influx_projects import START, Site
from heat_rollups_tests.influx_proxy import Reply, pass_on, proxy_to
from heat_rollups_tests.projects import HEAT, build_all, deliver, make_project, readings

TIMES = START + np.arange(49) * HOUR
TWO_DAYS = Span(START, START + 2 * DAY)
PUBLISHERS = {"substation_hourly_published", "substation_daily_published"}


@pytest.fixture
def site(influx, tmp_path):
    return Site(influx, tmp_path)


def meter(key="a", temp=70.1):
    return readings(TIMES, key, energy_kwh=1000 + np.arange(49) / 3, supply_temp_c=temp)


def first_hour_at(temp):
    return readings([START], "a", supply_temp_c=temp)


def meter_without_first_temp():
    return meter(temp=np.where(TIMES == START, np.nan, 70.1))


def publish_and_lose_first_temp(project):
    import_file(project, first_hour_at(50), "temp.csv")
    take_back([project.graph.steps["substation_raw"]], [ImportRequest("temp.csv")])
    build_all(project)


def as_points(project, tier):
    table = export(project, tier, TWO_DAYS)
    rows = table.set_column(0, "time", table["time"].cast("int64")).to_pylist()
    points = [{name: value for name, value in row.items() if value == value} for row in rows]
    return sorted(points, key=lambda point: (point["substation_id"], point["time"]))


def assert_level(site, project):
    assert site.hours() == as_points(project, "hourly")
    assert site.days() == as_points(project, "daily")
    assert project.store.every(Intent) == {}


def import_file(project, table, name):
    push(project.graph.steps["substation_raw"], [Delivery(table, name)], close_day=True)
    return catch_up(project.graph.assets())


def test_points_are_the_rows_and_a_rerun_changes_nothing(site):
    with proxy_to(site.influx.url) as proxy:
        project = site.project(pull=False, url=proxy.url)
        deliver(project, meter(), meter("b", temp=np.nan))
        assert (len(site.hours()), len(site.days())) == (96, 4)
        assert_level(site, project)
        proxy.requests.clear()
        for step in project.graph.of_kind(PublishStep):
            build(step, TWO_DAYS, force=True)
        assert proxy.requests
        assert not [request for request in proxy.requests if b"/write" in request or b"DELETE" in request]


def test_a_forced_run_puts_back_points_that_the_server_lost(site):
    site.influx.require_deletes()
    project = site.project(pull=False)
    deliver(project, meter())
    site.influx.client.execute(site.daily, "DELETE FROM substation_daily")
    build(project.graph.steps["substation_daily_published"], TWO_DAYS, force=True)
    assert_level(site, project)


def test_a_restatement_leaves_no_stale_field(site):
    site.influx.require_deletes()
    project = site.project(pull=False)
    deliver(project, meter_without_first_temp(), meter("b"))
    publish_and_lose_first_temp(project)
    assert "temp_mean" not in site.hours()[0]
    assert_level(site, project)


@pytest.mark.parametrize("key", ["x", "a b,c=d", "it's \"Å\\水"])
def test_a_vanished_row_is_deleted(site, key):
    site.influx.require_deletes()
    project = site.project(pull=False)
    deliver(project, meter())
    assert import_file(project, meter(key), "wrong.csv") == {}
    assert {point["substation_id"] for point in site.days()} == {"a", key}
    take_back([project.graph.steps["substation_raw"]], [ImportRequest("wrong.csv")])
    build_all(project)
    assert {point["substation_id"] for point in site.hours()} == {"a"}
    assert_level(site, project)


def test_the_points_of_withdrawn_days_are_deleted_once_the_server_answers(site, monkeypatch):
    site.influx.require_deletes()
    project = site.project(pull=False)
    deliver(project, meter()[:24])
    import_file(project, meter()[24:], "misdated.csv")
    assert (len(site.hours()), len(site.days())) == (48, 2)
    take_back([project.graph.steps["substation_raw"]], [ImportRequest("misdated.csv")])

    def fail(sink, span):
        raise UserError("down")

    with monkeypatch.context() as patch:
        patch.setattr(InfluxSink, "read", fail)
        assert set(catch_up(project.graph.assets())) == PUBLISHERS
    build_all(project)
    assert_level(site, project)
    assert (len(site.hours()), len(site.days())) == (24, 1)
    assert project.store.spans("substation_daily_published") == project.store.spans("substation_daily")


@pytest.mark.parametrize("key", ["end\\", "two\nlines", "a\\,b"])
def test_a_key_that_would_come_back_changed_is_refused_by_name(site, key):
    errors = import_file(site.project(pull=False), meter(key), "odd.csv")
    assert set(errors) == PUBLISHERS
    assert all(repr(key) in str(error) for error in errors.values())
    assert site.hours() == []


def test_points_written_just_before_a_crash_are_known_afterwards(site, monkeypatch):
    site.influx.require_deletes()
    project = site.project(pull=False)
    deliver(project, meter())
    apply = InfluxSink.apply

    def write_and_die(sink, changes):
        apply(sink, changes)
        raise UserError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(InfluxSink, "apply", write_and_die)
        deliver(project, first_hour_at(50), build=False)
        assert set(import_file(project, meter("x"), "wrong.csv")) == PUBLISHERS
    assert len(site.days()) == 4

    restarted = site.project(pull=False)
    take_back([restarted.graph.steps["substation_raw"]], [ImportRequest("wrong.csv")])
    deliver(restarted, first_hour_at(60))
    assert (len(site.days()), site.hours()[0]["temp_mean"]) == (2, 60)
    assert_level(site, restarted)


def test_an_outage_blocks_no_rollup_and_is_caught_up(site):
    with proxy_to(site.influx.url, lambda request, forward: Reply(503, b"down")) as proxy:
        project = site.project(pull=False, url=proxy.url)
        assert set(import_file(project, meter(), "a.csv")) == PUBLISHERS
        assert export(project, "daily", TWO_DAYS).num_rows == 2
        proxy.tamper = pass_on
        project.clock.now += 2 * MINUTE
        assert all(due(step) for step in project.graph.of_kind(PublishStep))
        build_all(project, patient=True)
    assert_level(site, project)


@pytest.mark.parametrize(
    "line",
    [
        f"substation_id=a energy_sum=1 {START}",
        f"substation_id=other energy_sum=1 {START + 5}",
        f"substation_id=a,site=x energy_sum=1 {START}",
        f"substation_id=a energy_sum=1 {START + 9 * DAY}",
        f"substation_id=a energy_sum=1 {START - 9 * DAY}",
    ],
)
def test_nothing_is_written_over_or_beside_foreign_points(site, line):
    site.influx.write(site.daily, f"substation_daily,{line}")
    before = site.days()
    errors = import_file(site.project(pull=False), meter(), "a.csv")
    assert list(errors) == ["substation_daily_published"]
    assert "other names" in str(errors["substation_daily_published"])
    assert "publish_from = " in str(errors["substation_daily_published"])
    assert site.days() == before


def test_a_point_of_ours_that_something_else_changed_is_left_alone(site):
    project = site.project(pull=False)
    deliver(project, meter())
    site.influx.write(site.daily, f"substation_daily,substation_id=a energy_sum=1 {START}")
    assert "did not write" in str(import_file(project, first_hour_at(60), "fix.csv")["substation_daily_published"])
    assert site.days()[0]["energy_sum"] == 1


def test_not_even_a_repair_touches_what_is_before_publish_from(site):
    deliver(site.project(pull=False), meter())
    before = site.days()
    project = site.project(pull=False, publish_from="2026-01-06")
    deliver(project, meter(temp=60))
    assert site.days() == [before[0], as_points(project, "daily")[1]]
    assert [point["temp_mean"] for point in site.hours()] == [70.1] * 24 + [60] * 24

    project = site.project(pull=False)
    for step in project.graph.of_kind(PublishStep):
        build(step, TWO_DAYS, force=True)
    assert_level(site, project)


def test_after_a_cut_over_only_the_trials_days_that_are_to_be_published_are_outdated(site):
    deliver(site.project(pull=False, suffix="_trial"), meter())
    second_day = Span(START + DAY, START + 2 * DAY)
    for step in site.project(pull=False, publish_from="2026-01-06").graph.of_kind(PublishStep):
        assert [(each.state, each.spans) for each in standing(step).findings] == [("outdated", [second_day])]
        build(step, second_day, force=True)
        assert standing(step).findings == []


def test_where_nothing_can_be_deleted_stale_values_are_zeroed_and_named(site, monkeypatch):
    monkeypatch.setattr(InfluxSink, "_can_delete", lambda sink, span: False)
    project = site.project(pull=False)
    deliver(project, meter_without_first_temp())
    import_file(project, meter("x"), "wrong.csv")
    take_back([project.graph.steps["substation_raw"]], [ImportRequest("wrong.csv")])
    publish_and_lose_first_temp(project)
    hour, vanished = site.hours()[0], site.days()[2]
    assert (hour["withdrawn"], hour["temp_mean"], hour["sample_count"]) == ("temp_max,temp_mean,temp_min", 0, 0)
    assert (vanished["substation_id"], vanished["energy_sum"], vanished["final"]) == ("x", 0, False)
    assert "energy_sum" in vanished["withdrawn"]
    deliver(project, first_hour_at(60))
    assert (site.hours()[0]["withdrawn"], site.hours()[0]["temp_mean"]) == ("", 60)


@pytest.mark.parametrize(("ours", "theirs"), [("db", "db/old"), ("db/new", "db")])
def test_deleting_spares_the_same_measurement_in_another_retention_policy(site, ours, theirs):
    site.influx.bucket("db")
    site.influx.bucket(max(ours, theirs))
    site.hourly, theirs = site.influx.name(ours), site.influx.name(theirs)
    site.influx.write(theirs, f"substation_hourly,substation_id=a energy_sum=1 {START}")
    project = site.project(pull=False)
    deliver(project, meter_without_first_temp())
    publish_and_lose_first_temp(project)
    assert not site.hours()[0].get("temp_mean")
    assert len(site.influx.points(theirs, "substation_hourly")) == 1


def test_rows_older_than_the_bucket_keeps_are_left_out(site):
    site.hourly = site.influx.bucket("short", keep_hours=10)
    site.project(pull=False)
    config = (site.folder / "heat_rollups.toml").read_text().split("\n", 2)[2]
    project = make_project(site.folder, config, start=None, clock=time.time_ns)
    times = (time.time_ns() // HOUR - np.arange(48)[::-1]) * HOUR
    deliver(project, readings(times, "a", energy_kwh=np.arange(48)))
    assert 7 <= len(site.hours()) <= 10
    assert project.store.spans("substation_hourly_published", ALWAYS)[0].start <= times[0]


def test_windows_are_published_with_their_own_fields(site):
    body = f"""
    [measurements.gps]
    key = "tracker"
    fields = ["lat", "lon"]
    window = "30m"
    fn = "last"
    publish = {{ bucket = "{site.hourly}", measurement = "gps 30m" }}
    """
    project = make_project(site.folder, body + site.influx.settings())
    deliver(project, readings(START + np.array([0, 10, 40]) * MINUTE, "t", lat=[1, 2, 3], lon=[4, 5, 6]))
    assert site.influx.points(site.hourly, "gps 30m") == [
        {"tracker": "t", "time": START, "lat": 2, "lon": 5},
        {"tracker": "t", "time": START + 30 * MINUTE, "lat": 3, "lon": 6},
    ]


def test_a_metric_is_published_as_its_value(site):
    metric = f"""
    [metrics.total_samples]
    type = "running_total"
    of = "substation.reading_count"
    publish = {{ bucket = "{site.daily}", measurement = "total" }}
    """
    deliver(make_project(site.folder, HEAT + metric + site.influx.settings()), meter())
    assert site.influx.points(site.daily, "total")[1] == {"substation_id": "a", "time": START + DAY, "value": 48}
