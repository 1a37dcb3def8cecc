import numpy as np
import pandas as pd
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.current import unsure
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.intake.corrections import adopt_corrections
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.store.manifest import IS_STALE
from heat_rollups_tests.billing import START, figures, hours, steady
from heat_rollups_tests.projects import HEAT, at, build_all, deliver, make_project, readings

HEADER = "substation_id,kind,time,until,old_close,new_open,field\n"
CHANGE = "2026-01-30T10:00"  # the old meter shows 1114 an hour before


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, start=START)


def correct(project, lines="", devices=""):
    (project.root / "corrections.csv").write_text(HEADER + lines)
    (project.root / "devices.csv").write_text("substation_id,active_from,active_to\n" + devices)
    build_all(project)


def january(project, *columns, key="a"):
    return list(figures(project).loc[key, "2026-01"][list(columns)])


@pytest.mark.parametrize(("ruling", "energy"), [("real", 1692), ("swap", 190), ("Meter change", 190)])
def test_a_ruling_settles_a_leap(project, ruling, energy):
    deliver(project, steady("a", jumps=[(CHANGE, 1500)]))
    assert january(project, "energy_sum", "energy_estimated", "final") == [190, 0, False]
    correct(project, f"a,{ruling},2026-01-30 10:00\n")
    assert january(project, "energy_sum", "energy_estimated", "final") == [energy, 0, True]


def test_a_meter_change_with_registers_counts_what_both_meters_used(project):
    deliver(project, steady("a", jumps=[(CHANGE, 400_000)]))
    correct(project, "a,swap,2026-01-30 09:30,,1114.5,401114.75\n")
    assert january(project, "energy_sum", "energy_step") == [190 + 0.5 + 1.25, -400_000.25]


@pytest.mark.parametrize("time", ["01:30", "18:30"])
def test_registers_written_against_the_wrong_step_are_not_counted(project, time):
    deliver(project, steady("a", opening=9000, jumps=[(CHANGE, -9115)]))
    correct(project, f"a,swap,2026-01-30 {time},,9115,0\n")
    energy, final = january(project, "energy_sum", "final")
    assert 188 <= energy <= 192
    assert not final


@pytest.mark.parametrize("time", ["08:30", "10:30"])
def test_registers_written_one_step_off_still_explain_the_change(project, time):
    deliver(project, steady("a", opening=9000, jumps=[(CHANGE, -9115)]))
    correct(project, f"a,swap,2026-01-30 {time},,9115,0\n")
    assert january(project, "energy_sum", "final") == [192, True]


def test_a_void_stretch_is_bridged_and_removing_it_restores_every_figure(project):
    deliver(project, steady("a", jumps=[("2026-01-29T03:00", 20)]), steady("b"))
    before, raw = figures(project, "hourly"), export(project, "substation_raw")
    correct(project, "a,void,2026-01-29,2026-01-29\n")
    day = figures(project, "daily").loc["a", "01-29"]
    # 70 kWh over the 25 hours from 23:00.
    assert list(day[["energy_sum", "energy_estimated", "sample_count", "reading_count"]]) == pytest.approx(
        [67.2, 67.2, 0, 24]
    )
    assert export(project, "substation_raw").equals(raw)
    restated = export(project, "restatements").select(["old", "new"]).to_pydict().values()
    assert (68, pytest.approx(67.2)) in list(zip(*restated, strict=True))
    pd.testing.assert_frame_equal(figures(project, "hourly").loc["b"], before.loc["b"])
    (project.root / "corrections.csv").unlink()
    build_all(project)
    pd.testing.assert_frame_equal(figures(project, "hourly"), before)


def test_voiding_one_field_keeps_the_others(project):
    deliver(project, steady("a"))
    correct(project, "a,void,2026-01-29 10:00,2026-01-29 12:00,,,temp\n")
    assert list(figures(project, "daily").loc["a", "01-29"][["sample_count", "energy_estimated"]]) == [21, 0]


def test_a_meter_change_applies_to_every_counter_and_its_registers_to_one(tmp_path):
    project = make_project(tmp_path, HEAT + 'counters.volume = { field = "volume_m3" }\n', start=START)
    meter = steady("a", jumps=[(CHANGE, 50)])
    deliver(project, meter.append_column("volume_m3", meter["energy_kwh"]))
    correct(project, "a,swap,2026-01-30 10:00,,1115,1166\n")
    assert january(project, "energy_sum", "volume_sum") == [191, 190]
    correct(project, "a,swap,2026-01-30 10:00,,1116,1166,volume\na,swap,2026-01-30 10:00,,1115,1166\n")
    assert january(project, "energy_sum", "volume_sum") == [191, 192]


