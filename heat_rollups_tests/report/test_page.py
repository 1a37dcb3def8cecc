"""The report, opened from a file in Chromium."""

import gzip
import os
import zoneinfo
from base64 import b64decode
from importlib import resources
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import numpy as np
import orjson
import pytest
from playwright.sync_api import expect

from heat_rollups.core.counters.records import Kind
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.closing import close_month, parse_month
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.report import charts, history, scope
from heat_rollups_tests.billing import hours, steady
from heat_rollups_tests.browser import Visit, chromium  # noqa: F401
from heat_rollups_tests.projects import HEAT, at, deliver, make_project, readings
from heat_rollups_tests.report.reports import CONFIG, LONG_NAME, ODD_ADDRESS, ODD_NAME, make_town, meter, write_report

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
A4_LANDSCAPE_PX = round((297 - 2 * 12) / 25.4 * 96)


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="module")
def whole(town):
    assert write_report(town, town.root / "whole.html").endswith("for 2026-01-01 to 2026-02-28.")
    return town.root / "whole.html"


def open_report(browser, path, address="", **device):
    visit = Visit(browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | device))
    visit.page.goto(path.as_uri() + address)
    visit.page.wait_for_selector("body[aria-busy=false]")
    return visit


def close_report(visit):
    """A report must ask for nothing but itself, and log no error."""
    visit.page.context.close()
    assert ([url for url in visit.requests[1:] if not url.startswith("blob:")], visit.errors) == ([], [])


@pytest.fixture(scope="module")
def page(chromium, whole):  # noqa: F811
    """The town's overview, shared by the tests that only read and filter it, since the charts are slow to load."""
    visit = open_report(chromium, whole)
    yield visit.page
    close_report(visit)


@pytest.fixture
def show(chromium, tmp_path):  # noqa: F811
    """Opens a file, or a project's report with these flags."""
    visits = []

    def show(source, *flags, address="", **device):
        path = source if isinstance(source, Path) else tmp_path / "report.html"
        if path != source:
            write_report(source, path, *flags)
        visits.append(open_report(chromium, path, address, **device))
        return visits[-1].page

    yield show
    for visit in visits:
        close_report(visit)


def rows(page, table):
    """Those on show, each by its headers, without the cells' second lines."""
    read = """rows => rows.map(row => Object.fromEntries([...row.cells].map(cell => [cell.dataset.label,
        [...cell.childNodes].filter(n => n.nodeName != "SMALL").map(n => n.textContent).join("")])))"""
    return page.locator(f"main:not([hidden]) [data-table={table}] tbody tr:first-child").evaluate_all(read)


def find(page, table, words):
    page.locator(f"#{table} input").fill(words)
    return rows(page, table)


def tiles(page):
    return dict(text.split("\n")[:2] for text in page.locator(".tiles a").all_inner_texts())


def plot(page):
    """The first chart, once all are drawn."""
    page.wait_for_selector("main:not([hidden]) .charts[aria-busy=false]")
    return page.locator("main:not([hidden]) .plot").first


def drawn(page):
    """By name, each line's figures, and each area's height in the windows that it covers."""
    traces = plot(page).evaluate("plot => plot.data")
    return {each["name"]: heights(each, traces[-1]["x"]) if "fill" in each else each["y"] for each in traces[:-1]}


def heights(area, middles):
    edges = [(min(ends), max(ends), y) for ends, y in zip(pairwise(area["x"]), area["y"], strict=False) if all(ends)]
    levels = ([y for left, right, y in edges if left < middle < right] for middle in middles)
    return [round(max(crossed) - min(crossed), 6) for crossed in levels if crossed]


def beyond(page, selector, width):
    """The texts of the visible elements that reach past the page's width, or past their own box."""
    find_them = """(all, width) => all.filter(each => each.offsetWidth
        && (each.getBoundingClientRect().right > width || each.scrollWidth > each.clientWidth + 1)
    ).map(each => each.textContent)"""
    return page.locator(selector).evaluate_all(find_them, width)


