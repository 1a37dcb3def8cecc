"""The Dagster UI of `heat-rollups serve`, in Chromium, on two days of files from two meters, one with an odd name."""

import re
from contextlib import chdir
from datetime import UTC, datetime, timedelta

import dagster as dg
import numpy as np
import pytest
import requests
from playwright.sync_api import expect

from heat_rollups.core.time.spans import DAY, HOUR
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.pipeline.engine.alerts import open_incidents
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.browser import chromium, visit  # noqa: F401
from heat_rollups_tests.commands import in_process
from heat_rollups_tests.fleets import records
from heat_rollups_tests.ingesting import HEADER
from heat_rollups_tests.projects import at, deliver, readings
from heat_rollups_tests.serving import free_port, serving, wait_for

ODD_NAME = "<b>=1+1</b>"
# Three days back, so that two whole days are past their offset at any hour.
FIRST, SECOND = (datetime.now(UTC).date() - timedelta(days=back) for back in (3, 2))
PATIENCE_MS = 180_000


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The days are built before Dagster starts, so it learns of them afterwards."""
    folder = tmp_path_factory.mktemp("ui")
    write_project(folder, timezone="UTC", start=FIRST)
    with (folder / "heat_rollups.toml").open("a") as config:
        config.write(f"[desk]\nport = {free_port()}\n")
    project, start = Pipeline.open(folder), at(str(FIRST))
    odd = readings(range(start, start + DAY, HOUR), ODD_NAME, energy_kwh=range(100, 124))
    times = range(start, start + 2 * DAY + HOUR, HOUR)
    deliver(project, odd, readings(times, "a", energy_kwh=np.arange(49) * 100 / 7, supply_temp_c=70), close_day=False)
    return project


@pytest.fixture(scope="module")
def url(chromium, project):  # noqa: F811
    with serving(project.root) as server:
        wait_for(lambda: all(day.told for day in project.store.partitions("substation_daily")), "the days")
        yield server.url


@pytest.fixture
def page(visit, url):  # noqa: F811
    visit.page.set_default_timeout(PATIENCE_MS)
    return visit.page


def test_the_desk_runs_beside_it(project, url):
    assert "Who is at the desk?" in requests.get(project.config.desk.address(), timeout=60).text


def test_the_graph_shows_every_asset(page, url):
    page.goto(f"{url}/asset-groups")
    for name in ("substation_raw", "substation_hourly", "substation_daily", "total_samples", "project_problems"):
        expect(page.locator("svg foreignObject", has_text=name).last).to_be_visible(timeout=PATIENCE_MS)


def test_a_day_shows_its_load_curve_and_the_meters_that_need_attention(page, url):
    page.goto(f"{url}/assets/substation_daily?view=partitions&partition={SECOND}")
    curve = page.get_by_alt_text("The fleet's load by hour")
    expect(curve).to_have_js_property("naturalWidth", 520, timeout=PATIENCE_MS)
    expect(page.get_by_text("Materialized (2)")).to_be_visible()
    expect(page.locator("table", has_text="load_curve").get_by_role("row").first).to_contain_text(
        "342.86 kWh of energy"
    )
    row = page.get_by_role("cell", name=ODD_NAME, exact=True).locator("..")
    expect(row).to_contain_text(f"silent; last reading on {FIRST}")


def test_the_sensors_are_listed_with_their_descriptions(page, url):
    page.goto(f"{url}/locations/heat_rollups/sensors/inbox")
    expect(page.get_by_text("Watches the project's inbox/ folder")).to_be_visible(timeout=PATIENCE_MS)


def test_a_held_meter_and_a_mistyped_correction_fail_checks_until_they_are_mended(page, url, project):
    def shows(asset, check, text):
        page.goto(f"{url}/assets/{asset}?view=checks&checkDetail={check}")
        expect(page.get_by_text(text).first).to_be_visible(timeout=PATIENCE_MS)

    page.goto(f"{url}/assets")
    expect(page.get_by_role("img", name="check_failed")).to_be_visible(timeout=PATIENCE_MS)
    corrections = project.root / "corrections.csv"
    corrections.write_text(f"substation_id,kind,time\na,swop,{FIRST} 10:00\n")
    shows("substation_daily", "held_meters", f"{SECOND}: 1 meter is held")
    wait_for(lambda: "corrections/bad_line" in open_incidents(project), "the incident")
    shows("project_problems", "held_meters", "1 meter is held")
    expect(page.get_by_role("link", name=project.config.desk.address()).first).to_be_visible()
    page.goto(f"{url}/assets/substation_holds")
    expect(page.get_by_role("cell", name=ODD_NAME, exact=True)).to_be_visible(timeout=PATIENCE_MS)
    shows("project_problems", "corrections", "corrections.csv, line 2 (a, swop")
    corrections.unlink()
    wait_for(lambda: "corrections/bad_line" not in open_incidents(project), "the incident to end")
    shows("project_problems", "corrections", "Nothing needs a person.")


def launch_backfill(page):
    """From the dialog that Materialize opens."""
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).click()
    with page.expect_response(lambda answer: "LaunchPartitionBackfill" in answer.url) as launched:
        dialog.get_by_role("button", name="Launch backfill").click()
    answer = launched.value.json()["data"]["launchPartitionBackfill"]
    assert "backfillId" in answer, answer
    return answer["backfillId"]


def ask(url, query):
    return requests.post(f"{url}/graphql", json={"query": query}, timeout=120).json()["data"]


def wait_until_ended(url, backfill):
    query = f'{{ it: partitionBackfillOrError(backfillId: "{backfill}") {{ ... on PartitionBackfill {{ status }} }} }}'
    wait_for(lambda: ask(url, query)["it"]["status"].startswith("COMPLETED"), "the backfill", seconds=400)
    return ask(url, query)["it"]["status"]


def test_a_changed_setting_shows_as_outdated_until_materialize_all_applies_it(page, url, project):
    def samples():
        return [day["sample_count"] for day in records(project, "daily")]

    assert max(samples()) == 24
    config = project.root / "heat_rollups.toml"
    config.write_text(re.sub(r"valid = \[.*?\]", "valid = [1, 2]", config.read_text()))
    day_page = f"{url}/assets/substation_daily?view=partitions&partition={SECOND}"
    warning = page.get_by_text("The hours behind these figures are outdated")

    def shows_warning():
        page.goto(day_page)
        page.get_by_text("342.86 kWh of energy").wait_for()
        return warning.count() > 0

    wait_for(shows_warning, "the day's page to say so")

    page.goto(f"{url}/asset-groups")
    page.get_by_role("button", name="Materialize all").first.click()
    assert wait_until_ended(url, launch_backfill(page)) == "COMPLETED_SUCCESS"
    assert max(samples()) == 0
    wait_for(lambda: not shows_warning(), "the warning to go")
    page.goto(f"{url}/assets/substation_hourly?view=partitions")
    for count in ("Materialized (48)", "Failed (0)", "Missing (0)"):
        expect(page.get_by_text(count)).to_be_visible(timeout=PATIENCE_MS)
    page.goto(f"{url}/assets/substation_daily?view=checks&checkDetail=reconciles")
    expect(page.get_by_text(f"{SECOND}: Every meter reconciles.").first).to_be_visible(timeout=PATIENCE_MS)


def test_a_late_file_is_named_on_its_day_and_its_undo_leaves_the_history_of_other_days(page, url, project):
    def shows(day, *texts):
        page.goto(f"{url}/assets/substation_daily?view=partitions&partition={day}")
        page.get_by_text("342.86 kWh of energy").first.wait_for()
        return all(page.get_by_text(text).count() for text in texts)

    def history():
        chosen = dg.AssetRecordsFilter(dg.AssetKey("substation_raw"), [f"{FIRST}-05:00"])
        return [record.storage_id for record in instance.fetch_materializations(chosen, 100).records]

    third = SECOND + timedelta(days=1)
    with chdir(project.root), open_instance(project) as instance:
        before = history()
        (project.root / "late.csv").write_text(f"{HEADER}{SECOND} 12:30,a,521,70\n{third} 12:00,a,857,70\n")
        in_process(project.root, "ingest", "late.csv")
        wait_for(lambda: shows(SECOND, "1 late reading for 1 meter", "Materialized (3)"), "the late file")
        in_process(project.root, "ingest", "--undo", "late.csv")
        wait_for(lambda: shows(SECOND, "1 removed reading", "Materialized (2)", "Missing (0)"), "the undo")
        assert history() == before != []


def test_wiped_days_come_back(page, url):
    wipe = 'mutation { wipeAssets(assetPartitionRanges: [{assetKey: {path: ["substation_daily"]}}]) { __typename } }'
    assert ask(url, wipe) == {"wipeAssets": {"__typename": "AssetWipeSuccess"}}

    def shows_both_days():
        page.goto(f"{url}/assets/substation_daily?view=partitions")
        return page.get_by_text(re.compile(r"Materialized \(\d+\)")).inner_text() == "Materialized (2)"

    wait_for(shows_both_days, "the days")
