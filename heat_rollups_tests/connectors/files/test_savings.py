"""However the same readings are saved, both readers give the same values."""

import gzip
import io
import json
import sys
from datetime import date, datetime, time
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.table import find_column, find_time_columns, join_time_columns, read_table
from heat_rollups.core.parsing import parse_times
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import BODY, CLEAN, EXPECTED, HEADER, LAYOUT, read, rows_of

NAMES = HEADER.strip().split(",")
ROWS = [[datetime(2026, 1, 13, hour), *row[1:]] for hour, row in zip((12, 12, 13), EXPECTED, strict=True)]
RECORDS = [dict(zip(NAMES, [str(row[0]), *row[1:]], strict=True)) for row in ROWS]
GERMAN = CLEAN.replace(",", ";").replace(".", ",").replace("2026-01-13", "13.01.26")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(time_type, key_type, **options):
    table = pa.table(list(zip(*EXPECTED, strict=True)), names=NAMES)
    table = table.set_column(0, "time", table["time"].cast(pa.timestamp("ns", "UTC")).cast(time_type))
    pq.write_table(table.set_column(1, NAMES[1], table[1].cast(key_type)), file := io.BytesIO(), **options)
    return file.getvalue()


SAVINGS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line break": CLEAN.strip(),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,5", "1.234,5").replace("1240", "1.240"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1240", '"1,240"'),
    "declared separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "title and footer": f"Heat;19.09.26;;\n;;;\n{GERMAN};;;\nMade by Meters v1.4;;;\nCologne, Germany;;;",
    "metadata": f"Site:,North\nExported:,2026-01-14 08:00\n\n{CLEAN}\nRows:,3\n",
    "comments": f"# exported, by hand\n{CLEAN}# end\n",
    "total row": CLEAN + "Total,,2482.5,141.25\n",
    "units row": HEADER + ",,kWh,°C\n" + BODY,
    "empty rows": CLEAN.replace("8,\n", "8,\n\n,,,\n  \n") + ",,,\n\n",
    "repeated header": CLEAN.replace("8,\n", "8,\n" + HEADER),
    "header as typed": " Time ,Substation ID,Energy (kWh),SUPPLY-TEMP [°C]\n" + BODY,
    "spaces": CLEAN.replace(",", ", ").replace("007", '"007"').replace("Nørre 2", "Nørre\u00a02 "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "keys kept as text": CLEAN.replace("007", '="007"'),
    "rows end in a delimiter": HEADER + BODY.replace("\n", ",\n"),
    "empty last cell left out": CLEAN.replace("8,\n", "8\n"),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "date and time apart": "Date," + HEADER + BODY.replace("2026-01-13 ", "13/01/2026,"),
    "another name for time": CLEAN.replace("time", "Timestamp"),
    "UTC in the header": CLEAN.replace("time", "Time (UTC)").replace("12:00", "11:00").replace("13:00", "12:00"),
    "mixed offsets": CLEAN.replace("12:00,007", "11:00Z,007").replace("13:00", "17:30+05:30"),
    "epoch": CLEAN.replace("2026-01-13 12:00", "1768302000").replace("2026-01-13 13:00", "1768305600"),
    "JSON Lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "JSON Lines of mixed types": "\n".join(map(json.dumps, RECORDS)).replace("1240", '"1240"').replace("null", "NaN"),
    "JSON array": json.dumps(RECORDS, indent=2),
    "Parquet": parquet(pa.timestamp("us", "Asia/Tokyo"), pa.string(), row_group_size=1),
    "Parquet with epoch": parquet(pa.int64(), pa.large_string()),
    "workbook": workbook(About=[["Exported by hand"]], Data=[["Heat"], [], NAMES, *ROWS, ["Total", None, 2482.5]]),
    "workbook with date and time apart": workbook(
        Data=[["Date", *NAMES], *([date(2026, 1, 13), time(row[0].hour), *row[1:]] for row in ROWS)]
    ),
}


@pytest.mark.parametrize("content", SAVINGS.values(), ids=SAVINGS)
def test_readings_are_the_same(save, content):
    result = read(save(content))
    assert rows_of(result.readings) == EXPECTED
    assert result.readings.schema.types == [pa.int64(), pa.dictionary(pa.int32(), pa.string()), *[pa.float64()] * 2]
    assert not any(column.null_count for column in result.readings.columns)
    assert result.set_aside.num_rows == 0


@pytest.mark.parametrize("content", SAVINGS.values(), ids=SAVINGS)
def test_the_table_is_the_same(save, content):
    table = read_table(save(content))
    times = parse_times(join_time_columns(table, find_time_columns(table)), LAYOUT.zone)
    others = [table[find_column(table.column_names, name)].to_pylist() for name in NAMES[1:]]
    assert list(zip(times.ns.tolist(), *others, strict=True)) == EXPECTED


@pytest.mark.parametrize("name", ["clean", "gzip", "Parquet", "workbook"])
def test_standard_input_is_read_like_a_file(save, monkeypatch, name):
    path = save(SAVINGS[name])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    result = read(Path("-"))
    assert (rows_of(result.readings), result.digest) == (EXPECTED, read(path).digest)


def test_several_sheets_with_data_need_a_choice(save):
    path = save(workbook(May=[NAMES, ROWS[0]], June=[NAMES, ROWS[1]]))
    with pytest.raises(UserError, match=r"'May', 'June'\. Pass --sheet"):
        read(path)
    with pytest.raises(UserError, match="no sheet 'July'"):
        read(path, ReadOptions(sheet="July"))
    assert rows_of(read(path, ReadOptions(sheet="june")).readings) == [EXPECTED[1]]


def test_a_workbook_s_numbers_are_not_subject_to_the_decimal_flag(save):
    path = save(workbook(Data=[NAMES, [ROWS[0][0], 7.0, 1.234, "1.234"]]))
    assert rows_of(read(path, ReadOptions(decimal=",")).readings)[0][1:] == ("7", 1.234, 1234)


@pytest.mark.parametrize("content", SAVINGS.values(), ids=SAVINGS)
def test_a_file_cut_anywhere_gives_rows_or_a_message_that_names_it(save, content):
    for size in range(0, len(content), len(content) // 6):
        path = save(content[:size])
        for reader in (lambda path: read(path).readings, read_table):
            try:
                assert reader(path).num_rows <= len(EXPECTED) + 1
            except UserError as error:
                assert str(error).startswith(str(path))
