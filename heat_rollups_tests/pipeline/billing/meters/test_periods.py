from datetime import date

import pytest

import heat_rollups
from heat_rollups.connectors.files.write import write_table
from heat_rollups.errors import UserError
from heat_rollups.pipeline.export import export
from heat_rollups_tests.billing import START, figures, hours, steady
from heat_rollups_tests.projects import deliver, make_project

HEADER = "substation_id,from,to,tenant\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("periods"), start=START)
    time = hours(last="2026-03-03")
    deliver(project, steady("007", time), steady("b", time, opening=1000.4, rate=0.37))
    (project.root / "devices.csv").write_text("substation_id,customer,area\n007,K1,80\nb,K1,95\n")
    return project


def statement(project, text, *days, **options):
    (path := project.root / "periods.csv").write_text(text)
    return heat_rollups.read("statement", *days, project=project.root, periods=path, **options)


def test_a_statement_is_for_exactly_its_days(project):
    rows = heat_rollups.read("statement", "2026-01-30", "2026-02-02", project=project.root, with_columns="Area")
    assert list(rows.iloc[0][:5]) == ["007", 80, date(2026, 1, 30), date(2026, 2, 2), 192]
    assert list(rows.iloc[0][["energy_open", "energy_close", "coverage", "status"]]) == [1096, 1288, 1, "final"]


def test_each_line_gets_a_row_within_the_days_asked_for(project):
    lines = "007,2020-05-01,2026-02-13,Berg\n007,2026-02-14,,Holm\nb,2019-01-01,2019-12-31,Old\nx,,9999-12-31,Typo\n"
    rows = statement(project, HEADER + lines, "2026-02-01", "2026-02-28")
    assert list(rows.tenant) == ["Berg", "Holm", "Typo"]
    assert list(rows.energy_sum[:2]) == [13 * 48, 15 * 48]
    assert list(rows.coverage) == [1, 1, 0]
    assert (rows["from"][0], rows["to"][1]) == (date(2026, 2, 1), date(2026, 2, 28))
    assert list(rows.reason.fillna("")) == ["", "", "there are no readings for this time"]


def test_a_period_that_runs_past_the_readings_is_provisional(project):
    assert list(statement(project, HEADER + "b,2026-02-20,2026-04-30,\n").status) == ["provisional"]


def test_rounded_periods_add_up_to_their_rounded_month(project):
    lines = "".join(f"b,2026-02-{day:02d},2026-02-{day + 3:02d},\n" for day in range(1, 28, 4))
    (path := project.root / "periods.csv").write_text(HEADER + lines)
    parts = export(project, "statement", periods=path, decimals=0)["energy_sum"].to_pylist()
    assert set(parts) == {35, 36}
    assert sum(parts) == figures(project, decimals=0).loc["b", "2026-02"].energy_sum


def test_periods_may_be_those_of_groups(project):
    rows = statement(project, "Customer;From;To;status\nK1;14.02.2026;15.02.2026;new\n", by="customer")
    found = rows.iloc[0][["energy_sum", "energy_peak", "meters", "period_status", "status"]]
    assert list(found) == [pytest.approx(48 * 2.37), pytest.approx(2.37), 2, "new", "final"]


def test_the_user_s_columns_come_out_as_they_were_given(project):
    (path := project.root / "periods.csv").write_text("substation_id,from,to,share,contract\nb,,2026-01-28,0.25,1.10\n")
    write_table(export(project, "statement", periods=path, decimals=0), out := project.root / "out.csv", decimals=0)
    assert out.read_text().splitlines()[1].startswith("b,2026-01-28,2026-01-28,0.25,1.10,9,")


def test_overlapping_periods_are_mentioned(project, caplog):
    statement(project, HEADER + "b,2026-02-01,2026-02-14,\nb,2026-02-14,2026-02-28,\n")
    assert "periods of b overlap" in caplog.text


@pytest.mark.parametrize("days", [(), ("2026-02-01", "2026-02-28")])
def test_no_lines_give_no_rows(project, days):
    assert "energy_sum" in (rows := statement(project, HEADER, *days)) and rows.empty


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("substation_id,from\nb,2026-02-01\n", "needs a column `to`"),
        (HEADER + "b,2026-02-14,2026-02-13,\n", r"period 1 \(b, 2026-02-14, 2026-02-13\): `to` is before"),
        (HEADER + "b,2026-02-14 10:00,,\n", "whole days"),
        (HEADER + "b,2026-02-30,,\n", "whole days"),
        (HEADER + ",2026-02-14,,Berg\n", "no substation_id"),
        (HEADER + "b,01/02/2026,03/02/2026,\n", "month first"),
    ],
)
def test_a_bad_line_is_named(project, text, cause):
    with pytest.raises(UserError, match=cause):
        statement(project, text)
