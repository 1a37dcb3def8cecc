import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heat_rollups.connectors.files import delimited_body, parquet
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.readings import ReadingsFile
from heat_rollups.core.time.spans import DAY, HOUR, SECOND
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import BODY, CLEAN, EXPECTED, HEADER, LAYOUT, NOON, read, rows_of


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (",S9,1,2", "no time"),
        ("soon,S9,1,2", "unreadable time"),
        ("9999-12-31 00:00,S9,1,2", "unreadable time"),
        ("2025-03-30 02:30,S9,1,2", "local time that does not exist"),
        ("2026-01-14 12:06,S9,1,2", "time in the future"),
        ("2026-01-13 12:00, ,1,2", "no key"),
        ("2026-01-13 12:00,S9,1,5,2", "malformed row"),
    ],
)
@pytest.mark.parametrize("position", [1, 2, 4])
def test_an_unusable_row_is_set_aside_and_the_rest_go_through(save, line, reason, position):
    lines = CLEAN.splitlines(keepends=True)
    lines.insert(position, line + "\n")
    result = read(save("".join(lines)))
    assert rows_of(result.readings) == EXPECTED
    assert result.readings["key"].chunk(0).dictionary.to_pylist() == ["007", "Nørre 2"]
    assert result.set_aside["reason"].to_pylist() == [reason]
    assert (result.set_aside["time"][0].as_py() or "").startswith(line.split(",")[0])


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_last_row_without_a_time_is_no_total_whatever_its_key(save, gap):
    result = read(save(f"substation_id,time,energy_kwh\nS1,2026-01-13 12:00,5\n{gap}Max Planck 2,,6\n"))
    assert result.set_aside["reason"].to_pylist() == ["no time"]


def test_a_last_row_cut_in_mid_number_is_set_aside(save):
    result = read(save(CLEAN + "2026-01-13 14:00,007,12"))
    assert (rows_of(result.readings), result.set_aside["reason"].to_pylist()) == (EXPECTED, ["malformed row"])


def test_text_in_a_field_is_a_missing_value(save):
    assert rows_of(read(save(CLEAN.replace("1234.5", "sensor fault"))).readings)[0] == (NOON, "007", None, 70.25)


def test_a_field_may_be_absent_or_blank(save):
    absent = read(save("time,substation_id,energy_kwh\n2026-01-13 12:00,S1,5\n"))
    assert absent.readings.column_names == ["time", "key", "energy_kwh"]
    assert rows_of(read(save(HEADER + "2026-01-13 12:00,S1,5,\n")).readings) == [(NOON, "S1", 5, None)]


def test_a_header_alone_is_no_readings(save):
    assert read(save(HEADER)).readings.num_rows == 0


def test_columns_key_and_unit_can_be_given(save):
    path = save("when,e,pe\n2026-01-13 12:00,1.001,4\n")
    result = read(path, columns={"time": "when", "energy_kwh": "E"}, key="L17", units={"energy_kwh": "MWh"})
    assert rows_of(result.readings) == [(NOON, "L17", 1001)]


@pytest.mark.parametrize("arrival", ["1768302001.5", "2026-01-13T11:00:01.5Z"])
def test_an_optional_field_of_times_is_in_unix_seconds(save, arrival):
    path = save(f"time,substation_id,energy_kwh,ingest_ts\n2026-01-13 12:00,S1,5,{arrival}\n")
    assert read(path).readings["ingest_ts"].to_pylist() == [1768302001.5]


@pytest.mark.parametrize(
    ("written", "keys"),
    [(["7.0", "12.0"], ["7", "12"]), (["1.0", "1.1"], ["1.0", "1.1"]), (["NA", "e\u0301 "], ["NA", "é"])],
)
def test_keys_are_text(save, written, keys):
    path = save(HEADER + "".join(f"2026-01-13 12:00,{key},1,2\n" for key in written))
    assert read(path).readings["key"].to_pylist() == keys


def test_where_picks_rows_before_they_are_judged(save):
    path = save("time,Unit,energy_kwh\n2026-01-13 12:00,kWh,5\nsoon,m³,1\n")
    result = read(path, ReadOptions(where=(("unit", "kWh"),)), key="S1")
    assert (rows_of(result.readings), result.set_aside.num_rows) == ([(NOON, "S1", 5)], 0)


def test_the_repeated_hour_is_told_apart_per_meter(save):
    rows = [("01", "A"), ("01", "B"), ("02", "A"), ("02", "A"), ("02", "B"), ("03", "A"), ("03", "B")]
    times = read(save(HEADER + "".join(f"2025-10-26 {hour}:00,{key},1,2\n" for hour, key in rows))).readings["time"]
    assert [(time - times[0].as_py()) / HOUR for time in times.to_pylist()] == [0, 0, 1, 2, 1, 3, 3]


