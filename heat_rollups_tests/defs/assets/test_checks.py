"""On a real instance with SQLite storage. The alerts go to a loopback webhook."""

from urllib.parse import unquote
from xml.etree import ElementTree

import dagster as dg
import numpy as np
import pytest

from heat_rollups.core.time.spans import Span
from heat_rollups.defs.assemble import build_definitions
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import REPAIR_TAG
from heat_rollups.defs.automation import upkeep
from heat_rollups.pipeline.engine.alerts import open_incidents
from heat_rollups_tests.billing import hours, steady
from heat_rollups_tests.projects import HEAT, Clock, at, deliver, make_project
from heat_rollups_tests.tampering import tamper
from heat_rollups_tests.webhook import ALERTS

DAILY = dg.AssetKey("substation_daily")
DAYS = ["2026-01-28", "2026-01-29", "2026-01-30", "2026-01-31"]
LAST_READING = "2026-01-31T23:59"


class Site:
    def __init__(self, folder, instance):
        self.project = make_project(folder, HEAT + ALERTS, start=DAYS[0], clock=Clock("2026-02-01T09:00"))
        self.definitions, self.keys = build_definitions(self.project), Partitions(self.project)
        self.daily, self.instance = self.project.graph.steps["substation_daily"], instance
        upkeep.recognise(instance, self.keys)

    def deliver(self, *tables):
        deliver(self.project, *tables)
        for step in self.project.graph.assets():
            if step is not self.daily:  # the hours would only slow the tests down
                self.project.store.mark_told(self.project.store.partitions(step.name))

    def run(self, first=DAYS[0], end="2026-02-01", **tags):
        tags |= self.keys.tags(self.daily, Span(at(first), at(end)))
        job = self.definitions.resolve_job_def("daily_of_substation")
        return job.execute_in_process(instance=self.instance, tags=tags, raise_on_error=False)

    def tell(self):
        return upkeep.tell_dagster(self.instance, self.keys)

    def alert(self):
        context = dg.build_sensor_context(self.instance, definitions=self.definitions)
        self.definitions.resolve_sensor_def("problems").evaluate_tick(context)

    def results(self, check):
        """By day, as the UI works them out."""
        key = dg.AssetCheckKey(DAILY, check)
        [state] = self.instance.event_log_storage.get_asset_check_state([(key, self.keys.by_grain["day"])]).values()
        found = {day: status.value for status, days in state.subsets.items() for day in days.value.get_partition_keys()}
        return [found.get(day) for day in DAYS]

    def metadata(self, day):
        [record] = self.instance.fetch_materializations(dg.AssetRecordsFilter(DAILY, [day]), limit=1).records
        return record.asset_materialization.metadata


@pytest.fixture
def site(tmp_path, instance, webhook):
    return Site(tmp_path / "site", instance)


def meter(key, last=LAST_READING, away=()):
    times = [time for time in [*hours(last=last), at(last)] if not any(at(a) <= time < at(b) for a, b in away)]
    return steady(key, np.array(times))


AWAY = [("2026-01-29", "2026-01-30")]
PASSED, FAILED = "SUCCEEDED", "FAILED"


@pytest.mark.parametrize("way", ["run", "tell"])
def test_each_day_of_a_range_has_its_own_results_and_pictures(site, way):
    site.deliver(meter("a"), meter("<b>=1+1</b>", away=AWAY))
    assert site.run().success if way == "run" else site.tell() == 4
    assert site.results("silent_meters") == [PASSED, FAILED, PASSED, PASSED]
    assert site.results("reconciles") == site.results("not_negative") == [PASSED] * 4

    shown = site.metadata(DAYS[1])
    image = ElementTree.fromstring(unquote(shown["load_curve"].value.partition("+xml,")[2].rstrip(">)")))
    assert len(shown["load_curve"].value) < 960  # the UI shows up to 999 inline, and a fleet's peak is longer
    assert {"Peak: 4.00 kWh per hour", "estimated"} <= set(image.itertext())
    [row] = shown["needs_attention"].records
    assert row.data == {"meter": "<b>=1+1</b>", "why": "silent; last reading on 2026-01-28", "coverage": "0%"}
    assert site.metadata(DAYS[3])["meters_to_look_at"].value == 0


def test_a_day_that_is_built_outside_dagster_twice_shows_its_newer_result(site):
    site.deliver(meter("a"), meter("b", away=AWAY))
    site.tell()
    site.deliver(meter("b"))
    assert site.tell() >= 1
    assert site.results("silent_meters") == [PASSED] * 4


def test_the_days_that_a_run_past_the_readings_did_build_are_checked(site):
    site.deliver(meter("a", last="2026-01-30T23:59"))
    assert site.run().success
    assert site.results("reconciles") == [PASSED, PASSED, PASSED, "SKIPPED"]


def test_a_day_that_does_not_reconcile_is_one_incident_until_it_is_mended(site, webhook):
    site.deliver(meter("a"))
    tamper(site.project, "daily", DAYS[1], "a", energy_sum=1)
    site.tell()
    site.alert()
    assert site.results("reconciles") == [PASSED, FAILED, PASSED, PASSED]
    for first in DAYS[3], DAYS[0]:
        assert site.run(first, **{REPAIR_TAG: "true"}).success
        site.alert()
    [message] = webhook.received
    assert message["incident"] == "check/substation_daily/reconciles"
    assert "2026-01-29: meter a does not reconcile" in message["text"]

    site.run()
    site.alert()
    assert open_incidents(site.project) == {}


def test_warnings_about_history_alert_nobody_and_those_about_the_newest_day_alert_once(site, webhook, monkeypatch):
    monkeypatch.setattr(upkeep, "_TOLD_AT_A_TIME", 1)
    mark_told = site.project.store.mark_told
    site.deliver(meter("a"), meter("b", away=AWAY))
    monkeypatch.setattr(site.project.store, "mark_told", lambda told: (mark_told(told), site.alert()))
    site.tell()
    assert FAILED in site.results("silent_meters")
    assert webhook.received == []

    site.project.clock.now = at("2026-02-02T09:00")
    site.deliver(meter("a", last="2026-02-01T23:59"))
    site.tell()
    site.project.clock.now = at("2026-02-03T09:00")
    site.deliver(meter("a", last="2026-02-02T23:59"))
    site.run(DAYS[2], DAYS[3])
    site.alert()
    site.tell()
    sent = [message["incident"] for message in webhook.received]
    for incidents in (sent, open_incidents(site.project)):
        checks = [each.rpartition("/")[2] for each in incidents if each.startswith("check/")]
        assert sorted(checks) == ["fleet_coverage", "silent_meters"]
