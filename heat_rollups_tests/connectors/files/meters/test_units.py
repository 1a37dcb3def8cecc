"""However a file states its unit, 10.000 and 10.080 MWh are 10,000 and 10,080 kWh."""

import pytest

from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.core.time.spans import HOUR
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import NOON, read, rows_of
from heat_rollups_tests.connectors.files.test_savings import workbook

IN_KWH = [(NOON, "A", 10_000), (NOON + HOUR, "A", 10_080)]


def table(header="heat", first="10.000", second="10.080", top="", captions=""):
    return f"{top}time,substation_id,{header}\n{captions}2026-01-13 12:00,A,{first}\n2026-01-13 13:00,A,{second}\n"


def read_heat(path, column="heat", **layout):
    return read(path, columns={"energy_kwh": column}, **layout)


@pytest.mark.parametrize(
    "name", ["Heat (MWh)", "heat_mwh", "HeatMWh", "MWh", "MWh delivered", "Heat [ MWH ]", "Heat/MWh"]
)
def test_the_name_states_the_unit(save, name):
    result = read_heat(save(table(name)), name)
    assert rows_of(result.readings) == IN_KWH
    assert [note.lower() for note in result.notes] == [
        "energy_kwh was converted from mwh to kwh, going by the column's name."
    ]


def two_hundred(save, name, unit, **layout):
    """What 200 in a column of this name is in `unit`."""
    result = read_heat(save(table(f'"{name}"', "200", "300")), name, counters={"energy_kwh": unit}, **layout)
    return result.readings["energy_kwh"][0].as_py()


@pytest.mark.parametrize(
    ("name", "unit", "value"),
    [
        *((name, "kWh", 200_000) for name in ["Energy (MWhth)", "Energy MWh_th", "energymwh", "EnergyMWhTotal"]),
        *((name, "kWh", 200_000) for name in ["Energy (1000 kWh)", "Energy [10³ kWh]", "Energy (10^3 kWh)"]),
        *((name, "GJ", 2) for name in ["Energy 0.01 GJ", "Energy (0,01 GJ)", "Energy (10 MJ)", "Energy 1e-2 GJ"]),
        *((name, "m3", 2) for name in ["Volume (1e-2  m^3)", "Volume (10⁻² m³)", "Volume (10 l)"]),
        *((name, "m3", 0.2) for name in ["Volume (dm³)", "volume_l", "Volume in litres"]),
        ("Steam (MMBtu)", "kWh", 58_614.214),  # 1 Btu is 1,055.05585262 J
        ("Gas therms", "kWh", 5_861.4214),
        ("energy,Wh,inst-value,0,0,1", "kWh", 0.2),
        *((name, "kWh", 200) for name in ["Therm. Energie (kWh)", "Meter 17 kWh", "1.8.0 kWh", "Flat 100 (kWh)"]),
        *((name, "kWh", 200) for name in ["Energy (total)", "Use per day [kWh]", "When", "room3", "thermal_energy"]),
        ("Volume de l'eau", "m3", 200),
    ],
)
def test_a_name_is_understood_whole(save, name, unit, value):
    assert two_hundred(save, name, unit) == pytest.approx(value)


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        *((name, "m3") for name in ["Volume (m m^3)", "E8 (m3·°C)", "E8 m3*C", "Volume (cm³)", "Flow m3h", "Volume L"]),
        *((name, "kWh") for name in ["Energy 10 kWh", "Energy 2.5 kWh", "energy_0_01_gj", "Energy (kWh) x 0.1"]),
        *((name, "kWh") for name in ["Energy x1000", "Energy (thousand kWh)", "Energy (1,000 kWh)", "kWh per m2"]),
        *((name, "kWh") for name in ["Energy (10**3 kWh)", "Energy E-3 MWh", "Energy (hWh)", "Energy TWh", "Q (Гкал)"]),
        *((name, "kWh") for name in ["Steam MBtu total", "Steam (klb)", "Energie (therm)", "Energy (myWh)", "SumWh"]),
    ],
)
def test_a_name_that_is_not_is_refused_until_the_flag_settles_it(save, name, unit):
    with pytest.raises(UserError, match="--unit energy_kwh=UNIT"):
        two_hundred(save, name, unit)
    assert two_hundred(save, name, unit, units={"energy_kwh": f"0.1 {unit}"}) == 20


@pytest.mark.parametrize("name", ["A (0.1 MWh)", "A 0.1 MWh", "A [100 kWh]"])
def test_a_wide_file_s_names_keep_their_factor(save, name):
    path = save(f"time,{name}\n2026-01-13 12:00,100\n2026-01-13 13:00,100.8\n")
    assert rows_of(read(path, wide={"energy_kwh": ""}).readings) == IN_KWH