@pytest.mark.parametrize("kind", ["csv", "csv with a late fault", "parquet"])
def test_a_file_read_in_parts_keeps_its_order_and_one_dictionary(save, monkeypatch, kind):
    monkeypatch.setattr(delimited_body, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(parquet, "_PART_ROWS", 100)
    expected = [(NOON + n * SECOND, f"S{n // 50}", n, 70) for n in range(2000)]
    text = HEADER + "".join(",".join(map(str, row)) + "\n" for row in expected)
    path = save(text.replace(",1999,", ',"1,999.0",') if "fault" in kind else text)
    if kind == "parquet":
        pq.write_table(pa.table(list(zip(*expected, strict=True)), HEADER.strip().split(",")), path, row_group_size=100)
    readings = read(path).readings
    assert rows_of(readings) == expected
    assert all(chunk.dictionary.equals(readings["key"].chunk(0).dictionary) for chunk in readings["key"].chunks)


@pytest.mark.parametrize(
    ("early", "late", "first"),
    [
        ("01/02/2026,7,5", "01/13/2026,7,6", (NOON - 11 * DAY - 12 * HOUR, "7", 5)),
        ("01/01/26,7,5", "13/01/26,7,6", (NOON - 12 * DAY - 12 * HOUR, "7", 5)),
        ("2026-01-13,7.0,5", "2026-01-13,8.0,6", (NOON - 12 * HOUR, "7", 5)),
        ("2026-01-13,7.0,5", "2026-01-13,7.1,6", (NOON - 12 * HOUR, "7.0", 5)),
        ('2026-01-13,7,"1,234"', "2026-01-13,8,2.5", (NOON - 12 * HOUR, "7", 1234)),
        ('2026-01-13,7,"1,234"', '2026-01-13,8,"2,5"', (NOON - 12 * HOUR, "7", 1.234)),
    ],
)
def test_the_last_row_may_settle_how_the_first_is_read(save, early, late, first):
    path = save("time,substation_id,energy_kwh\n" + f"{early}\n" * 600 + f"{late}\n")
    assert rows_of(read(path).readings)[0] == first


def test_dates_that_change_their_order_far_down_are_refused(save):
    with pytest.raises(UserError, match="Write them one way"):
        read(save(HEADER + "13/12/2025,7,5,70\n" * 600 + "12/14/2025,7,6,70\n"))


def test_a_decimal_mark_that_shows_only_after_a_part_was_read_without_it_is_refused(save, monkeypatch):
    monkeypatch.setattr(delimited_body, "_PART_BYTES", 1000)
    path = save(HEADER + "2026-01-13,7,1.234,70\n" * 600 + '2026-01-13,8,"2,5",70\n')
    with pytest.raises(UserError, match="pass --decimal ','"):
        [part() for part in ReadingsFile(path, LAYOUT, now=NOON).parts()]
    assert rows_of(read(path, ReadOptions(decimal=",")).readings)[0][2] == 1234


def test_the_digest_follows_the_bytes(save):
    assert read(save(CLEAN)).digest == read(save(CLEAN, "copy.csv")).digest != read(save(CLEAN + "\n")).digest


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        (CLEAN.replace("time", "ingest_ts"), {}, "--column time=NAME.*Its columns are 'ingest_ts', 'substation_id'"),
        (CLEAN.replace("substation_id", "meter"), {}, "--column substation_id=NAME.*--key ID"),
        ("time,substation_id,ingest_ts\n2026-01-13,S1,5\n", {}, "none of the fields.*--column energy_kwh=NAME"),
        (HEADER + "2026-01-13,S1,5 big,70\n", {}, "no number for energy_kwh, only '5 big'"),
        (HEADER + "2026-01-13,S1,,\n", {}, "no number for energy_kwh"),
        (HEADER + "week 3,S1,5,70\n", {}, "No time in column 'time' can be read"),
        (HEADER + "2026-01-13,S1,5,5,70,5\n", {}, "No row fits the header"),
        (HEADER + "2026-01-13,5.71313E+17,5,70\n", {}, "rounded by a spreadsheet"),
        (CLEAN.replace("supply_temp_c", "energy_kwh"), {}, "Several columns are called 'energy_kwh'"),
        (CLEAN.replace("70.25", '"70.25'), {}, "quote"),
        (CLEAN.replace("007", '"007', 1), {}, "quote"),
        (BODY, {}, "Add a row of column names"),
        (CLEAN, {"key": "S1"}, "--key is for files that do not"),
        (CLEAN, {"columns": {"e": "energy_kwh"}}, "the name before '=' must be one of"),
        (CLEAN, {"columns": {"energy_kwh": "e"}}, "no column 'e'"),
        (CLEAN, {"units": {"energy_kwh": "m3"}}, "Cannot convert"),
        (CLEAN, {"units": {"energy_kwh": "MWh"}, "counters": {"energy_kwh": ""}}, "has no unit"),
    ],
)
def test_a_file_that_cannot_be_read_right_names_the_mend(save, content, layout, message):
    with pytest.raises(UserError, match=message):
        read(save(content), **layout)


def test_a_quoted_key_after_a_space_loses_its_quotes_when_every_cell_is_filled(save):
    result = read(save(HEADER + '2026-01-13 12:00, "007", 1234.5, 70.25\n'))
    assert rows_of(result.readings) == EXPECTED[:1]
