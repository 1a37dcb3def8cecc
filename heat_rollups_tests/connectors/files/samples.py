"""Three readings, which the tests write in many ways."""

from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch
from zoneinfo import ZoneInfo

from heat_rollups.connectors.files import delimited
from heat_rollups.connectors.files.cells import NeedsWholeFile
from heat_rollups.connectors.files.meters.layout import Layout
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.readings import ReadingsFile
from heat_rollups.core.time.spans import DAY, HOUR, SECOND
from heat_rollups.errors import UserError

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
    """Whatever file a test reads is also cut into tiny parts, which must give the same or ask for the whole."""
    file = ReadingsFile(path, replace(LAYOUT, **layout), options or ReadOptions(), now=NOON + DAY)
    try:
        readings, set_aside = file.read()
    except UserError:
        with suppress(UserError):
            assert read_in_parts(file) is None
        raise
    if in_parts := read_in_parts(file):
        assert [row for part in in_parts for row in rows_of(part.readings)] == rows_of(readings)
        reasons = [reason for part in in_parts for reason in part.set_aside["reason"].to_pylist()]
        assert sorted(reasons) == sorted(set_aside["reason"].to_pylist())
    return SimpleNamespace(
        readings=readings, set_aside=set_aside, digest=file.digest(), unused=file.unused, notes=file.notes()
    )


def read_in_parts(file):
    with patch.multiple(delimited, _PART_BYTES=20, FEWEST_PARTS=2), suppress(NeedsWholeFile):
        parts = file.parts()
        return [part() for part in parts] if 0 < len(parts) < 200 else None


def rows_of(table):
    """As tuples, with None for NaN."""
    return [tuple(value if value == value else None for value in row.values()) for row in table.to_pylist()]