STATED = {
    "units row": (table(captions=",,[MWh]\n"), {}, "the units row"),
    "units row among others": (table(captions=",,Analog\nDD.MM.YYYY,,MWh\n"), {}, "the units row"),
    "units row last of six": (table(captions=",,Model X\n,,Analog\n,,Total\n,,Counter\n,,MWh\n"), {}, "the units row"),
    "units row over day numbers": (
        "time,substation_id,heat\n,,MWh\n46035.5,A,10\n46035.541667,A,10.08\n",
        {},
        "the units row",
    ),
    "units row above": (table(top=",,MWh\n"), {}, "the units row"),
    "title": (table(top="Unit: MWh\n\n"), {}, "the units row"),
    "title in two cells": (table(top="Unit:,MWh\n\n"), {}, "the units row"),
    "unit column": (table("heat,Unit", "10.000,MWh", "10.080,MWh"), {}, "column 'Unit'"),
    "unit column of any name": (table("Enh.,heat", "MWh,10.000", "MWh,10.080"), {}, "column 'Enh.'"),
    "rows differ": (table("heat,unit", "10000,kWh.", "10.080,MWh"), {}, "column 'unit'"),
    "a unit column for each": (
        table("heat unit,heat,cold unit,cold", "MWh,10.000,GJ,1", "MWh,10.080,GJ,2"),
        {},
        "column 'heat unit'",
    ),
    "twin unit columns": (
        table("cold,unit,heat,unit", "1,GJ,10.000,MWh", "2,GJ,10.080,MWh"),
        {},
        "column 'unit (column 6)'",
    ),
    "cells": (table("heat", "10.000 MWh", "10.080MWh"), {}, "its cells"),
    "cells differ": (table("heat", "10000 kWh", '"10,08\u00a0MWh"'), {}, "its cells"),
    "by meter": (table(), {"meter_units": {"energy_kwh": {"A": "MWh", "B": "GJ"}}}, "devices.csv"),
    "all agree": (table("heat,unit", "10 MWh,MWh", "10.08,", captions=",,MWh,\n"), {}, "the units row"),
    "unknown spelling": (table(captions=",,MWh_th/1\n"), {"units": {"energy_kwh": "MWh"}}, "--unit"),
    "workbook": (
        workbook(Data=[line.split(",") for line in table(captions=",,MWh\n").splitlines()]),
        {},
        "the units row",
    ),
}


@pytest.mark.parametrize(("content", "layout", "source"), STATED.values(), ids=STATED)
def test_a_stated_unit_is_converted_and_reported(save, content, layout, source):
    result = read_heat(save(content), **layout)
    assert rows_of(result.readings) == IN_KWH
    assert result.notes == [f"energy_kwh was converted from MWh to kWh, going by {source}."]


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        (table("heat,unit", "10000,12B", "10080,J"), {}),
        (table("heat,supply_temp_c,unit", "10000,,°C", "10080,,°C"), {}),
        (table("heat,unit", "10000,kWh", "10080,"), {}),
        (table("heat,cold,cold unit", "10000,1,MWh", "10080,2,MWh"), {}),
        (table("heat,unit", "10000,MWh", "10080,MWh"), {"unit_columns": {"energy_kwh": ""}}),
        (table("heat", "10000 MWh", "10080 MWh"), {"counters": {"energy_kwh": ""}}),
        (table("heat", "10000", "10080"), {"meter_units": {"energy_kwh": {"B": "MWh"}}}),
    ],
)
def test_what_is_not_this_counter_s_unit_converts_nothing(save, content, layout):
    result = read_heat(save(content), **layout)
    assert ([row[:3] for row in rows_of(result.readings)], result.notes) == (IN_KWH, [])


def test_a_units_row_may_follow_a_row_of_serial_numbers(save):
    result = read_heat(save(table(captions=",,Model X\n,,2110012345\n,,Analog\n,,MWh\n")))
    assert (rows_of(result.readings), result.set_aside.num_rows) == (IN_KWH, 0)


def test_meters_differ_in_a_column_that_has_the_field_s_name(save):
    path = save(table("energy_kwh", "10.000", "36").replace("13:00,A", "13:00,B") + "2026-01-13 13:00,C,5\n")
    result = read(path, meter_units={"energy_kwh": {"A": "MWh", "B": "GJ"}})
    assert result.readings["energy_kwh"].to_pylist() == [10_000, 10_000, 5]


def test_a_unit_column_may_be_blank_for_long(save):
    path = save(table("heat,heat unit", "10,MWh", "10.08,MWh", captions="2026-01-13 11:00,A,,\n" * 700))
    assert rows_of(read_heat(path).readings)[-2:] == IN_KWH


