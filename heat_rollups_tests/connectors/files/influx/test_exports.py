import pytest

from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.table import read_table
from heat_rollups.core.time.spans import HOUR, SECOND
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import EXPECTED, NOON, read, rows_of

LINES = rf"""# DDL
CREATE DATABASE heat WITH NAME autogen
# DML
substation,area=n,substation_id=007 energy_kwh=1234.5,note="a, b=\"c\" d",supply_temp_c=70.25 {NOON}
weather,substation_id=007 energy_kwh=1 {NOON}
substation,substation_id=Nørre\ 2 energy_kwh=8i {NOON}
substation,area=n,substation_id=007 energy_kwh=1.24e3 {NOON + HOUR}
substation,area=n,substation_id=007 supply_temp_c=71u,open=true {NOON + HOUR}
"""
NOTES = "#group,false,false,true,true,false\r\n#datatype,string,long,dateTime:RFC3339\r\n#default,_result,,,\r\n"
WINDOW = "2026-01-01T00:00:00Z,2026-02-01T00:00:00Z"
LONG = f"""{NOTES},result,table,_start,_stop,_time,_value,_field,_measurement,substation_id\r
,,0,{WINDOW},2026-01-13T11:00:00Z,1234.5,energy_kwh,substation,007\r
,,1,{WINDOW},2026-01-13T11:00:00Z,8,energy_kwh,substation,Nørre 2\r
,,2,{WINDOW},2026-01-13T12:00:00Z,1240,energy_kwh,substation,007\r
\r
{NOTES},result,table,_time,_value,_field,_measurement,city\r
,,3,2026-01-13T11:00:00Z,3,energy_kwh,weather,Aarhus\r
\r
{NOTES},result,table,_start,_stop,_time,_value,_field,_measurement,substation_id\r
,,4,{WINDOW},2026-01-13T11:00:00Z,70.25,supply_temp_c,substation,007\r
,,4,{WINDOW},2026-01-13T12:00:00Z,71,supply_temp_c,substation,007\r
\r
"""
PIVOTED = """,result,table,_time,_measurement,substation_id,energy_kwh,supply_temp_c
,_result,0,2026-01-13T11:00:00Z,substation,007,1234.5,70.25

,result,table,_time,_measurement,substation_id,energy_kwh
,_result,1,2026-01-13T11:00:00Z,substation,Nørre 2,8

,result,table,_time,substation_id,_measurement,energy_kwh,supply_temp_c
,_result,2,2026-01-13T12:00:00Z,007,substation,1240,71
"""
COMMAND_LINE = f"""name,time,energy_kwh,substation_id,supply_temp_c
substation,{NOON},1234.5,007,70.25
substation,{NOON},8,Nørre 2,
weather,{NOON},1,007,
substation,{NOON + HOUR},1240,007,71
"""
GROUPED = rf"""name,tags,time,energy_kwh,supply_temp_c
substation,"area=n,substation_id=007",{NOON},1234.5,70.25
name,tags,time,energy_kwh,supply_temp_c
substation,"area=,substation_id=Nørre\ 2",{NOON},8,
substation,"area=n,substation_id=007",{NOON + HOUR},1240,71
"""
IN_SECONDS = LINES.replace(str(NOON), str(NOON // SECOND)).replace(str(NOON + HOUR), str((NOON + HOUR) // SECOND))


@pytest.mark.parametrize(
    "content",
    [LINES, IN_SECONDS, LINES.replace("\n", "\r\n"), LONG, PIVOTED, COMMAND_LINE, GROUPED],
    ids=["lines", "lines in seconds", "lines with CRLF", "long", "pivoted", "1.x", "1.x by tag"],
)
def test_an_export_gives_the_measurement_s_readings(save, content):
    result = read(save(content))
    assert (rows_of(result.readings), result.set_aside.num_rows) == (EXPECTED, 0)


def test_escapes_and_strings_are_undone(save):
    table = read_table(save(r'my\ heat,k\=ey=a\,b\=c\d note="x, y=\"z\"",my\ field=1 1768302000'))
    assert table.to_pylist() == [
        {"_measurement": "my heat", "time": 1768302000, "note": 'x, y="z"', "my field": 1, "k=ey": r"a,b=c\d"}
    ]


def test_broken_lines_and_lines_without_a_time_are_set_aside(save):
    result = read(save(LINES + "substation,substation_id=007 energy_kwh=5\nsubstation,substation_id=007 ener"))
    assert (rows_of(result.readings), result.set_aside["reason"].to_pylist()) == (
        EXPECTED,
        ["no time", "malformed row"],
    )


@pytest.mark.parametrize("content", [LINES, LONG])
def test_another_measurement_can_be_picked(save, content):
    with pytest.raises(UserError, match="no measurement 'heat', only 'substation', 'weather'"):
        read(save(content), measurement="heat")
    options = ReadOptions(where=(("_measurement", "substation"),))
    assert rows_of(read(save(content), options, measurement="heat").readings) == EXPECTED


def test_an_export_that_ends_in_an_error_is_refused(save):
    with pytest.raises(UserError, match="out of memory"):
        read(save(LONG + "#datatype,string,string\r\n,error,reference\r\n,out of memory,\r\n"))


def test_another_program_s_name_column_is_an_ordinary_column(save):
    path = save("name,time,energy_kwh\nS1,2026-01-13T11:00:00Z,5\n")
    assert rows_of(read(path, columns={"substation_id": "name"}).readings) == [(NOON, "S1", 5)]


def test_an_export_may_create_retention_policies(save):
    policy = "CREATE RETENTION POLICY raw ON heat DURATION 720h0m0s REPLICATION 1\n"
    result = read(save(LINES.replace("# DML\n", policy + "# DML\n")))
    assert (rows_of(result.readings), result.set_aside.num_rows) == (EXPECTED, 0)


@pytest.mark.parametrize("key", ["B 2,x", "B,,2", "B,"])
def test_the_command_line_does_not_escape_a_comma_in_a_tag(save, key):
    path = save(f'name,tags,time,energy_kwh\nsubstation,"substation_id={key},zone=n",{NOON},5\n')
    assert rows_of(read(path).readings) == [(NOON, key, 5)]


def test_a_tag_value_that_looks_like_two_tags_is_refused(save):
    with pytest.raises(UserError, match="different tags"):
        read(save(GROUPED.replace(r"Nørre\ 2", "B,x=2")))
