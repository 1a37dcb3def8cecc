import pytest

from heat_rollups.connectors.files import json_lines
from heat_rollups.connectors.files.table import read_table
from heat_rollups.errors import UserError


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
