import pytest

from heat_rollups.connectors.files import json_lines
from heat_rollups.connectors.files.table import read_table
from heat_rollups.errors import UserError
from heat_rollups_tests.connectors.files.samples import NOON, read, rows_of


def test_objects_that_each_have_names_of_their_own_are_refused(save):
    with pytest.raises(UserError, match="10,001 different member names"):
        read_table(save("".join(f'{{"time": 1, "meter{n}": 1}}\n' for n in range(10_000))))


@pytest.mark.parametrize("depth", [300, 1000, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ("[", "]")])
def test_deep_nesting_is_refused(save, depth, opening, closing):
    with pytest.raises(UserError, match="nested more than"):
        read_table(save('{"x": 1}\n{"a":' + opening * depth + "1" + closing * depth + "}\n"))


@pytest.mark.parametrize("batch_bytes", [1, 2**20])
def test_members_may_come_late_and_change_their_type(save, monkeypatch, batch_bytes):
    monkeypatch.setattr(json_lines, "_BATCH_BYTES", batch_bytes)
    path = save(
        '{"x": 1, "y": 1.234}\n{"x": 2.5, "y": "2,5", "n": {"z": "NaN"}},\n{"x": NaN, "y": 1e999, "n": {"z": 7}}\n'
    )
    assert read_table(path, text_columns=["n.z"]).to_pydict() == {
        "x": [1, 2.5, None],
        "y": [1.234, 2.5, None],
        "n.z": [None, "NaN", "7"],
    }


@pytest.mark.parametrize("shape", ["{}", '{{"data": {}}}', '[{{"feedid": "1", "data": {}}}]'])
@pytest.mark.parametrize("time", ['"2026-01-13T12:00:00+01:00"', "1768302000000"])
def test_a_list_of_pairs_is_a_time_and_a_value_in_each_row(save, shape, time):
    path = save(shape.format(f"[[{time}, 5], [{time}, 6.5]]"))
    result = read(path, key="a", columns={"energy_kwh": "value"})
    assert rows_of(result.readings) == [(NOON, "a", 5), (NOON, "a", 6.5)]


def test_another_list_in_place_of_a_number_is_refused_by_its_shape(save):
    with pytest.raises(UserError, match="holds lists"):
        read(save('{"time": "2026-01-13", "energy_kwh": [1, 2, 3]}'), key="a")
