"""Remembered layouts, units by meter, and what the inbox says of a file that it does not know."""

import io
import re
import shlex
import sys

import pytest

from heat_rollups.cli import build_app
from heat_rollups.config.flags import FileFlags, flag_named
from heat_rollups.config.layouts import LayoutConfig
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake import inbox
from heat_rollups.pipeline.intake.inbox import empty_inbox
from heat_rollups.pipeline.intake.problems import file_problems
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups_tests.ingesting import daily_sums, run_ingest
from heat_rollups_tests.projects import HEAT, Clock, build_all, make_project

VENDOR = "Stamp;Meter no;Heat\n13.01.2026 00:00;{0};10,00\n13.01.2026 12:00;{0};10,08\n"
VENDOR_FLAGS = "--column time=Stamp --column 'substation_id=Meter no' --column energy_kwh=Heat --unit energy_kwh=MWh"
KEYLESS = "time,energy_kwh\n2026-01-13 00:00,100\n2026-01-13 12:00,{}\n"
PLAIN = "time,substation_id,energy_kwh\n2026-01-13 00:00,{0},10\n2026-01-13 12:00,{0},12\n"


class Site:
    """Opens the project anew for each step, as the commands do."""

    def __init__(self, folder):
        self.folder = folder
        make_project(folder, "# a comment\n" + HEAT)

    @property
    def project(self):
        return Pipeline.open(self.folder, Clock())

    def ingest(self, command, **files):
        return run_ingest(self.project, *shlex.split(command), **files)

    def drop(self, files):
        """Returns the reasons of those that were rejected."""
        for name, text in files.items():
            (self.folder / "inbox" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "inbox" / name).write_text(text)
        rejected = empty_inbox(self.project.graph.of_kind(RawStep)).rejected
        build_all(self.project)
        return rejected

    def sums(self):
        return {key: round(used, 6) for key, used in daily_sums(self.project)}

    def configure(self, text):
        with (self.folder / "heat_rollups.toml").open("a") as file:
            file.write(text)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "_quiet_for", lambda path: 60)
    return Site(tmp_path)


def test_every_flag_is_an_option_of_ingest_and_a_key_of_a_layout(capsys):
    build_app()(["ingest", "--help"], standalone_mode=False)
    shown = set(re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE))
    keys = set(LayoutConfig.model_fields) - {"header", "file_name"}
    assert keys == set(FileFlags.described())
    assert set(map(flag_named, keys)) <= shown


def test_a_remembered_file_is_known_by_its_header_to_ingest_the_inbox_and_undo(site):
    assert "Saved [layouts.acme]" in site.ingest(f"a.csv {VENDOR_FLAGS} --remember acme", a=VENDOR.format("a"))
    assert "# a comment" in (site.folder / "heat_rollups.toml").read_text()
    said = site.ingest("b.csv", b="Export of May\n" + VENDOR.format("b").upper())
    assert "read with layout acme" in said
    assert "converted from MWh to kWh" in said
    assert site.drop({"c.csv": VENDOR.format("c"), "d.csv": PLAIN.format("d")}) == {}
    assert site.sums() == {"a": 80, "B": 80, "c": 80, "d": 2}
    site.ingest("--undo b.csv inbox/done/c.csv")
    site.ingest("--undo a.csv --layout acme")
    assert list(site.sums()) in ([], ["d"])


def test_typed_flags_go_before_the_layouts_and_remembering_again_replaces_it(site):
    site.ingest(f"a.csv {VENDOR_FLAGS} --remember acme", a=VENDOR.format("a"))
    site.ingest("b.csv --unit ENERGY_KWH=GWh", b=VENDOR.format("b"))
    site.ingest(f"c.csv {VENDOR_FLAGS.rpartition(' --unit')[0]} --remember acme", c=VENDOR.format("c"))
    site.ingest("d.csv", d=VENDOR.format("d"))
    assert site.sums() == {"a": 80, "b": 80_000, "c": 0.08, "d": 0.08}


def test_a_pattern_tells_look_alikes_apart_and_gives_the_key(site):
    site.ingest("big_1.csv --unit energy_kwh=MWh --remember big --file-name 'big_*'", big_1=PLAIN.format("a"))
    site.ingest("L1_jan.csv --remember logger --file-name '{key}_*.csv'", L1_jan=KEYLESS.format(101))
    site.configure('[layouts.north]\nheader = ["time", "energy_kwh"]\nfile_name = "north/{key}/*"\n')
    files = {"BIG_2.CSV": PLAIN.format("b"), "other.csv": PLAIN.format("c"), "L2_jan.csv": KEYLESS.format(102)}
    assert site.drop(files | {"north/N7/day.csv": KEYLESS.format(107), ".sync/x.csv": "?"}) == {}
    assert site.sums() == {"a": 2000, "b": 2000, "c": 2, "L1": 1, "L2": 2, "N7": 7}
    assert (site.folder / "inbox/done/north/N7/day.csv").is_file()