def test_the_page_opens_on_the_rows_of_review_and_on_moved_months(town, page):
    found = holds(town.graph.only(DailyStep))
    stake = sum(hold.stake for hold in found if hold.counter == "energy")
    assert page.inner_text("#review h2") == f"2 meters cannot be invoiced yet, with {stake:,.0f} kWh at stake"
    review = rows(page, "review")
    assert [(row["Substation"], row["Why"].lower()) for row in review] == [(hold.key, hold.reason) for hold in found]
    assert "leaps,swap,2026-02-20 10:00" in review[1]["What to do"]
    assert page.inner_text("#moved h2") == "1 closed month has moved: +1.0 kWh to carry forward"
    assert [list(row.values()) for row in rows(page, "moved")] == [["m4", "2026-01", "2,976.0", "2,977.0", "+1.0"]]
    assert [(row["Day"], row["Change"]) for row in rows(page, "restatements")] == [
        ("2026-01-31", "+1.0 kWh"),
        ("2026-02-01", "-1.0 kWh"),
    ]


def test_the_top_has_the_last_month_its_change_and_what_needs_doing(page):
    # m1 to m11 use 66 kWh an hour, and three others 2. `dead` stops on 18 January, and the swap's hour has 14.6 kWh.
    january, february = 72 * 744 + 2 * 420 + 12.6 + 1, 72 * 672 - 2 - 1
    delivered, change, tasks = (each.split("\n") for each in page.locator("#summary > div").all_inner_texts())
    assert delivered[:2] == ["Delivered in February 2026", f"{february:,} kWh"]
    assert change == ["Against January 2026", f"−{1 - february / january:.1%}", f"{january:,.0f} kWh"]
    assert {"February 2026 is not closed yet", "Closed: 2026-01."} <= set(tasks)
    assert [row["Month"] for row in find(page, "statement", "dead 2026-01")] == ["2026-01"]
    find(page, "statement", "2026-02")
    assert page.inner_text("#statement tfoot [data-label='Energy, kWh']") == f"{february:,.1f}"


def test_held_energy_is_in_no_total_and_a_leak_is_listed_and_every_hold_is_shown(show, tmp_path):
    project, time = make_project(tmp_path, CONFIG, start="2026-01-01"), hours("2026-01-01", "2026-03-01")
    hour = np.arange(len(time))
    heat, water = 2 * hour.clip(0, 40 * 24), hour / 20
    leak = readings(time, "leak", energy_kwh=heat, volume_m3=water, supply_temp_c=70, return_temp_c=30)
    silent = [meter(f"silent {n}", 2, last="2026-01-10") for n in range(10)]
    deliver(project, meter("leaps", 2), leak, *silent)
    close_month(project.graph.only(DailyStep), parse_month(project, "2026-01"))
    deliver(project, meter("leaps", 2, jump=("2026-01-20T10:00", 50)))
    page = show(project)
    assert len(rows(page, "review")) >= 11
    assert [list(row.values())[:3] for row in rows(page, "leaks")] == [["leak", "2026-02-10", "2026-02-28"]]
    assert [list(row.values()) for row in rows(page, "moved")] == [["leaps", "2026-01", "1,488.0", "1,486.0", "-2.0"]]
    assert tiles(page)["Energy, kWh"] == f"{2 * (1416 - 1) + 2 * 40 * 24 + 10 * 2 * 216:,}"
    page.goto(f"{page.url}#meter=leaps&from=2026-01-01&to=2026-01-20")
    days = drawn(page)
    assert (days["measured"][-1], days["estimated"], days["held"]) == (46, [], [52])


def test_the_keyboard_sorts_and_searches_and_the_address_keeps_a_zoom(whole, show):
    page = show(whole, address="#from=2026-02-01&to=2026-02-20")
    expect(page.locator("#use .range")).to_have_text("2026-02-01 to 2026-02-20")
    page.locator("#use").get_by_role("button", name="Earlier").click()
    expect(page).to_have_url(f"{whole.as_uri()}#from=2026-01-22&to=2026-02-10")
    page.get_by_label("Find a meter").fill("nørregade")
    header = page.locator("#statement").get_by_role("button", name="Energy, kWh")
    header.press("Enter")
    expect(header).to_be_focused()
    expect(page.locator(".found")).to_be_hidden()
    page.get_by_label("Find a meter").focus()
    second = page.locator(".found a").nth(1).get_attribute("href")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(whole.as_uri() + second)


