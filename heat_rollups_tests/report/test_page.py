"""The report, opened from a file in Chromium."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.report import tables
from heat_rollups.report.page import render_report
from heat_rollups_tests.billing import hours, steady
from heat_rollups_tests.browser import chromium, visit  # noqa: F401
from heat_rollups_tests.projects import HEAT, at, command, deliver, make_project, readings

ODD_NAMES = ["<b>=1+1</b>", "</script><!--$body & Ærø"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Six days across a month's end: a swap, a dead meter, a corrected reading, and 24 meters that use 1 to 24."""
    project = make_project(tmp_path_factory.mktemp("report"), start="2026-01-28")
    deliver(
        project,
        steady(ODD_NAMES[0], jumps=[("2026-01-29T10:00", 500_000)]),
        steady(ODD_NAMES[1], hours(last="2026-01-30T12:00")),
        *(steady(f"m{rate}", rate=rate) for rate in range(1, 25)),
        close_day=False,
    )
    deliver(project, readings([at("2026-01-30")], "m4", energy_kwh=1000 + 4 * 48 + 1), close_day=False)
    return project


@pytest.fixture
def show(visit, tmp_path):  # noqa: F811
    """Every page that a test opens must ask for nothing but itself, and log no error."""
    path = tmp_path / "report.html"

    def show(project=None, span=ALWAYS):
        if project:
            path.write_text(render_report(project.graph.only(DailyStep), span), encoding="utf-8")
        visit.page.goto(path.as_uri())
        return visit.page

    yield show
    assert (visit.requests, visit.errors) == ([path.as_uri()], [])


def rows(page, section):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"#{section} tbody tr").evaluate_all(cells)


def tiles(page):
    return page.locator(".tiles strong").all_inner_texts()


def test_the_command_writes_a_page_that_shows_odd_names_as_text(project, show, tmp_path):
    done = command(project.root, "report", "-o", tmp_path / "report.html")
    assert "for 2026-01-28 to 2026-02-02" in done.stderr
    page = show()
    assert rows(page, "coverage")[0] == [ODD_NAMES[1], "41.7", "3", "2026-01-30", ""]
    assert rows(page, "events")[0][:3] == ["2026-01-29 10:00", ODD_NAMES[0], "swap"]
    assert page.get_by_text(ODD_NAMES[0], exact=True).count() == 3
    assert page.locator("b").count() == 0


def test_the_figures_are_those_of_the_tiers(project, show):
    page = show(project)
    # 300 an hour for 144 hours, the swapped meter without the hour of its swap, and the dead one for 60 hours.
    assert tiles(page) == [f"{300 * 144 + 2 * 143 + 2 * 60:,}", "97.8%", "1", "0", "2"]
    page.locator("#statement input").fill("=1+1 2026-01")
    january = ["1,000.0", "501,192.0", "-500,002.0", "190.0", "0.0", "70.0", "12.9", "1", "final"]
    assert rows(page, "statement") == [["2026-01", ODD_NAMES[0], *january]]
    assert [(row[0], row[2], *row[4:]) for row in rows(page, "restatements")] == [
        ("2026-01-29", "final", "late or corrected readings or corrections", "96.0", "97.0", "+1.0"),
        ("2026-01-30", "final", "late or corrected readings or corrections", "96.0", "95.0", "-1.0"),
    ]
    assert page.locator("svg").evaluate_all("charts => charts.map(chart => chart.ariaLabel)") == [
        "kWh per hour, whole fleet",
        "°C, mean of each hour",
    ]


def test_the_heat_map_says_what_each_day_was(project, show):
    strip = show(project).locator("#coverage canvas").first
    width, titles = strip.bounding_box()["width"], []
    for day in (1, 2, 3):
        strip.hover(position={"x": width * (day + 0.5) / 6, "y": 5})
        titles.append(strip.get_attribute("title"))
    assert titles == ["2026-01-29: 100%", "2026-01-30: 50%", "2026-01-31: no reading"]


