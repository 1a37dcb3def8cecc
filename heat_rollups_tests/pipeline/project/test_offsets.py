import pytest

from heat_rollups.config.project import load_config
from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups.pipeline.project.editing import needed_settings, write_settings
from heat_rollups_tests.projects import make_project

WINDOWED = 'key = "k"\nfields = ["x"]\nevery = "12m"\nwindow = "4m"\n'


def test_every_grows_to_a_whole_number_of_windows(tmp_path):
    config = make_project(tmp_path, "[measurements.m]\n" + WINDOWED).config.measurements["m"]
    assert needed_settings(config, 5 * MINUTE) == {}
    assert needed_settings(config, 12 * MINUTE) == {"offset": 12 * MINUTE, "every": 20 * MINUTE}
    assert needed_settings(config, 24 * HOUR) is None


def test_the_daily_offset_follows_the_hourly_one_up_to_an_hour(tmp_path):
    config = make_project(tmp_path).config.measurements["substation"]
    assert needed_settings(config, 50 * MINUTE) == {"offset": 50 * MINUTE, "daily_offset": 50 * MINUTE}
    assert needed_settings(config, HOUR) is None


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff[measurements.m] # Søby\n{WINDOWED}offset = '1m' # why\n".replace("\n", "\r\n"),
        f"[measurements.m] # Søby\n{WINDOWED}\n[measurements.m.source]\ntype = 'simulator'\n",
        "[measurements] # Søby\n" + "".join(f"m.{line}\n" for line in WINDOWED.splitlines()),
        "[measurements] # Søby\nm = { " + ", ".join(WINDOWED.splitlines()) + " }\n",
        f"[measurements.m] # Søby\n{WINDOWED}[alerts]\n[measurements.n]\n{WINDOWED}",
    ],
)
def test_an_offset_is_written_however_the_file_is_laid_out(tmp_path, text):
    (tmp_path / "heat_rollups.toml").write_bytes(text.encode())
    write_settings(tmp_path, {"m": {"offset": 2 * MINUTE}})
    assert load_config(tmp_path).measurements["m"].offset == 2 * MINUTE
    written = (tmp_path / "heat_rollups.toml").read_bytes().decode()
    assert ("# Søby" in written, written.count("#"), written.count("\r")) == (True, text.count("#"), text.count("\r"))