def test_a_meter_that_fell_silent_long_before_the_first_day_is_listed(town, show):
    page = show(town, "--from", "2026-02-25")
    assert tiles(page)["Silent meters"] == "1"
    assert tiles(page)["Energy, kWh"] == f"{(66 + 3 * 2) * 96:,}"  # without the supply meter
    assert list(rows(page, "coverage")[0].values()) == ["dead", "0.0", "4", "2026-01-18", ""]
    assert rows(page, "review")[0]["Why"] == "The meter has stopped sending readings"
    assert "+1.0 kWh to carry forward" in page.inner_text("#summary")
    assert [row["Substation"] for row in rows(show(town, "--from", "2026-03-01"), "review")] == ["dead"]


def test_the_time_after_the_readings_end_is_no_outage(page):
    assert "The readings end at 2026-03-01 00:00" in page.inner_text("header")
    assert [row["Substation"] for row in rows(page, "coverage") if row["Covered, %"] != "100.0"] == ["dead", "m3"]
    assert find(page, "statement", "2026-03") == []


def test_nor_is_the_rest_of_a_day_in_which_they_end(show, tmp_path):
    project = make_project(tmp_path, start="2026-01-28")
    deliver(project, steady("a", hours(last="2026-01-30T06:00")))
    assert tiles(show(project))["Coverage"] == "100.0%"


def test_paper_has_every_column_of_a_closed_month(whole, show):
    page = show(whole)
    plot(page)
    for button in page.get_by_role("button", name="Show all").all()[::-1]:
        button.click()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_LANDSCAPE_PX, "height": 700})
    headers = page.locator("#overview [data-table^=statement] th").all_inner_texts()
    assert {"Invoiced, kWh", "To carry forward, kWh", "Volume, m³", "Status"} <= set(headers)
    assert beyond(page, "th, td, .scroll", A4_LANDSCAPE_PX) == []


