import io

import numpy as np
import pandas as pd
import pytest

import heat_rollups
from heat_rollups.core.time.spans import HOUR
from heat_rollups.errors import UserError
from heat_rollups.pipeline.export import export
from heat_rollups_tests.billing import START, close, hours, saved, steady
from heat_rollups_tests.commands import run
from heat_rollups_tests.projects import at, deliver, make_project, readings

DEVICES = """substation_id,point,district,role
day,1.1,north,
night,1.10,north,
plant,,north,Supply
dead,2,south,
well,3,south,
"""
CHANGE = "substation_id,point,active_from,active_to\nold,P,,2026-01-30\nnew,P,2026-01-30,\n"


def grouped(project, what, by, **options):
    frame = export(project, what, by=by, **options).to_pandas()
    form = {"monthly": "%Y-%m", "daily": "%m-%d"}.get(what, "%m-%d %H:%M")
    return frame.assign(time=frame["time"].dt.strftime(form)).fillna({by: ""}).set_index([by, "time"]).sort_index()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """`day` and `night` use 3 kWh an hour in turns, and otherwise 1."""
    project = saved(make_project(tmp_path_factory.mktemp("groups"), start=START), "devices.csv", DEVICES)
    time = hours()
    by_day = (time - 1) // (12 * HOUR) % 2
    turns = {"day": 1 + 2 * by_day, "night": 3 - 2 * by_day}
    others = [steady("plant", rate=5), steady("well"), steady("dead", hours(last="2026-01-29T12:00")), steady("stray")]
    meters = [readings(time, key, energy_kwh=500 + np.cumsum(use), supply_temp_c=60) for key, use in turns.items()]
    deliver(project, *meters, *others)
    return project


@pytest.mark.parametrize(
    ("what", "window", "length"), [("hourly", "01-30 05:00", 1), ("daily", "01-30", 24), ("monthly", "2026-01", 96)]
)
def test_a_group_has_its_meters_sum_the_peak_of_that_sum_and_its_loss(project, what, window, length):
    found = grouped(project, what, "district")
    north = found.loc["north", window]
    assert list(north[["energy_sum", "energy_supplied", "energy_loss"]]) == [4 * length, 5 * length, length]
    assert list(north[["energy_peak", "temp_mean", "meters", "meters_missing", "final"]]) == [4, 60, 3, 0, True]
    assert found.loc["", window].energy_sum == 2 * length
    assert "energy_open" not in found


@pytest.mark.parametrize(("what", "window"), [("hourly", "02-01 05:00"), ("daily", "02-01"), ("monthly", "2026-02")])
def test_a_group_with_a_silent_meter_is_not_final(project, what, window):
    south = grouped(project, what, "district").loc["south", window]
    assert list(south[["meters", "meters_missing", "final"]]) == [2, 1, False]
    assert what != "monthly" or south.reason.startswith("dead")


@pytest.mark.parametrize("what", ["hourly", "daily", "monthly"])
def test_groups_are_the_same_a_day_at_a_time_and_when_chosen(project, monkeypatch, what):
    whole = grouped(project, what, "district", decimals=1, unit="GJ")
    monkeypatch.setattr("heat_rollups.pipeline.billing.groups._HOURS_IN_MEMORY", 1)
    south = grouped(project, what, "district", decimals=1, unit="GJ", keys=["south"])
    pd.testing.assert_frame_equal(south, whole.loc[["south"]])
    assert grouped(project, what, "district", keys=["west"]).empty


def test_a_group_s_name_is_text_and_its_columns_are_those_that_its_meters_share(project):
    rows = heat_rollups.read("statement", project=project.root, by="point", with_columns=["district"])
    assert list(rows.point.fillna("")) == ["", "1.1", "1.10", "2", "3"]
    assert list(rows.district.fillna("")) == ["", "north", "north", "south", "south"]
    assert heat_rollups.read("monthly", project=project.root, by="district", with_columns="point").point.isna().all()


@pytest.mark.parametrize("what", ["hourly", "daily", "monthly", "events", "restatements"])
def test_any_export_takes_device_columns(project, what):
    rows = export(project, what, keys=["well"], device_columns=["District"])
    assert rows.column_names[1:3] == ["substation_id", "district"]
    assert rows["district"].to_pylist() == ["south"] * rows.num_rows


@pytest.mark.parametrize(
    ("what", "options", "cause"),
    [
        ("daily", {"by": "street"}, "no column `street`; it has substation_id, point"),
        ("daily", {"device_columns": ["street"]}, "no column `street`"),
        ("events", {"by": "district"}, "leave it out"),
    ],
)
def test_a_column_that_does_not_apply_is_refused(project, what, options, cause):
    with pytest.raises(UserError, match=cause):
        export(project, what, **options)


def test_a_measurement_without_counters_has_groups(tmp_path):
    body = '[measurements.substation]\nkey = "substation_id"\ngauges.temp = { field = "supply_temp_c" }\n'
    project = saved(make_project(tmp_path, body, start=START), "devices.csv", DEVICES)
    deliver(project, readings(hours(), "day", supply_temp_c=60), readings(hours(), "night", supply_temp_c=70))
    assert grouped(project, "monthly", "district").loc["north", "2026-01"].temp_mean == 65


def changed(folder, last, first, devices=CHANGE, *others):
    project = saved(make_project(folder, start=START), "devices.csv", devices)
    new = steady("new", hours(first), opening=-2 * (at("2026-01-30T10:00") - at(START)) / HOUR)
    deliver(project, steady("old", hours(last=last)), new, *others)
    return project


