"""The lines that a close invoices to customers."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from heat_rollups.core.time.spans import DAY, HOUR
from heat_rollups.errors import UserError
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.problems import ProblemFinder
from heat_rollups_tests.billing import START, close, figures, hours, reopen, saved, steady
from heat_rollups_tests.commands import run
from heat_rollups_tests.projects import HEAT, at, build_all, deliver, make_project, readings
from heat_rollups_tests.store.old_stores import old_project

SPRING = hours(last="2026-04-02")
JANUARY, FEBRUARY = 4 * 48, 28 * 48
MOVE = "flat,Ada,,2026-01-31,17\nflat,Ben,2026-02-01,,18\n"


def let(project, lines):
    return saved(project, "tenancies.csv", "substation_id,customer,from,to,account\n" + lines)


def lines(project, month, **options):
    """Each line of one close as its customer, days, kind and amount."""
    rows = [row for row in export(project, "invoices", **options).to_pylist() if f"{row['time']:%Y-%m}" == month]
    days = "{from:%m-%d} to {to:%m-%d}".format_map
    return [(row["customer"], days(row), row["kind"], round(row["energy_to_invoice"], 6)) for row in rows]


@pytest.fixture
def project(tmp_path):
    project = make_project(tmp_path, start=START)
    deliver(project, steady("flat", SPRING))
    return project


def test_without_tenancies_each_meter_is_its_own_customer(project):
    assert export(project, "invoices").num_rows == 0
    close(project)
    assert run(project, "export", "invoices").splitlines() == [
        "time,substation_id,customer,from,to,kind,energy_open,energy_close,energy_to_invoice,basis,final",
        "2026-01-01T00:00:00+00:00,flat,flat,2026-01-28,2026-01-31,own,1000,1192,192,measured,true",
    ]


def test_late_readings_go_to_the_tenant_who_has_left(tmp_path):
    project = let(make_project(tmp_path, start=START), MOVE)
    deliver(project, steady("other", SPRING), steady("flat", hours(last="2026-01-29")))
    close(project)
    january = export(project, "invoices")
    deliver(project, steady("flat", SPRING))
    close(project, "2026-02")
    assert lines(project, "2026-02", keys=["flat"]) == [
        ("Ada", "01-29 to 01-31", "correction", JANUARY - 48),
        ("Ben", "02-01 to 02-28", "own", FEBRUARY),
    ]
    everything = export(project, "invoices")
    assert everything[:2].to_pylist() == january.to_pylist()
    assert everything["account"].to_pylist() == ["17", None, "17", "18", None]


def test_a_move_that_is_reported_late_credits_one_and_charges_the_other(project):
    project = let(project, "flat,Ada,,,17\n")
    close(project)
    close(project, "2026-02")
    project = let(project, "flat,Ada,,2026-02-10,17\nflat,Ben,2026-02-15,,18\n")
    close(project, "2026-03")
    assert sorted(lines(project, "2026-03"), key=str) == [
        ("Ada", "02-11 to 02-28", "correction", -18 * 48),
        ("Ben", "02-15 to 02-28", "correction", 14 * 48),
        ("Ben", "03-01 to 03-31", "own", 31 * 48),
        (None, "02-11 to 02-14", "correction", 4 * 48),
    ]
    march = lines(project, "2026-03")
    reopen(project, "2026-03")
    assert lines(project, "2026-03") == []
    close(project, "2026-03")
    assert lines(project, "2026-03") == march


def test_months_that_were_closed_by_meter_are_not_billed_anew(project):
    close(project)
    project = let(project, MOVE)
    close(project, "2026-02")
    assert lines(project, "2026-02") == [("Ben", "02-01 to 02-28", "own", FEBRUARY)]
    (project.root / "tenancies.csv").unlink()
    with pytest.raises(UserError, match=r"2026-02 was invoiced to the customers of tenancies\.csv, which is gone"):
        close(project, "2026-03")


def test_an_overlap_names_both_lines_and_stops_the_close(project):
    project = let(project, "flat,Ada,,2026-02-01,17\nother,Cy,,,19\nflat,Ben,2026-02-01,,18\n")
    with pytest.raises(UserError, match=r"line 2\b.* and .*line 4\b.* overlap"):
        close(project)
    assert any("overlap" in each.text for each in ProblemFinder(project).problems())


def test_an_estimate_is_shared_between_tenants_and_trued_up_for_each(tmp_path):
    project = let(make_project(tmp_path, start=START), "flat,Ada,,2026-02-14,17\nflat,Ben,2026-02-15,,18\n")
    deliver(project, steady("other", SPRING), steady("flat", hours(last="2026-02-08")))
    close(project)
    close(project, "2026-02", estimate=True)
    assert [line[3] for line in lines(project, "2026-02", keys=["flat"])] == [14 * 48, 14 * 48]
    assert export(project, "invoices", keys=["flat"])["basis"].to_pylist() == ["measured", "estimated", "estimated"]
    deliver(project, steady("flat", hours("2026-02-08", "2026-04-02"), rate=1.5, opening=1000 + 11 * 24 * 0.5))
    close(project, "2026-03")
    corrections = [(who, amount) for who, _, kind, amount in lines(project, "2026-03") if kind == "correction"]
    assert corrections == [("Ada", -7 * 12), ("Ben", -14 * 12)]


def test_late_readings_with_a_doubted_hour_do_not_bill_estimated_days_twice(tmp_path):
    project = make_project(tmp_path, start=START)
    deliver(project, steady("other", SPRING), steady("flat", hours(last="2026-02-19")))
    close(project)
    close(project, "2026-02", estimate=True)
    deliver(project, steady("flat", SPRING, jumps=[("2026-02-24T10:00", 300)]))
    assert figures(project).loc["flat", "2026-02"].status == "provisional"
    assert figures(project).loc["flat", "2026-03"].energy_carried == pytest.approx(-2)


def test_a_row_with_an_estimate_reconciles_when_it_is_rounded(project):
    ruling = "substation_id,kind,time,until,value\nflat,estimate,2026-02-03 05:00,2026-02-09 07:00,965.43\n"
    row = figures(saved(project, "corrections.csv", ruling), decimals=1).loc["flat", "2026-02"]
    assert row.energy_close - row.energy_open + row.energy_step == pytest.approx(row.energy_sum)


def test_a_supply_meter_is_not_invoiced_and_its_loss_waits_for_its_days(tmp_path):
    devices = "substation_id,network,role,active_from\nplant,north,supply,{}\nflat,north,,\n"
    project = saved(make_project(tmp_path, start=START), "devices.csv", devices.format("2026-02-26"))
    deliver(project, steady("flat", SPRING), steady("plant", hours("2026-02-26", "2026-04-02"), rate=3))
    assert export(project, "monthly", by="network")["status"].to_pylist()[1:3] == ["provisional", "final"]
    close(project)
    assert sum(close(project, "2026-02")["energy_to_invoice"].to_pylist()) == FEBRUARY
    assert lines(project, "2026-02") == [("flat", "02-01 to 02-28", "own", FEBRUARY)]


@pytest.mark.parametrize("format", [1, 2, 3])
def test_the_closes_of_earlier_releases_have_invoices(tmp_path, format):
    project = Pipeline.open(old_project(tmp_path / "old", format))
    statement, invoices = (export(project, what).to_pandas() for what in ("monthly", "invoices"))
    closed = statement[statement.energy_invoiced.notna()]
    assert len(invoices) > 0
    assert invoices.energy_to_invoice.sum() == pytest.approx(closed.energy_to_invoice.sum())


def test_a_month_is_explained_with_its_registers_and_its_invoices(tmp_path):
    project = let(make_project(tmp_path, start=START), MOVE)
    deliver(project, steady("flat", SPRING[at("2026-03-01") != SPRING]))
    close(project)
    close(project, "2026-02")
    text = run(project, "explain", "flat", "2026-02")
    assert "2,536, the register at the close, worked out from the readings on either side" in text
    assert "1,192, the register at the opening, read\n" in text
    assert "With 2026-02: 1,344 kWh for 2026-02-01 to 2026-02-28, measured, to Ben" in text


def test_a_forgotten_customer_leaves_the_invoices_and_is_not_billed_anew(tmp_path):
    body = HEAT + 'publish.invoices.folder = "out"\n'
    project = let(make_project(tmp_path, body, start=START), MOVE.replace("Ada", "Ada Lovelace"))
    deliver(project, steady("flat", SPRING))
    close(project)
    assert pd.read_parquet(tmp_path / "out").customer.tolist() == ["Ada Lovelace"]
    run(project, "forget", "--customer", "Ada Lovelace", "--yes")
    project = Pipeline.open(tmp_path, project.clock)
    close(project, "2026-02")
    for rows in (export(project, "invoices").to_pandas(), pd.read_parquet(tmp_path / "out")):
        assert rows.energy_to_invoice.tolist() == [JANUARY, FEBRUARY]
        assert rows.customer[0].startswith("forgotten") and pd.isna(rows.account[0])
    kept = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "tenancies.csv"]
    assert not [path for path in kept if b"Lovelace" in path.read_bytes()]
    assert "error: no invoice names Nobody" in run(project, "forget", "--customer", "Nobody", "--yes")


def test_published_months_follow_closes_and_late_readings(tmp_path):
    body = HEAT + 'publish.monthly = { folder = "months", device_columns = ["street"] }\n'
    project = saved(make_project(tmp_path, body, start=START), "devices.csv", "substation_id,street\nflat,Mill Lane\n")
    deliver(project, steady("other", SPRING), steady("flat", hours(last="2026-01-31")))

    def assert_level():
        published = pd.read_parquet(tmp_path / "months").sort_values(["time", "substation_id"], ignore_index=True)
        exported = export(project, "monthly", device_columns=["street"]).to_pandas()[:6]
        names = ["substation_id", "street", "status", "energy_sum", "energy_invoiced", "energy_to_invoice"]
        pd.testing.assert_frame_equal(published[names], exported[names], check_categorical=False, check_dtype=False)
        assert published.date.tolist()[::2] == [date(2026, month, 1) for month in (1, 2, 3)]

    assert_level()
    close(project)
    assert_level()
    deliver(project, steady("flat", SPRING))
    assert_level()
    close(project, "2026-02")
    reopen(project, "2026-02")
    build_all(project)
    assert_level()


def test_a_bill_compares_with_last_year_the_weather_and_like_meters(tmp_path):
    weather = '[measurements.weather]\nkey = "station"\ngauges.outdoor = { field = "temp_c" }\n'
    project = make_project(tmp_path, HEAT + weather + '[weather]\ngauge = "weather.outdoor"\n', start="2025-01-01")
    time = np.arange(at("2025-01-01"), at("2026-02-03"), DAY)
    outdoor = np.where(time < at("2025-07-01"), 7.0, -3.0)
    deliver(project, readings(time + 12 * HOUR, "here", temp_c=outdoor), measurement="weather")
    use = np.append(0, np.cumsum(np.where(outdoor > 0, 10, 18)))[:-1]
    meters = [readings(time, f"m{size}", energy_kwh=1000 + size * use) for size in range(1, 8)]
    deliver(project, *meters, measurement="substation")
    kinds = "".join(f"m{size},{'house' if size <= 5 else 'school'}\n" for size in range(1, 8))
    project = saved(project, "devices.csv", "substation_id,use\n" + kinds)
    project = let(project, "m1,Ada,,,1\nm2,Ben,,2025-12-31,2\nm2,Cy,2026-01-01,,3\n")
    close(project)
    for what in ("invoices", "monthly"):
        rows = export(project, what, compare=True, like="use").to_pandas()
        rows = rows[rows.time == "2026-01-01"].set_index("substation_id")
        own = rows.loc["m1"]
        assert (own.energy_last_year, own.degree_days, own.degree_days_last_year) == (310, 620, 310)
        assert own.energy_corrected_change == pytest.approx(-0.1)
        assert own.energy_of_like_meters == 3 * 18 * 31
        assert np.isnan([rows.energy_last_year["m2"], rows.energy_of_like_meters["m7"]]).all()
