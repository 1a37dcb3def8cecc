import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from heat_rollups.cli.rollup import run_rollup
from heat_rollups.errors import UserError

PLAIN = "time,Heat kWh,meter\n2026-01-05 00:10,1.5,007\n2026-01-05 00:50,2,007\n2026-01-06 00:00,4,007\n"
GAS = """From (date);From (time);Volume;Unit
24/10/2026;23:00:00;0,25;m³
24/10/2026;23:00:00;2,75;kWh
25/10/2026;00:00:00;0,5;m³
25/10/2026;00:00:00;5,5;kWh
"""


@pytest.fixture
def command(tmp_path):
    app = typer.Typer(rich_markup_mode=None)
    app.command()(run_rollup)

    def invoke(text, *flags):
        (tmp_path / "in.csv").write_text(text, encoding="utf-8")
        result = CliRunner().invoke(app, [str(tmp_path / "in.csv"), *map(str, flags)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout.splitlines()

    return invoke


def test_a_plain_file_needs_no_column_flags(command):
    assert command(PLAIN, "-i", "day", "--value-rollup", "sum") == [
        "time,Heat kWh,meter",
        "2026-01-05T00:00:00,3.5,007",
        "2026-01-06T00:00:00,4,007",
    ]


def test_columns_are_named_in_any_case(command):
    flags = ["--date-column", "TIME", "--value-column", "heat_kwh", "--by", "Meter", "--no-round-time"]
    assert command(PLAIN, "-i", "week", *flags)[1:] == ["2026-01-05T00:10:00,2.5,007"]


def test_a_date_and_a_time_in_two_columns_become_one(command):
    assert command(GAS, "-i", "1w", "--value-rollup", "sum", "--by", "unit") == [
        "From (date),Volume,Unit",
        "2026-10-19T00:00:00,8.25,kWh",
        "2026-10-19T00:00:00,0.75,m³",
    ]


def test_where_picks_rows_and_stamped_end_moves_midnight_back(command):
    assert command(GAS, "-i", "1d", "--where", "Unit=kWh", "--stamped", "end")[1:] == ["2026-10-24T00:00:00,4.125,kWh"]


def test_advanced_names_each_output(command):
    flags = ["--advanced", "peak=heat kwh:max", "--advanced", "Heat kWh:concat"]
    assert command(PLAIN, "-i", "year", *flags) == ["time,peak,Heat kWh,meter", '2026-01-01T00:00:00,4,"1.5,2,4",007']


@pytest.mark.parametrize("second", ["+01:00", "+02:00"])
def test_persisted_offsets_are_written_as_they_came(command, second):
    text = f"time,v\n2026-03-28T12:00+01:00,1\n2026-03-30T12:00{second},2\n"
    assert command(text, "-i", "day", "--persist-ts")[1:] == [
        "2026-03-28T00:00:00+01:00,1",
        f"2026-03-30T00:00:00{second},2",
    ]


def test_a_valid_range_may_be_open_at_one_end(command):
    assert command(PLAIN, "-i", "year", "--valid", "heat kwh=2..")[1:] == ["2026-01-01T00:00:00,3,007"]


def test_text_does_not_become_a_formula(command):
    assert command("time,v,remark\n2026-01-05,1,=1+1\n")[1] == "2026-01-05T00:00:00,1,'=1+1"


@pytest.mark.parametrize(
    ("ending", "read"), [("parquet", pd.read_parquet), ("xlsx", partial(pd.read_excel, engine="calamine"))]
)
def test_the_output_file_has_the_format_of_its_ending(command, tmp_path, ending, read):
    assert command(PLAIN, "-i", "day", "--decimals", 0, "-o", tmp_path / f"out.{ending}") == []
    assert read(tmp_path / f"out.{ending}")["Heat kWh"].tolist() == [2, 4]


def test_the_input_is_never_replaced(command, tmp_path):
    with pytest.raises(UserError, match="would replace"):
        command(PLAIN, "-o", tmp_path / "in.csv")
    assert (tmp_path / "in.csv").read_text() == PLAIN


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--date-column", "meter"], "No row has a readable date in 'meter'"),
        (["--valid", "heat kwh=1-5"], "LOW..HIGH"),
        (["--valid", "heat kwh=5..1"], "lowest value first"),
        (["--advanced", "max"], "COLUMN:METHOD"),
        (["--advanced", "heat kwh:max", "--advanced", "heat kwh:min"], "Put NAME="),
    ],
)
def test_a_mistake_is_named(command, flags, message):
    with pytest.raises(UserError, match=message):
        command(PLAIN, *flags)


def test_help_says_which_median_is_which(command):
    assert "median is the middle row by date, not by value" in " ".join(" ".join(command("", "--help")).split())


def test_standard_input_is_read_and_skipped_rows_are_counted_on_standard_error():
    done = subprocess.run(
        [sys.executable, "-c", "from heat_rollups.cli import main; main()", "rollup", "-", "-i", "month"],
        input=PLAIN.replace("2026-01-05 00:50", "broken"),
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "time,Heat kWh,meter\n2026-01-01T00:00:00,2.75,007\n"
    assert done.stderr == "Skipped 1 row with no readable date in 'time', such as 'broken'.\n"


REPEATED = "time,m,wh\n2026-02-02 00:10,a,20\n2026-02-02 00:10,b,20\n2026-02-03 00:00,a,5\n2026-02-02 00:10,a,20\n"


@pytest.mark.parametrize(
    ("by", "counted", "dropped"), [([], [60, 5], [40, 5]), (["--by", "m"], [40, 20, 5], [20, 20, 5])]
)
def test_repeated_rows_are_counted_with_a_word_or_dropped(command, caplog, by, counted, dropped):
    def sums(*flags):
        return [int(line.split(",")[2]) for line in command(REPEATED, "-i", "1d", "--value-rollup", "sum", *flags)[1:]]

    assert sums(*by) == counted
    assert "1 repeated row, the first dated 2026-02-02 00:10. To count equal rows once, pass --drop-" in caplog.text
    assert sums(*by, "--drop-repeats") == dropped


def test_the_repeated_autumn_hour_is_no_repeated_row(command):
    text = "time,wh\n" + "".join(f"2025-10-26 0{hour}:00,1\n" for hour in (1, 2, 2, 3))
    flags = ["-i", "1d", "--value-rollup", "sum", "--timezone", "Europe/Paris", "--drop-repeats"]
    assert command(text, *flags)[1:] == ["2025-10-26T00:00:00,4"]


def test_a_row_of_totals_is_left_out_with_a_word(command, caplog):
    assert command(PLAIN + "Total,7.5,\n", "-i", "year", "--value-rollup", "sum")[1:] == ["2026-01-01T00:00:00,7.5,007"]
    assert "Left out 1 row below the table, such as 'Total, 7.5'" in caplog.text