def test_meters_that_follow_one_another_without_a_gap_are_one_delivery_point(tmp_path):
    project = changed(tmp_path, "2026-01-30T10:00", "2026-01-30T10:00")
    close(project)
    found = grouped(project, "monthly", "point").loc["P", "2026-01"]
    assert list(found[["energy_sum", "energy_to_invoice", "meters", "final"]]) == [192, 192, 2, True]
    assert list(grouped(project, "daily", "point").energy_sum[:5]) == [48] * 5


@pytest.mark.parametrize("devices", [CHANGE, CHANGE.replace("P,2026-01-30,", "P,,"), CHANGE + "other,P,,\n"])
def test_time_between_two_meters_holds_their_group(tmp_path, devices):
    project = changed(tmp_path, "2026-01-30T06:00", "2026-01-31T00:00", devices, steady("other"))
    found = grouped(project, "monthly", "point").loc["P", "2026-01"]
    assert "nothing is measured from the earlier key's last reading to this key's first" in found.reason
    assert list(grouped(project, "daily", "point").loc["P"].final[:5]) == [True, True, False, True, True]
    final = grouped(project, "hourly", "point").loc["P"].final
    assert list(final["01-30 05:00":"01-31 00:00"]) == [True, *[False] * 18, True]


@pytest.mark.parametrize(
    ("lines", "energy", "final"),
    [
        ("old,swap,2026-01-30 10:00,1116,\nnew,swap,2026-01-30 10:00,,0\n", 192, True),
        ("old,swap,2026-01-30 10:00,1116,0\nnew,swap,2026-01-30 10:00,1116,0\n", 192, True),
        ("old,swap,2026-01-30 09:00,1114,\nnew,swap,2026-01-30 10:00,,0\n", 190, True),
        ("old,swap,2026-01-30 10:00,1116,0\n", 172, False),
    ],
)
def test_a_swap_line_for_each_key_counts_the_changeover_and_releases_the_group(tmp_path, lines, energy, final):
    project = changed(tmp_path, "2026-01-30T06:00", "2026-01-30T20:00")
    project = saved(project, "corrections.csv", "substation_id,kind,time,old_close,new_open\n" + lines)
    found = grouped(project, "monthly", "point").loc["P", "2026-01"]
    assert (found.energy_sum, found.final) == (energy, final)


def test_a_meter_that_was_taken_out_is_not_estimated(tmp_path):
    project = changed(tmp_path, "2026-01-30T06:00", "2026-01-30T20:00", "substation_id,point\nold,P\nnew,P\n")
    lines = "old,swap,2026-01-30 10:00,1116,\nnew,swap,2026-01-30 10:00,,0\n"
    project = saved(project, "corrections.csv", "substation_id,kind,time,old_close,new_open\n" + lines)
    close(project, estimate=True)
    assert grouped(project, "monthly", "point").loc["P", "2026-01"].energy_to_invoice == 192


def reviewed(project, *arguments):
    """The rows of the review, and the header for its lines."""
    printed = run(project, "review", "--csv", *arguments).splitlines()
    table, header = (printed[:-2], printed[-1]) if printed[-2].endswith("line:") else (printed, None)
    return pd.read_csv(io.StringIO("\n".join(table))), header


@pytest.mark.parametrize(
    ("last", "first"),
    [
        ("2026-01-30T06:00", "2026-01-30T20:00"),
        ("2026-01-29T06:00", "2026-01-30T00:00"),
        ("2026-01-31T00:00", "2026-01-31T07:00"),
    ],
)
def test_the_review_lists_a_gap_at_a_change_of_key_with_lines_that_accept_it(tmp_path, last, first):
    project = saved(make_project(tmp_path, start=START), "devices.csv", CHANGE)
    deliver(project, steady("old", hours(last=last), opening=0.125), steady("new", hours(first), opening=0.125))
    before = grouped(project, "monthly", "point").loc["P", "2026-01"]
    rows, header = reviewed(project)
    assert rows[["substation_id", "cause"]].to_numpy().tolist() == [["new", "fitted"], ["old", "taken_out"]]
    assert "2 meters are held" in run(project, "status")
    project = saved(project, "corrections.csv", "\n".join([header, *rows.accept_line]))
    assert run(project, "review") == "No meter is held.\n"
    after = grouped(project, "monthly", "point").loc["P", "2026-01"]
    assert (before.final, after.final, after.energy_sum) == (False, True, before.energy_sum)


def test_the_review_lists_each_key_once_until_the_fitter_s_register_is_given(tmp_path):
    devices = "substation_id,town,point,active_to\nold,T,P,2026-01-30\nnew,T,P,\nother,T,Q,\n"
    project = changed(tmp_path, "2026-01-30T06:00", "2026-01-30T20:00", devices, steady("other"))
    rows, header = reviewed(project)
    assert [reason.rpartition("; ")[2] for reason in rows.reason] == [
        "the other key is old, in point P",
        "the other key is new, in point P",
    ]
    assert list(reviewed(project, "--key", "new")[0].cause) == ["fitted"]
    assert "No meter is held" in run(project, "review", "--from", "2026-01-31")
    new, old = (line.replace("TIME", "2026-01-30 10:00") for line in rows.swap_line)
    lines = [header, old.replace("REGISTER", "1116"), new.replace("REGISTER", "0")]
    assert list(reviewed(saved(project, "corrections.csv", "\n".join(lines[:2])))[0].cause) == ["fitted"]
    project = saved(project, "corrections.csv", "\n".join(lines))
    assert run(project, "review") == "No meter is held.\n"
    assert list(grouped(project, "monthly", "point").loc["P", "2026-01"][["energy_sum", "final"]]) == [192, True]
