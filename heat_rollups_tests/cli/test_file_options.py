import pytest

from heat_rollups.cli.options import build_read_options
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.errors import UserError


def test_flags_become_options():
    options = build_read_options("May", ["Unit = kWh", "note=a=b"], "Day-First", ",")
    assert options == ReadOptions("May", (("Unit", "kWh"), ("note", "a=b")), "day-first", ",")


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"where": ["kWh"]}, "COLUMN=VALUE"), ({"date_order": "dmy"}, "day-first"), ({"decimal": ";"}, "--decimal takes")],
)
def test_a_wrong_flag_names_the_right_form(flags, message):
    with pytest.raises(UserError, match=message):
        build_read_options(**flags)