def test_a_phone_shows_everything_legibly_and_a_touch_reads_a_chart(whole, show):
    page = show(whole, **PHONE)
    chart = plot(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert beyond(page, "td, .scroll", 390) == []
    heights = chart.locator(".xtick text, .ytick text").evaluate_all(
        "all => all.map(text => text.getBoundingClientRect().height)"
    )
    assert min(heights) >= 12
    chart.tap()
    expect(chart.locator(".hovertext")).to_contain_text("measured: 1,728.0 kWh")


def test_a_long_name_wraps_and_leaves_status_on_the_screen(page):
    assert len(LONG_NAME) == 38
    find(page, "statement", "")
    page.locator("#statement").get_by_role("button", name="Show all").click()
    assert [row["Substation"] for row in rows(page, "statement")].count(LONG_NAME) == 2
    assert beyond(page, "th, td, .scroll", 1280) == []


def test_the_axis_has_whole_labels_above_a_million(whole, show):
    chart = plot(show(whole, address="#meter=plant"))
    labels = chart.locator(".ytick text")
    assert "1,000,000" in labels.all_text_contents()
    assert min(label.bounding_box()["x"] for label in labels.all()) >= chart.bounding_box()["x"]


def test_the_filter_finds_an_address_and_sorting_takes_in_all_rows(page):
    for words, names in {"Nørregade 6": ["m6"] * 2, "nørregade 1": ["m1"] * 2, "6 2026-02 nørregade": ["m6"]}.items():
        assert [row["Substation"] for row in find(page, "statement", words)] == names
    assert [row["Substation"] for row in find(page, "statement", "stopped sending")] == ["dead"] * 2
    assert find(page, "statement", "[") == []
    find(page, "statement", "")
    page.locator("#statement").get_by_role("button", name="Energy, kWh").click()
    assert [row["Energy, kWh"] for row in rows(page, "statement")[:3]] == ["44,640,000.0", "40,320,000.0", "8,184.0"]


def test_a_swap_that_is_ruled_with_registers_says_that_it_is_counted(page):
    [swap] = [row for row in rows(page, "events") if row["Substation"] == LONG_NAME]
    assert (swap["What it means"], swap["Counted"]) == (
        "Ruled a change of meter; counted from the ruled registers",
        "14.6 kWh",
    )


def test_every_kind_of_event_has_words():
    assert {kind.name.lower() for kind in Kind if Kind.OUTAGE <= kind != Kind.SCHEDULED} == set(history._MEANINGS)


def test_the_keyboard_reaches_the_coverage_map_and_keeps_its_place_in_a_longer_table(whole, show):
    page = show(whole)
    page.locator("#coverage tbody a").first.focus()
    said = []
    for key in ("Tab", "ArrowLeft", "Home"):
        page.keyboard.press(key)
        said.append(page.locator(":focus").get_attribute("aria-valuetext"))
    assert said == ["2026-01-19: no reading", "2026-01-18: 50%", "2026-01-01: 100%"]
    page.keyboard.press("Enter")
    expect(page.locator("#meter h2:focus")).to_have_text("dead")
    page.go_back()
    expect(page.locator(".days:focus")).to_be_visible()
    page.locator("#statement").get_by_role("button", name="Show all").press("Enter")
    expect(page.locator("#statement tbody").nth(10)).to_be_focused()


def test_each_counter_has_the_decimals_of_its_unit(page):
    assert find(page, "statement", "m2 2026-02")[0]["Energy, kWh"] == "1,344.0"
    assert find(page, "statement-volume", "m2 2026-02")[0]["Volume, m³"] == "29.217"


def test_users_text_stays_text_and_a_link_opens_its_meter(whole, show):
    page = show(whole)
    page.get_by_label("Find a meter").fill("ærø")
    page.keyboard.press("Enter")
    expect(page.locator("#meter h2")).to_have_text(ODD_NAME)
    assert page.locator("#meter dd").all_inner_texts() == [ODD_ADDRESS, "North"]
    page = show(whole, address="#" + page.url.partition("#")[2])
    assert page.inner_text("#meter h2") == ODD_NAME
    assert [row["Month"] for row in rows(page, "statement")] == ["2026-02", "2026-01"]
    assert page.locator("b, img").count() == 0
    page.goto(f"{whole.as_uri()}#meter={quote('<b>nobody')}")
    expect(page.locator("#meter .unknown")).to_be_visible()


def test_a_meters_page_marks_what_is_estimated_or_held_and_zooms_to_hours(whole, show):
    page = show(whole, address="#meter=m3")
    days = drawn(page)
    assert days["estimated"] == [72] * 3
    assert days["the fleet's load"][0] == pytest.approx(72, rel=0.15)
    assert page.locator("#meter figure strong").all_inner_texts() == ["Energy", "Volume", "Temperatures"]

    page.locator("#meter [data-table=events] a").first.click()
    expect(page.locator("#meter .scale").first).to_have_text("kWh per hour")
    assert drawn(page)["estimated"] == [3] * 72
    plot(page).hover()
    expect(plot(page).locator(".hovertext")).to_contain_text("estimated: 3.00 kWhthe fleet's load: 3.")

    page.get_by_role("button", name="All days").click()
    box = plot(page).locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 10 / 59, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 30 / 59, box["y"] + 50, steps=3)
    page.mouse.up()
    expect(page).to_have_url(f"{whole.as_uri()}#meter=m3&from=2026-01-11&to=2026-01-30")

    page.goto(f"{whole.as_uri()}#meter=leaps")
    expect(page.locator("#meter .legend").first).to_contain_text("cannot be invoiced")
    assert len(rows(page, "review")) == 1


def test_meters_are_ranked_by_their_extra_water(page):
    worst = rows(page, "cooling")[0]
    assert (worst["Substation"], worst["Cooling, °C"], worst["Return temperature, °C"]) == ("m5", "20.0", "50.0")
    # It draws 308 m³, and would draw 308 * 20 / 37.4 at the cooling of all 15.
    assert float(worst["Extra water, m³"]) == pytest.approx(143.4, abs=0.5)


def test_groups_have_their_total_and_their_network_loss(town, show):
    [february] = rows(show(town, "--by", "district", "--from", "2026-02-01"), "groups")
    used, supplied, loss = (
        float(february[f"{label}, kWh"].replace(",", "")) for label in ("Energy", "Supplied", "Network loss")
    )
    assert (february["District"], supplied, loss) == ("North", 60_000 * 672, supplied - used)
    assert used == pytest.approx(72 * 672, rel=0.02)


def test_a_long_report_has_days_and_a_chosen_meter_has_hours_and_no_neighbours(town, show, monkeypatch):
    monkeypatch.setattr(charts, "MOST_METER_HOURS", 100)
    address = "#meter=m2&from=2026-02-01&to=2026-02-02"
    assert drawn(show(town, address=address))["measured"] == [48] * 2
    page = show(town, "--key", "m2", address=address)
    assert drawn(page)["measured"] == [2] * 48
    assert page.locator(".tiles strong").first.text_content() == "2,832"
    content = orjson.loads(gzip.decompress(b64decode(page.locator("#data").text_content())))
    assert (content["meters"], content["devices"][0]["cells"]) == (["m2"], ["Nørregade 2"])