def test_a_gauge_s_cells_may_have_the_unit_in_its_name(save):
    result = read(save(table("energy_kwh,supply_temp_c", "1,70.5 °C", "2,160 °F")))
    assert [row[3] for row in rows_of(result.readings)] == [70.5, None]


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        (table("heat (MWh)"), {"units": {"energy_kwh": "kWh"}}, "kWh going by --unit, but in MWh going by the col"),
        (table("heat (kWh)", captions=",,MWh\n"), {}, "kWh going by the column's name, but in MWh going by the units"),
        (table("heat,unit", "1 GJ,MWh", "2,MWh"), {}, "MWh going by column 'unit', but in GJ going by its cells"),
        (table("heat (kWh)"), {"meter_units": {"energy_kwh": {"A": "MWh"}}}, "but in MWh going by devices.csv"),
        (table("heat,unit", "1,MWh", "2,"), {}, "some have no unit"),
        (table("heat", "1", "2 MWh"), {}, "some have no unit"),
        (table("heat,unit", "1,m³", "2,kWh"), {}, "--where unit=kWh"),
        (table("heat,unit", "1,klb", "2,kWh"), {"units": {"energy_kwh": "kWh"}}, "--where unit=klb.*--where unit=kWh"),
        (table(top="Unit: MBtu\n\n"), {}, "'MBtu', which cannot be converted"),
        (table("heat,unit", "1,MWh/a", "2,MWh/a"), {}, "'MWh/a', which cannot be converted"),
        (table("heat,unit", "1,watt hours", "2,watt hours"), {}, "say which with --unit"),
        (table("heat", "1 BTU", "2 BTU"), {}, "'BTU', which cannot be converted"),
        (table("heat (m³)"), {}, "cannot be converted to kWh. Name the right column"),
        *(
            (table(f"heat {unit}"), {}, "say which")
            for unit in ["(kW)", "kWh/h", "(5 kWh)", "kWh x10", "WH 3", "(mWh)"]
        ),
        (table(captions=",,kWh\n") + table(captions=",,MWh\n"), {}, "Further down, a row gives energy_kwh another"),
        (table("heat", "1 kWh", "2 MWh"), {"counters": {"energy_kwh": ""}}, "no unit to convert them to"),
    ],
)
def test_units_that_disagree_or_are_unclear_are_refused(save, content, layout, message):
    with pytest.raises(UserError, match=message):
        read_heat(save(content), content[content.index("time,") :].splitlines()[0].split(",")[2], **layout)


HOURS = ["01", "02", "02", "03"]
GAS = "\ufeffFrom (date);From (time);Until (date);Until (time);Volume;Unit\n" + "".join(
    f"26/10/2025;{hour}:00:00;26/10/2025;{until}:00:00;{value};{unit}\n"
    for n, (hour, until) in enumerate(zip(HOURS, [*HOURS[1:], "04"], strict=True))
    for value, unit in ((f"0,{n}00", "m³"), (f"{n},125", "kWh"))
)
FIRST_HOUR = 1761433200 * 10**9  # 01:00 on the night when the clocks go back


def test_one_unit_s_rows_are_picked_across_the_repeated_hour(save):
    columns = {"time": "From (date)", "energy_kwh": "Volume"}
    result = read(save(GAS), ReadOptions(where=(("Unit", "kWh"),)), columns=columns, key="G")
    assert rows_of(result.readings) == [(FIRST_HOUR + n * HOUR, "G", n + 0.125) for n in range(4)]


def test_two_counters_that_read_one_column_each_take_the_rows_in_their_unit(save):
    layout = {
        "fields": ("energy_kwh", "volume"),
        "counters": {"energy_kwh": "kWh", "volume": "l"},
        "columns": {"time": "From (date)", "energy_kwh": "Volume", "volume": "Volume"},
        "key": "G",
    }
    expected = [(FIRST_HOUR + n * HOUR, "G", n + 0.125, n * 100) for n in range(4)]
    assert rows_of(read(save(GAS), **layout).readings) == expected
    with pytest.raises(UserError, match=r"energy_kwh of G as both 3\.125 and 9"):
        read(save(GAS + "26/10/2025;03:00:00;;;9;kWh\n"), **layout)


def test_a_temperature_in_fahrenheit_is_not_taken_for_celsius(save):
    path = save("time,substation_id,Supply (°F)\n2026-01-13 12:00,a,160\n")
    with pytest.raises(UserError, match="is in °F"):
        read(path, columns={"supply_temp_c": "Supply (°F)"})
