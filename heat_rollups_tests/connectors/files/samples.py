"""Three readings, which the tests write in many ways."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest

from heat_rollups.connectors.files import delimited_body, parquet, parts
from heat_rollups.connectors.files.meters.layout import Layout
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.readings import ReadingsFile
from heat_rollups.core.arrays.tables import concat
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
    """Whatever file a test reads is also cut into tiny parts, which must give the same."""

    def read_through(part_bytes):
        with patch.object(delimited_body, "_PART_BYTES", part_bytes), patch.object(parts, "FEWEST_PARTS", 2):
            file = ReadingsFile(path, replace(LAYOUT, **layout), options or ReadOptions(), now=NOON + DAY)
            readings, set_aside = map(concat, zip(*[part() for part in file.parts()], file.finish(), strict=True))
        return SimpleNamespace(
            readings=readings, set_aside=set_aside, digest=file.digest(), unused=file.unused, notes=file.notes()
        )

    if not path.is_file():
        return read_through(2**30)
    tiny = max(20, path.stat().st_size // 20)
    try:
        with patch.object(parquet, "_PART_ROWS", 2**30):
            whole = read_through(2**30)
    except UserError:
        with pytest.raises(UserError):
            read_through(tiny)
        raise
    in_parts = read_through(tiny)
    assert Counter(rows_of(in_parts.readings)) == Counter(rows_of(whole.readings))
    assert Counter(in_parts.set_aside["reason"].to_pylist()) == Counter(whole.set_aside["reason"].to_pylist())
    assert in_parts.notes == whole.notes
    return whole


def rows_of(table):
    """As tuples, with None for NaN."""
    return [tuple(value if value == value else None for value in row.values()) for row in table.to_pylist()]