def test_a_saved_correction_is_in_force_unless_the_project_is_read_only(show, tmp_path, monkeypatch):
    root = tmp_path / "project"
    project = make_project(root, start="2026-01-28")
    deliver(project, steady("a"))
    (root / "corrections.csv").write_text("substation_id,kind,time\na,swap,2026-01-30 10:30\n")
    with monkeypatch.context() as patched:
        access = os.access
        patched.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(root) and access(path, mode))
        page = show(Pipeline.open(root, project.clock))
    assert rows(page, "review")[0]["Why"] == "Its corrections are saved, but not in force yet"
    page = show(project)
    assert (page.inner_text("#review h2"), tiles(page)["Energy, kWh"]) == ("No meter is held", "286.0")


def test_times_are_the_projects_in_a_zone_that_only_python_knows(show, tmp_path):
    (tmp_path / "Elsewhere").write_bytes(resources.files("tzdata.zoneinfo.Europe").joinpath("Paris").read_bytes())
    zoneinfo.reset_tzpath([tmp_path])
    try:
        project = make_project(tmp_path, timezone="Elsewhere", start="2026-10-24")
        time = hours("2026-10-23T22:00", "2026-10-26T23:00")
        deliver(project, steady("a", time, opening=1e6, jumps=[("2026-10-26T10:00", 5e6)]))
        page = show(project, address="#meter=a&from=2026-10-25&to=2026-10-25", timezone_id="America/Lima")
    finally:
        zoneinfo.reset_tzpath()
    assert rows(page, "events")[0]["Until"] == "2026-10-26 11:00"
    assert drawn(page)["measured"] == [2] * 25


def test_one_bad_day_in_years_stays_visible_and_a_long_list_says_that_it_is_cut(show, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_ROWS", 0)
    project = make_project(tmp_path, start="2024-01-01")
    time = hours("2024-01-01", "2026-01-01")
    deliver(project, steady("only", time[(time < at("2025-06-01")) | (time >= at("2025-06-02"))], opening=1e6))
    page = show(project)
    reds = "strip => [...strip.getContext('2d').getImageData(0, 0, strip.width, 1).data].filter((_, i) => i % 4 == 0)"
    assert page.locator("#coverage canvas").evaluate(reds).count(0x8C) == 1
    assert "Only the first 0 of 1 are here" in page.inner_text("#events")


def test_days_without_figures_or_that_wait_for_a_repair_are_named(show, tmp_path):
    assert "no figures for these days" in show(make_project(tmp_path / "empty", start=None)).inner_text("#overview")
    project = make_project(tmp_path, start="2026-01-28")
    deliver(project, steady("a"))
    deliver(project, readings([at("2026-01-30T12:00")], "a", energy_kwh=1121), build=False)
    assert "2026-01-30: these days are not built or wait for a repair" in show(project).inner_text("#overview .notice")


def test_a_measurement_of_gauges_has_no_sections_for_counters(show, tmp_path):
    project = make_project(tmp_path, HEAT.replace("counters.", "# "), start="2026-01-28")
    meters = steady("a"), steady("b", hours(last="2026-01-29"))
    deliver(project, *(each.drop_columns("energy_kwh") for each in meters))
    page = show(project, "--from", "2026-02-01")
    assert page.locator("#overview h2").all_inner_texts()[1:] == ["The fleet", "Coverage", "Statement"]
    assert (tiles(page)["Silent meters"], drawn(page)["Supply temperature"]) == ("1", [70] * 48)


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("heat_rollups.toml", [], "end the name heat_rollups.toml in .html"),
        ("missing/report.html", [], "there is no folder missing; make it first"),
        ("report.html", ["--key", "m1", "--by", "district"], "either --key or --by"),
        ("report.html", [], "one page can show 10; choose fewer days"),
    ],
)
def test_what_cannot_be_written_is_refused_in_plain_words(town, monkeypatch, output, flags, message):
    monkeypatch.setattr(scope, "MOST_METER_DAYS", 10)
    with pytest.raises(UserError, match=message):
        write_report(town, output, *flags)
