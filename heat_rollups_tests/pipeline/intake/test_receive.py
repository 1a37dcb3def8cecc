"""What `ingest` takes of a file, what it refuses, and what it says."""

from pathlib import Path

import pytest

from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive.advice import advise
from heat_rollups_tests.fleets import records
from heat_rollups_tests.ingesting import HEADER, daily_sums, rows, run_ingest, whole_state
from heat_rollups_tests.projects import HEAT, at, build_again, make_project

CASES = Path(__file__).parents[1] / "cases"
DAY = HEADER + rows(range(24))


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path, HEAT.replace('"kWh"', '"kWh", missing = 99999'), start=None)


@pytest.mark.parametrize("values", ["-1,0", "-9999,250", "99999,"])
@pytest.mark.parametrize("order", [1, -1], ids=["afterwards", "before"])
def test_an_invalid_value_replaces_nothing(project, values, order):
    files = {"good": DAY, "bad": HEADER + f"2026-01-05 23:00,a,{values}\n"}
    said = "".join(run_ingest(project, f"{name}.csv", **files) for name in list(files)[::order])
    assert [(row["energy_sum"], row["sample_count"]) for row in records(project, "daily")] == [(230, 24)]
    assert "energy_kwh in bad.csv (1) is invalid" in said


def test_an_export_that_has_grown_does_not_revert_a_correction_until_it_insists(project):
    run_ingest(project, "export.csv", export=HEADER + rows(range(1, 10)))
    run_ingest(project, "fix.csv", fix=HEADER + "2026-01-05 09:00,a,1085,\n")
    said = run_ingest(project, "export.csv", export=HEADER + rows(range(10)))
    assert "took 1 new reading; 0 corrected, 8 repeated, 1 kept out" in said
    assert daily_sums(project) == [("a", 85)]
    assert "1 corrected" in run_ingest(project, "export.csv", "--again")
    assert daily_sums(project) == [("a", 90)]


def test_one_more_column_does_not_revert_a_correction(project):
    run_ingest(project, "export.csv", export=DAY.replace("supply_temp_c", "t"))
    run_ingest(project, "fix.csv", fix=HEADER + "2026-01-05 23:00,a,1225,70\n")
    run_ingest(project, "export.csv", "--column", "supply_temp_c=t")
    assert [(row["energy_sum"], row["sample_count"]) for row in records(project, "daily")] == [(225, 24)]


@pytest.mark.parametrize("other", ["{0}", "2026-02-01 00:{0:02}", "4{0}.5"], ids=["row number", "time", "measured"])
def test_rows_that_disagree_are_said_to_conflict_and_the_last_counts(project, other):
    lines = (rows(range(24)) + "2026-01-05 23:00,a,1225,70\n").splitlines()
    text = HEADER.replace("\n", ",other\n") + "".join(f"{line},{other.format(i)}\n" for i, line in enumerate(lines))
    said = run_ingest(project, "in.csv", **{"in": text})
    assert "0 repeated, 1 conflicting" in said and "energy_kwh of a at 2026-01-05 23:00" in said
    assert daily_sums(project) == [("a", 225)]


@pytest.mark.parametrize("labels", [("import", "export"), ("1.8.0", "2.8.0"), ("1", "2"), ("import", "")])
def test_a_second_register_is_refused_and_its_column_named(project, labels):
    text = (CASES / "second_register.csv").read_text().replace("import", labels[0]).replace("export", labels[1])
    with pytest.raises(UserError, match=f"Column 'code' tells them apart.*--where code={labels[0]}"):
        run_ingest(project, "two.csv", two=text)
    run_ingest(project, "two.csv", "--where", f"code={labels[0]}")
    assert sum(energy for _, energy in daily_sums(project)) == 1440


