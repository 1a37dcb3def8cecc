"""`status`, the checks and the alerts agree, on a real instance with a loopback webhook."""

from unittest.mock import patch

import dagster as dg
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, SECOND
from heat_rollups.defs.assets.event_log import latest_evaluation
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.automation import sweep, upkeep
from heat_rollups.defs.automation.problems import CHECKS
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.engine.alerts import RETRY_AFTER, open_incidents
from heat_rollups.pipeline.engine.failures import record
from heat_rollups.pipeline.intake import inbox
from heat_rollups.pipeline.project.forgotten import Forgotten
from heat_rollups_tests.billing import START, figures, hours, steady
from heat_rollups_tests.commands import reopened, run
from heat_rollups_tests.defs.ticking import Automation, pulled
from heat_rollups_tests.ingesting import HEADER, rows
from heat_rollups_tests.projects import HEAT, Clock, build_all, deliver, make_project
from heat_rollups_tests.webhook import ALERTS

TIME = hours(last="2026-01-30T23:00")
LEAP = [("2026-01-29 10:00", 9000)]


class Site(Automation):
    def failed(self):
        """By check, what the UI says after the next tick."""
        self.sense("problems")
        keys = {name: dg.AssetCheckKey(dg.AssetKey("project_problems"), name) for name in CHECKS}
        latest = {name: latest_evaluation(self.instance, key)[0] for name, key in keys.items()}
        return {name: each.description for name, each in latest.items() if not each.passed}

    def assert_everywhere(self, check, incident, text):
        assert text in self.failed()[check]
        assert text in open_incidents(self.project)[incident]["text"]
        assert text in run(self.project, "status")

    def assert_nowhere(self):
        assert (self.failed(), open_incidents(self.project)) == ({}, {})
        assert all(line.split()[1] == "ok" for line in run(self.project, "status").splitlines()[:-1])

    def tell_of_days(self):
        """The hours would only slow the tests down."""
        keys, store = Partitions(self.project), self.project.store
        upkeep.recognise(self.instance, keys)
        for name in ("substation_raw", "substation_hourly"):
            store.mark_told(store.partitions(name))
        upkeep.tell_dagster(self.instance, keys)

    def write(self, name, text):
        (path := self.project.root / name).parent.mkdir(exist_ok=True)
        path.write_text(text)


@pytest.fixture
def site(tmp_path, instance, webhook):
    project = make_project(tmp_path / "site", HEAT + ALERTS, start=START, clock=Clock("2026-02-10"))
    deliver(project, steady("a", TIME))
    return Site(project, instance)


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("corrections.csv", "substation_id,kind,time\n\na,swop,2026-01-29 10:00\n", "corrections.csv, line 3 (a, swop"),
        ("devices.csv", "substation_id,active_to\na,2026-13-45\n", "devices.csv, line 2 (a, 2026-13-45)"),
        ("devices.csv", "substation_id,max_rate\na,l00\n", "devices.csv, line 2 (a): `max_rate` is 'l00'"),
    ],
)
def test_a_typing_error_is_a_problem_until_it_is_mended(site, webhook, name, text, named):
    site.assert_nowhere()
    site.write(name, text)
    for _ in range(2):
        site.assert_everywhere("corrections", "corrections/bad_line", named)
    assert "error: " in run(site.project, "status")
    assert len(webhook.received) == 1
    site.write(name, "")
    site.assert_nowhere()


def test_a_misnamed_energy_column_gives_no_green_day_and_a_rejected_file_stays_a_problem(site, monkeypatch):
    monkeypatch.setattr(inbox, "_quiet_for", lambda path: 60)
    site.write("inbox/b.csv", HEADER.replace("energy_kwh", "enrgy") + rows(range(73), "b", START))
    site.write("inbox/broken.csv", "no,readings\nin,here\n")
    run(site.project, "repair")
    site.assert_everywhere("inbox_files", "file/rejected/broken.csv", "inbox/rejected/broken.csv: It was rejected")
    assert "b.csv has no energy_kwh" in site.failed()["inbox_files"]
    days = figures(site.project, "daily").loc["b"]
    assert days["energy_sum"].isna().all() and not days["final"].any()
    site.tell_of_days()
    assert site.page("substation_daily", "2026-01-29")["total"].endswith("not final for 1 of 2 meters")

    (site.project.root / "inbox/rejected/broken.csv").unlink()
    run(site.project, "ingest", "inbox/done/b.csv", "--column", "energy_kwh=enrgy")
    site.assert_nowhere()


def test_held_meters_are_counted_everywhere_and_new_ones_are_sent_at_most_daily(site, webhook):
    deliver(site.project, steady("b", TIME, jumps=LEAP))
    site.assert_everywhere("held_meters", "held/substation", "1 meter is held")
    assert "error" not in run(site.project, "status")
    deliver(site.project, steady("c", TIME, jumps=[("2026-01-30 10:00", 9000)]))
    assert "2 meters are held" in site.failed()["held_meters"]
    assert len(webhook.received) == 1
    for _ in range(2):
        site.project.clock.now += DAY
        site.failed()
    assert ["2 meters" in message["text"] for message in webhook.received] == [False, True]

    site.write("corrections.csv", "substation_id,kind,time\nb,real,2026-01-29 10:00\nc,real,2025-01-30 10:00\n")
    build_all(site.project)
    site.assert_everywhere("corrections", "corrections/idle/substation", "`real` of c at 2025-01-30 10:00 matches no")
    site.write("corrections.csv", "substation_id,kind,time\nb,real,2026-01-29 10:00\nc,real,2026-01-30 10:00\n")
    build_all(site.project)
    site.assert_nowhere()