def test_a_look_alike_named_after_another_meter_does_not_get_the_remembered_key(site):
    site.ingest("jan_L1.csv --key L1 --remember logger", jan_L1=KEYLESS.format(101))
    rejected = site.drop({"feb_L1.csv": KEYLESS.format(103), "feb_L17.csv": KEYLESS.format(150)})
    assert list(rejected) == ["feb_L17.csv"]
    assert "header is that of layout 'logger', but its name does not fit" in rejected["feb_L17.csv"]
    assert site.sums() == {"L1": 3}


def test_a_look_alike_that_contradicts_the_remembered_keys_readings_is_rejected(site):
    days = "time,energy_kwh\n" + "".join(f"2026-01-13 {hour}:00,{{}}\n" for hour in range(10, 14))
    site.ingest("jan.csv --key A --remember logger", jan=days.format(100, 110, 120, 130))
    rejected = site.drop({"other.csv": days.format(700, 750, 800, 850), "mended.csv": days.format(100, 110, 120, 132)})
    assert list(rejected) == ["other.csv"]
    assert "may be another meter's file" in rejected["other.csv"]
    assert site.sums() == {"A": 32}


def test_a_file_that_has_gained_a_column_is_not_read_without_its_layout(site):
    site.ingest("a.csv --unit energy_kwh=MWh --remember big", a=PLAIN.format("a"))
    grown = PLAIN.replace("\n", ",note\n")
    rejected = site.drop({"b.csv": PLAIN.format("b").replace("\n", ",\n"), "c.csv": grown.format("c")})
    assert "ingest inbox/rejected/c.csv --layout LAYOUT --remember vendor" in rejected["c.csv"]
    site.ingest("inbox/rejected/c.csv --layout big --remember vendor")
    assert site.drop({"d.csv": grown.format("d")}) == {}
    assert site.sums() == dict.fromkeys("abcd", 2000)


def test_a_wide_file_is_still_known_when_a_meter_joins(site):
    wide = "time,a,b{}\n2026-01-13 00:00,101,510{}\n2026-01-13 12:00,102,530{}\n"
    site.ingest("w.csv --wide energy_kwh --remember wide", w=wide.format("", "", ""))
    other = "time,a,Volume\n2026-01-13 00:00,1,5\n"
    assert list(site.drop({"w.csv": wide.format(",c", ",305", ",308"), "other.csv": other})) == ["other.csv"]
    assert site.sums() == {"a": 1, "b": 20, "c": 3}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"a.csv {VENDOR_FLAGS} --remember other", "would fit the layouts 'acme', 'other'"),
        (f"a.csv {VENDOR_FLAGS} --remember other --file-name 'x*'", "does not match"),
        (f"a.csv b.csv {VENDOR_FLAGS} --remember acme", "b.csv has another header"),
        ("b.csv --column time=Nothing --remember other", "no column 'Nothing'"),
        ("b.csv --remember 'two words'", "a name of letters"),
        ("b.csv --file-name '*'", "goes with --remember"),
        ("b.csv --layout acne", "no layout 'acne'"),
        ("a.csv --layout ''", "no column 'time'"),
    ],
)
def test_what_cannot_be_remembered_changes_nothing(site, command, message):
    site.ingest(f"a.csv {VENDOR_FLAGS} --remember acme", a=VENDOR.format("a"))
    before = site.project.config
    with pytest.raises(UserError, match=message):
        site.ingest(command, b=PLAIN.format("b"))
    assert (site.project.config, site.sums()) == (before, {"a": 80})


@pytest.mark.parametrize(
    ("keys", "message"),
    [('colum = "a=b"', "did you mean `column`"), ('stamped = "mid"', "layouts.x: --stamped takes 'start' or 'end'")],
)
def test_a_wrong_key_of_a_layout_is_named(site, keys, message):
    site.configure(f'[layouts.x]\nheader = ["a"]\n{keys}\n')
    with pytest.raises(UserError, match=message):
        site.project  # noqa: B018


