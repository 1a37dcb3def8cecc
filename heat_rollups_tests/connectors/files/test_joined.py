import pytest

from heat_rollups.connectors.files.table import read_table
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import BODY, CLEAN, EXPECTED, HEADER, read, rows_of

OTHER_TABLES = {
    "another order": "time,substation_id,supply_temp_c,energy_kwh\n2026-01-13 14:00,007,72,1250\n",
    "a column fewer": "Time,Substation ID,Supply temp (C)\n2026-01-13 14:00,007,72\n",
    "a column more": "time,substation_id,volume,energy_kwh,supply_temp_c\n2026-01-13 14:00,007,3,1250,\n",
    "another unit": "time,substation_id,energy_mwh,supply_temp_c\n2026-01-13 14:00,007,1.25,72\n",
    "another delimiter": "time;substation_id;energy_kwh;supply_temp_c\n2026-01-13 14:00;007;1250;72\n",
}


@pytest.mark.parametrize("reader", [read, read_table])
@pytest.mark.parametrize("other", OTHER_TABLES)
def test_a_second_table_with_other_columns_is_refused(save, reader, other):
    with pytest.raises(UserError, match=r"another header .* differs from the first"):
        reader(save(CLEAN + BODY * 5 + OTHER_TABLES[other]))


@pytest.mark.parametrize("between", [HEADER, HEADER.upper(), f"Readings of energy_kwh by time\n\n\ufeff{HEADER}"])
def test_a_second_table_with_the_same_columns_is_read(save, between):
    assert rows_of(read(save(CLEAN + between + BODY)).readings) == EXPECTED * 2


def test_an_unclosed_quote_is_found_by_its_line(save):
    with pytest.raises(UserError, match="see line 5"):
        read(save(CLEAN + '2026-01-13 14:00,"007,1250,72\n' + BODY))