def test_a_retired_meters_last_month_becomes_final(project):
    deliver(project, steady("a", hours(last="2026-01-30T14:00")), steady("b"))
    assert january(project, "energy_sum", "final") == [124, False]
    correct(project, devices="a,,2026-01-30\n")
    assert january(project, "energy_sum", "final") == [124, True]


def test_nothing_is_counted_or_bridged_outside_the_active_period(project):
    deliver(project, steady("a", np.r_[hours(last="2026-01-28T02:00"), hours("2026-01-30T06:00")]))
    correct(project, devices="a,2026-01-30,2026-01-31\n")
    days = figures(project, "daily").loc["a"]
    assert days["energy_sum"].to_dict() == {"01-30": 36, "01-31": 48}
    assert days["final"].all()
    assert not days["energy_estimated"].any()


def test_a_ruling_reaches_across_a_long_silence(project):
    """The step is judged when the meter is next heard, days and many batches after the ruling's time."""
    heard = np.r_[hours(last="2026-01-28T20:00"), hours("2026-01-31T20:00")]
    for day in range(at(START), at("2026-02-03"), DAY):
        time = np.arange(day, day + DAY, HOUR)
        deliver(project, steady("b", time), steady("a", np.intersect1d(heard, time)))
    correct(project, "a,swap,2026-01-29 10:00\n")
    assert january(project, "energy_sum") == [192 - 144]
    correct(project)
    assert january(project, "energy_sum") == [192]


@pytest.mark.parametrize("seed", range(4))
def test_corrections_made_along_the_way_give_the_rows_of_a_clean_build(tmp_path, seed):
    rng, time = np.random.default_rng(seed), hours()[:-1]

    def moment():
        return np.datetime64(int(rng.choice(time)) + int(rng.integers(2)) * HOUR // 2, "ns").astype("datetime64[m]")

    def files():
        lines = [f"{rng.choice(list('abc'))},void,{','.join(map(str, sorted([moment(), moment()])))}\n"]
        lines += [f"{key},{rng.choice(['swap', 'real'])},{moment()}\n" for key in "abc"]
        return "".join(lines), f"{rng.choice(list('ab'))},{moment()},\nc,,{moment()}\n"

    heard = {key: time[np.repeat(rng.random(15) > 0.3, 10)[: len(time)]] for key in "abc"}
    jumps = {"a": [(CHANGE, 1500)], "b": [(CHANGE, -1000)], "c": []}
    gradual, clean = (make_project(tmp_path / name, start=START) for name in ("gradual", "clean"))
    for part in np.array_split(time, 6):
        deliver(gradual, *(steady(key, np.intersect1d(heard[key], part), jumps=jumps[key]) for key in "abc"))
        correct(gradual, *(last := files()))
    correct(clean, *last)
    deliver(clean, *(steady(key, heard[key], jumps=jumps[key]) for key in "abc"))
    pd.testing.assert_frame_equal(figures(gradual, "hourly"), figures(clean, "hourly"))


def test_only_the_hours_that_changed_go_stale(project):
    deliver(project, steady("a"))
    correct(project, "a,void,2026-01-29,2026-01-30\n", "a,2020-01-01,\n")
    (project.root / "corrections.csv").write_text(HEADER + "a,void,2026-01-29,2026-01-30 21:30\n")
    adopt_corrections(project.graph.steps["substation_raw"])
    stale = project.store.spans("substation_scan", project.lifetime(), IS_STALE)
    assert stale == [Span(at("2026-01-30T21:00"), at("2026-01-31"))]


def test_a_build_that_is_overtaken_by_a_correction_starts_again(project, monkeypatch):
    compute = ScanStep.compute

    def overtaken(step, batch):
        output = compute(step, batch)
        (project.root / "corrections.csv").write_text(HEADER + "a,swap,2026-01-30 10:00\n")
        adopt_corrections(project.graph.steps["substation_raw"])
        return output

    monkeypatch.setattr(ScanStep, "compute", overtaken)
    deliver(project, steady("a"))
    assert january(project, "energy_sum") == [190]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,swop,2026-01-30 11:00", "write swap, real, scale, estimate or void"),
        (",swap,2026-01-30 11:00", "fill in substation_id"),
        ("a,swap,", "`time` is empty"),
        ("a,swap,yesterday", "not a time"),
        ("a,swap,01/02/2026 11:00", "day or the month first"),
        ("a,swap,2026-01-30", "add the time of day"),
        ("a,swap,2026-01-30 11:00,2026-01-31", "a swap has no `until`"),
        ("a,swap,2026-01-30 11:00,,lost", "`old_close` is lost"),
        ("a,swap,2026-01-30 11:00,,,-4", "`new_open` is -4"),
        ("a,real,2026-01-30 11:00,,5", "only a swap"),
        ("a,real,2026-01-30 11:00,,,,temp", "name a counter"),
        ("a,real,2026-01-30 10:00", "an earlier line"),
        ("a,void,2026-01-30", "`until` is empty"),
        ("a,void,2026-01-30,2026-01-29", "`until` is before"),
        ("a,void,2026-01-30,2026-01-31,,,flow", "write one of energy, temp"),
    ],
)
def test_a_bad_line_is_named_with_its_mend_and_changes_nothing(project, line, cause):
    (project.root / "corrections.csv").write_text(f"{HEADER}a,swap,2026-01-30 10:00\n\n{line}\n")
    with pytest.raises(UserError, match=f"corrections.csv, line 4 .*{cause}"):
        adopt_corrections(project.graph.steps["substation_raw"])
    assert project.graph.only(ScanStep).corrections() == []


