"""What the desk writes to the project's files, and what it refuses to."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from heat_rollups.desk import app, desk, holds, sheets
from heat_rollups.desk.app import running_desk
from heat_rollups.pipeline.intake.correction_files import read_corrections
from heat_rollups_tests.billing import figures
from heat_rollups_tests.commands import reopened, run
from heat_rollups_tests.desk.desks import Clerk
from heat_rollups_tests.projects import at, deliver, readings

REGISTERS = {"choice": "swap-typed", "old_close-energy": "14 440,5", "new_open-energy": "74440.125"}


def january(town, key, column="energy_to_invoice"):
    return figures(reopened(town)).loc[(key, "2026-01"), column]


def text(town, name):
    return (town.root / name).read_text(encoding="utf-8-sig")


def test_what_people_wrote_stays_in_its_form_and_gains_who_when_and_why(town, anna):
    theirs = ["Rettelser", "", "Kind;Time;Substation ID;Old close;Note", 'swap;10.12.2025 12:00;m1;;"målt; af\r\nJens"']
    theirs.append("swap;20.12.2025 12:00;m2;11950,5;")
    (town.root / "corrections.csv").write_bytes("\r\n".join(theirs).encode("cp1252"))
    before = read_corrections(town)["substation"]
    anna.do("/repair")
    page = anna.do("/answer", why="fitter's slip", **REGISTERS, **anna.hold("swapped"))
    written = (town.root / "corrections.csv").read_bytes().decode("utf-8-sig")
    assert written.startswith("Rettelser\r\n\r\n") and all(line in written for line in theirs)
    assert ";swapped;14440,5;;74440,1250;Anna;2026-02-05T09:00:00+00:00;fitter's slip;desk-" in written
    assert set(before) < set(read_corrections(town)["substation"])
    assert january(town, "swapped") == pytest.approx(3100.375)
    anna.do("/take-back", entry=page.field("entry"))
    assert read_corrections(town)["substation"] == before


@pytest.mark.parametrize(("key", "answer"), [("gone", {"choice": "retire"}), ("quiet", {"choice": "estimate"})])
def test_an_answer_is_in_force_at_once_and_can_be_taken_back_once(town, anna, key, answer):
    (town.root / "devices.csv").write_text("substation_id,active_to\ngone,2030-01-01\n")
    anna.do("/repair")
    before = run(town, "review")
    entry = anna.do("/answer", **answer, **anna.hold(key)).field("entry")
    assert key not in anna.get("/").words.partition("Holds")[2]
    anna.do("/take-back", entry=entry)
    assert run(town, "review", "--key", key).splitlines()[1].split() in map(str.split, before.splitlines())
    assert "gone,2030-01-01" in text(town, "devices.csv")
    assert anna.post("/take-back", entry=entry).status == 409


def test_a_quantity_that_is_no_number_is_refused_and_a_good_one_is_billed(town, anna):
    fields = {"choice": "estimate-typed", **anna.hold("quiet")}
    for typed, why in {"": "Fill in", "-5": "not a quantity", "many": "not a quantity", "1,500": "thousands"}.items():
        assert why in anna.post("/answer", **fields, **{"value-energy": typed}).json["error"]
    assert not (town.root / "corrections.csv").exists()
    anna.do("/answer", **fields, **{"value-energy": "800"})
    months = figures(reopened(town)).loc["quiet"]
    assert months["energy_sum"].sum() == pytest.approx(50 * 100 + 800)
    assert months.loc["2026-01", "volume_sum"] == pytest.approx(62, rel=0.02)


def test_a_page_that_is_out_of_date_says_so_and_does_nothing(town, anna):
    bo = Clerk(anna.url, "Bo")
    hold, month, meter = bo.hold("quiet"), bo.get("/").field("version"), bo.meter("m1")
    late = bo.hold("walked")
    anna.do("/answer", choice="estimate", **anna.hold("quiet"))
    anna.do("/move", customer="Holm", day="2026-01-10", **meter)
    deliver(reopened(town), readings([at("2026-01-26")], "walked", energy_kwh=15_600, volume_m3=612))
    for reply in (
        bo.post("/answer", choice="retire", **hold),
        bo.post("/answer", choice="estimate", **late),
        bo.post("/close", month="2026-01", version=month),
        bo.post("/move", customer="Berg", day="2026-01-12", **meter),
    ):
        assert (reply.status, reply.json["error"][:24]) == (409, "This page is out of date")
    assert "Bo" not in anna.get("/history").words


def test_the_clerk_goes_on_while_slow_answers_are_put_in_force(town, anna, monkeypatch):
    tickets = {key: anna.hold(key) for key in ("swapped", "quiet")}
    may_finish, make_current = threading.Event(), desk.make_current
    monkeypatch.setattr(holds, "PATIENCE_S", 0)
    monkeypatch.setattr(app, "PATIENCE_S", 0)

    def slowly(daily):
        assert not (town.root / "corrections.csv").exists() or may_finish.wait(100)
        make_current(daily)

    monkeypatch.setattr(desk, "make_current", slowly)
    try:
        page = anna.do("/answer", choice="swap", **tickets["swapped"])
        assert "is being put in force" in page.words and "gone Hold 1 of 4" in page.words
        assert anna.post("/answer", choice="real", **tickets["swapped"]).status == 409
        page = anna.do("/answer", choice="retire", month="2026-01", ticket=page.field("ticket"))
        assert "quiet Hold 1 of 3" in page.words
        assert anna.get("/figures", key="quiet").status == 200
        with (town.root / "corrections.csv").open("a") as editor:
            editor.write("quiet,swap,2026-01-05 12:00\n")
        assert anna.post("/answer", choice="estimate", **tickets["quiet"]).status == 409
        assert "One moment" in anna.get("/").words
    finally:
        may_finish.set()
    monkeypatch.setattr(app, "PATIENCE_S", 100)
    assert "Answer 3 holds" in anna.get("/").words
    assert "Other months have holds too: 3 in 2026-02" in anna.get("/", month="2025-12").words


def test_two_desks_at_once_lose_nothing(town, anna):
    with running_desk(town, 0) as url, ThreadPoolExecutor() as pool:
        clerks = {"m1": anna, "m2": Clerk(url, "Bo"), "m3": Clerk(anna.url, "Cai"), "m4": Clerk(url, "Dan")}
        forms = {
            key: clerk.meter(key) | {"customer": f"New {key}", "day": "2026-01-10"} for key, clerk in clerks.items()
        }
        list(pool.map(lambda key: clerks[key].do("/move", **forms[key]), clerks))
    assert all(f"{key},New {key},2026-01-10" in text(town, "tenancies.csv") for key in clerks)


def test_a_clerk_and_an_editor_lose_nothing_whoever_saves_first(town, anna, monkeypatch):
    path, check = town.root / "corrections.csv", sheets._check
    editors = "substation_id,kind,time\nm1,swap,2026-01-05 12:00\n"

    def save_meanwhile(*arguments):
        monkeypatch.setattr(sheets, "_check", check)
        path.write_text(editors)

    monkeypatch.setattr(sheets, "_check", save_meanwhile)
    entry = anna.do("/answer", choice="estimate", **anna.hold("quiet")).field("entry")
    assert [line.partition(",")[0] for line in text(town, path.name).splitlines()[1:]] == ["m1", "quiet"]

    path.write_text(editors + "m2,swap,2026-01-06 12:00\n")
    assert "1 of the desk's entries is no longer in the files" in anna.get("/").words
    anna.do("/put-back", entry=entry)
    assert [line.partition(",")[0] for line in text(town, path.name).splitlines()[1:]] == ["m1", "m2", "quiet"]
    assert "no longer in the files" not in anna.get("/").words


def test_a_bad_line_is_named_and_nothing_is_added_to_it(town, anna):
    hold, bad = anna.hold("quiet"), "substation_id,kind,time\nm1,swop,2026-01-05 12:00\n"
    (town.root / "corrections.csv").write_text(bad)
    assert "corrections.csv, line 2" in anna.get("/").words
    assert "line 2" in anna.post("/answer", choice="estimate", **hold).json["error"]
    assert text(town, "corrections.csv") == bad
    (town.root / "tenancies.csv").write_text("substation_id,customer,from,to\nm1,Berg,soon,\n")
    assert "tenancies.csv, period 1" in anna.get("/").words


def test_the_first_move_leaves_other_meters_their_own_customers_and_moves_are_undone_in_turn(town, anna):
    (town.root / "tenancies.csv").unlink()
    first = anna.do("/move", customer="Berg", day="2026-01-11", **anna.meter("m1")).field("entry")
    second = anna.do("/move", customer="", day="2026-01-21", **anna.meter("m1")).field("entry")
    run(town, "close", "2026-01")
    lines = [
        line.split(",")[1:5] for line in run(town, "export", "invoices", "--key", "m1", "--key", "m2").splitlines()
    ]
    assert lines[1:] == [
        ["m1", "m1", "2026-01-01", "2026-01-10"],
        ["m1", "Berg", "2026-01-11", "2026-01-20"],
        ["m1", "", "2026-01-21", "2026-01-31"],
        ["m2", "m2", "2026-01-01", "2026-01-31"],
    ]
    assert "Take that one back first" in anna.post("/take-back", entry=first).json["error"]
    for entry in (second, first):
        anna.do("/take-back", entry=entry)
    assert "Berg" not in text(town, "tenancies.csv") and "\nm1,m1,,,," in text(town, "tenancies.csv")


def test_forget_takes_a_customers_and_a_meters_entries_out_of_the_history(town, anna):
    for key, customer in (("m1", "Søberg"), ("m2", "Dahl"), ("m3", "Dahlgren")):
        anna.do("/move", customer=customer, day="2026-01-11", **anna.meter(key))
    run(town, "close", "2026-01")
    run(town, "forget", "--customer", "Søberg", "--yes")
    run(town, "forget", "m2", "--yes")
    [entry] = text(town, "desk_journal.jsonl").split("\n")[1:]
    assert "Dahlgren" in entry and "Dahlgren" in anna.get("/history").text


def test_a_reading_is_checked_against_the_last_and_can_be_taken_back(town, anna):
    def ask(register, time="2026-02-02T00:00"):
        return anna.post("/reading", key="walked", time=time, **{"register-energy": register}).json

    for register, is_odd, words in [
        ("16300", False, "That makes 800.0 kWh in 8.0 days, where about 800.0 kWh is expected."),
        ("163000", True, "Check it."),
        ("1630", True, "13,870 kWh lower"),
    ]:
        question = ask(register)["question"]
        assert question["is_warning"] == is_odd and words in question["sentences"][0]
    assert ask("12000", "2026-01-10T12:00")["question"]["is_warning"]
    assert "has not come yet" in ask("16300", "2026-03-02T00:00")["error"]
    assert "cannot be saved: years before" in ask("900", "2020-03-02T00:00")["error"]
    assert january(town, "walked") == 2400
    page = anna.do("/reading", key="walked", time="2026-02-02T00:00", **{"register-energy": "16300"})
    assert january(town, "walked") == pytest.approx(3100)
    fields = {"key": "walked", "time": "2026-01-25T00:00", "register-energy": "15500"}
    token = anna.post("/reading", **fields).json["question"]["token"]
    assert anna.post("/reading", **fields, confirmed=token).json["error"] == "That reading is known already."
    anna.do("/take-back", entry=page.field("entry"))
    assert january(town, "walked") == 2400


def test_a_meter_is_read_in_its_own_unit_and_a_file_is_taken_back_by_itself(town, anna):
    (town.root / "devices.csv").write_text("substation_id,unit\nwalked,MWh\n")
    assert "Energy register, MWh" in anna.get("/meter", key="walked").words
    fields = {"key": "walked", "time": "2026-02-02T00:00", "register-energy": "16.3"}
    assert "That makes 800.0 kWh" in anna.post("/reading", **fields).json["question"]["sentences"][0]
    assert "Saved the reading of 16.3 MWh" in anna.do("/reading", **fields).words
    files = (f"time,substation_id,energy_kwh\n2026-01-2{day} 00:00,quiet,15{day}00\n" for day in (1, 2))
    pages = [anna.get(anna.send("POST", "/upload?name=late.csv", file).json["next"]) for file in files]
    anna.do("/take-back", entry=pages[1].field("entry"))
    assert (january(town, "walked"), january(town, "quiet")) == pytest.approx((3100, 2000))


def test_a_file_that_is_rejected_says_why_until_it_is_dismissed(anna):
    page = anna.get(anna.send("POST", "/upload?name=list.csv", "name,phone\nBo,1\n").json["next"])
    assert "list.csv was rejected" in page.words and "It was rejected: list.csv: It has no column" in page.words
    assert "1 file in the inbox" in anna.get("/").words
    assert "to look at" not in anna.do("/dismiss", file=page.field("file")).words
