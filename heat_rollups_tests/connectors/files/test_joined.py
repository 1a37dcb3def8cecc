import pytest

from heat_rollups.connectors.files import delimited
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.table import read_table
from heat_rollups.core.time.spans import HOUR
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import BODY, CLEAN, EXPECTED, HEADER, NOON, read, rows_of
from heat_rollups_tests.connectors.files.test_savings import workbook

BLOCKS = {
    "another order": ("time,substation_id,supply_temp_c,energy_kwh\n2026-01-13 14:00,007,72,1250\n", (1250, 72)),
    "a column fewer": ("Time,Substation ID,Supply temp (C)\n2026-01-13 14:00,007,72\n", (None, 72)),
    "a column more": (
        "time,substation_id,volume,energy_kwh,supply_temp_c\n2026-01-13 14:00,007,3,1250,\n",
        (1250, None),
    ),
    "the date elsewhere": ("\nsubstation_id,Energy (kWh),time\n007,1250,2026-01-13 14:00\n", (1250, None)),
}
SAVED_AS = {"csv": str, "workbook": lambda text: workbook(Data=[line.split(",") for line in text.splitlines()])}


@pytest.mark.parametrize(("kind", "repeats"), [("csv", 1), ("csv", 400), ("workbook", 2)])
@pytest.mark.parametrize("order", [1, -1], ids=["below", "above"])
@pytest.mark.parametrize(("block", "values"), BLOCKS.values(), ids=BLOCKS)
def test_each_block_is_read_by_its_own_header(save, block, values, order, kind, repeats):
    path = save(SAVED_AS[kind]("".join([HEADER + BODY * repeats, block][::order])))
    result = read(path)
    above, below = [EXPECTED * repeats, [(NOON + 2 * HOUR, "007", *values)]][::order]
    assert (rows_of(result.readings), result.set_aside.num_rows) == (above + below, 0)
    assert "each block of rows was read by its own" in result.notes[-1]
    assert read_table(path).num_rows == 3 * repeats + 1


@pytest.mark.parametrize("name", ["energy_mwh", "Heat", "energy_kwh x10"])
def test_a_block_that_may_have_the_counter_under_another_name_is_refused(save, name):
    path = save(f"{CLEAN}time,substation_id,{name},supply_temp_c\n2026-01-13 14:00,W1,1.25,72\n")
    with pytest.raises(UserError, match=f"another header, which has '{name}' but no 'energy_kwh'"):
        read(path)
    assert rows_of(read(path, ReadOptions(where=(("substation_id", "007"),))).readings) == EXPECTED[::2]


@pytest.mark.parametrize("reader", [read, read_table])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + BODY * 5 + CLEAN.replace(",", ";"), "another header .* differs from the first"),
        (CLEAN + BODY * 5 + "Stamp,substation_id,supply_temp_c,energy_kwh\n" + BODY, "another header"),
        ("When,Heat\n" + "2026-01-13 12:00,5\n" * 3 + CLEAN + BODY * 5, "stands above the column names"),
        (CLEAN + BODY * 5 + "\nHeat,When\n" + "5,2026-01-13 12:00\n" * 3, "stand below the table"),
    ],
    ids=["another delimiter", "another name for time", "above", "below"],
)
def test_a_table_that_is_no_such_block_is_refused_and_never_dropped(save, reader, text, message):
    with pytest.raises(UserError, match=message):
        reader(save(text))


@pytest.mark.parametrize("between", [HEADER, HEADER.upper(), f"Readings of energy_kwh by time\n\n\ufeff{HEADER}"])
def test_a_second_table_with_the_same_columns_is_read(save, between):
    assert rows_of(read(save(CLEAN + between + BODY)).readings) == EXPECTED * 2


def test_headers_are_found_wherever_the_search_is_cut_and_refused_beyond_its_end(save, monkeypatch):
    monkeypatch.setattr(delimited, "_SEARCHED_AT_ONCE", 100)
    path = save((CLEAN * 3 + BLOCKS["another order"][0]) * 7)
    assert rows_of(read(path).readings) == [*EXPECTED * 3, (NOON + 2 * HOUR, "007", 1250, 72)] * 7
    monkeypatch.setattr(delimited, "_SEARCHED_BYTES", 200)
    with pytest.raises(UserError, match="another header"):
        read(path)


def test_a_later_title_may_repeat_the_unit_but_not_change_it(save):
    assert rows_of(read(save(f"Unit: kWh\n{CLEAN}" * 2)).readings) == EXPECTED * 2
    with pytest.raises(UserError, match=r"a title \('Unit: MWh'\) states another unit"):
        read(save(f"Unit: kWh\n{CLEAN}Unit: MWh\n{CLEAN}"))


def test_an_unclosed_quote_is_found_by_its_line(save):
    with pytest.raises(UserError, match="see line 5"):
        read(save(CLEAN + '2026-01-13 14:00,"007,1250,72\n' + BODY))
