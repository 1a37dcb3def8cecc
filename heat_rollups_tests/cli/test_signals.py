import subprocess
import sys

from heat_rollups_tests.fleets import steady
from heat_rollups_tests.projects import deliver, make_project

TERMINATED_WHILE_WRITING = """
import os, signal
from heat_rollups.cli import main

os.fsync = lambda descriptor: signal.raise_signal(signal.SIGTERM)
main()
"""


def test_a_terminated_export_leaves_the_old_file_and_no_other(tmp_path):
    deliver(project := make_project(tmp_path / "project"), steady(range(30)))
    (out := tmp_path / "out").mkdir()
    (out / "days.csv").write_text("old")

    line = [sys.executable, "-c", TERMINATED_WHILE_WRITING, "export", "daily", "-o", out / "days.csv"]
    assert subprocess.run(line, cwd=project.root).returncode == 143
    assert {path.name: path.read_text() for path in out.iterdir()} == {"days.csv": "old"}
