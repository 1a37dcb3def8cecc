"""No other site can read the desk, frame it or make it act."""

import psutil
import pytest

from heat_rollups.desk import app, readings
from heat_rollups.desk.app import running_desk
from heat_rollups.errors import UserError
from heat_rollups_tests.desk.desks import ODD, Clerk

PROXY = '[desk]\nurl = "https://Desk.example.org/"\nname_header = "X-Remote-User"\n'


def contents(town):
    files = {path: path.read_bytes() for path in town.root.glob("**/*.*") if path.suffix in (".csv", ".jsonl", ".part")}
    return files, town.store.revision()


def test_it_listens_on_loopback_only_and_says_so_if_its_port_is_taken(town, anna):
    port = int(anna.url.rpartition(":")[2])
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [each.ip for each in listening if each.port == port] == ["127.0.0.1"]
    with pytest.raises(UserError, match=f"cannot listen on port {port}"), running_desk(town, port):
        pass


def test_another_host_gets_nothing_and_another_origin_cannot_act(town, anna):
    anna.get("/")
    before = contents(town)
    for host in ("evil.example", "127.0.0.1.evil.example", "localhost:80@evil.example", ""):
        assert anna.send("GET", "/", Host=host).status == 403
    assert anna.send("GET", "/", Host="localhost:8022").status == 200
    for path in [*app.ACTIONS, "/upload", "/sign"]:
        for origin in (None, "null", "http://evil.example", "http://127.0.0.1:1", f"{anna.url}.evil.example"):
            assert anna.send("POST", path, "month=2026-01", Origin=origin).status == 403
        assert anna.get(path, month="2026-01").status == 405
    assert contents(town) == before


def test_a_get_changes_nothing_and_no_page_can_be_framed(town, anna):
    anna.get("/")
    (town.root / "corrections.csv").write_text("substation_id,kind,time\nswapped,swap,2026-01-14 12:00\n")
    before = contents(town)
    for path in [*app.PAGES, "/desk.js", "/nowhere"]:
        reply = anna.get(path, month="2026-01", key="m1", cause="silent")
        assert reply.status == {"/invoices": 400, "/hold": 303, "/nowhere": 404}.get(path, 200)
        assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]
    assert contents(town) == before
    assert "Bring the figures up to date" in anna.get("/").words
    assert "swapped" not in anna.do("/repair", month="2026-01").words


def test_nothing_is_shown_or_done_without_a_name(anna):
    nobody = Clerk(anna.url, "")
    assert "Who is at the desk?" in nobody.get("/").words
    assert nobody.post("/answer", choice="retire", **anna.hold("gone")).status == 409


def test_behind_a_proxy_only_its_header_gives_the_name(town):
    with (town.root / "heat_rollups.toml").open("a") as config:
        config.write(PROXY)
    with running_desk(town, 0) as url:
        clerk = Clerk(url, "Mallory")
        assert clerk.get("/").status == 403
        clerk.headers |= {"Host": "desk.example.org", "X-Remote-User": "Søren".encode()}
        assert clerk.post("/repair").status == 403
        clerk.headers["Origin"] = "https://desk.example.org"
        clerk.do("/answer", choice="retire", **clerk.hold("gone"))
    assert ",Søren," in (town.root / "devices.csv").read_text(encoding="utf-8")


def test_names_stay_text_on_pages_and_in_spreadsheets(town, anna):
    clerk = Clerk(anna.url, "=cmd()<i>")
    page = clerk.do("/answer", choice="estimate", why='@a,"b"\n<i>', **clerk.hold(ODD))
    for text in (page.text, clerk.get("/history").text, clerk.get("/meter", key=ODD).text):
        assert "<i>" not in text and "<b>Ærø" not in text and "&lt;b&gt;Ærø" in text
    line = (town.root / "corrections.csv").read_text(encoding="utf-8").splitlines()[1]
    assert line.startswith(f"'{ODD},estimate") and ",'=cmd()<i>," in line and ',"\'@a,""b"" <i>",' in line


def test_an_upload_stays_in_the_inbox_and_within_its_limit(town, anna, monkeypatch):
    file = "time,substation_id,energy_kwh\n2026-01-21 00:00,quiet,15100\n"
    assert anna.send("POST", "/upload?name=../..%5C.late.csv", file).status == 200
    assert [path.relative_to(town.root).as_posix() for path in town.root.parent.rglob("*late.csv")] == [
        "inbox/done/late.csv"
    ]
    monkeypatch.setattr(readings, "MOST_UPLOADED_BYTES", 10)
    before = contents(town)
    in_chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(file), file.encode())
    for body, headers in ((file, {}), (in_chunks, {"Transfer-Encoding": "chunked"})):
        assert "The desk takes up to" in anna.send("POST", "/upload?name=big.csv", body, **headers).json["error"]
    assert contents(town) == before
