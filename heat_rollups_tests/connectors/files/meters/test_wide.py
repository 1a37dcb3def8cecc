import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heat_rollups.core.time.spans import HOUR
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import NOON, read, rows_of

EXPECTED = [(NOON, "M2", 100), (NOON + HOUR, "M2", 101), (NOON + HOUR, "M3", 500)]


def wide(header="M2,M3", first="100,", second="101,500", captions=""):
    return f"time,{header}\n{captions}2026-01-13 12:00,{first}\n2026-01-13 13:00,{second}\n"


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        (wide(), ""),
        (wide("M2,M3,", "100,unavailable,", "101,500,"), ""),
        (wide("row,M2,status,M3,M4", "1,100,ok,,", "2,101,ok,500,"), ""),
        (wide("M2 (kWh),M3_mwh", second="101,0.5"), ""),
        (wide("M2,M3 （MWh）", second="101,0.5"), ""),
        (wide(second="101,0.5", captions=",kWh,MWh\n"), ""),
        (wide(first="100 kWh,", second="101 kWh,0.5 MWh"), ""),
        (wide("M2,M3,unit", "0.1,,MWh", "101,500,kWh"), ""),
        (wide("M2,unit,M3,unit", "100,kWh,,", "101,kWh,0.5,MWh"), ""),
        (wide("M2,M3,Total", "100,,100", "101,500,601"), "m*"),
        (wide("M2,M3,Total (kWh)", "100,,100", "101,500,601"), ""),
        (wide("Heat M2,Heat M3,Heat sum", "100,,100", "101,500,601"), "Heat {key}"),
        (wide("Heat M2 [kWh],Heat M3 [MWh],Flow M2", "100,,1", "101,0.5,1"), "heat {key} [*]"),
    ],
)
def test_each_column_is_a_meter(save, content, pattern):
    result = read(save(content), wide={"energy_kwh": pattern})
    assert (rows_of(result.readings), result.set_aside.num_rows) == (EXPECTED, 0)
    assert result.readings["key"].chunk(0).dictionary.to_pylist() == ["M2", "M3"]


def test_columns_of_different_types_are_read_alike(tmp_path):
    times = pa.array([NOON, NOON + HOUR], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"time": times, "M2": [100, 101], "M3": [None, 500.0]}), path := tmp_path / "in.parquet")
    assert rows_of(read(path, wide={"energy_kwh": ""}).readings) == EXPECTED


def test_each_field_has_its_pattern(save):
    path = save(wide("a.e,b.e,a.t,note", "1,2,70,x", "3,,,y"))
    result = read(path, wide={"energy_kwh": "{key}.e", "supply_temp_c": "{key}.t"})
    assert rows_of(result.readings) == [(NOON, "a", 1, 70), (NOON, "b", 2, None), (NOON + HOUR, "a", 3, None)]
    assert result.notes == ["Its columns are 2 meters: 'a', 'b'. Left out: 'note'."]


def test_a_row_with_a_bad_time_is_set_aside_once(save):
    result = read(save(wide(captions="soon,1,2\n")), wide={"energy_kwh": ""})
    assert rows_of(result.readings) == EXPECTED
    assert result.set_aside.to_pylist() == [{"time": "soon", "M2": "1", "M3": "2", "reason": "unreadable time"}]


def test_a_meter_s_own_unit_applies_to_its_column(save):
    result = read(save(wide(second="101,0.5")), wide={"energy_kwh": ""}, meter_units={"energy_kwh": {"M3": "MWh"}})
    assert rows_of(result.readings) == EXPECTED


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        (wide("M2,M2"), {}, "would both be meter 'M2'"),
        (wide("M2 (kWh),M2 (kWh)"), {}, "would both be meter 'M2'"),
        (wide("M2 (kWh),M2 (m³)"), {}, "would both be meter 'M2'"),
        (wide("M2 (kWh),outside (°C)"), {}, "cannot be converted"),
        (wide(",M3"), {}, "no name"),
        (wide("substation_id,M3"), {}, "names its meters in column"),
        (wide(), {"key": "A"}, "Leave out --key"),
        (wide(), {"wide": {"energy_kwh": "Heat *"}}, "no column is named like"),
        (wide(), {"wide": {"heat": ""}}, "must be one of"),
        (wide(), {"wide": {"energy_kwh": "", "supply_temp_c": ""}}, "Give each a pattern"),
    ],
)
def test_a_wide_file_that_is_unclear_is_refused(save, content, layout, message):
    with pytest.raises(UserError, match=message):
        read(save(content), **{"wide": {"energy_kwh": ""}} | layout)


@pytest.mark.parametrize("key", ["m3", "GJ", "WH 1", "W"])
def test_a_key_that_looks_like_a_unit_is_a_key(save, key):
    result = read(save(wide(f"M2,{key}")), wide={"energy_kwh": ""})
    assert rows_of(result.readings)[-1] == (NOON + HOUR, key, 500)
