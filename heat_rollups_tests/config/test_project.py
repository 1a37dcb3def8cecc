from importlib.resources import files
from pathlib import Path

import pytest

from heat_rollups.config.project import load_config, parse_config
from heat_rollups.errors import UserError
from heat_rollups_tests.projects import HEAT

GPS = '[measurements.gps]\nkey = "id"\nfields = ["lat"]\n'
REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAT + 'ofset = "5m"', "measurements.substation: unknown key `ofset`; did you mean `offset`?"),
        ("colour = 1\n" + HEAT, "unknown key `colour`; the keys here are timezone, start"),
        (HEAT + "offset = 5", "measurements.substation.offset: 5 is not a duration; write it in quotes with a unit"),
        (HEAT + 'offset = "50m"', "`daily_offset` must be from `offset` (50m)"),
        (HEAT.replace("[1, 200]", "[200, 1]"), "gauges.temp.valid: write the lowest value first: [1, 200]"),
        (HEAT.replace('key = "substation_id"', ""), "measurements.substation.key: this key is required"),
        (HEAT.replace('"sample_count"', '"reading_count"'), "`reading_count` names two things"),
        (HEAT.replace("measurements.substation", 'measurements."../up"'), "cannot name an asset"),
        (HEAT + 'source = { type = "influxdb", bucket = "b" }', "add an [influxdb] table"),
        ('timezone = "copenhagen"\n' + HEAT, 'such as "Europe/Copenhagen"'),
        ('timezone = "Australia/Lord_Howe"\n' + HEAT, "by a part of an hour"),
        ('start = "5 January"\n' + HEAT, "start: input should be a valid date"),
        (GPS + 'window = "5m"\nevery = "15m"\noffset = "15m"', "lengthen `every`, or shorten `offset`"),
        (GPS + 'window = "7m"', "must divide an hour"),
        (GPS + 'window = "5m"\nfn = "avg"', "fn: input should be 'mean', 'sum'"),
        ("timezone = ", "is not valid TOML"),
    ],
)
def test_a_mistake_names_the_key_and_the_mend(text, message):
    with pytest.raises(UserError) as raised:
        parse_config(text)
    assert message in str(raised.value)


def test_offsets_are_exact_to_the_second():
    config = parse_config(GPS + 'window = "1m"\nevery = "5m"\noffset = "1m30s"')
    assert config.measurements["gps"].offset == 90 * 10**9


def test_a_folder_that_is_no_project_says_how_to_make_one(tmp_path):
    with pytest.raises(UserError, match="heat-rollups init"):
        load_config(tmp_path)


@pytest.mark.parametrize("name", ["dagster.yaml", "workspace.yaml"])
def test_the_repository_is_a_project_like_those_that_init_writes(name):
    assert (REPOSITORY / name).read_text() == (files("heat_rollups") / "templates" / name).read_text()
    assert load_config(REPOSITORY).measurements["substation"].source is None
