"""The Dagster UI of `heat-rollups serve`, in Chromium, on three simulated meters and one with an odd name."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from heat_rollups.core.time.spans import DAY, HOUR
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.browser import chromium, visit  # noqa: F401
from heat_rollups_tests.projects import at, build_all, deliver, readings
from heat_rollups_tests.serving import serving, wait_for

ODD_NAME = "<b>=1+1</b>"
# Three days back, so that two whole days are past their offset at any hour.
FIRST, SECOND = (datetime.now(UTC).date() - timedelta(days=back) for back in (3, 2))
PATIENCE_MS = 180_000


@pytest.fixture(scope="module")
def url(chromium, tmp_path_factory):  # noqa: F811
    """The days are built before Dagster starts, so it learns of them afterwards."""
    folder = tmp_path_factory.mktemp("ui")
    write_project(folder, timezone="UTC", start=FIRST, simulated=True)
    config = folder / "heat_rollups.toml"
    config.write_text(config.read_text().replace('model = "heat"', 'model = "heat", meters = 3, every = "10m"'))
    project, start = Pipeline.open(folder), at(str(FIRST))
    build_all(project)
    deliver(project, readings(range(start, start + DAY, HOUR), ODD_NAME, energy_kwh=range(100, 124)), close_day=False)
    with serving(folder) as server:
        wait_for(lambda: all(day.told for day in project.store.partitions("substation_daily")), "the days")
        yield server.url


@pytest.fixture
def page(visit, url):  # noqa: F811
    visit.page.set_default_timeout(PATIENCE_MS)
    return visit.page


def test_the_graph_shows_every_asset(page, url):
    page.goto(f"{url}/asset-groups")
    for name in ("substation_raw", "substation_hourly", "substation_daily", "total_samples"):
        expect(page.locator("svg foreignObject", has_text=name).last).to_be_visible(timeout=PATIENCE_MS)


def test_a_day_shows_its_load_curve_and_the_meters_that_need_attention(page, url):
    page.goto(f"{url}/assets/substation_daily?view=partitions&partition={SECOND}")
    curve = page.get_by_alt_text("The fleet's load by hour")
    expect(curve).to_have_js_property("naturalWidth", 520, timeout=PATIENCE_MS)
    expect(page.get_by_text(re.compile(r"Materialized \([23]\)"))).to_be_visible()
    row = page.get_by_role("cell", name=ODD_NAME, exact=True).locator("..")
    expect(row).to_contain_text(f"silent; last reading on {FIRST}")


def test_a_backfill_launched_from_the_ui_completes(page, url):
    page.goto(f"{url}/assets/substation_daily?view=partitions")
    page.get_by_role("button", name="Materialize").first.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).click()
    dialog.get_by_placeholder("ex:").fill(f"[{FIRST}...{SECOND}]")
    page.keyboard.press("Enter")
    with page.expect_response(lambda answer: "LaunchPartitionBackfill" in answer.url) as launched:
        dialog.get_by_role("button", name="Launch backfill").click()
    backfill = launched.value.json()["data"]["launchPartitionBackfill"]["backfillId"]

    page.goto(f"{url}/runs/b/{backfill}")
    summary = re.compile(rf"{FIRST}\.\.\.{SECOND}\s*Status\s*Succeeded.*100% completed")
    expect(page.locator("body")).to_contain_text(summary, timeout=PATIENCE_MS)

    page.goto(f"{url}/assets/substation_daily?view=checks&checkDetail=reconciles")
    expect(page.get_by_text(f"{SECOND}: Every meter reconciles.")).to_be_visible(timeout=PATIENCE_MS)
