"""On a real instance, with SQLite storage. The tests tick the sensors, and the alerts go to a loopback webhook."""

from base64 import b64decode
from unittest.mock import patch
from xml.etree import ElementTree

import dagster as dg
import pytest

from heat_rollups.core.time.spans import HOUR, MINUTE, Span
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.assets.event_log import latest_evaluation
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.alerts import RETRY_AFTER, open_incidents
from heat_rollups.pipeline.operate.freshness import sampled_lags
from heat_rollups_tests.farm import make_farm
from heat_rollups_tests.projects import TableSource, at, build_all, readings
from heat_rollups_tests.webhook import ALERTS

START = at("2026-01-05")


class Farm:
    def __init__(self, folder, instance, *edits):
        self.project = make_farm(folder, "2026-01-05 03:20", *edits, more=ALERTS)
        self.definitions, self.instance, self.cursors = build_definitions(self.project), instance, {}

    def run(self, job, hour=None):
        key = None if hour is None else f"2026-01-05-{hour:02d}:00"
        job = self.definitions.resolve_job_def(job)
        return job.execute_in_process(instance=self.instance, partition_key=key, raise_on_error=False)

    def tick(self, *sensors):
        for name in sensors:
            context = dg.build_sensor_context(self.instance, self.cursors.get(name), definitions=self.definitions)
            result = self.definitions.resolve_sensor_def(name).evaluate_tick(context)
            self.cursors[name] = result.cursor
        return result

    def follow(self):
        """The hours would only slow the tests down."""
        with patch("heat_rollups.defs.automation.upkeep.tell_dagster"):
            return self.tick("partition_status", "problems")

    def break_soil(self, span):
        table = readings(range(START, START + 9 * HOUR, MINUTE), "a", moisture=20)
        source = TableSource(self.project, table, "soil_moisture")
        source.broken = span
        return source


@pytest.fixture
def farm(tmp_path, instance, webhook):
    return Farm(tmp_path / "farm", instance)


def incidents(webhook):
    return [message["incident"] for message in webhook.received]


def test_the_lateness_asset_shows_its_figures_and_a_histogram(farm):
    build_all(farm.project)
    result = farm.run("soil_moisture_lateness_job")
    metadata = result.asset_materializations_for_node("soil_moisture_lateness")[0].metadata
    assert [metadata[name].value for name in ("p99_s", "recommended_s", "status")] == [45, 90, "ok"]
    image = ElementTree.fromstring(b64decode(metadata["histogram"].value.partition("base64,")[2].rstrip(")")))
    assert {"p99 45 s", "offset 90 s"} <= set(image.itertext())
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True, True]


def test_p99_past_80_percent_of_the_offset_warns_once_and_a_new_offset_is_measured(tmp_path, instance, webhook):
    tight = Farm(tmp_path / "farm", instance, ('"14m"', '"13m"'))
    build_all(tight.project)
    assert len(tight.tick("gps_position_freshness").run_requests) == 1
    for _ in range(2):
        assert tight.run("gps_position_lateness_job").success
        tight.follow()
    assert not tight.tick("gps_position_freshness").run_requests
    assert incidents(webhook) == ["check/gps_position_lateness/p99_within_offset"]
    assert "The recommended offset is 14m" in webhook.received[0]["text"]


def test_freshness_is_checked_while_nothing_runs(farm, webhook):
    check = dg.AssetCheckKey(dg.AssetKey("soil_moisture_lateness"), "keeps_up")
    for incident in (1, 2):
        build_all(farm.project)
        farm.tick("problems", "soil_moisture_freshness")
        assert latest_evaluation(farm.instance, check)[0].passed
        for _ in range(2):
            farm.project.clock.now += 15 * MINUTE
            farm.tick("problems", "soil_moisture_freshness")
        assert latest_evaluation(farm.instance, check)[0].severity == dg.AssetCheckSeverity.WARN
        assert incidents(webhook).count("check/soil_moisture_lateness/keeps_up") == incident


def test_a_first_start_keeps_up_for_as_long_as_it_gets_on(farm, webhook):
    check = dg.AssetCheckKey(dg.AssetKey("soil_moisture_lateness"), "keeps_up")
    for hour in range(2):
        farm.tick("problems", "soil_moisture_freshness")
        assert latest_evaluation(farm.instance, check)[0].passed
        farm.project.clock.now += 5 * MINUTE
        assert farm.run("raw_of_soil_moisture", hour).success
    assert "check/soil_moisture_lateness/keeps_up" not in incidents(webhook)


def test_the_sensor_samples_freshness_lag_and_outlives_a_broken_source(farm):
    source = farm.break_soil(Span(START, START + 9 * HOUR))
    assert "the server is down" in farm.tick("soil_moisture_freshness").skip_message
    source.broken = None
    farm.tick("soil_moisture_freshness")
    assert len(sampled_lags(farm.project.graph.assets()[0], farm.project.lifetime())) == 1


def test_an_outage_is_one_incident_whichever_runs_meet_it(farm, webhook):
    source = farm.break_soil(Span(START, START + 9 * HOUR))
    for job, hour in (("soil_moisture_open_hour_job", None), ("soil_moisture_windows_job", 0)):
        assert not farm.run(job, hour).success
        farm.follow()
    assert incidents(webhook) == ["run/soil_moisture_raw"]
    assert "the server is down" in webhook.received[0]["text"]

    source.broken = None
    farm.project.clock.now += 5 * MINUTE
    assert farm.run("soil_moisture_open_hour_job").success
    farm.follow()
    assert "run/soil_moisture_raw" in open_incidents(farm.project), "the first hour is still failing"
    assert farm.run("raw_of_soil_moisture", 0).success
    farm.follow()
    assert "run/soil_moisture_raw" not in open_incidents(farm.project)

    source.broken = Span(START, START + HOUR)
    farm.run("raw_of_soil_moisture", 0)
    farm.follow()
    assert [each for each in incidents(webhook) if each.startswith("run/")] == ["run/soil_moisture_raw"] * 2


def test_a_run_that_dies_alerts_when_the_webhook_is_back(farm, webhook):
    job = farm.definitions.resolve_job_def("inbox_job")
    farm.instance.report_run_failed(farm.instance.create_run_for_job(job, tags=job.run_tags), "Its process is gone.")
    webhook.status = 503
    assert "HTTP 503" in farm.follow().skip_message
    webhook.status = 200
    farm.project.clock.now += RETRY_AFTER
    farm.follow()
    assert incidents(webhook) == ["run/inbox_job"]
    assert "Its process is gone." in webhook.received[0]["text"]


def test_the_schedule_is_weekly_unless_configured(tmp_path, instance):
    def cron(name, more):
        definitions = build_definitions(make_farm(tmp_path / name, "2026-01-06", more=more))
        return definitions.resolve_schedule_def("gps_position_lateness_schedule").cron_schedule

    assert cron("usual", "") == "0 6 * * 1"
    assert cron("daily", '[lateness]\nschedule = "30 4 * * *"') == "30 4 * * *"
    with pytest.raises(UserError, match="not a cron schedule"):
        cron("wrong", '[lateness]\nschedule = "weekly"')