def test_the_statement_sorts_all_its_rows_by_value(project, show):
    page = show(project)
    statement = page.locator("#statement")
    statement.get_by_role("button", name="Energy, kWh").click()
    assert [row[5] for row in rows(page, "statement")[:2]] == ["2,304.0", "2,208.0"]
    statement.get_by_role("button", name="Energy, kWh").click()
    assert rows(page, "statement")[0][:2] == ["2026-02", "m1"]
    statement.get_by_role("button", name="Substation").click()
    statement.get_by_role("button", name="Show all").click()
    names = [row[1] for row in rows(page, "statement")]
    assert len(names) == 51
    assert list(dict.fromkeys(names))[2:] == [f"m{rate}" for rate in range(1, 25)]


def test_a_range_of_days_has_its_own_figures_and_still_knows_a_meter_that_fell_silent_before(project, show):
    page = show(project, Span(at("2026-02-01"), at("2026-02-02")))
    assert tiles(page) == [f"{302 * 24:,}", "96.2%", "1", "0", "0"]
    assert rows(page, "coverage")[0][:4] == [ODD_NAMES[1], "0.0", "1", "2026-01-30"]
    assert "None in these days" in page.locator("#events").inner_text()


def test_a_closed_month_shows_what_was_invoiced_and_what_to_carry_forward(show, tmp_path):
    project = make_project(tmp_path, start="2026-01-28")
    deliver(project, steady("a"))
    command(tmp_path, "close", "2026-01")
    deliver(project, readings([at("2026-02-01")], "a", energy_kwh=1000 + 2 * 96 + 1))
    page = show(project)
    assert page.locator("#statement th").all_inner_texts()[7:9] == ["Invoiced, kWh", "To carry forward, kWh"]
    assert [row[7:9] for row in rows(page, "statement")] == [["–", "–"], ["192.0", "+1.0"]]


def test_a_list_that_is_cut_short_says_so(project, show, monkeypatch):
    monkeypatch.setattr(tables, "MOST_ROWS", 1)
    assert "Only the first 1 of 2" in show(project).locator("#restatements").inner_text()


def test_a_project_without_readings_gives_a_page_that_says_so(show, tmp_path):
    assert "no figures for these days" in show(make_project(tmp_path, start=None)).inner_text("main")


def test_days_that_are_not_built_are_named(show, tmp_path):
    project = make_project(tmp_path, start="2026-01-28")
    deliver(project, steady("a"))
    deliver(project, readings([at("2026-01-30T12:00")], "a", energy_kwh=1121), build=False)
    assert "waiting for a repair: 2026-01-30" in show(project).inner_text(".notice")


def test_one_bad_day_in_five_years_stays_visible(show, tmp_path):
    project = make_project(tmp_path, start="2021-01-01")
    time = np.setdiff1d(hours("2021-01-01", "2026-01-01"), hours("2023-06-01", "2023-06-01T23:00"))
    deliver(project, steady("only", time, opening=1e6), close_day=False)
    page = show(project)
    reds = "strip => [...strip.getContext('2d').getImageData(0, 0, strip.width, 1).data].filter((_, i) => i % 4 == 0)"
    assert page.locator("#coverage canvas").evaluate(reds).count(0x7D) == 1
    assert page.locator("#statement .count").inner_text().startswith("20 of 60 rows")
    assert "Jan 2023" in page.locator("svg").first.text_content()


@pytest.mark.parametrize(
    ("body", "headings"),
    [
        (HEAT.replace("counters.", "# "), ["Supply temperature", "Coverage", "Statement"]),
        (
            HEAT.replace("gauges.", "# ") + 'counters.volume = { field = "volume_m3", unit = "m3" }\n',
            ["Energy", "Coverage", "Statement", "Events", "Restatements"],
        ),
    ],
)
def test_the_sections_follow_the_configuration(show, tmp_path, body, headings):
    project = make_project(tmp_path, body, start="2026-01-28")
    fields = project.config.measurements["substation"].field_names
    table = steady("a", jumps=[("2026-01-29T10:00", 500_000)])
    deliver(project, table.select([name for name in table.column_names if name in ("time", "key", *fields)]))
    assert show(project).locator("h2").all_inner_texts() == headings


def test_a_name_that_is_no_web_page_is_refused(project):
    done = command(project.root, "report", "-o", "heat_rollups.toml", check=False)
    assert done.returncode == 1
    assert "end the name heat_rollups.toml in .html" in done.stderr
