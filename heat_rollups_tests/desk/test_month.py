"""A month's run in Chromium."""

import pytest
from playwright.sync_api import expect

from heat_rollups_tests.browser import Visit, chromium, visit  # noqa: F401
from heat_rollups_tests.commands import run
from heat_rollups_tests.desk.desks import ODD

LATE = "time,substation_id,energy_kwh,volume_m3\n2026-02-03 00:00,{},{},628\n"
expect.set_options(timeout=60_000)


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Your name").fill("Anna Holm")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("January 2026")


def press(page, name, said=None):
    page.get_by_role("button", name=name).click()
    if said:
        expect(page.locator(".said")).to_contain_text(said)


def open_hold(page, key):
    page.get_by_role("link", name="The month").click()
    page.locator("#holds").get_by_role("link", name=key, exact=True).click()


def by_commands(town):
    (town.root / "late.csv").write_text(LATE.format("walked", 16_400))
    run(town, "ingest", "late.csv")
    (town.root / "corrections.csv").write_text(
        "substation_id,kind,time,until,value,old_close,new_open,field\n"
        "swapped,swap,2026-01-15 00:00,,,14440,74445,\n"
        "swapped,swap,2026-01-15 00:00,,,589,2589,volume\n"
        "quiet,estimate,2026-01-20 00:00,2026-02-05 00:00,1440,,,energy\n"
        "quiet,estimate,2026-01-20 00:00,2026-02-05 00:00,,,,volume\n"
    )
    (town.root / "devices.csv").write_text("substation_id,active_to\ngone,2026-01-12 00:00\n")
    tenancies = town.root / "tenancies.csv"
    moved = "m2,Tenant 2,2020-01-01,2026-01-15\nm2,Berg,2026-01-16,\n"
    tenancies.write_bytes(tenancies.read_bytes().replace(b"m2,Tenant 2,2020-01-01,\n", moved.encode()))
    run(town, "close", "2026-01", "--estimate")
    run(town, "export", "invoices", "-o", "invoices.csv")
    return (town.root / "invoices.csv").read_text(encoding="utf-8")


def test_a_months_run_gives_the_invoices_that_commands_give(anna, visit, copy_town, tmp_path):  # noqa: F811
    page = visit.page
    sign_in(page, anna.url)
    expect(page.locator(".next h2")).to_have_text("Answer 5 holds")
    expect(page.locator("#readings")).to_contain_text("7 of 11 meters")

    open_hold(page, "swapped")
    page.wait_for_selector(".charts[aria-busy=false]")
    titles = ["Energy register", "Energy", "Volume register", "Volume", "Supply temperature"]
    assert page.locator("figure strong").all_inner_texts() == titles
    lines = {trace.get("name"): trace["y"] for trace in page.locator(".plot").first.evaluate("plot => plot.data")}
    assert {14_400, 74_500} <= set(lines["as read"]) and 14_400 in lines["at midnight"]
    page.get_by_text("I have the fitter's registers").click()
    for side, unit, register in [("Old", "kWh", 14440), ("New", "kWh", 74445), ("Old", "m³", 589), ("New", "m³", 2589)]:
        page.locator("label", has_text=side).filter(has_text=unit).locator("input").fill(str(register))
    press(page, "Save the answer", "Answered swapped. Its January 2026 now comes to 3,095 kWh")

    expect(page.locator("h1")).to_have_text("gone")
    page.wait_for_selector(".charts[aria-busy=false]")
    lines = {trace.get("name"): trace["y"] for trace in page.locator(".plot").nth(1).evaluate("plot => plot.data")}
    assert lines["expected"][-2] == pytest.approx(100, rel=0.01)
    press(page, "The meter is out of service", "Answered gone")
    expect(page.locator("h1")).to_have_text("quiet")
    page.get_by_text("Another quantity is agreed").click()
    page.get_by_label("Energy, kWh").fill("1440")
    press(page, "Save the answer", "Answered quiet")

    page.get_by_role("link", name="of this kind together").click()
    press(page, "Use what each is expected to have used", "Answered 2 holds")
    expect(page.locator(".next h2")).to_have_text("Close the month")
    press(page, "Take back", "Took back 2 answers")

    page.get_by_role("link", name="Files").click()
    (tmp_path / "late.csv").write_text(LATE.format("walked", 16_400))
    page.get_by_label("File of readings").set_input_files(tmp_path / "late.csv")
    press(page, "Take it in", "late.csv: took 1 new reading")

    page.get_by_label("Find a meter").fill("tenant 2")
    page.keyboard.press("Enter")
    page.get_by_label("New customer").fill("Berg")
    page.get_by_label("Their first day").fill("2026-01-16")
    press(page, "Check the move")
    press(page, "Save the move", "Tenant 2 has the meter up to and including 2026-01-15")

    page.get_by_role("link", name="The month").click()
    press(page, "Close without estimates")
    press(page, "Close anyway", "Closed January 2026.")
    page.get_by_text("Something is wrong").click()
    press(page, "Reopen")
    press(page, "Reopen January 2026", "Reopened")
    promised = page.get_by_role("button", name="Close with estimates").inner_text().split("Invoices ")[1].split(". ")[0]
    press(page, "Close with estimates")
    press(page, "Close anyway", "Closed January 2026 with estimates")
    expect(page.locator(".next")).to_contain_text(f"12 lines, for {promised}")
    expect(page.locator("#close")).to_contain_text("by Anna Holm")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the invoices").click()
    invoices = download.value.path().read_text(encoding="utf-8")
    assert invoices == by_commands(copy_town(tmp_path / "by commands"))
    assert len(invoices.splitlines()) == 13

    page.get_by_role("link", name="Open the report").click()
    page.get_by_role("link", name="Answer it").click()
    expect(page.locator("h1")).to_have_text(ODD)
    assert visit.errors == []
    assert [url for url in visit.requests if not url.startswith((anna.url, "blob:"))] == []


def test_the_keyboard_alone_answers_a_hold_and_a_phone_shows_every_page_whole(anna, chromium):  # noqa: F811
    with chromium.new_context(viewport={"width": 360, "height": 740}, is_mobile=True, has_touch=True) as context:
        page = Visit(context).page

        def tab_to(words):
            for _ in range(30):
                page.keyboard.press("Tab")
                if words in page.evaluate("document.activeElement.id + document.activeElement.innerText"):
                    return
            pytest.fail(f"the keyboard does not reach {words}")

        sign_in(page, anna.url)
        tab_to("Start answering")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("swapped")
        tab_to("why")
        page.keyboard.type("the fitter says so\n")
        tab_to("Bills nothing for the step")
        page.keyboard.press("Enter")
        expect(page.locator(".said")).to_be_focused()
        hold = page.url.removeprefix(anna.url)
        for path in (hold, "/", "/together?cause=silent", "/meters", "/meter?key=quiet", "/files", "/history"):
            page.goto(anna.url + path)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        expect(page.locator(".entries")).to_contain_text("Anna Holm, 2026-02-05 09:00: the fitter says so")