def test_a_gateway_s_report_has_a_header_for_each_meter(project):
    names = "#serial-number;device-identification;created;energy,Wh,inst-value,0,0,0"
    text = "".join(
        f"{names}{more}\r\n"
        + "".join(f"0016000001;{key};2026-01-05 {hour:02}:00:00;{9000 + wh * hour}{cell}\r\n" for hour in range(24))
        for key, wh, more, cell in (("71", 2000, "", ""), ("73", 3000, ";power,W,inst-value,0,0,0", ";3000"))
    )
    columns = ("time=created", "substation_id=device-identification", f"energy_kwh={names.split(';')[-1]}")
    run_ingest(project, "report.csv", *(f"--column={each}" for each in columns), report=text)
    assert daily_sums(project) == [("71", 46), ("73", 69)]


@pytest.mark.parametrize("steam", ["Steam (MMBtu)", "Steam (klb)"])
def test_advice_never_chooses_the_electricity_beside_the_steam(project, steam):
    (path := project.root / "a.csv").write_text(f"time,substation_id,Power (kWh),{steam}\n" + rows(range(9)))
    advice = advise(project.graph.of_kind(RawStep), path, path, "a.csv")
    assert f"write one of 'Power (kWh)', '{steam}'" in advice


def test_a_net_meter_is_refused_as_one(project):
    with pytest.raises(UserError, match="a register that runs both ways"):
        run_ingest(project, CASES / "net_meter.csv")


def test_a_field_without_one_valid_value_is_mentioned(project):
    said = run_ingest(project, CASES / "cumulative_temperature.csv", "--column", "supply_temp_c=m3_x_supply")
    assert "Every value of supply_temp_c in cumulative_temperature.csv (5) is invalid" in said


@pytest.mark.parametrize(
    "flags", ["--column energy_kwh=a --column Energy_kWh=b", "--unit energy_kwh=Wh --unit energy_kwh=MWh"]
)
def test_a_repeated_column_or_unit_is_refused(project, flags):
    with pytest.raises(UserError, match="names energy_kwh twice"):
        run_ingest(project, "day.csv", *flags.split(), day=DAY)


@pytest.mark.parametrize("stray", ["1970-01-01", "2021-06-01"])
@pytest.mark.parametrize("start", [None, "2026-01-05"])
def test_a_stray_reading_is_set_aside_and_moves_nothing(tmp_path, stray, start):
    project, clean = (make_project(tmp_path / name, start=start) for name in ("stray", "clean"))
    run_ingest(clean, "day.csv", day=DAY)
    for text in (DAY, HEADER):  # among the rest, and alone afterwards
        said = run_ingest(project, "day.csv", day=text + f"{stray} 00:00,a,5,70\n")
        assert "Set aside 1 stray reading" in said and f"set start = {stray}" in said
        assert whole_state(project) == whole_state(clean)
    assert all(stray in path.read_text() for path in (project.root / "set_aside").iterdir())


def test_a_stray_reading_is_kept_by_setting_the_start(tmp_path):
    project = make_project(tmp_path, start="2023-12-01")
    assert "took 25 new" in run_ingest(project, "day.csv", day=DAY + "2023-12-01 00:00,a,5,70\n")
    assert project.store.first("substation_raw").rows == 1


def test_history_with_a_long_gap_moves_the_start(project):
    assert "took 30 new" in run_ingest(project, "day.csv", day=DAY + rows(range(6), "old", "2023-12-01"))
    assert project.start() == at("2023-12-01")


def test_a_conversion_that_the_file_asks_for_is_mentioned(project):
    said = run_ingest(project, "day.csv", "--column", "energy_kwh=E [MWh]", day=DAY.replace("energy_kwh", "E [MWh]"))
    assert "MWh" in said and daily_sums(project) == [("a", 230_000)]


def test_a_value_that_is_declared_missing_later_gives_way_in_a_backfill(project):
    run_ingest(project, "day.csv", "bad.csv", day=DAY, bad=HEADER + "2026-01-05 23:00,a,1229,70\n")
    changed = make_project(project.root, HEAT.replace('"kWh"', '"kWh", missing = 1229'), start=None)
    build_again(changed, Span(at("2026-01-05"), at("2026-01-06")))
    assert daily_sums(changed) == [("a", 230)]
