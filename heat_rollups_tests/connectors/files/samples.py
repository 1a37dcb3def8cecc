"""Three readings, which the tests write in many ways."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.readings import Layout, read_readings
from heat_rollups.core.spans import DAY, HOUR, SECOND

NOON = 1768302000 * SECOND  # 2026-01-13 12:00 in Copenhagen
LAYOUT = Layout(
    measurement="substation",
    key_column="substation_id",
    fields=("energy_kwh", "supply_temp_c"),
    optional_fields=("ingest_ts",),
    counters={"energy_kwh": "kWh"},
    zone=ZoneInfo("Europe/Copenhagen"),
)
HEADER = "time,substation_id,energy_kwh,supply_temp_c\n"
BODY = "2026-01-13 12:00,007,1234.5,70.25\n2026-01-13 12:00,Nørre 2,8,\n2026-01-13 13:00,007,1240,71\n"
CLEAN = HEADER + BODY
EXPECTED = [(NOON, "007", 1234.5, 70.25), (NOON, "Nørre 2", 8, None), (NOON + HOUR, "007", 1240, 71)]


def read(path, options=None, **layout):
    return read_readings(path, replace(LAYOUT, **layout), options or ReadOptions(), now=NOON + DAY)


def rows_of(table):
    """As tuples, with None for NaN."""
    return [tuple(value if value == value else None for value in row.values()) for row in table.to_pylist()]