def test_a_bad_first_line_is_not_taken_for_a_row_of_units(project):
    (project.root / "corrections.csv").write_text(f"{HEADER}a,swap,yesterday\na,swap,2026-01-30 10:00\n")
    with pytest.raises(UserError, match=r"line 2 .*not a time"):
        adopt_corrections(project.graph.steps["substation_raw"])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("corrections.csv", "substation_id,kind,time,old_register\na,swap,2026-01-30 10:00,5\n", "name it `old_close`"),
        ("corrections.csv", "substation_id,time\na,2026-01-30 10:00\n", "needs a column `kind`"),
        ("devices.csv", "substation_id,active_to\nb,2026-01-30\na,soon\n", "line 3 .*not a time"),
        ("devices.csv", "substation_id,active_from,active_to\na,2026-01-30,2026-01-29\n", "line 2 .*not after"),
    ],
)
def test_a_bad_file_is_refused(project, name, text, cause):
    (project.root / name).write_text(text)
    with pytest.raises(UserError, match=cause):
        adopt_corrections(project.graph.steps["substation_raw"])


def test_building_goes_on_under_the_last_good_corrections(project):
    correct(project, "a,swap,2026-01-30 10:00\n")
    (project.root / "corrections.csv").write_text(HEADER + "a,swap,soon\n")
    deliver(project, steady("a"), build=False)
    assert list(catch_up(project.graph.assets())) == ["corrections of substation"]
    with pytest.raises(UserError, match="line 2"):
        january(project, "energy_sum")
    (project.root / "corrections.csv").write_text(HEADER + "a,swap,2026-01-30 10:00\n")
    assert not unsure(project.graph.steps["substation_daily"]).keys
    assert january(project, "energy_sum") == [190]


def test_a_file_from_a_danish_spreadsheet_reads_the_same(tmp_path):
    project = make_project(tmp_path, start=START, timezone="Europe/Copenhagen")
    text = "Substation ID;Kind;Time;Old close;New open;Bemærkning\r\n007;Swap;30-01-2026 10:30;1.114,5;0;ny måler\r\n"
    (project.root / "corrections.csv").write_bytes(text.encode("cp1252"))
    adopt_corrections(project.graph.steps["substation_raw"])
    first = project.graph.only(ScanStep).corrections()[0]
    assert (first.key, first.start, first.old_close, first.new_open) == ("007", at("2026-01-30T09:30"), 1114.5, 0)


def test_a_key_that_no_meter_has_is_pointed_out(project, caplog):
    deliver(project, readings(hours(), "a", energy_kwh=5))
    correct(project, "A,swap,2026-01-30 10:00\na,swap,2026-01-30 10:00\n")
    assert [record.args[1] for record in caplog.records] == ["A"]


def test_a_device_without_dates_is_kept_where_dates_come_first(project):
    (project.root / "devices.csv").write_text("active_to,area,substation_id\n,north,a\n2026-01-30,south,b\n\n,east,c\n")
    assert project.graph.devices["substation"].keys == ["a", "b", "c"]