def test_the_holds_asset_and_the_checks_name_each_meter_until_it_is_ruled(site, instance):
    def shown():
        site.sense("problems")
        site.tell_of_days()
        records = instance.fetch_materializations(dg.AssetKey("substation_holds"), limit=9).records
        table = records[0].asset_materialization.metadata["holds"].records
        return len(records), [(row.data["meter"], row.data["since"]) for row in table]

    deliver(site.project, steady("b", TIME, jumps=LEAP))
    assert shown() == shown() == (1, [("b", "2026-01-29 09:00")])
    [hold] = holds(site.project.graph.steps["substation_daily"])
    site.assert_everywhere("held_meters", "held/substation", f"  b: {hold.reason}.\n  Answer at the desk: http://127.")
    assert site.page("substation_daily", "2026-01-29")["meters_to_look_at"] == 1

    site.write("corrections.csv", "substation_id,kind,time\nb,swap,2026-01-29 10:00\n")
    build_all(site.project)
    assert shown() == (2, [])
    assert site.page("substation_daily", "2026-01-29")["meters_to_look_at"] == 0


def test_a_days_check_follows_its_holds_though_its_rows_stay_the_same(site, instance):
    def results():
        site.sense("problems")
        site.tell_of_days()
        key = dg.AssetCheckKey(dg.AssetKey("substation_daily"), "held_meters")
        return latest_evaluation(instance, key)[0].description

    assert results().endswith("No meter is held.")
    site.write("devices.csv", "substation_id\na\nunseen\n")
    site = Site(reopened(site.project), instance, cursors=site.cursors)
    assert "1 meter is held" in results()


def test_failing_stale_and_outdated_partitions_are_problems_until_they_are_built(site, instance):
    project, daily = site.project, site.project.graph.steps["substation_daily"]
    record(daily, project.store.first(daily.name).span, ValueError("on purpose"))
    site.assert_everywhere("partitions", "run/substation_daily", "failing: 2026-01-28: on purpose")
    build_all(project)
    site.assert_nowhere()

    deliver(project, steady("a", TIME[:1] + HOUR // 2), build=False)
    assert site.failed() == {}, "the sensors get time to repair it"
    project.clock.now += HOUR + RETRY_AFTER
    site.assert_everywhere("partitions", "behind/substation", "stale: 2026-01-28 00:00")
    build_all(project)
    site.assert_nowhere()

    changed = make_project(project.root, HEAT.replace("200]", "90]") + ALERTS, start=START, clock=project.clock)
    mend = "heat-rollups backfill --from 2026-01-28 --to 2026-01-30"
    Site(changed, instance).assert_everywhere("partitions", "outdated/substation", mend)


def test_the_asset_is_red_exactly_while_something_needs_a_person(site, instance):
    """The UI heeds only errors, and only those about the latest materialization."""

    def shown():
        site.failed()
        key = dg.AssetKey("project_problems")
        [latest] = instance.fetch_materializations(key, 1).records
        results = [latest_evaluation(instance, dg.AssetCheckKey(key, name))[0] for name in CHECKS]
        assert {each.target_materialization_data.storage_id for each in results} == {latest.storage_id}
        return latest.storage_id, [each.severity.value for each in results if not each.passed]

    healthy = shown()
    assert healthy[1] == [] and shown() == healthy
    cut_short = dg.DagsterRun("__ASSET_JOB", asset_selection=frozenset([dg.AssetKey("project_problems")]))
    instance.report_run_failed(instance.add_run(cut_short))
    site.sense("partition_status")
    assert shown()[0] > healthy[0]
    site.assert_nowhere()
    deliver(site.project, steady("b", TIME, jumps=LEAP))
    assert shown()[1] == ["ERROR"]


def test_a_source_that_is_down_is_a_problem_after_a_minute_though_no_hour_is_due(tmp_path, instance):
    project, source, _ = pulled(tmp_path, instance, "2026-01-05T06:10")
    build_all(project, patient=True)
    site = Site(project, instance)
    with patch.object(source, "fingerprints", side_effect=UserError("the server is down")):
        for _ in range(2):
            site.sense("substation_raw_repair")
            site.assert_nowhere()
            project.clock.now += 30 * SECOND
        site.assert_everywhere("sources", "run/substation_raw", "the server is down")
        assert "error: " in run(project, "status")
    site.sense("substation_raw_repair")
    site.assert_nowhere()


def test_a_sweep_that_fails_is_a_problem_and_is_tried_again(site, monkeypatch):
    monkeypatch.setattr(sweep, "_RETRY_S", 0)
    with patch.object(sweep, "collect_garbage", side_effect=UserError("the disk is full")):
        assert site.repair("daily_sweep") == [False]
    site.sense("partition_status")
    site.assert_everywhere("runs_and_checks", "run/daily_sweep_job", "the disk is full")
    assert site.repair("daily_sweep") == [True]
    site.sense("partition_status")
    site.assert_nowhere()
    assert site.repair("daily_sweep") == []


def test_an_erasure_that_was_cut_short_is_a_problem(site):
    site.project.store.keep(Forgotten(unfinished={"a hash": 0}))
    assert site.failed() == {}
    site.project.clock.now += HOUR
    site.assert_everywhere("partitions", "behind/erasure", "run `heat-rollups forget` again")


def test_files_that_are_days_old_keep_up(site, instance):
    site.sense("substation_freshness")
    assert latest_evaluation(instance, dg.AssetCheckKey(dg.AssetKey("substation_lateness"), "keeps_up"))[0].passed
    site.assert_nowhere()