def test_standard_input_with_a_known_header_is_not_read_without_its_layout(site, monkeypatch):
    site.configure('[layouts.big]\nheader = ["time", "substation_id", "energy_kwh"]\nunit.energy_kwh = "MWh"\n')

    def pipe(flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PLAIN.format("a").encode())))
        site.ingest(f"- {flags}")

    with pytest.raises(UserError, match="--layout big"):
        pipe("")
    pipe("--layout big")
    assert site.sums() == {"a": 2000}


SUBSTATION = "time,t,e\n" + "".join(f"2026-01-13 0{hour}:00,{70 + hour % 2},{500 + 2 * hour}\n" for hour in range(4))
PORTAL = "From;Until;EAN;Volume;Unit\n" + "".join(
    f"02/03/2026 {hour:02}:00;02/03/2026 {hour + 1:02}:00;a;{value};{unit}\n"
    for hour, used in enumerate([5, 7, 4, 6, 3, 8])
    for value, unit in ((used, "kWh"), (used / 10, "m³"))
)


@pytest.mark.parametrize(
    ("text", "answers", "expected"),
    [
        (VENDOR.format("a").replace("Heat", "Heat (MWh)"), {}, {"a": 80}),
        ("Datum,a,b\n2026-01-13 00:00,101,510\n2026-01-13 12:00,102,530\n", {}, {"a": 1, "b": 20}),
        (KEYLESS.format(104), {"KEY": "a"}, {"a": 4}),
        (SUBSTATION, {"KEY": "a", "ENERGY_KWH_COLUMN": "e"}, {"a": 6}),
        (PORTAL, {"DATE_ORDER": "day-first", "STAMPED": "start"}, {"a": 33}),
    ],
    ids=["other names", "wide", "no key", "one meter", "intervals in two units"],
)
def test_a_rejected_files_reason_has_the_command_that_takes_it_in_and_remembers_it(site, text, answers, expected):
    [reason] = site.drop({"acme/export.csv": text}).values()
    [command] = re.findall(r"^  heat-rollups ingest (.*)", reason, re.MULTILINE)
    assert command in str(file_problems(site.project)[0])
    for word, answer in answers.items():
        assert f"For {word}, write" in reason
        command = command.replace(word, answer)
    site.ingest(command)
    assert (site.sums(), file_problems(site.project)) == (expected, [])
    assert site.drop({"next.csv": text}) == {}


def test_a_counter_that_a_layout_leaves_out_is_no_problem(site):
    site.configure('counters.volume = { field = "volume_m3" }\n')
    text = PLAIN.replace("\n", ",note\n")
    assert "has no volume_m3" in site.ingest("a.csv --remember plain", a=text.format("a"))
    assert (site.drop({"b.csv": text.format("b")}), file_problems(site.project)) == ({}, [])


def test_a_file_that_no_flag_mends_gets_no_command(site):
    assert "--remember" not in site.drop({"a.csv": "no,readings\nin,here\n"})["a.csv"]


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ("unit\na,MWh\nb,", {"a": 2000, "b": 2}),
        ("energy_unit\na,GWh\nb,kwh", {"a": 2e6, "b": 2}),
        ("Unit\na,3B\nb,J", {"a": 2, "b": 2}),
    ],
    ids=["unit", "one counter's", "flats"],
)
def test_devices_csv_gives_each_meters_unit(site, devices, expected):
    site.ingest("a.csv b.csv", a=PLAIN.format("a"), b=PLAIN.format("b"), devices=f"substation_id,{devices}\n")
    assert site.sums() == expected


@pytest.mark.parametrize(
    ("devices", "flags", "message"),
    [
        ("a,MWh", "--unit energy_kwh=Wh", "in Wh going by --unit, but in MWh going by devices.csv"),
        ("a,MWh\nb,MWhh", "", "`unit` of b is 'MWhh'"),
    ],
)
def test_a_unit_in_devices_csv_must_be_known_and_agree(site, devices, flags, message):
    with pytest.raises(UserError, match=message):
        site.ingest(f"a.csv {flags}", a=PLAIN.format("a"), devices=f"substation_id,unit\n{devices}\n")


@pytest.mark.parametrize(
    ("flags", "used"), [("", 2000), ("--unit-column energy_kwh=", 2), ("--unit-column energy_kwh=Also", 0.002)]
)
def test_the_unit_column_can_be_named(site, flags, used):
    text = PLAIN.format("a").replace("\n", ",MWh,Wh\n").replace("MWh,Wh", "Unit,Also", 1)
    site.ingest(f"a.csv {flags}", a=text)
    assert site.sums() == {"a": used}
