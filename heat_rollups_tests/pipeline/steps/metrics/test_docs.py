"""The examples of docs/metrics.md, run as a reader would."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from heat_rollups import read
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.projects import command

PAGE = Path(__file__).parents[4] / "docs" / "metrics.md"
READINGS = """time,substation_id,energy_kwh,supply_temp_c
2025-10-25 12:00,S-001,100,80
2025-10-25 12:30,S-001,110,90
2025-10-25 12:30,S-002,500,60
2025-10-26T02:30+01:00,S-001,130,76
2025-10-27 12:00,S-001,170,70
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A new project with every block of the page in the file that it belongs in."""
    folder = tmp_path_factory.mktemp("docs")
    write_project(folder, timezone="Europe/Copenhagen")
    (folder / "metrics").mkdir()
    for language, text in re.findall(r"^```(toml|csv|python)\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S):
        name = {"toml": "heat_rollups.toml", "csv": "devices.csv"}.get(language) or re.match(r"# (\S+\.py)", text)[1]
        with (folder / name).open("a") as file:
            file.write(f"\n{text}")
    (folder / "readings.csv").write_text(READINGS)
    command(folder, "ingest", "readings.csv")
    return folder


@pytest.mark.parametrize(
    ("name", "column", "first_meter", "second_meter"),
    [
        ("total_samples", "value", [2, 3, 4], [1, 1, 1]),
        ("temp_filtered", "value", [80, 89, 77.3, 70.73], []),
        ("hourly_average", "average_temperature", [85, 76, 70], [60]),
        ("hot_days_in_a_row", "value", [1, 2, 0], []),
        ("hourly_spread", "spread", [10, 0, 0], [0]),
    ],
)
def test_each_example_gives_what_it_says(folder, name, column, first_meter, second_meter):
    assert list(read(name, keys="S-001", project=folder)[column]) == pytest.approx(first_meter)
    assert list(read(name, keys="S-002", project=folder)[column]) == second_meter


def test_the_energy_total_ends_at_what_the_register_advanced(folder):
    assert read("energy_this_year", keys="S-001", project=folder)["value"].iloc[-1] == pytest.approx(70)


def test_the_example_test_passes(folder):
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout
