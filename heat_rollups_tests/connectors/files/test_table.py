import gzip
import io
import zipfile

import openpyxl
import pyarrow as pa
import pytest

from heat_rollups.connectors.files import content
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.table import find_column, find_time_columns, read_header, read_table
from heat_rollups.errors import UserError


def test_numbers_are_numbers_and_identifiers_are_text(save):
    path = save("id;zip;ean;n;x;mixed;note\n1;0800;571313100000000001;1;1,5;1,125;a\n2;8000;5713131;;2;off;\n")
    assert read_table(path, text_columns=["ID", "absent"]).to_pydict() == {
        "id": ["1", "2"],
        "zip": ["0800", "8000"],
        "ean": ["571313100000000001", "5713131"],
        "n": [1, None],
        "x": [1.5, 2],
        "mixed": ["1.1250", "off"],
        "note": ["a", None],
    }


def test_three_digits_after_a_comma_are_decimals_between_semicolons(save):
    path = save("Wasser;19.09.24;\n;;\nDatum;Zeit;Stand\n29.10.22;11:39;381,000\n21.12.22;16:55;389,250\n")
    assert read_table(path)["Stand"].to_pylist() == [381, 389.25]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id,area,max_rate\nS1,north,5\nS2,,\nS 3\n", [["S1", "north", 5], ["S2", None, None], ["S 3", None, None]]),
        ("id,area\nS1,north\n\nMax,south\n", [["S1", "north"], ["Max", "south"]]),
        ("Devices\n\nid,area\nS1,north\n", [["S1", "north"]]),
        ("Meter,,Limits\nid,area,max_rate\nS1,north,5\n", [["S1", "north", 5]]),
        ("id\nS1\nS2\n", [["S1"], ["S2"]]),
        ('id,note\nS1,"two\nlines"\nS2,5" pipe\n', [["S1", "two\nlines"], ["S2", '5" pipe']]),
        ('id,address\nS1,"Main St 1\nFloor 2, left"\n', [["S1", "Main St 1\nFloor 2, left"]]),
        ("id,2025,2026\nS1,1,2\n", [["S1", 1, 2]]),
        (
            "id,area,max_rate\nS1,north,5\nS2,south,\nS3,east,\n",
            [["S1", "north", 5], ["S2", "south", None], ["S3", "east", None]],
        ),
        (
            "id,installed\nS1,unknown\nS2,2020-01-01\nS3,2021-01-01\n\nS4,\n",
            [["S1", "unknown"], ["S2", "2020-01-01"], ["S3", "2021-01-01"], ["S4", None]],
        ),
    ],
)
def test_a_hand_typed_list_loses_no_row(save, text, rows):
    table = read_table(save(text))
    assert (table.column_names[0], [list(row.values()) for row in table.to_pylist()]) == ("id", rows)


def test_where_takes_any_value_of_a_column_and_every_column(save):
    path = save("k,unit,x\na,kWh,1\nb,kWh,2\nc,kWh,3\na,m³,4\n")
    assert read_table(path, ReadOptions(where=(("K", "a"), ("k", "b"), ("unit", "KWH"))))["x"].to_pylist() == [1, 2]
    with pytest.raises(UserError, match=r"No row has unit=m3\. That column holds 'kWh', 'm³'"):
        read_table(path, ReadOptions(where=(("unit", "m3"),)))


def test_a_column_is_found_in_any_case_or_the_others_are_listed():
    assert find_column(["Energy (kWh)", "e"], "energy_kwh") == "Energy (kWh)"
    with pytest.raises(UserError, match="The columns are 'a', 'b'"):
        find_column(["a", "b"], "c")


SPAN = {"From (date)": "22/10/2023", "From (time)": "06:00", "Until (date)": "22/10/2023", "Until (time)": "07:00"}


@pytest.mark.parametrize(
    ("row", "wanted", "found"),
    [
        ({"x": 1, "seen": "2026-01-13 12:00"}, None, ("seen",)),
        ({"installed": "2020-01-01", "ts": 1768302000}, None, ("ts",)),
        ({"Date": "2026-01-13", "duration": "01:30"}, None, ("Date",)),
        ({"Dato": "13.01.2026", "Tid": 11.3}, None, ("Dato", "Tid")),
        (SPAN, None, ("From (date)", "From (time)")),
        (SPAN, "until date", ("Until (date)", "Until (time)")),
        (SPAN, "From (time)", ("From (date)", "From (time)")),
        ({"d": "2026-01-13", "x": 1, "h": "06:00"}, "d+h", ("d", "h")),
    ],
)
def test_time_columns_are_found(row, wanted, found):
    assert find_time_columns(pa.Table.from_pylist([row]), wanted) == found


@pytest.mark.parametrize("row", [{"x": 1}, {"read": "2026-01-13", "billed": "2026-02-01"}])
def test_no_time_column_or_several_name_the_flag(row):
    with pytest.raises(UserError, match="--date-column"):
        find_time_columns(pa.Table.from_pylist([row]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"%PDF-1.7\n", "not a format"),
        (b"<html><table>", "not a format"),
        (b"PAR1 and no more", "cut short"),
        (b"PK\x03\x04 and no more", "damaged"),
        (gzip.compress(b"a,b\n1,2\n")[:-5], "cut short"),
        (b"a,b\n1,2\n1,2,3\n", "cannot be split into its 2 columns, first '1,2,3'"),
        (b'[{"a": 1}, {"a"', "cut short"),
        (b"x" * 2**20, "first line is longer"),
        (b"a," * 60_000 + b"\n", "columns, the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused_by_name(save, data, message):
    with pytest.raises(UserError, match=rf"input\.csv: .*{message}"):
        read_table(save(data))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.csv: No such file"):
        read_table(tmp_path / "gone.csv")
    with pytest.raises(UserError, match="folder"):
        read_table(tmp_path)


def test_size_limits_hold_for_what_a_file_unpacks_to(save, monkeypatch):
    monkeypatch.setattr(content, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(2**21))
    for data in (gzip.compress(bytes(2**21)), packed.getvalue()):
        with pytest.raises(UserError, match="more than 1 MiB"):
            read_table(save(data))


def test_a_sheet_with_a_value_in_its_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(UserError, match="reaches to cell XFD1048576"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("last", ["Total Energies,north,5", "Total,north,5", "Main St 1,,", "#12,north", "#12"])
def test_the_last_row_of_a_list_is_kept_whatever_its_key(save, last, gap, dated):
    table = read_table(save(f"id,area,max_rate\nS1,north,5\n{gap}{last}\n"), ReadOptions(dated=dated))
    assert table["id"].to_pylist() == ["S1", last.split(",")[0]]


def test_title_and_footer_rows_with_numbers_are_mentioned(save):
    notes = []
    path = save("Site,12\n\ntime,id,x\n2026-01-13,a,1\n2026-01-14,a,2\nTotal,,3\nMade by hand\n")
    assert read_table(path, note=notes.append)["x"].to_pylist() == [1, 2]
    assert notes == [
        "Left out 1 row above the table, such as 'Site, 12'.",
        "Left out 1 row below the table, such as 'Total, 3'.",
    ]


@pytest.mark.parametrize("row", ["2026020{},100", "S1,a,2026-02-0{},100", "4603{}.5,100", "S1,2026020{}12,7"])
def test_a_file_without_a_header_is_refused(save, row):
    with pytest.raises(UserError, match="first row holds data"):
        read_table(save("\n".join(map(row.format, "123"))))


def test_data_above_the_header_is_refused(save):
    with pytest.raises(UserError, match=r"2026-01-12, 1.* stands above the column names"):
        read_table(save("2026-01-12,1\ntime,x\n2026-01-13,2\n"))


@pytest.mark.parametrize("name", ["Søndervej", "Århus", "Niš"])
def test_one_stray_byte_changes_nothing_else(save, name):
    path = save(f"id,note\n{name},caf".encode() + b"\xe9\n")
    assert read_table(path).to_pylist() == [{"id": name, "note": "café"}]


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"), 1)])
@pytest.mark.parametrize(
    ("top", "row"), [("Heat\n\ntime;Måler\n;[kWh]\n", "2026-01-13;1\n"), ("", '{"time": 1, "Måler": 1}\n')]
)
def test_the_header_is_read_without_the_rest(save, encode, top, row):
    assert read_header(save(encode(top + row * 100_000) + b"\x81 is no text")) == ["time", "Måler"]


def test_the_header_of_a_long_json_array_is_read(save):
    assert read_header(save("[" + '{"time": 1, "x": 1},\n' * 60_000 + "{}]")) == ["time", "x"]
