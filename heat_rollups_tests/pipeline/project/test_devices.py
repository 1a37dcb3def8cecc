import pytest

from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.devices import load_devices


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("7,1", "devices.csv, line 5 (7): the file has 2 rows for this meter; keep one"),
        ("9,-1", "devices.csv, line 5 (9): `max_rate` is -1; write a number above 0, or nothing"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, last, message):
    (tmp_path / "devices.csv").write_text(f"id,max_rate\n7,9\n\n8,7\n{last}\n")
    with pytest.raises(UserError) as refusal:
        load_devices(tmp_path, {"heat": "id"})["heat"].limits("max_rate")
    assert str(refusal.value) == message
