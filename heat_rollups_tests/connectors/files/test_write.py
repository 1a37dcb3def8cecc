import resource
import zoneinfo
from datetime import UTC, date, datetime
from importlib import resources

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heat_rollups.connectors.files.table import read_table
from heat_rollups.connectors.files.write import write_pieces, write_table
from heat_rollups.errors import UserError

MOMENTS = [datetime(2026, 1, 4, 23, tzinfo=UTC), datetime(2026, 7, 1, 0, 0, 0, 250_000, tzinfo=UTC), None]
TABLE = pa.table(
    {
        "time": pa.array(MOMENTS, pa.timestamp("ns", "Europe/Copenhagen")),
        "key": pa.array(["007", 'a,"b"', "=1+1"]).dictionary_encode(),
        "energy sum": [1.5, np.nan, None],
        "count": [1, -2, None],
        "final": [True, False, None],
    }
)


def lines_of(capsys, values, kind=None, **options):
    write_table(pa.table({"x": pa.array(values, kind)}), None, **options)
    return capsys.readouterr().out.splitlines()[1:]


def test_csv_is_plain(capsys):
    write_table(TABLE, None)
    assert capsys.readouterr().out == (
        "time,key,energy sum,count,final\n"
        "2026-01-05T00:00:00+01:00,007,1.5,1,true\n"
        '2026-07-01T02:00:00.250+02:00,"a,""b""",,-2,false\n'
        ",'=1+1,,,\n"
    )


@pytest.mark.parametrize(
    ("zone", "text"),
    [(None, "2026-01-04T23:00:00"), ("UTC", "2026-01-04T23:00:00+00:00"), ("-03:30", "2026-01-04T19:30:00-03:30")],
)
def test_csv_times_have_an_offset_only_if_zoned(capsys, zone, text):
    assert lines_of(capsys, MOMENTS[:1], pa.timestamp("us", zone)) == [text]


def test_csv_floats_round_trip_without_exponents(capsys):
    numbers = [*np.pi * 10.0 ** np.arange(-11, 20), 1e-7, 1e10, 123456789012.0]
    lines = lines_of(capsys, numbers)
    assert [float(line) for line in lines] == numbers
    assert "e" not in "".join(lines)


def test_decimals_round_floats(capsys):
    assert lines_of(capsys, [0.1 + 0.2, 2.125, -0.001, None, 1e308], decimals=2) == ["0.3", "2.13", "0", "", "1e+308"]


def test_csv_guards_formulas_but_not_numbers(capsys):
    assert lines_of(capsys, ["=A1", "+A1", "-2+3", "@x", "-5", "a=b"]) == ["'=A1", "'+A1", "'-2+3", "'@x", "-5", "a=b"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_keys_round_trip(tmp_path, name):
    keys = ["=A1", "-5", "-x", "'t Hof", "a;=b", 'a,"b"', "007", "{=A1}", "<r>x</r>", "http://x", "two\nlines"]
    write_table(pa.table({"key": keys, "x": range(len(keys))}), tmp_path / name)
    assert read_table(tmp_path / name, text_columns=["key"])["key"].to_pylist() == keys


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_pieces_make_one_table(tmp_path, name):
    table = pa.table({"key": ["a", "b", "c"], "x": [1, 2, 3]})
    assert write_pieces(iter([table[:0], table[:2], table[2:]]), tmp_path / name) == 3
    assert read_table(tmp_path / name).to_pydict() == table.to_pydict()


def test_a_table_without_rows_is_its_header(capsys):
    write_table(TABLE.slice(0, 0), None)
    assert capsys.readouterr().out == "time,key,energy sum,count,final\n"


def test_parquet_keeps_types(tmp_path):
    write_table(TABLE, tmp_path / "out.PARQUET")
    assert pq.read_table(tmp_path / "out.PARQUET").schema == TABLE.schema


def test_a_missing_number_is_null_in_parquet_so_that_sql_can_sum_the_rest(tmp_path):
    write_table(TABLE, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["energy sum"].to_pylist() == [1.5, None, None]


def test_a_workbook_has_local_dates_numbers_and_no_formula(tmp_path):
    write_table(TABLE.append_column("day", [[date(2026, 1, 5)] * 3]), tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet[2]] == [datetime(2026, 1, 5), "007", 1.5, 1, True, datetime(2026, 1, 5)]
    assert (sheet["B4"].value, sheet["B4"].data_type, sheet["C3"].value) == ("=1+1", "s", None)
    assert (sheet["A3"].value, sheet["A4"].value) == (datetime(2026, 7, 1, 2, 0, 0, 250_000), None)
    assert sheet.freeze_panes == "A2"
    assert sheet.column_dimensions["A"].width > len("2026-01-05 00:00:00")


def test_a_refused_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.xlsx"
    path.write_text("old")
    with pytest.raises(UserError, match="1,048,575 rows"):
        write_table(pa.table({"x": np.zeros(2**20)}), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, name):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*File too large"):
            write_table(pa.table({"x": np.random.default_rng(0).random(50_000)}), tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"), [("out.txt", r"\.csv, \.parquet, \.xlsx"), ("no/out.csv", "Cannot write")]
)
def test_a_bad_path_is_refused(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        write_table(TABLE, tmp_path / name)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_times_are_written_in_a_zone_that_only_python_knows(tmp_path, ending):
    (tmp_path / "Elsewhere").write_bytes(resources.files("tzdata.zoneinfo.Europe").joinpath("Paris").read_bytes())
    times = pa.array([1761438600, None, 1761442200], pa.timestamp("s", "Elsewhere"))
    zoneinfo.reset_tzpath([tmp_path])
    try:
        write_table(pa.table({"time": times, "n": [1, 2, 3]}), tmp_path / f"out.{ending}")
    finally:
        zoneinfo.reset_tzpath()
    assert (
        read_table(tmp_path / f"out.{ending}")["time"].to_pylist()
        == {
            "csv": ["2025-10-26T02:30:00+02:00", None, "2025-10-26T02:30:00+01:00"],
            "xlsx": ["2025-10-26 02:30:00", None, "2025-10-26 02:30:00"],
        }[ending]
    )
